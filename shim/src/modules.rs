//! Tells the collector what a process has mapped and inherited. It may be gone before `/proc` could be read.

use crate::loader::{self, Object};
use crate::session::{self, Session};
use crate::sys;
use crate::text::join;
use crate::thread::Thread;
use crate::{Unshared, functions, memory, patcher, python};
use core::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::*};
use jtrace_protocol::message::{DescriptorInherited, ModuleMapped, ModulesLeft, WantsModulesOpened};
use jtrace_protocol::plan::{MPI_PREFIX, PATCH_ANY, PATCH_MPI, PATCH_NONE};
use jtrace_protocol::record::MAX_TEXT;

/// How many objects have been announced, and a hash of them.
static COUNT: AtomicUsize = AtomicUsize::new(0);
static HASH: AtomicU64 = AtomicU64::new(0);
/// A hash of their files alone.
static INODES: AtomicU64 = AtomicU64::new(0);
/// Set by `dlopen`. A list of the same length may differ after `dlclose`.
static MAY_DIFFER: AtomicBool = AtomicBool::new(false);

/// Set by `dlclose`. Even a list that looks the same may then hold a fresh, unpatched copy.
static MAY_HAVE_REMOVED: AtomicBool = AtomicBool::new(false);

/// Set by `dlclose` too, and cleared when the collector has been told what is left.
static IS_REMOVAL_UNTOLD: AtomicBool = AtomicBool::new(false);
/// Set by `dlopen` too, and cleared by whatever announces its objects.
static IS_ADDITION_UNTOLD: AtomicBool = AtomicBool::new(false);

/// Each object's code, once functions are chosen. The dynamic linker's own list may be read only under its lock.
#[unsafe(link_section = ".bss.large")]
static BOUNDS: [[AtomicUsize; 2]; 2048] = [const { [const { AtomicUsize::new(0) }; 2] }; _];

/// Static, because the stack may be small. Used only at start-up and under the dynamic linker's lock.
#[unsafe(link_section = ".bss.large")]
static BUFFERS: Unshared<Buffers> = Unshared::new([[0; MAX_TEXT]; 2]);
/// The same, under the lock of the list alone.
#[unsafe(link_section = ".bss.large")]
static LIST_BUFFERS: Unshared<Buffers> = Unshared::new([[0; MAX_TEXT]; 2]);

type Buffers = [[u8; MAX_TEXT]; 2];

pub(crate) fn before_opening(thread: &Thread) {
    if IS_REMOVAL_UNTOLD.swap(false, Relaxed) {
        with_list(&mut |buffers| announce_survivors(thread, buffers));
    }
    MAY_DIFFER.store(true, Relaxed);
    IS_ADDITION_UNTOLD.store(true, Relaxed);
}

pub(crate) fn before_closing(thread: &Thread) {
    announce_silent_objects(thread);
    MAY_HAVE_REMOVED.store(true, Relaxed);
    IS_REMOVAL_UNTOLD.store(true, Relaxed);
}

fn with_list(work: &mut dyn FnMut(&mut Buffers)) {
    // SAFETY: see `LIST_BUFFERS`.
    loader::with_list_locked(&mut || work(unsafe { &mut *LIST_BUFFERS.get() }));
}

fn announce_survivors(thread: &Thread, [text, _]: &mut Buffers) {
    let mut length = 0;
    for (place, object) in text.as_chunks_mut().0.iter_mut().zip(loader::objects()) {
        *place = object.bias.to_ne_bytes();
        length += place.len();
    }
    if let Some(biases) = text.get(..length).filter(|biases| biases.len() < MAX_TEXT) {
        thread.send_with_text(ModulesLeft {}, biases);
    }
}

/// An object that was linked without the start files does not call us when it is loaded. It is not patched, since
/// that needs the dynamic linker's other lock.
pub(crate) fn announce_silent_objects(thread: &Thread) {
    if !IS_ADDITION_UNTOLD.load(Relaxed) || !IS_ADDITION_UNTOLD.swap(false, Relaxed) {
        return;
    }
    let mut may_vanish = false;
    with_list(&mut |buffers| {
        for object in loader::objects().skip(unchanged_count(MAY_HAVE_REMOVED.load(Relaxed))) {
            announce(thread, object, buffers, false);
            may_vanish |= could_be_temporary(object);
        }
    });
    if let Some(session) = session::current() {
        hand_over_files(thread, session, may_vanish);
    }
}

pub(crate) fn is_in_known_code(address: usize) -> bool {
    let mut known = BOUNDS.iter().take(COUNT.load(Relaxed));
    known.any(|[start, end]| (start.load(Relaxed)..end.load(Relaxed)).contains(&address))
}

/// # Safety
/// It must be called only at start-up.
pub(crate) unsafe fn announce_start(thread: &Thread) {
    // SAFETY: see `BUFFERS`.
    let [buffer, _] = unsafe { &mut *BUFFERS.get() };
    let mut describe = |fd: i32, read: &dyn Fn(&mut [u8]) -> Option<usize>| {
        if let Some(name) = read(buffer).and_then(|length| buffer.get(..length)) {
            thread.send_with_text(DescriptorInherited { descriptor: fd }, name);
        }
    };
    describe(libc::AT_FDCWD, &sys::getcwd);
    for (fd, link) in (0..).zip([c"/proc/self/fd/0", c"/proc/self/fd/1", c"/proc/self/fd/2"]) {
        describe(fd, &|buffer| sys::read_link(link, buffer));
    }
    // SAFETY: the caller's promise.
    unsafe { announce_changes(thread) };
}

/// The sooner the collector opens a file, the less likely it is to have been rebuilt or deleted.
fn hand_over_files(thread: &Thread, session: &Session, may_vanish: bool) {
    let files = INODES.load(Relaxed);
    let recent = &session.control.recent_programs;
    if recent[(files >> 32) as usize % recent.len()].swap(files, Relaxed) == files {
        return;
    }
    if may_vanish {
        thread.ask(session, WantsModulesOpened {}, |_| ());
    } else {
        session.wake_collector();
    }
}

/// Programs that unpack or compile a plugin often delete it as soon as it is loaded.
fn could_be_temporary(object: &Object) -> bool {
    let is_installed =
        object.path().split(|byte| *byte == b'/').any(|folder| folder == b"lib" || folder == b"lib64");
    !is_installed && !object.is_ours() && object.path().contains(&b'/')
}

/// An allocator that is opened later serves only itself.
fn is_traced_allocator(object: &Object) -> bool {
    COUNT.load(Relaxed) == 0 && memory::session().is_some() && object.definition(b"malloc", b"").is_some()
}

fn hash_of_first(count: usize) -> u64 {
    let words = loader::objects()
        .take(count)
        .flat_map(|object| object.path().iter().map(|byte| *byte as usize).chain([object.bias]));
    words.fold(0, |hash, word| mix(hash, word as u64))
}

/// How many objects at the start of the list are known to have been announced.
fn unchanged_count(may_have_removed: bool) -> usize {
    let known = COUNT.load(Relaxed);
    if !may_have_removed && hash_of_first(known) == HASH.load(Relaxed) { known } else { known.min(1) }
}

fn mix(hash: u64, word: u64) -> u64 {
    (hash ^ word).wrapping_mul(0x100_0000_01b3)
}

/// # Safety
/// It must be called only at start-up or under the dynamic linker's lock.
pub unsafe fn announce_changes(thread: &Thread) {
    let known = COUNT.load(Relaxed);
    let count = loader::objects().count();
    if !MAY_DIFFER.swap(false, Relaxed) && count == known {
        return;
    }
    IS_ADDITION_UNTOLD.store(false, Relaxed);
    let unchanged = unchanged_count(MAY_HAVE_REMOVED.swap(false, Relaxed));
    let mut wants_plan = false;
    let mut may_vanish = false;
    let patching = session::current().map_or(PATCH_NONE, |session| session.control.patching.load(Relaxed));
    for object in loader::objects().skip(unchanged) {
        // SAFETY: see `BUFFERS`.
        announce(thread, object, unsafe { &mut *BUFFERS.get() }, true);
        may_vanish |= known != 0 && could_be_temporary(object);
        wants_plan |= patching == PATCH_ANY
            || is_traced_allocator(object)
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
        Some(session) => hand_over_files(thread, session, may_vanish),
        None => {}
    }
}

fn announce(
    thread: &Thread,
    object: &Object,
    [buffer, spare]: &mut Buffers,
    may_be_patched: bool,
) -> Option<()> {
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
    let module = ModuleMapped {
        bias: object.bias as u64,
        inode,
        is_program: object.path().is_empty(),
        is_late: COUNT.load(Relaxed) != 0,
        may_be_patched,
        is_allocator: is_traced_allocator(object),
    };
    thread.send_with_text(module, path.to_bytes());
    python::look_for_interpreter(thread, object);
    Some(())
}
