//! The ways in which an interpreter comes to be in a process, and those that cannot be read.

use super::*;

const COMPUTE: &str = "import time\ndef spin():\n  while time.process_time() < 0.4: sum(range(9999))\nspin()";

#[test]
fn an_interpreter_that_is_opened_late_is_read_on_an_older_thread() {
    let sandbox = Sandbox::new();
    let library =
        ask(&sandbox, "'{LIBDIR}/libpython{LDVERSION}.so.1.0'.format(**sysconfig.get_config_vars())");
    if !std::path::Path::new(&library).exists() {
        return not_tested("embedding, since this interpreter has no libpython");
    }
    let program = sandbox.build("host_only/python/embedder.c");
    let home = format!("PYTHONHOME={}", ask(&sandbox, "sys.prefix"));
    let reports = sandbox.trace(&[], &["env", &home, &program, &library, COMPUTE]);
    assert_has_path(&sandbox, "run_script > <module> > spin");
    assert!(number(&reports.row("wall_sum", "spin")["cpu_ns"]) > 0.1e9);
}

#[test]
fn a_virtual_environments_python_and_a_native_program_are_each_sampled_in_one_run() {
    let sandbox = Sandbox::new();
    sandbox.shell(&format!("{} -m venv --without-pip env", interpreter())).success();
    let program = sandbox.build("programs/clean.c");
    let reports = sandbox.trace(&[], &["sh", "-c", &format!("env/bin/python -c '{COMPUTE}'; {program}")]);
    assert_eq!(reports.info()["sampler"], samplers(&sandbox)[0]);
    assert!(number(&reports.row("wall_sum", "spin")["cpu_ns"]) > 0.1e9);
    assert!(number(&reports.row_where("module_sum", "module", "clean")["self_ns"]) > 0.0);
}

#[test]
fn native_children_are_sampled_after_python_has_long_run_alone() {
    let sandbox = Sandbox::new();
    let source = sources().join("programs/clean.c");
    std::fs::copy(source, sandbox.path("clean.c")).unwrap();
    // Only perf events can sample a static program.
    let linkings: &[&str] = if samplers(&sandbox).contains(&"perf") { &["", "-static"] } else { &[""] };
    for linking in linkings {
        sandbox.shell(&format!("cc -O2 -pthread {linking} clean.c -o clean")).success();
        let script = format!("{COMPUTE}\nimport subprocess\nsubprocess.call('./clean')");
        let reports = sandbox.trace(&[], &[&interpreter(), "-c", &script]);
        let sampled_ns = number(&reports.row_where("module_sum", "module", "clean")["self_ns"]);
        assert!(sampled_ns > 0.5e9, "{linking}: {sampled_ns} of the second that it computes for");
    }
}

#[test]
fn an_interpreter_that_cannot_be_read_runs_unchanged_and_one_line_says_why() {
    let sandbox = Sandbox::new();
    for (kind, reason) in [
        ("OLD", "older than 3.6"),
        ("NEW", "Python 3.20 is newer than 3.14"),
        ("DEBUG", "a debug build of Python 3.11"),
        ("FREE_THREADED", "a free-threaded build of Python 3.13"),
        ("PYPY", "this is PyPy"),
    ] {
        let program = sandbox.build_with("host_only/python/impostor.c", &[("KIND", kind)]);
        let reports = sandbox.trace(&[], &["sh", "-c", &format!("{program}; {program}")]);
        assert_eq!(reports.stdout, "ran\nran\n");
        assert_eq!(reports.info()["notes"].to_string().matches(reason).count(), 1, "{}", reports.info());
    }
}
