//! Rows that are counted and not sampled: locks and their holders, files, and allocations.

use crate::support::*;
use serde_json::Value;

fn waits_of<'reports>(reports: &'reports Reports, waiter: &str) -> Vec<&'reports Value> {
    reports.rows("lock_sum").iter().filter(|row| row["waiter"] == waiter).collect()
}

fn printed_ns(reports: &Reports) -> Vec<f64> {
    reports.stdout.lines().map(|line| line.parse().unwrap()).collect()
}

fn bytes_of(reports: &Reports, file: &str) -> [f64; 2] {
    let row = reports.row_where("file_sum", "name", file);
    ["read_bytes", "written_bytes"].map(|column| number(&row[column]))
}

#[test]
fn a_wait_is_split_among_the_holders_in_turn_and_its_length_stays_whole() {
    let sandbox = Sandbox::new();
    let reports = sandbox.trace(&[], &[&sandbox.build("programs/holders.c"), "mutex"]);
    let waited = printed_ns(&reports);
    let rows = waits_of(&reports, "take_turn");
    assert_within(
        10.0,
        rows.iter().map(|row| number(&row["total_ns"])).sum(),
        waited.iter().sum(),
        "both waits",
    );
    let behind_first =
        rows.iter().find(|row| row["holder"] == "take_turn").unwrap_or_else(|| panic!("{rows:#?}"));
    assert!((3e8..waited[1]).contains(&number(&behind_first["total_ns"])), "{rows:#?}");
    assert_within(10.0, number(&behind_first["max_ns"]), waited[1], "the longest wait");
    assert!(rows.iter().any(|row| row["holder"] == "pass_mutex_on"), "{rows:#?}");
}

#[test]
fn a_brief_reader_is_not_blamed_for_a_long_one() {
    let sandbox = Sandbox::new();
    let program = sandbox.build("programs/holders.c");
    for means in ["rwlock", "flock", "fcntl"] {
        let reports = sandbox.trace(&[], &[&program, means]);
        let rows = waits_of(&reports, "writer");
        assert_eq!(rows[0]["holder"], "long_reader", "{means}: {rows:#?}");
        assert_within(15.0, number(&rows[0]["total_ns"]), printed_ns(&reports)[0], means);
    }
}

#[test]
fn the_try_forms_of_locks_are_counted() {
    let sandbox = Sandbox::new();
    let reports = sandbox.trace(&[], &[&sandbox.build("programs/holders.c"), "try"]);
    let names =
        ["pthread_mutex_trylock", "pthread_rwlock_tryrdlock", "pthread_rwlock_trywrlock", "sem_trywait"];
    assert_eq!(names.map(|name| reports.calls("osrt_sum", name)), [200, 100, 100, 100]);
    assert!(reports.rows("lock_sum").is_empty());
}

#[test]
fn a_copy_in_the_kernel_reads_one_file_and_writes_another() {
    let sandbox = Sandbox::new();
    let reports = sandbox.trace(&[], &[&sandbox.build("programs/tallies.cpp"), "copy"]);
    let bytes = ["/source", "/sent", "/spliced"].map(|file| bytes_of(&reports, file));
    assert_eq!(bytes, [[5000.0, 5000.0], [0.0, 3000.0], [0.0, 2000.0]]);
}

#[test]
fn a_child_has_the_files_that_its_parent_had_at_the_fork() {
    let sandbox = Sandbox::new();
    let reports = sandbox.trace(&[], &[&sandbox.build("programs/tallies.cpp"), "fork"]);
    assert_eq!(
        ["/for_child", "/for_parent"].map(|file| bytes_of(&reports, file)),
        [[0.0, 100.0], [0.0, 0.0]]
    );
}

#[test]
fn a_file_that_was_closed_in_a_rare_way_gets_no_later_bytes() {
    let sandbox = Sandbox::new();
    let reports = sandbox.trace(&[], &[&sandbox.build("programs/tallies.cpp"), "close"]);
    if reports.stdout.contains("absent") {
        not_tested("close_range, which needs glibc 2.34 and Linux 5.9");
    }
    assert_eq!(["/raw", "/raw_range", "/unshared"].map(|file| bytes_of(&reports, file)), [[0.0, 3.0]; 3]);
}

#[test]
fn a_stream_in_memory_is_no_file() {
    let sandbox = Sandbox::new();
    let reports = sandbox.trace(&[], &[&sandbox.build("programs/tallies.cpp"), "memory"]);
    assert_eq!(reports.calls("osrt_sum", "fwrite"), 200);
    assert!(
        reports.rows("file_sum").iter().all(|row| row["written_bytes"] == 0),
        "{:#}",
        reports.json["file_sum"]
    );
}

#[test]
fn what_happened_before_recording_began_still_names_files() {
    let sandbox = Sandbox::new();
    let program = sandbox.build("programs/tallies.cpp");
    let reports = sandbox.trace(&["--delay", "700ms"], &[&program, "prepare"]);
    assert_eq!(
        ["/inner/early", "/inner/late"].map(|file| bytes_of(&reports, file)),
        [[0.0, 7.0], [0.0, 9.0]]
    );
    reports.notes_say("were recorded, because of --delay");
}

#[test]
fn allocations_through_new_go_to_their_callers_exactly_even_after_one_threw() {
    let sandbox = Sandbox::new();
    sandbox.trace(&["-t", "malloc"], &[&sandbox.build("programs/tallies.cpp"), "allocate"]);
    let reports = sandbox.reports(&["--report", "malloc_callers"]);
    let counts = ["allocate_often", "allocate_seldom"].map(|caller| {
        let row = reports
            .rows("malloc_callers")
            .iter()
            .find(|row| row["caller"] == caller && row["name"] == "malloc");
        row.map(|row| ["calls", "bytes"].map(|column| number(&row[column])))
    });
    assert_eq!(counts, [Some([30_000.0, 720_000.0]), Some([300.0, 2400.0])], "{:#}", reports.json);
}

#[test]
fn a_child_of_pidfd_spawn_is_traced_even_with_an_empty_environment() {
    let sandbox = Sandbox::new();
    let reports = sandbox.trace(&[], &[&sandbox.build("programs/tallies.cpp"), "spawn"]);
    if reports.stdout.contains("absent") {
        return not_tested("pidfd_spawn, which needs glibc 2.39 and Linux 5.7");
    }
    assert_eq!(["pidfd_spawn", "splice"].map(|name| reports.calls("osrt_sum", name)), [1, 2]);
}
