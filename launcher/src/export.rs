//! `jtrace export`: saved runs as a page, or in another tool's format.

use crate::progress;
use crate::stats::{self, FilterOptions};
use crate::values::{self, Keyword, Patterns};
use anyhow::{Context, ensure};
use clap::{Args, ValueHint};
use jtrace_export::{Destination, Durations, Format, Options, Runs, Weight};
use jtrace_trace::Sink;
use std::io::IsTerminal;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

#[derive(Args)]
pub struct ExportArguments {
    /// Saved runs; several are merged
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// What to write [default: by the ending of OUT]
    #[arg(long, value_parser = Keyword(Format::ALL.map(|format| (format.name(), format)).into()))]
    format: Option<Format>,
    /// Where to write it; - is stdout [default: the first FILE, with the format's ending]
    #[arg(short, long, value_name = "OUT", value_hint = ValueHint::AnyPath)]
    output: Option<PathBuf>,
    /// Replace OUT if it exists
    #[arg(long)]
    force: bool,
    /// Keep this many of the longest spans in a timeline [default: 200000 in html, 2000000 in perfetto]
    #[arg(long, value_name = "COUNT", value_parser = count)]
    max_spans: Option<u64>,
    /// Which time folded stacks count. Busy is CPU and wait, without idle time
    #[arg(long, value_name = "TIME", default_value = "wall", value_parser = Keyword(vec![
        ("wall", Weight::Wall), ("busy", Weight::Busy), ("cpu", Weight::Cpu), ("wait", Weight::Wait),
    ]))]
    weight: Weight,
    /// Keep only stacks that pass through these functions
    #[arg(long, value_name = "GLOB", value_parser = values::patterns)]
    focus: Vec<Patterns>,
    /// Keep the frames of libc and the standard library, instead of charging them to their caller
    #[arg(long)]
    all_frames: bool,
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
    fn target(&self) -> anyhow::Result<(Format, Destination)> {
        let format = self
            .format
            .or(self.output.as_deref().map_or(Some(Format::Html), Format::guess))
            .with_context(|| {
                let names = Format::ALL.map(Format::name).join(", ");
                format!("the output's name does not tell its format; add --format with one of: {names}")
            })?;
        let path = self.output.clone().unwrap_or_else(|| self.files[0].with_extension(format.ending()));
        let destination = Destination { path, may_replace: self.force };
        let identity = |path: &Path| path.metadata().ok().map(|status| (status.dev(), status.ino()));
        for file in &self.files {
            ensure!(
                identity(file).is_none() || identity(file) != identity(&destination.path),
                "the export would replace the run {}; choose another name with -o",
                file.display()
            );
            ensure!(
                !format.replays()
                    || file.metadata().map_or(true, |status| status.is_file() || status.is_dir()),
                "{} is read twice, so it cannot be a pipe; save it to a file first",
                file.display()
            );
        }
        ensure!(
            format == Format::Folded || !destination.is_stdout() || !std::io::stdout().is_terminal(),
            "this format is not for a terminal; name a file with -o"
        );
        format.check(&destination)?;
        Ok((format, destination))
    }
}

pub fn export(arguments: &ExportArguments) -> anyhow::Result<()> {
    let ((format, destination), files) = (arguments.target()?, &arguments.files);
    let selection = arguments.filters.selection()?;
    let view = &values::view(&arguments.focus, arguments.all_frames)?;
    let readings = if selection.is_everything() { 1 } else { 2 };

    let bar = progress::show("reading", files, readings);
    let (summaries, durations) = stats::summarise_with::<Durations>(files, &selection, &[])?;
    drop(bar);

    let read = &|index: usize, sink: &mut dyn Sink| stats::read(&files[index], &selection, sink).map(drop);
    let runs = Runs { summaries: &summaries, durations: durations.into_iter().sum(), view, read };
    let options = Options { max_spans: arguments.max_spans, weight: arguments.weight };
    let write = || {
        let _bar = format.replays().then(|| progress::show("writing", files, readings));
        jtrace_export::export(&runs, format, &options, &destination)
    };
    // A pipe has no unfinished file to remove, and a signal must end a write that it blocks.
    let remarks = if destination.is_special() { write() } else { progress::until_signal(write) }?;
    remarks.into_iter().for_each(crate::say);
    if arguments.output.is_none() {
        crate::say(format!("wrote {}", destination.path.display()));
    }
    Ok(())
}
