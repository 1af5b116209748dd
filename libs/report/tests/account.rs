//! The reports show where each thread's life went, and say what is not known.

mod made_up;

use jtrace_report::Selection;
use jtrace_trace::*;
use made_up::*;
use serde_json::json;

const ACCOUNT: Account = Account {
    queued_ns: 200 * MS,
    stopped_ns: 50 * MS,
    tracing_wait_ns: 10 * MS,
    unrecorded_ns: 100 * MS,
    tracing_cpu_ns: 20 * MS,
    untraced_kernel_ns: 80 * MS,
    not_sampled_ns: 100 * MS,
    untraced_wait_ns: 40 * MS,
    faults: 7,
};

/// It lives for 1,100 ms, of which 500 are CPU time. It computes for 300 ms and sleeps for 200 ms.
fn thread_with_every_part(account: Option<Account>) -> Vec<Event> {
    let mut run = MadeUp::new("timer");
    let worker = run.stack(0, "worker");
    let work = run.stack(worker, "work");
    let not_sampled = run.stack(worker, NOT_SAMPLED);
    let raw_sleep = run.stack(worker, "raw_sleep");
    let function = run.function("nanosleep");
    run.compute(0..300, at(work));
    run.compute(300..400, Sample { is_borrowed: true, ..at(not_sampled) });
    let wait = Wait::Sleep.into();
    run.add(Sample { thread: 1, time: 600 * MS, function, wait, wait_ns: 200 * MS, ..at(raw_sleep) });
    let mut events = run.end(1100 * MS, 500 * MS, account);
    for event in &mut events {
        if let Event::ThreadEnd(end) = event {
            end.start_function = worker;
        }
    }
    events
}

#[test]
fn a_threads_columns_add_up_to_its_life() {
    let reports = reports(&summary(&thread_with_every_part(Some(ACCOUNT))));
    let thread = &reports["thread_sum"][0];
    let parts = ["cpu", "wait", "idle", "queued", "stopped", "tracing", "unrecorded", "unexplained"];
    let ms = parts.map(|part| thread[format!("{part}_ns")].as_u64().unwrap() / MS);
    assert_eq!(ms, [500, 200, 0, 200, 50, 10, 100, 40]);
    assert_eq!(thread["total_ns"], ms.iter().sum::<u64>() * MS);
    assert_eq!(thread["sampled_cpu_ns"], 400 * MS);
    assert_eq!(thread["start_function"], "worker");
    assert_eq!(thread["faults"], 7);
    assert_eq!(reports["run_info"][0]["explained_pct"], 78.0);
}

#[test]
fn wall_sum_gives_the_time_in_no_function_rows_of_its_own() {
    let reports = reports(&summary(&thread_with_every_part(Some(ACCOUNT))));
    let rows = &reports["wall_sum"];
    let expected =
        [("(queued)", 0, 200), ("(stopped)", 0, 50), ("(tracing)", 20, 10), ("(unexplained)", 80, 40)];
    for (name, cpu_ms, wait_ms) in expected {
        let row = row(rows, "name", name);
        assert_eq!([&row["cpu_ns"], &row["wait_ns"]], [cpu_ms * MS, wait_ms * MS], "{name}");
    }
    let own_ns: u64 = rows.as_array().unwrap().iter().map(|row| row["self_ns"].as_u64().unwrap()).sum();
    assert_eq!(own_ns, 1000 * MS);
}

#[test]
fn the_first_screen_says_what_is_unexplained_and_why() {
    let screen = first_screen(&summary(&thread_with_every_part(Some(ACCOUNT))));
    assert_says(&screen, "Threads  running sleep queued other\n");
    assert_says(&screen, " app         50%   20%    20%   10%\n");
    assert_says(&screen, "78% of the time explained");
    assert_says(
        &screen,
        "22% of the threads' time (220 ms) is unexplained: 100 ms in threads or bursts too short",
    );
    assert_says(&screen, "80 ms in system calls that jtrace does not see");
    assert_says(&screen, "40 ms blocked outside libc");
    assert_says(&screen, "short of processors");
    assert_says(&screen, "stopped for 50.0 ms");
}

#[test]
fn a_run_that_is_nearly_all_explained_gets_no_note() {
    for (sampled_ms, duration_ms) in [(960, 1000), (30, 45)] {
        let mut run = MadeUp::new("perf");
        let work = run.stack(0, "work");
        run.compute(0..sampled_ms, at(work));
        let summary = summary(&run.end(duration_ms * MS, duration_ms * MS, Some(Account::default())));
        assert!(!first_screen(&summary).contains("Note:"));
        assert_eq!(column(&reports(&summary)["wall_sum"], "name"), json!(["work", "(unexplained)"]));
    }
}

#[test]
fn without_an_account_nothing_is_claimed() {
    let summary = summary(&thread_with_every_part(None));
    let reports = reports(&summary);
    for column in ["start_function", "queued_ns", "faults", "stopped_ns", "tracing_ns", "unrecorded_ns"] {
        assert_eq!(reports["thread_sum"][0].get(column), Some(&json!(null)), "{column}");
    }
    assert_eq!(reports["thread_sum"][0]["unexplained_ns"], 400 * MS);
    assert_eq!(row(&reports["wall_sum"], "name", "(unexplained)")["total_ns"], 500 * MS);
    assert!(!first_screen(&summary).contains("% of the time explained"));
}

#[test]
fn an_estimate_is_no_finding_and_blocking_outside_libc_is_one() {
    let reports = reports(&summary(&thread_with_every_part(Some(ACCOUNT))));
    assert_eq!(column(&reports["findings"], "function"), json!(["work", "raw_sleep"]));
    assert_eq!(reports["osrt_sum"], json!([]));

    let mut run = MadeUp::new("timer");
    let not_sampled = run.stack(0, NOT_SAMPLED);
    run.compute(0..500, at(not_sampled));
    let screen = first_screen(&summary(&run.end(500 * MS, 500 * MS, None)));
    assert!(!screen.contains("What to fix") && !screen.contains("-g"), "{screen}");
}

#[test]
fn a_busy_machine_hides_no_finding() {
    let findings = |queued_ms| {
        let mut run = MadeUp::new("perf");
        let work = run.stack(0, "work");
        run.compute(0..400, at(work));
        let account = Account { queued_ns: queued_ms * MS, ..Account::default() };
        let events = run.end(10_000 * MS, 400 * MS, Some(account));
        column(&reports(&summary(&events))["findings"], "function")
    };
    assert_eq!(findings(9_600), json!(["work"]));
    assert_eq!(findings(0), json!([]));
}

#[test]
fn borrowed_stacks_are_no_evidence() {
    let mut run = MadeUp::new("timer");
    let work = run.stack(0, "work");
    run.compute(0..7, at(work));
    run.compute(7..200, Sample { is_borrowed: true, ..at(work) });
    run.compute(200..201, at(0));
    let reports = reports(&summary(&run.end(201 * MS, 201 * MS, None)));
    assert_eq!(reports["findings"], json!([]));
    assert_eq!(reports["run_info"][0]["whole_stacks_pct"], 87.5);
}

fn faulting_run(sampler: &str) -> Vec<Event> {
    let mut run = MadeUp::new(sampler);
    if sampler == "perf" {
        let function = run.function(PAGE_FAULTS);
        let fill = run.stack(0, "fill");
        run.compute(0..400, Sample { function, ..at(fill) });
    } else {
        let faults = run.stack(0, PAGE_FAULTS);
        run.add(Sample { thread: 1, time: 400 * MS, cpu_ns: 400 * MS, is_borrowed: true, ..at(faults) });
    }
    run.end(400 * MS, 400 * MS, Some(Account::default()))
}

#[test]
fn page_faults_are_a_finding_with_either_sampler() {
    let texts = |sampler| column(&reports(&summary(&faulting_run(sampler)))["findings"], "text");
    assert_eq!(
        texts("perf"),
        json!(["fill (app.c) used 400 ms, 100% of all CPU time; 100% of that in page faults"])
    );
    assert_eq!(
        texts("timer"),
        json!([
            "page faults used 400 ms, 100% of all CPU time, and --sample perf names the function that causes them"
        ])
    );
}

#[test]
fn totals_and_a_filter_on_threads_keep_the_account() {
    let mut only_app = globset::GlobSetBuilder::new();
    let threads = only_app.add(globset::Glob::new("app").unwrap()).build().unwrap();
    let selection = Selection { threads, ..Selection::default() };
    for events in [thread_with_every_part(Some(ACCOUNT)), faulting_run("perf"), faulting_run("timer")] {
        let whole = summary(&events);
        assert_eq!(reports(&summary(&replayed(&whole))), reports(&whole));
        assert_eq!(reports(&filtered(&events, &selection)), reports(&whole));
        // The filter drops the totals, and with them the samples that the account goes with.
        assert!(reports(&filtered(&replayed(&whole), &selection))["run_info"][0]["explained_pct"].is_null());
    }
}

fn stated_cost(end: RunEnd, stall_of_each_thread_ns: u64) -> String {
    let mut run = MadeUp::new("perf");
    for thread in 2..=90 {
        run.add(Thread { id: thread, process: 1, tid: thread, start: 0 });
        run.add(Stall { thread, start: 0, duration: stall_of_each_thread_ns });
    }
    run.add(end);
    first_screen(&summary(&run.events))
}

#[test]
fn the_cost_is_a_share_of_the_untraced_time_and_includes_stalls() {
    let costs =
        [(5, "under 1%"), (100, "about 11%"), (300, "about 45%"), (810, "about 400%"), (5000, "over 1,000%")];
    for (added_ms, words) in costs {
        let end = RunEnd { duration_ns: 1000 * MS, added_ns: Some(added_ms * MS), ..RunEnd::default() };
        assert_says(
            &stated_cost(end, 5 * MS),
            &format!("threads stalled 445 ms between them, tracing cost {words}."),
        );
    }
}

#[test]
fn in_an_older_file_threads_that_stalled_side_by_side_count_once() {
    let end = RunEnd { duration_ns: 4200 * MS, ..RunEnd::default() };
    assert_says(&stated_cost(end, 200 * MS), "tracing cost about 5%.");
}
