//! Time in MPI, whose spinning and yielding is neither the program's work nor its sleep.

use super::Finding;
use crate::profile::{Slice, Tally};
use crate::stacks::Place;
use crate::text::duration;
use std::collections::BTreeMap;

/// No program can do without these.
fn is_unavoidable(call: &str) -> bool {
    call.starts_with("MPI_Init") || call == "MPI_Finalize"
}

/// Takes the slices that are inside MPI, so that no other rule sees them.
pub(super) fn take_waits<'run>(slices: &mut Vec<Slice<'run>>) -> Vec<Finding<'run>> {
    let mut callers = BTreeMap::<_, Tally<_>>::new();
    for Slice { path, times, .. } in slices.extract_if(.., |slice| slice.path.mpi_call().is_some()) {
        callers.entry((path.leaf().name, path.mpi_call())).or_default().add(path.leaf(), times.busy());
    }
    let finding = |((_, call), lines): ((_, Option<&str>), Tally<Place<'run>>)| {
        let (call, place, ns) = (call.filter(|call| !is_unavoidable(call))?, lines.top()?, lines.total());
        let text = format!("{} spent {} in {call}", place.describe(), duration(ns));
        Some(Finding { kind: "mpi", place, ns, lines: vec![text] })
    };
    callers.into_iter().filter_map(finding).collect()
}
