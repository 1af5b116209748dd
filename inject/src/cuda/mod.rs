//! CUDA. The driver calls [`InitializeInjection`] as it starts, and we then time its work through CUPTI, or
//! where that cannot be used, with ordinary events.
//!
//! Unlike the rest of the library this code calls other libraries and starts a thread. It runs only in a
//! process that uses CUDA, whose driver does both already.

mod budget;
mod bypass;
mod callbacks;
mod cupti;
mod driver;
mod events;
mod flusher;
mod memory;
mod order;
mod request;
mod work;
mod wrappers;

use core::sync::atomic::{AtomicU64, Ordering::Relaxed};
pub use cupti::yield_to_program;
use jtrace_protocol::layout::CAPTURE_PROFILER;
use jtrace_protocol::message::{
    Body, CudaFunctionNamed, UsingCupti, WaitReason, Waited, WantsCupti, WantsEvents,
};
use jtrace_shim::cuda_calls::Site;
use jtrace_shim::thread::{self, Thread};
pub use wrappers::link;

fn send(message: impl Body, text: &[u8]) {
    thread::current().send_with_text(message, text);
}

/// A step of a hash.
fn mixed(word: u64) -> u64 {
    let product = word.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    product ^ product >> 29
}

/// Keys that the collector has been told the names of. A collision only repeats a name.
struct Named<const N: usize>([AtomicU64; N]);

impl<const N: usize> Named<N> {
    const fn new() -> Self {
        Self([const { AtomicU64::new(0) }; N])
    }

    /// The key is stored last, so that no thread uses it before the collector has the name.
    fn once(&self, key: u64, name: impl FnOnce()) {
        let place = &self.0[(mixed(key) >> 32) as usize % N];
        if place.load(Relaxed) != key {
            name();
            place.store(key, Relaxed);
        }
    }

    fn forget(&self) {
        self.0.iter().for_each(|key| key.store(0, Relaxed));
    }
}

#[unsafe(link_section = ".bss.large")]
static KERNELS: Named<8192> = Named::new();

fn name_function(function: u16, name: impl FnOnce() -> &'static [u8]) {
    #[unsafe(link_section = ".bss.large")]
    static FUNCTIONS: Named<8192> = Named::new();
    FUNCTIONS.once(function.into(), || send(CudaFunctionNamed { function }, name()));
}

/// Returns false, having done nothing, inside another CUDA call.
fn begin_call(
    thread: &Thread,
    function: u16,
    name: impl FnOnce() -> &'static [u8],
    site: Site,
    correlation: u32,
) -> bool {
    if thread.is_in_cuda_call_or_own_work() {
        return false;
    }
    name_function(function, name);
    thread.begin_cuda_call(function, site, correlation.into());
    true
}

/// The time of `work` counts as a cost of tracing.
fn while_program_waits<T>(work: impl FnOnce() -> T) -> T {
    let since_ticks = now();
    let result = work();
    send(Waited { since_ticks, reason: WaitReason::Reply }, b"");
    result
}

fn now() -> u64 {
    jtrace_shim::session::current().map_or(0, jtrace_shim::session::Session::now)
}

fn on_profiler_call(thread: &Thread, starts: bool) {
    if let Some(session) =
        thread.session().filter(|session| session.control.capture_range.load(Relaxed) == CAPTURE_PROFILER)
    {
        thread.capture(session, starts);
    }
}

#[unsafe(no_mangle)]
extern "C" fn InitializeInjection() -> i32 {
    let thread = thread::current();
    let Some(session) = thread.session() else { return 1 };
    bypass::for_driver();
    thread.unrecorded(|| {
        let asked = WantsCupti { driver_version: driver::version(), program_uses_cupti: cupti::is_taken() };
        // SAFETY: the reply is a path.
        match thread.ask(session, asked, |path| unsafe { cupti::start(path.cast()) }) {
            Some(Ok(())) => {
                bypass::for_cupti();
                let flushes_often = !cupti::flush_synchronises();
                send(UsingCupti { flushes_often }, b"");
                flusher::flush_at_exit(cupti::flush);
                if flushes_often {
                    flusher::start_thread();
                }
            }
            failure => {
                send(WantsEvents { cupti_error: failure.and_then(Result::err).unwrap_or(0) }, b"");
                jtrace_shim::patch_new_modules(thread, session);
                if wrappers::are_linked() {
                    flusher::flush_at_exit(events::flush);
                    flusher::start_thread();
                }
            }
        }
    });
    1
}
