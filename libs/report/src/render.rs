//! Prints the reports that were asked for, or the usual ones.

use crate::formats::{Format, write_aligned, write_csv, write_json};
use crate::report::Report;
use crate::reports::{REPORTS, calls::OSRT_SUM};
use crate::screen;
use crate::summary::Summary;
use crate::view::View;
use anyhow::ensure;
use std::collections::BTreeSet;
use std::io::{self, Write};

impl Format {
    pub fn check(self, reports: &[&Report]) -> anyhow::Result<()> {
        ensure!(
            self != Self::Csv || reports.len() <= 1,
            "a CSV holds one report; name one, or use --format json"
        );
        Ok(())
    }
}

/// With no report named, a table is the first screen, CSV is `osrt_sum`, and JSON has the usual reports.
pub fn render(
    runs: &[Summary],
    asked: &[&Report],
    view: &View,
    format: Format,
    out: &mut dyn Write,
) -> io::Result<()> {
    let table = |report: &Report| (report.table)(runs, view);
    match (format, asked) {
        (Format::Table, []) => out.write_all(screen::first_screen(runs, view).as_bytes()),
        (Format::Table, _) => {
            for report in asked {
                writeln!(out, "{}\n", report.heading())?;
                match report.text {
                    Some(text) => out.write_all(text(runs, view).as_bytes())?,
                    None => write_aligned(&table(report), out)?,
                }
                writeln!(out)?;
            }
            out.write_all(screen::last_lines(runs).as_bytes())
        }
        (Format::Csv, _) => write_csv(&table(asked.first().unwrap_or(&&OSRT_SUM)), out),
        (Format::Json, _) => {
            let usual = Vec::from_iter(REPORTS.iter().copied().filter(|report| report.usual));
            let reports = if asked.is_empty() { &usual } else { asked };
            let mut names = BTreeSet::new();
            let distinct = reports.iter().filter(|report| names.insert(report.name));
            write_json(distinct.map(|report| (report.name, table(report))), out)
        }
    }
}
