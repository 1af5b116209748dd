//! Reading frames must not harm the program, whatever instant it happens at.

use super::*;
use std::collections::HashSet;

#[test]
fn a_stack_after_every_instruction_crashes_nothing_and_is_seldom_untrue() {
    if !cfg!(target_arch = "x86_64") {
        return not_tested("single steps, which need x86-64's trap flag");
    }
    let sandbox = Sandbox::new();
    copy_script(&sandbox, "constructs.py");
    sandbox.build("host_only/python/stepper.c");
    // A thread that gets a signal after every instruction could never finish writing a call's record.
    let reports = trace(&sandbox, &["--trace", "none"], &["stepped.py"]);
    let told: Value = serde_json::from_str(&reports.stdout).unwrap();
    assert!(number(&told["steps"]) > 20_000.0, "{}", told["steps"]);
    let names = |frames: Vec<PythonFrame>| Vec::from_iter(frames.into_iter().map(|frame| frame.function));
    let truth = parse_stacks(told["stacks"].clone());
    let truth = HashSet::<_>::from_iter(truth.into_iter().map(names));
    let run = SavedRun::read(&sandbox);
    let whole = run.events.iter().filter_map(|event| match event {
        Event::Stack(stack) if !stack.cut => Some(stack),
        _ => None,
    });
    let mut stacks = Vec::from_iter(whole.map(|stack| names(run.python_frames(stack.id))));
    stacks.retain(|names| names.iter().any(|name| name == "visit"));
    let untrue = Vec::from_iter(stacks.iter().filter(|names| !truth.contains(*names)));
    assert!(stacks.len() > 100 && untrue.len() <= stacks.len() / 100, "of {}: {untrue:?}", stacks.len());
}

#[test]
fn frames_code_threads_and_processes_may_come_and_go() {
    let sandbox = Sandbox::new();
    copy_script(&sandbox, "constructs.py");
    assert_eq!(trace(&sandbox, &["--frequency", "1000"], &["planted.py", "churn"]).stdout, "done\n");
    assert_has_path(&sandbox, "descend > descend");
}

#[test]
fn deep_recursion_and_huge_names_are_cut_and_that_is_shown() {
    let sandbox = Sandbox::new();
    let reports = trace(&sandbox, &[], &["planted.py", "extremes"]);
    reports.notes_say("had over 512 Python frames");
    assert_has_path(&sandbox, "(outer frames unknown) > recurse > recurse");
    let source = text(reports.row("wall_sum", "f"), "source");
    assert!(source.starts_with("...") && source.ends_with("/x/\\xff\x1b.py:2"), "{source}");
    reports.row_where("wall_sum", "name", "名名...");
    reports.row_where("thread_sum", "name", "🐍🐍...");
    assert!(!sandbox.jtrace(&["stats", "run.jtrace"]).success().stdout.contains('\x1b'));
}
