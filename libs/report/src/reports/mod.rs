//! The reports. To add one, write its file and list it in [`REPORTS`].

pub mod allocator;
pub mod calls;
pub mod cuda;
pub mod cuda_traces;
pub mod files;
pub mod findings;
pub mod functions;
pub mod locks;
pub mod nvtx;
pub mod ranks;
pub mod run_info;
pub mod slow_calls;
pub mod threads;
pub mod tree;
pub mod wall;

use crate::{Summary, Table};
pub(crate) use calls::OSRT_SUM;

pub const REPORTS: &[&Report] = &[
    &OSRT_SUM,
    &functions::FUNC_SUM,
    &functions::FUNC_GRAPH,
    &slow_calls::FUNC_SLOW,
    &allocator::MALLOC_SUM,
    &allocator::MALLOC_CALLERS,
    &calls::MPI_SUM,
    &ranks::RANK_SUM,
    &wall::WALL_SUM,
    &wall::LINE_SUM,
    &tree::CALL_TREE,
    &tree::CALLERS,
    &threads::THREAD_SUM,
    &threads::UNFINISHED,
    &locks::LOCK_SUM,
    &files::FILE_SUM,
    &nvtx::NVTX_SUM,
    &cuda::API_SUM,
    &cuda::KERNEL_SUM,
    &cuda::MEMORY_TIME_SUM,
    &cuda::MEMORY_SIZE_SUM,
    &cuda_traces::GPU_TRACE,
    &cuda_traces::API_TRACE,
    &findings::FINDINGS,
    &run_info::RUN_INFO,
];

/// Several runs are merged.
pub type Make<Output> = fn(&[Summary], &View) -> Output;

#[derive(Debug)]
pub struct Report {
    pub name: &'static str,
    pub title: &'static str,
    pub table: Make<Table>,
    /// For a report that reads better as something other than aligned columns.
    pub text: Option<Make<String>>,
    /// Part of the JSON when no report is named.
    pub usual: bool,
}

impl Report {
    pub const fn new(name: &'static str, title: &'static str, table: Make<Table>) -> Self {
        Self { name, title, table, text: None, usual: true }
    }

    pub fn heading(&self) -> String {
        format!("{} ({})", self.title, self.name)
    }
}

/// How to show stacks.
#[derive(Default)]
pub struct View {
    /// Keeps the frames of libc and the standard library.
    pub runtime_frames: bool,
    /// The functions that `callers` and `line_sum` are about.
    pub focus: Option<globset::GlobSet>,
}
