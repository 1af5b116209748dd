//! No output destroys a file that it was not asked to replace, and "saved" is true.

use crate::support::*;
use std::os::unix::fs::PermissionsExt;

/// Both ways to start a run, each with variables for its options.
const WAYS: [&str; 2] = ["jtrace --", "env LD_PRELOAD=$(jtrace lib)"];

fn with_old_run() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.shell("jtrace -q -o run.jtrace -- sleep 0.01 && cp run.jtrace copy").success();
    sandbox
}

fn has_old_run(sandbox: &Sandbox) -> bool {
    sandbox.shell("cmp run.jtrace copy").status.success()
}

fn mode(sandbox: &Sandbox, name: &str) -> u32 {
    sandbox.path(name).metadata().unwrap().permissions().mode() & 0o777
}

#[test]
fn a_log_is_added_to_a_file_that_the_program_writes_too() {
    let sandbox = Sandbox::new();
    for way in WAYS {
        for (log, command) in [
            ("/proc/self/fd/1", "echo during >>out"),
            ("out", "echo during >>out"),
            ("./out", "sh -c 'echo during >&2' 2>>out"),
            ("/proc/self/fd/7", "sh -c 'echo during >&7' 7>>out"),
        ] {
            let script = format!("echo before >out; JTRACE_LOG_FILE={log} {way} {command}");
            sandbox.shell(&script).success();
            let out = sandbox.read("out");
            assert!(out.starts_with("before\nduring\n") && out.contains("exited 0"), "{script}: {out}");
        }
    }
}

#[test]
fn what_the_program_writes_under_an_outputs_name_is_kept() {
    let sandbox = Sandbox::new();
    sandbox.shell("jtrace --log-file log -- sh -c 'echo result >log'").success();
    assert!(sandbox.read("log").starts_with("result\n") && sandbox.read("log").contains("exited 0"));
    let outcome = sandbox.shell("jtrace -o out -- sh -c 'echo result >out'").success();
    assert!(!outcome.says("the run is not in out").stderr.contains("saved"));
    assert!(sandbox.read("out").starts_with("result\n"));
}

#[test]
fn an_export_or_an_import_is_added_to_a_redirected_stream() {
    let sandbox = with_old_run();
    for command in [
        "export run.jtrace --format html --force -o /proc/self/fd/1",
        "export run.jtrace --format html --force -o out",
        "nvprof -i run.jtrace --log-file /proc/self/fd/1",
    ] {
        sandbox.shell(&format!("echo before >out; jtrace {command} >>out")).success();
        let out = sandbox.read("out");
        assert!(out.strip_prefix("before\n").is_some_and(|rest| !rest.is_empty()), "{command}");
    }
}

#[test]
fn a_launch_that_fails_leaves_the_old_files() {
    let sandbox = with_old_run();
    sandbox.shell("echo old >log; printf '#!/nowhere\\n' >script; chmod +x script").success();
    for command in [
        "jtrace --force -o run.jtrace --log-file log -- ./script",
        "jtrace nvprof -f -o run.jtrace --log-file log ./script",
        "jtrace --force -o run.jtrace --log-file no/folder -- true",
        "JTRACE_FORCE=1 JTRACE_OUTPUT=run.jtrace JTRACE_LOG_FILE=no/folder LD_PRELOAD=$(jtrace lib) env",
        "jtrace -o new.jtrace --log-file new.log -- ./script",
    ] {
        assert!(!sandbox.shell(command).status.success(), "{command}");
        assert!(has_old_run(&sandbox), "{command}");
        assert_eq!(sandbox.read("log"), "old\n", "{command}");
    }
    assert_eq!(sandbox.shell("ls").stdout, "copy\nlog\nrun.jtrace\nscript\n");
}

#[test]
fn a_file_that_takes_no_byte_keeps_the_old_run() {
    let sandbox = with_old_run();
    sandbox.shell("ulimit -f 0; jtrace --force -o run.jtrace -- true").says("not saved").says("ulimit -f");
    assert!(has_old_run(&sandbox));
}

#[test]
fn a_file_that_the_run_needs_is_refused_by_any_name() {
    let sandbox = with_old_run();
    let setup = "printf '#!/bin/sh\\n' >job; chmod +x job; ln job hard; ln -s job soft; ln -s fresh dangling";
    sandbox.shell(setup).success();
    for (command, reason) in [
        ("--force -o job ./job", "the program itself"),
        ("--log-file hard ./job", "the program itself"),
        ("nvprof -f -o soft ./job", "the program itself"),
        ("--log-file soft sh job", "the program's arguments"),
        ("--force -o job true --input=./job", "the program's arguments"),
        ("--force -o job sh -c './job 1'", "a program or a library"),
        ("--log-file job cat <job", "standard input"),
        ("--force -o job true >>job", "would mix"),
        ("--force -o run.jtrace --log-file ./run.jtrace true", "the same file"),
        ("-o fresh --log-file dangling true", "the same file"),
        ("--log-file run.jtrace true", "the saved run"),
        ("nvprof -f -i run.jtrace --log-file ./run.jtrace", "would replace the run"),
        ("export run.jtrace --format folded -o - >>run.jtrace", "would replace the run"),
    ] {
        let outcome = sandbox.shell(&format!("jtrace {command}"));
        assert_eq!(outcome.says(reason).status.code(), Some(JTRACE_FAILED), "{command}");
        assert_eq!(sandbox.read("job"), "#!/bin/sh\n", "{command}");
        assert!(has_old_run(&sandbox) && !sandbox.path("fresh").exists(), "{command}");
    }
}

#[test]
fn a_second_writer_is_refused() {
    let sandbox = with_old_run();
    let deeds = sandbox.build("programs/deeds.c");
    let options = ["--force", "-o", "run.jtrace", "--log-file", "log", &deeds, "hang"];
    let first = sandbox.start_jtrace(&options);
    sandbox.wait_for_file("ready");
    for command in [
        "jtrace --force -o ./run.jtrace touch ran",
        "jtrace --log-file log touch ran",
        "JTRACE_FORCE=1 JTRACE_OUTPUT=run.jtrace LD_PRELOAD=$(jtrace lib) touch ran",
        "jtrace export copy --format html --force -o run.jtrace",
    ] {
        assert_eq!(
            sandbox.shell(command).says("another process is writing it").status.code(),
            Some(JTRACE_FAILED)
        );
    }
    send(first.id() as i32, libc::SIGTERM);
    Outcome::of(first).says("saved run.jtrace");
    assert_eq!(sandbox.reports(&[]).info()["status"], "killed by SIGTERM");
    assert!(!sandbox.path("ran").exists());
}

#[test]
fn a_replaced_file_keeps_its_mode_and_a_link_stays_a_link() {
    let sandbox = with_old_run();
    let deeds = sandbox.build("programs/deeds.c");
    for command in [
        "jtrace --force -o link true".into(),
        "jtrace --log-file link true".into(),
        "jtrace export copy --format html --force -o link".into(),
        format!("jtrace --force --max-size 1M --sample off -o link {deeds} loop 1000000 >/dev/null"),
    ] {
        sandbox.shell(&format!("mkdir -p far; rm -f far/*; ln -sf far/file link; {command}")).success();
        assert!(sandbox.path("link").is_symlink() && sandbox.path("far/file").is_file(), "{command}");
        sandbox.shell(&format!("echo old >far/file; chmod 640 far/file; {command}")).success();
        assert!(sandbox.path("link").is_symlink(), "{command}");
        assert!(!sandbox.read("far/file").starts_with("old"), "{command}");
        assert_eq!(mode(&sandbox, "far/file"), 0o640, "{command}");
    }
}

#[test]
fn saved_is_not_said_of_a_file_that_is_gone() {
    let sandbox = Sandbox::new();
    for way in WAYS {
        for change in ["rm out", "mv out moved", "rm out; echo other >out"] {
            let outcome =
                sandbox.shell(&format!("rm -f out; JTRACE_OUTPUT=out {way} sh -c '{change}; true'"));
            assert!(!outcome.says("the run is not in out").stderr.contains("saved"), "{change}");
        }
        assert_eq!(sandbox.read("out"), "other\n");
    }
}
