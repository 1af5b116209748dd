//! Finds symbols by reading the dynamic linker's list of objects.
//!
//! `dlsym` will not do: it takes a lock, may allocate and clears a pending `dlerror`, and `dlvsym` skips
//! the unversioned definitions in the user's own preloads.

mod object;

use core::marker::PhantomData;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};
pub use object::Object;

#[repr(C)]
struct Debug {
    version: i32,
    first: Option<&'static Object>,
}

// The imports are weak, so that the library also loads into a musl program, which has only the second.
core::arch::global_asm!(
    ".pushsection .data.rel.ro.jtrace_debug, \"aw\"",
    ".weak _r_debug; .weak _dl_debug_addr",
    ".globl jtrace_debug; .hidden jtrace_debug",
    ".p2align 3",
    "jtrace_debug: .quad _r_debug, _dl_debug_addr",
    ".popsection",
);

#[repr(C)]
struct DebugImports {
    glibc: Option<&'static Debug>,
    musl: Option<&'static &'static Debug>,
}

unsafe extern "C" {
    safe static jtrace_debug: DebugImports;
}

/// The objects come in load order. Those that were opened late may be closed, so use them only under the loader's lock.
pub fn objects() -> impl Iterator<Item = &'static Object> {
    let debug = jtrace_debug.glibc.or(jtrace_debug.musl.copied());
    core::iter::successors(debug.and_then(|debug| debug.first), |object| object.next)
}

/// Returns true to stop.
type Visitor<'visit> = &'visit mut dyn FnMut(&libc::dl_phdr_info) -> bool;

/// No object can join or leave the list meanwhile.
fn visit_objects(mut visit: Visitor) {
    type Callback = extern "C" fn(&libc::dl_phdr_info, usize, &mut Visitor) -> i32;
    type Iterate = unsafe extern "C" fn(Callback, &mut Visitor) -> i32;
    static ITERATE: Lazy<Iterate> = Lazy::new("dl_iterate_phdr");
    extern "C" fn callback(object: &libc::dl_phdr_info, _: usize, visit: &mut Visitor) -> i32 {
        visit(object).into()
    }
    // SAFETY: the type is the function's own.
    unsafe { ITERATE.get().map(|iterate| iterate(callback, &mut visit)) };
}

/// Runs `work` while no object can join or leave the list.
pub fn with_list_locked(work: &mut dyn FnMut()) {
    visit_objects(&mut |_| {
        work();
        true
    });
}

pub fn is_glibc() -> bool {
    jtrace_debug.glibc.is_some()
}

/// The definition that a caller would have reached without us, and its object. `version` is empty or the
/// part after `GLIBC_`.
pub fn next_definition(name: &[u8], version: &[u8]) -> Option<(usize, &'static Object)> {
    later_objects().find_map(|object| Some((object.definition(name, version)?, object)))
}

/// The objects that come after this library.
pub fn later_objects() -> impl Iterator<Item = &'static Object> {
    objects().skip_while(|object| !object.is_ours()).skip(1)
}

/// glibc's own definition, whoever else interposes it.
///
/// # Safety
/// `T` must be the pointer type that matches the symbol.
pub unsafe fn glibc<T: Copy>(name: &str) -> Option<T> {
    let mut glibc_objects = objects().filter(|object| object.is_glibc());
    let address = glibc_objects.find_map(|object| object.definition(name.as_bytes(), b""))?;
    // SAFETY: the caller's promise.
    Some(unsafe { core::mem::transmute_copy(&address) })
}

/// One of glibc's own functions, looked up on first use.
pub struct Lazy<T> {
    name: &'static str,
    address: AtomicUsize,
    signature: PhantomData<T>,
}

impl<T: Copy> Lazy<T> {
    pub const fn new(name: &'static str) -> Self {
        Self { name, address: AtomicUsize::new(0), signature: PhantomData }
    }

    /// # Safety
    /// As for [`glibc`].
    pub unsafe fn get(&self) -> Option<T> {
        // SAFETY: the caller's promise.
        unsafe {
            if self.address.load(Relaxed) == 0 {
                self.address.store(glibc(self.name)?, Relaxed);
            }
            Some(core::mem::transmute_copy(&self.address.load(Relaxed)))
        }
    }
}
