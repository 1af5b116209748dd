//! Saved runs as one HTML page, and in the formats of other tools. docs/exports.md is the contract.
//!
//! A name may come after its first use, so each export starts from the summaries of a first reading. Those
//! that list every call then stream a second reading, and hold only names in memory.

mod folded;
mod html;
#[cfg(feature = "tables")]
mod parquet;
mod perfetto;
mod pprof;
mod runs;
#[cfg(feature = "tables")]
mod sqlite;
mod thinning;

pub use folded::Weight;
pub use jtrace_output::Destination;
pub use runs::Runs;
pub use thinning::Durations;

use std::path::Path;
use thinning::LockWaits;

/// How many single waits a timeline can lead to their wakers, for all runs together.
const MAX_WAKEUPS: usize = 200_000;

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Format {
    Html,
    Perfetto,
    Sqlite,
    Pprof,
    Folded,
    Parquet,
}

impl Format {
    pub const ALL: [Self; 6] =
        [Self::Html, Self::Perfetto, Self::Sqlite, Self::Pprof, Self::Folded, Self::Parquet];

    pub fn name(self) -> &'static str {
        match self {
            Self::Html => "html",
            Self::Perfetto => "perfetto",
            Self::Sqlite => "sqlite",
            Self::Pprof => "pprof",
            Self::Folded => "folded",
            Self::Parquet => "parquet",
        }
    }

    /// The extensions of its files, with the usual one first.
    fn endings(self) -> &'static [&'static str] {
        match self {
            Self::Html => &["html", "htm"],
            Self::Perfetto => &["pftrace", "perfetto", "perfetto-trace"],
            Self::Sqlite => &["sqlite", "sqlite3", "db"],
            Self::Pprof => &["pprof", "pb.gz", "pprof.gz"],
            Self::Folded => &["folded", "collapsed"],
            Self::Parquet => &["parquet"],
        }
    }

    pub fn ending(self) -> &'static str {
        self.endings()[0]
    }

    pub fn guess(path: &Path) -> Option<Self> {
        let name = path.file_name()?.to_string_lossy().to_lowercase();
        Self::ALL
            .into_iter()
            .find(|format| format.endings().iter().any(|ending| name.ends_with(&format!(".{ending}"))))
    }

    /// Whether it needs a second reading of the files.
    pub fn replays(self) -> bool {
        !matches!(self, Self::Pprof | Self::Folded)
    }

    /// What to give `Summary::keep_journal` for each of so many runs. `None` if the format draws no single waits.
    pub fn journal_size(self, runs: usize) -> Option<usize> {
        matches!(self, Self::Html | Self::Perfetto).then(|| MAX_WAKEUPS.div_ceil(runs.max(1)))
    }

    /// Fails at once where a long export would fail at its end.
    pub fn check(self, destination: &Destination) -> anyhow::Result<()> {
        anyhow::ensure!(
            cfg!(feature = "tables") || !matches!(self, Self::Sqlite | Self::Parquet),
            "this jtrace was built without SQLite and Parquet; build it without --no-default-features, or \
             copy the run to a machine that has them"
        );
        match self {
            Self::Parquet => destination.check_folder(),
            Self::Sqlite => destination.stage().map(drop),
            _ => destination.check_stream(),
        }
    }
}

/// What the user asked to export. The page states it, and builds commands for `jtrace stats` on it.
#[derive(Default)]
pub struct Origin {
    /// Each run's file, without its folder.
    pub files: Vec<String>,
    /// The options that left something out, each with its value.
    pub filters: Vec<(&'static str, String)>,
}

pub struct Options {
    /// How many spans a timeline may hold. `None` is the format's own limit.
    pub max_spans: Option<u64>,
    pub weight: Weight,
    pub origin: Origin,
}

/// Returns a sentence for the user on each thing that is missing from the export.
pub fn export(
    runs: &Runs,
    format: Format,
    options: &Options,
    destination: &Destination,
) -> anyhow::Result<Vec<String>> {
    format.check(destination)?;
    let counts_bytes = format == Format::Folded && options.weight.is_bytes();
    anyhow::ensure!(
        !counts_bytes || runs.summaries.iter().any(|run| run.definitions.run.has_allocations),
        "the run has no allocations to count; record it with --trace memory"
    );
    let thinning =
        |usual, lock_waits| runs.durations.thinning(options.max_spans.unwrap_or(usual), lock_waits);
    let mut remarks = match format {
        Format::Html => destination.stream(|out| {
            html::write(runs, &options.origin, thinning(html::MAX_SPANS, LockWaits::AreDetails), out)
        })?,
        Format::Perfetto => destination
            .stream(|out| perfetto::write(runs, thinning(perfetto::MAX_SPANS, LockWaits::AreSpans), out))?,
        Format::Pprof => destination.stream(|out| pprof::write(runs, out)).map(|()| Vec::new())?,
        Format::Folded => Vec::from_iter(destination.stream(|out| folded::write(runs, options.weight, out))?),
        #[cfg(feature = "tables")]
        Format::Sqlite => sqlite::write(runs, destination).map(|()| Vec::new())?,
        #[cfg(feature = "tables")]
        Format::Parquet => parquet::write(runs, destination).map(|()| Vec::new())?,
        #[cfg(not(feature = "tables"))]
        Format::Sqlite | Format::Parquet => unreachable!("the check refuses these"),
    };
    if format.replays() {
        remarks.extend(runs.lack_of_events());
    } else if !counts_bytes {
        remarks.extend(runs.lack_of_samples());
    }
    remarks.extend(runs.caps_reached());
    Ok(remarks)
}
