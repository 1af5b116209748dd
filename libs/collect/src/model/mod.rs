//! What the collector knows about the running program, kept up to date record by record.

mod account;
mod address_space;
mod binaries;
mod call_cost;
mod calls;
mod cuda;
mod files;
mod free_space;
mod functions;
mod inspection;
mod launches;
mod lifecycle;
mod live_stack;
mod locks;
mod namer;
mod nvtx;
mod patch_notes;
mod patching;
mod plan_steps;
mod recording;
mod samples;
mod selection;
mod stacks;
mod tallies;
mod texts;
mod thread;

use crate::Settings;
use crate::catalog::Catalog;
use crate::clock::Clock;
use crate::cost::{Costs, Work};
use crate::output::Output;
use jtrace_protocol::record::{Message, TAG_MESSAGE};
use jtrace_protocol::ring::Record;
use jtrace_trace::{Sink, Stall};
use std::ops::Range;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
pub use thread::{Thread, ThreadRef};

pub struct Model<'sink> {
    pub output: Output<'sink>,
    pub clock: Clock,
    /// The part of the run that is recorded.
    pub window: Range<u64>,
    /// 0 if nothing is sampled.
    sample_period_ns: u64,
    deep_stacks_until: u64,
    catalog: Catalog,
    tasks: lifecycle::Tasks,
    launches: launches::Launches,
    binaries: binaries::Binaries,
    stacks: stacks::Stacks,
    namer: namer::Namer,
    pipes: u32,
    locks: locks::Locks,
    patching: patching::Patching,
    function_cost: call_cost::CallCost,
    recording: recording::Recording,
    texts: texts::Texts,
    gpu_choice: crate::cupti::Choice,
    work: Work,
}

fn path_in(record: &Record) -> PathBuf {
    std::ffi::OsString::from_vec(record.text().collect()).into()
}

impl<'sink> Model<'sink> {
    pub fn new(
        sink: &'sink mut dyn Sink,
        clock: Clock,
        control: &'static jtrace_protocol::layout::Control,
        settings: &Settings,
        costs: &Costs,
        sample_period_ns: u64,
    ) -> Self {
        let start = settings.delay.as_nanos() as u64;
        Self {
            output: Output::new(sink),
            recording: recording::Recording::new(control, settings, clock.switch()),
            texts: Default::default(),
            gpu_choice: settings.cuda.clone(),
            clock,
            window: start
                ..settings
                    .duration
                    .map_or(u64::MAX, |duration| start.saturating_add(duration.as_nanos() as u64)),
            sample_period_ns,
            deep_stacks_until: 0,
            catalog: Catalog::new(),
            tasks: lifecycle::Tasks::new(),
            launches: Default::default(),
            binaries: Default::default(),
            stacks: Default::default(),
            namer: namer::Namer::start(),
            pipes: 0,
            locks: Default::default(),
            patching: patching::Patching::new(settings),
            function_cost: call_cost::CallCost::estimated(costs.call_ns(), costs.bias_ns()),
            work: Work::default(),
        }
    }

    /// Returns the thread whose records follow, if the message changes that.
    pub fn message(&mut self, current: Option<&ThreadRef>, record: &Record, time: u64) -> Option<ThreadRef> {
        match (Message::from_number(record.code.into()).filter(|_| record.tag == TAG_MESSAGE), current) {
            (Some(Message::Thread), _) => return Some(self.announce_thread(record, time)),
            (Some(Message::Exec), Some(thread)) => self.exec(thread, record, time),
            (Some(Message::Fork), Some(thread)) => self.fork(thread, record, time),
            (Some(message), Some(thread)) => {
                self.thread_message(&mut thread.borrow_mut(), message, record, time)
            }
            _ => self.damaged(),
        }
        None
    }

    fn thread_message(&mut self, thread: &mut Thread, message: Message, record: &Record, time: u64) {
        match message {
            Message::Thread | Message::Exec | Message::Fork => unreachable!("they concern other threads too"),
            Message::ThreadEnding => {
                thread.note_ending(record, time);
                if record.word(1) == 0 {
                    self.leave_start_function(thread, record.word(2), time);
                }
            }
            Message::Path => {
                thread.path.clear();
                thread.path.extend(record.text());
            }
            Message::Launching => self.launching(thread, path_in(record)),
            Message::Spawned => self.spawned(thread, record.word(0) as u32),
            Message::Stalled => {
                let start = self.clock.to_ns(record.word(0)).min(time);
                thread.activations.add_nested(0, (time - start) << 8);
                self.output.emit(Stall { thread: thread.id, start, duration: time - start });
            }
            Message::ForeignLibc => self.foreign_libc(thread),
            Message::Module => {
                let process = &mut *thread.process.borrow_mut();
                self.map_module(process, record, path_in(record));
            }
            Message::Descriptor => {
                let name = jtrace_trace::readable(&record.text().collect::<Vec<_>>());
                self.inherit_descriptor(&mut thread.process.borrow_mut(), record.word(0) as i32, name);
            }
            Message::Site => {
                _ = thread
                    .process
                    .borrow_mut()
                    .space
                    .thunks
                    .insert(record.word(0) as u16, (record.word(1), 0))
            }
            Message::WantsPlan => self.answer_request(thread, record),
            Message::Capture => {
                self.capture(record.word(0) != 0, time);
                thread.answer(None);
            }
            Message::Tally => self.bind_tally(thread, record, time),
            Message::Nvtx => self.nvtx(thread, record, time),
            Message::Cuda => self.cuda(thread, record, time),
            Message::CallStack => self.call_stack(thread, record, time),
            Message::HolderStack => thread.holder_stack = self.stack_in(thread, record, false).id,
            Message::TimerSample => self.timer_sample(thread, record, time),
        }
    }

    pub fn patching_mode(&self) -> u32 {
        self.patching.mode()
    }

    pub fn function_cost_ns(&self) -> f64 {
        (self.function_cost.inside + self.function_cost.around) as f64 / 256.0
    }

    pub fn damaged(&mut self) {
        self.output
            .note_gap("the program wrote over jtrace's memory, so some calls are missing or wrong.".into());
    }

    /// `gone` is from a `find_gone` before the round, so all of their records have been taken.
    pub fn end_round(&mut self, gone: Vec<u32>, now: u64) {
        gone.into_iter().for_each(|pid| self.end_pid(pid, now));
        self.flush_locks(now, false);
        self.binaries.end_round();
        self.namer.pass_on(&mut self.output);
    }

    pub fn finish(mut self, now: u64) -> (Output<'sink>, Work) {
        self.end_all_threads(now);
        self.explain_all_untraced();
        self.explain_patching();
        self.flush_locks(now, true);
        self.namer.finish(&mut self.output);
        (self.output, self.work)
    }
}
