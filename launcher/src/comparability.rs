//! Whether saved runs can be compared at all. A run that did less would look faster, and pass any gate.

use crate::omissions::is_partly_recorded;
use jtrace_report::Summary;
use jtrace_report::reports::run_info::status;
use jtrace_report::text::{counted, duration};
use std::path::Path;

#[derive(Clone, Copy)]
pub struct SavedRun<'run> {
    pub path: &'run Path,
    pub summary: &'run Summary,
}

/// A sentence for each thing that is wrong.
pub struct Doubts {
    /// With any of these, the gate cannot judge.
    pub faults: Vec<String>,
    pub warnings: Vec<String>,
}

impl Doubts {
    pub fn about(old: &[SavedRun], new: &[SavedRun]) -> Self {
        let mut doubts = Self { faults: Vec::new(), warnings: Vec::new() };
        for run in old.iter().chain(new) {
            let Some(baseline) = run.counterpart_in(old) else { continue };
            let fault = run
                .loss()
                .or_else(|| run.different_ending(baseline))
                .or_else(|| run.different_gaps(baseline));
            doubts.faults.extend(fault);
            doubts.warnings.extend(run.different_part(baseline));
        }
        // Each of these runs is like its counterpart, so one sentence does for all.
        if doubts.faults.is_empty() {
            doubts.warnings.extend(new.iter().find_map(SavedRun::shared_failure));
            doubts.warnings.extend(new.iter().find_map(SavedRun::shared_gaps));
        }
        doubts
    }
}

impl SavedRun<'_> {
    /// The first run of the same rank, since ranks may well end in different ways.
    fn counterpart_in<'old>(&self, old: &'old [SavedRun<'old>]) -> Option<&'old SavedRun<'old>> {
        let rank = self.summary.definitions.run.rank;
        let mut whole = old.iter().filter(|run| run.summary.definitions.end.is_some());
        let first = whole.clone().next().or(old.first());
        whole.find(|run| run.summary.definitions.run.rank == rank).or(first)
    }

    fn loss(&self) -> Option<String> {
        let name = self.path.display();
        let definitions = &self.summary.definitions;
        if self.summary.is_damaged || definitions.threads.is_empty() || self.summary.recorded_ns() == 0 {
            return Some(format!("{name} is damaged or recorded nothing"));
        }
        let lost_calls = definitions.end.as_ref()?.lost_calls;
        (lost_calls != 0).then(|| format!("{name} lost {}", counted(lost_calls, "call")))
    }

    fn ending(&self) -> String {
        let status = status(self.summary);
        match &self.summary.definitions.end {
            Some(end) if end.exit_code.is_some() => status,
            Some(end) if end.signal.is_some() => format!("was {status}"),
            _ => "ended in a way that is not known".into(),
        }
    }

    fn different_ending(&self, baseline: &SavedRun) -> Option<String> {
        let ending = self.ending();
        let expected = baseline.ending();
        (ending != expected)
            .then(|| format!("{} {ending}, but {} {expected}", self.path.display(), baseline.path.display()))
    }

    fn shared_failure(&self) -> Option<String> {
        let has_succeeded = self.summary.definitions.end.as_ref()?.exit_code == Some(0);
        (!has_succeeded).then(|| format!("on both sides the program {}", self.ending()))
    }

    fn has_gaps(&self) -> bool {
        self.summary.definitions.end.as_ref().is_some_and(|end| end.is_incomplete)
    }

    fn different_gaps(&self, baseline: &SavedRun) -> Option<String> {
        if self.has_gaps() == baseline.has_gaps() {
            return None;
        }
        let [with, without] =
            if self.has_gaps() { [self.path, baseline.path] } else { [baseline.path, self.path] };
        let with = with.display();
        Some(format!(
            "some calls went unseen in {with}, but not in {}; `jtrace stats {with}` says why",
            without.display()
        ))
    }

    fn shared_gaps(&self) -> Option<String> {
        let name = self.path.display();
        self.has_gaps()
            .then(|| format!("some calls went unseen on both sides; `jtrace stats {name}` says why"))
    }

    fn different_part(&self, baseline: &SavedRun) -> Option<String> {
        let is_alike = match (self.scope(), baseline.scope()) {
            (Some(scope), Some(expected)) => scope == expected,
            _ => self.has_similar_stretch(baseline),
        };
        (!is_alike)
            .then(|| format!("the runs recorded different parts: {}, but {}", self.part(), baseline.part()))
    }

    fn scope(&self) -> Option<&str> {
        self.summary.definitions.run.scope.as_deref()
    }

    /// For older files, which tell only for how long recording was on.
    fn has_similar_stretch(&self, baseline: &SavedRun) -> bool {
        let is_partial = is_partly_recorded(self.summary);
        if is_partial != is_partly_recorded(baseline.summary) {
            return false;
        }
        let own_ns = self.summary.recorded_ns();
        let baseline_ns = baseline.summary.recorded_ns();
        !is_partial || own_ns.abs_diff(baseline_ns) <= own_ns.max(baseline_ns) / 10
    }

    fn part(&self) -> String {
        let name = self.path.display();
        match self.scope() {
            Some("") => format!("{name} has the whole run"),
            Some(scope) => format!("{name} was recorded with {scope}"),
            None if is_partly_recorded(self.summary) => {
                let recorded = duration(self.summary.recorded_ns());
                format!("{name} has only {recorded} of {}", duration(self.summary.duration_ns()))
            }
            None => format!("{name} has the whole run"),
        }
    }
}
