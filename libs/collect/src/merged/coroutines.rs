//! Calls of chosen functions on coroutines that have been switched away from. Any thread may end them later.

use crate::emitted::Emitted;
use crate::facts::Source;
use jtrace_trace::{Call, Calls, ProcessId, ThreadId};
use rustc_hash::FxHashMap;
use std::cmp::Reverse;

struct Parked {
    thread: ThreadId,
    /// It lasts until it was parked.
    call: Call,
}

#[derive(Default)]
pub struct Coroutines {
    /// By stack pointer, which only a chain of tail calls can share.
    processes: FxHashMap<ProcessId, FxHashMap<u64, Vec<Parked>>>,
}

fn emit(thread: ThreadId, call: Call, out: &mut Vec<Emitted>) {
    out.push(Emitted::Calls(Calls { thread: thread.0, calls: vec![call] }));
}

impl Parked {
    fn abandon(self, out: &mut Vec<Emitted>) {
        emit(self.thread, Call { unfinished: true, ..self.call }, out);
    }
}

impl Coroutines {
    pub fn park(&mut self, stack_pointer: u64, call: Call, source: Source, out: &mut Vec<Emitted>) {
        let chain = self.processes.entry(source.process).or_default().entry(stack_pointer).or_default();
        // The calls of one chain are parked at the same instant, so any others here are stale.
        chain.extract_if(.., |earlier| earlier.call.end() != call.end()).for_each(|stale| stale.abandon(out));
        chain.push(Parked { thread: source.thread, call });
    }

    /// With `was_own`, the return was of a call that the thread still had open, so what is parked there is stale.
    pub fn returned(&mut self, stack_pointer: u64, was_own: bool, source: Source, out: &mut Vec<Emitted>) {
        let chain = self.processes.get_mut(&source.process).and_then(|parked| parked.remove(&stack_pointer));
        for parked in chain.unwrap_or_default() {
            if was_own {
                parked.abandon(out);
                continue;
            }
            let Parked { call, .. } = parked;
            let away_ns = source.time.saturating_sub(call.end());
            let duration = call.duration + away_ns;
            let nested_ns = call.nested_ns.wrapping_add(away_ns);
            emit(source.thread, Call { duration, nested_ns, ..call }, out);
        }
    }

    pub fn end_process(&mut self, process: ProcessId, out: &mut Vec<Emitted>) {
        let mut parked =
            Vec::from_iter(self.processes.remove(&process).unwrap_or_default().into_values().flatten());
        parked.sort_by_key(|parked| (parked.thread, parked.call.end(), Reverse(parked.call.start)));
        parked.into_iter().for_each(|parked| parked.abandon(out));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn time_switched_away_is_not_the_functions_own() {
        let (mut coroutines, mut out) = (Coroutines::default(), Vec::new());
        let source = |time, thread| Source { time, thread: ThreadId(thread), process: ProcessId(1) };
        for stack_pointer in [0x1000, 0x9000] {
            coroutines.park(stack_pointer, Call { duration: 10, ..Call::default() }, source(10, 1), &mut out);
        }
        coroutines.returned(0x1000, false, source(100, 2), &mut out);
        coroutines.end_process(ProcessId(1), &mut out);
        let brief = |emitted: &Emitted| match emitted {
            Emitted::Calls(Calls { thread, calls }) => {
                (*thread, calls[0].duration, calls[0].nested_ns, calls[0].unfinished)
            }
            _ => panic!("not a call"),
        };
        assert_eq!(Vec::from_iter(out.iter().map(brief)), [(2, 100, 90, false), (1, 10, 0, true)]);
    }
}
