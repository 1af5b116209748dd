//! `jtrace export`: saved runs as a page, or in another tool's format.

use crate::filter_options::FilterOptions;
use crate::reading::{self, Reader};
use crate::symbol_options::{self, SymbolOptions};
use crate::values::{self, Keyword, Patterns};
use crate::{command_lines, omissions, progress, say};
use anyhow::{Context, ensure};
use clap::builder::FalseyValueParser;
use clap::{Args, ValueHint};
use jtrace_export::{Destination, Durations, Format, Options, Origin, Runs, Weight};
use jtrace_output::{is_same_file, standard_stream_at};
use jtrace_report::View;
use jtrace_report::shared_clock::{self, Period};
use jtrace_report::text::file_name;
use jtrace_trace::Sink;
use std::io::IsTerminal;
use std::path::PathBuf;
use std::time::Duration;

#[derive(Args)]
pub struct ExportArguments {
    /// Saved runs; several are merged
    #[arg(required = true, value_name = "FILE", value_parser = values::path())]
    files: Vec<PathBuf>,
    /// What to write [default: by the extension of OUT]
    #[arg(long, value_parser = Keyword(Format::ALL.map(|format| (format.name(), format)).into()))]
    format: Option<Format>,
    /// Where to write it; - is stdout [default: the first FILE, with the format's extension]
    #[arg(short, long, value_name = "OUT", value_hint = ValueHint::AnyPath, value_parser = values::path())]
    output: Option<PathBuf>,
    /// Replace OUT if it exists
    #[arg(long)]
    force: bool,
    /// Keep this many of the longest spans in a timeline [default: 200000 in html, 2000000 in perfetto]
    #[arg(long, value_name = "COUNT", value_parser = count)]
    max_spans: Option<u64>,
    /// What folded stacks count. Busy is CPU and wait, without idle time. The last three are bytes, from --trace memory
    #[arg(long, value_name = "WHAT", default_value = "wall", value_parser = Keyword(vec![
        ("wall", Weight::Wall), ("busy", Weight::Busy), ("cpu", Weight::Cpu), ("wait", Weight::Wait),
        ("live", Weight::Live), ("peak", Weight::Peak), ("allocated", Weight::Allocated),
    ]))]
    weight: Weight,
    /// Keep only stacks that pass through these functions
    #[arg(long, value_name = "GLOB", value_parser = values::patterns)]
    focus: Vec<Patterns>,
    /// Keep the frames of libc and the standard library, instead of charging them to their caller
    #[arg(long)]
    all_frames: bool,
    /// In the page, a round of a loop that takes longer than this is late [default: the loop's own period]
    #[arg(long, value_name = "TIME", value_parser = values::deadline)]
    deadline: Option<Duration>,
    /// Keep only the program's name from each command line, since arguments may hold secrets
    #[arg(long, env = "JTRACE_NO_ARGUMENTS", hide_env_values = true, value_parser = FalseyValueParser::new())]
    no_arguments: bool,
    /// Put the text of the hot functions in the page, from the sources in this folder
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath, value_parser = values::path())]
    source_dir: Vec<PathBuf>,
    #[command(flatten)]
    symbols: SymbolOptions,
    #[command(flatten)]
    filters: FilterOptions,
}

/// `500000`, `500,000`, `all`.
fn count(text: &str) -> Result<u64, &'static str> {
    if text.trim().eq_ignore_ascii_case("all") {
        return Ok(u64::MAX);
    }
    text.replace([',', '_', ' '], "").parse().or(Err("write a whole number such as 500000, or all"))
}

impl ExportArguments {
    fn origin(&self) -> Origin {
        let mut filters = self.filters.as_typed();
        filters.extend(values::as_typed("--focus", &self.focus));
        for (option, pattern) in &mut filters {
            // Such a pattern may quote a command line's arguments.
            if self.no_arguments
                && *option == "--process"
                && let Some((program, _)) = pattern.split_once(' ')
            {
                *pattern = format!("{program} *");
            }
        }
        let files = self.files.iter().map(|path| file_name(&path.to_string_lossy()).into()).collect();
        Origin { files, filters }
    }

    fn format(&self) -> anyhow::Result<Format> {
        if let Some(format) = self.format {
            return Ok(format);
        }
        let Some(output) = &self.output else { return Ok(Format::Html) };
        Format::guess(output).with_context(|| {
            let names = Format::ALL.map(Format::name).join(", ");
            format!("the output's name does not tell its format; add --format with one of: {names}")
        })
    }

    /// Checks all that it can now, so that a long export does not fail at its end.
    fn destination(&self, format: Format) -> anyhow::Result<Destination> {
        let path = match &self.output {
            Some(path) if path == "-" => "/dev/stdout".into(),
            Some(path) => path.clone(),
            None => self.files[0].with_extension(format.ending()),
        };
        let destination = Destination { path, may_replace: self.force };
        for file in &self.files {
            ensure!(
                !is_same_file(file, &destination.path),
                "the export would replace the run {}; choose another name with -o",
                file.display()
            );
            if format.replays() {
                reading::check_can_be_read_twice(file)?;
            }
        }
        let is_stdout = standard_stream_at(&destination.path) == Some(libc::STDOUT_FILENO);
        ensure!(
            format == Format::Folded || !is_stdout || !std::io::stdout().is_terminal(),
            "this format is not for a terminal; name a file with -o"
        );
        format.check(&destination)?;
        Ok(destination)
    }
}

pub fn export(arguments: &ExportArguments) -> anyhow::Result<()> {
    let format = arguments.format()?;
    let destination = arguments.destination(format)?;
    let files = &arguments.files;
    let mut reader = Reader::new(arguments.filters.selection()?, &arguments.symbols)?;
    reader.drops_arguments = arguments.no_arguments;
    reader.journal_size = format.journal_size(files.len());
    let source_folders = symbol_options::folders("--source-dir", &arguments.source_dir)?;
    let view = &View {
        source_folders,
        is_for_export: true,
        deadline_ns: arguments.deadline.map(|deadline| deadline.as_nanos() as u64),
        ..values::view(&arguments.focus, arguments.all_frames)?
    };
    // With filters, each pass reads a file twice: first for its names, and then for the chosen part.
    let readings = if reader.selection.is_everything() { 1 } else { 2 };

    let bar = progress::show("reading", files, readings + u64::from(reader.needs_offsets(files)));
    let (mut summaries, durations) = reader.summarise_with::<Durations>(files, &[])?;
    summaries.iter_mut().for_each(|run| omissions::note_focus(run, view));
    drop(bar);

    let offsets = shared_clock::offsets(&Vec::from_iter(summaries.iter().map(Period::of)));
    let read =
        &|index: usize, sink: &mut dyn Sink| reader.read(&files[index], offsets[index], sink).map(drop);
    let runs = Runs { summaries: &summaries, durations: durations.into_iter().sum(), view, read };
    let options =
        Options { max_spans: arguments.max_spans, weight: arguments.weight, origin: arguments.origin() };
    let bar = format.replays().then(|| progress::show("writing", files, readings));
    let remarks = jtrace_export::export(&runs, format, &options, &destination)?;
    drop(bar);

    remarks.into_iter().for_each(say);
    omissions::say_all(&summaries);
    let holds_command_lines = !matches!(format, Format::Folded | Format::Perfetto);
    if holds_command_lines && summaries.iter().any(command_lines::has_arguments) {
        say("the export holds command lines, whose arguments may be secret; --no-arguments leaves them out");
    }
    if arguments.output.is_none() {
        say(format!("wrote {}", destination.path.display()));
    }
    Ok(())
}
