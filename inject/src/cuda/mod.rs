//! CUDA. The driver calls [`InitializeInjection`] as it starts, and we then time its work through CUPTI, or
//! where that cannot be used, with ordinary events.
//!
//! Unlike the rest of the library this code calls other libraries and starts a thread. It runs only in a
//! process that uses CUDA, whose driver does both already.

mod cupti;
mod driver;
mod events;
mod flusher;
mod memory;
mod wrappers;

use core::sync::atomic::{AtomicU64, Ordering::Relaxed};
pub use cupti::yield_to_program;
use jtrace_protocol::layout::CAPTURE_PROFILER;
use jtrace_protocol::message::{Body, CudaFunctionNamed, UsingCupti, WantsCupti, WantsEvents};
use jtrace_shim::thread::{self, Thread};
pub use wrappers::link;

fn send(message: impl Body, text: &[u8]) {
    thread::current().send_with_text(message, text);
}

/// Keys that the collector has been told the names of. A collision only repeats a name.
struct Named<const N: usize>([AtomicU64; N]);

impl<const N: usize> Named<N> {
    const fn new() -> Self {
        Self([const { AtomicU64::new(0) }; N])
    }

    /// The key is stored last, so that no thread uses it before the collector has the name.
    fn once(&self, key: u64, name: impl FnOnce()) {
        let place = &self.0[(key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as usize % N];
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

fn begin_call(
    thread: &Thread,
    function: u16,
    name: impl FnOnce() -> &'static [u8],
    site: usize,
    correlation: u32,
) -> bool {
    #[unsafe(link_section = ".bss.large")]
    static FUNCTIONS: Named<8192> = Named::new();
    FUNCTIONS.once(function.into(), || send(CudaFunctionNamed { function }, name()));
    thread.begin_foreign(function, site, correlation.into())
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
    thread.unrecorded(|| {
        let asked = WantsCupti { driver_version: driver::version(), program_uses_cupti: cupti::is_taken() };
        // SAFETY: the reply is a path.
        match thread.ask(session, asked, |path| unsafe { cupti::start(path.cast()) }) {
            Some(Ok(())) => {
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
