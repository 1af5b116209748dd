//! The last few seconds of a run that goes on, in memory that does not grow with the run.
//!
//! Two summaries take turns. Each begins at a snapshot, and the older gives way once the newer is long enough.

use crate::definitions::Definitions;
use crate::filter::Narrowing;
use crate::summary::Summary;
use jtrace_trace::{Account, Event, OpenWait, Sink, Snapshot, Standing, ThreadEnd};
use rustc_hash::{FxHashMap, FxHashSet};

/// What is shown is from one to two times this long.
const TURN_NS: u64 = 2_900_000_000;

/// The run from some time on.
struct Stretch {
    since: u64,
    narrowing: Narrowing,
    /// How each thread stood at that time.
    at_start: FxHashMap<u32, Standing>,
    summary: Summary,
}

impl Stretch {
    fn new(since: u64, at_start: FxHashMap<u32, Standing>) -> Self {
        Self { since, narrowing: Narrowing::since(since), at_start, summary: Summary::default() }
    }

    fn standing_since_start(&self, standing: &Standing) -> Standing {
        let before = self.at_start.get(&standing.thread).cloned().unwrap_or_default();
        Standing {
            cpu_ns: standing.cpu_ns.saturating_sub(before.cpu_ns),
            queued_ns: standing.queued_ns.saturating_sub(before.queued_ns),
            faults: standing.faults.saturating_sub(before.faults),
            open_wait: standing.open_wait.map(|wait| OpenWait { since: wait.since.max(self.since), ..wait }),
            ..standing.clone()
        }
    }

    fn end_since_start(&self, end: &ThreadEnd) -> ThreadEnd {
        let Account { queued_ns, faults, .. } = end.account.unwrap_or_default();
        let last =
            Standing { thread: end.thread, cpu_ns: end.cpu_ns, queued_ns, faults, ..Standing::default() };
        let Standing { cpu_ns, queued_ns, faults, .. } = self.standing_since_start(&last);
        let account = end.account.map(|_| Account { queued_ns, faults, ..Account::default() });
        ThreadEnd { cpu_ns, account, ..end.clone() }
    }
}

impl Sink for Stretch {
    fn accept(&mut self, event: &Event) {
        let narrowed = match event {
            Event::Snapshot(snapshot) => {
                let changed = snapshot.changed.iter().map(|standing| self.standing_since_start(standing));
                Some(Snapshot { changed: changed.collect(), ..*snapshot }.into())
            }
            Event::ThreadEnd(end) => Some(self.end_since_start(end).into()),
            _ => self.narrowing.narrowed(event),
        };
        if let Some(event) = narrowed {
            self.summary.accept(&event);
        }
    }
}

/// Passes on the definitions of a run without its threads and processes that are over.
struct WithoutTheEnded<'run> {
    run: &'run Definitions,
    live_processes: FxHashSet<u32>,
    sink: &'run mut dyn Sink,
}

impl Sink for WithoutTheEnded<'_> {
    fn accept(&mut self, event: &Event) {
        let is_over = match event {
            Event::Thread(thread) => self.run.thread_ends.contains_key(&thread.id),
            Event::Process(process) => !self.live_processes.contains(&process.id),
            _ => matches!(event, Event::ThreadEnd(_)),
        };
        if !is_over {
            self.sink.accept(event);
        }
    }
}

pub struct Recent {
    older: Stretch,
    newer: Option<Stretch>,
    /// The living threads' figures for their whole lives.
    standings: FxHashMap<u32, Standing>,
    /// The time of the latest snapshot.
    time: u64,
}

impl Default for Recent {
    fn default() -> Self {
        Self {
            older: Stretch::new(0, FxHashMap::default()),
            newer: None,
            standings: FxHashMap::default(),
            time: 0,
        }
    }
}

impl Sink for Recent {
    fn accept(&mut self, event: &Event) {
        self.older.accept(event);
        if let Some(newer) = &mut self.newer {
            newer.accept(event);
        }
        match event {
            Event::ThreadEnd(end) => _ = self.standings.remove(&end.thread),
            Event::Snapshot(snapshot) => self.take_snapshot(snapshot),
            _ => {}
        }
    }
}

impl Recent {
    fn take_snapshot(&mut self, snapshot: &Snapshot) {
        self.time = snapshot.time;
        self.standings.extend(snapshot.changed.iter().map(|standing| (standing.thread, standing.clone())));
        let latest_start = self.newer.as_ref().unwrap_or(&self.older).since;
        if self.time >= latest_start.saturating_add(TURN_NS) {
            let newest = self.begin_stretch();
            if let Some(newer) = self.newer.replace(newest) {
                self.older = newer;
            }
        }
    }

    fn begin_stretch(&self) -> Stretch {
        let mut stretch = Stretch::new(self.time, self.standings.clone());
        let run = &self.older.summary.definitions;
        let live_threads = run.threads.values().filter(|thread| !run.thread_ends.contains_key(&thread.id));
        let live_processes = live_threads.map(|thread| thread.process).collect();
        run.replay(&mut WithoutTheEnded { run, live_processes, sink: &mut stretch });
        stretch.accept(
            &Snapshot { time: self.time, changed: self.standings.values().cloned().collect() }.into(),
        );
        stretch
    }

    /// The time of the latest snapshot, or 0 before the first.
    pub fn time(&self) -> u64 {
        self.time
    }

    pub fn has_ended(&self) -> bool {
        self.older.summary.definitions.end.is_some()
    }

    pub fn has_all_names(&self) -> bool {
        self.older.summary.has_all_names()
    }

    /// `show` also gets how each living thread stands, with the true start of its wait.
    pub fn show<Shown>(&mut self, show: impl FnOnce(&Summary, &FxHashMap<u32, Standing>) -> Shown) -> Shown {
        self.older.summary.so_far(|summary| show(summary, &self.standings))
    }
}
