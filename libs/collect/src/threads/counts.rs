//! Passes on the calls that a thread only counted: free mutexes, and stdio calls inside their buffer.

use super::context::Context;
use super::sites::Sites;
use jtrace_protocol::layout::{COUNTED_FUNCTIONS, Slot, TALLIES};
use jtrace_protocol::message::TallyBound;
use jtrace_protocol::record::CallSite;
use jtrace_trace::{Counted, TextId};
use std::sync::atomic::Ordering::{Acquire, Relaxed};

#[derive(Clone, Copy, Default)]
struct Amount {
    calls: u64,
    bytes: u64,
}

#[derive(Clone, Copy)]
struct Tally {
    site: CallSite,
    file: TextId,
    passed_on: Amount,
}

#[derive(Default)]
pub struct Counts {
    passed_on: [u64; COUNTED_FUNCTIONS],
    tallies: [Option<Tally>; TALLIES],
    pub all_calls: u64,
}

impl Counts {
    pub fn bind(&mut self, bound: &TallyBound, ticks: u64, sites: &mut Sites, context: &mut Context) {
        let index = bound.tally as usize % TALLIES;
        let so_far = Amount { calls: bound.calls, bytes: bound.bytes };
        self.pass_on_tally(index, so_far, context.clock.to_ns(ticks), sites, context);
        let (file, _) = context.descriptors(ticks).usage(bound.descriptor);
        self.tallies[index] = Some(Tally {
            site: CallSite::new(bound.function, bound.caller),
            file: file.text,
            passed_on: so_far,
        });
    }

    /// `read_until` is the position up to which the ring has been read.
    pub fn pass_on(
        &mut self,
        slot: &Slot,
        read_until: u64,
        time: u64,
        sites: &mut Sites,
        context: &mut Context,
    ) {
        for (function, count) in slot.counts.iter().enumerate() {
            let count = count.load(Relaxed);
            let calls = count.saturating_sub(std::mem::replace(&mut self.passed_on[function], count));
            self.emit(function as u16, Counted { time, calls, ..Counted::default() }, context);
        }
        let amounts = slot
            .tallies
            .each_ref()
            .map(|[calls, bytes]| Amount { calls: calls.load(Acquire), bytes: bytes.load(Acquire) });
        // An unread message may have given a tally to another site.
        if slot.calls.committed() == read_until {
            for (index, amount) in amounts.into_iter().enumerate() {
                self.pass_on_tally(index, amount, time, sites, context);
            }
        }
    }

    fn pass_on_tally(
        &mut self,
        index: usize,
        now: Amount,
        time: u64,
        sites: &mut Sites,
        context: &mut Context,
    ) {
        let Some(tally) = &mut self.tallies[index] else { return };
        if now.calls <= tally.passed_on.calls {
            return;
        }
        let before = std::mem::replace(&mut tally.passed_on, now);
        let counted = Counted {
            time,
            calls: now.calls - before.calls,
            bytes: now.bytes.saturating_sub(before.bytes),
            caller: sites.stack_at(tally.site, false, context).0,
            file: tally.file.0,
            ..Counted::default()
        };
        let number = tally.site.function();
        self.emit(number, counted, context);
    }

    fn emit(&mut self, number: u16, counted: Counted, context: &mut Context) {
        if counted.calls == 0 {
            return;
        }
        // No call takes under a nanosecond.
        if counted.calls > context.clock.now() {
            return context.tables().notes.say_damaged();
        }
        self.all_calls += counted.calls;
        context.emit(Counted {
            thread: context.thread.0,
            function: context.tables().functions.id(number).0,
            ..counted
        });
    }
}
