//! The two rules of a thread's account, which every run that a test saves is held to.

use jtrace_trace::{Event, Sink, ThreadEnd};
use std::collections::HashMap;
use std::path::Path;

/// A thread's clock and jtrace's are read a moment apart, and may run at slightly different rates.
const SKEW_NS: u64 = 20_000_000;

#[derive(Default)]
struct Thread {
    start: u64,
    sampled_cpu_ns: u64,
    sampled_wait_ns: u64,
    end: Option<ThreadEnd>,
}

#[derive(Default)]
struct Run {
    threads: HashMap<u32, Thread>,
    duration_ns: Option<u64>,
}

impl Sink for Run {
    fn accept(&mut self, event: &Event) {
        match event {
            Event::Thread(thread) => self.threads.entry(thread.id).or_default().start = thread.start,
            Event::ThreadEnd(end) => self.threads.entry(end.thread).or_default().end = Some(end.clone()),
            Event::Sample(sample) => {
                let thread = self.threads.entry(sample.thread).or_default();
                thread.sampled_cpu_ns += sample.cpu_ns;
                thread.sampled_wait_ns += sample.wait_ns;
            }
            Event::RunEnd(end) => self.duration_ns = Some(end.duration_ns),
            _ => {}
        }
    }
}

/// Files that are no saved run are passed over, since tests make those on purpose.
pub fn check_saved_runs(folder: &Path) {
    let paths = std::fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path());
    for path in paths.filter(|path| path.extension() == Some("jtrace".as_ref()) && path.is_file()) {
        let mut run = Run::default();
        if std::fs::File::open(&path).is_ok_and(|file| jtrace_trace::read(file, &mut run).is_ok()) {
            run.threads.values().for_each(|thread| check(thread, run.duration_ns));
        }
    }
}

fn check(thread: &Thread, duration_ns: Option<u64>) {
    let Some(end @ ThreadEnd { account: Some(account), .. }) = &thread.end else { return };
    let on_processor_ns = thread.sampled_cpu_ns + account.tracing_cpu_ns + account.untraced_kernel_ns;
    assert!(
        on_processor_ns <= end.cpu_ns,
        "{on_processor_ns} ns of CPU time are more than the kernel counted: {end:?}"
    );
    let others = [
        account.queued_ns,
        account.stopped_ns,
        account.tracing_wait_ns,
        account.untraced_wait_ns,
        account.unrecorded_ns,
    ];
    let parts_ns = end.cpu_ns + thread.sampled_wait_ns + others.iter().sum::<u64>();
    assert!(
        parts_ns <= end.time - thread.start,
        "{parts_ns} ns are more than the life since {}: {end:?}",
        thread.start
    );
    if let Some(duration_ns) = duration_ns {
        assert!(
            end.time <= duration_ns + duration_ns / 100 + SKEW_NS,
            "it outlives a run of {duration_ns} ns: {end:?}"
        );
    }
}
