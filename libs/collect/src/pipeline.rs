//! Moves one round of records through the stages: from the sources, past `processes`, to `threads` and the outlet.

use crate::clock::Clock;
use crate::cost::Costs;
use crate::facts::{Fact, What};
use crate::merged::Merged;
use crate::outlet::Outlet;
use crate::processes::{Gone, LifeEvent, Moment, News, Processes};
use crate::roster::Roster;
use crate::settings::{Sampling, Settings};
use crate::sources::perf::PerfRecord;
use crate::sources::rings::{Rings, SharedMessage};
use crate::tables::Tables;
use crate::threads::{Input, Run, ThreadWork};
use jtrace_protocol::layout::Control;
use jtrace_protocol::message::Message;
use jtrace_trace::{LiveSink, ProcessId, RunEnd, SNAPSHOT_NS, ThreadId};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::Scope;

/// What a run is set up with.
pub struct Setup<'run> {
    pub settings: &'run Settings,
    pub control: &'static Control,
    pub clock: Clock,
    pub costs: Costs,
    pub sampling: Sampling,
    pub rings: Rings,
}

/// What a round found, which sets the time of the next.
pub struct Pressure {
    /// The most new bytes in any ring.
    pub fullest: u64,
    /// Some records are waiting for the pool to finish earlier ones.
    pub is_held_up: bool,
    pub has_deep_stacks: bool,
    pub needs_perf_samples: bool,
}

pub struct Pipeline<'run> {
    pub clock: Clock,
    pub rings: Rings,
    pub processes: Processes,
    /// In time order. Some may be from after the latest cutoff.
    pub perf_records: Vec<PerfRecord>,
    /// When the threads are next asked how they stand.
    pub next_snapshot: u64,
    run: Arc<Run>,
    window: Range<u64>,
    roster: Roster,
    outlet: Outlet<'run>,
    cutoff: Moment,
    /// When the run ended, once it has.
    end: u64,
    /// In this round, perf events have told of a thread that we do not know, such as a static program's.
    has_met_unknown_thread: bool,
}

impl<'run> Pipeline<'run> {
    pub fn start(
        scope: &'run Scope<'run, '_>,
        setup: Setup,
        sink: &'run mut dyn LiveSink,
    ) -> std::io::Result<Self> {
        let Setup { settings, control, clock, costs, sampling, rings } = setup;
        let (tables, definitions) = Tables::with_debug_files(settings.debug_files.clone());
        let tables = Arc::new(tables);
        let run = Arc::new(Run::new(tables.clone(), costs, sampling));
        let merged = Merged::new(
            tables.clone(),
            definitions,
            sampling.timer_period_ns(),
            settings.records_everything(),
        );
        let mut processes = Processes::new(tables, control, settings, clock.switch());
        processes.update_recording(0);
        Ok(Self {
            clock,
            rings,
            processes,
            perf_records: Vec::new(),
            next_snapshot: SNAPSHOT_NS,
            window: settings.window(),
            roster: Roster::new(run.clone(), sink.digests_wanted()),
            run,
            outlet: Outlet::start(scope, merged, sink)?,
            cutoff: Moment::default(),
            end: u64::MAX,
            has_met_unknown_thread: false,
        })
    }

    pub fn tables(&self) -> &Tables {
        &self.run.tables
    }

    /// Takes all that happened before `cutoff_ticks`. `gone` must have been found before the clock gave that time.
    pub fn advance(&mut self, cutoff_ticks: u64, gone: Gone, is_probe: bool) -> Pressure {
        self.pass_on_news(self.cutoff.ns);
        self.cutoff = Moment { ticks: cutoff_ticks, ns: self.clock.to_ns(cutoff_ticks).max(self.cutoff.ns) };
        let result = self.rings.search(cutoff_ticks, is_probe);
        if result.is_damaged {
            self.tables().notes.say_damaged();
        }
        self.take_in_time_order(result.messages);
        self.rings.take_stretches(|stretch| self.roster.add_stretch(stretch));
        self.processes.end_gone(gone, self.cutoff.ns.min(self.end));
        self.processes.update_recording(self.clock.now());
        self.pass_on_news(self.cutoff.ns);
        if is_probe && self.cutoff.ns >= self.next_snapshot {
            self.next_snapshot = self.cutoff.ns + SNAPSHOT_NS;
            self.run.snapshot_time.store(self.cutoff.ns, Relaxed);
        }
        if is_probe {
            self.roster.probe_all();
        }
        let is_held_up = self.roster.dispatch(self.clock, self.cutoff);
        let has_deep_stacks = self.pass_on_results();
        self.processes.horizon = self.roster.horizon();
        if is_probe || self.outlet.is_full() {
            self.tables().namer.pass_on();
            self.outlet.send(self.processes.horizon.ns);
        }
        let needs_perf_samples =
            std::mem::take(&mut self.has_met_unknown_thread) || !self.roster.is_sampled_by_timers_alone();
        Pressure { fullest: result.fullest, is_held_up, has_deep_stacks, needs_perf_samples }
    }

    fn take_in_time_order(&mut self, messages: Vec<SharedMessage>) {
        let clock = self.clock;
        let time_of = move |record: &PerfRecord| clock.since_start(record.monotonic_ns);
        let due = self.perf_records.partition_point(|record| time_of(record) <= self.cutoff.ns);
        let later = self.perf_records.split_off(due);
        let mut perf_records = std::mem::replace(&mut self.perf_records, later).into_iter().peekable();
        for message in &messages {
            let time = clock.to_ns(message.ticks).min(self.cutoff.ns);
            while let Some(record) = perf_records.next_if(|record| time_of(record) < time) {
                self.take_perf_record(record);
            }
            self.take_message(message, time);
        }
        perf_records.for_each(|record| self.take_perf_record(record));
    }

    fn take_perf_record(&mut self, record: PerfRecord) {
        let time = self.clock.since_start(record.monotonic_ns);
        let Some(thread) = self.processes.thread_of(&record, time, self.run.sampling.period_ns()) else {
            self.has_met_unknown_thread = true;
            return;
        };
        self.pass_on_news(time);
        self.roster.add_input(thread, Input::Perf { time, what: record.what });
    }

    fn take_message(&mut self, found: &SharedMessage, time: u64) {
        let slot = self.rings.slot(found.slot);
        if let Message::ThreadStarted(started) = &found.message {
            let thread = self.processes.thread_started(started, found, time);
            self.pass_on_news(time);
            match self.rings.hand_over(found, thread) {
                Some(earlier) => self.roster.add_stretch(earlier),
                None => self.roster.give_slot(thread, found.slot, slot),
            }
        } else if let Some(thread) = self.rings.current_thread(found.slot) {
            self.processes.take(thread, slot, found, time);
            self.pass_on_news(time);
        }
    }

    fn pass_on_news(&mut self, time: u64) {
        // A process's end must follow its threads' last facts, which may be from as late as the cutoff.
        let after_threads = self.cutoff.ns + 1;
        for news in self.processes.take_news() {
            match news {
                News::Life(LifeEvent::ThreadBegan(thread)) => {
                    self.outlet.add_fact(Fact {
                        time: thread.start,
                        thread: thread.id,
                        process: thread.process.id,
                        what: What::ThreadBegan { tid: thread.tid },
                    });
                    let is_recording = self.processes.is_recording();
                    self.roster.add(ThreadWork::new(thread, self.window.clone(), is_recording, &self.run));
                }
                News::Life(LifeEvent::ThreadOver(thread, ending)) => self.roster.end(thread, ending),
                News::Life(LifeEvent::ProcessOver(process, ending)) => {
                    let exited_pid = ending.usage_after_exec.is_none().then_some(process.pid);
                    let ended = What::ProcessEnded { exited_pid, ended_at: ending.time };
                    self.tell(after_threads, process.id, ended);
                }
                News::Life(LifeEvent::ProcessForgotten(process)) => {
                    self.tell(after_threads, process, What::ProcessForgotten)
                }
                News::Recording(edge) => self.roster.add_edge(edge),
                News::Forked { parent, child } => self.tell(time, child, What::Forked { parent }),
                News::TimesGpuWithEvents(process, reason) => {
                    self.tell(time, process, What::TimesGpuWithEvents(reason))
                }
            }
        }
    }

    /// For a fact of no thread.
    pub fn tell(&mut self, time: u64, process: ProcessId, what: What) {
        self.outlet.add_fact(Fact { time, thread: ThreadId::NONE, process, what });
    }

    /// Returns whether any stack was deeper than its copy.
    fn pass_on_results(&mut self) -> bool {
        let results = &mut self.roster.results;
        let has_deep_stacks = results.outputs.iter().any(|output| output.has_deep_stacks);
        results.spent_slots.drain(..).for_each(|slot| self.rings.free(slot));
        results.outputs.drain(..).for_each(|output| self.outlet.add(output));
        has_deep_stacks
    }

    /// Returns how long recording has been on in all. A last round must follow.
    pub fn stop_recording(&mut self, end: u64) -> u64 {
        self.end = end;
        self.processes.stop_recording(end)
    }

    pub fn wait_for_pool(&mut self) {
        self.roster.wait_for_pool();
    }

    /// Ends all threads, and returns once the sink has had everything. The stages fill in the costs.
    pub fn finish(mut self, end: RunEnd) -> Rings {
        self.processes.finish(end.duration_ns);
        self.pass_on_news(end.duration_ns);
        self.roster.wait_for_pool();
        self.roster.dispatch(self.clock, self.cutoff);
        self.roster.wait_for_pool();
        self.pass_on_results();
        self.outlet.send(u64::MAX);
        self.tables().namer.finish();
        let Run { costs, chosen_cost, .. } = &*self.run;
        self.outlet.finish(RunEnd {
            call_cost_ns: costs.call_ns(),
            call_bias_ns: costs.bias_ns(),
            function_cost_ns: chosen_cost.total_ns(),
            ..end
        });
        self.rings
    }
}
