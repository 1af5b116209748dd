//! What a rule gives, and what it works from.

use crate::profile::OwnTime;
use crate::reports::critical_path::Savings;
use crate::stacks::{Name, Place};
use crate::summary::Summary;
use crate::view::View;

pub struct Finding<'run> {
    /// The word in the report's `kind` column.
    pub kind: &'static str,
    pub place: Place<'run>,
    pub ns: u64,
    /// Parts of one sentence.
    pub lines: Vec<String>,
    /// Whole sentences.
    pub advice: String,
    pub worth: Worth,
    pub urgency: Urgency,
    /// For a finding that tells of waits for a lock.
    pub held_lock: Option<HeldLock<'run>>,
    /// A finding on memory has no time and no saving.
    pub(super) is_about_memory: bool,
}

#[derive(Clone)]
pub struct HeldLock<'run> {
    pub lock: &'run str,
    pub holder: Name<'run>,
    /// For the end of a sentence about the holder.
    pub clause: String,
}

/// Findings are ranked by this first, and only then by their saving.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Debug)]
pub enum Urgency {
    None,
    LateOnce,
    LateOften,
    /// A thread never got its lock.
    Hang,
}

/// What fixing something would do to the run's length.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Worth {
    Unknown,
    Nothing,
    Saves(u64),
    /// The run was ended from outside, and would have got as far this much sooner.
    Hastens(u64),
}

impl<'run> Finding<'run> {
    pub fn new(
        kind: &'static str,
        place: Place<'run>,
        ns: u64,
        lines: Vec<String>,
        advice: impl Into<String>,
    ) -> Self {
        let advice = advice.into();
        Self {
            kind,
            place,
            ns,
            lines,
            advice,
            worth: Worth::Unknown,
            urgency: Urgency::None,
            held_lock: None,
            is_about_memory: false,
        }
    }

    /// The others are about memory.
    pub fn is_about_time(&self) -> bool {
        !self.is_about_memory
    }

    pub fn saves_ns(&self) -> Option<u64> {
        if let Worth::Saves(ns) = self.worth { Some(ns) } else { None }
    }

    pub fn gain_ns(&self) -> u64 {
        if let Worth::Saves(ns) | Worth::Hastens(ns) = self.worth { ns } else { 0 }
    }
}

pub struct Evidence<'run, 'view> {
    pub runs: &'run [Summary],
    pub view: &'view View,
    /// Without the time inside MPI, whose spinning and yielding is neither the program's work nor its sleep.
    pub own_times: Vec<OwnTime<'run>>,
    pub in_mpi: Vec<OwnTime<'run>>,
    /// What a finding must cost.
    pub least_ns: u64,
    pub savings: Savings<'run>,
}
