//! `--trace memory`, against programs that count their own bytes.

use crate::support::watching::Running;
use crate::support::*;
use serde_json::Value;

pub const KEEPERS: &str = "programs/keepers.cpp";
/// The bytes that most functions of that program hold.
const HELD: u32 = 24 << 20;

#[track_caller]
pub fn holder<'reports>(reports: &'reports Reports, function: &str, kind: &str) -> &'reports Value {
    let row = reports.rows("memory_sum").iter().find(|row| row["caller"] == function && row["kind"] == kind);
    row.unwrap_or_else(|| panic!("no {function} with {kind} memory in {:#}", reports.json["memory_sum"]))
}

/// Samples are random, so this allows what chance never reaches. A seeded test holds the error itself to 95%.
#[track_caller]
pub fn assert_holds(row: &Value, bytes: f64) {
    let live = number(&row["live_bytes"]);
    let error_percent = number(&row["error_pct"]);
    assert!((live - bytes).abs() <= live * (3.0 * error_percent + 0.01) / 100.0, "not {bytes} bytes: {row}");
    assert!(error_percent < 30.0, "{row}");
}

/// A finding on memory costs no time.
pub fn is_on_memory(finding: &Value) -> bool {
    finding["total_ns"] == 0
}

/// For a run of `keepers kinds`.
pub fn check_all_kinds(reports: &Reports) {
    let mut truth = 0.0;
    for (function, bytes) in reports.stdout.lines().filter_map(|line| line.split_once(' ')) {
        let kind = if function == "mapped" { "mapped" } else { "heap" };
        let bytes = bytes.parse().unwrap();
        assert_holds(holder(reports, function, kind), bytes);
        truth += bytes;
    }
    assert_eq!(reports.stdout.lines().count(), 14);
    assert_within(12.0, reports.sum("memory_sum", "live_bytes"), truth, "all live bytes");
    for function in ["before_resizing", "handed_over", "churn"] {
        let row = holder(reports, function, "heap");
        assert!(row["live_bytes"] == 0 && number(&row["allocated_bytes"]) > 2e6, "{row}");
    }
}

#[test]
fn each_way_of_holding_memory_is_counted_once() {
    let sandbox = Sandbox::new();
    let program = sandbox.build(KEEPERS);
    let reports = sandbox.trace(&["-t", "memory"], &[&program, "kinds"]);
    check_all_kinds(&reports);
    assert_eq!(reports.calls("osrt_sum", "fork"), 1, "named alone, it adds to the defaults");
    assert_eq!(holder(&reports, "large_blocks", "heap")["live_bytes"], HELD);
    assert_eq!(holder(&reports, "mapped", "mapped")["live_bytes"], HELD);
    let global = holder(&reports, "until_exit", "heap");
    assert_eq!([&global["live_bytes"], &global["freed_at_exit_bytes"]], [HELD; 2]);
    // If each of its 24,576 calls of `realloc` counted in full, they would add up to 300 GB.
    assert!(number(&holder(&reports, "appended", "heap")["allocated_bytes"]) < 2e10);

    let reports = sandbox.trace(&["-t", "memory,malloc", "--sample", "off"], &[&program, "kinds"]);
    check_all_kinds(&reports);
    assert!(reports.calls("malloc_sum", "posix_memalign") >= 5033);
}

#[test]
fn a_program_that_frees_everything_has_a_peak_and_no_finding() {
    let sandbox = Sandbox::new();
    let reports = sandbox.trace(&["-t", "memory"], &[&sandbox.build(KEEPERS), "tidy"]);
    let row = holder(&reports, "handed_over", "heap");
    assert_eq!(row["live_bytes"], 0);
    assert_within(35.0, number(&row["peak_bytes"]), 60e6, "at the peak");
    assert_within(25.0, number(&row["allocated_bytes"]), 180e6, "allocated");
    assert!(!reports.rows("findings").iter().any(is_on_memory), "{}", reports.json["findings"]);
}

#[test]
fn a_programs_own_allocator_keeps_its_registers_and_its_arenas() {
    let sandbox = Sandbox::new();
    let program = sandbox.build("programs/own_allocator.c");
    let reports = sandbox.trace(&["-t", "memory"], &[&program]);
    assert_eq!(reports.stdout, sandbox.shell(&program).stdout);
    assert_holds(holder(&reports, "keep", "heap"), 24e6);
    assert_eq!(holder(&reports, "borrow", "heap")["live_bytes"], 0);
    assert!(
        reports.rows("memory_sum").iter().all(|row| row["kind"] == "heap"),
        "{}",
        reports.json["memory_sum"]
    );

    let timed = sandbox.trace(&["-t", "malloc"], &[&program]);
    assert_eq!(timed.stdout, reports.stdout);
    assert_eq!(timed.row_where("malloc_callers", "caller", "give_back")["calls"], 24_000);
}

#[test]
fn cudas_memory_is_exact() {
    let sandbox = Sandbox::new();
    let reports = sandbox.trace(&["-t", "memory"], &[&sandbox.build("programs/mock_cuda.c")]);
    let rows = reports
        .rows("memory_sum")
        .iter()
        .filter(|row| row["caller"] == "make_buffers" && row["kind"] != "heap");
    let figures = |row: &Value| format!("{} {} {}", row["kind"], row["live_bytes"], row["allocated_bytes"]);
    let expected =
        ["\"device\" 5102400 12102400", "\"managed\" 3000000 3000000", "\"pinned\" 2000000 2000000"];
    assert_eq!(Vec::from_iter(rows.map(figures)), expected);
}

#[test]
fn holders_show_in_the_summary_so_far_and_survive_sigkill() {
    let sandbox = Sandbox::new();
    let script = format!("echo $$ >pid; exec {} hang", sandbox.build(KEEPERS));
    let command = ["jtrace", "-t", "memory", "-o", "run.jtrace", "--log-file", "log", "sh", "-c", &script];
    let jtrace = Running::start(&sandbox, &command);
    wait_until("the summary so far", || {
        jtrace.signal(libc::SIGURG);
        sandbox.read("log").lines().any(|line| line.starts_with(" large_blocks") && line.contains("25 MB"))
    });
    send(sandbox.read("pid").trim().parse().unwrap(), libc::SIGKILL);
    jtrace.outcome();
    let reports = sandbox.reports(&[]);
    assert_holds(holder(&reports, "large_blocks", "heap"), HELD.into());
    assert!(number(&reports.info()["peak_resident_bytes"]) > 1e5);
}
