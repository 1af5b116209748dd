//! The commands.

use crate::diff::DiffArguments;
use crate::export::ExportArguments;
use crate::options::RunOptions;
use crate::stats::StatsArguments;
use crate::top::TopArguments;
use crate::values::{self, List};
use clap::error::ErrorKind;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand, ValueHint};
use jtrace_report::text::{command_line, printable};
use std::ffi::OsString;

const EXAMPLES: &str = "\
Examples:
  jtrace -- ./app                      where did the time go?
  jtrace -p 1234                       the same for a process that is running already
  jtrace top -p 1234                   watch it live
  jtrace -o run.jtrace -- ./app        save the run too
  jtrace stats run.jtrace              read it, on any machine
  jtrace export run.jtrace             make it one HTML page
  LD_PRELOAD=$(jtrace lib) ./app       the same, with options in JTRACE_* variables";

/// Tells you where an unmodified program's time went. It needs no root and no recompiling.
#[derive(Parser)]
#[command(name = "jtrace", version, args_conflicts_with_subcommands = true, subcommand_negates_reqs = true)]
#[command(override_usage = "jtrace [OPTIONS] -- PROGRAM [ARGS]...\n       jtrace [OPTIONS] --pid PID\n       jtrace COMMAND ...", after_help = EXAMPLES)]
#[command(args_override_self = true, max_term_width = 110)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Option<Command>,
    #[command(flatten)]
    pub options: RunOptions,
    /// Record this running process and its descendants from outside, until --duration, Ctrl-C or its end
    #[arg(short, long, value_name = "PID", value_parser = values::pids, conflicts_with = "program")]
    pub pid: Vec<List<u32>>,
    /// The program to run, and its arguments
    #[arg(required_unless_present = "pid", trailing_var_arg = true, value_hint = ValueHint::CommandWithArguments)]
    pub program: Vec<OsString>,
}

#[derive(Subcommand)]
pub enum Command {
    /// Watch a running process, or a run that is being saved
    Top(TopArguments),
    /// Print reports of saved runs
    Stats(StatsArguments),
    /// Write saved runs as one HTML page, or in another tool's format
    Export(ExportArguments),
    /// Show what changed between two saved runs, largest first
    Diff(DiffArguments),
    /// Print the path of a ready libjtrace.so
    Lib,
    /// Say what works on this machine for this user, and how to fix what does not
    Doctor {
        /// Also say whether this program can be traced
        #[arg(value_parser = values::path())]
        program: Option<std::path::PathBuf>,
        /// Instead, say what --pid would see of this process
        #[arg(short, long, value_name = "PID", value_parser = values::pids, conflicts_with = "program")]
        pid: Vec<List<u32>>,
    },
    /// Run with nvprof's switches, and print as it does
    Nvprof(crate::nvprof::NvprofArguments),
    /// Print the man page, or completions for a shell
    Manual {
        #[arg(ignore_case = true)]
        shell: Option<clap_complete::Shell>,
    },
}

impl Cli {
    pub fn from_arguments(arguments: Vec<OsString>) -> Result<Self, clap::Error> {
        let command = match arguments.get(1) {
            None => Self::command().arg_required_else_help(true),
            Some(first) if is_command(first) => Self::command(),
            Some(_) => return Self::of_run(&arguments),
        };
        Self::from_arg_matches(&command.try_get_matches_from(arguments)?)
    }

    /// Refuses a command that comes after options, since it may as well be a program's name.
    fn of_run(arguments: &[OsString]) -> Result<Self, clap::Error> {
        let is_after_dashes = |at: usize| arguments[..at].iter().any(|word| word == "--");
        let is_misplaced = |at: &usize| is_command(&arguments[*at]) && !is_after_dashes(*at);
        match with_variables(Self::command()).try_get_matches_from(arguments) {
            Ok(matches) => {
                let cli = Self::from_arg_matches(&matches)?;
                let at = arguments.len() - cli.program.len();
                if at < arguments.len() && is_misplaced(&at) {
                    Err(misplaced_command(arguments, at))
                } else {
                    Ok(cli)
                }
            }
            // The option may be one that only the command knows, or take other values there.
            Err(error) if error.use_stderr() => {
                let mut suspects = (1..arguments.len()).filter(is_misplaced);
                let at = suspects.find(|at| with_command_first(arguments, *at).is_some());
                Err(at.map_or(error, |at| misplaced_command(arguments, at)))
            }
            Err(help) => Err(help),
        }
    }
}

fn is_command(word: &OsString) -> bool {
    word == "help" || word.to_str().is_some_and(Command::has_subcommand)
}

/// The command line with the word at `at` moved to the front, if that makes a valid one.
fn with_command_first(arguments: &[OsString], at: usize) -> Option<String> {
    let mut words = Vec::from_iter(arguments.iter().map(|word| word.to_string_lossy().into_owned()));
    words[0] = "jtrace".into();
    words[1..=at].rotate_right(1);
    Cli::command().try_get_matches_from(&words).ok()?;
    Some(printable(&command_line(&words)))
}

fn misplaced_command(arguments: &[OsString], at: usize) -> clap::Error {
    let name = arguments[at].display();
    let example = match with_command_first(arguments, at) {
        Some(line) => format!("as in `{line}`"),
        None => format!("and `jtrace help {name}` lists those that it takes"),
    };
    let message = format!(
        "options go after the command, {example}. To trace a program named {name}, put -- before it\n"
    );
    clap::Error::raw(ErrorKind::ArgumentConflict, message)
}

/// Makes each option of a run a variable too. An empty variable counts as unset.
pub fn with_variables(command: clap::Command) -> clap::Command {
    command.mut_args(|argument| {
        // `JTRACE_DEBUG_DIR` adds to its option, so it is read elsewhere. `--pid` says what is run, not how.
        let long = argument.get_long().filter(|long| !["debug-dir", "pid"].contains(long));
        let name = long.map(|long| format!("JTRACE_{}", long.to_uppercase().replace('-', "_")));
        match name.filter(|name| std::env::var_os(name).is_none_or(|value| !value.is_empty())) {
            Some(name) => argument.env(name).hide_env_values(true),
            None => argument,
        }
    })
}

/// The options of a run that has none on its command line, as with `LD_PRELOAD` and no launcher.
pub fn options_from_variables() -> Result<RunOptions, clap::Error> {
    Cli::from_arguments(["jtrace", "--", "program"].map(Into::into).into()).map(|cli| cli.options)
}
