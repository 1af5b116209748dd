//! Runs the pipeline over rings that the caller fills, for the fuzzer. No program takes part.

use crate::cost::Costs;
use crate::pipeline::{Pipeline, Setup};
use crate::settings::Sampling;
use crate::sources::rings::Rings;
use crate::{Clock, Settings, Shared};
use jtrace_protocol::layout::{Arena, Owner};
use jtrace_trace::{LiveSink, RunEnd};
use std::sync::atomic::Ordering::Relaxed;

/// Far enough ahead that no record waits for a later round.
const LENGTH_NS: u64 = 1 << 36;

/// Segments are never detached, so one rig serves many runs.
pub struct Rig {
    shared: Shared,
    rings: Rings,
    arena: &'static Arena,
}

impl Rig {
    pub fn new() -> anyhow::Result<Self> {
        let mut shared = Shared::new()?;
        let mut rings = Rings::default();
        let arena = rings.add_arena(&mut shared).ok_or(anyhow::anyhow!("no shared memory"))?;
        Ok(Self { shared, rings, arena })
    }

    /// Before each round, `fill` gets the slots and the ticks at which the run began. It returns false when done.
    pub fn run(
        &mut self,
        settings: &Settings,
        sink: &mut dyn LiveSink,
        mut fill: impl FnMut(&Arena, u64) -> bool,
    ) -> std::io::Result<()> {
        let control = self.shared.control;
        let mut clock = Clock::new(settings.clock);
        clock.start();
        let began = clock.ticks();
        let owner = Owner { pid: std::process::id(), tid: std::process::id() };
        control.owners[..self.arena.slots.len()].iter().for_each(|place| place.store(owner.pack(), Relaxed));
        let sampling = Sampling::by_timer(1000, 1_000_000);
        let setup = Setup {
            settings,
            control,
            clock,
            costs: Costs::usual(),
            sampling,
            rings: std::mem::take(&mut self.rings),
        };
        std::thread::scope(|scope| {
            let mut pipeline = Pipeline::start(scope, setup, sink)?;
            while fill(self.arena, began) {
                pipeline.advance(began + LENGTH_NS, Default::default(), true);
                pipeline.wait_for_pool();
            }
            self.rings = pipeline.finish(RunEnd { duration_ns: LENGTH_NS, ..RunEnd::default() });
            self.rings.free_all();
            Ok(())
        })
    }
}
