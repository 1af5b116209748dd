//! Arguments may hold secrets: an export says when it has them, and `--no-arguments` leaves them out.

use crate::support::*;
use jtrace_trace::Event;

const SECRET: &str = "open-sesame";
/// The last child outlives the program, so that a note names it.
const JOB: &str = "env true $1; sh -c 'touch ready; sleep 9; :' $1 >/dev/null 2>&1 & until [ -e ready ]; do sleep 0.05; done";

fn with_job() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("job", JOB);
    sandbox
}

fn file_has_secret(sandbox: &Sandbox) -> bool {
    let events = sandbox.events();
    assert!(events.iter().any(|event| matches!(event, Event::Process(_))));
    format!("{events:?}").contains(SECRET)
}

#[test]
fn a_run_without_arguments_has_them_neither_in_its_file_nor_in_its_reports() {
    let sandbox = with_job();
    for (way, is_kept) in [
        ("jtrace -o run.jtrace", true),
        ("jtrace --no-arguments -o run.jtrace", false),
        ("jtrace nvprof --no-arguments -s -o run.jtrace", false),
        ("JTRACE_NO_ARGUMENTS=1 JTRACE_OUTPUT=run.jtrace LD_PRELOAD=$(jtrace lib)", false),
    ] {
        let script =
            format!("rm -f ready run.jtrace; JTRACE_WAIT=root JTRACE_FORMAT=json {way} sh job {SECRET}");
        let outcome = sandbox.shell(&script).success();
        assert_eq!(outcome.stderr.contains(SECRET), is_kept, "{way}");
        assert_eq!(file_has_secret(&sandbox), is_kept, "{way}");
    }
}

#[test]
fn an_export_says_that_it_holds_arguments_or_leaves_them_out() {
    let sandbox = with_job();
    sandbox.trace(&["--wait", "root"], &["sh", "job", SECRET]);
    let export = |name: &str, options: &[&str]| {
        let outcome = sandbox.jtrace(&[&["export", "run.jtrace", "--force", "-o", name], options].concat());
        outcome.success().stderr.contains("holds command lines")
    };
    assert!(export("run.html", &[]) && sandbox.read("run.html").contains(SECRET));
    for name in ["run.html", "run.pftrace", "run.folded"] {
        assert!(export(name, &[]) || !sandbox.read(name).contains(SECRET), "{name}");
        assert!(!export(name, &["--no-arguments"]) && !sandbox.read(name).contains(SECRET), "{name}");
    }
}
