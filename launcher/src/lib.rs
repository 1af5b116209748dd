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
mod filter_options;
mod interim;
mod library;
mod limited_file;
mod manual;
mod nvprof;
mod omissions;
mod options;
mod output_name;
mod program_path;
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
mod symbol_options;
mod terminal;
mod top;
mod values;
mod witness;

use anyhow::Context;
use cli::{Cli, Command};
use jtrace_protocol::{COLLECT_COMMAND, EXIT_FAILURE};
use std::ffi::OsString;
use std::io::{BufWriter, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// Prints a line on stderr. Unlike `eprintln!`, it survives a closed one.
fn say(message: impl std::fmt::Display) {
    _ = writeln!(std::io::stderr(), "jtrace: {}", jtrace_report::text::printable(&format!("{message:#}")));
}

/// Prints a command's result on stdout.
fn print_result(write: impl FnOnce(&mut dyn Write) -> std::io::Result<()>) -> anyhow::Result<()> {
    let mut out = BufWriter::new(std::io::stdout());
    write(&mut out).and_then(|()| out.flush()).context("cannot write all of the output")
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
        error.downcast_ref::<program_path::CannotRun>().map_or(EXIT_FAILURE, program_path::CannotRun::status)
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
    let cli = match Cli::from_arguments(arguments) {
        Ok(cli) => cli,
        // clap gives `--help` and `--version` as errors too.
        Err(error) => {
            _ = error.print();
            return Ok(if error.use_stderr() { EXIT_FAILURE } else { 0 });
        }
    };
    match cli.command {
        None if cli.pid.is_empty() => run::run(&cli.options, &cli.program, environment),
        None => attach::attach(&cli.options, &cli.pid).map(|()| 0),
        Some(Command::Top(arguments)) => top::top(&arguments).map(|()| 0),
        Some(Command::Stats(arguments)) => stats::stats(&arguments).map(|()| 0),
        Some(Command::Export(arguments)) => export::export(&arguments).map(|()| 0),
        Some(Command::Diff(arguments)) => diff::diff(&arguments),
        Some(Command::Lib) => print_library().map(|()| 0),
        Some(Command::Doctor { program, pid }) => {
            doctor::doctor(program.as_deref().map(Path::as_os_str), &pid)
        }
        Some(Command::Manual { shell }) => manual::print(shell).map(|()| 0),
        Some(Command::Nvprof(arguments)) => nvprof::nvprof(arguments, environment),
    }
}

fn print_library() -> anyhow::Result<()> {
    let library = library::for_use_by_hand()?;
    Ok(std::io::stdout().write_all(&[library.as_os_str().as_bytes(), b"\n"].concat())?)
}
