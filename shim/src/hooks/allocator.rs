//! The allocator's functions, which are timed for `--trace malloc` and sampled for `--trace memory`.

use super::timed;
use crate::entry::Entry;
use crate::frame::Frame;
use crate::memory::sampled_blocks::{self, Block};
use crate::session::{self, Session};
use crate::stacks::caller_registers;
use crate::thread::{self, Thread};
use crate::{arch, functions, loader, memory};
use core::sync::atomic::Ordering::Relaxed;
use jtrace_protocol::memory::{FOLLOWED, Kind};
use jtrace_protocol::message::{Allocated, ExitBegan, Freed};
use jtrace_protocol::record::Encoded;
use jtrace_table::{Allocation, Subject};

/// The stub that a patched function of the allocator is to jump to.
pub fn stub_for(allocation: Allocation, size: Subject) -> usize {
    let is_timed =
        session::current().is_some_and(|session| session.control.times_allocator.load(Relaxed) != 0);
    let allocator = || loader::objects().find(|object| object.definition(b"malloc", b"").is_some());
    // No caller of glibc's functions counts on a register that the ordinary stub changes.
    if is_timed && allocator().is_some_and(loader::Object::is_glibc) {
        return arch::stub_call();
    }
    let stub = match (allocation, size) {
        (Allocation::Frees, _) if is_timed => arch::jtrace_stub_free_slowly,
        _ if is_timed => arch::jtrace_stub_allocate_slowly,
        (Allocation::Frees, _) => arch::jtrace_stub_free,
        (Allocation::Resizes, Subject::Number(1)) => arch::jtrace_stub_resize,
        (Allocation::Resizes, _) => arch::jtrace_stub_allocate_slowly,
        (_, Subject::Number(0)) => arch::jtrace_stub_allocate_0,
        (_, Subject::Number(1)) => arch::jtrace_stub_allocate_1,
        (_, Subject::Number(2)) => arch::jtrace_stub_allocate_2,
        (_, Subject::Product(0)) => arch::jtrace_stub_allocate_product,
        _ => arch::jtrace_stub_allocate_slowly,
    };
    stub as *const () as usize
}

/// What the pre hook of an allocation leaves for its post hook.
struct Pending {
    /// It is `None` unless the block is to be sampled.
    mean_gap: Option<u64>,
    /// What was left of the sampler's gap when the real function was called.
    gap_left: u64,
    /// The sampled block that is being resized, and when that began.
    old: Option<Block>,
    since_ticks: u64,
}

impl Pending {
    const NOTHING: Self = Self { mean_gap: None, gap_left: 0, old: None, since_ticks: 0 };

    fn keep(self, frame: &mut Frame) {
        let Self { mean_gap, gap_left, old, since_ticks } = self;
        frame.kept =
            [mean_gap.unwrap_or(0) as usize, gap_left as usize, Block::to_word(old), since_ticks as usize, 0];
    }

    fn of(frame: &Frame) -> Self {
        let [mean_gap, gap_left, old, since_ticks, _] = frame.kept;
        Self {
            mean_gap: (mean_gap != 0).then_some(mean_gap as u64),
            gap_left: gap_left as u64,
            old: Block::from_word(old),
            since_ticks: since_ticks as u64,
        }
    }
}

fn size_asked(frame: &Frame) -> u64 {
    timed::subject(frame, frame.entry)
}

fn begin(frame: &mut Frame, entry: &Entry, resizes: bool) -> usize {
    let sampler = &thread::current().sampler;
    let mut pending = Pending::NOTHING;
    match memory::session() {
        Some(session) => {
            pending.mean_gap = sampler.spend(size_asked(frame), session);
            pending.gap_left = sampler.gap_left();
            pending.old = if resizes { sampled_blocks::remove(frame.args[0]) } else { None };
            pending.since_ticks = pending.old.map_or(0, |_| session.now());
        }
        None => sampler.bytes_left.set(u64::MAX),
    }
    pending.keep(frame);
    begin_timing(frame, entry)
}

fn begin_timing(frame: &mut Frame, entry: &Entry) -> usize {
    match (arch::caller_behind_saving(frame), entry.subject) {
        (Some(caller), _) => {
            (frame.token, frame.start) =
                thread::current().enter_from(caller, entry.function, &|| size_asked(frame));
            entry.real()
        }
        (None, Subject::Product(_)) => timed::pre_any(frame, entry),
        (None, _) => timed::pre_argument(frame, entry),
    }
}

pub extern "C" fn pre_allocate(frame: &mut Frame, entry: &Entry) -> usize {
    begin(frame, entry, false)
}

pub extern "C" fn pre_resize(frame: &mut Frame, entry: &Entry) -> usize {
    begin(frame, entry, true)
}

pub extern "C" fn pre_free(frame: &mut Frame, entry: &Entry) -> usize {
    if let Some(session) = memory::session()
        && sampled_blocks::remove(frame.args[0]).is_some()
    {
        report_free(thread::current(), frame.args[0], session.now());
    }
    begin_timing(frame, entry)
}

pub extern "C" fn post_returned(result: usize, frame: &mut Frame) -> usize {
    timed::post_result(result, frame);
    finish(frame, result);
    result
}

pub extern "C" fn post_stored(result: usize, frame: &mut Frame) -> usize {
    timed::post_result(result, frame);
    if result as i32 == 0 {
        // SAFETY: the real function has just stored it.
        finish(frame, unsafe { (frame.args[0] as *const usize).read() });
    }
    result
}

fn report_free(thread: &Thread, address: usize, since_ticks: u64) {
    thread.report_free(Freed { kind: Kind::Heap, address: address as u64, bytes: 0, since_ticks });
}

/// `address` is the new block's, or 0.
fn finish(frame: &Frame, address: usize) {
    let Pending { mut mean_gap, gap_left, old, since_ticks } = Pending::of(frame);
    if mean_gap.is_none() && old.is_none() {
        return;
    }
    let thread = thread::current();
    let bytes = size_asked(frame);
    // If `new` has called `malloc`, say, that inner call has given the block its one chance.
    let has_inner_call = thread.sampler.gap_left() != gap_left;
    if let Some(old) = old {
        let has_failed = address == 0 && bytes != 0;
        // A string that grows by a character at a time must not be sampled at every step.
        let is_much_the_same = old.has_class_of(bytes) && !has_inner_call;
        let is_known = is_much_the_same && old.is_followed() && address == frame.args[0];
        if (has_failed || is_known) && old.insert() {
            return;
        }
        report_free(thread, frame.args[0], since_ticks);
        if is_much_the_same {
            mean_gap = Some(FOLLOWED);
        }
    }
    if let Some(mean_gap) = mean_gap.filter(|_| address != 0 && !has_inner_call)
        && let Some(session) = thread.session_for_new_blocks()
    {
        sample(thread, session, frame, address, mean_gap);
    }
}

#[inline(never)]
fn sample(thread: &Thread, session: &Session, frame: &Frame, address: usize, mean_gap: u64) {
    let bytes = size_asked(frame);
    if !Block::new(address, bytes, mean_gap == FOLLOWED).insert() {
        session.control.lost_stacks.fetch_add(1, Relaxed);
        return;
    }
    let registers = caller_registers(frame);
    let block = Allocated { registers, kind: Kind::Heap, address: address as u64, bytes, mean_gap };
    // SAFETY: the registers are those of the stub's caller.
    let stack_bytes = unsafe { thread.send_with_stack(session, &mut Encoded::new(&block), registers) };
    thread.sampler.pay_for_stack(stack_bytes, session);
}

pub extern "C" fn pre_exit(frame: &mut Frame, entry: &Entry) -> usize {
    let thread = thread::current();
    functions::restore_caller(frame);
    if thread.session().is_some() {
        thread.send(ExitBegan { is_only_python: false });
    }
    entry.real()
}
