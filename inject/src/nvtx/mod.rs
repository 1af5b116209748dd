//! NVTX, versions 2 and 3. Each module with a copy of it hands us its table of functions to fill.

mod extensions;

use core::sync::atomic::{AtomicU64, Ordering::Relaxed};
use jtrace_protocol::message::Nvtx;
use jtrace_protocol::nvtx::{self, Kind, NARROW, WIDE, name_hash};
use jtrace_protocol::record::MAX_TEXT;
use jtrace_shim::thread;

/// What push and pop return with no tool attached.
const NOT_TRACKED: i32 = -2;
/// Set in the handle of a string or a range whose name is that of `--capture-range`.
const CAPTURES: u64 = 1;

#[repr(C)]
struct Attributes {
    version: u16,
    size: u16,
    category: u32,
    colour_type: i32,
    colour: u32,
    payload_type: i32,
    reserved: i32,
    payload: u64,
    message_type: i32,
    message: usize,
}

#[derive(Clone, Copy)]
enum Name<'program> {
    Narrow(usize),
    Wide(usize),
    Registered(u64),
    Described(Option<&'program Attributes>),
}

fn new_handle() -> u64 {
    static LAST: AtomicU64 = AtomicU64::new(1);
    (LAST.fetch_add(1, Relaxed) + 1) << 1
}

/// Up to its end or to the most that a message holds.
///
/// # Safety
/// `start` must be null or a string of such units.
unsafe fn string<Unit: Copy + Default + PartialEq>(start: usize) -> &'static [u8] {
    // SAFETY: the caller's promise.
    unsafe {
        let is_inside = |at: &usize| start != 0 && (start as *const Unit).add(*at).read() != Unit::default();
        let units = (0..MAX_TEXT / size_of::<Unit>()).take_while(is_inside).count();
        if units == 0 {
            &[]
        } else {
            core::slice::from_raw_parts(start as *const u8, units * size_of::<Unit>())
        }
    }
}

/// Returns the handle, which has [`CAPTURES`] added if it is a new one and that applies.
fn send(kind: Kind, domain: u64, mut handle: u64, category: u32, name: Name) -> u64 {
    let thread = thread::current();
    let mut attributes = nvtx::Attributes { category, ..Default::default() };
    let Some(session) = thread.session() else { return handle };
    let (message_type, message) = match name {
        Name::Narrow(text) => (1, text),
        Name::Wide(text) => (2, text),
        Name::Registered(handle) => (3, handle as usize),
        Name::Described(Some(given)) if usize::from(given.size) >= size_of::<Attributes>() => {
            attributes = nvtx::Attributes {
                category: given.category,
                has_colour: given.colour_type != 0,
                colour: given.colour,
                payload_type: given.payload_type,
                payload: given.payload,
            };
            (given.message_type, given.message)
        }
        Name::Described(_) => (0, 0),
    };
    // SAFETY: the program passed it as such a string.
    let (encoding, text) = unsafe {
        match message_type {
            1 => (NARROW, string::<u8>(message)),
            2 => (WIDE, string::<u32>(message)),
            3 => (message as u64, &[][..]),
            _ => (NARROW, &[][..]),
        }
    };
    let wanted = session.control.capture_range.load(Relaxed);
    let captures = match encoding {
        NARROW | WIDE => {
            wanted > 1
                && name_hash(text.iter().copied().step_by(if encoding == WIDE { 4 } else { 1 })) == wanted
        }
        registered => registered & CAPTURES != 0,
    };
    let (pushed, capture_depth) = (&thread.foreign.pushed, &thread.foreign.capture_depth);
    handle |= u64::from(captures && matches!(kind, Kind::Start | Kind::Register));
    if kind == Kind::Push {
        pushed.set(pushed.get().wrapping_add(1));
    }
    if captures && (kind == Kind::Start || (kind == Kind::Push && capture_depth.get() == 0)) {
        capture_depth.set(if kind == Kind::Push { pushed.get() } else { capture_depth.get() });
        thread.capture(session, true);
    }
    thread.send_with_text(Nvtx { kind, domain, handle, encoding, attributes }, text);
    let depth = if kind == Kind::Pop { pushed.replace(pushed.get().saturating_sub(1)) } else { 0 };
    if (depth != 0 && depth == capture_depth.get()) || (kind == Kind::End && handle & CAPTURES != 0) {
        capture_depth.set(if kind == Kind::Pop { 0 } else { capture_depth.get() });
        thread.capture(session, false);
    }
    handle
}

fn push(domain: u64, name: Name) -> i32 {
    send(Kind::Push, domain, 0, 0, name);
    NOT_TRACKED
}

fn pop(domain: u64) -> i32 {
    send(Kind::Pop, domain, 0, 0, Name::Narrow(0));
    NOT_TRACKED
}

/// Fills a module's table from lines of the form `index => |arguments| -> result { body }`.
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
        let (mut start, mut last) = (core::ptr::null_mut(), 0);
        let is_there = export_table(1)
            .is_some_and(|callbacks| (callbacks.module_table)(module, &mut start, &mut last) != 0);
        if is_there && !start.is_null() {
            core::slice::from_raw_parts_mut(start, last as usize)
        } else {
            &mut []
        }
    };
    let (core, with_domains) = (table(1), table(5));
    fill! { core;
        1 => |given: Option<&Attributes>| { send(Kind::Mark, 0, 0, 0, Described(given)); }
        2 => |text: usize| { send(Kind::Mark, 0, 0, 0, Narrow(text)); }
        3 => |text: usize| { send(Kind::Mark, 0, 0, 0, Wide(text)); }
        4 => |given: Option<&Attributes>| -> u64 { send(Kind::Start, 0, new_handle(), 0, Described(given)) }
        5 => |text: usize| -> u64 { send(Kind::Start, 0, new_handle(), 0, Narrow(text)) }
        6 => |text: usize| -> u64 { send(Kind::Start, 0, new_handle(), 0, Wide(text)) }
        7 => |range: u64| { send(Kind::End, 0, range, 0, Narrow(0)); }
        8 => |given: Option<&Attributes>| -> i32 { push(0, Described(given)) }
        9 => |text: usize| -> i32 { push(0, Narrow(text)) }
        10 => |text: usize| -> i32 { push(0, Wide(text)) }
        11 => | | -> i32 { pop(0) }
        12 => |category: u32, text: usize| { send(Kind::Category, 0, 0, category, Narrow(text)); }
        13 => |category: u32, text: usize| { send(Kind::Category, 0, 0, category, Wide(text)); }
        14 => |tid: u32, text: usize| { send(Kind::Thread, 0, tid.into(), 0, Narrow(text)); }
        15 => |tid: u32, text: usize| { send(Kind::Thread, 0, tid.into(), 0, Wide(text)); }
    }
    fill! { with_domains;
        1 => |domain: u64, given: Option<&Attributes>| { send(Kind::Mark, domain, 0, 0, Described(given)); }
        2 => |domain: u64, given: Option<&Attributes>| -> u64 { send(Kind::Start, domain, new_handle(), 0, Described(given)) }
        3 => |domain: u64, range: u64| { send(Kind::End, domain, range, 0, Narrow(0)); }
        4 => |domain: u64, given: Option<&Attributes>| -> i32 { push(domain, Described(given)) }
        5 => |domain: u64| -> i32 { pop(domain) }
        8 => |domain: u64, category: u32, text: usize| { send(Kind::Category, domain, 0, category, Narrow(text)); }
        9 => |domain: u64, category: u32, text: usize| { send(Kind::Category, domain, 0, category, Wide(text)); }
        10 => |domain: u64, text: usize| -> u64 { send(Kind::Register, domain, new_handle(), 0, Narrow(text)) }
        11 => |domain: u64, text: usize| -> u64 { send(Kind::Register, domain, new_handle(), 0, Wide(text)) }
        12 => |text: usize| -> u64 { send(Kind::Domain, 0, new_handle(), 0, Narrow(text)) }
        13 => |text: usize| -> u64 { send(Kind::Domain, 0, new_handle(), 0, Wide(text)) }
    }
    1
}
