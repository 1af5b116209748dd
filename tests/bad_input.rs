//! What is refused before the program starts, and what is odd but must work.

use crate::support::*;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

#[test]
fn a_program_that_cannot_run_gets_advice_and_the_status_that_env_gives() {
    let sandbox = Sandbox::new();
    sandbox
        .shell("touch plain; mkdir folder; printf '#!/bin/sh\\r\\n' >dos; cp dos here; chmod +x dos here")
        .success();
    for (program, status, advice) in [
        ("nowhere", 127, "not found"),
        ("ls -l", 127, "separate words"),
        ("here", 127, "write ./here"),
        ("./dos", 127, "line endings"),
        ("./plain", 126, "chmod +x"),
        ("./folder", 126, "it is a folder"),
    ] {
        let outcome = sandbox.jtrace(&["-o", "run.jtrace", "--", program]);
        assert_eq!(outcome.says(advice).status.code(), Some(status));
        assert!(!sandbox.path("run.jtrace").exists());
    }
}

#[test]
fn bad_options_are_refused_before_the_program_starts() {
    let sandbox = Sandbox::new();
    sandbox.shell("echo precious >old").success();
    for (option, value, advice) in [
        ("output", "old", "--force"),
        ("output", "no/folder", "make its folder"),
        ("output", "/proc/version/x", "cannot write"),
        ("output", "run.%z", "%%"),
        ("output", "%q{UNSET}", "UNSET"),
        ("delay", "soon", "500ms"),
        ("report", "osrt", "osrt_sum"),
        ("format", "xml", "json"),
        ("skip", "read[", "literally"),
        ("wait", "forever", "root"),
    ] {
        let variable = format!("JTRACE_{}='{value}'", option.to_uppercase());
        for command in [
            format!("jtrace --{option} '{value}' --"),
            format!("{variable} jtrace"),
            format!("LD_PRELOAD=$(jtrace lib) {variable}"),
        ] {
            let outcome = sandbox.shell(&format!("{command} touch ran"));
            assert_eq!(outcome.says(advice).status.code(), Some(JTRACE_FAILED), "{command}");
            assert!(!sandbox.path("ran").exists(), "{command}");
        }
    }
    assert_eq!(sandbox.read("old"), "precious\n");
}

#[test]
fn values_are_taken_as_typed_and_a_flag_beats_a_variable() {
    let sandbox = Sandbox::new();
    let script = "JTRACE_FORMAT=csv JTRACE_DELAY= JTRACE_QUIET=No X=1 jtrace --format Json --report ' OSRT_SUM, run-info ' -o 'r %q{X}%%%r' true";
    let reports = Reports::parse(&sandbox.shell(script).success().stderr);
    assert_eq!(
        reports.json.as_object().unwrap().keys().collect::<Vec<_>>(),
        ["schema_version", "osrt_sum", "run_info"]
    );
    assert!(sandbox.path("r 1%0").exists());
}

#[test]
fn names_may_hold_spaces_escape_codes_and_bytes_that_are_not_utf8() {
    let sandbox = Sandbox::new();
    let name = OsStr::from_bytes(b"./a b\xff\x1b[2J");
    std::fs::rename(sandbox.path(sandbox.build("programs/deeds.c")), sandbox.path(name)).unwrap();
    let output = OsStr::from_bytes(b"r \xfe");
    let outcome =
        sandbox.command(jtrace_path()).arg("-o").args([output, name]).arg("streams").outcome().success();
    assert!(!outcome.says(r"./a b\xff\u{1b}[2J exited 0").stderr.contains('\x1b'));
    let stats = sandbox.command(jtrace_path()).arg("stats").arg(output).outcome().success();
    assert!(stats.stdout.contains("fclose"));
}

#[test]
fn a_static_program_runs_and_is_explained_even_as_a_child() {
    let sandbox = Sandbox::new();
    let program = sandbox.build("hazards/static_binary.c");
    for command in [program.clone(), format!("sh -c '{program}; true'"), format!("env {program}")] {
        sandbox.shell(&format!("jtrace -- {command}")).says("static_binary is statically linked");
    }
}

#[test]
fn a_full_disk_is_said_and_leaves_the_program_alone() {
    let sandbox = Sandbox::with_program("programs/deeds.c");
    let outcome = sandbox.shell(
        "jtrace lib; ulimit -f 16; jtrace --sample=off -o run.jtrace -- ./deeds loop 200000 >/dev/null",
    );
    outcome.says("holds only the start").says("200,000");
    sandbox.jtrace(&["stats", "run.jtrace"]).success().says("warning");
}

#[test]
fn help_is_a_command_and_a_misplaced_command_is_pointed_out() {
    let sandbox = Sandbox::new();
    sandbox.trace(&[], &["true"]);
    assert!(sandbox.jtrace(&["help"]).success().stdout.contains("Usage: jtrace [OPTIONS]"));
    assert!(sandbox.jtrace(&["help", "diff"]).success().stdout.contains("--fail-above"));
    for (typed, meant) in [
        ("--format json diff run.jtrace run.jtrace", "jtrace diff --format json run.jtrace run.jtrace"),
        ("--thread true stats run.jtrace", "jtrace stats --thread true run.jtrace"),
        ("--format html export run.jtrace", "jtrace export --format html run.jtrace"),
    ] {
        assert_eq!(sandbox.shell(&format!("jtrace {typed}")).says(meant).status.code(), Some(JTRACE_FAILED));
        sandbox.shell(meant).success();
    }
    sandbox.jtrace(&["-q", "stats", "run.jtrace"]).says("jtrace help stats");
    sandbox.jtrace(&["run.jtrace"]).says("jtrace stats run.jtrace");
    sandbox.jtrace(&["--", "diff", "run.jtrace", "run.jtrace"]).success().says("diff exited 0");
    assert_eq!(sandbox.jtrace(&["-q", "-o", "help", "echo", "stats"]).success().stdout, "stats\n");
}

#[test]
fn a_tilde_is_the_home_in_every_path() {
    let sandbox = Sandbox::new();
    for command in [
        "--output=~/run.jtrace --log-file=~/log --duration .5s true",
        "--cupti=~/log true",
        "stats '~/run.jtrace'",
        "diff '~' '~/run.jtrace'",
        "export '~/run.jtrace' --output=~/page.html",
        "nvprof --import-profile=~/run.jtrace --log-file=~/imported",
    ] {
        sandbox.shell(&format!("mkdir -p 100%; HOME=$PWD/100% jtrace {command}")).success();
    }
    assert_eq!(sandbox.shell("ls 100%").stdout, "imported\nlog\npage.html\nrun.jtrace\n");
}
