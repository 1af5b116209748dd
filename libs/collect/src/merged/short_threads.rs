//! Gives stacks to the CPU time of threads that are too short to be sampled, and passes on each thread's end.
//!
//! Of many short threads, a few get a sample that stands for more time than they had, and the others get none. On
//! average the two amounts are equal. So what one thread's samples have left over pays for a sibling's time.

use crate::emitted::Emitted;
use crate::facts::{Claim, EndedThread, Origin};
use crate::tables::Tables;
use jtrace_trace::{FunctionId, NOT_SAMPLED, Sample, ThreadEnd};
use rustc_hash::FxHashMap;
use std::collections::VecDeque;
use std::sync::Arc;

/// A thread with CPU time for this many samples speaks for itself.
const SHORT_PERIODS: u64 = 8;
const MOST_ORIGINS: usize = 1024;
const MOST_CLAIMS: usize = 256;
/// How many threads wait for a sibling's sample, and for how long.
const MOST_UNPAID: usize = 512;
const PATIENCE_NS: u64 = 1_000_000_000;

/// The threads of one origin.
#[derive(Default)]
struct Siblings {
    claims: VecDeque<Claim>,
    unpaid: VecDeque<ThreadEnd>,
}

pub struct ShortThreads {
    tables: Arc<Tables>,
    period_ns: u64,
    by_origin: FxHashMap<Origin, Siblings>,
}

fn not_sampled_ns(end: &ThreadEnd) -> u64 {
    end.account.map_or(0, |account| account.not_sampled_ns)
}

fn borrowed_sample(end: &ThreadEnd, claim: Claim) -> Emitted {
    let sample = Sample {
        thread: end.thread,
        time: end.time,
        stack: claim.stack.0,
        function: claim.function.0,
        cpu_ns: claim.ns,
        is_borrowed: true,
        ..Sample::default()
    };
    Emitted::Sample(sample)
}

/// What is still not sampled goes under the thread's start function.
fn pass_on(end: ThreadEnd, origin: Origin, tables: &Tables, out: &mut Vec<Emitted>) {
    let ns = not_sampled_ns(&end);
    if ns != 0 {
        let mut frames = vec![tables.stacks.made_up_location(NOT_SAMPLED)];
        if let Origin::StartFunction(function) = origin {
            frames.push(function);
        }
        let stack = tables.stacks.id(&frames, false);
        out.push(borrowed_sample(&end, Claim { stack, function: FunctionId::NONE, ns }));
    }
    out.push(Emitted::other(end));
}

impl Siblings {
    fn pay(&mut self, out: &mut Vec<Emitted>) {
        while let (Some(end), Some(claim)) = (self.unpaid.front_mut(), self.claims.front_mut()) {
            let ns = claim.ns.min(not_sampled_ns(end));
            out.push(borrowed_sample(end, Claim { ns, ..*claim }));
            claim.ns -= ns;
            end.account.get_or_insert_default().not_sampled_ns -= ns;
            self.claims.pop_front_if(|claim| claim.ns == 0);
            out.extend(self.unpaid.pop_front_if(|end| not_sampled_ns(end) == 0).map(Emitted::other));
        }
    }
}

impl ShortThreads {
    pub fn new(tables: Arc<Tables>, period_ns: u64) -> Self {
        Self { tables, period_ns, by_origin: FxHashMap::default() }
    }

    pub fn add(
        &mut self,
        EndedThread { end, origin, unmet_claims, .. }: EndedThread,
        out: &mut Vec<Emitted>,
    ) {
        let has_room = self.by_origin.len() < MOST_ORIGINS || self.by_origin.contains_key(&origin);
        if end.cpu_ns >= SHORT_PERIODS * self.period_ns || origin == Origin::Unknown || !has_room {
            return pass_on(end, origin, &self.tables, out);
        }
        let siblings = self.by_origin.entry(origin).or_default();
        siblings.claims.extend(unmet_claims);
        match not_sampled_ns(&end) {
            0 => out.push(Emitted::other(end)),
            _ => siblings.unpaid.push_back(end),
        }
        siblings.pay(out);
        siblings.claims.drain(..siblings.claims.len().saturating_sub(MOST_CLAIMS));
        let given_up = siblings.unpaid.drain(..siblings.unpaid.len().saturating_sub(MOST_UNPAID));
        given_up.for_each(|end| pass_on(end, origin, &self.tables, out));
    }

    pub fn flush(&mut self, now: u64, out: &mut Vec<Emitted>) {
        self.by_origin.retain(|origin, siblings| {
            while let Some(end) =
                siblings.unpaid.pop_front_if(|end| now.saturating_sub(end.time) > PATIENCE_NS)
            {
                pass_on(end, *origin, &self.tables, out);
            }
            !siblings.unpaid.is_empty() || !siblings.claims.is_empty()
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use jtrace_trace::{Account, Event, LocationId, StackId};

    #[test]
    fn a_samples_surplus_pays_for_a_sibling_and_for_no_other_thread() {
        let (mut threads, mut out) = (ShortThreads::new(Arc::new(Tables::new().0), 4000), Vec::new());
        let surplus = Claim { stack: StackId(77), function: FunctionId::NONE, ns: 3000 };
        for (thread, function, not_sampled_ns, unmet_claims) in
            [(1, 1, 1000, vec![]), (2, 2, 1000, vec![]), (3, 1, 0, vec![surplus])]
        {
            let end = ThreadEnd {
                thread,
                cpu_ns: 1000,
                account: Some(Account { not_sampled_ns, ..Account::default() }),
                ..ThreadEnd::default()
            };
            threads.add(
                EndedThread {
                    end,
                    tid: thread,
                    origin: Origin::StartFunction(LocationId(function)),
                    unmet_claims,
                },
                &mut out,
            );
        }
        threads.flush(u64::MAX, &mut out);
        let events = Vec::from_iter(out.into_iter().map(Emitted::into_event));
        let sample = |event: &Event| {
            if let Event::Sample(sample) = event {
                Some((sample.thread, sample.stack == 77, sample.cpu_ns))
            } else {
                None
            }
        };
        assert_eq!(Vec::from_iter(events.iter().filter_map(sample)), [(1, true, 1000), (2, false, 1000)]);
        let end = |event: &Event| {
            if let Event::ThreadEnd(end) = event { Some((end.thread, not_sampled_ns(end))) } else { None }
        };
        assert_eq!(Vec::from_iter(events.iter().filter_map(end)), [(3, 0), (1, 0), (2, 1000)]);
    }
}
