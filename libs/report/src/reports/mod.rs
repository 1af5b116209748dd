//! The reports. To add one, write a file with its row, the function that gives its rows and its columns, and
//! list it in [`REPORTS`].

pub mod allocator;
pub mod calls;
pub mod causes;
pub mod critical_path;
pub mod cuda;
pub mod cuda_traces;
pub mod files;
pub mod findings;
pub mod functions;
pub mod imports;
pub mod locks;
pub mod loops;
pub mod memory;
pub mod modules;
pub mod nvtx;
pub mod ranks;
pub mod run_info;
pub mod slow_calls;
pub mod source;
pub mod threads;
pub(crate) mod timed;
pub mod tree;
pub mod unfinished;
pub mod wakes;
pub mod wall;

use crate::report::Report;

pub const REPORTS: &[&Report] = &[
    &calls::OSRT_SUM,
    &functions::FUNC_SUM,
    &functions::FUNC_GRAPH,
    &slow_calls::FUNC_SLOW,
    &allocator::MALLOC_SUM,
    &allocator::MALLOC_CALLERS,
    &memory::MEMORY_SUM,
    &memory::RESIDENT_SUM,
    &calls::MPI_SUM,
    &ranks::RANK_SUM,
    &wall::WALL_SUM,
    &wall::LINE_SUM,
    &source::SOURCE,
    &modules::MODULE_SUM,
    &imports::IMPORT_SUM,
    &tree::CALL_TREE,
    &tree::CALLERS,
    &threads::THREAD_SUM,
    &unfinished::UNFINISHED,
    &unfinished::THREAD_STACKS,
    &locks::LOCK_SUM,
    &wakes::WAKE_SUM,
    &critical_path::CRITICAL_PATH,
    &loops::LOOP_SUM,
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
