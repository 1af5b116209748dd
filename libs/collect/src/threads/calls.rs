//! Pairs each call's two records, and gives the call its stack and its file. This is the collector's hot path.

use super::account::{Account, CallInterval, Owner, Reading};
use super::chosen::ChosenCalls;
use super::context::Context;
use super::lock_calls::{LONG_CALL_NS, LockCalls};
use super::meetings::Detail;
use super::open_calls::{OpenCall, OpenCalls};
use super::python::{PythonCall, PythonCalls, PythonWait};
use super::sites::Sites;
use super::steps::StepTracker;
use crate::facts::{LockFact, What};
use crate::processes::file_names::FileUse;
use crate::tables::catalog::{CATALOG, Info, class_of};
use jtrace_protocol::cuda::Purpose;
use jtrace_protocol::message::LocksFile;
use jtrace_protocol::record::{Enter, Exit};
use jtrace_protocol::ring::Cursor;
use jtrace_table::{Class, Effect};
use jtrace_trace::{Call, CopySource, StackId, Wait};

/// Small enough for a batch to stay in the processor's cache.
pub const BATCH: usize = 2048;

/// What messages have said about the call that is entered next.
#[derive(Default)]
pub struct NextCall {
    pub stack: Option<StackId>,
    pub closed_file: Option<FileUse>,
    pub copied_file: Option<FileUse>,
    pub file_lock: Option<LocksFile>,
    pub detail: Detail,
}

/// The stack of the call that returns next.
pub struct Caller {
    pub stack: StackId,
    pub python_wait: PythonWait,
}

/// What came with that stack, if it stands for time.
pub struct ReturnStack {
    pub reading: Reading,
    /// The time in short calls that it stands for, or `None` for the call's own.
    pub stands_for_ns: Option<u64>,
}

/// The latest descriptor that was looked up, since a lookup takes a lock.
#[derive(Clone, Copy)]
struct CachedFile {
    descriptor: i32,
    file: FileUse,
    until_ticks: u64,
}

#[derive(Default)]
pub struct CallTracker {
    pub open: OpenCalls,
    pub chosen: ChosenCalls,
    pub sites: Sites,
    pub locks: LockCalls,
    pub steps: StepTracker,
    pub python: PythonCalls,
    pub next: Option<NextCall>,
    pub caller: Option<Caller>,
    pub return_stack: Option<ReturnStack>,
    /// In the order in which they ended.
    pub ended: Vec<Call>,
}

pub fn kind_of_wait(class: Class, reads_work: bool) -> Wait {
    match class {
        Class::Io if reads_work => Wait::Idle,
        Class::Io => Wait::Io,
        Class::Lock => Wait::Lock,
        Class::Sleep => Wait::Sleep,
        Class::Idle => Wait::Idle,
        Class::Wakes | Class::Other => Wait::Other,
    }
}

pub fn owner_of(call: &OpenCall) -> Owner {
    let gil_wait = call.detail.python.and_then(PythonCall::gil_wait);
    let is_lock = gil_wait.is_some()
        || (call.lock.is_some() && matches!(call.info().effect, Effect::Controls | Effect::Nothing));
    let class = if is_lock { Class::Lock } else { class_of(call.site.function()) };
    Owner {
        stack: call.stack,
        function: gil_wait.unwrap_or(call.function),
        class,
        wait: kind_of_wait(class, call.info().effect == Effect::Reads && call.file.brings_work),
        is_borrowed: !call.has_own_stack,
        is_unfinished: false,
        asked_ns: call.detail.expired_after_ns.filter(|_| gil_wait.is_none()),
    }
}

/// The call's time that has not been accounted for yet.
fn take_interval(call: &mut OpenCall, until: u64) -> CallInterval {
    let since = std::mem::replace(&mut call.running_since, until);
    CallInterval { times: since.min(until)..until, owner: owner_of(call) }
}

fn call_of(open: &OpenCall, end: u64) -> Call {
    Call {
        start: open.start,
        duration: end.saturating_sub(open.start),
        subject: open.subject,
        function: open.function.0,
        caller: open.stack.0,
        file: open.file.text.0,
        ..Call::default()
    }
}

#[inline(always)]
fn with_outcome(call: Call, info: &Info, result: u64, errno: u16) -> Call {
    let (result, error) = info.outcome(result, errno);
    Call { result, errno: error.unwrap_or(0), failed: error.is_some(), ..call }
}

impl CallTracker {
    #[inline(always)]
    pub fn is_between_calls(&self) -> bool {
        self.open.is_empty() && self.next.is_none()
    }

    /// Takes calls for as long as they are short, whole, from known sites and of no interest to other trackers.
    /// It does what [`Self::enter`] and [`Self::exit`] would, and returns the number taken.
    #[inline(never)]
    pub fn take_plain_calls(
        &mut self,
        records: &mut Cursor,
        until_ns: u64,
        account: &mut Account,
        context: &mut Context,
    ) -> usize {
        let clock = context.clock;
        let before = self.ended.len();
        let parent = self.chosen.current().0;
        let mut cursor = *records;
        let mut in_calls_ns = 0;
        let no_file = CachedFile { descriptor: -1, file: FileUse::default(), until_ticks: u64::MAX };
        let mut cached = no_file;
        let times_of = |start, end| {
            let start = clock.to_ns(start);
            let end = clock.to_ns(end);
            let duration = end.wrapping_sub(start);
            (duration < LONG_CALL_NS && end < until_ns).then_some((start, duration))
        };
        while let Some(whole) = cursor.peek_call().filter(|_| self.ended.len() < BATCH) {
            let info = CATALOG.info(whole.site.function());
            let Some(site) = self.sites.cached(whole.site).filter(|_| info.is_plain) else { break };
            let Some((start, duration)) = times_of(whole.start, whole.end) else { break };
            let descriptor = if info.uses_descriptor { whole.subject as i32 } else { -1 };
            if descriptor >= 0 && (descriptor != cached.descriptor || whole.start >= cached.until_ticks) {
                let Some((file, until_ticks)) = context.descriptors(whole.start).known(descriptor) else {
                    break;
                };
                cached = CachedFile { descriptor, file, until_ticks };
            }
            let CachedFile { file, until_ticks: file_until, .. } =
                if descriptor >= 0 { cached } else { no_file };
            let subject = info.subject_of(whole.subject);
            let call = Call {
                start,
                duration,
                subject,
                function: site.function.0,
                caller: site.stack.0,
                file: file.text.0,
                parent,
                ..Call::default()
            };
            let call = with_outcome(call, info, whole.result, whole.errno);
            self.ended.push(call);
            in_calls_ns += duration;
            cursor.advance_call();
            let mut fold = None;
            if info.is_step || context.tables().channels.traced(file.ends).is_some() {
                // A reference to `call` would force it out of its registers, which doubles the cost of this loop.
                let stored = &self.ended[self.ended.len() - 1];
                fold = self.steps.take_plain_call(whole.site, file, stored, account, context);
                if fold.is_none() {
                    continue;
                }
            } else {
                self.steps.note_file(info, file);
            }
            // A tight loop repeats one call, and is where speed matters.
            let before_repeats = self.ended.len();
            while let Some(next) = cursor.peek_call()
                && next.repeats(&whole)
                && next.start < file_until
                && self.ended.len() < BATCH
                && let Some((start, duration)) = times_of(next.start, next.end)
                && fold.is_none_or(|fold| fold.takes(start, duration))
            {
                self.ended.push(Call { start, duration, ..call });
                in_calls_ns += duration;
                cursor.advance_call();
            }
            if let Some(fold) = fold {
                self.steps.add_folded(fold, self.ended.len() - before_repeats);
            }
        }
        *records = cursor;
        let taken = self.ended.len() - before;
        account.add_short_calls(in_calls_ns);
        self.chosen.add_nested(in_calls_ns, taken as u64 * context.run.chosen_cost.get().around);
        taken
    }

    pub fn enter(
        &mut self,
        enter: &Enter,
        ticks: u64,
        time: u64,
        account: &mut Account,
        context: &mut Context,
    ) {
        let info = CATALOG.info(enter.site.function());
        let told = self.next.take().unwrap_or_default();
        if let Some(stack) = told.stack {
            self.sites.remember(enter.site, stack, context);
        }
        let file = if info.effect == Effect::Closes {
            told.closed_file.unwrap_or_default()
        } else if info.uses_descriptor {
            context.descriptors(ticks).usage(enter.subject as i32).0
        } else {
            FileUse::default()
        };
        let mut call = OpenCall {
            token: enter.token,
            site: enter.site,
            function: context.tables().functions.id(enter.site.function()),
            start: time,
            running_since: time,
            subject: info.subject_of(enter.subject),
            stack: self.sites.stack_at(enter.site, info.is_cuda, context),
            has_own_stack: told.stack.is_some(),
            is_inspected: false,
            file,
            copied_file: told.copied_file,
            lock: None,
            detail: told.detail,
            has_woken: false,
        };
        if context.python.is_some() {
            self.python.enter(&mut call, self.open.is_empty(), &mut self.steps, account, context);
        }
        call.lock = self.locks.enter(&call, told.file_lock, context);
        let cuda = context.tables().functions.cuda(enter.site.function());
        if cuda.is_some_and(|function| function.purpose == Purpose::StartsWork) {
            context.tell(time, What::GpuLaunch { correlation: enter.subject as u32, stack: call.stack });
        }
        self.interrupt_innermost(time, account, context);
        if info.launches {
            self.steps.take_wake(&mut call, None, account, context);
        }
        self.cut_innermost(time, account);
        self.open.enter(call);
    }

    /// A signal handler's call ends the wait that it has interrupted, which may then begin anew.
    fn interrupt_innermost(&mut self, time: u64, account: &Account, context: &mut Context) {
        let is_opaque = self.open.is_in_opaque_call();
        let Some(outer) = self.open.innermost() else { return };
        if is_opaque || outer.info().class == Class::Other || time < outer.running_since + LONG_CALL_NS {
            return;
        }
        let call = Call { errno: libc::EINTR as u16, failed: true, ..call_of(outer, time) };
        self.steps.take_call(outer, &call, call.duration, account, context);
    }

    /// Accounts for the innermost call's time so far, before a handler or a callback makes a call of its own.
    pub fn cut_innermost(&mut self, time: u64, account: &mut Account) {
        if !self.open.is_in_opaque_call()
            && let Some(outer) = self.open.innermost()
        {
            account.add_piece_of_call(take_interval(outer, time));
        }
    }

    pub fn exit(&mut self, exit: &Exit, time: u64, account: &mut Account, context: &mut Context) {
        let returned = self.return_stack.take();
        let caller = self.caller.take();
        let Some(mut open) = self.open.exit(exit.enter_token) else { return };
        let info = open.info();
        if let Some(Caller { stack, python_wait }) = caller {
            open.stack = stack;
            open.has_own_stack = true;
            open.detail.python_wait = python_wait;
            self.sites.remember(open.site, stack, context);
        }
        let call = with_outcome(call_of(&open, time), info, exit.result, exit.errno);
        if context.python.is_some() {
            self.python.exit(&mut open, &call, &mut self.locks, &mut self.steps, account, context);
        }
        let waited_before_ns = account.sampled().wait_ns;
        self.account_for(&mut open, time, returned, account, context);
        if !self.open.is_in_opaque_call() {
            let blocked_ns = account.sampled().wait_ns - waited_before_ns;
            self.steps.take_call(&mut open, &call, blocked_ns, account, context);
        }
        self.after_end(&mut open, &call, context);
        match self.open.innermost() {
            // `realloc` and `new` call `malloc`. That is one allocation, by the outer call's caller.
            Some(outer) if info.is_allocator && outer.info().is_allocator => {
                if outer.info().family == "new" {
                    outer.function = open.function;
                }
                return;
            }
            Some(_) => {}
            None => self.chosen.add_nested(call.duration, context.run.chosen_cost.get().around),
        }
        let cuda = context.tables().functions.cuda(open.site.function());
        if !cuda.is_some_and(|function| function.is_skipped) {
            self.ended.push(Call { parent: self.chosen.current().0, ..call });
        }
    }

    fn account_for(
        &mut self,
        call: &mut OpenCall,
        end: u64,
        returned: Option<ReturnStack>,
        account: &mut Account,
        context: &mut Context,
    ) {
        if self.open.is_in_opaque_call() {
            return;
        }
        self.open.resume_innermost(end);
        let Some(ReturnStack { reading, stands_for_ns }) = returned else {
            if call.info().is_fork {
                account.add_piece_of_call(take_interval(call, end));
            } else {
                account.add_short_calls(end.saturating_sub(call.running_since));
            }
            return;
        };
        let interval = take_interval(call, end);
        match stands_for_ns {
            None => account.end_long_call(interval, reading, context),
            Some(ns) => account.end_sampled_short_call(interval, ns, reading, context),
        }
    }

    fn after_end(&mut self, open: &mut OpenCall, call: &Call, context: &mut Context) {
        self.locks.exit(open, call, context);
        if call.duration >= LONG_CALL_NS && !open.is_part_of_gil() {
            self.locks.add_long_call(call);
        }
        if open.is_inspected && !call.unfinished {
            context.tell(call.end(), What::Lock(LockFact::Hangs { tid: context.tid, stack: StackId::NONE }));
        }
        if let Some(source) = open.copied_file.filter(|source| source.text.0 != 0) {
            let function = context.tables().functions.id_as_reader(open.site.function()).0;
            let bytes = call.result.max(0) as u64;
            context.emit(CopySource {
                thread: context.thread.0,
                time: call.start,
                function,
                caller: call.caller,
                file: source.text.0,
                bytes,
            });
        }
    }

    /// For `longjmp` or an exception. Returns false if no call was open.
    pub fn leave_innermost(&mut self, time: u64, account: &mut Account, context: &mut Context) -> bool {
        let Some(mut call) = self.open.take_innermost() else { return false };
        let unfinished = Call { unfinished: true, ..call_of(&call, time) };
        self.python.exit(&mut call, &unfinished, &mut self.locks, &mut self.steps, account, context);
        if !self.open.is_in_opaque_call() {
            account.add_piece_of_call(take_interval(&mut call, time));
            self.open.resume_innermost(time);
        }
        call.running_since = time;
        self.locks.exit(&mut call, &unfinished, context);
        self.open.set_aside(call);
        self.give_up_left_calls(false);
        true
    }

    pub fn give_up_left_calls(&mut self, all: bool) {
        while let Some(call) = self.open.give_up(all) {
            self.ended.push(Call { unfinished: true, ..call_of(&call, call.running_since) });
        }
    }

    /// At the end of a round: other threads' waits may end before the open call does.
    pub fn announce_open_call(&mut self, account: &Account, context: &mut Context) {
        let is_opaque = self.open.is_in_opaque_call();
        let Some(call) = self.open.innermost() else { return };
        LockCalls::announce(call, context);
        PythonCalls::announce(call, context);
        if !is_opaque {
            self.steps.take_wake(call, None, account, context);
        }
    }

    /// A successful `exec` lasts until the new program has loaded the library. Returns false if none is open.
    pub fn complete_exec(&mut self, time: u64, account: &mut Account) -> bool {
        let Some(exec) = self.open.innermost().filter(|call| call.info().is_exec) else { return false };
        self.ended.push(call_of(exec, time));
        account.add_piece_of_call(take_interval(exec, time));
        self.open.take_innermost();
        self.open.resume_innermost(time);
        true
    }

    /// At the thread's end, or that of the recording.
    pub fn abandon_all(&mut self, time: u64, account: &mut Account, context: &mut Context) {
        let mut is_accounted_for = false;
        while let Some(mut open) = self.open.take_innermost() {
            let call = Call { unfinished: true, ..call_of(&open, time) };
            self.python.exit(&mut open, &call, &mut self.locks, &mut self.steps, account, context);
            if !is_accounted_for && !self.open.is_in_opaque_call() {
                is_accounted_for = true;
                account.add_unfinished_call(take_interval(&mut open, time));
                self.steps.take_call(&mut open, &call, call.duration, account, context);
            }
            self.after_end(&mut open, &call, context);
            self.ended.push(call);
        }
        self.python.gil.end_wait(&mut self.steps, account, context);
        self.give_up_left_calls(true);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::settings::Sampling;
    use crate::tables::catalog::number_of;
    use crate::threads::context::testing::context;
    use jtrace_protocol::message::Usage;
    use jtrace_protocol::record::CallSite;

    #[test]
    fn malloc_inside_new_is_one_allocation_and_an_exception_does_not_hide_later_ones() {
        let context = &mut context(Sampling::Off);
        let account = &mut Account::new(Sampling::Off, Some(Reading { time: 0, usage: Usage::default() }));
        let mut calls = CallTracker::default();
        let enter = |name, token| Enter { site: CallSite::new(number_of(name), token), subject: 24, token };
        let exit = |enter_token| Exit { enter_token, result: 1, errno: 0 };
        calls.enter(&enter("new", 1), 0, 0, account, context);
        calls.enter(&enter("malloc", 2), 10, 10, account, context);
        calls.exit(&exit(2), 20, account, context);
        calls.exit(&exit(1), 30, account, context);
        calls.enter(&enter("new", 3), 40, 40, account, context);
        assert!(calls.leave_innermost(50, account, context));
        calls.enter(&enter("malloc", 4), 60, 60, account, context);
        calls.exit(&exit(4), 70, account, context);
        calls.abandon_all(1000, account, context);
        let [malloc, new] = ["malloc", "new"].map(|name| context.tables().functions.id(number_of(name)).0);
        let ended =
            Vec::from_iter(calls.ended.iter().map(|call| (call.function, call.duration, call.unfinished)));
        assert_eq!(ended, [(malloc, 30, false), (malloc, 10, false), (new, 10, true)]);
    }
}
