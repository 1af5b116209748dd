//! `--max-size`, and what signals ask of a running jtrace.

use crate::support::*;

#[test]
fn a_limited_file_keeps_its_size_and_every_total() {
    let sandbox = Sandbox::new();
    let deeds = sandbox.build("programs/deeds.c");
    let ranges = sandbox.build("programs/ranges.c");
    let cuda = sandbox.build("programs/mock_cuda.c");
    let script = format!("{deeds} files; {deeds} rwlock; {ranges}; {cuda}; {deeds} loop 1500000");
    let options = "-o run.jtrace --max-size '1 MB' -f main -t osrt,nvtx,cuda,malloc,memory --format json --log-file live";
    sandbox.shell(&format!("jtrace {options} -- sh -c '{script}' >/dev/null")).success();
    assert!((100_000..=1_000_000).contains(&sandbox.path("run.jtrace").metadata().unwrap().len()));
    let live = Reports::parse(&sandbox.read("live"));
    let saved = sandbox.reports(&[]);
    saved.notes_say("--max-size dropped");
    assert_eq!(saved.calls("osrt_sum", "getppid"), live.calls("osrt_sum", "getppid"));
    // These need the single events, and are no totals.
    let by_events = ["run_info", "func_slow", "loop_sum", "critical_path", "findings"];
    assert!(saved.info()["no_savings_because"].as_str().unwrap().contains("--max-size"));
    for report in live.json.as_object().unwrap().keys().filter(|key| !by_events.contains(&key.as_str())) {
        assert_eq!(saved.json[report], live.json[report], "{report}");
    }
    assert!((1..1_500_000).contains(&sandbox.reports(&["--from", "1ns"]).calls("osrt_sum", "getppid")));
    sandbox.jtrace(&["--max-size", "5k", "-o", "other", "true"]).says("at least 1M");
    sandbox.jtrace(&["--max-size", "5M", "-o", "/dev/null", "true"]).says("plain file");
}

#[test]
fn a_signal_prints_the_summaries_so_far() {
    let sandbox = Sandbox::new();
    let child = sandbox.start_jtrace(&["--log-file", "log", &sandbox.build("programs/deeds.c"), "hang"]);
    sandbox.wait_for_file("ready");
    wait_until("the summaries", || {
        send(child.id() as i32, libc::SIGURG);
        sandbox.read("log").contains("close\n") && sandbox.read("log").contains("still running")
    });
    send(child.id() as i32, libc::SIGTERM);
    assert_eq!(Outcome::of(child).ending(), (None, Some(libc::SIGTERM)));
    assert_eq!(sandbox.read("log").matches("OS Runtime Summary").count(), 1);
}

#[test]
fn a_signal_starts_and_stops_the_capture() {
    let sandbox = Sandbox::new();
    let program = sandbox.build("programs/deeds.c");
    // The program's own signals to jtrace are passed on, so a grandchild sends these.
    let toggle = "(kill -USR1 $PPID); sleep 1";
    let script =
        format!("{program} loop 1000; {toggle}; {program} loop 50; sleep 0.1; {toggle}; {program} loop 1000");
    let reports = sandbox.trace(&["--capture-range", "signal"], &["sh", "-c", &script]);
    assert_eq!(reports.calls("osrt_sum", "putc"), 50);
}
