//! The first stage: the few messages that concern whole processes, taken in time order.
//!
//! Its trackers publish what was mapped and open at each time, in a [`Process`]. With that, the work on one thread's
//! records needs no other thread's. This file only leads each message to its tracker.

pub mod address_space;
pub mod descriptors;
pub mod file_names;
mod gpu_timing;
mod history;
mod launches;
mod lifecycle;
mod patching;
mod process;
pub mod python;
mod recording;
mod stop_watch;

use crate::resident::ResidentWatch;
use crate::settings::{Sampler, Settings};
use crate::shared_memory::Replies;
use crate::sources::perf::{PerfRecord, RecordBody};
use crate::sources::procfs;
use crate::sources::rings::SharedMessage;
use crate::tables::Tables;
use crate::untraceable::{Obstacle, obstacle};
use address_space::Mapped;
use descriptors::DescriptorsAt;
use jtrace_patch::{Role, Wanted};
use jtrace_protocol::layout::{Control, Slot};
use jtrace_protocol::message::{Message, ModuleMapped, ThreadStarted};
use jtrace_trace::{ProcessId, ThreadId, readable};
pub use lifecycle::{Ending, LifeEvent, NewThread};
pub use process::{Process, Stops};
pub use recording::{Edge, records_all_wakes};
use rustc_hash::FxHashMap;
use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

/// One instant, as the rings have it and as events have it.
#[derive(Clone, Copy, Default)]
pub struct Moment {
    pub ticks: u64,
    pub ns: u64,
}

/// What later stages must hear of.
pub enum News {
    Life(LifeEvent),
    Recording(Edge),
    Forked {
        parent: ProcessId,
        child: ProcessId,
    },
    /// With the reason why CUPTI is not used.
    TimesGpuWithEvents(ProcessId, String),
}

/// What was seen to be gone before a round began, so that the round takes its last records.
#[derive(Default)]
pub struct Gone {
    threads: Vec<ThreadId>,
    pids: Vec<u32>,
}

pub struct Processes {
    tables: Arc<Tables>,
    lifecycle: lifecycle::Lifecycle,
    launches: launches::Launches,
    anonymous_names: file_names::AnonymousNames,
    recording: recording::Recording,
    patches: patching::PatchService,
    gpu_timing: gpu_timing::GpuTiming,
    stop_watch: stop_watch::StopWatch,
    resident: ResidentWatch,
    replies: FxHashMap<ThreadId, Arc<Replies>>,
    news: Vec<News>,
    sampler: Sampler,
    skip: globset::GlobSet,
    /// No thread's work will ask about a time before this.
    pub horizon: Moment,
}

impl Processes {
    /// `on` is the value of a switch that is on.
    pub fn new(tables: Arc<Tables>, control: &'static Control, settings: &Settings, on: u8) -> Self {
        let wanted = Wanted {
            patterns: settings.functions.clone(),
            skip: settings.skip.clone(),
            allocator: settings.trace.allocator,
            memory: settings.trace.memory,
            mpi: settings.trace.mpi,
        };
        control.patching.store(wanted.mode(), Relaxed);
        Self {
            lifecycle: lifecycle::Lifecycle::new(
                tables.definitions.clone(),
                settings.window(),
                procfs::own_pid_namespace(),
            ),
            launches: launches::Launches::new(tables.notes.clone()),
            anonymous_names: Default::default(),
            recording: recording::Recording::new(control, settings, on),
            patches: patching::PatchService::new(wanted, tables.clone()),
            gpu_timing: gpu_timing::GpuTiming::new(settings.cuda.clone()),
            stop_watch: Default::default(),
            resident: ResidentWatch::of_traced(tables.definitions.clone()),
            replies: FxHashMap::default(),
            news: Vec::new(),
            sampler: settings.sampler,
            skip: settings.skip.clone(),
            horizon: Moment::default(),
            tables,
        }
    }

    pub fn take_news(&mut self) -> Vec<News> {
        let mut gone = Vec::new();
        let mut last_end = 0;
        for event in self.lifecycle.events.drain(..) {
            match &event {
                LifeEvent::ProcessOver(process, ending) if ending.usage_after_exec.is_none() => {
                    gone.push(process.id);
                    last_end = ending.time.max(last_end);
                }
                LifeEvent::ThreadOver(thread, _) => _ = self.replies.remove(thread),
                LifeEvent::ProcessForgotten(process) => {
                    self.patches.forget(*process);
                    self.gpu_timing.forget(*process);
                    self.resident.forget(*process);
                    self.tables.namer.forget_process(*process);
                }
                _ => {}
            }
            self.news.push(News::Life(event));
        }
        self.resident.end(gone, last_end);
        std::mem::take(&mut self.news)
    }

    pub fn expect_program(&mut self, pid: u32, program: PathBuf) {
        self.launches.expect_program(pid, program);
    }

    pub fn thread_started(&mut self, started: &ThreadStarted, found: &SharedMessage, time: u64) -> ThreadId {
        let thread = self.lifecycle.thread_started(started, found.slot, time);
        if let Some(process) = self.lifecycle.process_of(thread).filter(|process| process.is_visible) {
            self.stop_watch.catch_up(&process, time);
        }
        thread
    }

    /// Takes any shared message but `ThreadStarted`.
    pub fn take(&mut self, thread: ThreadId, slot: &'static Slot, found: &SharedMessage, time: u64) {
        let Some(process) = self.lifecycle.process_of(thread) else { return };
        let text = &found.text[..];
        let path = Path::new(OsStr::from_bytes(text));
        let horizon = self.horizon.ticks;
        let descriptors = DescriptorsAt {
            descriptors: &process.descriptors,
            ticks: found.ticks,
            visible_pid: process.visible_pid(),
            tables: &self.tables,
        };
        let mut replies =
            || self.replies.entry(thread).or_insert_with(|| Arc::new(Replies::new(&slot.reply))).clone();
        match &found.message {
            Message::ProgramLoaded(program) => {
                process.space.set_stubs(program.stub_return, program.first_thunk);
                self.resident.program_loaded(process.id, program.inherited_peak_bytes);
                self.launches.arrived(process.pid, time);
                self.lifecycle.program_loaded(thread, program.parent_pid, procfs::arguments(text), time);
            }
            Message::Forked(forked) => {
                if let Some(parent) = self.lifecycle.forked(thread, forked.parent_process, time) {
                    self.patches.fork(parent, process.id);
                    self.news.push(News::Forked { parent, child: process.id });
                }
            }
            Message::ThreadEnding(ending) => {
                if ending.ends_process {
                    self.resident.exiting(process.id, ending.peak_bytes, time);
                }
                self.lifecycle.thread_ending(thread, ending.ends_process, time);
            }
            Message::Launching(_) | Message::Spawned(_) | Message::LaunchFailed(_) if !process.is_visible => {
            }
            Message::Launching(launching) => {
                let program = Path::new(&*descriptors.directory()).join(path);
                if launching.is_exec {
                    self.launches.expect_program(process.pid, program);
                } else {
                    self.launches.begin_spawn(thread, program, time);
                }
            }
            Message::Spawned(spawned) => {
                let given = spawned.pid_or_descriptor;
                let child =
                    if spawned.is_descriptor { procfs::pid_behind(process.pid, given) } else { Some(given) };
                if let Some(pid) = child {
                    self.lifecycle.await_child(&process, pid);
                }
                self.launches.spawned(thread, child, time);
            }
            Message::LaunchFailed(_) => self.launches.failed(thread, process.pid),
            Message::ForeignLibc(_) => {
                let program = self.lifecycle.program_of(thread).filter(|name| !name.is_empty());
                self.tables.notes.say_gap_of(program.unwrap_or("a program"), Obstacle::Musl.explanation());
            }
            Message::ModuleMapped(module) => self.map_module(&process, module, path, time),
            Message::ModulesLeft(_) => {
                let biases = Vec::from_iter(text.as_chunks().0.iter().copied().map(u64::from_ne_bytes));
                process.space.keep_only(&biases, time, self.horizon.ns);
            }
            Message::WantsModulesOpened(_) => replies().answer(None),
            Message::DescriptorInherited(inherited) => {
                descriptors.inherit(inherited.descriptor, &readable(text), horizon)
            }
            Message::DescriptorChanged(change) => {
                descriptors.change(change, text, &mut self.anonymous_names, horizon)
            }
            Message::DescriptorsClosing(closing) => descriptors.close(closing, horizon),
            Message::ThunkBound(bound) => process.space.bind_thunk(bound.thunk, bound.return_address),
            Message::WantsPlan(request) => self.patches.answer(process.clone(), *request, &replies()),
            Message::Capture(capture) => {
                self.news.extend(self.recording.capture(capture.starts, time).map(News::Recording));
                replies().answer(None);
            }
            Message::WantsCupti(request) => {
                let cupti = self.gpu_timing.offer_cupti(process.id, &process.space.latest_layout(), request);
                let c_string = cupti.map(|path| [path.as_os_str().as_bytes(), b"\0"].concat());
                replies().answer(c_string.as_deref());
            }
            Message::WantsEvents(request) => {
                let layout = process.space.latest_layout();
                let fallback = self.gpu_timing.fall_back(process.id, &layout, request);
                let Some(driver) = fallback.driver else {
                    return self.tables.notes.say_gap(format!("CUDA was not traced: {}.", fallback.reason));
                };
                self.patches.add(process.id, driver, Role::CudaDriver);
                self.news.push(News::TimesGpuWithEvents(process.id, fallback.reason));
            }
            Message::CudaFunctionNamed(named) => {
                let is_skipped =
                    self.tables.functions.define_cuda(named.function, &readable(text), &self.skip);
                if is_skipped {
                    self.recording.skip_cuda_function(named.function);
                }
            }
            Message::CudaQueryRetired(retired) => self.tables.functions.cut_short(retired.function),
            Message::PythonFound(found) => {
                process.set_python(python::Python::new(found, &process.space.latest_layout()).map(Arc::new));
                if self.sampler == Sampler::Perf {
                    self.tables.notes.say(
                        "with --sample perf, CPU samples have no Python frames. Leave it out to get them.",
                    );
                }
            }
            Message::PythonUnread(unread) => self.tables.notes.say(python::note_on(unread)),
            Message::GilContended(gil) => {
                if let Some(python) = process.python() {
                    _ = python.gil_release.set(gil.condition);
                }
            }
            _ => {}
        }
    }

    fn map_module(&mut self, process: &Process, announced: &ModuleMapped, path: &Path, time: u64) {
        let Some(module) = self.tables.modules.open(process.pid, path, announced.inode, time) else {
            let explanation =
                "was unreadable, or gone before jtrace could open it, so its functions have no names.";
            return self.tables.notes.say_of(&readable(path.as_os_str().as_bytes()), explanation);
        };
        let mapped = Mapped::new(module, announced.bias);
        let role = if announced.is_program {
            Role::Program
        } else if announced.is_late {
            Role::Plugin
        } else {
            Role::Library
        };
        if announced.may_be_patched && (announced.is_allocator || self.patches.is_wanted(&mapped)) {
            self.patches.add(process.id, &mapped, role);
        }
        if announced.is_program {
            let is_python = mapped.module.binary.name().starts_with("python");
            process.is_python_itself.store(is_python, Relaxed);
        }
        process.space.map(mapped, time, self.horizon.ns);
    }

    /// The thread that a perf record is of. Threads and programs without the library are first met in a sample.
    pub fn thread_of(&mut self, record: &PerfRecord, time: u64, period_ns: u64) -> Option<ThreadId> {
        let &PerfRecord { pid, tid, .. } = record;
        if !matches!(record.what, RecordBody::CpuSample(_)) {
            return self.lifecycle.find_thread(pid, tid);
        }
        let start = time.saturating_sub(period_ns);
        let may_be_new_program = match self.lifecycle.has_library(pid) {
            Some(has_library) => has_library && self.launches.is_in_exec(pid),
            None => true,
        };
        if may_be_new_program {
            // Otherwise this is the dynamic linker at work, and the program is about to announce itself.
            if obstacle(format!("/proc/{pid}/exe").as_ref()) != Some(Obstacle::Static) {
                return None;
            }
            self.lifecycle.add_sampled_program(pid, procfs::command_of(pid), start);
        }
        self.lifecycle.find_thread(pid, tid).or_else(|| self.lifecycle.add_sampled_thread(pid, tid, start))
    }

    /// Every process that we know of and could ask the kernel about.
    pub fn pids(&self) -> impl Iterator<Item = u32> {
        let silent = self.launches.children().filter(|pid| !self.lifecycle.knows_pid(*pid));
        self.lifecycle.visible_processes().map(|process| process.pid).chain(silent)
    }

    /// A probe asks about everything, and another round only about threads that have said that they are ending.
    pub fn find_gone(&self, is_probe: bool) -> Gone {
        let pids = if is_probe {
            self.pids().filter(|pid| !procfs::thread_exists(*pid, *pid)).collect()
        } else {
            Vec::new()
        };
        Gone { threads: self.lifecycle.find_gone_threads(is_probe), pids }
    }

    pub fn end_gone(&mut self, gone: Gone, now: u64) {
        for thread in gone.threads {
            self.lifecycle.end_thread(thread, now, None);
        }
        for pid in gone.pids {
            self.lifecycle.end_pid(pid, now);
            self.launches.gone(pid);
        }
        self.lifecycle.forget_old_processes(now);
    }

    pub fn look_for_stops(&mut self, now: u64) {
        self.stop_watch.look(&Vec::from_iter(self.lifecycle.visible_processes()), now);
    }

    pub fn add_job_stop(&mut self, stop: Range<u64>) {
        self.stop_watch.add_job_stop(&Vec::from_iter(self.lifecycle.visible_processes()), stop);
    }

    pub fn read_sizes(&mut self, now: u64) {
        if self.is_recording() {
            let living = self.lifecycle.visible_processes().map(|process| (process.id, process.pid));
            self.resident.look(living, now);
        }
    }

    pub fn is_recording(&self) -> bool {
        self.recording.is_on()
    }

    /// The next time at which `--delay` or `--duration` runs out.
    pub fn next_edge(&self, now: u64) -> u64 {
        let window = &self.recording.window;
        [window.start, window.end].into_iter().find(|edge| *edge > now).unwrap_or(u64::MAX)
    }

    pub fn update_recording(&mut self, now: u64) {
        self.news.extend(self.recording.update(now).map(News::Recording));
    }

    pub fn toggle_capture(&mut self, now: u64) {
        self.news.extend(self.recording.toggle_capture(now).map(News::Recording));
    }

    /// Returns how long recording has been on in all.
    pub fn stop_recording(&mut self, now: u64) -> u64 {
        let recorded_ns = self.recording.stop(now);
        if let Some(note) = self.recording.note(recorded_ns, now) {
            self.tables.notes.say(note);
        }
        recorded_ns
    }

    pub fn finish(&mut self, now: u64) {
        // Those that are left running have not vanished.
        for process in self.lifecycle.visible_processes().filter(|process| procfs::is_running(process.pid)) {
            self.resident.forget(process.id);
        }
        self.lifecycle.end_all(now);
        self.launches.finish();
        self.patches.finish();
        // Reports tell of stops from the threads' accounts, if there are any.
        if self.sampler == Sampler::Off
            && let Some(note) = self.stop_watch.note()
        {
            self.tables.notes.say(note);
        }
    }
}
