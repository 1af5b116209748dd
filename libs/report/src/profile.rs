//! The samples of some runs, with names: what every report on time and stacks starts from.
//!
//! A path takes far more memory than a stack's id, so each is made when it is read and none is kept.

use crate::stacks::{Path, Place, mpi_name};
use crate::summary::Summary;
use crate::tally::grow;
use crate::times::Times;
use crate::view::View;
use crate::wait_kinds::WaitKinds;
use jtrace_trace::Wait;
use rustc_hash::FxHashMap;
use std::cmp::Reverse;

/// Samples in one stack. Several slices may have the same path.
pub struct Slice<'run> {
    pub path: Path<'run>,
    /// The ids that `path` was made from.
    pub stack: u32,
    pub function: u32,
    /// The kind of traced call that this is time in, or `None` for time outside calls.
    pub call: Option<Wait>,
    pub times: Times,
    pub samples: u64,
    /// No stack was taken for these samples.
    pub is_borrowed: bool,
}

fn slice_at<'run>(run: &'run Summary, index: u32, kinds: &WaitKinds, view: &View) -> Slice<'run> {
    let (key, sum) = run.samples.sums.at(index as usize);
    Slice {
        path: run.definitions.path(key.stack, key.function, view),
        stack: key.stack,
        function: key.function,
        call: (key.function != 0).then_some(key.wait()),
        times: kinds.times_of_sum(key, sum),
        samples: sum.count,
        is_borrowed: key.is_borrowed,
    }
}

/// The slices of each thread apart, with its id.
pub fn slices_by_thread<'run>(run: &'run Summary, view: &View) -> impl Iterator<Item = (u32, Slice<'run>)> {
    let kinds = WaitKinds::of(run);
    let threads = run.samples.sums.iter().map(|(key, _)| key.thread);
    let slices = threads.zip(0..).map(move |(thread, index)| (thread, slice_at(run, index, &kinds, view)));
    slices.filter(|(_, slice)| view.keeps(&slice.path))
}

/// Threads are added up, since a build has the same stacks in hundreds of processes and a path takes time to make.
pub fn slices<'run>(runs: &'run [Summary], view: &View) -> impl Iterator<Item = Slice<'run>> {
    runs.iter().flat_map(|run| slices_of_all_threads(run, view)).filter(|slice| view.keeps(&slice.path))
}

fn slices_of_all_threads<'run>(run: &'run Summary, view: &View) -> impl Iterator<Item = Slice<'run>> {
    let kinds = WaitKinds::of(run);
    let sums = &run.samples.sums;
    let key_at = |index: &u32| sums.at(*index as usize).0.without_thread();
    let mut indexes = Vec::from_iter(0..sums.len() as u32);
    indexes.sort_unstable_by_key(key_at);
    let mut indexes = indexes.into_iter().peekable();
    std::iter::from_fn(move || {
        let first = indexes.next()?;
        let mut slice = slice_at(run, first, &kinds, view);
        while let Some(index) = indexes.next_if(|index| key_at(index) == key_at(&first)) {
            let (key, sum) = sums.at(index as usize);
            slice.times += kinds.times_of_sum(key, sum);
            grow(&mut slice.samples, sum.count);
        }
        Some(slice)
    })
}

/// For a reader with room for only some. The order holds within each run.
pub fn longest_slices_first<'run>(runs: &'run [Summary], view: &View) -> impl Iterator<Item = Slice<'run>> {
    runs.iter().flat_map(move |run| {
        let sums = &run.samples.sums;
        let mut indexes = Vec::from_iter(0..sums.len() as u32);
        indexes.sort_unstable_by_key(|index| {
            let (_, sum) = sums.at(*index as usize);
            (Reverse(sum.cpu_ns.saturating_add(sum.wait_ns)), *index)
        });
        let kinds = WaitKinds::of(run);
        let slices = indexes.into_iter().map(move |index| slice_at(run, index, &kinds, view));
        slices.filter(|slice| view.keeps(&slice.path))
    })
}

/// One line's own time in one kind of call, over all the paths to it.
#[derive(Default)]
pub struct OwnTime<'run> {
    pub place: Place<'run>,
    /// The runtime function that the line was calling, if any.
    pub calling: Option<&'run str>,
    /// As in a [`Slice`].
    pub call: Option<Wait>,
    pub times: Times,
    pub samples: u64,
    /// Those of `samples` whose stack is their own.
    pub stacks_taken: u64,
}

impl<'run> OwnTime<'run> {
    pub fn mpi_call(&self) -> Option<&'run str> {
        self.calling.and_then(mpi_name)
    }

    /// The traced call that this is time in.
    pub fn traced_call(&self) -> Option<&'run str> {
        self.call.and(self.calling)
    }
}

/// In the order of their places.
pub fn own_times<'run>(runs: &'run [Summary], view: &View) -> Vec<OwnTime<'run>> {
    let mut rows = FxHashMap::default();
    for Slice { path, call, times, samples, is_borrowed, .. } in slices(runs, view) {
        let new_row = || OwnTime { place: path.leaf(), calling: path.calling, call, ..OwnTime::default() };
        let row = rows.entry((path.leaf(), path.calling, call)).or_insert_with(new_row);
        row.times += times;
        grow(&mut row.samples, samples);
        grow(&mut row.stacks_taken, if is_borrowed { 0 } else { samples });
    }
    let mut rows = Vec::from_iter(rows.into_values());
    rows.sort_unstable_by_key(|row| (row.place, row.calling, row.call.map(i32::from)));
    rows
}
