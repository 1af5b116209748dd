//! The first screen. It fits the terminal, and what matters most comes last, next to the prompt.

mod advice;
mod footer;
mod hang;
mod hot_functions;
mod memory;
mod notes;
mod open_calls;
mod section;
mod threads;

use crate::reports::{allocator, calls, cuda, functions, nvtx, ranks, wall};
use crate::summary::Summary;
use crate::times::Times;
use crate::view::View;
pub use advice::{all_findings, preamble};
pub use footer::last_lines;
pub use hang::{Hang, find_hang, thread_stacks};
use section::Section;

/// With less than this to go by, samples say nothing.
const LEAST_SAMPLED_NS: u64 = 10_000_000;
/// With the blank line before it, and the one that says where the run was saved, this makes 50.
const MOST_LINES: usize = 48;
const MOST_LINES_OF_ADVICE: usize = 22;

fn width_of(view: &View) -> usize {
    const USUAL: usize = 80;
    view.columns.filter(|columns| *columns != 0).map_or(USUAL, |columns| columns.clamp(60, 160))
}

pub fn first_screen(runs: &[Summary], view: &View) -> String {
    let width = width_of(view);
    let function_rows = wall::function_rows(runs, view);
    let sampled: Times = function_rows.iter().map(|row| row.own).sum();
    let has_samples = sampled.total() >= LEAST_SAMPLED_NS;
    // Each table has a number of rows to start with, and a weight by which it keeps them.
    let table = |report, rows, weight| {
        Section::of_report(report, runs, view, rows, width).map(|section| Section { weight, ..section })
    };
    let tables = [
        table(&calls::OSRT_SUM, if has_samples { 12 } else { 30 }, 4),
        table(&calls::MPI_SUM, 8, 4),
        table(&allocator::MALLOC_SUM, 8, 6),
        table(&allocator::MALLOC_CALLERS, 8, 6),
        table(&functions::FUNC_SUM, 15, 15),
        table(&nvtx::NVTX_SUM, 8, 6),
        table(&cuda::API_SUM, 6, 4),
        table(&cuda::KERNEL_SUM_IN_BRIEF, 8, 8),
        table(&cuda::MEMORY_TIME_SUM, 4, 3),
        table(&ranks::RANK_SUM, 8, 8).filter(|_| runs.len() > 1),
    ];
    let mut sections = Vec::from_iter(tables.into_iter().flatten());
    if has_samples {
        sections.extend(hot_functions::functions(runs, function_rows, sampled.busy() - sampled.spin, width));
        sections.extend(threads::threads(runs, width));
    }
    sections.extend(memory::holders(runs, view, width));
    sections.extend(open_calls::where_threads_stood(runs, view, width));
    let last_lines = footer::fitted(runs, width);
    let for_tables = 6 * sections.len().saturating_sub(2).max(1);
    let for_advice = MOST_LINES.saturating_sub(last_lines.len() + for_tables).clamp(7, MOST_LINES_OF_ADVICE);
    let advice = advice::what_to_fix(runs, view, for_advice);
    section::fit(&mut sections, MOST_LINES.saturating_sub(last_lines.len() + advice.len() + 1));
    let blocks =
        sections.iter().map(Section::lines).chain([advice, last_lines]).filter(|lines| !lines.is_empty());
    Vec::from_iter(blocks.map(|lines| lines.join("\n") + "\n")).join("\n")
}
