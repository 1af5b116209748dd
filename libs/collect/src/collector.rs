//! One run, from the collector's side: set up, take a round at a time, finish.

use crate::clock::{Clock, ClockChoice};
use crate::cost::Costs;
use crate::memory::{self, Shared};
use crate::model::Model;
use crate::pace::{LEAST_WAKEABLE_NS, Pace};
use crate::perf::{CpuSample, Perf};
use crate::procfs;
use crate::rings::Rings;
use anyhow::Context;
use globset::GlobSet;
use jtrace_trace::{Run, RunEnd, Sink};
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::ExitStatus;
use std::sync::atomic::Ordering::*;
use std::time::Duration;

/// A stack costs the program about a microsecond, so this keeps stacks to 1% of its time in calls.
const STACK_INTERVAL_NS: f64 = 100_000.0;
const PROBE_INTERVAL_NS: u64 = 20_000_000;
/// Frames beyond a stack's copy must be read before they change.
const DEEP_STACK_NAP_NS: u64 = 1_000_000;
/// Every new thread inherits one perf event for each processor.
const MAX_PERF_PROCESSORS: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Sampler {
    Auto,
    Perf,
    Timer,
    Off,
}

/// Which kinds of call to record.
#[derive(Clone, Copy)]
pub struct Trace {
    pub os: bool,
    pub allocator: bool,
    pub mpi: bool,
    pub nvtx: bool,
    pub cuda: bool,
}

/// What starts and ends recording.
#[derive(Clone, PartialEq, Eq, Debug)]
pub enum CaptureRange {
    Profiler,
    Nvtx(String),
    Signal,
}

pub struct Settings {
    pub capture_range: Option<CaptureRange>,
    pub cuda: crate::cupti::Choice,
    pub trace: Trace,
    pub functions: Vec<jtrace_symbols::choice::Pattern>,
    pub skip: GlobSet,
    pub delay: Duration,
    pub duration: Option<Duration>,
    pub clock: ClockChoice,
    pub sampler: Sampler,
    pub frequency_hz: u32,
}

/// The first process, which must not run on until the collector exists.
pub enum Root {
    /// Our child, about to start this program.
    Launched {
        pid: u32,
        program: PathBuf,
    },
    ByHand {
        pid: u32,
    },
}

pub struct Collector<'run> {
    shared: &'run mut Shared,
    rings: Rings,
    model: Model<'run>,
    costs: Costs,
    perf: Option<Perf>,
    samples: Vec<CpuSample>,
    next_probe: u64,
    pace: Pace,
}

impl<'run> Collector<'run> {
    pub fn begin(
        shared: &'run mut Shared,
        settings: Settings,
        root: Root,
        run: Run,
        sink: &'run mut dyn Sink,
    ) -> anyhow::Result<Self> {
        let (mut clock, control, mut rings) = (Clock::new(settings.clock), shared.control, Rings::default());
        let costs = Costs::measure(&clock);
        rings.add_arena(shared).context("cannot make System V shared memory; `ipcs -l` shows its limits")?;
        shared.start_heartbeat().context("cannot start a thread; see `ulimit -u`")?;

        let period_ns = 1_000_000_000 / u64::from(settings.frequency_hz.max(1));
        let (Root::Launched { pid, .. } | Root::ByHand { pid }) = root;
        let open_perf = || Perf::open(pid, period_ns, matches!(root, Root::Launched { .. }));
        let perf = match settings.sampler {
            Sampler::Perf => {
                Some(open_perf().context("this user cannot use perf events here; use --sample timer")?)
            }
            Sampler::Auto if Perf::processors() <= MAX_PERF_PROCESSORS => open_perf().ok(),
            _ => None,
        };
        clock.start();
        let (sampler, frequency_hz) = match (settings.sampler, &perf) {
            (Sampler::Off, _) => ("off", 0),
            (_, Some(_)) => ("perf", settings.frequency_hz),
            (_, None) => {
                control.timer_period_ns.store(period_ns, Relaxed);
                // The kernel looks at CPU timers only at its tick, whose length is the coarse clock's step.
                let tick =
                    Duration::from(nix::time::ClockId::CLOCK_MONOTONIC_COARSE.res()?).as_nanos() as u64;
                ("timer", (1_000_000_000 / period_ns.max(tick)) as u32)
            }
        };
        if settings.sampler != Sampler::Off {
            control.stack_interval.store((STACK_INTERVAL_NS / clock.tick_ns()) as u64, Relaxed);
        }
        control.clock.store(clock.switch().into(), Relaxed);

        let run =
            Run { sampler: sampler.into(), frequency_hz, clock_resolution_ns: clock.resolution_ns(), ..run };
        let mut model = Model::new(
            sink,
            clock,
            control,
            &settings,
            &costs,
            if frequency_hz == 0 { 0 } else { period_ns },
        );
        control.patching.store(model.patching_mode(), Relaxed);
        model.output.emit(run);
        if let Some(name) = crate::cupti::rival_variable() {
            model.output.note_gap(format!(
                "{} names another tool, which gets those calls. Unset it for jtrace to see them.",
                name.display()
            ));
        }
        match root {
            Root::Launched { pid, program } => model.expect_program(pid, program),
            Root::ByHand { pid } => control.root_pid.store(pid, Relaxed),
        }
        model.update_switches(0);
        Ok(Self {
            shared,
            rings,
            model,
            costs,
            perf,
            samples: Vec::new(),
            next_probe: 0,
            pace: Pace::default(),
        })
    }

    /// For `--capture-range signal`.
    pub fn toggle_capture(&mut self) {
        self.model.toggle_capture();
    }

    /// Takes what has been recorded, then sleeps until there is more or `is_urgent` may have changed.
    pub fn step(&mut self, is_urgent: impl Fn() -> bool) {
        let control = self.shared.control;
        let (rung, began) = (control.doorbell.load(Acquire), self.model.clock.now());
        let fullest = self.round(false);
        let (now, window) = (self.model.clock.now(), self.model.window.clone());
        self.model.update_switches(now);
        let longest_ns = match &self.perf {
            _ if self.model.has_deep_stacks(now) => DEEP_STACK_NAP_NS,
            Some(perf) => PROBE_INTERVAL_NS.min(perf.lasts_ns / 4),
            None => PROBE_INTERVAL_NS,
        };
        let edges = [window.start, window.end].into_iter().filter(|edge| *edge > now);
        let nap_ns =
            edges.fold(self.pace.next_round(began, fullest, longest_ns), u64::min).saturating_sub(now);
        if nap_ns == 0 || is_urgent() || self.root_is_waiting() {
            return;
        }
        control.collector_asleep.store((nap_ns >= LEAST_WAKEABLE_NS).into(), Relaxed);
        memory::wait(&control.doorbell, rung, Duration::from_nanos(nap_ns));
        control.collector_asleep.store(0, Relaxed);
    }

    fn round(&mut self, is_thorough: bool) -> u64 {
        let (now, model) = (self.model.clock.now(), &mut self.model);
        let probes_all = is_thorough || now >= self.next_probe;
        self.rings.probe(probes_all, model);
        let gone = if probes_all { model.find_gone() } else { Vec::new() };
        if probes_all {
            // With thousands of threads, probing must not become the collector's main work.
            self.next_probe =
                now + PROBE_INTERVAL_NS.max(50 * model.clock.now().saturating_sub(now)).min(1_000_000_000);
        }
        let cutoff = model.clock.ticks();
        let (fullest, end) = (self.rings.begin_round(cutoff, probes_all, model), model.clock.to_ns(cutoff));
        if let Some(perf) = &mut self.perf {
            perf.drain(&mut self.samples);
            self.samples.sort_unstable_by_key(|sample| sample.monotonic_ns);
        }
        let due = self.samples.partition_point(|sample| model.clock.since_start(sample.monotonic_ns) <= end);
        for sample in self.samples.drain(..due) {
            self.rings.merge_until(model.clock.since_start(sample.monotonic_ns), model);
            model.perf_sample(&sample);
        }
        self.rings.merge_until(u64::MAX, model);
        self.rings.end_round(self.shared, model, probes_all);
        model.end_round(gone, end);
        model.output.end_round();
        model.clock.correct();
        fullest
    }

    /// By hand: the first process's status, once it is waiting for the summaries.
    pub fn root_ending(&self) -> Option<ExitStatus> {
        let control = self.shared.control;
        (control.root_ending.load(Acquire) != 0)
            .then(|| ExitStatus::from_raw(control.root_status.load(Relaxed)))
    }

    fn root_is_waiting(&self) -> bool {
        self.root_ending().is_some() && self.shared.control.reported.load(Relaxed) == 0
    }

    pub fn shared(&self) -> &Shared {
        self.shared
    }

    /// The processes that are still running, or `None` if the run is over. Some may not be known yet.
    pub fn survivors(&mut self) -> Option<Vec<u32>> {
        // A process is not attached during `exec`, and a child is not known until a round has seen it.
        let was_attached = self.shared.is_attached_elsewhere();
        self.round(true);
        let running: Vec<u32> = self.model.pids().filter(|pid| procfs::is_running(*pid)).collect();
        (was_attached || !running.is_empty() || self.shared.is_attached_elsewhere()).then_some(running)
    }

    pub fn note(&mut self, text: String) {
        self.model.output.note_always(text);
    }

    pub fn finish(mut self, status: Option<ExitStatus>) {
        let control = self.shared.control;
        let duration_ns = self.model.clock.now();
        let recorded_ns = self.model.stop_recording(duration_ns);
        self.round(true);
        let lost_calls = control.lost_calls.load(Relaxed);
        if lost_calls != 0 {
            self.note("some calls found no ring: a limit on shared memory or address space, a change of user, or a stopped jtrace.".into());
        }
        if control.timers_refused.load(Relaxed) != 0 {
            self.note("some threads were not sampled: no timer was to be had, or their alternate signal stack is under 6 KB.".into());
        }
        if control.sandboxed.load(Relaxed) != 0 {
            self.model.output.note_gap("a seccomp filter bars system calls that jtrace needs, so behind it new threads and programs may be missing, and CPU time may count as waiting.".into());
        }
        let function_cost_ns = self.model.function_cost_ns();
        let (mut output, work) = self.model.finish(duration_ns);
        let signal_name = |number| {
            nix::sys::signal::Signal::try_from(number).map_or(format!("signal {number}"), |s| s.to_string())
        };
        output.emit(RunEnd {
            duration_ns,
            recorded_ns,
            exit_code: status.and_then(|status| status.code()),
            signal: status.and_then(|status| status.signal()).map(signal_name),
            lost_calls,
            lost_stacks: control
                .lost_stacks
                .load(Relaxed)
                .saturating_add(self.perf.as_ref().map_or(0, |perf| perf.lost)),
            overhead_ns: self.costs.total_ns(&work),
            call_cost_ns: self.costs.call_ns(),
            call_bias_ns: self.costs.bias_ns(),
            is_incomplete: output.is_incomplete,
            function_cost_ns,
        });
        // Closing an event waits for the kernel, and would hold up the summaries.
        std::mem::forget(self.perf);
    }
}
