//! `diff --fail-above` passes only runs that can be compared.

use crate::support::*;
use jtrace_trace::{Run, RunEnd, Sink, Thread, Writer};

const SECOND: u64 = 1_000_000_000;

fn success() -> RunEnd {
    RunEnd { duration_ns: SECOND, recorded_ns: SECOND, exit_code: Some(0), ..RunEnd::default() }
}

fn save(sandbox: &Sandbox, name: &str, rank: u32, end: RunEnd) {
    let path = sandbox.path(name);
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    let mut writer = Writer::new(std::fs::File::create(path).unwrap()).unwrap();
    writer.accept(&Run { rank: Some(rank), ..Run::default() }.into());
    writer.accept(&Thread { id: 1, ..Thread::default() }.into());
    writer.accept(&end.into());
    writer.finish().unwrap();
}

fn gate(sandbox: &Sandbox, old: &str, new: &str) -> Outcome {
    sandbox.jtrace(&["diff", old, new, "--fail-above", "10"])
}

#[test]
fn a_broken_run_is_named_on_either_side_and_among_repeats() {
    let sandbox = Sandbox::new();
    for name in ["good/1.jtrace", "mixed/1.jtrace", "mixed/3.jtrace"] {
        save(&sandbox, name, 0, success());
    }
    for (end, reason) in [
        (RunEnd { exit_code: None, signal: Some("SIGSEGV".into()), ..success() }, "was killed by SIGSEGV"),
        (RunEnd { exit_code: Some(3), ..success() }, "exited 3"),
        (RunEnd { exit_code: None, ..success() }, "not known"),
        (RunEnd { lost_calls: 12, ..success() }, "lost 12 calls"),
        (RunEnd { is_incomplete: true, ..success() }, "calls went unseen"),
        (RunEnd { recorded_ns: 0, ..success() }, "recorded nothing"),
    ] {
        save(&sandbox, "mixed/2.jtrace", 0, end);
        for [old, new] in [["good", "mixed"], ["mixed", "good"], ["mixed/2.jtrace", "good"]] {
            assert_eq!(
                gate(&sandbox, old, new).says("mixed/2.jtrace").says(reason).status.code(),
                Some(JTRACE_FAILED)
            );
            sandbox.jtrace(&["diff", old, new]).success().says("warning").says(reason);
        }
    }
}

#[test]
fn ranks_may_end_differently_if_they_did_so_before() {
    let sandbox = Sandbox::new();
    for side in ["old", "new"] {
        save(&sandbox, &format!("{side}/0.jtrace"), 0, success());
        save(&sandbox, &format!("{side}/1.jtrace"), 1, RunEnd { exit_code: Some(1), ..success() });
    }
    gate(&sandbox, "old", "new").success().says("on both sides the program exited 1");
}

#[test]
fn runs_that_recorded_different_parts_get_a_warning() {
    let sandbox = Sandbox::new();
    let compare = |old: &str, new: &str| {
        let record = "jtrace -q --force -o";
        sandbox
            .shell(&format!("{record} old {old} true; {record} new {new} true; jtrace diff old new"))
            .success()
    };
    for options in ["--duration 100s", "--delay 1ms", "--trace nvtx", "--skip read"] {
        compare("", options).says("different parts").says(options);
    }
    let spelled_differently = compare("--duration 100 -t cuda,osrt", "--duration 100s -t osrt,cuda");
    assert!(!spelled_differently.stderr.contains("different parts"));

    // These two lack the options, as the files of earlier releases do.
    save(&sandbox, "whole.jtrace", 0, success());
    save(&sandbox, "half.jtrace", 0, RunEnd { recorded_ns: SECOND / 2, ..success() });
    gate(&sandbox, "whole.jtrace", "half.jtrace").success().says("half.jtrace has only 500 ms of 1.00 s");
}
