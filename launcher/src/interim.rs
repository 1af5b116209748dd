//! Decides what to print while a run goes on: a summary that was asked for, or the stacks of a process that is stuck.

use crate::requests;
use jtrace_report::{Hang, Summary};
use std::time::{Duration, Instant};

/// Names may take long to read, and what is due is then printed without some.
const PATIENCE: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Interim {
    /// When the snapshot came that each is waiting to be printed from.
    summary_due: Option<Instant>,
    hang_check_due: Option<Instant>,
    /// Whether the last hang that was told was a deadlock.
    told_hang: Option<bool>,
}

fn take_if_ready(due: &mut Option<Instant>, summary: &Summary) -> bool {
    due.take_if(|since| summary.has_all_names() || since.elapsed() > PATIENCE).is_some()
}

impl Interim {
    pub fn notice_snapshot(&mut self, summary: &Summary) {
        if requests::take_summary() {
            self.summary_due.get_or_insert_with(Instant::now);
        }
        if self.told_hang != Some(true) && summary.has_open_lock_wait() {
            self.hang_check_due.get_or_insert_with(Instant::now);
        }
    }

    pub fn take_summary(&mut self, summary: &Summary) -> bool {
        take_if_ready(&mut self.summary_due, summary)
    }

    pub fn take_hang_check(&mut self, summary: &Summary) -> bool {
        take_if_ready(&mut self.hang_check_due, summary)
    }

    /// One long wait is told, and then one deadlock.
    pub fn take_if_news(&mut self, hang: Hang) -> Option<String> {
        let is_news = Some(hang.is_deadlock) > self.told_hang;
        self.told_hang = self.told_hang.max(Some(hang.is_deadlock));
        is_news.then_some(hang.text)
    }
}
