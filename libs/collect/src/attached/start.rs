//! Attaches to some processes and their descendants.

use super::access::{self, note_on_no_samples, why_no_perf_events};
use super::census::Census;
use super::family::Family;
use super::looks::Looks;
use super::{Target, Watcher};
use crate::clock::{Clock, ClockChoice, kernel_tick_ns, own_cpu_ns};
use crate::collector::NO_THREAD;
use crate::cost::Costs;
use crate::merged::Merged;
use crate::outlet::Outlet;
use crate::resident::ResidentWatch;
use crate::settings::{Sampling, Watching};
use crate::sources::perf::Perf;
use crate::sources::procfs;
use crate::tables::Tables;
use crate::threads::Run;
use anyhow::{Context, bail, ensure};
use jtrace_trace::{LiveSink, ProcessId, SNAPSHOT_NS};
use rustc_hash::FxHashMap;
use std::sync::Arc;
use std::thread::Scope;

/// A thread that begins while its creator's events are being opened may not inherit them, so threads are listed again.
const LISTINGS: usize = 3;
const NO_CALLS: &str = "call counts, files and what a fix would save are not known from outside. `jtrace -- PROGRAM` gives them.";

/// By tid: whether its events could be opened. Threads that begin later inherit them.
type Followed = FxHashMap<u32, bool>;

fn follow_all(
    perf: &mut Perf,
    followed: &mut Followed,
    family: &mut Family,
    census: &mut Census,
    tables: &Tables,
) {
    for _ in 0..LISTINGS {
        family.add_descendants(census, 0);
        let known = followed.len();
        for (pid, member) in &family.members {
            for tid in procfs::tids_of(*pid) {
                followed.entry(tid).or_insert_with(|| match perf.follow(tid) {
                    Ok(()) => true,
                    Err(error) => {
                        if member.is_readable && error.raw_os_error() != Some(libc::ESRCH) {
                            let note = note_on_no_samples(why_no_perf_events(&error));
                            tables.notes.say(format!("for some threads, {note}"));
                        }
                        false
                    }
                });
            }
        }
        if followed.len() == known {
            return;
        }
    }
}

impl<'run> Watcher<'run> {
    pub fn attach(
        scope: &'run Scope<'run, '_>,
        targets: Vec<Target>,
        settings: &Watching,
        description: jtrace_trace::Run,
        sink: &'run mut dyn LiveSink,
    ) -> anyhow::Result<Self> {
        let (tables, definitions) = Tables::with_debug_files(settings.debug_files.clone());
        let tables = Arc::new(tables);
        tables.notes.say(NO_CALLS);
        let mut family = Family::new(tables.clone(), settings.reads_python);
        for target in &targets {
            family.add_running_process(target.pid, ProcessId::NONE, 0);
            ensure!(target.is_running(), "process {} has ended", target.pid);
        }
        let mut clock = Clock::new(ClockChoice::System);
        let costs = Costs::measure(&clock);
        let sampling = Sampling::by_perf(settings.frequency_hz, kernel_tick_ns());
        let mut census = Census::default();
        let mut followed = Followed::default();
        let perf = match access::open_perf(targets[0].pid, sampling.period_ns()) {
            Ok((mut perf, first_tid)) => {
                followed.insert(first_tid, true);
                follow_all(&mut perf, &mut followed, &mut family, &mut census, &tables);
                // What came while the events were being opened is from before the run's start.
                perf.drain(&mut Vec::new());
                perf.lost = 0;
                Some(perf)
            }
            Err(cause) if settings.needs_perf => bail!("--sample perf cannot be had, because {cause}"),
            Err(cause) => {
                tables.notes.say(note_on_no_samples(&cause));
                None
            }
        };
        family.add_descendants(&mut census, 0);
        clock.start();
        for pid in Vec::from_iter(family.members.keys().copied()) {
            for tid in procfs::tids_of(pid) {
                let has_switches = perf.is_some() && followed.get(&tid) != Some(&false);
                family.add_running_thread(pid, tid, has_switches, clock.now());
            }
        }
        let description = jtrace_trace::Run {
            sampler: if perf.is_some() { sampling.name() } else { "proc" }.into(),
            frequency_hz: settings.frequency_hz,
            clock_resolution_ns: clock.resolution_ns(),
            processors: procfs::usable_processors() as u32,
            is_attached: true,
            ..description
        };
        sink.accept(&description.into());
        let merged = Merged::new(tables.clone(), definitions, sampling.period_ns(), true);
        Ok(Self {
            resident: ResidentWatch::of_attached(tables.definitions.clone(), targets[0].pid),
            targets,
            clock,
            run: Run::new(tables, costs, sampling),
            perf,
            records: Vec::new(),
            family,
            census,
            purpose: settings.purpose,
            looks: Looks::new(settings.purpose),
            holders: Default::default(),
            outlet: Outlet::start(scope, merged, sink).context(NO_THREAD)?,
            next_check: 0,
            next_settling: SNAPSHOT_NS,
            settled_at: 0,
            own_cpu_ns: own_cpu_ns(),
        })
    }
}
