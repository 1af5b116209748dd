//! What every report has: a name, a title and a way to make its table.

use crate::summary::Summary;
use crate::table::Table;
use crate::view::View;

/// Several runs are merged.
pub type MakeTable = for<'run> fn(&'run [Summary], &View) -> Table<'run>;

#[derive(Debug)]
pub struct Report {
    pub name: &'static str,
    pub title: &'static str,
    pub table: MakeTable,
    /// For a report that reads better as something other than aligned columns.
    pub text: Option<fn(&[Summary], &View) -> String>,
    /// Part of the JSON when no report is named.
    pub usual: bool,
}

impl Report {
    pub const fn new(name: &'static str, title: &'static str, table: MakeTable) -> Self {
        Self { name, title, table, text: None, usual: true }
    }

    pub fn heading(&self) -> String {
        format!("{} ({})", self.title, self.name)
    }
}

impl Summary {
    /// Also keeps what a report with a row for each kernel or CUDA call needs, if one is asked for.
    pub fn for_reports(reports: &[&Report]) -> Self {
        let is_asked = |name| reports.iter().any(|report| report.name == name);
        let mut summary = Self::default();
        summary.gpu.trace = is_asked("cuda_gpu_trace").then(Vec::new);
        summary.gpu.api_trace = is_asked("cuda_api_trace").then(Vec::new);
        summary
    }
}
