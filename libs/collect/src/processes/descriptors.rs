//! Follows descriptors through open, dup, close, fork and chdir, to know which file each stood for at each time.
//!
//! Times here are ticks as the rings have them, so that a message and a lookup for it always agree.

use super::file_names::{self, AnonymousNames, File, FileUse};
use super::history::History;
use crate::sources::procfs;
use crate::tables::catalog::{CATALOG, Info};
use crate::tables::{Tables, read, write};
use jtrace_protocol::message::{DescriptorChanged, DescriptorsClosing};
use jtrace_table::{Effect, Returns, Subject};
use rustc_hash::FxHashMap;
use std::sync::{Arc, RwLock};

/// `AT_FDCWD` stands for the working directory.
#[derive(Default)]
pub struct Descriptors(RwLock<FxHashMap<i32, History<Option<File>>>>);

/// A process's descriptors at one time.
#[derive(Clone, Copy)]
pub struct DescriptorsAt<'run> {
    pub descriptors: &'run Descriptors,
    pub ticks: u64,
    /// Where to look up a descriptor that was opened in a way that we do not see.
    pub visible_pid: Option<u32>,
    pub tables: &'run Tables,
}

impl Descriptors {
    pub fn copy_from(&self, parent: &Self) {
        let open = |(descriptor, history): (&i32, &History<Option<File>>)| {
            Some((*descriptor, History::new(Some(history.latest().clone()?))))
        };
        let copy = read(&parent.0).iter().filter_map(open).collect();
        *write(&self.0) = copy;
    }
}

impl DescriptorsAt<'_> {
    /// With the ticks until which it holds.
    pub fn known(&self, descriptor: i32) -> Option<(FileUse, u64)> {
        let table = read(&self.descriptors.0);
        let (file, until) = table.get(&descriptor)?.at(self.ticks);
        Some((file.as_ref()?.usage, until))
    }

    fn file(&self, descriptor: i32) -> File {
        let (known, until) =
            match read(&self.descriptors.0).get(&descriptor).map(|history| history.at(self.ticks)) {
                Some((file, until)) => (file.clone(), until),
                None => (None, u64::MAX),
            };
        if let Some(file) = known {
            return file;
        }
        // Once the number has been used again, the kernel would tell of another file.
        let pid = self.visible_pid.filter(|_| until == u64::MAX);
        let name = pid.and_then(|pid| procfs::descriptor_name(pid, descriptor));
        let name = name.as_deref().unwrap_or("(unknown descriptor)");
        let file = self.tables.channels.known_as(name).unwrap_or_else(|| File::named(name, self.tables));
        let mut table = write(&self.descriptors.0);
        let history = table.entry(descriptor).or_default();
        history.at_mut(self.ticks).get_or_insert(file).clone()
    }

    /// With the ticks until which it holds. A negative descriptor has no file.
    pub fn usage(&self, descriptor: i32) -> (FileUse, u64) {
        if descriptor < 0 {
            return (FileUse::default(), u64::MAX);
        }
        self.known(descriptor).unwrap_or_else(|| (self.file(descriptor).usage, self.ticks))
    }

    pub fn directory(&self) -> Arc<str> {
        let table = read(&self.descriptors.0);
        let directory = table.get(&libc::AT_FDCWD).and_then(|history| history.at(self.ticks).0.as_ref());
        directory.map_or_else(Arc::default, |directory| directory.name.clone())
    }

    /// The file that a call names by a path or a socket address.
    pub fn given_file(&self, info: &Info, subject: u64, given: &[u8]) -> Option<File> {
        let base = || match subject as i32 {
            folder @ 0.. if matches!(info.subject, Subject::PathAt(_)) => self.file(folder).name,
            _ => self.directory(),
        };
        Some(File::named(&file_names::given_name(info, given, base)?, self.tables))
    }

    /// The file of the call that sent this message, once the first stage has taken it.
    pub fn changed_file(&self, change: &DescriptorChanged) -> FileUse {
        let [descriptor, _] = changed_descriptors(change);
        self.known(descriptor).map(|(usage, _)| usage).unwrap_or_default()
    }

    fn set(&self, descriptor: i32, file: File, horizon: u64) {
        write(&self.descriptors.0).entry(descriptor).or_default().change(self.ticks, Some(file), horizon);
    }

    pub fn inherit(&self, descriptor: i32, name: &str, horizon: u64) {
        // The name that we gave a pipe or a socket before an `exec` says more than the kernel's.
        if let Some(file) = self.tables.channels.known_as(name) {
            self.set(descriptor, file, horizon);
        } else if name.starts_with('/') || self.known(descriptor).is_none() {
            let file = File::named(&file_names::inherited_name(descriptor, name), self.tables);
            self.set(descriptor, file.opened(self.tables), horizon);
        }
    }

    pub fn change(
        &self,
        change: &DescriptorChanged,
        given: &[u8],
        anonymous_names: &mut AnonymousNames,
        horizon: u64,
    ) {
        let info = CATALOG.info(change.function);
        let file = match info.subject {
            Subject::Path(_) | Subject::PathAt(_) | Subject::Socket(_) => {
                self.given_file(info, change.subject, given)
            }
            // A copy, an accepted connection, or the directory of `fchdir`.
            Subject::Fd(_) | Subject::FdCommand(_) => Some(self.file(change.subject as i32)),
            _ => Some(File::named(&anonymous_names.next_name(info), self.tables)),
        };
        let Some(file) = file else { return };
        let [first, second] = changed_descriptors(change);
        let [first_file, second_file] = self.with_channels(file, change);
        if second != first {
            self.set(second, second_file, horizon);
        }
        self.set(first, first_file, horizon);
    }

    /// For each of the descriptors that the call changed.
    fn with_channels(&self, file: File, change: &DescriptorChanged) -> [File; 2] {
        let channels = &self.tables.channels;
        let info = CATALOG.info(change.function);
        let file = match (info.family, info.effect) {
            ("pipe" | "pipe2" | "popen", _) => channels.add_pipe(file, change.first_inode),
            ("socketpair", _) => {
                return channels.add_socket_pair(&file, [change.first_inode, change.second_inode]);
            }
            ("eventfd", _) => file.with_ends(channels.new_counter()),
            ("accept" | "accept4", _) => channels.accept(file),
            (_, Effect::Binds) => channels.bind(file),
            (_, Effect::Connects) => channels.connect(file),
            (_, Effect::Opens) => file.opened(self.tables),
            _ => file,
        };
        [file.clone(), file]
    }

    /// They stay known at the message's own time, so that the call which closes them has a file.
    pub fn close(&self, &DescriptorsClosing { first, last }: &DescriptorsClosing, horizon: u64) {
        let mut table = write(&self.descriptors.0);
        let close =
            |history: &mut History<Option<File>>| history.change(self.ticks.saturating_add(1), None, horizon);
        if first == last {
            let descriptor = first as i32;
            if descriptor >= 0
                && let Some(history) = table.get_mut(&descriptor)
            {
                close(history);
            }
            return;
        }
        for (&descriptor, history) in table.iter_mut() {
            if descriptor >= 0 && (first..=last).contains(&(descriptor as u32)) {
                close(history);
            }
        }
    }
}

/// The two are the same unless the call made a pair.
fn changed_descriptors(change: &DescriptorChanged) -> [i32; 2] {
    let info = CATALOG.info(change.function);
    match (info.effect, info.returns) {
        (Effect::Binds | Effect::Connects, _) => [change.subject as i32; 2],
        (Effect::ChangesDirectory, _) => [libc::AT_FDCWD; 2],
        (_, Returns::FdPair(_)) => [change.result as i32, (change.result >> 32) as i32],
        _ => [change.result as i32; 2],
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tables::catalog::number_of;

    #[test]
    fn a_thread_that_lags_still_finds_the_file_of_its_own_time() {
        let (tables, _) = Tables::new();
        let descriptors = Descriptors::default();
        let at =
            |ticks| DescriptorsAt { descriptors: &descriptors, ticks, visible_pid: None, tables: &tables };
        let call = |ticks, name, subject, result, path: &str| {
            let change =
                DescriptorChanged { function: number_of(name), subject, result, ..Default::default() };
            at(ticks).change(&change, path.as_bytes(), &mut AnonymousNames::default(), 0);
        };
        at(1).inherit(libc::AT_FDCWD, "/home", 0);
        call(10, "open", 0, 3, "first");
        call(20, "dup2", 3, 1, "");
        at(30).close(&DescriptorsClosing { first: 3, last: u32::MAX }, 0);
        call(40, "chdir", 0, 0, "./logs");
        call(50, "open", 0, 3, "second");
        let name = |ticks, descriptor| at(ticks).file(descriptor).name.to_string();
        assert_eq!(
            [name(30, 3), name(50, 3), name(60, 1)],
            ["/home/first", "/home/logs/second", "/home/first"]
        );
        assert_eq!(name(35, 3), "(unknown descriptor)");
        assert_eq!(at(15).usage(3).1, 31);
    }
}
