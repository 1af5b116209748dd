//! Chooses how each process's GPU work is timed: by a CUPTI, or else with events.

use super::address_space::{Layout, Mapped};
use crate::cupti::{Choice, Mode};
use jtrace_protocol::message::{WantsCupti, WantsEvents};
use jtrace_trace::ProcessId;
use rustc_hash::FxHashMap;
use std::path::PathBuf;

pub struct GpuTiming {
    choice: Choice,
    /// The CUPTI that each process was given to try, or why it got none.
    offered: FxHashMap<ProcessId, Result<PathBuf, String>>,
}

pub struct Fallback<'layout> {
    /// Why CUPTI is not used.
    pub reason: String,
    /// The driver to patch, if events may be used.
    pub driver: Option<&'layout Mapped>,
}

impl GpuTiming {
    pub fn new(choice: Choice) -> Self {
        Self { choice, offered: FxHashMap::default() }
    }

    pub fn offer_cupti(
        &mut self,
        process: ProcessId,
        layout: &Layout,
        request: &WantsCupti,
    ) -> Option<PathBuf> {
        let loaded: Vec<_> =
            layout.modules().iter().map(|mapped| mapped.module.binary.path.as_path()).collect();
        let found = if request.program_uses_cupti {
            Err("the program uses CUPTI itself".into())
        } else {
            self.choice.find(request.driver_version, &loaded)
        };
        self.offered.insert(process, found.clone());
        found.ok()
    }

    pub fn fall_back<'layout>(
        &mut self,
        process: ProcessId,
        layout: &'layout Layout,
        request: &WantsEvents,
    ) -> Fallback<'layout> {
        let offered = self.offered.remove(&process).unwrap_or(Err(String::new()));
        // Positive errors are the values of CUPTI's `CUptiResult`.
        let reason = match (offered, request.cupti_error) {
            (Err(reason), _) => reason,
            (Ok(path), -1 | 0) => format!("{} could not be loaded", path.display()),
            (Ok(_), 35 | 40) => "CUPTI is not permitted for this user".into(),
            (Ok(_), 12 | 39) => "another tool has CUPTI".into(),
            (Ok(path), error) => format!(
                "{} failed with error {error}, as one of the wrong version does; name another with --cupti",
                path.display()
            ),
        };
        let driver =
            layout.modules().iter().find(|mapped| mapped.module.binary.name().starts_with("libcuda.so"));
        Fallback { reason, driver: driver.filter(|_| self.choice.mode != Mode::Cupti) }
    }

    pub fn forget(&mut self, process: ProcessId) {
        self.offered.remove(&process);
    }
}
