//! Who woke whom, the best fix, and late rounds, in programs whose structure is known.
//!
//! How near a saving is to the truth depends on the machine, so `scripts/bench savings` measures that, and the report
//! crate's tests check the replay itself.

use crate::support::*;
use serde_json::Value;

const PIPELINE: &str = "./scenes source | ./scenes middle | ./scenes sink";

fn scenes() -> Sandbox {
    let sandbox = Sandbox::alone();
    sandbox.build("programs/scenes.cpp");
    sandbox
}

fn wake(row: &Value) -> [&str; 4] {
    ["waiter", "waker", "object", "reason"].map(|column| text(row, column))
}

#[test]
fn each_means_of_waiting_is_tied_to_its_waker_in_planted_problems() {
    let sandbox = scenes();
    // Each expected wake gives a part of its waiter, waker, object and reason. An empty part fits anything.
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
            let path_ns = reports.sum("critical_path", "path_ns");
            let duration_ns = number(&reports.info()["duration_ns"]);
            assert!(path_ns <= 1.02 * duration_ns, "{:#}", reports.json["critical_path"]);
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
    let spin_ns = reports.sum("thread_sum", "spin_ns");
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
    for name in ["tick", "nap"] {
        assert_eq!(whole.row("wall_sum", name)["wait_ns"], 0, "{:#}", whole.json["wall_sum"]);
    }
    for thread in whole.rows("thread_sum") {
        let alone = sandbox.reports(&["--thread", &thread["tid"].to_string()]);
        for column in ["idle_ns", "sleep_ns"] {
            assert_eq!(alone.rows("thread_sum")[0][column], thread[column], "{column}");
        }
    }
    assert_eq!(sandbox.reports(&["--to", "0.3"]).row("wall_sum", "nap")["wait_ns"], 0);
}

#[test]
fn the_cause_of_rare_slow_frames_is_named_with_no_flag() {
    let sandbox = Sandbox::alone();
    let program = sandbox.build("programs/frames.cpp");
    let samplers = samplers(&sandbox);
    let causes = [
        ("cpu", "relocate", "computed for"),
        ("sleep", "await_sensor", "in poll"),
        ("lock", "save_map", "for map_lock"),
        ("thread", "load_model", "while another thread ran"),
        ("faults", "", "page faults"),
    ];
    // The samplers take turns.
    for ((cause, function, words), sampler) in causes.into_iter().zip(samplers.iter().cycle()) {
        let reports = sandbox.trace(&["--sample", sampler], &[&program, cause, "deadline"]);
        let frames = reports.row("loop_sum", "main");
        assert_eq!(frames["rounds"], 47);
        assert!(number(&frames["late"]) >= 3.0, "{sampler}: {frames}");
        assert!(text(frames, "text").contains(words), "{sampler}: {frames}");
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
        let blames_sleep = findings.iter().any(|finding| finding["kind"] == "sleep");
        assert_eq!(blames_sleep, is_cost, "{pacing}: {findings:?}");
        let saves_a_second =
            findings.iter().any(|finding| finding["saves_ns"].as_u64() > Some(1_000_000_000));
        assert_eq!(saves_a_second, is_cost, "{pacing}: {findings:?}");
    }
}

#[test]
fn the_first_screen_fits_its_terminal() {
    let sandbox = Sandbox::with_program("programs/scenes.cpp");
    sandbox.trace(
        &["-t", "osrt,malloc", "-f", "look_up,render"],
        &["sh", "-c", &format!("{PIPELINE}; ./scenes pool")],
    );
    for (setting, columns) in [("", 80), ("COLUMNS=64", 64), ("COLUMNS=132", 132)] {
        let screen = sandbox.shell(&format!("{setting} jtrace stats run.jtrace")).success().stdout;
        let widest = screen.lines().map(|line| line.chars().count()).max().unwrap();
        assert!(columns - 25 < widest && widest <= columns, "{columns}:\n{screen}");
        assert!(screen.lines().count() <= 50, "{columns}:\n{screen}");
        for heading in ["OS Runtime Summary", "Threads", "What to fix"] {
            assert!(screen.contains(heading), "{screen}");
        }
    }
}
