//! Runs the collector over rings that the caller fills, for the fuzzer. No program takes part.

use crate::cost::Costs;
use crate::model::Model;
use crate::rings::Rings;
use crate::{Clock, Settings, Shared};
use jtrace_protocol::layout::{Arena, Owner};
use jtrace_trace::Sink;
use std::sync::atomic::Ordering::Relaxed;

/// Segments are never detached, so one rig serves many runs.
pub struct Rig {
    shared: Shared,
    rings: Rings,
    arena: &'static Arena,
    costs: Costs,
}

impl Rig {
    pub fn new() -> anyhow::Result<Self> {
        let (mut shared, mut rings) = (Shared::new()?, Rings::default());
        let arena = rings.add_arena(&mut shared).ok_or(anyhow::anyhow!("no shared memory"))?;
        Ok(Self { shared, rings, arena, costs: Costs::measure(&Clock::new(crate::ClockChoice::System)) })
    }

    /// Before each round, `fill` gets the slots and the ticks at which the run began. It returns false when done.
    pub fn run(
        &mut self,
        settings: &Settings,
        sink: &mut dyn Sink,
        mut fill: impl FnMut(&Arena, u64) -> bool,
    ) {
        let (mut clock, control) = (Clock::new(settings.clock), self.shared.control);
        clock.start();
        let began = clock.ticks();
        let mut model = Model::new(sink, clock, control, settings, &self.costs, 1_000_000);
        let owner = Owner { pid: std::process::id(), tid: std::process::id() };
        control.owners[..self.arena.slots.len()].iter().for_each(|place| place.store(owner.pack(), Relaxed));
        while fill(self.arena, began) {
            // Far enough ahead that no record waits for a later round.
            self.rings.begin_round(began + (1 << 36), true, &mut model);
            self.rings.merge_until(u64::MAX, &mut model);
            self.rings.probe(true, &mut model);
            self.rings.end_round(&mut self.shared, &mut model, true);
            model.end_round(Vec::new(), 0);
        }
        self.rings.free_all(&mut model);
        model.finish(1 << 36);
    }
}
