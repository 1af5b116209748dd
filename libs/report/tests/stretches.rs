//! `--from` and `--to`.

mod made_up;

use jtrace_report::Selection;
use jtrace_trace::*;
use made_up::*;
use serde_json::{Value, json};

fn reports_of(events: &[Event], from_ms: u64, to_ms: u64) -> Value {
    reports(&filtered(events, &Selection { time: from_ms * MS..to_ms * MS, ..Selection::default() }))
}

#[test]
fn findings_are_judged_against_the_stretch() {
    let mut run = MadeUp::new("perf");
    let burst = run.stack(0, "burst");
    run.compute(8000..8060, at(burst));
    let events = run.end(10_000 * MS, 60 * MS, Some(Account::default()));
    assert_eq!(reports(&summary(&events))["findings"], json!([]));

    let without_end = &events[..events.len() - 1];
    for events in [&events, without_end] {
        let stretch = reports_of(events, 7900, 8200);
        assert_eq!(column(&stretch["findings"], "function"), json!(["burst"]));
        assert!(stretch["thread_sum"][0]["queued_ns"].is_null());
    }
    assert_eq!(reports_of(&events, 9000, 20_000)["run_info"][0]["recorded_ns"], 1000 * MS);
}

#[test]
fn a_wait_with_two_holders_stays_the_longest_wait_as_far_as_the_stretch_goes() {
    let mut run = MadeUp::new("perf");
    let lock = run.text("table");
    let waiter = run.stack(0, "reader");
    for (name, end_ms, waits) in [("first", 200, 1), ("second", 300, 0)] {
        let holder = run.stack(0, name);
        let wait = LockWait { lock, thread: 1, waiter, holder, waits, ..LockWait::default() };
        run.add(LockWait { time: end_ms * MS, total_ns: 100 * MS, max_ns: 200 * MS, ..wait });
    }
    let events = run.end(1000 * MS, 0, None);
    let longest = |from_ms, to_ms| column(&reports_of(&events, from_ms, to_ms)["lock_sum"], "max_ns");
    assert_eq!(longest(0, 500), json!([200 * MS, 200 * MS]));
    assert_eq!(longest(150, 250), json!([100 * MS, 100 * MS]));
    let text = reports_of(&events, 200, 500)["findings"][0]["text"].to_string();
    assert_says(&text, "held by second (app.c), for 100 ms");
}

/// The functions with time of their own in a stretch, with that time in microseconds.
fn own_us(events: &[Event], from_ms: u64, to_ms: u64) -> Vec<(String, u64)> {
    let rows = reports_of(events, from_ms, to_ms)["wall_sum"].as_array().unwrap().clone();
    let own = |row: Value| (row["name"].as_str().unwrap().into(), row["self_ns"].as_u64().unwrap() / 1000);
    rows.into_iter().map(own).collect()
}

#[test]
fn a_stack_that_was_seen_outside_a_stretch_is_not_in_it() {
    let mut run = MadeUp::new("timer");
    let [before, inside, after, faults] =
        ["before", "inside", "after", PAGE_FAULTS].map(|name| run.stack(0, name));
    for (stack, end_ms, is_borrowed) in [
        (before, 496, false),
        (inside, 504, false),
        (before, 510, true),
        (after, 522, false),
        (faults, 523, true),
    ] {
        run.add(Sample { thread: 1, time: end_ms * MS, cpu_ns: 4 * MS, is_borrowed, ..at(stack) });
    }
    let events = run.end(1000 * MS, 0, None);
    let expected = [("inside", 3000), (PAGE_FAULTS, 1000), ("(unexplained)", 15_000)];
    assert_eq!(own_us(&events, 501, 520), expected.map(|(name, us)| (name.to_string(), us)));
    assert_eq!(own_us(&events, 100, 900)[0], ("before".into(), 8000));
}
