//! Programs that cannot load the library still run, and jtrace says why it saw nothing.

use crate::support::*;

fn check(sandbox: &Sandbox, program: &str, why: &str) {
    let plain = sandbox.shell(program).success();
    for command in [program, &format!("sh -c '{program}; true'")] {
        let traced = sandbox.shell(&format!("jtrace --log-file log -- {command}")).success();
        assert_eq!((&traced.stdout, &traced.stderr), (&plain.stdout, &plain.stderr));
        assert!(sandbox.read("log").contains(why), "{command}: {}", sandbox.read("log"));
    }
}

fn hello(compiler: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    let source = r#"int puts(const char *); int main(void) { return puts("hi") < 0; }"#;
    sandbox.shell(&format!("echo '{source}' | {compiler} -xc - -o hello")).success();
    sandbox
}

#[test]
fn musl() {
    check(&hello("musl-gcc"), "./hello", "does not use glibc");
}

#[test]
#[cfg(target_arch = "x86_64")]
fn thirty_two_bits() {
    let sandbox = hello("gcc -m32");
    if sandbox.shell("./hello").status.success() {
        check(&sandbox, "./hello", "32-bit");
    } else {
        not_tested("running a 32-bit program, which this kernel cannot");
        assert!(sandbox.jtrace(&["doctor", "./hello"]).stdout.contains("32-bit"));
    }
}

#[test]
fn setuid() {
    check(&Sandbox::new(), "mount --version", "is setuid");
}
