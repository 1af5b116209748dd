//! NVTX, with NVIDIA's own headers and library.

use crate::support::*;
use jtrace_trace::Event;

fn with_ranges() -> Sandbox {
    Sandbox::with_program("programs/ranges.c")
}

#[test]
fn both_versions_and_a_plugin_give_every_range() {
    let sandbox = with_ranges();
    for (program, runs) in [("./ranges", 1), ("./ranges_v2", 1), ("./ranges_host", 2)] {
        let reports = sandbox.trace(&[], &[program]);
        assert_eq!(reports.stdout, sandbox.shell(program).stdout);
        for (name, calls, style) in [
            ("outer", 1, "PushPop"),
            ("näp", 3, "PushPop"),
            ("camera:frame", 1000, "PushPop"),
            ("across threads", 1, "StartEnd"),
            ("done", 1, "Mark"),
        ] {
            let row = reports.row("nvtx_sum", name);
            assert!(row["timed_calls"] == calls * runs && row["style"] == style, "{program}: {row}");
        }
        let nap = reports.row("nvtx_sum", "näp");
        let compute = reports.row("nvtx_sum", "compute");
        assert!(number(&nap["min_ns"]) >= 30e6 && number(&nap["wait_ns"]) >= 80e6, "{nap}");
        assert!(number(&compute["cpu_ns"]) > 100e6 && number(&compute["wait_ns"]) < 50e6, "{compute}");
        reports.row("thread_sum", "finisher");
    }
}

#[test]
fn categories_colours_and_payloads_are_saved() {
    let sandbox = with_ranges();
    sandbox
        .shell("LD_PRELOAD=$(jtrace lib) JTRACE_OUTPUT=run.jtrace ./ranges")
        .success()
        .says("camera:frame");
    let events = sandbox.events();
    let frames = events.iter().find_map(|event| match event {
        Event::Text(text) if text.text == "frames" => Some(text.id),
        _ => None,
    });
    let is_described = |event: &&Event| {
        let Event::Range(range) = event else { return false };
        range.category == 7
            && Some(range.category_name) == frames
            && range.color == Some(0xff00_ff00)
            && range.integer_payload == Some(-42)
    };
    assert_eq!(events.iter().filter(is_described).count(), 1000);
}

#[test]
fn misuse_leaves_the_program_alone_and_is_said() {
    let sandbox = with_ranges();
    let reports = sandbox.trace(&[], &["./ranges", "unbalanced"]);
    reports.notes_say("had not been begun");
    assert_eq!(reports.row("nvtx_sum", "left open")["unfinished"], 1);
    assert_eq!(reports.calls("nvtx_sum", "(unnamed)"), 2);
    assert_eq!(reports.calls("nvtx_sum", &"x".repeat(4096)), 1, "a huge name is cut");
    assert!(!sandbox.jtrace(&["stats", "run.jtrace"]).stdout.contains('\x1b'));
}

#[test]
fn a_range_bounds_the_capture() {
    let sandbox = with_ranges();
    let reports = sandbox.trace(&["--capture-range", "NVTX: outer"], &["./ranges"]);
    assert_eq!(
        ["getuid", "getgid", "usleep", "getppid"].map(|name| reports.calls("osrt_sum", name)),
        [0, 1, 3, 0]
    );
    assert_eq!(["outer", "näp", "done"].map(|name| reports.calls("nvtx_sum", name)), [1, 3, 0]);
    sandbox.trace(&["--capture-range", "nvtx:absent"], &["./ranges"]).notes_say("never began");
    assert!(sandbox.trace(&["-t", "osrt"], &["./ranges"]).rows("nvtx_sum").is_empty());
}
