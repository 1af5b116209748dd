//! What one call means to other threads: what it wakes as it begins, and what it has waited for as it ends.

use super::open_calls::OpenCall;
use super::python::{PythonCall, PythonWait};
use crate::facts::Lock;
use crate::tables::channels::{EndKind, Ends};
use jtrace_protocol::message::{GpuOrdered, UsesFutex};
use jtrace_table::{Effect, Meeting, Subject};
use jtrace_trace::{Action, Call, Medium, PYTHON_JOIN, UNKNOWN_AMOUNT};

/// A quicker call has not blocked, nor has a quicker stdio call left its buffer.
pub const QUICK_NS: u64 = 2000;
/// A quicker call has neither blocked nor woken a thread.
pub const LEAST_SYSTEM_CALL_NS: u64 = 400;
const LEAST_STDIO_NS: u64 = 700;
/// A quicker write has not waited for room, nor a quicker `poll` for its timeout.
const LEAST_BLOCKED_NS: u64 = 30_000;
/// A connection is taken as the first byte of its channel, which `connect` writes and `accept` reads.
const CONNECTION_BYTES: u64 = 1;

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Futex {
    Wait { value: u32 },
    Wake { count: u32 },
}

impl Futex {
    pub fn decode(&UsesFutex { operation, value }: &UsesFutex) -> Option<Self> {
        match operation as i32 {
            libc::FUTEX_WAIT | libc::FUTEX_WAIT_BITSET => Some(Self::Wait { value }),
            libc::FUTEX_WAKE | libc::FUTEX_WAKE_BITSET | libc::FUTEX_WAKE_OP => {
                Some(Self::Wake { count: value })
            }
            libc::FUTEX_REQUEUE | libc::FUTEX_CMP_REQUEUE => Some(Self::Wake { count: u32::MAX }),
            _ => None,
        }
    }
}

/// What messages have said about a call, beyond its subject.
#[derive(Clone, Copy, Default)]
pub struct Detail {
    pub condition: u64,
    pub futex: Option<Futex>,
    pub thread_token: Option<u64>,
    /// The time that it asked for, if it has waited for all of that.
    pub expired_after_ns: Option<u64>,
    pub python: Option<PythonCall>,
    /// As its own stack says.
    pub python_wait: PythonWait,
    pub gpu_order: Option<GpuOrdered>,
    /// The time that it spent on our CUDA events.
    pub in_events_ns: u64,
}

/// The part of a step that a call decides.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub struct PartialStep {
    pub action: Action,
    pub medium: Medium,
    pub object: u64,
    pub amount: u64,
}

/// What else tells the meaning of a call.
#[derive(Clone, Copy)]
pub struct Circumstances {
    /// The channels of its descriptor.
    pub ends: Option<Ends>,
    pub blocked_ns: u64,
    pub awaits_reply: bool,
}

fn is_stdio(open: &OpenCall) -> bool {
    matches!(open.info().subject, Subject::Stream(_) | Subject::Standard(_))
}

fn writes(open: &OpenCall) -> bool {
    let info = open.info();
    matches!(info.effect, Effect::Writes | Effect::CopiesFrom(_)) || info.meeting == Meeting::Sends
}

fn reads(open: &OpenCall) -> bool {
    open.info().effect == Effect::Reads || open.info().meeting == Meeting::Receives
}

fn bytes_moved(open: &OpenCall, call: &Call) -> u64 {
    if open.info().effect == Effect::Opens {
        return CONNECTION_BYTES;
    }
    let is_known = !is_stdio(open) && open.info().meeting == Meeting::Nothing;
    if is_known { call.result.max(0) as u64 } else { UNKNOWN_AMOUNT }
}

fn has_stayed_in_buffer(open: &OpenCall, call: &Call) -> bool {
    is_stdio(open) && call.duration < LEAST_STDIO_NS
}

fn medium_of(ends: Ends) -> Medium {
    if ends.kind == EndKind::Counter { Medium::Counter } else { Medium::Data }
}

/// `ended` is `None` while the call is open.
pub fn wake_of(open: &OpenCall, ended: Option<&Call>, ends: Option<Ends>) -> Option<PartialStep> {
    let info = open.info();
    let wakes = |medium, object| Some(PartialStep { action: Action::Wakes, medium, object, amount: 1 });
    let wakes_all =
        |medium, object| Some(PartialStep { action: Action::WakesAll, medium, object, amount: 0 });
    if let Some(python) = open.detail.python {
        let has_waiter = ended.is_none_or(|call| call.duration >= LEAST_SYSTEM_CALL_NS);
        return if python == PythonCall::Posts && has_waiter {
            wakes(Medium::Condition, open.subject)
        } else {
            None
        };
    }
    if let Some(token) = open.detail.thread_token {
        return wakes(Medium::Thread, token);
    }
    if info.launches {
        return wakes(Medium::Process, 0);
    }
    match (open.detail.futex, info.meeting, info.effect) {
        (Some(Futex::Wake { count: 1 }), ..) => return wakes(Medium::Futex, open.subject),
        (Some(Futex::Wake { .. }), ..) => return wakes_all(Medium::Futex, open.subject),
        (_, Meeting::Signals, _) => return wakes(Medium::Condition, open.subject),
        (_, Meeting::Broadcasts, _) => return wakes_all(Medium::Condition, open.subject),
        (_, Meeting::Posts, _) => return wakes(Medium::Semaphore, open.subject),
        (_, Meeting::SendsSignal, _) => return wakes_all(Medium::Signal, (open.subject as u32).into()),
        // Only a mutex that somebody waits for comes with a stack, and a condition wait lets go of others too.
        (_, Meeting::AwaitsCondition, _) if !open.has_own_stack => return None,
        (.., Effect::ReleasesMutex | Effect::ReleasesRwlock) => return wakes_all(Medium::Lock, open.subject),
        (.., Effect::LocksFile | Effect::LocksSection) if open.lock.is_none() => {
            return wakes_all(Medium::FileLock, open.file.text.0.into());
        }
        _ => {}
    }
    wake_on_channel(open, ended, ends?)
}

fn wake_on_channel(open: &OpenCall, ended: Option<&Call>, ends: Ends) -> Option<PartialStep> {
    let wakes = |action, amount| {
        Some(PartialStep { action, medium: medium_of(ends), object: ends.writes.into(), amount })
    };
    let effect = open.info().effect;
    if effect == Effect::Closes {
        return wakes(Action::WakesAll, 0);
    }
    if effect == Effect::Connects && ended.is_some() {
        return wakes(Action::Wakes, CONNECTION_BYTES);
    }
    if !writes(open) {
        return None;
    }
    match ended {
        Some(call) if call.failed || has_stayed_in_buffer(open, call) => None,
        Some(call) => wakes(Action::Wakes, bytes_moved(open, call)),
        None => wakes(Action::Wakes, 0),
    }
}

/// `None` for a call that is no wait, or that was refused at once.
pub fn wait_of(open: &OpenCall, call: &Call, circumstances: Circumstances) -> Option<PartialStep> {
    let waited = waited_for(open, call, circumstances)?;
    if call.unfinished {
        return Some(PartialStep { action: Action::StillWaits, ..waited });
    }
    match open.detail.expired_after_ns {
        Some(_) if call.duration < LEAST_BLOCKED_NS && open.info().meeting != Meeting::Sleeps => None,
        Some(amount) => Some(PartialStep { action: Action::TimesOut, amount, ..waited }),
        None if i32::from(call.errno) == libc::EINTR => {
            Some(PartialStep { action: Action::IsInterrupted, ..waited })
        }
        // The futex's word had changed already.
        None if call.failed && open.detail.futex.is_some() => Some(waited),
        None if open.info().meeting == Meeting::Polls && call.result == 0 => None,
        None => (!call.failed).then_some(waited),
    }
}

fn waited_for(open: &OpenCall, call: &Call, circumstances: Circumstances) -> Option<PartialStep> {
    let waits = |medium, object, amount| Some(PartialStep { action: Action::Waits, medium, object, amount });
    if let Some(asked) = &open.lock {
        if call.duration < QUICK_NS || open.info().meeting == Meeting::Spins {
            return None;
        }
        return match asked.lock {
            Lock::InMemory(_, address) => waits(Medium::Lock, address, 0),
            Lock::OnFile { file, .. } => waits(Medium::FileLock, file.0.into(), 0),
        };
    }
    if let Some(python) = open.detail.python {
        let has_blocked = matches!(python, PythonCall::Takes { .. }) && call.duration >= QUICK_NS;
        let amount = if open.detail.python_wait == PythonWait::Join { PYTHON_JOIN } else { 0 };
        return if has_blocked { waits(Medium::Condition, open.subject, amount) } else { None };
    }
    if let Some(Futex::Wait { .. }) = open.detail.futex {
        return waits(Medium::Futex, open.subject, 0);
    }
    match open.info().meeting {
        Meeting::AwaitsCondition => waits(Medium::Condition, open.detail.condition, open.subject),
        Meeting::TakesPost => waits(Medium::Semaphore, open.subject, 1),
        Meeting::Barrier => waits(Medium::Barrier, open.subject, 0),
        Meeting::Joins => waits(Medium::Thread, open.subject, 0),
        Meeting::Reaps if call.result == 0 && !call.unfinished => None,
        Meeting::Reaps => waits(Medium::Process, call.result.max(0) as u64, 0),
        Meeting::ReapsUnnamed => waits(Medium::Process, 0, 0),
        Meeting::AwaitsSignal => waits(Medium::Signal, 0, 0),
        Meeting::Sleeps => waits(Medium::Nothing, 0, 0),
        Meeting::Polls if open.subject as u32 == 0 && !open.info().uses_descriptor => {
            waits(Medium::Nothing, 0, 0)
        }
        Meeting::Polls if circumstances.awaits_reply => {
            waits(Medium::DescriptorsForReply, 0, circumstances.blocked_ns)
        }
        Meeting::Polls => waits(Medium::Descriptors, 0, circumstances.blocked_ns),
        _ => waited_on_file(open, call, circumstances),
    }
}

fn waited_on_file(open: &OpenCall, call: &Call, circumstances: Circumstances) -> Option<PartialStep> {
    let waits = |medium, object: u32, amount| {
        Some(PartialStep { action: Action::Waits, medium, object: object.into(), amount })
    };
    let has_blocked =
        circumstances.blocked_ns >= LEAST_BLOCKED_NS && circumstances.blocked_ns >= call.duration / 2;
    match circumstances.ends {
        Some(_) if has_stayed_in_buffer(open, call) => None,
        Some(ends) if reads(open) => waits(medium_of(ends), ends.reads, bytes_moved(open, call)),
        Some(ends) if writes(open) => {
            // A wake that was passed on while the call was open could not tell the amount.
            let amount = if open.has_woken { bytes_moved(open, call) } else { 0 };
            if circumstances.blocked_ns >= LEAST_BLOCKED_NS {
                return waits(Medium::Room, ends.writes, amount);
            }
            (amount != 0).then_some(PartialStep {
                action: Action::Wakes,
                medium: medium_of(ends),
                object: ends.writes.into(),
                amount,
            })
        }
        None if has_blocked && open.file.is_stream && !writes(open) => {
            let brings_work = open.file.brings_work && (reads(open) || open.info().family == "ioctl");
            waits(if brings_work { Medium::Input } else { Medium::Reply }, 0, circumstances.blocked_ns)
        }
        _ => None,
    }
}
