//! Names from every kind of debug information, and from none.

mod after_the_run;
mod debug_info;
mod generated_code;
mod never_false;
mod source_text;
mod stripped_code;

use crate::support::*;

/// The function of the first finding.
fn hottest(reports: &Reports) -> &str {
    reports.rows("findings")[0]["function"].as_str().unwrap()
}

/// Of `run.jtrace`, such as `main;spin;burn`.
fn hottest_stack(sandbox: &Sandbox, options: &[&str]) -> String {
    let export = [&["export", "run.jtrace", "--format", "folded", "-o", "-"], options].concat();
    let folded = sandbox.jtrace(&export).success().stdout;
    let stacks = folded.lines().map(|line| line.rsplit_once(' ').unwrap());
    let (stack, _) = stacks.max_by_key(|(_, weight)| weight.parse::<u64>().unwrap()).unwrap();
    stack[stack.find("main").unwrap_or(0)..].into()
}

/// Runs `built`, which starts as a copy of `spin`, after the script has changed it.
fn spin_after(script: &str) -> (Sandbox, Reports) {
    let sandbox = Sandbox::with_program("programs/spin.c");
    sandbox.shell(&format!("set -e; cp spin built; {script}")).success();
    let reports = sandbox.trace(&[], &["./built"]);
    (sandbox, reports)
}

/// The line of `spin.c` on which `burn` spins, as `source` columns give it.
fn burns_line(sandbox: &Sandbox) -> String {
    let index = sandbox.read("spin.c").lines().position(|line| line.contains("volatile")).unwrap();
    format!("spin.c:{}", index + 1)
}

#[track_caller]
fn assert_has_lines(sandbox: &Sandbox, options: &[&str], case: &str) {
    assert_eq!(hottest_stack(sandbox, options), "main;spin;burn", "{case}");
    let reports = sandbox.reports(options);
    let source = reports.row("wall_sum", "burn")["source"].as_str().unwrap();
    assert!(source.ends_with(&burns_line(sandbox)), "{case}: {source}");
}

/// The program gives each of them the same CPU time.
#[track_caller]
fn assert_equal_shares(reports: &Reports, names: &[&str]) {
    let times = Vec::from_iter(names.iter().map(|name| number(&reports.row("wall_sum", name)["cpu_ns"])));
    let mean = times.iter().sum::<f64>() / times.len() as f64;
    for (name, ns) in names.iter().zip(times) {
        assert_within(50.0, ns, mean, name);
    }
}

/// The run's notes that mention this.
fn notes_on(reports: &Reports, subject: &str) -> Vec<String> {
    let notes = reports.info()["notes"].as_array().unwrap().iter().map(|note| note.as_str().unwrap());
    notes.filter(|note| note.contains(subject)).map(String::from).collect()
}
