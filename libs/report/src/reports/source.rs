//! `source`: the text of the functions in focus, or else of the hottest, with each line's time.

use super::wall::{self, WallRow};
use crate::missing_names;
use crate::report::Report;
use crate::source_files::{NotRead, SourceFile, SourceFiles};
use crate::stacks::{Name, Place};
use crate::summary::Summary;
use crate::table::{Columns, Table};
use crate::tally::total;
use crate::text::{duration, percent, printable};
use crate::times::{TimeSplit, Times};
use crate::view::View;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

/// Without `--focus`, so many functions are shown, if they have this share of the time, in percent.
const MOST_FUNCTIONS: usize = 5;
const LEAST_SHARE: f64 = 5.0;
/// Lines around one that has time.
const CONTEXT: u32 = 4;
const TAB: &str = "    ";

pub const SOURCE: Report = Report {
    usual: false,
    text: Some(as_text),
    ..Report::new("source", "Source", |runs, view| {
        let names = Columns::<LineRow>::new()
            .with("name", "Name", |row| row.place.name.function)
            .with("module", "Module", |row| row.place.name.module)
            .with("source", "Source", |row| row.place.source());
        let columns = wall::with_time_columns(names, |row| TimeSplit::new(&row.all, &row.own))
            .with("text", "Text", |row| row.text.clone())
            .with("share_pct", "Share (%)", |row| row.share)
            .with("warning", "Warning", |row| row.warning.clone());
        let rows = listings(runs, view).into_iter().flat_map(|listing| listing.rows);
        Table::new(columns, rows.collect()).with_text_last()
    })
};

pub struct LineRow<'run> {
    pub place: Place<'run>,
    pub all: Times,
    pub own: Times,
    /// Of its function's time, with callees.
    pub share: f64,
    pub text: Option<String>,
    warning: Option<String>,
}

/// The lines of one function in one file.
pub struct Listing<'run> {
    pub name: Name<'run>,
    pub file: &'run str,
    function_ns: u64,
    pub warning: Option<String>,
    pub rows: Vec<LineRow<'run>>,
}

pub fn chosen_functions<'run>(runs: &'run [Summary], view: &View) -> Vec<WallRow<'run>> {
    let mut rows = wall::function_rows(runs, view);
    if view.focus.is_some() {
        rows.retain(|row| view.is_focus(row.place.name.function));
        return rows;
    }
    let all_ns = total(rows.iter().map(|row| row.own.busy()));
    rows.retain(|row| !row.place.is_made_up() && percent(row.own.busy(), all_ns) >= LEAST_SHARE);
    rows.sort_by_key(|row| Reverse(row.own.busy()));
    rows.truncate(MOST_FUNCTIONS);
    rows
}

fn listings<'run>(runs: &'run [Summary], view: &View) -> Vec<Listing<'run>> {
    listings_of(&chosen_functions(runs, view), runs, view)
}

pub fn listings_of<'run>(
    functions: &[WallRow<'run>],
    runs: &'run [Summary],
    view: &View,
) -> Vec<Listing<'run>> {
    let mut lines = BTreeMap::from_iter(
        functions.iter().map(|row| (row.place.name, BTreeMap::<&str, Vec<WallRow>>::new())),
    );
    for row in wall::all_line_rows(runs, view) {
        if let Some(by_file) = lines.get_mut(&row.place.name) {
            by_file.entry(row.place.file).or_default().push(row);
        }
    }
    let files = SourceFiles::new(lines.values().flat_map(BTreeMap::keys).copied(), view);
    let mut listings = Vec::new();
    for function in functions {
        let name = function.place.name;
        for (file, timed) in lines.remove(&name).unwrap_or_default() {
            let source = files.read(file);
            let warning = warning(runs, name, file, &source);
            let function_ns = function.all.total();
            let mut rows = rows_around(&timed, source.as_ref().ok(), function_ns);
            rows.iter_mut().for_each(|row| row.warning.clone_from(&warning));
            listings.push(Listing { name, file, function_ns, warning, rows });
        }
    }
    listings
}

fn rows_around<'run>(
    timed: &[WallRow<'run>],
    source: Option<&SourceFile>,
    function_ns: u64,
) -> Vec<LineRow<'run>> {
    let by_line = BTreeMap::from_iter(timed.iter().map(|row| (row.place.line, row)));
    let text_of = |line: u32| source?.lines.get((line as usize).checked_sub(1)?);
    let near = by_line
        .keys()
        .filter(|line| **line != 0)
        .flat_map(|line| line.saturating_sub(CONTEXT)..=line.saturating_add(CONTEXT));
    let shown =
        BTreeSet::from_iter(near.filter(|line| text_of(*line).is_some()).chain(by_line.keys().copied()));
    let row = |line| {
        let (all, own) = by_line.get(&line).map(|row| (row.all, row.own)).unwrap_or_default();
        let share = percent(all.total(), function_ns);
        LineRow {
            place: Place { line, ..timed[0].place },
            all,
            own,
            share,
            text: text_of(line).cloned(),
            warning: None,
        }
    };
    shown.into_iter().map(row).collect()
}

fn warning(runs: &[Summary], name: Name, file: &str, source: &Result<SourceFile, NotRead>) -> Option<String> {
    let (run, module) =
        runs.iter().find_map(|run| Some((&run.definitions.run, run.definitions.module(name.module)?)))?;
    let built_unix_s =
        module.build.as_ref().map_or(run.started_unix_ns / 1_000_000_000, |build| build.modified_unix_s);
    if file.is_empty() {
        return Some(match module.build {
            Some(_) => missing_names::how_to_get_lines(module),
            None => "Its source is not known.".into(),
        });
    }
    match source {
        Err(NotRead::NotFound) => Some("The file was not found. Name its folder with --source-dir.".into()),
        Err(NotRead::Ambiguous(first, second)) => Some(format!(
            "It may be {} or {}. Name a narrower --source-dir.",
            first.display(),
            second.display()
        )),
        Ok(source) if source.modified_unix_s > built_unix_s => {
            Some(format!("{} is newer than the program, so its lines may have moved.", source.path.display()))
        }
        Ok(_) => None,
    }
}

fn as_text(runs: &[Summary], view: &View) -> String {
    let blocks = Vec::from_iter(listings(runs, view).iter().map(Listing::as_text));
    if blocks.is_empty() {
        "No function has enough samples. Choose one with --focus.\n".into()
    } else {
        blocks.join("\n")
    }
}

impl Listing<'_> {
    fn as_text(&self) -> String {
        let place = if self.file.is_empty() { self.name.module } else { self.file };
        let mut lines =
            vec![format!("{}, {} with callees, in {place}", self.name.function, duration(self.function_ns))];
        lines.extend(self.warning.clone());
        if !self.file.is_empty() {
            lines.push(format!("{:>6} {:>9} {:>6}", "share", "self", "line"));
            for (index, stretch) in self.rows.chunk_by(|a, b| a.place.line + 1 == b.place.line).enumerate() {
                if index != 0 {
                    lines.push(format!("{:>23}", "..."));
                }
                lines.extend(stretch.iter().map(LineRow::as_text));
            }
        }
        lines.iter().map(|line| printable(line.trim_end()) + "\n").collect()
    }
}

impl LineRow<'_> {
    fn as_text(&self) -> String {
        let share = if self.all.total() == 0 { String::new() } else { format!("{:.1}%", self.share) };
        let own = if self.own.total() == 0 { String::new() } else { duration(self.own.total()) };
        let text = self.text.as_deref().unwrap_or(if self.place.line == 0 { "(no line)" } else { "" });
        format!("{share:>6} {own:>9} {:>6}  {}", self.place.line, text.replace('\t', TAB))
    }
}
