//! Who woke whom, the best fix, and late rounds, in programs whose structure is known.
//!
//! How near a saving is to the truth depends on the machine, so `scripts/bench savings` measures that, and the report
//! crate's tests check the replay itself.

use crate::machine_load::MachineLoad;
use crate::support::*;
use serde_json::Value;

const PIPELINE: &str = "./scenes source | ./scenes middle | ./scenes sink";

fn scenes() -> Sandbox {
    let sandbox = Sandbox::alone();
    sandbox.build("programs/scenes.cpp");
    sandbox
}

fn text<'row>(row: &'row Value, column: &str) -> &'row str {
    row[column].as_str().unwrap_or_default()
}

fn wake(row: &Value) -> [&str; 4] {
    ["waiter", "waker", "object", "reason"].map(|column| text(row, column))
}

#[test]
fn each_means_of_waiting_is_tied_to_its_waker_in_planted_problems() {
    let sandbox = scenes();
    for (script, expected) in [
        (
            "./scenes semaphores",
            &[
                ["Buffer::take", "Buffer::put", "semaphore", "work"],
                ["Buffer::put", "Buffer::take", "semaphore", "room"],
            ][..],
        ),
        ("./scenes shared_memory", &[["Buffer::take", "Buffer::put", "semaphore", "work"]]),
        (
            "./scenes socket_pair",
            &[["receive_byte", "send_byte", "socketpair", "work"], ["serve", "", "socketpair", "work"]],
        ),
        ("./scenes loopback", &[["receive_byte", "send_byte", "socket to 127.0.0.1", "work"]]),
        ("./scenes visits", &[["greet", "visit", "door", "work"]]),
        ("./scenes event_loop", &[["event_loop", "event_loop", "eventfd", "work"]]),
        ("./scenes futures", &[["futures", "", "", ""]]),
        (
            "./scenes pool",
            &[["pool::", "pool", "condition", "work"], ["pool", "pool::", "condition", "result"]],
        ),
        ("./scenes futex_lock", &[["store_block", "store_block", "index_lock", "lock"]]),
        (
            PIPELINE,
            &[
                ["source", "middle", "pipe", "room"],
                ["sink", "middle", "pipe", "work"],
                ["", "(its end)", "child", "end"],
            ],
        ),
        (
            "mkfifo named; ./scenes source > named & ./scenes middle < named > /dev/null; wait",
            &[["source", "middle", "/named", "room"]],
        ),
    ] {
        let reports = sandbox.trace(&[], &["sh", "-c", script]);
        let wakes = Vec::from_iter(reports.rows("wake_sum").iter().map(wake));
        for parts in expected {
            let fits = |found: &[&str; 4]| found.iter().zip(parts).all(|(found, part)| found.contains(part));
            assert!(wakes.iter().any(fits), "{script}: no {parts:?} in {wakes:?}");
        }
    }
}

#[test]
fn the_first_finding_is_the_best_fix_among_planted_problems() {
    let sandbox = scenes();
    for sampler in samplers(&sandbox) {
        for (scene, best) in [("semaphores", "infer"), ("futex_lock", "commit")] {
            let reports = sandbox.trace(&["--sample", sampler], &["./scenes", scene]);
            let first = &reports.rows("findings")[0];
            assert_eq!(first["function"], best, "{scene}, {sampler}: {:#}", reports.json["findings"]);
            assert!(number(&first["saves_ns"]) > 0.0 && text(first, "advice").ends_with('.'), "{first}");
            assert_eq!(reports.rows("critical_path")[0]["name"], best);
            let path_ns: f64 = reports.rows("critical_path").iter().map(|row| number(&row["path_ns"])).sum();
            assert!(
                path_ns <= 1.02 * number(&reports.info()["duration_ns"]),
                "{:#}",
                reports.json["critical_path"]
            );
        }
    }
}

#[test]
fn a_futex_lock_a_stage_and_a_spinner_are_named_in_planted_problems() {
    let sandbox = scenes();
    let reports = sandbox.trace(&[], &["./scenes", "futex_lock"]);
    let lock = reports.row_where("lock_sum", "lock", "index_lock");
    assert_eq!(
        [&lock["waiter"], &lock["holder"], &lock["holder_calls"][0]],
        ["store_block", "store_block", "usleep"]
    );
    assert!(
        reports.rows("findings").iter().all(|finding| finding["kind"] != "lock"),
        "one cause, one finding"
    );

    let reports = sandbox.trace(&[], &["./scenes", "many_small"]);
    let first = &reports.rows("findings")[0];
    assert_eq!([&first["kind"], &first["function"]], ["stage", "optimise"], "{first}");

    let load = MachineLoad::now();
    let reports = sandbox.trace(&[], &["./scenes", "spinning"]);
    let spin_ns: f64 = reports.rows("thread_sum").iter().map(|thread| number(&thread["spin_ns"])).sum();
    assert_within(15.0, spin_ns, number(&reports.row("wall_sum", "meet")["cpu_ns"]), "spinning");
    // Only on a busy machine does the spinner take a processor from the thread that it waits for.
    for finding in reports.rows("findings").iter().filter(|finding| finding["function"] == "meet") {
        assert!(finding["kind"] == "spin" && load.was_busy(), "{:#}", reports.json["findings"]);
    }
}

#[test]
fn bystanders_hide_no_planted_problems_and_are_idle_under_any_filter() {
    let sandbox = scenes();
    let whole = sandbox.trace(&[], &["./scenes", "bystanders"]);
    assert_eq!(whole.rows("findings")[0]["function"], "train", "{:#}", whole.json["findings"]);
    assert!(
        ["tick", "nap"].iter().all(|name| whole.row("wall_sum", name)["wait_ns"] == 0),
        "{:#}",
        whole.json["wall_sum"]
    );
    for thread in whole.rows("thread_sum") {
        let alone = sandbox.reports(&["--thread", &thread["tid"].to_string()]);
        let [alone, thread] =
            [&alone.rows("thread_sum")[0], thread].map(|row| [&row["idle_ns"], &row["sleep_ns"]]);
        assert_eq!(alone, thread);
    }
    assert_eq!(sandbox.reports(&["--to", "0.3"]).row("wall_sum", "nap")["wait_ns"], 0);
}

#[test]
fn the_cause_of_rare_slow_frames_is_named_with_no_flag() {
    let sandbox = Sandbox::alone();
    let program = sandbox.build("programs/frames.cpp");
    let samplers = samplers(&sandbox);
    for ((cause, function, words), sampler) in [
        ("cpu", "relocate", "computed for"),
        ("sleep", "await_sensor", "in poll"),
        ("lock", "save_map", "for map_lock"),
        ("thread", "load_model", "while another thread ran"),
        ("faults", "", "page faults"),
    ]
    .into_iter()
    .zip(samplers.iter().cycle())
    {
        let reports = sandbox.trace(&["--sample", sampler], &[&program, cause, "deadline"]);
        let frames = reports.row("loop_sum", "main");
        assert_eq!(frames["rounds"], 47);
        assert!(
            number(&frames["late"]) >= 3.0 && text(frames, "text").contains(words),
            "{sampler}: {frames}"
        );
        let first = &reports.rows("findings")[0];
        assert!(first["kind"] == "late" && text(first, "function").contains(function), "{sampler}: {first}");
        assert_eq!(sandbox.reports(&["--deadline", "1h"]).row("loop_sum", "main")["late"], 0);
        assert_eq!(sandbox.reports(&["--deadline", "1ms"]).row("loop_sum", "main")["late"], 47);
    }
}

#[test]
fn a_sleep_is_among_the_planted_problems_only_if_its_length_is_fixed() {
    let sandbox = Sandbox::alone();
    let program = sandbox.build("programs/frames.cpp");
    for (pacing, is_cost) in [
        ("deadline", false),
        ("rest", false),
        ("fixed", true),
        ("select-rest", false),
        ("select-fixed", true),
    ] {
        let reports = sandbox.trace(&[], &[&program, "none", pacing]);
        let findings = reports.rows("findings");
        assert_eq!(
            findings.iter().any(|finding| finding["kind"] == "sleep"),
            is_cost,
            "{pacing}: {findings:?}"
        );
        assert_eq!(
            findings.iter().any(|finding| finding["saves_ns"].as_u64().is_some_and(|ns| ns > 1_000_000_000)),
            is_cost
        );
    }
}

#[test]
fn the_first_screen_fits_its_terminal() {
    let sandbox = Sandbox::new();
    sandbox.build("programs/scenes.cpp");
    sandbox.trace(
        &["-t", "osrt,malloc", "-f", "look_up,render"],
        &["sh", "-c", &format!("{PIPELINE}; ./scenes pool")],
    );
    for (setting, columns) in [("", 80), ("COLUMNS=64", 64), ("COLUMNS=132", 132)] {
        let screen = sandbox.shell(&format!("{setting} jtrace stats run.jtrace")).success().stdout;
        let widest = screen.lines().map(|line| line.chars().count()).max().unwrap();
        assert!(
            widest <= columns && widest > columns - 25 && screen.lines().count() <= 50,
            "{columns}:\n{screen}"
        );
        assert!(
            ["OS Runtime Summary", "Threads", "What to fix"].iter().all(|heading| screen.contains(heading)),
            "{screen}"
        );
    }
}
