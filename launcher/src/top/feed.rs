//! Passes a run from the thread that gets its events to the one that shows it.

use super::picture::Picture;
use crate::requests;
use jtrace_report::{Recent, View};
use jtrace_trace::{Digest, DigestsWanted, Event, LiveSink, SNAPSHOT_NS, Sink};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

/// How long a picture waits for names that are still being read.
const MAX_WAIT_FOR_NAMES: Duration = Duration::from_millis(300);

#[derive(Default)]
struct State {
    recent: Recent,
    /// The older part of a file has been read.
    has_caught_up: bool,
    /// The run's time in the latest picture.
    pictured_at: Option<u64>,
    due_since: Option<Instant>,
    /// It is set once no more events will come.
    ending: Option<anyhow::Result<()>>,
    is_closed: bool,
}

pub struct Feed {
    state: Mutex<State>,
    interval_ns: u64,
    deadline: Option<Instant>,
    view: View,
}

impl Feed {
    pub fn new(interval: Duration, duration: Option<Duration>, view: View) -> Self {
        let deadline = duration.map(|duration| Instant::now() + duration);
        Self { state: Mutex::default(), interval_ns: interval.as_nanos() as u64, deadline, view }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn catch_up(&self) {
        self.state().has_caught_up = true;
    }

    /// For a file that is read again from its start.
    pub fn start_again(&self) {
        let mut state = self.state();
        state.recent = Recent::default();
        state.has_caught_up = false;
    }

    pub fn has_run_ended(&self) -> bool {
        self.state().recent.has_ended()
    }

    pub fn end(&self, outcome: anyhow::Result<()>) {
        self.state().ending = Some(outcome);
    }

    pub fn close(&self) {
        self.state().is_closed = true;
    }

    /// Whether the user has seen enough.
    pub fn is_over(&self) -> bool {
        let is_late = self.deadline.is_some_and(|deadline| Instant::now() >= deadline);
        is_late || requests::is_asked_to_stop() || self.state().is_closed
    }

    /// `None` until the next is due. The last one says so, and none follows it.
    pub fn next_picture(&self) -> anyhow::Result<Option<Picture>> {
        let state = &mut *self.state();
        let is_last = state.ending.take().transpose()?.is_some();
        let time = state.recent.time();
        // Snapshots come at about even times, so the nearest to the interval will do.
        let least_gap_ns = self.interval_ns.saturating_sub(SNAPSHOT_NS / 2).max(1);
        let due_at = state.pictured_at.map_or(1, |last| last + least_gap_ns);
        if !is_last {
            if !state.has_caught_up || time < due_at || state.recent.has_ended() {
                return Ok(None);
            }
            if !state.recent.has_all_names()
                && state.due_since.get_or_insert_with(Instant::now).elapsed() < MAX_WAIT_FOR_NAMES
            {
                return Ok(None);
            }
        }
        state.due_since = None;
        state.pictured_at = Some(time);
        Ok(Some(state.recent.show(|summary, standings| Picture::of(summary, standings, &self.view, is_last))))
    }
}

impl Sink for &Feed {
    fn accept(&mut self, event: &Event) {
        self.state().recent.accept(event);
    }
}

impl LiveSink for &Feed {
    fn digests_wanted(&self) -> DigestsWanted {
        DigestsWanted::None
    }

    fn accept_digest(&mut self, _: &Digest) {}
}
