//! `file_sum`: calls, bytes and time by file.

use crate::caps::OTHER_FILES;
use crate::report::Report;
use crate::stacks::Place;
use crate::summary::Summary;
use crate::summary::files::FileSum;
use crate::table::{Columns, Table};
use crate::tally::{Tally, grow};
use crate::view::View;
use jtrace_trace::Transfer;
use rustc_hash::FxHashMap;
use std::cmp::Reverse;

/// Many files are used from the same few stacks, so this many stacks' callers are remembered.
const CALLERS_REMEMBERED: usize = 4096;

pub const FILE_SUM: Report = Report::new("file_sum", "Files", |runs, view| {
    let columns = Columns::<FileRow>::new()
        .with("name", "Name", |row| row.name)
        .with("calls", "Calls", |row| row.calls)
        .with("errors", "Errors", |row| row.errors)
        .with("read_bytes", "Read (B)", |row| row.read_bytes)
        .with("written_bytes", "Written (B)", |row| row.written_bytes)
        .with("total_ns", "Total (ns)", |row| row.total_ns)
        .with("caller", "Caller", |row| row.caller);
    Table::new(columns, rows(runs, view)).with_text_last()
});

#[derive(Default)]
pub struct FileRow<'run> {
    pub name: &'run str,
    pub calls: u64,
    pub errors: u64,
    pub read_bytes: u64,
    pub written_bytes: u64,
    pub total_ns: u64,
    /// The function with the most time.
    pub caller: &'run str,
}

/// The largest total first.
pub fn rows<'run>(runs: &'run [Summary], view: &View) -> Vec<FileRow<'run>> {
    let mut usages = usages_at(runs, positions_by_file(runs), view).peekable();
    let mut rows = Vec::new();
    while let Some(name) = usages.peek().map(|usage| usage.file) {
        let mut row = FileRow { name, ..FileRow::default() };
        let mut callers = Tally::default();
        while let Some(Usage { caller, transfer, sum, .. }) = usages.next_if(|usage| usage.file == name) {
            grow(&mut row.calls, sum.calls);
            grow(&mut row.errors, sum.errors);
            grow(&mut row.total_ns, sum.ns);
            match transfer {
                Transfer::Reads => grow(&mut row.read_bytes, sum.results),
                Transfer::Writes => grow(&mut row.written_bytes, sum.results),
                Transfer::None => {}
            }
            callers.add(caller.name.function, sum.ns);
        }
        rows.push(FileRow { caller: callers.top().unwrap_or_default(), ..row });
    }
    rows.sort_unstable_by_key(|row| (Reverse(row.total_ns), row.name));
    rows
}

/// One function's calls on one file, from one stack. Rows are sums of these.
pub struct Usage<'run> {
    pub file: &'run str,
    pub caller: Place<'run>,
    pub function: &'run str,
    pub transfer: Transfer,
    /// These calls copied from the file. They have a second usage, for the file that they wrote.
    pub is_copy_source: bool,
    pub sum: FileSum,
}

/// Which sum of which run.
#[derive(Clone, Copy)]
struct Position {
    run: u32,
    sum: u32,
}

fn positions(runs: &[Summary]) -> impl Iterator<Item = Position> {
    let in_run = |(summary, run): (&Summary, u32)| {
        (0..summary.files.sums.len() as u32).map(move |sum| Position { run, sum })
    };
    runs.iter().zip(0..).flat_map(in_run)
}

fn positions_by_file(runs: &[Summary]) -> Vec<Position> {
    let mut positions = Vec::from_iter(positions(runs));
    positions.sort_unstable_by_key(|position| {
        let summary = &runs[position.run as usize];
        let (key, _) = summary.files.sums.at(position.sum as usize);
        summary.definitions.text_or(key.file, OTHER_FILES)
    });
    positions
}

pub fn usages<'run>(runs: &'run [Summary], view: &View) -> impl Iterator<Item = Usage<'run>> {
    usages_at(runs, positions(runs), view)
}

fn usages_at<'run>(
    runs: &'run [Summary],
    positions: impl IntoIterator<Item = Position>,
    view: &View,
) -> impl Iterator<Item = Usage<'run>> {
    let mut callers = FxHashMap::default();
    positions.into_iter().filter_map(move |position| {
        let summary = &runs[position.run as usize];
        let run = &summary.definitions;
        let (key, sum) = summary.files.sums.at(position.sum as usize);
        if callers.len() == CALLERS_REMEMBERED {
            callers.clear();
        }
        let caller = *callers.entry((position.run, key.caller)).or_insert_with(|| {
            let path = run.path(key.caller, 0, view);
            view.keeps(&path).then(|| path.leaf())
        });
        Some(Usage {
            file: run.text_or(key.file, OTHER_FILES),
            caller: caller?,
            function: run.function_name(key.function),
            transfer: run.functions.get(&key.function).map_or(Transfer::None, |function| function.transfer()),
            is_copy_source: !summary.has_calls(key.function),
            sum: *sum,
        })
    })
}
