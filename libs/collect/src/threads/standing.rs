//! Says how a thread stands, for those who look before it has ended.

use super::calls::owner_of;
use super::context::Context;
use super::inspector::HANGING_NS;
use super::messages::Trackers;
use crate::facts::{Lock, What};
use jtrace_trace::{OpenWait, Standing, TextId};

pub fn tell(trackers: &mut Trackers, now: u64, context: &mut Context) {
    let (open_wait, lock) = open_wait(trackers, now, context).unzip();
    let Trackers { account, python, info, .. } = trackers;
    // Perf events do not say when a thread has gone.
    let running_until = if info.is_ending { 0 } else { now };
    let standing = Standing {
        thread: context.thread.0,
        name: python.thread_name.as_ref().unwrap_or(&info.name).clone(),
        cpu_ns: account.cpu_used_ns(running_until),
        queued_ns: account.queued_ns(),
        faults: account.faults(),
        open_wait,
    };
    // Facts are passed on once they are in the past.
    let stands = What::Stands { standing: Box::new(standing), awaited_lock: lock.flatten() };
    context.tell(now.saturating_sub(1), stands);
}

/// With the lock that it is for, if any.
fn open_wait(trackers: &mut Trackers, now: u64, context: &Context) -> Option<(OpenWait, Option<Lock>)> {
    let Trackers { calls, account, .. } = trackers;
    let call = calls.open.innermost().filter(|call| now >= call.running_since + HANGING_NS)?;
    let owner = owner_of(call);
    if !account.is_recording() || !account.may_be_blocked() || !owner.may_wait() {
        return None;
    }
    let lock = call.lock.as_ref().map(|asked| asked.lock);
    let wait = OpenWait {
        since: call.running_since,
        stack: owner.stack.0,
        function: owner.function.0,
        wait: owner.wait.into(),
        lock: lock.map_or(TextId::NONE, |lock| calls.locks.name_of(lock, call, context)).0,
        ..OpenWait::default()
    };
    Some((wait, lock))
}
