//! Decides what to print while a run goes on: a summary that was asked for, or the stacks of a process that is stuck.

use crate::requests;
use jtrace_report::{Hang, Summary};
use std::time::{Duration, Instant};

/// Names may take long to read, and what is due is then printed without some.
const MAX_WAIT_FOR_NAMES: Duration = Duration::from_secs(2);

/// From the least grave to the most.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Severity {
    #[default]
    NoHang,
    LongWait,
    Deadlock,
}

#[derive(Default)]
pub struct Interim {
    /// Each is the time of the snapshot that made it due.
    summary_due: Option<Instant>,
    hang_check_due: Option<Instant>,
    worst_hang_told: Severity,
}

fn take_if_ready(due: &mut Option<Instant>, summary: &Summary) -> bool {
    due.take_if(|since| summary.has_all_names() || since.elapsed() > MAX_WAIT_FOR_NAMES).is_some()
}

impl Interim {
    pub fn notice_snapshot(&mut self, summary: &Summary) {
        if requests::take_summary() {
            self.summary_due.get_or_insert_with(Instant::now);
        }
        if self.worst_hang_told != Severity::Deadlock && summary.has_open_lock_wait() {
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
        let severity = if hang.is_deadlock { Severity::Deadlock } else { Severity::LongWait };
        if severity <= self.worst_hang_told {
            return None;
        }
        self.worst_hang_told = severity;
        Some(hang.text)
    }
}
