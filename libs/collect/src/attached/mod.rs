//! Watches processes that are running already, from outside: no library, no signal and no stop.
//!
//! Perf events give samples and context switches, and `/proc` tells where a blocked thread stands. Either may be barred.
//! All that a thread has given is settled twice a second, and goes to the same last stage as a traced program's events.

mod access;
mod census;
mod cpu;
mod family;
mod holders;
mod locks;
mod looks;
mod member;
mod place;
mod python;
mod sighting;
mod start;
mod system_call;
mod target;
mod thread;
mod timeline;
mod usage;
mod waits;

use crate::clock::{Clock, own_cpu_ns};
use crate::facts::{Fact, Load, What};
use crate::outlet::Outlet;
use crate::resident::ResidentWatch;
use crate::settings::Purpose;
use crate::sources::perf::{Perf, PerfRecord, RecordBody, Switch};
use crate::threads::Run;
pub use access::{Outlook, why_no_perf_events};
use family::Family;
use jtrace_trace::{ProcessId, RunEnd, SNAPSHOT_NS, ThreadId};
use std::time::Duration;
pub use target::Target;

const LONGEST_NAP_NS: u64 = 20_000_000;
/// How often `/proc` is checked for what perf events do not tell, and the sink gets a turn.
const CHECK_NS: u64 = 50_000_000;
const LOOPS_IN_LIVE_VIEW: usize = 8;

pub struct Watcher<'run> {
    targets: Vec<Target>,
    purpose: Purpose,
    clock: Clock,
    run: Run,
    perf: Option<Perf>,
    /// In time order. Some may be from after the latest cutoff.
    records: Vec<PerfRecord>,
    family: Family,
    census: census::Census,
    looks: looks::Looks,
    holders: holders::Holders,
    resident: ResidentWatch,
    outlet: Outlet<'run>,
    next_check: u64,
    next_settling: u64,
    settled_at: u64,
    /// At the last settling.
    own_cpu_ns: u64,
}

impl Watcher<'_> {
    pub fn elapsed(&self) -> Duration {
        Duration::from_nanos(self.clock.now())
    }

    /// False once every watched process has ended.
    pub fn has_processes(&self) -> bool {
        !self.family.members.is_empty()
    }

    /// The sink gets one in the next round.
    pub fn ask_for_snapshot(&mut self) {
        self.next_settling = 0;
    }

    /// Takes what has happened, looks at blocked threads, and then sleeps for at most `longest`.
    pub fn step(&mut self, longest: Duration) {
        let cutoff = self.clock.now();
        let fill = self.take_records(cutoff);
        let is_time_to_settle = cutoff >= self.next_settling;
        // Settling reads `/proc`, where another process may by now have the pid of one that has ended.
        if cutoff >= self.next_check || is_time_to_settle {
            self.check(cutoff);
        }
        if is_time_to_settle {
            self.refresh(cutoff);
            self.settle(cutoff, false);
        }
        self.looks.take(&mut self.family, false, &self.run, self.clock);
        let now = self.clock.now();
        let buffer_allows_ns = match &self.perf {
            Some(_) if fill > 0.25 => 0,
            Some(perf) => perf.lasts_ns / 4,
            None => u64::MAX,
        };
        let nap_ns = self.looks.nap_ns(now).unwrap_or(u64::MAX).min(LONGEST_NAP_NS).min(buffer_allows_ns);
        std::thread::sleep(Duration::from_nanos(nap_ns).min(longest));
    }

    /// Returns the share of the fullest buffer that was in use.
    fn take_records(&mut self, cutoff: u64) -> f64 {
        let Some(perf) = &mut self.perf else { return 0.0 };
        let lost_before = perf.lost;
        let fill = perf.drain(&mut self.records);
        let has_lost = perf.lost != lost_before;
        self.records.sort_by_key(|record| record.monotonic_ns);
        let due =
            self.records.partition_point(|record| self.clock.since_start(record.monotonic_ns) <= cutoff);
        let mut records = std::mem::take(&mut self.records);
        records.drain(..due).for_each(|record| self.take_record(record));
        self.records = records;
        for thread in self.family.threads.values_mut() {
            thread.timeline.advance(cutoff);
            if has_lost {
                thread.timeline.gaps.push(cutoff);
            }
        }
        if has_lost {
            self.family.end_vanished_threads(cutoff);
        }
        fill
    }

    fn take_record(&mut self, PerfRecord { pid, tid, monotonic_ns, what }: PerfRecord) {
        let time = self.clock.since_start(monotonic_ns);
        if let RecordBody::TaskChange(change) = what {
            return self.family.take(change, pid, tid, time);
        }
        // A thread that is being taken down has lost its ids.
        if !self.family.threads.contains_key(&tid) && tid as i32 > 0 {
            self.family.add_missed_thread(pid, tid, time);
        }
        let is_for_other_processor =
            || self.family.members.get(&pid).is_none_or(|member| member.is_for_other_processor);
        let Some(thread) = self.family.threads.get_mut(&tid) else { return };
        match &what {
            RecordBody::Switch(switch) => {
                thread.add_switch(*switch, time);
                if *switch == Switch::Blocked {
                    self.looks.expect_waits(time);
                }
            }
            RecordBody::CpuSample(stack) | RecordBody::FaultSample(stack) if !is_for_other_processor() => {
                let process = thread.process.clone();
                let context = &mut thread.context(&process, &self.run, self.clock);
                thread.add_sample(stack, matches!(what, RecordBody::FaultSample(_)), time, context);
            }
            _ => {}
        }
    }

    fn check(&mut self, now: u64) {
        let has_perf = self.perf.is_some();
        if !has_perf {
            self.family.add_descendants(&mut self.census, now);
        }
        for pid in Vec::from_iter(self.family.members.keys().copied()) {
            self.family.check(pid, has_perf, now);
        }
        self.resident.look(self.family.members.iter().map(|(pid, member)| (member.process.id, *pid)), now);
        self.run.tables.namer.pass_on();
        self.outlet.send(self.settled_at + 1);
        // With many processes, this must not become the main work.
        self.next_check = now + CHECK_NS.max(200 * (self.clock.now() - now)).min(SNAPSHOT_NS);
    }

    /// With `is_last`, the living threads are left as they stand.
    fn settle(&mut self, now: u64, is_last: bool) {
        let times = std::mem::replace(&mut self.settled_at, now)..now;
        self.next_settling = now + SNAPSHOT_NS;
        if self.purpose == Purpose::LiveView {
            self.family.follow_loops_of_busiest(LOOPS_IN_LIVE_VIEW, now);
        }
        self.holders.find(self.family.ended.iter().chain(self.family.threads.values()));
        if is_last {
            self.family.ended.extend(self.family.threads.drain().map(|(_, thread)| thread));
        }
        let samples_kernel = self.perf.as_ref().is_some_and(Perf::samples_kernel);
        for thread in self.family.threads.values_mut() {
            let process = thread.process.clone();
            let mut context = thread.context(&process, &self.run, self.clock);
            thread.settle(times.clone(), samples_kernel, &mut context);
            context.tell(now, What::Stands { standing: Box::new(thread.standing()), awaited_lock: None });
            self.outlet.add(context.out);
        }
        for mut thread in self.family.ended.drain(..) {
            let process = thread.process.clone();
            let mut context = thread.context(&process, &self.run, self.clock);
            thread.settle(times.clone(), samples_kernel, &mut context);
            thread.finish(now, samples_kernel, &mut context);
            self.outlet.add(context.out);
        }
        let collector_ns = own_cpu_ns().saturating_sub(self.own_cpu_ns);
        self.own_cpu_ns += collector_ns;
        let what = What::Load(Load { since: times.start, collector_ns, ..Load::default() });
        self.outlet.add_fact(Fact { time: now, thread: ThreadId::NONE, process: ProcessId::NONE, what });
        let tables = &self.run.tables;
        self.resident.end(self.family.ended_processes.iter().copied(), now);
        self.family.ended_processes.drain(..).for_each(|process| tables.namer.forget_process(process));
        tables.modules.close_unused(tables);
        tables.namer.pass_on();
        self.outlet.send(now + 1);
    }

    /// Reads what is not told as it changes.
    fn refresh(&mut self, now: u64) {
        for thread in self.family.threads.values_mut() {
            let Some(member) = self.family.members.get(&thread.process.pid) else { continue };
            thread.refresh(member, &thread.context(&member.process, &self.run, self.clock));
        }
        if self.family.threads.values().any(|thread| !thread.timeline.has_switches()) {
            self.family.end_vanished_threads(now);
        }
        for member in self.family.members.values_mut() {
            if let Some(python) = &mut member.python {
                python.forget_code();
            }
            if self.perf.is_none() {
                member.read_mappings(now, &self.run.tables);
            }
        }
    }

    /// Returns once the sink has had everything.
    pub fn finish(mut self) {
        self.take_records(self.clock.now());
        self.looks.take(&mut self.family, true, &self.run, self.clock);
        // Reading many threads takes long, and what is read must lie within the run.
        self.refresh(self.clock.now());
        let duration_ns = self.clock.now();
        self.take_records(duration_ns);
        let running = Vec::from_iter(self.targets.iter().filter(|target| target.is_running()));
        if running.iter().any(|target| !self.family.members.contains_key(&target.pid)) {
            let notes = &self.run.tables.notes;
            notes.say("the process has started a setuid program, which the kernel hides from jtrace.");
        }
        let is_left_running = !running.is_empty();
        self.settle(duration_ns, true);
        self.run.tables.namer.finish();
        let lost_stacks = self.perf.as_ref().map_or(0, |perf| perf.lost);
        self.outlet.finish(RunEnd {
            duration_ns,
            recorded_ns: duration_ns,
            lost_stacks,
            is_left_running,
            ..RunEnd::default()
        });
        // Closing an event waits for the kernel, and would hold up the summaries.
        std::mem::forget(self.perf);
    }
}
