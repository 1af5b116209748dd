//! Exports and diffs, checked without other programs so that this runs on every machine. `tests/exports` loads
//! each export in its real reader.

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

#[test]
fn reports_and_exports_say_what_a_filter_left_out() {
    let sandbox = Sandbox::new();
    let deeds = sandbox.build("programs/deeds.c");
    let whole = sandbox.trace(&[], &["sh", "-c", &format!("{deeds} rwlock; true")]);
    let before_end = format!("--to {}ns", number(&whole.info()["duration_ns"]) - 1e6);
    for filter in ["--process deeds", "--thread sh", "--from 1ms", &before_end, "--focus write_table"] {
        let option = filter.split(' ').next().unwrap();
        let is_said =
            |text: &str| text.lines().any(|line| line.contains("left out") && line.contains(option));
        let run = |command: &str| sandbox.shell(&format!("jtrace {command} {filter}")).success();
        assert!(is_said(&run("stats run.jtrace").stdout), "{filter}");
        assert!(is_said(&run("stats run.jtrace --format json").stdout), "{filter}");
        assert!(is_said(&run("stats run.jtrace --format csv").stderr), "{filter}");
        assert!(is_said(&run("export run.jtrace --format folded -o -").stderr), "{filter}");
        assert!(is_said(&run("export run.jtrace --format html -o -").stdout), "{filter}");
        assert!(option == "--focus" || is_said(&run("diff run.jtrace run.jtrace").stderr), "{filter}");
    }
    let everything = sandbox.reports(&["--process", "*", "--thread", "*", "--to", "1day", "--focus", "*"]);
    assert_eq!(everything.info()["notes"], whole.info()["notes"]);
}
