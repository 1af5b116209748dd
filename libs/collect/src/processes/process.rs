//! What the first stage publishes about one program image, for its threads' work to read.

use super::address_space::AddressSpace;
use super::descriptors::Descriptors;
use super::python::Python;
use crate::tables::{read, write};
use jtrace_protocol::record::CallSite;
use jtrace_trace::ProcessId;
use rustc_hash::FxHashSet;
use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, RwLock};

#[derive(Default)]
pub struct Process {
    pub id: ProcessId,
    /// As the process itself sees it.
    pub pid: u32,
    /// It is in our own pid namespace, so we can ask the kernel about it.
    pub is_visible: bool,
    pub space: AddressSpace,
    pub descriptors: Descriptors,
    pub stops: Stops,
    pub python: RwLock<Option<Arc<Python>>>,
    /// Its program is the interpreter, and not one that embeds it and may outlive it.
    pub is_python_itself: AtomicBool,
    /// Call sites that have waited on a futex in a way in which no lock does.
    pub sites_of_no_lock: RwLock<FxHashSet<CallSite>>,
}

impl Process {
    pub fn visible_pid(&self) -> Option<u32> {
        self.is_visible.then_some(self.pid)
    }

    pub fn python(&self) -> Option<Arc<Python>> {
        read(&self.python).clone()
    }

    pub fn set_python(&self, python: Option<Arc<Python>>) {
        *write(&self.python) = python;
    }
}

/// When a process was stopped, as by Ctrl-Z. A stop that still lasts ends at `u64::MAX`.
#[derive(Default)]
pub struct Stops(RwLock<Vec<Range<u64>>>);

impl Stops {
    pub fn is_stopped(&self) -> bool {
        read(&self.0).last().is_some_and(|stop| stop.end == u64::MAX)
    }

    pub fn begin(&self, time: u64) {
        if !self.is_stopped() {
            let mut stops = write(&self.0);
            let start = stops.last().map_or(time, |last| last.end.max(time));
            stops.push(start..u64::MAX);
        }
    }

    pub fn end(&self, time: u64) {
        if let Some(stop) = write(&self.0).last_mut().filter(|stop| stop.end == u64::MAX) {
            stop.end = time.max(stop.start);
        }
    }

    pub fn set(&self, is_stopped: bool, time: u64) {
        if is_stopped { self.begin(time) } else { self.end(time) }
    }

    pub fn ns_within(&self, times: &Range<u64>) -> u64 {
        let stops = read(&self.0);
        let recent = stops.iter().rev().take_while(|stop| stop.end > times.start);
        recent.map(|stop| stop.end.min(times.end).saturating_sub(stop.start.max(times.start))).sum()
    }
}
