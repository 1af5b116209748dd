//! Past a cap the rest is one row, totals stay right, and a note says so.

mod made_up;

use jtrace_report::caps::*;
use jtrace_trace::*;
use made_up::*;
use serde_json::json;

#[test]
fn names_past_the_cap_share_a_row_in_each_report() {
    let mut run = MadeUp::new("perf");
    let function = run.function("read");
    for id in [MAX_TEXTS, MAX_TEXTS + 1, MAX_TEXTS + 2, u32::MAX - 1] {
        run.add(Text::new(id, format!("name {id}")));
        run.add(Range { thread: 1, name: id, duration: 10, ..Range::default() });
        run.add(GpuWork { name: id, duration: 10, ..GpuWork::default() });
        run.add(LockWait { lock: id, thread: 1, waits: 1, total_ns: 10, ..LockWait::default() });
        let call = Call { function, file: id, duration: 10, ..Call::default() };
        run.add(Event::Calls(Calls { thread: 1, calls: vec![call] }));
    }
    let whole = summary(&run.end(MS, 0, None));
    let folded = reports(&whole);
    for (report, key, other) in [
        ("nvtx_sum", "name", OTHER_RANGES),
        ("cuda_gpu_kern_sum", "name", OTHER_KERNELS),
        ("lock_sum", "lock", OTHER_LOCKS),
        ("file_sum", "name", OTHER_FILES),
    ] {
        assert_eq!(column(&folded[report], key), json!([other, format!("name {MAX_TEXTS}")]));
        assert_eq!(column(&folded[report], "total_ns"), json!([30, 10]), "{report}");
    }
    assert_says(&first_screen(&whole), "Note: the run has over 300,000 names");
    assert_eq!(reports(&summary(&replayed(&whole))), folded);
}

#[test]
fn long_names_reach_the_cap_on_bytes() {
    let mut run = MadeUp::new("perf");
    for _ in 0..66 {
        let name = run.text(&"x".repeat(MAX_TEXT_BYTES / 64));
        run.add(Range { thread: 1, name, duration: 10, ..Range::default() });
    }
    assert_eq!(row(&reports(&summary(&run.events))["nvtx_sum"], "name", OTHER_RANGES)["calls"], 2);
}

#[test]
fn stacks_past_the_cap_keep_their_time_and_are_neither_cut_nor_a_finding() {
    let mut run = MadeUp::new("perf");
    let main = run.stack(0, "main");
    run.compute(0..10, at(main));
    for id in [MAX_STACKS + 1, MAX_STACKS + 2] {
        run.add(Stack { id, caller: main, location: main, cut: false });
        run.compute(10..110, at(id));
    }
    let whole = summary(&run.end(210 * MS, 210 * MS, None));
    let folded = reports(&whole);
    assert_eq!(row(&folded["wall_sum"], "name", OTHER_STACKS)["cpu_ns"], 200 * MS);
    assert_eq!(column(&folded["call_tree"], "path"), json!([[OTHER_STACKS], ["main"]]));
    assert_eq!(folded["findings"], json!([]));
    assert_eq!(folded["run_info"][0]["whole_stacks_pct"], 100.0);
    assert_says(&first_screen(&whole), "later stacks are added up as (other stacks)");
    assert_eq!(reports(&summary(&replayed(&whole))), folded);
}

#[test]
fn a_lock_waited_for_between_too_many_pairs_of_stacks_keeps_its_total() {
    let mut run = MadeUp::new("perf");
    let lock = run.text("table");
    let mut summary = summary(&run.events);
    let pairs = MAX_OTHER_SUMS as u32 + 50;
    for pair in 0..pairs {
        let wait = LockWait { lock, thread: 1, waits: 1, total_ns: 10, ..LockWait::default() };
        summary.accept(&LockWait { waiter: 1 + pair / 1000, holder: 1 + pair % 1000, ..wait }.into());
    }
    let rows = &reports(&summary)["lock_sum"];
    assert_eq!(column(rows, "waits"), json!([MAX_OTHER_SUMS, 50]));
    assert_eq!([&rows[1]["lock"], &rows[1]["waiter"]], ["table", OTHER_STACKS]);
    assert_says(&summary.notes().concat(), "lock waits have too many distinct stacks");
}
