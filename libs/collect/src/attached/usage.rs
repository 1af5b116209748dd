//! The kernel's running totals for a thread, which anybody may read.

use crate::sources::procfs::{self, Scheduling, ns_of_ticks};
use procfs_core::process::Stat;

#[derive(Clone, Copy, Default, Debug)]
pub struct Usage {
    pub cpu_ns: u64,
    pub queued_ns: u64,
    /// It is counted in ticks, so it is only roughly a part of the CPU time.
    pub kernel_ns: u64,
    pub faults: u64,
}

/// A kernel without `schedstat`, as on some boards, tells CPU time only in ticks and no time queued.
pub fn scheduling(pid: u32, tid: u32) -> Option<Scheduling> {
    procfs::scheduling(pid, tid).or_else(|| {
        let status = procfs::thread_status(pid, tid)?;
        let details = procfs::details(tid)?;
        Some(Scheduling {
            cpu_ns: ns_of_ticks(status.utime + status.stime),
            queued_ns: 0,
            times_run: details.voluntary_ctxt_switches? + details.nonvoluntary_ctxt_switches?,
        })
    })
}

impl Usage {
    pub fn new(scheduling: Scheduling, status: &Stat) -> Self {
        Self {
            cpu_ns: scheduling.cpu_ns,
            queued_ns: scheduling.queued_ns,
            kernel_ns: ns_of_ticks(status.stime),
            faults: status.minflt + status.majflt,
        }
    }

    pub fn since(self, earlier: Self) -> Self {
        Self {
            cpu_ns: self.cpu_ns.saturating_sub(earlier.cpu_ns),
            queued_ns: self.queued_ns.saturating_sub(earlier.queued_ns),
            kernel_ns: self.kernel_ns.saturating_sub(earlier.kernel_ns),
            faults: self.faults.saturating_sub(earlier.faults),
        }
    }
}
