//! The first screen. What matters most comes last, next to the prompt.

mod sections;
mod verdict;

use crate::render::aligned;
use crate::reports::{OSRT_SUM, allocator, calls, cuda, findings, functions, nvtx, ranks};
use crate::{Report, Summary, View, profile};
pub use verdict::last_lines;

/// With less than this to go by, samples say nothing.
const LEAST_SAMPLED_NS: u64 = 10_000_000;

pub fn first_screen(runs: &[Summary], view: &View) -> String {
    let slices = profile::slices(runs, view);
    let has_samples =
        slices.iter().map(|slice| slice.times).sum::<crate::times::Times>().total() >= LEAST_SAMPLED_NS;
    let sampled = |section: &dyn Fn() -> Option<String>| has_samples.then(section).flatten();
    let sections = [
        top_rows(
            &OSRT_SUM,
            runs,
            view,
            if runs.iter().any(|run| !run.gpu.work.is_empty()) {
                4
            } else if has_samples {
                12
            } else {
                30
            },
        ),
        top_rows(&calls::MPI_SUM, runs, view, 8),
        top_rows(&allocator::MALLOC_SUM, runs, view, 8),
        top_rows(&allocator::MALLOC_CALLERS, runs, view, 8),
        top_rows(&functions::FUNC_SUM, runs, view, 15),
        top_rows(&nvtx::NVTX_SUM, runs, view, 8),
        top_rows(&cuda::API_SUM, runs, view, 6),
        top_rows(&cuda::KERNEL_SUM, runs, view, 8),
        top_rows(&cuda::MEMORY_TIME_SUM, runs, view, 4),
        top_rows(&ranks::RANK_SUM, runs, view, 8).filter(|_| runs.len() > 1),
        sampled(&|| sections::threads(runs)),
        sampled(&|| sections::functions(&slices)),
        sections::last_stands(runs, view),
        findings::numbered(&findings::findings(runs, view)).map(|list| format!("Findings\n{list}")),
        Some(last_lines(runs)),
    ];
    sections.into_iter().flatten().collect::<Vec<_>>().join("\n")
}

fn top_rows(report: &Report, runs: &[Summary], view: &View, limit: usize) -> Option<String> {
    let table = Some((report.table)(runs, view)).filter(|table| !table.rows.is_empty())?;
    let mut text = format!("{}\n\n{}", report.heading(), aligned(&table, limit));
    if let Some(more @ 1..) = table.rows.len().checked_sub(limit) {
        text += &format!(" {more} more: --report {} shows all.\n", report.name);
    }
    Some(text)
}
