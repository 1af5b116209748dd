//! `file_sum`: calls, bytes and time by file.

use crate::profile::Tally;
use crate::stacks::Place;
use crate::summary::FileSum;
use crate::table::Table;
use crate::{Report, Summary, View};
use jtrace_trace::Transfer;
use rustc_hash::FxHashMap;
use std::cmp::Reverse;

pub const FILE_SUM: Report = Report::new("file_sum", "Files", |runs, view| {
    #[derive(Default)]
    struct Row<'run> {
        all: FileSum,
        read_bytes: u64,
        written_bytes: u64,
        callers: Tally<&'run str>,
    }
    let mut rows = FxHashMap::<&str, Row>::default();
    for usage in usages(runs, view) {
        let row = rows.entry(usage.file).or_default();
        row.all.merge(&usage.sum);
        row.callers.add(usage.caller.name.function, usage.sum.ns);
        match usage.transfer {
            Transfer::Reads => row.read_bytes = row.read_bytes.saturating_add(usage.sum.results),
            Transfer::Writes => row.written_bytes = row.written_bytes.saturating_add(usage.sum.results),
            Transfer::None => {}
        }
    }
    let mut rows: Vec<_> = rows.into_iter().collect();
    rows.sort_by_key(|(name, row)| (Reverse(row.all.ns), *name));
    let columns = [
        ("name", "Name"),
        ("calls", "Calls"),
        ("errors", "Errors"),
        ("read_bytes", "Read (B)"),
        ("written_bytes", "Written (B)"),
        ("total_ns", "Total (ns)"),
        ("caller", "Caller"),
    ];
    let cells = |(name, row): (&str, Row)| {
        let numbers =
            [row.all.calls, row.all.errors, row.read_bytes, row.written_bytes, row.all.ns].map(Into::into);
        [name.into()].into_iter().chain(numbers).chain([row.callers.top().into()]).collect()
    };
    Table::new(&columns, rows.into_iter().map(cells)).with_text_last()
});

/// One function's calls on one file, from one stack.
pub struct Usage<'run> {
    pub file: &'run str,
    pub caller: Place<'run>,
    pub function: &'run str,
    pub transfer: Transfer,
    pub sum: FileSum,
}

pub fn usages<'run>(runs: &'run [Summary], view: &View) -> Vec<Usage<'run>> {
    let mut usages = Vec::new();
    for Summary { definitions: run, files, .. } in runs {
        let (mut callers, mut sorted) = (FxHashMap::default(), Vec::from_iter(files));
        sorted.sort_unstable_by_key(|(key, _)| (key.file, key.caller, key.function));
        usages.extend(sorted.into_iter().filter_map(|(key, sum)| {
            let leaf = || {
                Some(run.path(key.caller, 0, view)).filter(|path| view.keeps(path)).map(|path| path.leaf())
            };
            let caller = (*callers.entry(key.caller).or_insert_with(leaf))?;
            let transfer =
                run.functions.get(&key.function).map_or(Transfer::None, |function| function.transfer());
            Some(Usage {
                file: run.text(key.file),
                caller,
                function: run.function_name(key.function),
                transfer,
                sum: *sum,
            })
        }));
    }
    usages
}
