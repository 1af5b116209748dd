//! `jtrace nvprof`: takes nvprof's switches, and says which of them it cannot honour.

use crate::reading::Reader;
use crate::values::{self, Keyword};
use crate::{cli, output_name, run_files, say};
use anyhow::ensure;
use clap::{Args, ValueHint};
use jtrace_collect::CaptureRange;
use jtrace_report::nvprof::{Layout, UNITS};
use std::ffi::{CString, OsString};
use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

const COUNTERS: &str = "jtrace reads no hardware counters";
const NOT_OFFERED: &str = "jtrace does not offer it";

/// A switch of nvprof's that changes nothing here.
struct Unhonoured {
    name: &'static str,
    letter: Option<char>,
    takes_value: bool,
    why: &'static str,
}

const fn flag(name: &'static str, why: &'static str) -> Unhonoured {
    Unhonoured { name, letter: None, takes_value: false, why }
}

const fn option(name: &'static str, why: &'static str) -> Unhonoured {
    Unhonoured { takes_value: true, ..flag(name, why) }
}

const UNHONOURED: [Unhonoured; 22] = [
    Unhonoured { letter: Some('m'), ..option("metrics", COUNTERS) },
    Unhonoured { letter: Some('e'), ..option("events", COUNTERS) },
    flag("analysis-metrics", COUNTERS),
    option("aggregate-mode", COUNTERS),
    option("source-level-analysis", COUNTERS),
    option("replay-mode", COUNTERS),
    option("event-collection-mode", COUNTERS),
    option("kernels", COUNTERS),
    flag("query-metrics", COUNTERS),
    flag("query-events", COUNTERS),
    option("devices", "all devices are traced"),
    option("concurrent-kernels", "kernels always run as they do untraced"),
    option(
        "process-name",
        "processes are named by their command lines; %r in --export-profile gives the rank",
    ),
    option("context-name", "contexts are numbered"),
    flag("profile-all-processes", "only the program and its children are traced"),
    option("demangling", "names are always demangled"),
    flag("print-summary-per-gpu", "--print-gpu-trace shows each device"),
    option("unified-memory-profiling", NOT_OFFERED),
    option("system-profiling", NOT_OFFERED),
    flag("dependency-analysis", NOT_OFFERED),
    option("openacc-profiling", NOT_OFFERED),
    option("track-memory-allocations", NOT_OFFERED),
];

impl Unhonoured {
    fn argument(&self) -> clap::Arg {
        let action = if self.takes_value { clap::ArgAction::Append } else { clap::ArgAction::Count };
        clap::Arg::new(self.name).long(self.name).short(self.letter).hide(true).action(action)
    }

    fn is_given(&self, matches: &clap::ArgMatches) -> bool {
        matches.value_source(self.name) == Some(clap::parser::ValueSource::CommandLine)
    }
}

fn on_or_off() -> Keyword<bool> {
    Keyword(vec![("on", true), ("off", false)])
}

#[derive(Args)]
struct Switches {
    /// Save the run as a .jtrace file. Takes %p, %h, %r and %q{NAME}
    #[arg(short = 'o', long, alias = "output-profile", value_name = "FILE", value_hint = ValueHint::FilePath)]
    export_profile: Option<OsString>,
    /// Print a saved run
    #[arg(short, long, value_name = "FILE", conflicts_with = "program", value_hint = ValueHint::FilePath)]
    #[arg(value_parser = values::path())]
    import_profile: Option<PathBuf>,
    /// Replace the saved run if it exists
    #[arg(short, long, alias = "force")]
    force_overwrite: bool,
    /// Print to this file instead of stderr
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    log_file: Option<OsString>,
    /// Print comma-separated values
    #[arg(long)]
    csv: bool,
    /// Give all times in this unit
    #[arg(short = 'u', long, value_name = "UNIT", default_value = "auto", value_parser = Keyword(
        UNITS.map(|unit| (unit.0, Some(unit))).into_iter().chain([("col", Some(UNITS[2])), ("auto", None)]).collect(),
    ))]
    // The full path keeps clap from taking the switch for optional. `None` is the value `auto`.
    normalized_time_unit: std::option::Option<(&'static str, f64)>,
    /// Print the summary, also beside a trace or a saved run
    #[arg(short = 's', long, aliases = ["print-gpu-summary", "print-api-summary"])]
    print_summary: bool,
    /// Print each kernel and copy
    #[arg(long)]
    print_gpu_trace: bool,
    /// Print each CUDA call
    #[arg(long)]
    print_api_trace: bool,
    /// With off, record only between cudaProfilerStart and cudaProfilerStop
    #[arg(long, value_name = "on|off", default_value = "on", value_parser = on_or_off(), action = clap::ArgAction::Set)]
    profile_from_start: bool,
    /// Child processes are always followed, into one report
    #[arg(long)]
    profile_child_processes: bool,
    /// Stop recording after this long. The program runs on
    #[arg(short, long, value_name = "SECONDS", value_parser = values::duration)]
    timeout: Option<Duration>,
    /// Also print where the CPU time went
    #[arg(long, value_name = "on|off", default_value = "off", value_parser = on_or_off(), action = clap::ArgAction::Set)]
    cpu_profiling: bool,
    /// Also print the libc and pthread calls
    #[arg(long, value_name = "on|off", default_value = "off", value_parser = on_or_off(), action = clap::ArgAction::Set)]
    cpu_thread_tracing: bool,
    /// Also print the MPI calls
    #[arg(long, value_name = "WHICH", default_value = "off", action = clap::ArgAction::Set,
        value_parser = Keyword(vec![("off", false), ("openmpi", true), ("mpich", true)]))]
    annotate_mpi: bool,
    /// Keep only the program's name from each command line, since arguments may hold secrets
    #[arg(long)]
    no_arguments: bool,
    /// The program to run, and its arguments
    #[arg(required_unless_present = "import_profile", trailing_var_arg = true, value_hint = ValueHint::CommandWithArguments)]
    program: Vec<OsString>,
}

pub struct NvprofArguments {
    switches: Switches,
    /// A sentence for each switch that changes nothing.
    unhonoured: Vec<String>,
}

impl Args for NvprofArguments {
    fn augment_args(command: clap::Command) -> clap::Command {
        let unhonoured = UNHONOURED.iter().map(Unhonoured::argument);
        Switches::augment_args(command).args(unhonoured).args_override_self(true)
    }

    fn augment_args_for_update(command: clap::Command) -> clap::Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for NvprofArguments {
    fn from_arg_matches(matches: &clap::ArgMatches) -> Result<Self, clap::Error> {
        let given = UNHONOURED.iter().filter(|switch| switch.is_given(matches));
        let unhonoured =
            given.map(|switch| format!("--{} is not honoured: {}", switch.name, switch.why)).collect();
        Ok(Self { switches: Switches::from_arg_matches(matches)?, unhonoured })
    }

    fn update_from_arg_matches(&mut self, matches: &clap::ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|parsed| *self = parsed)
    }
}

impl Switches {
    fn layout(&self) -> Layout {
        let extras = [
            (self.cpu_profiling, "call_tree"),
            (self.cpu_thread_tracing, "osrt_sum"),
            (self.annotate_mpi, "mpi_sum"),
        ];
        let is_asked = |name| extras.contains(&(true, name));
        Layout {
            summary: self.print_summary
                || !(self.print_gpu_trace || self.print_api_trace || self.export_profile.is_some()),
            gpu_trace: self.print_gpu_trace,
            api_trace: self.print_api_trace,
            csv: self.csv,
            unit: self.normalized_time_unit,
            extras: jtrace_report::REPORTS.iter().copied().filter(|report| is_asked(report.name)).collect(),
        }
    }

    fn print_saved_run(&self, file: &PathBuf) -> anyhow::Result<()> {
        let layout = self.layout();
        let mut reader = Reader::new(Default::default(), &crate::symbol_options::SymbolOptions::none())?;
        reader.drops_arguments = self.no_arguments;
        let runs = reader.summarise(std::slice::from_ref(file), &layout.traces())?;
        let mut text = Vec::new();
        layout.print(&runs[0], &mut text)?;
        let Some(name) = &self.log_file else { return Ok(std::io::stderr().write_all(&text)?) };
        let path = output_name::expand(name, std::process::id())?;
        ensure!(
            !jtrace_output::is_same_file(&path, file),
            "--log-file would replace the run {}; choose another name",
            file.display()
        );
        let mut log = run_files::claim_log(&path, self.force_overwrite)?;
        log.file.replace_text(&text).map_err(|error| log.destination.failure(error))
    }
}

pub fn nvprof(
    NvprofArguments { switches, unhonoured }: NvprofArguments,
    environment: Vec<CString>,
) -> anyhow::Result<i32> {
    unhonoured.iter().for_each(say);
    if let Some(file) = &switches.import_profile {
        return switches.print_saved_run(file).map(|()| 0);
    }
    if switches.timeout.is_some() {
        say("--timeout ends the recording, and leaves the program running");
    }
    let mut options = cli::options_from_variables()?;
    options.nvprof = Some(switches.layout());
    options.cuda_calls = crate::options::CudaCalls::All;
    options.output = switches.export_profile;
    options.force = switches.force_overwrite;
    options.log_file = switches.log_file;
    options.no_arguments |= switches.no_arguments;
    options.duration = switches.timeout;
    options.capture_range = (!switches.profile_from_start).then_some(CaptureRange::Profiler);
    crate::run::run(&options, &switches.program, environment)
}
