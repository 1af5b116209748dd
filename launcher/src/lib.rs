//! The `jtrace` command.

mod attach;
mod budget;
mod by_hand;
mod child;
mod cli;
mod command_lines;
mod comparability;
mod descriptors;
mod diff;
mod doctor;
mod export;
mod failure;
mod interim;
mod library;
mod limited_file;
mod manual;
mod name_options;
mod nvprof;
mod omissions;
mod options;
mod output_name;
mod progress;
mod reading;
mod recording;
mod requests;
mod run;
mod run_files;
mod saving;
mod signals;
mod stats;
mod sudden_end;
mod terminal;
mod top;
mod values;

use cli::{Cli, Command};
use jtrace_protocol::{COLLECT_COMMAND, EXIT_FAILURE};
use std::ffi::OsString;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// A line on stderr. Unlike `eprintln!`, it survives a closed one.
fn say(message: impl std::fmt::Display) {
    _ = writeln!(std::io::stderr(), "jtrace: {}", jtrace_report::text::printable(&format!("{message:#}")));
}

/// Returns the exit status.
pub fn main() -> i32 {
    descriptors::fill_closed_streams();
    sudden_end::install_handlers();
    failure::install_handlers();
    let outcome = dispatch(std::env::args_os().collect());
    _ = std::io::stdout().flush();
    outcome.unwrap_or_else(|error| {
        say(&error);
        error.downcast_ref::<child::CannotRun>().map_or(EXIT_FAILURE, child::CannotRun::status)
    })
}

fn dispatch(arguments: Vec<OsString>) -> anyhow::Result<i32> {
    let environment = child::environment();
    let first = arguments.get(1).map(|first| first.as_bytes());
    if first == Some(COLLECT_COMMAND.as_bytes()) {
        return Ok(by_hand::collect(&arguments[2..]));
    }
    if first == Some(failure::STAND_BY_COMMAND.to_bytes()) {
        return failure::stand_by(&arguments[2..]);
    }
    match Cli::from_arguments(arguments) {
        Ok(Cli { command: None, options, program, pid }) if pid.is_empty() => {
            run::run(&options, &program, environment)
        }
        Ok(Cli { command: None, options, pid, .. }) => attach::attach(&options, &pid).map(|()| 0),
        Ok(Cli { command: Some(Command::Top(arguments)), .. }) => top::top(&arguments).map(|()| 0),
        Ok(Cli { command: Some(Command::Stats(arguments)), .. }) => stats::stats(&arguments).map(|()| 0),
        Ok(Cli { command: Some(Command::Export(arguments)), .. }) => export::export(&arguments).map(|()| 0),
        Ok(Cli { command: Some(Command::Diff(arguments)), .. }) => diff::diff(&arguments),
        Ok(Cli { command: Some(Command::Lib), .. }) => print_library().map(|()| 0),
        Ok(Cli { command: Some(Command::Doctor { program, pid }), .. }) => {
            doctor::doctor(program.as_deref().map(Path::as_os_str), &pid)
        }
        Ok(Cli { command: Some(Command::Manual { shell }), .. }) => manual::print(shell).map(|()| 0),
        Ok(Cli { command: Some(Command::Nvprof(arguments)), .. }) => nvprof::nvprof(arguments, environment),
        Err(error) => {
            _ = error.print();
            Ok(if error.use_stderr() { EXIT_FAILURE } else { 0 })
        }
    }
}

fn print_library() -> anyhow::Result<()> {
    Ok(std::io::stdout().write_all(&[library::for_use_by_hand()?.as_os_str().as_bytes(), b"\n"].concat())?)
}
