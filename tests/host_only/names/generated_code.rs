//! Perf maps, and advice that fits the language.

use super::*;

#[test]
fn a_perf_map_names_generated_code_whenever_it_is_written() {
    let sandbox = Sandbox::new();
    let program = sandbox.build("host_only/names/generator.c");
    for time in ["early", "late"] {
        let reports = sandbox.trace(&[], &[&program, time]);
        std::fs::remove_file(reports.stdout.trim()).unwrap();
        assert_equal_shares(&reports, &["draw", "app.Model.update"]);
        assert_eq!(reports.row("wall_sum", "draw")["source"], "/app/ui.js:7");
    }
}

#[test]
fn with_no_map_the_advice_is_for_the_runtime() {
    let sandbox = Sandbox::with_program("host_only/names/generator.c");
    sandbox.shell("cp generator node").success();
    for (program, advice) in [("./generator", "write a perf map"), ("./node", "--perf-basic-prof")] {
        sandbox.trace(&[], &[program, "never"]);
        let screen = sandbox.jtrace(&["stats", "run.jtrace"]).stdout;
        sandbox.reports(&[]).notes_say(advice);
        assert!(!screen.contains("-fasynchronous") && !screen.contains("with -g"), "{screen}");
    }
}
