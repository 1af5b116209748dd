//! What a distinct stack, name, file or lock costs, from its events to the end of the first screen and the JSON.

mod made_up;

use jtrace_report::{Format, Summary, View, render};
use jtrace_trace::*;
use made_up::*;
use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

/// Lists grow by doubling, and room that is not used takes no memory. So this is just under a power of two.
const COUNT: u32 = 28_000;

thread_local! {
    static LIVE_BYTES: Cell<isize> = const { Cell::new(0) };
    static PEAK_BYTES: Cell<isize> = const { Cell::new(0) };
}

fn count(bytes: isize) {
    LIVE_BYTES.set(LIVE_BYTES.get() + bytes);
    PEAK_BYTES.set(PEAK_BYTES.get().max(LIVE_BYTES.get()));
}

struct Counting;

// SAFETY: each call is passed on unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(layout.size() as isize);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        count(-(layout.size() as isize));
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(block, layout) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        count(size as isize - layout.size() as isize);
        // SAFETY: the caller's promise.
        unsafe { System.realloc(block, layout, size) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// `events` gets a stack of 30 frames and a new id.
fn peak_bytes_for_each(events: impl Fn(u32, u32) -> Vec<Event>) -> isize {
    let mut run = MadeUp::new("perf");
    run.function("read");
    let deep = (0..30).fold(0, |caller, depth| run.stack(caller, &format!("level{depth}")));
    let before = LIVE_BYTES.get();
    PEAK_BYTES.set(before);
    let mut runs: [Summary; 1] = [summary(&run.events)];
    (1..=COUNT).flat_map(|index| events(deep, deep + index)).for_each(|event| runs[0].accept(&event));
    for format in [Format::Table, Format::Json] {
        render(&runs, &[], &View::default(), format, &mut std::io::sink()).unwrap();
    }
    (PEAK_BYTES.get() - before) / COUNT as isize
}

fn name(id: u32) -> Event {
    Text::new(id, format!("/data/frame {id}")).into()
}

#[test]
fn a_stack_is_small() {
    let bytes = peak_bytes_for_each(|caller, id| {
        let sample = Sample { thread: 1, cpu_ns: MS, ..at(id) };
        vec![Stack { id, caller, location: caller, cut: false }.into(), sample.into()]
    });
    assert!(bytes <= 100, "{bytes}");
}

#[test]
fn a_range_name_is_small() {
    let bytes = peak_bytes_for_each(|_, id| {
        vec![name(id), Range { thread: 1, name: id, duration: MS, ..Range::default() }.into()]
    });
    assert!(bytes <= 400, "{bytes}");
}

#[test]
fn a_kernel_is_small() {
    let bytes = peak_bytes_for_each(|caller, id| {
        vec![name(id), GpuWork { name: id, caller, duration: MS, ..GpuWork::default() }.into()]
    });
    assert!(bytes <= 600, "{bytes}");
}

#[test]
fn a_file_is_small() {
    let bytes = peak_bytes_for_each(|caller, id| {
        let call = Call { function: 1, caller, file: id, duration: 900, ..Call::default() };
        vec![name(id), Event::Calls(Calls { thread: 1, calls: vec![call] })]
    });
    assert!(bytes <= 250, "{bytes}");
}

#[test]
fn a_contended_lock_is_small() {
    let bytes = peak_bytes_for_each(|stack, id| {
        let wait = LockWait { lock: id, thread: 1, waiter: stack, holder: stack, ..LockWait::default() };
        vec![name(id), LockWait { waits: 1, total_ns: MS, ..wait }.into()]
    });
    assert!(bytes <= 450, "{bytes}");
}
