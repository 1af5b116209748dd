//! `diff` blames a busy machine on the machine, and a slower program on the program.

mod made_up;

use jtrace_report::diff::Diff;
use jtrace_report::{Format, Summary};
use jtrace_trace::*;
use made_up::*;
use serde_json::Value;

/// In one range it makes 1,000 writes and waits 1,000 times for a lock, whose holder is queued as much as it is.
fn run(writing_ms: u64, queued_ms: u64, has_account: bool) -> [Summary; 1] {
    let mut run = MadeUp::new("perf");
    let caller = run.stack(0, "save");
    let function = run.function("write");
    let file = run.text("/log");
    let call =
        Call { function, caller, file, duration: (writing_ms + queued_ms) * MS / 1000, ..Call::default() };
    run.compute(0..writing_ms, Sample { function, ..at(caller) });
    run.add(Event::Calls(Calls { thread: 1, calls: vec![call; 1000] }));

    let lock = run.text("queue");
    let function = run.function("pthread_mutex_lock");
    let wait_ns = (100 + queued_ms) * MS;
    let call = Call { function, caller, duration: wait_ns / 1000, ..Call::default() };
    run.add(Sample { thread: 1, function, wait: Wait::Lock.into(), wait_ns, ..at(caller) });
    run.add(Event::Calls(Calls { thread: 1, calls: vec![call; 1000] }));
    let wait = LockWait { lock, thread: 1, waiter: caller, waits: 1000, ..LockWait::default() };
    run.add(LockWait { total_ns: wait_ns, max_ns: call.duration, ..wait });

    let name = run.text("step");
    let cpu_ns = writing_ms * MS;
    let duration = cpu_ns + queued_ms * MS + wait_ns;
    run.add(Range { thread: 1, name, duration, cpu_ns, wait_ns, ..Range::default() });
    run.add(Thread { id: 2, process: 1, tid: 101, start: 0 });
    let account = has_account.then_some(Account { queued_ns: queued_ms * MS, ..Account::default() });
    run.add(ThreadEnd { thread: 2, time: duration, account, ..ThreadEnd::default() });
    [summary(&run.end(duration, cpu_ns, account))]
}

fn compare(old: &[Summary], new: &[Summary]) -> Diff {
    Diff::new(old, new, &|_| false)
}

fn kinds_that_grew(diff: &Diff) -> Vec<String> {
    let kind = |description: String| description.split(' ').next().unwrap().to_string();
    let mut kinds = Vec::from_iter(diff.regressions(10.0).map(|change| kind(change.describe())));
    kinds.sort();
    kinds.dedup();
    kinds
}

#[test]
fn time_queued_for_a_processor_is_a_warning_and_no_regression() {
    let diff = compare(&run(200, 0, true), &run(200, 600, true));
    assert_eq!(kinds_that_grew(&diff), [""; 0]);
    assert_says(&diff.warnings.concat(), "NEW has 1.20 s more time queued for a processor");

    let without_account = compare(&run(200, 0, false), &run(200, 600, true));
    assert_eq!(kinds_that_grew(&without_account), ["call", "file", "function", "lock", "range", "run"]);
}

#[test]
fn a_slower_program_is_found_on_a_busy_machine() {
    let diff = compare(&run(200, 300, true), &run(1200, 320, true));
    assert_eq!(kinds_that_grew(&diff), ["call", "file", "function", "range", "run"]);
    assert_eq!(diff.warnings, [""; 0]);
}

#[test]
fn time_stopped_is_no_regression() {
    let stopped_for = |ms| {
        let account = Account { stopped_ns: ms * MS, ..Account::default() };
        [summary(&MadeUp::new("perf").end((100 + ms) * MS, 100 * MS, Some(account)))]
    };
    assert_eq!(kinds_that_grew(&compare(&stopped_for(0), &stopped_for(3000))), [""; 0]);
}

#[test]
fn both_sides_fold_the_same_cheap_rows() {
    let with_last_range_of = |last_ns| {
        let mut run = MadeUp::new("perf");
        for index in 0..30_000 {
            let name = run.text(&format!("frame {index}"));
            let duration = if index == 29_999 { last_ns } else { 100_000 - index };
            run.add(Range { thread: 1, name, duration, ..Range::default() });
        }
        [summary(&run.end(100 * MS, 0, None))]
    };
    let diff = compare(&with_last_range_of(5), &with_last_range_of(50 * MS));
    let mut out = Vec::new();
    diff.render(Format::Json, true, &mut out).unwrap();
    let rows = &serde_json::from_slice::<Value>(&out).unwrap()["diff"];
    assert_eq!(row(rows, "verdict", "slower")["old_ns"], 5);
    assert_eq!(row(rows, "name", "(others)")["change_ns"], 0.0);
    let calls: u64 = rows.as_array().unwrap().iter().filter_map(|row| row["old_calls"].as_u64()).sum();
    assert_eq!(calls, 30_000);
    assert_says(&diff.warnings.concat(), "added up as (others)");
}
