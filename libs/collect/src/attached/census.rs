//! Finds a process's descendants in `/proc`, which is the only way that every kernel offers.

use crate::sources::procfs;
use rustc_hash::FxHashSet;

#[derive(Default)]
pub struct Census {
    known: FxHashSet<u32>,
}

impl Census {
    /// The processes that are new since the last call and descend from a member, each with its parent and after it.
    pub fn new_descendants(&mut self, is_member: impl Fn(u32) -> bool) -> Vec<(u32, u32)> {
        let all = FxHashSet::from_iter(procfs::all_pids());
        let new = all
            .iter()
            .filter(|pid| !self.known.contains(pid) && !is_member(**pid) && **pid != std::process::id());
        let mut strangers =
            Vec::from_iter(new.filter_map(|pid| Some((*pid, procfs::status(*pid)?.ppid as u32))));
        self.known = all;
        let mut found = Vec::new();
        let mut found_pids = FxHashSet::default();
        loop {
            let is_child = |(_, parent): &mut (u32, u32)| is_member(*parent) || found_pids.contains(parent);
            let mut children = Vec::from_iter(strangers.extract_if(.., is_child));
            if children.is_empty() {
                return found;
            }
            children.sort_unstable();
            found_pids.extend(children.iter().map(|(pid, _)| *pid));
            found.extend(children);
        }
    }
}
