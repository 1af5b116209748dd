//! The notes on what a run's reports lack.

use super::Summary;
use crate::caps::{MAX_STACKS, MAX_TEXT_BYTES, MAX_TEXTS, OTHER_FILES, OTHER_RANGES, OTHER_STACKS};
use crate::missing_names;
use crate::reports::cuda;
use crate::text::grouped;

impl Summary {
    /// The run's own notes, and those on missing names and on caps that the summary reached.
    pub fn notes(&self) -> Vec<String> {
        let mut notes =
            Vec::from_iter(self.definitions.notes.iter().cloned().chain(self.new_notes_on_caps()));
        notes.extend(missing_names::notes(self));
        notes.extend(cuda::note_on_queries(self));
        if self.flow().wakes.0.has_folded {
            notes.push(format!(
                "the run's wakes have too many distinct stacks; later ones are added up as {OTHER_STACKS}."
            ));
        }
        if self.flow().loops.has_folded {
            notes.push(
                "the run has too many loops, or too many stacks in them, so some are left out of loop_sum."
                    .into(),
            );
        }
        notes
    }

    /// A sentence for each cap that was reached.
    pub fn notes_on_caps(&self) -> Vec<String> {
        let mut notes = Vec::new();
        if self.definitions.has_folded_stacks {
            let cap = grouped(MAX_STACKS.into());
            notes.push(format!(
                "the run's stacks have over {cap} distinct frames; later stacks are added up as \
                 {OTHER_STACKS}."
            ));
        }
        if self.definitions.texts.has_folded {
            let cap = format!("{} names, or {} MB of them", grouped(MAX_TEXTS.into()), MAX_TEXT_BYTES >> 20);
            notes.push(format!(
                "the run has over {cap}; later ones are added up in rows such as \
                 {OTHER_FILES} and {OTHER_RANGES}."
            ));
        }
        let parts = [
            ("samples", self.samples.sums.has_folded),
            ("calls on files", self.files.sums.has_folded),
            ("lock waits", self.locks.sums.has_folded),
            ("calls of chosen functions and the allocator", self.chosen.edges.has_folded),
            ("allocations", self.memory.holders.has_folded),
            ("ranges", self.ranges.sums.has_folded),
            ("kernels and copies", self.gpu.has_folded()),
        ];
        for (part, _) in parts.into_iter().filter(|(_, has_folded)| *has_folded) {
            notes.push(format!(
                "the run's {part} have too many distinct stacks or names; later ones are added up in \
                 a row such as {OTHER_STACKS}."
            ));
        }
        notes
    }

    /// A file that `replay` began has some of them as its own.
    pub(super) fn new_notes_on_caps(&self) -> impl Iterator<Item = String> {
        self.notes_on_caps().into_iter().filter(|note| !self.definitions.notes.contains(note))
    }
}
