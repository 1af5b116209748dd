//! Tells the collector what a process has mapped and inherited. It may be gone before `/proc` could be read.

use crate::loader::{self, Object};
use crate::session::{self, Session};
use crate::sys;
use crate::text::join;
use crate::thread::Thread;
use crate::{Unshared, functions, patcher};
use core::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::*};
use jtrace_protocol::plan::{MPI_PREFIX, PATCH_ANY, PATCH_MPI, PATCH_NONE};
use jtrace_protocol::record::{MAX_TEXT, Message};

/// How many objects have been announced, and a hash of them.
static COUNT: AtomicUsize = AtomicUsize::new(0);
static HASH: AtomicU64 = AtomicU64::new(0);
/// A hash of their files alone.
static INODES: AtomicU64 = AtomicU64::new(0);
/// Set by `dlopen`. A list of the same length may differ after `dlclose`.
static MAY_DIFFER: AtomicBool = AtomicBool::new(false);

/// Set by `dlclose`. Even a list that looks the same may then hold a fresh, unpatched copy.
static MAY_HAVE_REMOVED: AtomicBool = AtomicBool::new(false);

/// Each object's code, once functions are chosen. The dynamic linker's own list may be read only under its lock.
#[unsafe(link_section = ".bss.large")]
static BOUNDS: [[AtomicUsize; 2]; 2048] = [const { [const { AtomicUsize::new(0) }; 2] }; _];

/// Static, because the stack may be small. Used only at start-up and under the dynamic linker's lock.
#[unsafe(link_section = ".bss.large")]
static BUFFERS: Unshared<[[u8; MAX_TEXT]; 2]> = Unshared::new([[0; MAX_TEXT]; 2]);

pub(crate) fn expect_change() {
    MAY_DIFFER.store(true, Relaxed);
}

pub(crate) fn expect_removal() {
    MAY_HAVE_REMOVED.store(true, Relaxed);
}

pub(crate) fn contain(address: usize) -> bool {
    let mut known = BOUNDS.iter().take(COUNT.load(Relaxed));
    known.any(|[start, end]| (start.load(Relaxed)..end.load(Relaxed)).contains(&address))
}

pub(crate) fn announce_start(thread: &Thread) {
    // SAFETY: see `BUFFERS`.
    let [buffer, _] = unsafe { &mut *BUFFERS.get() };
    let mut describe = |fd: i32, read: &dyn Fn(&mut [u8]) -> Option<usize>| {
        if let Some(name) = read(buffer).and_then(|length| buffer.get(..length)) {
            thread.message(Message::Descriptor, [fd as u64], name);
        }
    };
    describe(libc::AT_FDCWD, &sys::getcwd);
    for (fd, link) in (0..).zip([c"/proc/self/fd/0", c"/proc/self/fd/1", c"/proc/self/fd/2"]) {
        describe(fd, &|buffer| sys::read_link(link, buffer));
    }
    announce_changes(thread);
}

/// The sooner the collector opens a file, the less likely it is to have been rebuilt or deleted.
fn wake_for_new_files(session: &Session) {
    let (files, recent) = (INODES.load(Relaxed), &session.control.recent_programs);
    if recent[(files >> 32) as usize % recent.len()].swap(files, Relaxed) != files {
        session.wake_collector();
    }
}

fn mix(hash: u64, word: u64) -> u64 {
    (hash ^ word).wrapping_mul(0x100_0000_01b3)
}

/// Only at start-up or under the dynamic linker's lock.
pub fn announce_changes(thread: &Thread) {
    let (known, count) = (COUNT.load(Relaxed), loader::objects().count());
    if !MAY_DIFFER.swap(false, Relaxed) && count == known {
        return;
    }
    let hash_of_first = |count| {
        let words = loader::objects()
            .take(count)
            .flat_map(|o| o.path().iter().map(|byte| *byte as usize).chain([o.bias]));
        words.fold(0, |hash, word| mix(hash, word as u64))
    };
    let is_same = !MAY_HAVE_REMOVED.swap(false, Relaxed) && hash_of_first(known) == HASH.load(Relaxed);
    let (unchanged, mut wants_plan) = (if is_same { known } else { known.min(1) }, false);
    let patching = session::current().map_or(PATCH_NONE, |session| session.control.patching.load(Relaxed));
    for object in loader::objects().skip(unchanged) {
        announce(thread, object);
        wants_plan |= patching == PATCH_ANY
            || (patching == PATCH_MPI && object.file_name().starts_with(MPI_PREFIX.as_bytes()));
    }
    if wants_plan || functions::IN_USE.load(Relaxed) {
        let bounds = loader::objects().flat_map(Object::code_bounds);
        BOUNDS.as_flattened().iter().zip(bounds).for_each(|(place, bound)| place.store(bound, Relaxed));
    }
    COUNT.store(count, Relaxed);
    HASH.store(hash_of_first(count), Relaxed);
    match session::current() {
        Some(session) if wants_plan => patcher::patch_new_modules(thread, session),
        Some(session) => wake_for_new_files(session),
        None => {}
    }
}

fn announce(thread: &Thread, object: &Object) -> Option<()> {
    // SAFETY: see `BUFFERS`.
    let [buffer, spare] = unsafe { &mut *BUFFERS.get() };
    let path = match object.path() {
        b"" => {
            let length = sys::read_link(c"/proc/self/exe", spare)?;
            join(buffer, &[spare.get(..length)?])
        }
        path if path.starts_with(b"/") || path.starts_with(b"linux-vdso") => join(buffer, &[path]),
        path => {
            let length = sys::getcwd(spare)?;
            join(buffer, &[spare.get(..length)?, b"/", path])
        }
    }?;
    let inode = sys::inode(if object.path().is_empty() { c"/proc/self/exe" } else { path });
    INODES.store(mix(INODES.load(Relaxed), inode), Relaxed);
    thread.message(
        Message::Module,
        [object.bias as u64, inode, (COUNT.load(Relaxed) != 0).into(), object.path().is_empty().into()],
        path.to_bytes(),
    );
    Some(())
}
