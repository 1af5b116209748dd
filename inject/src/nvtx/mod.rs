//! NVTX, versions 2 and 3. Each module with a copy of it hands us its table of functions to fill.

mod capture;
mod extensions;
mod name;

use capture::CAPTURES;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};
use jtrace_protocol::message::Nvtx;
use jtrace_protocol::nvtx::{self, Kind};
use jtrace_shim::thread;
use name::{Attributes, Name, NarrowText, WideText};

/// What push and pop return with no tool attached.
const NOT_TRACKED: i32 = -2;
/// NVTX's numbers for its table of callbacks, and for the two sets of functions that we fill.
const CALLBACKS_TABLE: u32 = 1;
const CORE_MODULE: u32 = 1;
const DOMAINS_MODULE: u32 = 5;

/// A handle is even, which leaves a bit for [`CAPTURES`].
fn new_handle() -> u64 {
    static LAST: AtomicU64 = AtomicU64::new(1);
    (LAST.fetch_add(1, Relaxed) + 1) << 1
}

/// Returns the handle, which has [`CAPTURES`] added if it is a new one and that applies.
fn send(kind: Kind, domain: u64, mut handle: u64, category: u32, name: Name) -> u64 {
    let thread = thread::current();
    let Some(session) = thread.session() else { return handle };
    let attributes = name.attributes().unwrap_or(nvtx::Attributes { category, ..Default::default() });
    let name = name.read();
    let is_wanted = capture::is_wanted(&name, session);
    if is_wanted && matches!(kind, Kind::Start | Kind::Register) {
        handle |= CAPTURES;
    }
    if capture::enter(&thread.nvtx_depth, kind, is_wanted) {
        thread.capture(session, true);
    }
    thread.send_with_text(Nvtx { kind, domain, handle, encoding: name.encoding, attributes }, name.text);
    if capture::leave(&thread.nvtx_depth, kind, handle) {
        thread.capture(session, false);
    }
    handle
}

fn push(domain: u64, name: Name) -> i32 {
    send(Kind::Push, domain, 0, 0, name);
    NOT_TRACKED
}

fn pop(domain: u64) -> i32 {
    send(Kind::Pop, domain, 0, 0, Name::None);
    NOT_TRACKED
}

/// Fills a module's table from lines of the form `index => |arguments| -> result { body }`. The indices are NVTX's
/// callback ids.
macro_rules! fill {
    ($table:expr; $($index:literal => |$($argument:ident: $type:ty),*| $(-> $result:ty)? $body:block)*) => {$({
        extern "C" fn function($($argument: $type),*) $(-> $result)? $body
        if let Some(Some(place)) = $table.get_mut($index) {
            **place = function as *const () as usize;
        }
    })*};
}

#[repr(C)]
struct Callbacks {
    size: usize,
    module_table:
        unsafe extern "C" fn(module: u32, table: &mut *mut Option<&'static mut usize>, last: &mut u32) -> i32,
}

#[unsafe(no_mangle)]
unsafe extern "C" fn InitializeInjectionNvtx2(
    export_table: unsafe extern "C" fn(id: u32) -> Option<&'static Callbacks>,
) -> i32 {
    use Name::{Described, Narrow, Wide};
    // SAFETY: NVTX's own protocol for tools; a table has at least as many entries as it says.
    let table = |module| unsafe {
        let mut start = core::ptr::null_mut();
        let mut last = 0;
        let is_there = export_table(CALLBACKS_TABLE)
            .is_some_and(|callbacks| (callbacks.module_table)(module, &mut start, &mut last) != 0);
        if is_there && !start.is_null() {
            core::slice::from_raw_parts_mut(start, last as usize)
        } else {
            &mut []
        }
    };
    let core = table(CORE_MODULE);
    let with_domains = table(DOMAINS_MODULE);
    fill! { core;
        1 => |given: Option<&Attributes>| { send(Kind::Mark, 0, 0, 0, Described(given)); }
        2 => |text: NarrowText| { send(Kind::Mark, 0, 0, 0, Narrow(text)); }
        3 => |text: WideText| { send(Kind::Mark, 0, 0, 0, Wide(text)); }
        4 => |given: Option<&Attributes>| -> u64 { send(Kind::Start, 0, new_handle(), 0, Described(given)) }
        5 => |text: NarrowText| -> u64 { send(Kind::Start, 0, new_handle(), 0, Narrow(text)) }
        6 => |text: WideText| -> u64 { send(Kind::Start, 0, new_handle(), 0, Wide(text)) }
        7 => |range: u64| { send(Kind::End, 0, range, 0, Name::None); }
        8 => |given: Option<&Attributes>| -> i32 { push(0, Described(given)) }
        9 => |text: NarrowText| -> i32 { push(0, Narrow(text)) }
        10 => |text: WideText| -> i32 { push(0, Wide(text)) }
        11 => | | -> i32 { pop(0) }
        12 => |category: u32, text: NarrowText| { send(Kind::Category, 0, 0, category, Narrow(text)); }
        13 => |category: u32, text: WideText| { send(Kind::Category, 0, 0, category, Wide(text)); }
        14 => |tid: u32, text: NarrowText| { send(Kind::Thread, 0, tid.into(), 0, Narrow(text)); }
        15 => |tid: u32, text: WideText| { send(Kind::Thread, 0, tid.into(), 0, Wide(text)); }
    }
    fill! { with_domains;
        1 => |domain: u64, given: Option<&Attributes>| { send(Kind::Mark, domain, 0, 0, Described(given)); }
        2 => |domain: u64, given: Option<&Attributes>| -> u64 { send(Kind::Start, domain, new_handle(), 0, Described(given)) }
        3 => |domain: u64, range: u64| { send(Kind::End, domain, range, 0, Name::None); }
        4 => |domain: u64, given: Option<&Attributes>| -> i32 { push(domain, Described(given)) }
        5 => |domain: u64| -> i32 { pop(domain) }
        8 => |domain: u64, category: u32, text: NarrowText| { send(Kind::Category, domain, 0, category, Narrow(text)); }
        9 => |domain: u64, category: u32, text: WideText| { send(Kind::Category, domain, 0, category, Wide(text)); }
        10 => |domain: u64, text: NarrowText| -> u64 { send(Kind::Register, domain, new_handle(), 0, Narrow(text)) }
        11 => |domain: u64, text: WideText| -> u64 { send(Kind::Register, domain, new_handle(), 0, Wide(text)) }
        12 => |text: NarrowText| -> u64 { send(Kind::Domain, 0, new_handle(), 0, Narrow(text)) }
        13 => |text: WideText| -> u64 { send(Kind::Domain, 0, new_handle(), 0, Wide(text)) }
    }
    1
}
