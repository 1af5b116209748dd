//! Notes that must merge or not be said, and files that must not be held open.

use crate::support::*;

const BUILD_STATIC: &str = "echo 'int main(){}' | cc -xc -static - -o still";

#[test]
fn many_notes_of_one_kind_become_two_and_hide_no_other() {
    let sandbox = Sandbox::new();
    sandbox.shell(&format!("{BUILD_STATIC}; for n in $(seq 30); do cp still still$n; done")).success();
    let reports =
        sandbox.trace(&["-f", "no_such_function"], &["sh", "-c", "for n in $(seq 30); do ./still$n; done"]);
    reports.notes_say("and 26 more");
    reports.notes_say("no_such_function");
}

#[test]
fn a_jtrace_inside_a_jtrace_names_no_other_tool() {
    let said = Sandbox::new().shell("jtrace -q -- jtrace -- true").success().stderr;
    assert!(said.contains("true exited 0") && !said.contains("another tool"), "{said}");
}

#[test]
fn programs_that_have_ended_and_been_deleted_are_let_go() {
    let sandbox = Sandbox::new();
    let script = "for n in $(seq 100); do cp /bin/true gone$n; ./gone$n; rm gone$n; done
        held() { ls -l /proc/$PPID/fd | grep -c 'gone.*deleted'; }
        while [ $(held) != 0 ]; do sleep 0.2; done";
    assert!(sandbox.trace(&[], &["sh", "-c", script]).calls("osrt_sum", "execve") > 300);
}
