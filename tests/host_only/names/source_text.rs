//! The `source` report.

use super::*;
use serde_json::Value;

fn hottest_line(sandbox: &Sandbox, options: &[&str]) -> Value {
    let reports = sandbox.reports(&[&["--report", "source"], options].concat());
    reports.rows("source").iter().max_by_key(|row| row["self_ns"].as_u64()).unwrap().clone()
}

fn is_the_loop(row: &Value) -> bool {
    row["text"].as_str().is_some_and(|text| text.contains("volatile int i"))
}

#[test]
fn the_hot_line_is_shown_with_its_share() {
    let (sandbox, _) = spin_after("true");
    let row = hottest_line(&sandbox, &[]);
    assert!(is_the_loop(&row) && number(&row["share_pct"]) > 95.0 && row["warning"].is_null(), "{row}");
    let text = sandbox.jtrace(&["stats", "run.jtrace", "--report", "source", "--focus", "spin"]).stdout;
    assert!(text.lines().any(|line| line.contains('%') && line.contains("burn();")), "{text}");
}

#[test]
fn moved_sources_are_found_and_newer_ones_are_marked() {
    let (sandbox, _) = spin_after(
        "cp spin.c own; mv -f own spin.c; touch -d '2 minutes ago' spin.c; touch -d '1 minute ago' built",
    );
    sandbox.shell("mkdir -p moved/src; mv spin.c moved/src").success();
    let lost = hottest_line(&sandbox, &[]);
    assert!(lost["text"].is_null() && lost["warning"].to_string().contains("--source-dir"), "{lost}");
    let found = hottest_line(&sandbox, &["--source-dir", "moved"]);
    assert!(is_the_loop(&found) && found["warning"].is_null(), "{found}");

    sandbox.shell(r"sed -i 's/$/\r/' moved/src/spin.c").success();
    let newer = hottest_line(&sandbox, &["--source-dir", "moved"]);
    assert_eq!(newer["text"], found["text"]);
    assert!(newer["warning"].to_string().contains("newer than the program"), "{newer}");
}

#[test]
fn source_text_cannot_drive_the_terminal() {
    let (sandbox, _) = spin_after(r"sed -i 's|i++) {}|& // \x1b[2J|' spin.c");
    let text = sandbox.jtrace(&["stats", "run.jtrace", "--report", "source"]).stdout;
    assert!(text.contains("[2J") && !text.contains('\x1b'), "{text}");
}
