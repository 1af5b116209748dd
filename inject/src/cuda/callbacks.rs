//! CUPTI calls [`on_call`] before and after each call of the runtime or the driver.
//!
//! A callback costs more than most queries do, and a framework asks thousands for each kernel that it launches. So a
//! query that has proved frequent is retired: CUPTI is told to report it no more.

use super::driver::call;
use super::{begin_call, memory, name_function, on_profiler_call, order, send};
use core::ffi::c_char;
use core::sync::atomic::{AtomicU16, AtomicU32, Ordering::Relaxed};
use jtrace_protocol::cuda::activity::callback;
use jtrace_protocol::cuda::{
    DRIVER_BASE, DriverCall, FUNCTIONS, Operation, Purpose, RUNTIME_BASE, WRAPPED_BASE,
};
use jtrace_protocol::message::CudaQueryRetired;
use jtrace_shim::cuda_calls::Site;
use jtrace_shim::text::bytes_at;
use jtrace_shim::thread::{self, Thread};

pub const DRIVER_DOMAIN: u32 = 1;
pub const RUNTIME_DOMAIN: u32 = 2;

/// By function: its [`Role`], packed.
#[unsafe(link_section = ".bss.large")]
static ROLES: [AtomicU16; FUNCTIONS] = [const { AtomicU16::new(0) }; _];
/// By function: how often a query has been asked while recording.
#[unsafe(link_section = ".bss.large")]
static ASKED: [AtomicU32; FUNCTIONS] = [const { AtomicU32::new(0) }; _];

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Unknown,
    Query,
    Retired,
    /// It has the symbol of a kernel in its data.
    Launch,
    Plain,
    /// We read its arguments.
    Driver(DriverCall),
}

impl Role {
    const SIMPLE: [Self; 5] = [Self::Unknown, Self::Query, Self::Retired, Self::Launch, Self::Plain];

    fn named(name: &[u8]) -> Self {
        match (Purpose::of(name), DriverCall::named(name)) {
            (Purpose::Query, _) => Self::Query,
            (Purpose::StartsWork, _) => Self::Launch,
            (_, Some(call)) => Self::Driver(call),
            _ => Self::Plain,
        }
    }

    fn of(function: u16) -> Self {
        let packed = usize::from(ROLES[usize::from(function) % FUNCTIONS].load(Relaxed));
        let of_driver = || Self::Driver(DriverCall::from_number(packed - Self::SIMPLE.len()));
        Self::SIMPLE.get(packed).copied().unwrap_or_else(of_driver)
    }

    fn give_to(self, function: u16) {
        let packed = match self {
            Self::Driver(call) => Self::SIMPLE.len() + call.number(),
            _ => Self::SIMPLE.iter().position(|role| *role == self).unwrap_or(0),
        };
        ROLES[usize::from(function) % FUNCTIONS].store(packed as u16, Relaxed);
    }
}

/// What CUPTI says of one call. Only `on_call` makes one, and it is valid until that returns.
#[derive(Clone, Copy)]
struct Call {
    domain: u32,
    id: u32,
    function: u16,
    correlation: u32,
    context: usize,
    kernel_symbol: usize,
    name: *const c_char,
    arguments: *const usize,
}

impl Call {
    fn name(self) -> &'static [u8] {
        // SAFETY: it is a string constant of CUPTI's.
        unsafe { bytes_at(self.name) }
    }

    /// # Safety
    /// The function must have this argument, and it and those before it must be a word each.
    unsafe fn argument(self, position: usize) -> usize {
        // SAFETY: the caller's promise.
        unsafe { self.arguments.add(position).read() }
    }

    fn stream_id(self, stream: usize, is_per_thread: bool) -> u32 {
        let mut id = 0_u32;
        // SAFETY: it checks the handles, and stores a number.
        _ = thread::current().unrecorded(|| unsafe {
            call!(cuptiGetStreamIdEx, self.context, stream, is_per_thread, &raw mut id)
        });
        id
    }
}

/// # Safety
/// Only CUPTI may call it.
pub unsafe extern "C" fn on_call(_: usize, domain: u32, id: u32, data: *const u8) {
    let functions =
        if domain == RUNTIME_DOMAIN { RUNTIME_BASE..DRIVER_BASE } else { DRIVER_BASE..WRAPPED_BASE };
    let function = functions.start.wrapping_add(id as u16);
    if !functions.contains(&function) {
        return;
    }
    // SAFETY: it is given only the offsets of fields of CUPTI's data.
    let word = |offset| unsafe { data.add(offset).cast::<usize>().read() };
    let call = Call {
        domain,
        id,
        function,
        // SAFETY: a field of CUPTI's data.
        correlation: unsafe { data.add(callback::CORRELATION).cast::<u32>().read() },
        context: word(callback::CONTEXT),
        kernel_symbol: word(callback::SYMBOL_NAME),
        name: word(callback::FUNCTION_NAME) as _,
        arguments: word(callback::ARGUMENTS) as _,
    };
    // SAFETY: the data's first field.
    let is_exit = unsafe { data.cast::<u32>().read() } != 0;
    // SAFETY: the result is there at a call's exit, if the function has one.
    let result =
        is_exit.then(|| unsafe { (word(callback::RESULT) as *const i32).as_ref() }.copied().unwrap_or(0));
    if Role::of(function) == Role::Unknown {
        Role::named(call.name()).give_to(function);
    }
    match result {
        None => enter(call, thread::current()),
        Some(result) => exit(call, result, thread::current()),
    }
}

fn enter(call: Call, thread: &Thread) {
    // If another thread retired a query that this one was in, its exit never came.
    if let Some(open) = thread.open_cuda_call().filter(|open| Role::of(*open) == Role::Retired) {
        thread.end_cuda_call(open, 0);
    }
    let role = Role::of(call.function);
    let site = match role {
        Role::Retired => return,
        Role::Query => Site::NotNeeded,
        Role::Launch => Site::ToldApartBy(call.kernel_symbol),
        _ => Site::ToldApartBy(0),
    };
    begin_call(thread, call.function, || call.name(), site, call.correlation);
    // The runtime's calls come down to the driver's.
    let Role::Driver(driver_call) = role else { return };
    let operation = driver_call.operation();
    // SAFETY: both ask only for what the operation has.
    let argument = |position| unsafe { call.argument(position) };
    memory::before_call(operation, argument);
    order::before_call(operation, argument, |stream| call.stream_id(stream, driver_call.is_per_thread));
    if let Operation::Profiler { starts } = operation {
        on_profiler_call(thread, starts);
    }
}

fn exit(call: Call, result: i32, thread: &Thread) {
    thread.end_cuda_call(call.function, result);
    match Role::of(call.function) {
        Role::Query => retire_if_frequent(call, thread),
        // SAFETY: the call has succeeded.
        Role::Driver(driver_call) if result == 0 => unsafe {
            memory::after_call(driver_call.operation(), |position| call.argument(position))
        },
        _ => {}
    }
}

fn retire_if_frequent(call: Call, thread: &Thread) {
    let Some(session) = thread.session().filter(|session| session.is_open()) else { return };
    let index = usize::from(call.function) % FUNCTIONS;
    let asked = ASKED[index].fetch_add(1, Relaxed).saturating_add(1);
    let is_skipped = session.control.skipped_cuda_functions[index].load(Relaxed) != 0;
    let is_frequent = asked == session.control.most_cuda_queries.load(Relaxed);
    if !is_skipped && !is_frequent {
        return;
    }
    Role::Retired.give_to(call.function);
    // SAFETY: as CUPTI's documentation has it. It may be called from a callback.
    _ = unsafe { call!(cuptiEnableCallback, 0, super::cupti::subscriber(), call.domain, call.id) };
    if !is_skipped {
        name_function(call.function, || call.name());
        send(CudaQueryRetired { function: call.function }, b"");
    }
}
