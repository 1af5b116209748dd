//! A program that the dynamic linker turns away has not started.

use crate::support::*;

#[test]
fn a_program_that_lacks_a_library_leaves_the_old_run() {
    let sandbox = Sandbox::new();
    sandbox.trace(&[], &["true"]);
    let build = "cc -shared -xc /dev/null -o libgone.so && echo 'int main(void) { return 0; }' >app.c \
                 && cc app.c -Wl,--no-as-needed -L. -lgone -o app && rm libgone.so";
    sandbox.shell(build).success();
    let outcome = sandbox.jtrace(&["--sample=off", "--force", "-o", "run.jtrace", "./app"]);
    assert_eq!(outcome.says("run.jtrace keeps what it held").status.code(), Some(127));
    assert_eq!(sandbox.reports(&[]).info()["command"], "true");
}
