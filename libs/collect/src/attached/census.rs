//! Finds a process's descendants in `/proc`, which is the only way that every kernel offers.

use crate::sources::procfs;
use rustc_hash::FxHashSet;

pub struct NewProcess {
    pub pid: u32,
    pub parent_pid: u32,
}

#[derive(Default)]
pub struct Census {
    known: FxHashSet<u32>,
}

impl Census {
    /// The processes that are new since the last call and descend from a member. Each comes after its parent.
    pub fn new_descendants(&mut self, is_member: impl Fn(u32) -> bool) -> Vec<NewProcess> {
        let all = FxHashSet::from_iter(procfs::all_pids());
        let new = all
            .iter()
            .filter(|pid| !self.known.contains(pid) && !is_member(**pid) && **pid != std::process::id());
        let with_parent = |&pid: &u32| Some(NewProcess { pid, parent_pid: procfs::status(pid)?.ppid as u32 });
        let mut candidates = Vec::from_iter(new.filter_map(with_parent));
        self.known = all;
        let mut found = Vec::new();
        let mut found_pids = FxHashSet::default();
        loop {
            let is_child =
                |new: &mut NewProcess| is_member(new.parent_pid) || found_pids.contains(&new.parent_pid);
            let mut children = Vec::from_iter(candidates.extract_if(.., is_child));
            if children.is_empty() {
                return found;
            }
            children.sort_unstable_by_key(|child| child.pid);
            found_pids.extend(children.iter().map(|child| child.pid));
            found.extend(children);
        }
    }
}
