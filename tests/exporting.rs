//! Exports and diffs made on every machine, also one without their readers. tests/exports has those.

use crate::support::*;

#[test]
fn a_run_is_exported_and_compared_where_it_was_recorded() {
    let sandbox = Sandbox::new();
    let reports = sandbox.trace(&[], &[&sandbox.build("programs/pipeline.cpp"), "truth.json", "40"]);
    sandbox.jtrace(&["export", "run.jtrace"]).success();
    let page = sandbox.read("run.html");
    assert!(page.contains("OS Runtime Summary") && page.ends_with("</html>\n"));

    let folded = sandbox.jtrace(&["export", "run.jtrace", "--format", "folded", "-o", "-"]).success().stdout;
    let settling = folded.lines().filter_map(|line| line.split_once("cam::bus_settle "));
    let ns: f64 = settling.map(|(_, ns)| ns.parse::<f64>().unwrap()).sum();
    assert_eq!(ns, number(&reports.row("wall_sum", "cam::bus_settle")["self_ns"]));

    let same = sandbox.jtrace(&["diff", "run.jtrace", "run.jtrace", "--fail-above", "0"]).success();
    assert!(same.stdout.starts_with("Nothing changed"), "{same:?}");
}
