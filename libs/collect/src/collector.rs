//! One run, from the collector's side: set up, take a round at a time, finish.

use crate::clock::{Clock, kernel_tick_ns, own_cpu_ns, timers_spare_system_calls};
use crate::cost::Costs;
use crate::facts::{Load, What};
use crate::pace::{LEAST_WAKEABLE_NS, Pace};
use crate::perf_pause::{Order, PerfPause};
use crate::pipeline::{Pipeline, Pressure, Setup};
use crate::settings::{Root, Sampler, Sampling, Settings};
use crate::shared_memory::{self, Shared};
use crate::sources::perf::Perf;
use crate::sources::procfs;
use crate::sources::rings::Rings;
use crate::sources::stops::JobStops;
use anyhow::Context;
use jtrace_protocol::layout::{Control, OwnTimer};
use jtrace_protocol::ring::WAKE_AT;
use jtrace_trace::{LiveSink, ProcessId, Run, RunEnd};
use nix::sys::signal::Signal;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::atomic::Ordering::*;
use std::thread::Scope;
use std::time::Duration;

/// A stack costs the program about a microsecond, so this keeps stacks to 1% of its time in calls.
const STACK_INTERVAL_NS: f64 = 100_000.0;
/// A sample of an allocation costs about as much.
const MEMORY_INTERVAL_NS: f64 = 200_000.0;
/// At this pace, timing each lock and unlock would cost about 1%.
const FLOOD_INTERVAL_NS: f64 = 10_000.0;
const PROBE_INTERVAL_NS: u64 = 20_000_000;
const TIDY_INTERVAL_NS: u64 = 500_000_000;
/// Frames beyond a stack's copy must be read before they change.
const DEEP_STACK_NAP_NS: u64 = 1_000_000;
const DEEP_STACKS_LAST_NS: u64 = 200_000_000;
const HELD_UP_NAP_NS: u64 = 50_000;
pub(crate) const NO_THREAD: &str = "cannot start a thread; see `ulimit -u` and `ulimit -v`";

pub struct Collector<'run> {
    shared: &'run mut Shared,
    pipeline: Pipeline<'run>,
    perf: Option<Perf>,
    perf_pause: PerfPause,
    job_stops: JobStops,
    pace: Pace,
    next_probe: u64,
    next_tidying: u64,
    deep_stacks_until: u64,
    /// When the collector's own CPU time was last read, and what it was.
    own_cpu: (u64, u64),
}

fn open_perf(settings: &Settings, root: &Root, period_ns: u64) -> anyhow::Result<Option<Perf>> {
    let (Root::Launched { pid, .. } | Root::ByHand { pid }) = root;
    let open = || Perf::open(*pid, period_ns, matches!(root, Root::Launched { .. }));
    Ok(match settings.sampler {
        Sampler::Perf => Some(open().context("this user cannot use perf events here; use --sample timer")?),
        Sampler::Auto if Perf::is_cheap_to_inherit() => open().ok(),
        _ => None,
    })
}

fn own_timer(settings: &Settings) -> OwnTimer {
    match settings.sampler {
        Sampler::Perf | Sampler::Off => OwnTimer::Forbidden,
        _ if timers_spare_system_calls() => OwnTimer::OfAllTime,
        _ => OwnTimer::OfUserTime,
    }
}

fn tell_library(control: &Control, settings: &Settings, sampling: Sampling, clock: &Clock) {
    control.reads_python.store((settings.reads_python && sampling != Sampling::Off).into(), Relaxed);
    control.own_timer.store(own_timer(settings) as u32, Relaxed);
    control.clock.store(clock.switch().into(), Relaxed);
    control.kernel_tick_ns.store(kernel_tick_ns(), Relaxed);
    control.timer_period_ns.store(sampling.timer_period_ns(), Relaxed);
    control.timer_fires_once.store(matches!(sampling, Sampling::Perf { .. }).into(), Relaxed);
    control.flood_interval.store((FLOOD_INTERVAL_NS / clock.tick_ns()) as u64, Relaxed);
    if settings.trace.memory {
        control.memory_interval.store((MEMORY_INTERVAL_NS / clock.tick_ns()) as u64, Relaxed);
    }
    if sampling != Sampling::Off {
        control.stack_interval.store((STACK_INTERVAL_NS / clock.tick_ns()) as u64, Relaxed);
    }
}

impl<'run> Collector<'run> {
    pub fn begin(
        scope: &'run Scope<'run, '_>,
        shared: &'run mut Shared,
        settings: Settings,
        root: Root,
        run: Run,
        sink: &'run mut dyn LiveSink,
    ) -> anyhow::Result<Self> {
        let control = shared.control;
        let mut clock = Clock::new(settings.clock);
        let mut costs = Costs::measure(&clock);
        let mut rings = Rings::default();
        rings
            .add_arena(shared)
            .context("cannot make System V shared memory; see `ipcs -l` and `ulimit -v`")?;
        shared.start_heartbeat().context(NO_THREAD)?;

        let by_perf = Sampling::by_perf(settings.frequency_hz, kernel_tick_ns());
        let perf = open_perf(&settings, &root, by_perf.period_ns())?;
        costs.perf_events = perf.as_ref().map_or(0, Perf::events);
        let sampling = match perf {
            Some(_) => by_perf,
            None if settings.sampler == Sampler::Off => Sampling::Off,
            None => Sampling::by_timer(settings.frequency_hz, kernel_tick_ns()),
        };
        clock.start();
        tell_library(control, &settings, sampling, &clock);
        let frequency_hz = match sampling {
            Sampling::Off => 0,
            Sampling::Timer { period_ns, .. } => (1e9 / period_ns as f64).round() as u32,
            Sampling::Perf { .. } => settings.frequency_hz,
        };
        sink.accept(
            &Run {
                sampler: sampling.name().into(),
                frequency_hz,
                clock_resolution_ns: clock.resolution_ns(),
                processors: crate::sources::procfs::usable_processors() as u32,
                has_steps: sampling != Sampling::Off && crate::processes::records_all_wakes(&settings),
                has_allocations: settings.trace.memory,
                ..run
            }
            .into(),
        );

        let setup = Setup { settings: &settings, control, clock, costs, sampling, rings };
        let mut pipeline = Pipeline::start(scope, setup, sink).context(NO_THREAD)?;
        if let Some(name) = crate::cupti::rival_variable() {
            pipeline.tables().notes.say_gap(format!(
                "{} names another tool, which gets those calls. Unset it for jtrace to see them.",
                name.display()
            ));
        }
        let child = match root {
            Root::Launched { pid, program } => {
                pipeline.processes.expect_program(pid, program);
                Some(pid)
            }
            Root::ByHand { pid } => {
                control.root_pid.store(pid, Relaxed);
                None
            }
        };
        Ok(Self {
            shared,
            pipeline,
            perf,
            perf_pause: PerfPause::new(),
            job_stops: JobStops::new(child),
            pace: Pace::default(),
            next_probe: 0,
            next_tidying: TIDY_INTERVAL_NS,
            deep_stacks_until: 0,
            own_cpu: (0, own_cpu_ns()),
        })
    }

    /// For `--capture-range signal`.
    pub fn toggle_capture(&mut self) {
        self.pipeline.processes.toggle_capture(self.pipeline.clock.now());
    }

    /// The sink gets one within a few rounds.
    pub fn ask_for_snapshot(&mut self) {
        self.pipeline.next_snapshot = 0;
        self.next_probe = 0;
    }

    /// Takes what has been recorded, then sleeps until there is more or `is_urgent` may have changed.
    pub fn step(&mut self, is_urgent: impl Fn() -> bool) {
        let control = self.shared.control;
        let rung = control.doorbell.load(Acquire);
        let began = self.pipeline.clock.now();
        let pressure = self.round(began >= self.next_probe);
        let nap_ns = self.nap_ns(began, &pressure);
        if nap_ns == 0 || is_urgent() || self.root_is_waiting() {
            return;
        }
        control.collector_asleep.store((nap_ns >= LEAST_WAKEABLE_NS).into(), Relaxed);
        shared_memory::wait(&control.doorbell, rung, Duration::from_nanos(nap_ns));
        control.collector_asleep.store(0, Relaxed);
    }

    fn nap_ns(&mut self, began: u64, pressure: &Pressure) -> u64 {
        let now = self.pipeline.clock.now();
        if pressure.has_deep_stacks {
            self.deep_stacks_until = now + DEEP_STACKS_LAST_NS;
        }
        let longest_ns = match &self.perf {
            _ if now < self.deep_stacks_until => DEEP_STACK_NAP_NS,
            Some(perf) => PROBE_INTERVAL_NS.min(perf.lasts_ns / 4),
            None => PROBE_INTERVAL_NS,
        };
        let next_round = self
            .pace
            .next_round(began, pressure.fullest, longest_ns)
            .min(self.pipeline.processes.next_edge(began));
        let nap_ns = next_round.saturating_sub(now);
        if pressure.is_held_up { nap_ns.min(HELD_UP_NAP_NS) } else { nap_ns }
    }

    fn round(&mut self, is_probe: bool) -> Pressure {
        let began = self.pipeline.clock.now();
        if is_probe {
            self.pipeline.processes.look_for_stops(began);
            self.report_own_cpu(began);
            self.pipeline.processes.read_sizes(began);
        }
        let gone = self.pipeline.processes.find_gone(is_probe);
        let searched_ns = self.pipeline.clock.now().saturating_sub(began);
        let cutoff = self.pipeline.clock.ticks();
        // A stop must be known before any call that lasted through it is taken.
        if let Some(stop) = self.job_stops.before(self.pipeline.clock.to_ns(cutoff), is_probe) {
            self.pipeline.processes.add_job_stop(stop);
        }
        let perf_fill = self.drain_perf();
        let mut pressure = self.pipeline.advance(cutoff, gone, is_probe);
        if let Some(perf) = &self.perf
            && let Some(order) = self.perf_pause.after_round(began, pressure.needs_perf_samples)
        {
            perf.take_cpu_samples(order == Order::Resume);
        }
        // Perf's buffers are emptied at a quarter full, as rings are at half of `WAKE_AT`.
        pressure.fullest = pressure.fullest.max((perf_fill * 2.0 * WAKE_AT as f64) as u64);
        if is_probe {
            // With thousands of threads, probing must not become the collector's main work.
            self.next_probe = began + (50 * searched_ns).clamp(PROBE_INTERVAL_NS, 1_000_000_000);
        }
        if began >= self.next_tidying {
            self.next_tidying = began + TIDY_INTERVAL_NS;
            self.tidy(began);
        }
        self.pipeline.rings.offer_slots(self.shared);
        self.pipeline.clock.correct();
        pressure
    }

    /// Returns the share of the fullest buffer that was in use.
    fn drain_perf(&mut self) -> f64 {
        let records = &mut self.pipeline.perf_records;
        let fill = self.perf.as_mut().map_or(0.0, |perf| perf.drain(records));
        records.sort_by_key(|record| record.monotonic_ns);
        fill
    }

    fn report_own_cpu(&mut self, now: u64) {
        let cpu_ns = own_cpu_ns();
        let (since, earlier_cpu_ns) = std::mem::replace(&mut self.own_cpu, (now, cpu_ns));
        self.pipeline.tell(
            now,
            ProcessId::NONE,
            What::Load(Load {
                since,
                collector_ns: cpu_ns.saturating_sub(earlier_cpu_ns),
                ..Load::default()
            }),
        );
    }

    fn tidy(&mut self, now: u64) {
        for (slot, owner) in self.pipeline.rings.silent_slots(now) {
            if !procfs::thread_exists(owner.pid, owner.tid) {
                self.pipeline.rings.free(slot);
            }
        }
        let tables = self.pipeline.tables();
        tables.modules.close_unused(tables);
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
        let running = Vec::from_iter(self.pipeline.processes.pids().filter(|pid| procfs::is_running(*pid)));
        (was_attached || !running.is_empty() || self.shared.is_attached_elsewhere()).then_some(running)
    }

    pub fn note(&mut self, text: String) {
        self.pipeline.tables().notes.say(text);
    }

    fn note_what_the_library_missed(&self) {
        let control = self.shared.control;
        let notes = &self.pipeline.tables().notes;
        if control.lost_calls.load(Relaxed) != 0 {
            notes.say("some calls found no ring: a limit on shared memory or address space, a change of user, or a stopped jtrace.");
        }
        if control.timers_refused.load(Relaxed) != 0 && self.perf.is_none() {
            notes.say("some threads were not sampled: no timer was to be had, or their alternate signal stack is under 6 KB.");
        }
        if control.sandboxed.load(Relaxed) != 0 {
            notes.say_gap("a seccomp filter bars system calls that jtrace needs, so behind it new threads and programs may be missing, and CPU time may count as waiting.");
        }
    }

    pub fn finish(mut self, status: Option<ExitStatus>) {
        let duration_ns = self.pipeline.clock.now();
        let recorded_ns = self.pipeline.stop_recording(duration_ns);
        self.round(true);
        self.note_what_the_library_missed();
        let control = self.shared.control;
        let signal_name =
            |number| Signal::try_from(number).map_or(format!("signal {number}"), |signal| signal.to_string());
        self.pipeline.finish(RunEnd {
            duration_ns,
            recorded_ns,
            exit_code: status.and_then(|status| status.code()),
            signal: status.and_then(|status| status.signal()).map(signal_name),
            lost_calls: control.lost_calls.load(Relaxed),
            lost_stacks: control
                .lost_stacks
                .load(Relaxed)
                .saturating_add(self.perf.as_ref().map_or(0, |perf| perf.lost)),
            ..RunEnd::default()
        });
        // Closing an event waits for the kernel, and would hold up the summaries.
        std::mem::forget(self.perf);
    }
}
