//! The library is found and loaded however awkward the machine's folders are.
//!
//! `JTRACE_TEST_NOEXEC` and `JTRACE_TEST_READ_ONLY` name mounts of those kinds, which only root can make.

use crate::support::*;

const LAUNCHED: &str = r#""$JTRACE" --"#;
const PRELOADED: &str = r#"LD_PRELOAD=$("$JTRACE" lib)"#;

/// The calls are made by a child, which must find the library too.
#[track_caller]
fn assert_traces(sandbox: &Sandbox, setup: &str, ways: &[&str]) {
    for way in ways {
        let script =
            format!("JTRACE=jtrace; {setup}; JTRACE_FORMAT=json {way} /bin/sh -c './deeds streams; true'");
        let reports = Reports::parse(&sandbox.shell(&script).success().stderr);
        assert_eq!(reports.calls("osrt_sum", "fputs_unlocked"), 1, "{script}");
    }
}

fn with_deeds() -> Sandbox {
    Sandbox::with_program("programs/deeds.c")
}

fn mount(variable: &str) -> Option<String> {
    let path = std::env::var(variable).ok();
    if path.is_none() {
        not_tested(&format!("{variable} names no mount here"));
    }
    path
}

#[test]
fn a_home_that_is_missing_or_not_writable_is_passed_over() {
    let sandbox = with_deeds();
    sandbox.shell("mkdir spare; mkdir -m 555 locked").success();
    for home in ["unset HOME", "HOME=", "HOME=$PWD/missing", "HOME=$PWD/locked", "HOME=/dev/null"] {
        assert_traces(&sandbox, &format!("{home}; export TMPDIR=$PWD/spare"), &[LAUNCHED, PRELOADED]);
    }
    assert!(!sandbox.path("missing").exists());
}

#[test]
fn paths_may_hold_spaces_and_colons() {
    let sandbox = with_deeds();
    for folder in ["my tools", "v1:2"] {
        sandbox
            .shell(&format!("mkdir -p spare '{folder}'; cp \"$(command -v jtrace)\" '{folder}'"))
            .success();
        let setup =
            format!("export HOME=\"$PWD/{folder}\" TMPDIR=$PWD/spare PATH=/nowhere; JTRACE=$HOME/jtrace");
        assert_traces(&sandbox, &setup, &[LAUNCHED, PRELOADED]);
    }
}

#[test]
fn a_read_only_home_and_a_noexec_tmp_are_passed_over() {
    let Some(home) = mount("JTRACE_TEST_READ_ONLY") else { return };
    let Some(noexec) = mount("JTRACE_TEST_NOEXEC") else { return };
    assert_traces(&with_deeds(), &format!("export HOME={home} TMPDIR={noexec}"), &[LAUNCHED, PRELOADED]);
}
