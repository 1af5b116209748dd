//! `module_sum`: time by program and library, and how well each is named.

use crate::definitions::Module;
use crate::profile;
use crate::report::Report;
use crate::summary::Summary;
use crate::table::{Columns, Table};
use crate::tally::grow;
use crate::view::View;
use jtrace_trace::{Build, Naming};
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::slice::from_ref;

pub const MODULE_SUM: Report = Report::new("module_sum", "Time by Module", |runs, view| {
    let columns = Columns::<ModuleRow>::new()
        .with("module", "Module", |row| &*row.module.name)
        .with("self_ns", "Self (ns)", |row| row.self_ns)
        .with("unnamed_ns", "Unnamed (ns)", |row| row.unnamed_ns)
        .with("names", "Names", |row| row.module.build.as_ref().map(source_of_names))
        .with("build_id", "Build id", |row| row.build_id())
        .with("path", "Path", |row| &*row.module.path);
    Table::new(columns, rows(runs, view)).with_text_last()
});

fn source_of_names(build: &Build) -> &'static str {
    match build.naming() {
        Naming::Stripped => "stripped",
        Naming::Symbols => "symbols",
        Naming::Lines => "lines",
    }
}

pub struct ModuleRow<'run> {
    pub(crate) module: &'run Module,
    /// CPU and wait time in its own functions, without idle time.
    pub self_ns: u64,
    /// The part of that in functions that have only an address.
    pub unnamed_ns: u64,
}

impl ModuleRow<'_> {
    pub fn build_id(&self) -> Option<String> {
        self.module.build.as_ref().filter(|build| !build.id.is_empty()).map(|build| hex::encode(&build.id))
    }
}

/// The busiest first.
pub fn rows<'run>(runs: &'run [Summary], view: &View) -> Vec<ModuleRow<'run>> {
    let mut rows = BTreeMap::new();
    for run in runs {
        let mut times = BTreeMap::<&str, (u64, u64)>::new();
        for slice in profile::slices(from_ref(run), view) {
            for place in &slice.path.places {
                times.entry(place.name.module).or_default();
            }
            let name = slice.path.innermost().name;
            let (self_ns, unnamed_ns) = times.entry(name.module).or_default();
            grow(self_ns, slice.times.busy());
            grow(unnamed_ns, if name.is_address() { slice.times.busy() } else { 0 });
        }
        for module in run.definitions.locations.modules().iter().filter(|module| !module.name.is_empty()) {
            let Some((self_ns, unnamed_ns)) = times.remove(&*module.name) else { continue };
            let key = (&module.name, module.build.as_ref().map(|build| &build.id));
            let row = rows.entry(key).or_insert(ModuleRow { module, self_ns: 0, unnamed_ns: 0 });
            grow(&mut row.self_ns, self_ns);
            grow(&mut row.unnamed_ns, unnamed_ns);
        }
    }
    let mut rows = Vec::from_iter(rows.into_values());
    rows.sort_by_key(|row| Reverse(row.self_ns));
    rows
}
