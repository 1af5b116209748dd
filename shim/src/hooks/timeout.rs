//! Says how long a sleep or a wait was meant to last, if it has lasted that long.
//!
//! That tells a loop which keeps to a clock from one which loses a fixed time in each round. The time is read after
//! the call, whose outcome shows that the pointer is good.

use super::timed;
use crate::entry::Entry;
use crate::frame::Frame;
use crate::sys;
use crate::thread::{self, Thread};
use jtrace_protocol::message::Expired;
use jtrace_table::{Returns, Timeout};

/// `cnd_timedwait`'s result.
const THRD_TIMEDOUT: i32 = 4;

/// In `Frame::kept`, for a `select` whose time could not be read.
const UNKNOWN: usize = usize::MAX;

/// The kernel overwrites `select`'s time, so that is read before the call, if it is on the stack and so safe to read.
pub extern "C" fn pre_select(frame: &mut Frame, entry: &Entry) -> usize {
    let timeval = frame.arg(4);
    frame.kept[0] = UNKNOWN;
    if thread::current().stacks.holds(frame, timeval, size_of::<libc::timeval>()) {
        // SAFETY: it is in the part of the stack that is in use.
        let time = unsafe { (timeval as *const libc::timeval).read_unaligned() };
        frame.kept[0] = (time.tv_sec as usize).wrapping_mul(1_000_000).wrapping_add(time.tv_usec as usize);
    }
    timed::pre_argument(frame, entry)
}

/// # Safety
/// `timespec` must be null, or have just been read by the real function.
unsafe fn read(timespec: usize, is_deadline: bool) -> Option<Expired> {
    if timespec == 0 {
        return None;
    }
    // SAFETY: the caller's promise.
    let time = unsafe { (timespec as *const libc::timespec).read_unaligned() };
    Some(Expired { ns: sys::nanoseconds(time), is_deadline })
}

fn has_expired(result: i32, frame: &Frame) -> bool {
    match (frame.entry.timeout, frame.entry.returns) {
        (Timeout::Deadline(_), Returns::Code) => result == libc::ETIMEDOUT,
        (Timeout::Deadline(_), Returns::Value) => result == THRD_TIMEDOUT,
        (Timeout::Deadline(_), _) => result < 0 && thread::current().errno() == libc::ETIMEDOUT,
        _ => result == 0,
    }
}

/// `None` for a call that was to return at once.
fn expiry(frame: &Frame) -> Option<Expired> {
    let length =
        |at, unit_ns: u64| Expired { ns: u64::from(frame.arg(at) as u32) * unit_ns, is_deadline: false };
    // SAFETY: the call has expired, so the real function could read its time.
    let expired = unsafe {
        match frame.entry.timeout {
            Timeout::Nothing => return None,
            Timeout::Overwritten => match frame.kept[0] {
                UNKNOWN => return Some(Expired::default()),
                micros => Expired { ns: (micros as u64).saturating_mul(1000), is_deadline: false },
            },
            Timeout::Seconds(at) => length(at, 1_000_000_000),
            Timeout::Millis(at) => length(at, 1_000_000),
            Timeout::Micros(at) => length(at, 1000),
            Timeout::Length(at) => read(frame.arg(at), false)?,
            Timeout::Deadline(at) => read(frame.arg(at), true)?,
            Timeout::ByFlag => read(frame.args[2], frame.args[1] as i32 & libc::TIMER_ABSTIME != 0)?,
        }
    };
    (expired.ns != 0).then_some(expired)
}

fn exit_expired(result: usize, frame: &Frame, expired: Option<Expired>) -> usize {
    let time = Thread::exit_time(frame.token);
    let thread = thread::current();
    if let Some(expired) = expired {
        thread.send(expired);
    }
    thread.exit(frame, time, result);
    result
}

pub extern "C" fn post(result: usize, frame: &mut Frame) -> usize {
    if frame.token == 0 || !has_expired(result as i32, frame) {
        return timed::post_result(result, frame);
    }
    exit_expired(result, frame, expiry(frame))
}

/// For `syscall(SYS_futex, address, operation, value, timeout)`.
pub fn post_futex(result: usize, frame: &mut Frame) -> usize {
    if frame.token == 0 || result as isize != -1 || thread::current().errno() != libc::ETIMEDOUT {
        return timed::post_result(result, frame);
    }
    let is_deadline = frame.args[2] as i32 & libc::FUTEX_CMD_MASK != libc::FUTEX_WAIT;
    // SAFETY: the call has expired, so the kernel could read its time.
    exit_expired(result, frame, unsafe { read(frame.args[4], is_deadline) })
}
