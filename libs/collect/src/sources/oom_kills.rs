//! The kernel's count of the processes that it has killed for lack of memory. Its log would name them, but needs root.

use std::collections::VecDeque;
use std::path::PathBuf;

/// A large process takes a while to vanish, and is not seen to until it has been waited for.
const LONGEST_DEATH_NS: u64 = 5_000_000_000;

pub struct OomKills {
    /// With the count at its latest reading.
    counter: Option<(PathBuf, u64)>,
    /// When each kill was noticed whose victim is not known.
    unclaimed: VecDeque<u64>,
}

fn count_in(file: &PathBuf) -> Option<u64> {
    let text = std::fs::read_to_string(file).ok()?;
    text.lines().find_map(|line| line.strip_prefix("oom_kill ")?.parse().ok())
}

/// The file that counts them for a line of `/proc/PID/cgroup`.
fn file_of_group(line: &str) -> Option<PathBuf> {
    let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
    match controllers {
        "" => Some(format!("/sys/fs/cgroup{group}/memory.events").into()),
        "memory" => Some(format!("/sys/fs/cgroup/memory{group}/memory.oom_control").into()),
        _ => None,
    }
}

impl OomKills {
    /// Those in this process's control group, or failing that on the whole machine.
    pub fn around(pid: u32) -> Self {
        let groups = std::fs::read_to_string(format!("/proc/{pid}/cgroup")).unwrap_or_default();
        Self::in_first_of(groups.lines().filter_map(file_of_group).chain(["/proc/vmstat".into()]))
    }

    fn in_first_of(files: impl IntoIterator<Item = PathBuf>) -> Self {
        let counter = files.into_iter().find_map(|file| count_in(&file).map(|count| (file, count)));
        Self { counter, unclaimed: VecDeque::new() }
    }

    pub fn look(&mut self, now: u64) {
        self.unclaimed.retain(|noticed| now < noticed + LONGEST_DEATH_NS);
        let Some((file, before)) = &mut self.counter else { return };
        let count = count_in(file).unwrap_or(*before);
        self.unclaimed.extend((*before..count).map(|_| now));
        *before = count;
    }

    /// Whether there is a recent kill that no other process has been taken for.
    pub fn claim(&mut self) -> bool {
        self.unclaimed.pop_front().is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_new_kill_has_one_victim_and_an_old_one_has_none() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let set =
            |count: u32| std::fs::write(&file, format!("oom_kill_disable 0\noom 9\noom_kill {count}\n"));
        set(3).unwrap();
        let mut kills = OomKills::in_first_of(["/no/such/file".into(), file.path().into()]);
        kills.look(0);
        assert!(!kills.claim());
        set(4).unwrap();
        kills.look(1);
        assert_eq!([kills.claim(), kills.claim()], [true, false]);
        set(5).unwrap();
        kills.look(2);
        kills.look(2 + LONGEST_DEATH_NS);
        assert!(!kills.claim());
    }

    #[test]
    fn both_versions_of_control_groups_have_a_counter() {
        let files = ["0::/user.slice/a:b", "7:memory:/job", "3:cpu,cpuacct:/job"].map(file_of_group);
        let expected =
            ["/sys/fs/cgroup/user.slice/a:b/memory.events", "/sys/fs/cgroup/memory/job/memory.oom_control"];
        assert_eq!(files, [Some(expected[0].into()), Some(expected[1].into()), None]);
    }
}
