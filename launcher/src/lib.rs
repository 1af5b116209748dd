//! The `jtrace` command.

mod budget;
mod by_hand;
mod child;
mod cli;
mod descriptors;
mod diff;
mod doctor;
mod export;
mod library;
mod limited_file;
mod manual;
mod nvprof;
mod options;
mod output_name;
mod progress;
mod recording;
mod requests;
mod run;
mod signals;
mod stats;
mod values;

use cli::{Cli, Command};
use jtrace_protocol::{COLLECT_COMMAND, EXIT_FAILURE};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;

/// A line on stderr. Unlike `eprintln!`, it survives a closed one.
fn say(message: impl std::fmt::Display) {
    _ = writeln!(std::io::stderr(), "jtrace: {}", jtrace_report::text::printable(&format!("{message:#}")));
}

/// Returns the exit status.
pub fn main() -> i32 {
    descriptors::fill_closed_streams();
    let environment = child::environment();
    let arguments: Vec<_> = std::env::args_os().collect();
    if arguments.get(1).is_some_and(|first| first == COLLECT_COMMAND) {
        return by_hand::collect(&arguments[2..]);
    }
    let outcome = match Cli::from_arguments(arguments) {
        Ok(Cli { command: None, options, program }) => run::run(&options, &program, environment),
        Ok(Cli { command: Some(Command::Stats(arguments)), .. }) => stats::stats(&arguments).map(|()| 0),
        Ok(Cli { command: Some(Command::Export(arguments)), .. }) => export::export(&arguments).map(|()| 0),
        Ok(Cli { command: Some(Command::Diff(arguments)), .. }) => diff::diff(&arguments),
        Ok(Cli { command: Some(Command::Lib), .. }) => print_library().map(|()| 0),
        Ok(Cli { command: Some(Command::Doctor { program }), .. }) => doctor::doctor(program.as_deref()),
        Ok(Cli { command: Some(Command::Manual { shell }), .. }) => manual::print(shell).map(|()| 0),
        Ok(Cli { command: Some(Command::Nvprof(arguments)), .. }) => nvprof::nvprof(arguments, environment),
        Err(error) => {
            _ = error.print();
            Ok(if error.use_stderr() { EXIT_FAILURE } else { 0 })
        }
    };
    _ = std::io::stdout().flush();
    outcome.unwrap_or_else(|error| {
        say(&error);
        error.downcast_ref::<child::CannotRun>().map_or(EXIT_FAILURE, child::CannotRun::status)
    })
}

fn print_library() -> anyhow::Result<()> {
    Ok(std::io::stdout().write_all(&[library::for_use_by_hand()?.as_os_str().as_bytes(), b"\n"].concat())?)
}
