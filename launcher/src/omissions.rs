//! Says when a report or an export holds only a part of a run.

use jtrace_report::text::duration;
use jtrace_report::{Definitions, Selection, Summary, View};
use std::collections::BTreeSet;

const FILTER_NOTE: &str = "a part of the run is left out by";
const FOCUS_NOTE: &str = "--focus left out the stacks that pass through none of its functions.";

/// Adds a note to `narrowed` if `selection` dropped anything from the run that `whole` describes. That run starts at
/// `offset` on the selection's axis.
pub fn note_filters(narrowed: &mut Summary, whole: &Definitions, selection: &Selection, offset: u64) {
    let lacks_threads = narrowed.definitions.threads.len() < whole.threads.len();
    let time = &selection.time;
    // A file that was cut does not tell how long its run was.
    let end = whole.end.as_ref().map_or(u64::MAX, |end| end.duration_ns.saturating_add(offset));
    let mut options = Vec::<String>::new();
    if lacks_threads && !selection.processes.is_empty() {
        options.push("--process".into());
    }
    if lacks_threads && !selection.threads.is_empty() {
        options.push("--thread".into());
    }
    if time.start > offset {
        options.push(format!("--from {}", duration(time.start)));
    }
    if time.end < end {
        options.push(format!("--to {}", duration(time.end)));
    }
    if !options.is_empty() {
        narrowed.definitions.notes.push(format!("{FILTER_NOTE} {}.", options.join(" and ")));
    }
}

/// Adds a note if the view's focus hides any of the run's stacks.
pub fn note_focus(run: &mut Summary, view: &View) {
    if view.focus.is_none() {
        return;
    }
    let unfocused = View { focus: None, ..view.clone() };
    let count = |view| jtrace_report::profile::slices(std::slice::from_ref(run), view).count();
    if count(view) < count(&unfocused) {
        run.definitions.notes.push(FOCUS_NOTE.into());
    }
}

/// Whether `--delay`, `--duration` or a capture range kept recording off for some of the run. A cut file does not tell.
pub fn is_partly_recorded(run: &Summary) -> bool {
    run.definitions.end.as_ref().is_some_and(|end| end.recorded_ns < end.duration_ns)
}

/// Repeats the notes of this module on stderr, for output that has no place for notes.
pub fn say_filters<'run>(runs: impl IntoIterator<Item = &'run Summary>) {
    let notes = runs.into_iter().flat_map(|run| &run.definitions.notes);
    let ours = notes.filter(|note| note.starts_with(FILTER_NOTE) || *note == FOCUS_NOTE);
    for note in BTreeSet::from_iter(ours) {
        crate::say(format!("note: {note}"));
    }
}

/// As [`say_filters`], and also says what was never recorded.
pub fn say_all(runs: &[Summary]) {
    if let Some(run) = runs.iter().find(|run| is_partly_recorded(run)) {
        crate::say(format!(
            "note: only {} of the run's {} were recorded, because of --delay, --duration or a capture range.",
            duration(run.recorded_ns()),
            duration(run.duration_ns())
        ));
    }
    say_filters(runs);
}
