//! A process that a user has named, once it is known to be one that can be watched.

use crate::sources::procfs;
use anyhow::{bail, ensure};
use nix::unistd::{Uid, User};
use procfs_core::process::StatFlags;

#[derive(Clone, Debug)]
pub struct Target {
    pub pid: u32,
    pub command: Vec<String>,
    /// With the pid, this tells it from any other process.
    start_ticks: u64,
}

/// Whether this user may learn anything about its memory.
pub(super) fn is_open_to_us(pid: u32) -> bool {
    procfs::tids_of(pid).iter().any(|tid| std::fs::read_link(format!("/proc/{tid}/exe")).is_ok())
}

/// Its arguments may be gone, or not there yet.
pub(super) fn command_or_name(pid: u32, name: &str) -> Vec<String> {
    let command = procfs::command_of(pid);
    if command.concat().is_empty() { vec![name.into()] } else { command }
}

impl Target {
    /// A thread's id stands for its process.
    pub fn find(id: u32) -> anyhow::Result<Self> {
        let details = procfs::details(id);
        let status = details.as_ref().and_then(|details| procfs::status(details.tgid as u32));
        let (Some(details), Some(status)) = (details, status) else {
            ensure!(
                !procfs::thread_exists(id, id),
                "process {id} belongs to another user; run jtrace as that user"
            );
            bail!("there is no process {id}; `pgrep -a NAME` finds a program's pid");
        };
        let pid = details.tgid as u32;
        let process = format!("process {pid} ({})", status.comm);
        let is_kernels = StatFlags::from_bits_retain(status.flags).contains(StatFlags::PF_KTHREAD);
        ensure!(!is_kernels, "{process} is a kernel thread, and jtrace sees only programs");
        ensure!(pid != std::process::id(), "{process} is this jtrace itself");
        ensure!(
            procfs::is_running(pid),
            "{process} has ended: it is a zombie, until its parent {} waits for it",
            status.ppid
        );
        let owner = Uid::from_raw(details.euid);
        if owner != Uid::effective() && !is_open_to_us(pid) {
            let name = User::from_uid(owner).ok().flatten().map_or(format!("'#{owner}'"), |user| user.name);
            bail!(
                "{process} belongs to another user; run jtrace as that user, as with `sudo -u {name} jtrace ...`"
            );
        }
        Ok(Self { pid, command: command_or_name(pid, &status.comm), start_ticks: status.starttime })
    }

    /// False while it is being taken down, and once another process has its pid.
    pub fn is_running(&self) -> bool {
        procfs::status(self.pid).is_some_and(|status| status.starttime == self.start_ticks)
            && procfs::tids_of(self.pid).into_iter().any(procfs::is_alive)
    }
}
