//! The commands.

use crate::diff::DiffArguments;
use crate::export::ExportArguments;
use crate::options::RunOptions;
use crate::stats::StatsArguments;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand, ValueHint};
use std::ffi::OsString;

const EXAMPLES: &str = "\
Examples:
  jtrace -- ./app                      where did the time go?
  jtrace -o run.jtrace -- ./app        save the run too
  jtrace stats run.jtrace              read it, on any machine
  jtrace export run.jtrace             make it one HTML page
  LD_PRELOAD=$(jtrace lib) ./app       the same by hand, with options in JTRACE_* variables";

/// Tells you where an unmodified program's time went. It needs no root and no recompiling.
#[derive(Parser)]
#[command(name = "jtrace", version, args_conflicts_with_subcommands = true, subcommand_negates_reqs = true)]
#[command(override_usage = "jtrace [OPTIONS] -- PROGRAM [ARGS]...\n       jtrace COMMAND ...", after_help = EXAMPLES)]
#[command(disable_help_subcommand = true, args_override_self = true, max_term_width = 110)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Option<Command>,
    #[command(flatten)]
    pub options: RunOptions,
    /// The program to run, and its arguments
    #[arg(required = true, trailing_var_arg = true, value_hint = ValueHint::CommandWithArguments)]
    pub program: Vec<OsString>,
}

#[derive(Subcommand)]
pub enum Command {
    /// Print reports of saved runs
    Stats(StatsArguments),
    /// Write saved runs as one HTML page, or in another tool's format
    Export(ExportArguments),
    /// Show what changed between two saved runs, largest first
    Diff(DiffArguments),
    /// Print the path of a ready libjtrace.so
    Lib,
    /// Say what works on this machine for this user, and the mend for what does not
    Doctor {
        /// Also say whether this program can be traced
        program: Option<OsString>,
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
        let command = Self::command();
        let command = match arguments.get(1) {
            None => command.arg_required_else_help(true),
            Some(first) if command.find_subcommand(first).is_some() => command,
            Some(_) => with_variables(command),
        };
        Self::from_arg_matches(&command.try_get_matches_from(arguments)?)
    }
}

/// Makes each option of a run a variable too. An empty variable counts as unset.
pub fn with_variables(command: clap::Command) -> clap::Command {
    command.mut_args(|argument| {
        let name =
            argument.get_long().map(|long| format!("JTRACE_{}", long.to_uppercase().replace('-', "_")));
        match name.filter(|name| std::env::var_os(name).is_none_or(|value| !value.is_empty())) {
            Some(name) => argument.env(name).hide_env_values(true),
            None => argument,
        }
    })
}

/// The options of a run by hand, which come from variables alone.
pub fn options_from_variables() -> Result<RunOptions, clap::Error> {
    Cli::from_arguments(["jtrace", "--", "program"].map(Into::into).into()).map(|cli| cli.options)
}
