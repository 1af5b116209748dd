//! A library opened with `RTLD_DEEPBIND` binds straight to glibc. This points those bindings at our stubs.

use crate::imports::{self, Destination};
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use jtrace_shim::{loader, thread};

/// Called under the loader's lock, after relocation and before the new objects' constructors.
pub fn notice_new_objects() {
    /// The objects that the program started with, which are never deep-bound.
    static INITIAL: AtomicUsize = AtomicUsize::new(0);
    if INITIAL.load(Relaxed) == 0 {
        INITIAL.store(loader::objects().count(), Relaxed);
    }
    if thread::current().deep_binding.take() {
        let late = || loader::objects().skip(INITIAL.load(Relaxed));
        let is_defined_late = |name: &[u8]| late().any(|late| late.definition(name, b"").is_some());
        for object in late() {
            imports::rebind(object, Destination::Stub, &|name| !is_defined_late(name));
        }
    }
}
