//! The options of a run. Each is also a `JTRACE_*` variable.

use crate::symbol_options::{self, SymbolOptions};
use crate::values::{self, Keyword, Keywords, List, Patterns};
use anyhow::Context;
use clap::builder::BoolishValueParser;
use clap::{Args, ValueHint};
use jtrace_collect::{CaptureRange, ClockChoice, Pattern, Sampler, Settings, Trace, cupti};
use jtrace_report::{Format, REPORTS, Report, View};
use std::collections::BTreeSet;
use std::ffi::OsString;
use std::os::fd::BorrowedFd;
use std::time::Duration;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Wait {
    All,
    Root,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Python {
    Auto,
    Off,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CudaCalls {
    Auto,
    All,
}

#[derive(Args)]
pub struct RunOptions {
    /// Also save the run. %p is the pid, %h the host, %r the MPI or Slurm rank, %q{NAME} a variable
    #[arg(short, long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    pub output: Option<OsString>,
    /// Replace the output file if it exists
    #[arg(long, value_parser = BoolishValueParser::new())]
    pub force: bool,
    /// Keep the output file under this size, such as 500M, by dropping its oldest detail. Totals stay exact
    #[arg(long, value_name = "SIZE", requires = "output", value_parser = values::size)]
    pub max_size: Option<u64>,
    /// Count and time these functions exactly. Matches demangled or raw names; '*' is all of the program's own
    #[arg(short, long, value_name = "GLOB[@LIBRARY]", value_parser = values::function_patterns)]
    pub function: Vec<List<Pattern>>,
    /// What to trace [default: all but malloc and memory]. Named alone, memory adds to the defaults
    #[arg(short, long, value_name = "A,B", value_parser = Keywords(Keyword(
        ["osrt", "nvtx", "cuda", "mpi", "malloc", "memory", "none"].map(|kind| (kind, kind)).into(),
    )))]
    pub trace: Vec<List<&'static str>>,
    /// Leave these functions alone
    #[arg(long, value_name = "GLOB", value_parser = values::patterns)]
    pub skip: Vec<Patterns>,
    /// How to sample stacks
    #[arg(long, value_name = "HOW", default_value = "auto", value_parser = Keyword(vec![
        ("auto", Sampler::Auto), ("perf", Sampler::Perf), ("timer", Sampler::Timer), ("off", Sampler::Off),
    ]))]
    pub sample: Sampler,
    /// CPU samples a second in each thread. The timer gives no more than the kernel's tick
    #[arg(long, value_name = "HZ", default_value = "250", value_parser = values::frequency)]
    pub frequency: u32,
    /// Whether to read Python frames
    #[arg(long, value_name = "HOW", default_value = "auto", value_parser = Keyword(vec![("auto", Python::Auto), ("off", Python::Off)]))]
    pub python: Python,
    /// Start recording after this long, such as 5 or 500ms
    #[arg(long, value_name = "TIME", value_parser = values::duration)]
    pub delay: Option<Duration>,
    /// Stop recording after this long; the program runs on
    #[arg(long, value_name = "TIME", value_parser = values::duration)]
    pub duration: Option<Duration>,
    /// Record only between cudaProfilerStart and Stop (cuda), inside an NVTX range (nvtx:NAME), or from one
    /// SIGUSR1 sent to jtrace until the next (signal)
    #[arg(long, value_name = "WHAT", value_parser = values::capture_range)]
    pub capture_range: Option<CaptureRange>,
    /// How to time the GPU. Events need no permission, and may be off by a few microseconds
    #[arg(long, value_name = "HOW", default_value = "auto", value_parser = Keyword(vec![
        ("auto", cupti::Mode::Auto), ("cupti", cupti::Mode::Cupti), ("events", cupti::Mode::Events),
    ]))]
    pub cuda: cupti::Mode,
    /// Which CUDA calls to trace. Auto traces a call that only asks a question for its first 1,000 times
    #[arg(long, value_name = "WHICH", default_value = "auto", value_parser = Keyword(vec![
        ("auto", CudaCalls::Auto), ("all", CudaCalls::All),
    ]))]
    pub cuda_calls: CudaCalls,
    /// The libcupti.so to use, instead of searching for one
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath, value_parser = values::path())]
    pub cupti: Option<std::path::PathBuf>,
    /// Whether to wait for processes that outlive the program [default: all, or root without the launcher]
    #[arg(long, value_name = "WHOM", value_parser = Keyword(vec![("all", Wait::All), ("root", Wait::Root)]))]
    pub wait: Option<Wait>,
    /// What times the calls. Auto takes the processor's counter where the kernel trusts it
    #[arg(long, default_value = "auto", value_parser = Keyword(vec![
        ("auto", ClockChoice::Auto), ("counter", ClockChoice::Counter), ("system", ClockChoice::System),
    ]))]
    pub clock: ClockChoice,
    #[command(flatten)]
    pub symbols: SymbolOptions,
    #[command(flatten)]
    pub reports: ReportOptions,
    /// Print the summaries to this file instead of stderr. Takes the same % patterns as --output
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    pub log_file: Option<OsString>,
    /// Keep only the program's name from each command line, since arguments may hold secrets
    #[arg(long, value_parser = BoolishValueParser::new())]
    pub no_arguments: bool,
    /// Print only errors
    #[arg(short, long, value_parser = BoolishValueParser::new())]
    pub quiet: bool,
    /// Takes the place of `reports`.
    #[arg(skip)]
    pub nvprof: Option<jtrace_report::nvprof::Layout>,
}

const TRACE_KINDS: [&str; 6] = ["osrt", "nvtx", "cuda", "mpi", "malloc", "memory"];
const USUAL_KINDS: [&str; 4] = ["osrt", "nvtx", "cuda", "mpi"];

impl RunOptions {
    fn traces(&self, kind: &str) -> bool {
        let mut named = self.trace.iter().flat_map(|list| &list.0);
        let has_defaults = named.clone().all(|named| *named == "memory");
        (has_defaults && USUAL_KINDS.contains(&kind)) || named.any(|named| *named == kind)
    }

    /// The options that choose what is recorded, in one spelling, so that two runs can be compared by it.
    pub fn scope(&self) -> String {
        let mut options = Vec::new();
        if let Some(delay) = self.delay.filter(|delay| !delay.is_zero()) {
            options.push(format!("--delay {delay:?}"));
        }
        if let Some(duration) = self.duration {
            options.push(format!("--duration {duration:?}"));
        }
        options.extend(self.capture_range.as_ref().map(|range| match range {
            CaptureRange::Profiler => "--capture-range cuda".into(),
            CaptureRange::Nvtx(name) => format!("--capture-range nvtx:{name}"),
            CaptureRange::Signal => "--capture-range signal".into(),
        }));
        let kinds = Vec::from_iter(TRACE_KINDS.into_iter().filter(|kind| self.traces(kind)));
        if kinds.is_empty() {
            options.push("--trace none".into());
        } else if kinds != USUAL_KINDS {
            options.push(format!("--trace {}", kinds.join(",")));
        }
        if self.python == Python::Off {
            options.push("--python off".into());
        }
        let skipped = self.skip.iter().flat_map(|patterns| &patterns.0);
        options.extend(BTreeSet::from_iter(skipped.map(|glob| format!("--skip {glob}"))));
        options.join(" ")
    }

    /// The first of those given that only the library can honour.
    pub fn option_that_needs_library(&self) -> Option<&'static str> {
        let mut kinds = self.trace.iter().flat_map(|list| &list.0);
        let given = [
            ("--function", !self.function.is_empty()),
            ("--trace", kinds.any(|kind| !matches!(*kind, "osrt" | "none"))),
            ("--skip", !self.skip.is_empty()),
            ("--capture-range", self.capture_range.is_some()),
            ("--sample timer", self.sample == Sampler::Timer),
            ("--sample off", self.sample == Sampler::Off),
        ];
        given.into_iter().find_map(|(option, is_given)| is_given.then_some(option))
    }

    fn cupti_file(&self) -> anyhow::Result<Option<std::path::PathBuf>> {
        let Some(file) = &self.cupti else { return Ok(None) };
        file.canonicalize().map(Some).with_context(|| format!("cannot use --cupti {}", file.display()))
    }

    /// Also checks the options of the reports, so that a mistake in them is told before the program runs.
    pub fn settings(&self) -> anyhow::Result<Settings> {
        anyhow::ensure!(
            self.duration != Some(Duration::ZERO),
            "--duration 0 would record nothing; leave it out for no limit"
        );
        self.reports.format.check(&self.reports.asked())?;
        self.reports.view(None)?;
        Ok(Settings {
            trace: Trace {
                os: self.traces("osrt"),
                allocator: self.traces("malloc"),
                memory: self.traces("memory"),
                mpi: self.traces("mpi"),
                nvtx: self.traces("nvtx"),
                cuda: self.traces("cuda"),
            },
            functions: self.function.iter().flat_map(|list| list.0.clone()).collect(),
            skip: values::glob_set(&self.skip)?,
            capture_range: self.capture_range.clone(),
            cuda: cupti::Choice { mode: self.cuda, file: self.cupti_file()? },
            traces_all_cuda_calls: self.cuda_calls == CudaCalls::All,
            delay: self.delay.unwrap_or_default(),
            duration: self.duration,
            clock: self.clock,
            sampler: self.sample,
            frequency_hz: self.frequency,
            reads_python: self.python == Python::Auto,
            debug_files: self.symbols.debug_files()?,
        })
    }
}

/// What to print, of a live run or a saved one.
#[derive(Args)]
pub struct ReportOptions {
    /// Print these reports whole, instead of the first screen
    #[arg(long, value_name = "A,B", value_parser = Keywords(Keyword(REPORTS.iter().map(|report| (report.name, *report)).collect())))]
    report: Vec<List<&'static Report>>,
    /// How to print them
    #[arg(long, default_value = "table", value_parser = values::formats())]
    pub format: Format,
    /// Show only stacks that pass through these functions; `callers`, `line_sum` and `source` are about them
    #[arg(long, value_name = "GLOB", value_parser = values::patterns)]
    pub focus: Vec<Patterns>,
    /// Show the frames of libc, the standard library and the Python interpreter, instead of charging them to their caller
    #[arg(long, value_parser = BoolishValueParser::new())]
    all_frames: bool,
    /// A round of a loop that takes longer than this is late, such as 33ms [default: the loop's own period]
    #[arg(long, value_name = "TIME", value_parser = values::deadline)]
    deadline: Option<Duration>,
    /// Where the sources are now, for the `source` report
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath, value_parser = values::path())]
    source_dir: Vec<std::path::PathBuf>,
}

impl ReportOptions {
    pub fn asked(&self) -> Vec<&'static Report> {
        self.report.iter().flat_map(|list| list.0.clone()).collect()
    }

    /// `screen` is where the reports go, unless that is a file.
    pub fn view(&self, screen: Option<BorrowedFd>) -> anyhow::Result<View> {
        let of_terminal =
            screen.and_then(terminal_size::terminal_size_of).map(|(width, _)| usize::from(width.0));
        Ok(View {
            deadline_ns: self.deadline.map(|deadline| deadline.as_nanos() as u64),
            columns: of_terminal.or_else(|| std::env::var("COLUMNS").ok()?.parse().ok()),
            source_folders: symbol_options::folders("--source-dir", &self.source_dir)?,
            ..values::view(&self.focus, self.all_frames)?
        })
    }
}
