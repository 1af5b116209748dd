//! Rust's own `main` would ignore SIGPIPE and open any closed standard stream, and the program that we start
//! would inherit both.
#![no_main]

#[unsafe(no_mangle)]
extern "C" fn main() -> i32 {
    jtrace_launcher::main()
}
