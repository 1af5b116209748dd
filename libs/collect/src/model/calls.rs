//! Pairs each call's two records. This is the collector's hot path.

use super::Model;
use super::files::FileUse;
use super::thread::{LongCall, Site, Thread};
use jtrace_protocol::record::{TOKEN_MASK, split_header};
use jtrace_protocol::ring::{Consumer, Record};
use jtrace_trace::{Call, Counted};

/// Small enough for a batch to stay in the processor's cache.
const BATCH: usize = 1024;
/// Calls nest only through callbacks and signal handlers, so more than this were left by `longjmp`.
const MAX_OPEN: usize = 256;
const LONG_CALL_NS: u64 = 50_000;
const LONG_CALLS_KEPT: usize = 32;

#[derive(Clone, Copy)]
pub struct Open {
    pub token: u64,
    pub start: u64,
    pub subject: u64,
    pub site: Site,
    /// When the thread first did something else, after which the call may have been jumped out of.
    pub left_at: u64,
    pub stack: u32,
    pub file: FileUse,
    /// Its stack has been read from outside, or that has been tried.
    pub is_inspected: bool,
}

impl Open {
    #[inline(always)]
    pub fn number(&self) -> u16 {
        self.site as u16
    }

    pub fn caller(&self) -> u64 {
        self.site >> 16
    }
}

impl Model<'_> {
    /// Takes calls for as long as they are short, whole, from known sites and without effect on anything else.
    /// It does what [`Self::enter`] and [`Self::exit`] would, and returns the number taken.
    #[inline(never)]
    pub fn take_plain_calls(
        &mut self,
        thread: &mut Thread,
        ring: &mut Consumer,
        cutoff: u64,
        turn_ends: u64,
    ) -> usize {
        let (before, parent, mut in_calls) = (thread.batch.len(), thread.activations.current(), 0);
        let (mut known_fd, mut known_file) = (-1, 0);
        while let Some(whole) =
            ring.peek_call().filter(|whole| whole.end <= cutoff && thread.batch.len() < BATCH)
        {
            let (_, number, caller) = split_header(whole.enter);
            let (info, Some(stack)) =
                (self.catalog.info(number), thread.cached_stack(caller << 16 | u64::from(number)))
            else {
                break;
            };
            let (start, end) = (self.clock.to_ns(whole.start), self.clock.to_ns(whole.end));
            let (duration, mut subject, mut file) =
                (end.wrapping_sub(start), whole.subject & info.subject_mask, 0);
            if duration >= LONG_CALL_NS || info.id == 0 {
                break;
            }
            if info.is_ordered {
                let fd = subject as i32;
                if !info.only_uses_descriptor || start > turn_ends {
                    break;
                }
                if fd != known_fd {
                    let Some(text) = thread.process.borrow().descriptors.text_of(fd) else { break };
                    (known_fd, known_file) = (fd, text);
                }
                (subject, file) = (fd as u64, known_file);
            }
            let (result, errno) = info.outcome(whole.result, whole.errno);
            let (function, failed, errno) = (info.id, errno.is_some(), errno.unwrap_or(0));
            let call = Call {
                start,
                duration,
                subject,
                result,
                function,
                caller: stack,
                file,
                parent,
                errno,
                failed,
                ..Call::default()
            };
            thread.batch.push(call);
            in_calls += duration;
            ring.advance_call();
            let until = if info.is_ordered { turn_ends } else { u64::MAX };
            while let Some(next) = ring.peek_call().filter(|next| next.repeats(&whole) && next.end <= cutoff)
            {
                let start = self.clock.to_ns(next.start);
                let duration = self.clock.to_ns(next.end).wrapping_sub(start);
                if duration >= LONG_CALL_NS || start > until || thread.batch.len() >= BATCH {
                    break;
                }
                thread.batch.push(Call { start, duration, ..call });
                in_calls += duration;
                ring.advance_call();
            }
        }
        thread.account.add_call(in_calls);
        let taken = thread.batch.len() - before;
        thread.activations.add_nested(in_calls, taken as u64 * self.function_cost.around);
        if thread.batch.len() >= BATCH {
            self.flush_calls(thread);
            ring.release();
        }
        taken
    }

    /// Returns false, having done nothing, if the record must wait until it is this thread's turn.
    #[inline(always)]
    pub fn enter(&mut self, thread: &mut Thread, record: &Record, time: u64, has_turn: bool) -> bool {
        let site = record.value << 16 | u64::from(record.code);
        let (info, cached) = (self.catalog.info(record.code), thread.cached_stack(site));
        let is_plain = !info.is_ordered && cached.is_some() && thread.is_between_calls();
        let subject = record.word(0) & info.subject_mask;
        let (token, stack) = (record.token & TOKEN_MASK, cached.unwrap_or(0));
        let mut open = Open {
            token,
            start: time,
            subject,
            site,
            left_at: 0,
            stack,
            file: FileUse::NONE,
            is_inspected: false,
        };
        if !is_plain {
            if !has_turn {
                return false;
            }
            self.enter_in_turn(thread, &mut open);
        }
        thread.open.push(open);
        true
    }

    fn enter_in_turn(&mut self, thread: &mut Thread, open: &mut Open) {
        if thread.holder_stack != 0 {
            open.stack = std::mem::take(&mut thread.holder_stack);
            thread.remember_stack(open.site, open.stack);
        } else if open.stack == 0 && self.catalog.info(open.number()).is_cuda {
            open.stack = thread.process.borrow().sites.get(&open.site).copied().unwrap_or(0);
            thread.cache_stack(open.site, open.stack);
        } else if open.stack == 0 {
            open.stack = self.stack_of_site(thread, open.site);
        }
        if let Some(outer) = thread
            .open
            .last_mut()
            .filter(|outer| outer.left_at == 0 && !self.catalog.info(outer.number()).is_cuda)
        {
            outer.left_at = open.start;
        }
        if thread.open.len() == MAX_OPEN {
            let oldest = thread.open.remove(0);
            self.abandon(thread, &oldest, open.start);
        }
        let info = *self.catalog.info(open.number());
        self.before_file_call(thread, &info, open);
        self.before_lock_call(thread, &info, open);
        if info.launches {
            self.note_launch(thread, open);
        }
    }

    /// As [`Self::enter`].
    #[inline(always)]
    pub fn exit(&mut self, thread: &mut Thread, record: &Record, time: u64, has_turn: bool) -> bool {
        let Some(index) = thread.open.iter().rposition(|open| open.token == record.value) else {
            return true;
        };
        let info = self.catalog.info(thread.open[index].number());
        let ((result, errno), is_ordered) = (info.outcome(record.word(0), record.code), info.is_ordered);
        let is_allocator = info.is_allocator;
        if is_ordered && !has_turn {
            return false;
        }
        let open = thread.open[index];
        if index + 1 == thread.open.len() {
            thread.open.truncate(index)
        } else {
            _ = thread.open.remove(index)
        }
        let mut call =
            Call { result, errno: errno.unwrap_or(0), failed: errno.is_some(), ..self.call(&open, time) };
        thread.account.add_call(if thread.open.is_empty() { call.duration } else { 0 });
        if is_ordered || thread.taken.is_some() || call.duration >= LONG_CALL_NS {
            self.exit_with_effects(thread, &open, &mut call);
        }
        // `realloc` calls `malloc`, and so may `new`.
        if is_allocator
            && thread.open.last().is_some_and(|outer| self.catalog.info(outer.number()).is_allocator)
        {
            return true;
        }
        if thread.open.is_empty() {
            thread.activations.add_nested(call.duration, self.function_cost.around);
        }
        self.push_call(thread, Call { parent: thread.activations.current(), ..call });
        true
    }

    #[inline(always)]
    pub(super) fn push_call(&mut self, thread: &mut Thread, call: Call) {
        thread.batch.push(call);
        if thread.batch.len() >= BATCH {
            self.flush_calls(thread);
        }
    }

    #[inline(always)]
    fn call(&mut self, open: &Open, end: u64) -> Call {
        Call {
            start: open.start,
            duration: end.saturating_sub(open.start),
            subject: open.subject,
            function: self.catalog.id(open.number(), &mut self.output),
            caller: open.stack,
            file: open.file.text,
            ..Call::default()
        }
    }

    fn exit_with_effects(&mut self, thread: &mut Thread, open: &Open, call: &mut Call) {
        let info = *self.catalog.info(open.number());
        if let Some(mut taken) = thread.taken.take() {
            if taken.stack == 0 {
                taken.stack = open.stack;
            }
            call.caller = taken.stack;
            thread.remember_stack(open.site, taken.stack);
            self.sample_call(thread, &info, open, call, &taken);
        }
        if call.duration >= LONG_CALL_NS {
            thread.long_calls.truncate(LONG_CALLS_KEPT - 1);
            thread.long_calls.push_front(LongCall {
                function: call.function,
                start: call.start,
                end: call.end(),
            });
        }
        if info.is_ordered {
            self.after_file_call(thread, &info, open, call);
            self.after_lock_call(thread, &info, open, call);
        }
    }

    pub fn flush_calls(&mut self, thread: &mut Thread) {
        thread.latest = thread.latest.max(thread.batch.last().map_or(0, Call::end));
        self.work.timed_calls += thread.batch.len() as u64;
        self.output.calls(thread.id, &mut thread.batch);
    }

    pub fn count(&mut self, thread: &Thread, number: u16, counted @ Counted { calls, .. }: Counted) {
        // No call takes under a nanosecond.
        if calls > self.clock.now() {
            self.damaged();
        } else if calls != 0 {
            self.work.counted_calls = self.work.counted_calls.saturating_add(calls);
            let function = self.catalog.id(number, &mut self.output);
            self.output.emit(Counted { thread: thread.id, function, ..counted });
        }
    }

    /// A successful `exec` lasts until the new program has loaded the library.
    pub(super) fn complete_exec(&mut self, thread: &mut Thread, time: u64) -> bool {
        let exec = thread.open.pop_if(|open| self.catalog.info(open.number()).is_exec);
        thread.batch.extend(exec.map(|open| self.call(&open, time)));
        exec.is_some()
    }

    pub(super) fn abandon_open_calls(&mut self, thread: &mut Thread, time: u64) {
        while let Some(open) = thread.open.pop() {
            self.abandon(thread, &open, time);
        }
    }

    fn abandon(&mut self, thread: &mut Thread, open: &Open, time: u64) {
        let end = if open.left_at == 0 { time.min(self.window.end) } else { open.left_at };
        let (call, info) =
            (Call { unfinished: true, ..self.call(open, end) }, *self.catalog.info(open.number()));
        self.sample_unfinished(thread, &info, open, &call);
        self.after_lock_call(thread, &info, open, &call);
        thread.batch.push(call);
    }
}
