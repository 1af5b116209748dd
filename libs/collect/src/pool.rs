//! The threads that do the second stage's work when there is too much of it for one.

use crate::sources::procfs::usable_processors;
use crate::threads::{Output, Round, Run, ThreadWork};
use flume::{Receiver, Sender, unbounded};
use jtrace_trace::{Digester, DigestsWanted};
use std::sync::Arc;

/// Even in a tight loop of calls, the collector needs less time than the program. More workers would take turns with
/// the program's threads, which slows both.
fn most_workers() -> usize {
    (usable_processors() * 2 / 5).max(1).min(usable_processors() - 1)
}

pub struct Job {
    pub work: Box<ThreadWork>,
    pub round: Round,
}

pub struct Done {
    pub job: Job,
    pub output: Output,
}

/// Does jobs on the thread that it belongs to.
pub struct Worker {
    run: Arc<Run>,
    digester: Option<Digester>,
}

impl Worker {
    pub fn new(run: Arc<Run>, digests: DigestsWanted) -> Self {
        Self { run, digester: Digester::new(digests) }
    }

    pub fn work(&mut self, mut job: Job) -> Done {
        let output = job.work.run(&job.round, &self.run, self.digester.as_mut());
        Done { job, output }
    }
}

pub struct Pool {
    run: Arc<Run>,
    digests: DigestsWanted,
    to_workers: Sender<Job>,
    from_workers: Receiver<Done>,
    /// The other ends, of which each worker gets a copy.
    jobs: Receiver<Job>,
    done: Sender<Done>,
    workers: usize,
    jobs_out: usize,
}

impl Pool {
    pub fn new(run: Arc<Run>, digests: DigestsWanted) -> Self {
        let (to_workers, jobs) = unbounded();
        let (done, from_workers) = unbounded();
        Self { run, digests, to_workers, from_workers, jobs, done, workers: 0, jobs_out: 0 }
    }

    /// Gives the job back if the caller had better do it: the caller's thread counts as one of the workers.
    pub fn offer(&mut self, job: Job) -> Option<Job> {
        if self.jobs_out >= self.workers && self.workers < most_workers() {
            self.add_worker();
        }
        if self.jobs_out >= 2 * self.workers {
            return Some(job);
        }
        self.jobs_out += 1;
        self.to_workers.send(job).err().map(|refused| refused.into_inner())
    }

    fn add_worker(&mut self) {
        let jobs = self.jobs.clone();
        let done = self.done.clone();
        let mut worker = Worker::new(self.run.clone(), self.digests);
        let serve = move || jobs.iter().for_each(|job| _ = done.send(worker.work(job)));
        if std::thread::Builder::new().name("worker".into()).spawn(serve).is_ok() {
            self.workers += 1;
        }
    }

    pub fn take_done(&mut self) -> Option<Done> {
        let done = self.from_workers.try_recv().ok()?;
        self.jobs_out -= 1;
        Some(done)
    }

    /// `None` if no job is out.
    pub fn wait_for_one(&mut self) -> Option<Done> {
        self.jobs_out = self.jobs_out.checked_sub(1)?;
        self.from_workers.recv().ok()
    }
}
