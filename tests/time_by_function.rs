//! Samples, stacks, locks, files and findings, against programs that measure themselves.

use crate::support::*;
use serde_json::{Value, json};

const REPORTS: &str = "osrt_sum,wall_sum,call_tree,lock_sum,file_sum,thread_sum,findings,run_info";

#[track_caller]
fn assert_has_finding(reports: &Reports, kind: &str, function: &str, sampler: &str) {
    let is_found =
        reports.rows("findings").iter().any(|row| row["kind"] == kind && row["function"] == function);
    assert!(is_found, "{sampler}: no {kind} finding on {function} in {:#}", reports.json["findings"]);
}

fn ms_as_ns(ms: &Value) -> f64 {
    number(ms) * 1e6
}

/// A lock's waits and what its holder does meanwhile are one finding.
#[track_caller]
fn assert_one_finding_names(reports: &Reports, words: [&str; 3]) {
    let names_all = |row: &&Value| words.iter().all(|word| text(row, "text").contains(word));
    let count = reports.rows("findings").iter().filter(names_all).count();
    assert_eq!(count, 1, "{:#}", reports.json["findings"]);
}

fn lock_wait_ns(reports: &Reports, is_wanted: impl Fn(&Value) -> bool) -> f64 {
    reports.rows("lock_sum").iter().filter(|row| is_wanted(row)).map(|row| number(&row["total_ns"])).sum()
}

/// `sleeps` is what `pipeline.cpp` measured.
fn check_pipelines_sleeps(reports: &Reports, sleeps: &Value, sampler: &str) {
    const SLEEP_NS: f64 = 400e3;
    // The program's clock includes the time queued after each sleep, as a call's duration does.
    let by_clock = ms_as_ns(&sleeps["exposure_ms"]) + ms_as_ns(&sleeps["focus_ms"]);
    assert_within(10.0, number(&reports.row("osrt_sum", "usleep")["total_ns"]), by_clock, "usleep");
    for (caller, key) in [("cam::set_exposure", "exposure"), ("cam::set_focus", "focus")] {
        let asked_for = number(&sleeps[format!("{key}_n")]) * SLEEP_NS;
        let reported = number(&reports.row("wall_sum", caller)["total_ns"]);
        let bounds = 0.9 * asked_for..1.1 * ms_as_ns(&sleeps[format!("{key}_ms")]);
        assert!(bounds.contains(&reported), "{sampler}: {reported} in {caller} is not in {bounds:?}");
    }
}

#[test]
fn the_pipelines_planted_problems_are_found_and_sized() {
    let sandbox = Sandbox::alone();
    let program = sandbox.build("programs/pipeline.cpp");
    for sampler in samplers(&sandbox) {
        // Enough of perf's samples for a tenth to be five standard errors.
        let frequency: &[&str] = if sampler == "perf" { &["--frequency", "1000"] } else { &[] };
        let options = [&["--sample", sampler], frequency].concat();
        let load = MachineLoad::now();
        sandbox.trace(&options, &[&program, "truth.json", "2400", "verbose"]);
        let truth: Value = serde_json::from_str(&sandbox.read("truth.json")).unwrap();
        let reports = sandbox.reports(&["--report", REPORTS]);
        let gamma = reports.row("wall_sum", "isp::gamma_correct");
        let in_gamma = &truth["a_gamma_correct"];
        let spent = Spent {
            ns: ms_as_ns(&in_gamma["cpu_ms"]),
            by_tick_ns: ms_as_ns(&in_gamma["by_tick_ms"]),
            was_machine_busy: load.was_busy(),
        };
        spent.assert_sampled_within(10.0, number(&gamma["cpu_ns"]), sampler);
        assert!(text(gamma, "source").contains("pipeline.cpp:7"), "{gamma}");

        let is_planted = |row: &Value| {
            row["lock"] == "g_stats"
                && row["waiter"] == "Stats::record"
                && row["holder"] == "Stats::checkpoint"
        };
        let waited_ns = ms_as_ns(&truth["b_lock"]["record_waited_ms"]);
        assert_within(10.0, lock_wait_ns(&reports, is_planted), waited_ns, sampler);

        check_pipelines_sleeps(&reports, &truth["d_usleep"], sampler);

        let log = reports.row_where("file_sum", "name", "/pipeline.log");
        let writes = &truth["c_log"]["writes"];
        assert_eq!(&log["written_bytes"], writes);
        assert_eq!(log["caller"], "log_frame");
        assert_eq!(number(&log["calls"]), number(writes) + 1.0, "the writes and the open");

        let slow_path = [json!("isp::process_frame"), json!("isp::relocalize")];
        assert!(
            reports.rows("call_tree").iter().any(|row| row["path"].as_array().unwrap().ends_with(&slow_path))
        );

        assert_has_finding(&reports, "cpu", "isp::gamma_correct", sampler);
        assert_has_finding(&reports, "file", "log_frame", sampler);
        assert_has_finding(&reports, "sleep", "cam::bus_settle", sampler);
        assert_one_finding_names(&reports, ["g_stats", "Stats::record", "Stats::checkpoint"]);
        assert!(number(&reports.info()["whole_stacks_pct"]) >= 99.0, "{}", reports.info());
    }
}

#[test]
fn the_indexers_planted_problems_are_found_and_sized() {
    let sandbox = Sandbox::alone();
    let program = sandbox.build("programs/indexer.c");
    for sampler in samplers(&sandbox) {
        let reports = sandbox.trace(&["--sample", sampler], &[&program]);
        let truth: Value = serde_json::from_str(&reports.stdout).unwrap();
        let ranking_ns = number(&reports.row("wall_sum", "rank_words")["cpu_ns"]);
        assert_within(10.0, ranking_ns, number(&truth["rank_ns"]), sampler);
        let sleep_ns = number(&reports.row("wall_sum", "let_disk_settle")["wait_ns"]);
        assert_within(10.0, sleep_ns, number(&truth["sleep_ns"]), sampler);
        let wait_ns = lock_wait_ns(&reports, |row| row["waiter"] == "publish" && row["holder"] == "publish");
        assert_within(10.0, wait_ns, number(&truth["wait_ns"]), sampler);
        assert_one_finding_names(&reports, ["index.lock", "publish", "waited"]);
        assert_eq!(reports.row_where("file_sum", "name", "/cache/none")["errors"], truth["probes"]);
        assert_has_finding(&reports, "cpu", "rank_words", sampler);
        assert_has_finding(&reports, "file", "probe_cache", sampler);
        assert_has_finding(&reports, "sleep", "let_disk_settle", sampler);
    }
}

#[test]
fn a_clean_program_with_idle_workers_gets_no_finding() {
    let sandbox = Sandbox::new();
    let program = sandbox.build("programs/clean.c");
    for sampler in samplers(&sandbox) {
        let reports = sandbox.trace(&["--sample", sampler], &[&program]);
        assert!(reports.rows("findings").is_empty(), "{:#}", reports.json["findings"]);
        assert_eq!(reports.rows("thread_sum").len(), 5);
        assert!(["listener", "watchdog"].iter().all(|idler| reports.row("wall_sum", idler)["wait_ns"] == 0));
        // The two workers may truly meet at their mutex as they start.
        let worker = reports.row("wall_sum", "worker");
        assert!(number(&worker["wait_ns"]) < number(&worker["idle_ns"]) / 20.0, "{worker}");
    }
}

#[test]
fn a_deadlock_ended_by_ctrl_c_shows_where_each_thread_stood() {
    let sandbox = Sandbox::new();
    let child = sandbox.start_jtrace(&["-o", "run.jtrace", &sandbox.build("programs/deeds.c"), "deadlock"]);
    sandbox.wait_for_file("ready");
    wait_until("both holders in the file", || {
        let locks =
            sandbox.jtrace(&["stats", "run.jtrace", "--report", "lock_sum", "--format", "csv"]).stdout;
        locks.matches(",take_both,take_both,").count() == 2
    });
    sandbox.touch("hide");
    std::thread::sleep(std::time::Duration::from_millis(200));
    send(-(child.id() as i32), libc::SIGINT);
    Outcome::of(child)
        .says("Where threads stood")
        .says("< backwards (deeds.c")
        .says("< main (deeds.c")
        .says("never got it");
    let reports = sandbox.reports(&[]);
    for lock in ["first", "second"] {
        assert_eq!(reports.row_where("lock_sum", "lock", lock)["holder"], "take_both");
    }
}

#[test]
fn rwlocks_and_file_locks_name_their_holders() {
    let sandbox = Sandbox::new();
    let deeds = sandbox.build("programs/deeds.c");
    for (scene, lock, waiter, holder) in [
        ("rwlock", "table_lock", "read_table", "write_table"),
        ("flock", "/locked", "want_file", "hold_file"),
    ] {
        let reports = sandbox.trace(&[], &[&deeds, scene]);
        let row = reports.row_where("lock_sum", "lock", lock);
        assert_eq!([&row["waiter"], &row["holder"]], [waiter, holder]);
        assert_eq!(row["waits"], 1);
    }
}

#[test]
fn a_flood_of_free_rwlocks_is_counted_and_a_wait_after_it_still_has_its_holder() {
    let sandbox = Sandbox::new();
    let reports = sandbox.trace(&[], &[&sandbox.build("programs/deeds.c"), "rwlock_flood", "80000"]);
    for (call, calls) in [("wrlock", 80_001), ("rdlock", 280_001), ("unlock", 360_002)] {
        let row = reports.row("osrt_sum", &format!("pthread_rwlock_{call}"));
        assert!(row["calls"] == calls && row["timed_calls"] != calls, "{row}");
    }
    let row = reports.row_where("lock_sum", "waiter", "read_table");
    assert_eq!([&row["lock"], &row["holder"]], ["table_lock", "write_table"]);
}

#[test]
fn files_are_followed_through_dup_fork_and_chdir() {
    let sandbox = Sandbox::new();
    let reports = sandbox.trace(&[], &[&sandbox.build("programs/deeds.c"), "files"]);
    let data = reports.row("file_sum", sandbox.path("inner/data").to_str().unwrap());
    assert_eq!([&data["written_bytes"], &data["read_bytes"]], [60, 60]);
    assert_eq!(data["caller"], "follow_files");
    assert_eq!(reports.row_where("file_sum", "name", "/inner/../missing")["errors"], 3);
}

#[test]
fn filters_narrow_a_saved_run() {
    let sandbox = Sandbox::new();
    sandbox.build("programs/deeds.c");
    sandbox.build("programs/pipeline.cpp");
    sandbox.trace(&[], &["sh", "-c", "./deeds phases; ./pipeline /dev/null 200; true"]);
    let count = |filter: &[&str], name| sandbox.reports(filter).calls("osrt_sum", name);
    assert_eq!(count(&["--process", "deeds"], "usleep"), 2);
    assert_eq!(count(&["--thread", "capt*"], "usleep"), 200);
    assert_eq!(["getuid", "getgid"].map(|name| count(&["--process=deeds", "--from=1.4"], name)), [0, 1]);
    let callers = sandbox.reports(&["--focus", "cam::bus_settle", "--report", "callers,line_sum"]);
    let upwards = json!(["cam::bus_settle", "cam::i2c_xfer", "cam::write_reg", "cam::set_focus"]);
    assert!(callers.rows("callers").iter().any(|row| row["path"] == upwards));
    assert_eq!(callers.row_where("line_sum", "source", "pipeline.cpp:56")["name"], "cam::bus_settle");
    assert!(sandbox.reports(&["--all-frames"]).rows("wall_sum").iter().any(|row| row["name"] == "usleep"));
    sandbox.jtrace(&["stats", "run.jtrace", "--thread", "nobody"]).says("no thread matches");
}
