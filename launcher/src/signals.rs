//! Makes the launcher and its child act as one process towards signals and job control.
//!
//! Both stay in the job's process group, so the terminal reaches the program directly. A signal that reached
//! only us is passed on. The [`Witness`] tells the two apart.
//!
//! Before the program starts and after it ends there is nobody to pass a request to end on to, so it ends jtrace.

use crate::failure;
use crate::sudden_end::{self, REQUESTS_TO_END, take_default_action};
use crate::witness::Witness;
use anyhow::Context;
use jtrace_collect::Doorbell;
use nix::sys::signal::{SigHandler, SigSet, SigmaskHow, Signal, signal};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::{Pid, getpgid, getpgrp, getppid};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

/// How long the report may still take after a request to end. Tools such as `timeout` send two in a row.
const TIME_TO_REPORT: Duration = Duration::from_secs(1);

pub struct Signals {
    original_mask: SigSet,
    original_child_handler: SigHandler,
    witness: Witness,
}

/// What the launcher is doing.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Stage {
    #[default]
    Starting,
    Tracing,
    WaitingForSurvivors,
    Reporting,
}

/// How and when the program ended.
#[derive(Clone, Copy)]
pub struct Exit {
    pub status: ExitStatus,
    pub time: Instant,
}

#[derive(Clone, Copy, Default)]
pub struct State {
    stage: Stage,
    pub exit: Option<Exit>,
    /// The latest Ctrl-C, or other request to end.
    pub interrupted_at: Option<Instant>,
}

/// What the launcher shares with the thread that takes signals.
#[derive(Clone, Default)]
pub struct Watch(Arc<Mutex<State>>);

impl Watch {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().expect("nothing panics while it holds the lock")
    }

    pub fn state(&self) -> State {
        *self.lock()
    }

    pub fn enter(&self, stage: Stage) {
        self.lock().stage = stage;
    }
}

struct Received {
    number: i32,
    /// `None` for the kernel.
    sender: Option<Pid>,
}

/// `None` if the wait was interrupted, as by a stop.
fn next_signal() -> Option<Received> {
    // SAFETY: zeros are a valid `siginfo_t`, which the kernel fills; a user's signal has a sender.
    unsafe {
        let mut info: libc::siginfo_t = std::mem::zeroed();
        let number = libc::sigwaitinfo(SigSet::all().as_ref(), &mut info);
        let sender = (info.si_code <= 0).then(|| Pid::from_raw(info.si_pid()));
        (number > 0).then_some(Received { number, sender })
    }
}

fn send(pid: Pid, number: i32) {
    // SAFETY: takes no pointer.
    unsafe { libc::kill(pid.as_raw(), number) };
}

impl Signals {
    /// Blocks all signals. Call it before there is shared memory for the witness to inherit.
    ///
    /// # Safety
    ///
    /// This must be the only thread, because it forks the witness.
    pub unsafe fn take_over() -> anyhow::Result<Self> {
        let original_mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
        // SAFETY: installs no handler. If the signal were ignored, the child's status would be thrown away.
        let original_child_handler = unsafe { signal(Signal::SIGCHLD, SigHandler::SigDfl) }?;
        // SAFETY: the caller promises that there is no other thread.
        let witness = unsafe { Witness::spawn() }?;
        Ok(Self { original_mask, original_child_handler, witness })
    }

    pub fn restore(&self) {
        // SAFETY: the default action or none, as we inherited it.
        _ = unsafe { signal(Signal::SIGCHLD, self.original_child_handler) };
        _ = self.original_mask.thread_set_mask();
    }

    pub fn witness(&self) -> Pid {
        self.witness.pid
    }

    /// Watches over the child from a new thread, which rings the doorbell after each signal.
    pub fn watch(mut self, child: Pid, doorbell: Doorbell) -> anyhow::Result<Watch> {
        let watch = Watch::default();
        let shared = watch.clone();
        let take_signals = move || loop {
            let Some(received) = next_signal() else { continue };
            let must_end = self.note_request_to_end(received.number, &shared);
            self.handle(&received, child, &shared);
            doorbell.ring();
            if must_end {
                std::thread::sleep(TIME_TO_REPORT);
                sudden_end::last_words(format_args!("stopped by a signal before the report was done"));
                sudden_end::die_of(received.number);
            }
        };
        let thread = std::thread::Builder::new().name("signals".into());
        thread.spawn(take_signals).context("cannot start a thread; see `ulimit -u` and `ulimit -v`")?;
        Ok(watch)
    }

    /// Only passes on signals, until the child has ended.
    pub fn wait_for(mut self, child: Pid) -> anyhow::Result<ExitStatus> {
        let watch = Watch::default();
        watch.enter(Stage::Tracing);
        // The child's signal may have been taken already.
        let mut raw = 0;
        // SAFETY: the kernel fills `raw`.
        match unsafe { libc::waitpid(child.as_raw(), &mut raw, libc::WNOHANG) } {
            ..0 => anyhow::bail!("the program's exit status is lost"),
            0 => {}
            _ => return Ok(ExitStatus::from_raw(raw)),
        }
        loop {
            if let Some(received) = next_signal() {
                self.handle(&received, child, &watch);
            }
            if let Some(exit) = watch.state().exit {
                return Ok(exit.status);
            }
        }
    }

    /// Ends jtrace at once if the program has yet to start. Returns whether it must end soon.
    fn note_request_to_end(&self, number: i32, watch: &Watch) -> bool {
        let Some(request) = REQUESTS_TO_END.into_iter().find(|request| *request as i32 == number) else {
            return false;
        };
        // The lock keeps the program from being started meanwhile.
        let mut state = watch.lock();
        state.interrupted_at = Some(Instant::now());
        if sudden_end::is_ignored(request) || self.original_mask.contains(request) {
            return false;
        }
        match state.stage {
            Stage::Starting => sudden_end::die_of(number),
            // Ctrl-C is how a user asks for the report here, however long that takes.
            Stage::WaitingForSurvivors if request == Signal::SIGINT => {
                state.stage = Stage::Reporting;
                false
            }
            _ => state.exit.is_some(),
        }
    }

    fn handle(&mut self, &Received { number, sender }: &Received, child: Pid, watch: &Watch) {
        let state = watch.state();
        let is_running = state.stage != Stage::Starting && state.exit.is_none();
        let is_from_child = sender == Some(child);
        if number == libc::SIGCHLD {
            return reap(child, watch);
        }
        // The CPU time that ran out is ours, not the program's.
        if number == libc::SIGXCPU && sender.is_none() {
            return;
        }
        if !is_from_child && crate::requests::notice(number) {
            return;
        }
        if number == libc::SIGTSTP && !is_running {
            return take_default_action(number);
        }
        if state.exit.is_some() {
            return;
        }
        // A signal to the whole group has reached the program already, unless that has left the group.
        if self.witness.has_received(number) && (is_from_child || getpgid(Some(child)) == Ok(getpgrp())) {
            return;
        }
        // What the program sends to its parent is meant for whoever started us.
        send(if is_from_child { getppid() } else { child }, number);
    }
}

/// As process 1 of a container we have orphans to reap too.
fn reap(child: Pid, watch: &Watch) {
    let mut raw = 0;
    // SAFETY: the kernel fills `raw`.
    while let pid @ 1.. = unsafe { libc::waitpid(-1, &mut raw, libc::WNOHANG | libc::WUNTRACED) } {
        if pid != child.as_raw() {
            continue;
        }
        let status = ExitStatus::from_raw(raw);
        match status.stopped_signal() {
            None => {
                failure::note_program_ended(status);
                watch.lock().exit = Some(Exit { status, time: Instant::now() });
            }
            // Whoever stopped the child alone will continue it alone, and would leave us stopped.
            Some(libc::SIGSTOP) => {}
            Some(stop) => take_default_action(stop),
        }
    }
}

/// Dropping it ends and reaps a child that is still there, which a container's process 1 often never would.
pub struct Reaper(pub Pid);

impl Drop for Reaper {
    fn drop(&mut self) {
        if waitpid(self.0, Some(WaitPidFlag::WNOHANG)) == Ok(WaitStatus::StillAlive) {
            send(self.0, libc::SIGKILL);
            _ = waitpid(self.0, None);
        }
    }
}

/// Dies of the program's signal, or returns its exit code.
pub fn pass_on(status: ExitStatus) -> i32 {
    match status.signal() {
        Some(number) => sudden_end::die_of(number),
        None => status.code().unwrap_or(0),
    }
}
