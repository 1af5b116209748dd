//! Each thread's state, and how it comes to own a ring: at its first call, and again after a fork.

use crate::session::{self, PID, PID_NAMESPACE, PROCESS, Session};
use crate::stacks::Stacks;
use crate::timer::Timer;
use crate::{arch, loader, modules, slots, sys};
use core::cell::Cell;
use core::ffi::c_void;
use core::sync::atomic::{AtomicU8, AtomicU32, Ordering::Relaxed};
use jtrace_protocol::layout::{MAX_FUNCTIONS, Owner, Slot};
use jtrace_protocol::message::{ForeignLibc, Forked, ProgramLoaded, ThreadEnding, ThreadStarted};
use jtrace_protocol::ring::Producer;

pub(crate) type Switches = [AtomicU8; MAX_FUNCTIONS];

/// Stands in for the session's switches in a process that records nothing.
pub(crate) static ALL_OFF: Switches = [const { AtomicU8::new(0) }; _];

/// A fork in progress. The child may make calls before the forking function returns, or never return from
/// it, so until then each call checks which process it is in.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Forking {
    /// The forking process, or 0 when there is no fork in progress.
    pub pid: u32,
    /// The child runs in the parent's memory while the parent waits, and so borrows its ring.
    pub shares_memory: bool,
}

impl Forking {
    pub const NONE: Self = Self { pid: 0, shares_memory: false };
}

/// A `vfork` in progress. It is kept here because the child overwrites the stack.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Vfork {
    pub return_address: usize,
    pub token: u64,
}

/// Memory from `sys::map`. The address is 0 if there is none.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(crate) struct Mapping {
    pub address: usize,
    pub bytes: usize,
}

#[repr(C)]
pub struct NvtxDepth {
    /// How many ranges have been pushed and not popped.
    pub pushed: Cell<u32>,
    /// What `pushed` became with the range that started the capture, or 0.
    pub of_capture: Cell<u32>,
}

/// How a thread's process came to be, if the thread is its first.
#[derive(Clone, Copy, PartialEq)]
enum NewProcess {
    Loaded,
    Forked(Forked),
}

/// Lives in initial-exec TLS, and starts as all zeros. Signal handlers use it too, hence the cells.
#[repr(C)]
pub struct Thread {
    pub(crate) producer: Producer,
    /// `None` sends the next call through [`Thread::prepare`].
    pub(crate) switches: Cell<Option<&'static Switches>>,
    pub(crate) slot: Cell<Option<&'static Slot>>,
    /// Valid whenever there is a slot.
    pub(crate) errno: Cell<*mut i32>,
    pub(crate) rwlocks: crate::hooks::rwlock::Rwlocks,
    pub(crate) stacks: Stacks,
    pub(crate) deep_stacks: crate::deep_stacks::DeepStacks,
    pub(crate) sampler: crate::memory::sampler::Sampler,
    pub(crate) timer: Timer,
    pub(crate) cuda_calls: crate::cuda_calls::CudaCalls,
    pub nvtx_depth: NvtxDepth,
    pub(crate) bindings: crate::hooks::buffered::Bindings,
    pub(crate) wakes: crate::hooks::wakes::KnownWakes,
    pub(crate) python: crate::python::PythonThread,
    pub(crate) forking: Cell<Forking>,
    /// The pid of the child that has borrowed the ring, or 0.
    borrower: Cell<u32>,
    /// The thread has looked for a slot, with or without success.
    joined: Cell<bool>,
    joining: Cell<bool>,
    /// Whether the latest `dlopen` asked for `RTLD_DEEPBIND`.
    pub deep_binding: Cell<bool>,
    pub(crate) vfork: Cell<Vfork>,
    /// Memory that a borrower mapped for its `exec`, and that outlives it here.
    pub(crate) borrower_mapping: Cell<Mapping>,
}

unsafe extern "C" {
    #[link_name = "__errno_location"]
    pub(crate) safe fn errno_location() -> *mut i32;
}

#[inline(always)]
pub fn current() -> &'static Thread {
    // SAFETY: the block is this thread's own and valid when zeroed. `Thread` is not `Sync`, so the
    // reference stays on the thread.
    unsafe { &*arch::thread_block().cast() }
}

impl Thread {
    /// Starts whatever has not started yet, and returns the switches that apply to this call.
    #[cold]
    #[inline(never)]
    pub fn prepare(&self) -> &'static Switches {
        if self.joining.get() {
            return &ALL_OFF;
        }
        if !self.joined.get() {
            self.join(|| {
                let session = session::start()?;
                session.begin_process();
                Some(NewProcess::Loaded)
            });
        }
        self.notice_fork();
        let switches = match session::current() {
            Some(session) if loader::is_glibc() => &session.control.switches,
            _ => &ALL_OFF,
        };
        if self.forking.get().pid == 0 && self.joined.get() {
            self.switches.set(Some(switches));
        }
        switches
    }

    /// The session, if this process records into one.
    pub fn session(&self) -> Option<&'static Session> {
        if self.switches.get().is_none() {
            self.prepare();
        }
        session::current().filter(|_| loader::is_glibc())
    }

    /// Lets `work` take the quick paths, even while the thread is joining.
    pub(crate) fn while_ready(&self, work: impl FnOnce()) {
        let joining = self.joining.replace(false);
        let switches = self.switches.replace(session::current().map(|session| &session.control.switches));
        work();
        self.switches.set(switches);
        self.joining.set(joining);
    }

    pub(crate) fn is_borrowed(&self) -> bool {
        self.borrower.get() != 0
    }

    pub(crate) fn is_joining(&self) -> bool {
        self.joining.get()
    }

    /// Claims a slot. `begin` runs first, and says whether it has begun a new process.
    fn join(&self, begin: impl FnOnce() -> Option<NewProcess>) {
        sys::with_signals_blocked(|| {
            if self.joined.get() {
                return; // A signal handler got here first.
            }
            self.joining.set(true);
            let errno = errno_location();
            // SAFETY: this thread's `errno`.
            let saved_errno = unsafe { errno.read() };
            let new_process = begin();
            if let Some(session) = session::current() {
                let owner = Owner { pid: PID.load(Relaxed), tid: sys::gettid() };
                let began = session.now();
                let knows_itself = ![libc::SYS_getpid, libc::SYS_gettid].into_iter().any(sys::is_barred);
                let slot = if knows_itself { slots::claim(session, owner) } else { None };
                self.errno.set(errno);
                self.slot.set(slot);
                self.bindings.forget();
                self.producer.attach(slot.map(|slot| &slot.calls));
                self.announce(PROCESS.load(Relaxed), owner, session.now().wrapping_sub(began));
                match new_process {
                    Some(NewProcess::Loaded) => self.announce_program(session),
                    Some(NewProcess::Forked(forked)) => self.send(forked),
                    None => {}
                }
                if !loader::is_glibc() {
                    self.send(ForeignLibc {});
                } else if slot.is_some() {
                    if new_process == Some(NewProcess::Loaded) {
                        // SAFETY: a program is loaded only once, at start-up.
                        unsafe { modules::announce_start(self) };
                    }
                    self.stacks.begin(session);
                    self.python.begin();
                    // Only a thread whose end we hear of can be given a timer.
                    if watch_for_end() {
                        self.timer.start(session);
                    }
                    self.notice_python(session);
                }
            }
            // SAFETY: as above.
            unsafe { errno.write(saved_errno) };
            self.joined.set(session::has_started());
            self.joining.set(false);
        });
    }

    fn announce(&self, process: u32, owner: Owner, joining_ticks: u64) {
        let pid_namespace = PID_NAMESPACE.load(Relaxed);
        self.send(ThreadStarted { process, owner, pid_namespace, usage: sys::thread_usage(), joining_ticks });
    }

    fn announce_program(&self, session: &Session) {
        let program = ProgramLoaded {
            parent_pid: sys::getppid(),
            stub_return: arch::stub_return() as u64,
            first_thunk: arch::thunks() as u64,
            inherited_peak_bytes: sys::peak_resident_bytes(),
        };
        self.send_with_text(program, session.command);
    }

    /// While a fork is in progress, moves the ring to the process that we turn out to be in.
    pub(crate) fn notice_fork(&self) {
        let forking = self.forking.get();
        let Some(session) = session::current() else { return };
        if forking.pid == 0 {
            return;
        }
        let pid = sys::getpid();
        if !forking.shares_memory && pid != forking.pid {
            self.join_as_child(session);
        } else if forking.shares_memory {
            let borrower = if pid == PID.load(Relaxed) { 0 } else { pid };
            if self.borrower.replace(borrower) == borrower {
                return;
            }
            let parent = PROCESS.load(Relaxed);
            let owner = Owner { pid, tid: sys::gettid() };
            if borrower == 0 {
                return self.announce(parent, owner, 0);
            }
            self.announce(session.new_process_number(), owner, 0);
            self.send(Forked { parent_process: parent, parent_pid: forking.pid });
        }
    }

    fn join_as_child(&self, session: &Session) {
        sys::with_signals_blocked(|| {
            let parent_pid = self.forking.replace(Forking::NONE).pid;
            if parent_pid == 0 {
                return; // A signal handler got here first.
            }
            self.producer.attach(None);
            self.slot.set(None);
            self.borrower.set(0);
            self.joined.set(false);
            self.join(|| {
                Some(NewProcess::Forked(Forked { parent_process: session.begin_process(), parent_pid }))
            });
        });
    }

    /// Frees what a child that shared our memory could not.
    pub(crate) fn release_borrower_mapping(&self) {
        let Mapping { address, bytes } = self.borrower_mapping.take();
        if address != 0 {
            // SAFETY: the child that mapped it has left this address space.
            unsafe { sys::unmap(address, bytes) };
        }
    }

    /// Says that the thread is ending, and what it used.
    pub fn report_end(&self, ends_process: bool) {
        let name = sys::thread_name();
        let ending = ThreadEnding {
            usage: sys::thread_usage(),
            ends_process,
            stack_pointer: name.as_ptr() as u64,
            peak_bytes: if ends_process { sys::peak_resident_bytes() } else { 0 },
        };
        self.send_with_text(ending, &name);
    }
}

/// Has glibc tell us when this thread ends, so that its slot is free again soon.
fn watch_for_end() -> bool {
    type KeyCreate = unsafe extern "C" fn(*mut u32, extern "C" fn(*mut c_void)) -> i32;
    type SetSpecific = unsafe extern "C" fn(u32, usize) -> i32;
    /// glibc allocates memory for the values of later keys.
    const KEYS_WITHOUT_ALLOCATION: u32 = 32;
    static KEY: AtomicU32 = AtomicU32::new(u32::MAX);
    static SET_SPECIFIC: loader::Lazy<SetSpecific> = loader::Lazy::new("pthread_setspecific");

    extern "C" fn on_end(_: *mut c_void) {
        current().timer.stop();
        current().python.end();
        current().report_end(false);
    }
    // SAFETY: the types are the functions' own. The key is made by the first thread, before any other.
    unsafe {
        if KEY.load(Relaxed) == u32::MAX {
            loader::glibc::<KeyCreate>("pthread_key_create").map(|create| create(KEY.as_ptr(), on_end));
        }
        KEY.load(Relaxed) < KEYS_WITHOUT_ALLOCATION
            && SET_SPECIFIC.get().is_some_and(|set| set(KEY.load(Relaxed), 1) == 0)
    }
}
