//! The options that choose a part of a saved run, for `stats`, `export` and `diff`.

use crate::values::{self, Patterns};
use anyhow::ensure;
use clap::Args;
use jtrace_report::Selection;
use std::time::Duration;

/// Which part of a saved run to look at.
#[derive(Args)]
pub struct FilterOptions {
    /// Only processes with this pid, program name or command line
    #[arg(long, value_name = "GLOB", value_parser = values::patterns)]
    process: Vec<Patterns>,
    /// Only threads with this tid or name
    #[arg(long, value_name = "GLOB", value_parser = values::patterns)]
    thread: Vec<Patterns>,
    /// Only from this long after the start, such as 5 or 500ms
    #[arg(long, value_name = "TIME", value_parser = values::duration)]
    from: Option<Duration>,
    /// Only until this long after the start
    #[arg(long, value_name = "TIME", value_parser = values::duration)]
    to: Option<Duration>,
}

impl FilterOptions {
    /// Each option with its value, as `jtrace stats` would take it again.
    pub fn as_typed(&self) -> Vec<(&'static str, String)> {
        let seconds = |time: Duration| time.as_secs_f64().to_string();
        let mut options = values::as_typed("--process", &self.process);
        options.extend(values::as_typed("--thread", &self.thread));
        options.extend(self.from.map(|time| ("--from", seconds(time))));
        options.extend(self.to.map(|time| ("--to", seconds(time))));
        options
    }

    pub fn selection(&self) -> anyhow::Result<Selection> {
        let ns = |time: Duration| time.as_nanos() as u64;
        let time = self.from.map_or(0, ns)..self.to.map_or(u64::MAX, ns);
        ensure!(!time.is_empty(), "--to must be later than --from");
        Ok(Selection {
            processes: values::glob_set(&self.process)?,
            threads: values::glob_set(&self.thread)?,
            time,
        })
    }
}
