//! Says of each CUDA call what it started, what it waited for, and which fix would do away with it.
//!
//! [`held`] brings launches and their work together first. `replay/streams.rs` then follows the work through its streams.

pub mod held;

use super::links::{Link, Reason};
use super::spots::{FunctionIndex, Functions};
use super::subjects::Subject;
use super::window::{LATEST_NS, Window};
use crate::caps::{OTHER_KERNELS, kept_stack};
use crate::stacks::Name;
use crate::tally::{Tally, grow, total};
use jtrace_trace::{Action, GpuKind, GpuWork, Medium, Step};
use rustc_hash::{FxHashMap, FxHashSet};

/// In place of a module, for a kernel or a kind of copy.
pub const GPU: &str = "(GPU)";
/// Launches that follow each other more closely could be batched.
const MOST_NS_BETWEEN_LAUNCHES: u64 = 500_000;
/// A longer launch did something else too, such as loading its kernel.
pub const LONGEST_LAUNCH_NS: u64 = 100_000;
/// The driver takes a smaller copy along at once, wherever it lies, so pinning it gains nothing.
const LEAST_STAGED_BYTES: u64 = 64 << 10;
const SCALAR_BYTES: u64 = 8;
/// A kernel with so many threads leaves no room on the GPU for another.
const THREADS_THAT_FILL: u64 = 1 << 16;
/// How often a process must go from freeing back to allocating before that is a loop.
const LEAST_TURNS: u32 = 2;
/// The cap on each map that is kept from one window to the next.
const MOST_KNOWN: usize = 1 << 16;

// CUPTI's numbers for the kinds of copy.
const HOST_TO_DEVICE: u32 = 1;
const DEVICE_TO_HOST: u32 = 2;
const HOST_TO_ARRAY: u32 = 3;
const ARRAY_TO_HOST: u32 = 4;

/// A part of a GPU that does one piece of work at a time.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Engine {
    Kernels,
    CopiesIn,
    CopiesOut,
}

/// One kernel, copy or memset.
#[derive(Clone, Copy)]
pub struct Piece {
    pub start: u64,
    pub end: u64,
    pub device: u32,
    pub stream: u32,
    /// `None` if it can run beside any other.
    pub engine: Option<Engine>,
    /// A `Text`.
    name: u32,
    bytes: u64,
    is_pageable: bool,
}

impl Piece {
    fn of(work: &GpuWork) -> Self {
        let threads =
            work.grid.iter().chain(&work.block).fold(1_u64, |all, size| all.saturating_mul((*size).into()));
        let engine = match (work.kind(), work.copy_kind) {
            (GpuKind::Kernel, _) if threads >= THREADS_THAT_FILL => Some(Engine::Kernels),
            (GpuKind::Copy, HOST_TO_DEVICE | HOST_TO_ARRAY) => Some(Engine::CopiesIn),
            (GpuKind::Copy, DEVICE_TO_HOST | ARRAY_TO_HOST) => Some(Engine::CopiesOut),
            _ => None,
        };
        // A damaged file's times may be wild.
        let start = work.start.min(LATEST_NS);
        let duration = work.duration.min(LATEST_NS - start);
        Self {
            start,
            end: start + duration,
            device: work.device,
            stream: work.stream_key,
            engine,
            name: work.fullest_name(),
            bytes: work.bytes,
            is_pageable: work.is_copy_of_pageable_memory(),
        }
    }

    pub fn ns(&self) -> u64 {
        self.end - self.start
    }
}

/// What one CUDA call means.
pub struct GpuCall {
    /// In the order in which they started, each with its kernel or kind of copy.
    pub pieces: Vec<(Piece, FunctionIndex)>,
    /// It returned only once its own work was done, or for a free, all earlier work.
    pub blocks: bool,
    /// The time since its thread's previous CUDA call, if that was only just before.
    pub lead_in_ns: u64,
    pub fix: Option<Subject>,
}

/// The calls that one fix is about.
#[derive(Clone, Default)]
pub struct FixSum {
    pub calls: u64,
    pub bytes: u64,
    /// In the calls and just before them, without what tracing added.
    pub host_ns: u64,
    pub gpu_ns: u64,
    /// Time by the user's stack, and by CUDA function.
    pub stacks: Tally<u32>,
    pub functions: Tally<u32>,
}

/// What a process's earlier CUDA calls say about its later ones.
#[derive(Clone, Default)]
struct ProcessHistory {
    /// Kernels may write straight to it, so any synchronisation may be for a result.
    has_managed_memory: bool,
    has_just_freed: bool,
    /// How often it has gone from freeing back to allocating.
    turns: u32,
    /// The streams and events behind which is a copy to the host that nobody has waited for.
    unread_results: FxHashSet<(Medium, u64)>,
}

#[derive(Clone, Default)]
pub struct GpuCalls {
    processes: FxHashMap<u32, ProcessHistory>,
    /// The end of each thread's latest CUDA call.
    last_calls: FxHashMap<u32, u64>,
    /// The user's stack that last gave each thread work.
    requesters: FxHashMap<u32, u32>,
    /// For each stack that is all a framework's, such as that of a backward pass, the user's stack that it works for.
    pub users_stacks: FxHashMap<u32, u32>,
    pub fixes: FxHashMap<Subject, FixSum>,
    /// The time of all work whose launch was found.
    pub followed_ns: u64,
}

impl GpuCalls {
    /// Returns what each of the window's CUDA calls means, by the index of its step.
    pub fn explain(
        &mut self,
        window: &Window,
        links: &[Link],
        functions: &mut Functions,
    ) -> FxHashMap<usize, GpuCall> {
        let mut calls = FxHashMap::default();
        if !window.has_gpu_calls {
            return calls;
        }
        let names = &mut Names { window, functions, work: FxHashMap::default(), users: FxHashMap::default() };
        for (index, step) in window.steps.iter().enumerate() {
            if let Some(wake) = links[index].wake()
                && matches!(wake.reason, Reason::Work | Reason::Result)
                && names.user(wake.by.stack).is_some()
            {
                self.requesters.insert(step.thread, wake.by.stack);
            }
            if step.action == Action::IsGone {
                self.requesters.remove(&step.thread);
                self.last_calls.remove(&step.thread);
            }
            if step.is_gpu_call() {
                calls.insert(index, self.explain_call(index, names));
            }
        }
        calls
    }

    fn explain_call(&mut self, index: usize, names: &mut Names) -> GpuCall {
        let window = names.window;
        let step = &window.steps[index];
        let function = window.run.function_name(step.function);
        let is_async = function.contains("Async");
        let stack = self.users_stack(step, names);
        let user = names
            .user(stack)
            .unwrap_or(User { function: window.info_of_step(index).owner, is_python: false });
        let pause_ns =
            self.last_calls.insert(step.thread, step.time).map(|last| step.start().saturating_sub(last));
        let lead_in_ns = pause_ns.filter(|ns| *ns <= MOST_NS_BETWEEN_LAUNCHES);
        let mut call = GpuCall { pieces: names.pieces_of(step), blocks: false, lead_in_ns: 0, fix: None };
        if self.processes.len() >= MOST_KNOWN {
            self.processes.clear();
        }
        let history = self.processes.entry(step.pid).or_default();
        call.fix = match (step.action, &call.pieces[..]) {
            (Action::StartsGpuWork, [(piece, _), later @ ..]) => {
                call.blocks = later.is_empty() && is_blocking_copy(piece, is_async, step);
                let is_result = piece.engine == Some(Engine::CopiesOut);
                let has_result = call.pieces.iter().any(|(piece, _)| piece.engine == Some(Engine::CopiesOut));
                if has_result && !call.blocks {
                    history.expect_result((Medium::GpuStream, piece.stream.into()));
                }
                if piece.is_pageable && piece.bytes >= LEAST_STAGED_BYTES {
                    Some(Subject::Pageable(user.function))
                } else if call.blocks && is_result && piece.bytes <= SCALAR_BYTES && user.is_python {
                    // That is how `item()` and `if tensor:` wait for the GPU.
                    Some(Subject::Synchronising(user.function))
                } else {
                    let could_be_batched = lead_in_ns.filter(|_| !function.contains("Graph"));
                    call.lead_in_ns = could_be_batched.unwrap_or(0);
                    could_be_batched.map(|_| Subject::Launching(user.function))
                }
            }
            (Action::AwaitsGpu, _) => {
                (!history.take_results(step)).then_some(Subject::Synchronising(user.function))
            }
            (Action::RecordsGpuEvent, _) => {
                history.hand_on_result((Medium::GpuStream, step.amount), (Medium::GpuEvent, step.object));
                None
            }
            (Action::AllocatesForGpu | Action::FreesForGpu, _) => {
                let frees = step.action == Action::FreesForGpu;
                call.blocks = frees && !is_async;
                history.has_managed_memory |= function.contains("Managed");
                history.is_in_allocation_loop(frees).then_some(Subject::Allocating)
            }
            _ => None,
        };
        self.add_to_sums(&call, step, stack);
        call
    }

    /// A framework's own thread has no frame of the user's, so its calls count for the stack that gave it work.
    fn users_stack(&mut self, step: &Step, names: &mut Names) -> u32 {
        let Some(&requester) = self.requesters.get(&step.thread) else { return step.stack };
        if step.stack == 0 || names.user(step.stack).is_some() {
            return step.stack;
        }
        if self.users_stacks.len() < MOST_KNOWN {
            self.users_stacks.insert(step.stack, requester);
        }
        requester
    }

    fn add_to_sums(&mut self, call: &GpuCall, step: &Step, stack: u32) {
        let pieces = || call.pieces.iter().map(|(piece, _)| piece);
        let gpu_ns = total(pieces().map(Piece::ns));
        grow(&mut self.followed_ns, gpu_ns);
        let Some(fix) = call.fix else { return };
        let in_call_ns = step.duration.saturating_sub(step.tracing_ns.into());
        let host_ns = match fix {
            Subject::Launching(_) => in_call_ns.min(LONGEST_LAUNCH_NS) + call.lead_in_ns,
            _ => in_call_ns,
        };
        let sum = self.fixes.entry(fix).or_default();
        sum.calls += 1;
        grow(&mut sum.bytes, total(pieces().map(|piece| piece.bytes)));
        grow(&mut sum.host_ns, host_ns);
        grow(&mut sum.gpu_ns, gpu_ns);
        sum.stacks.add(kept_stack(stack), host_ns);
        sum.functions.add(step.function, host_ns);
    }
}

/// A copy to or from pageable memory blocks even if it is called asynchronous.
fn is_blocking_copy(piece: &Piece, is_async: bool, step: &Step) -> bool {
    /// The GPU's clock and the host's agree this well.
    const CLOCK_ERROR_NS: u64 = 10_000;
    let may_block = match piece.engine {
        Some(Engine::CopiesIn) if piece.is_pageable => piece.bytes >= LEAST_STAGED_BYTES,
        Some(Engine::CopiesIn | Engine::CopiesOut) => piece.is_pageable || !is_async,
        _ => false,
    };
    may_block && piece.start <= step.time + CLOCK_ERROR_NS
}

impl ProcessHistory {
    fn expect_result(&mut self, behind: (Medium, u64)) {
        if self.unread_results.len() < MOST_KNOWN {
            self.unread_results.insert(behind);
        }
    }

    fn hand_on_result(&mut self, from: (Medium, u64), to: (Medium, u64)) {
        if self.unread_results.contains(&from) {
            self.expect_result(to);
        }
    }

    /// Returns whether the wait may have been for a result.
    fn take_results(&mut self, wait: &Step) -> bool {
        let has_result = match wait.medium {
            Medium::Nothing => !std::mem::take(&mut self.unread_results).is_empty(),
            medium => self.unread_results.remove(&(medium, wait.object)),
        };
        has_result || self.has_managed_memory
    }

    fn is_in_allocation_loop(&mut self, frees: bool) -> bool {
        let had_freed = std::mem::replace(&mut self.has_just_freed, frees);
        self.turns = self.turns.saturating_add((had_freed && !frees).into());
        self.turns >= LEAST_TURNS
    }
}

/// The innermost function of a stack that is the user's own.
#[derive(Clone, Copy)]
struct User {
    function: FunctionIndex,
    is_python: bool,
}

/// Looks each name up once in a window.
struct Names<'window> {
    window: &'window Window<'window>,
    functions: &'window mut Functions,
    work: FxHashMap<u32, FunctionIndex>,
    users: FxHashMap<u32, Option<User>>,
}

impl Names<'_> {
    fn user(&mut self, stack: u32) -> Option<User> {
        *self.users.entry(stack).or_insert_with(|| {
            let place = self.window.run.path(kept_stack(stack), 0, &Default::default()).users_place()?;
            Some(User { function: self.functions.index(place.name), is_python: place.origin.is_python() })
        })
    }

    fn pieces_of(&mut self, step: &Step) -> Vec<(Piece, FunctionIndex)> {
        let found =
            self.window.pieces.get(&held::key_of(step)).filter(|_| step.action == Action::StartsGpuWork);
        let named = |piece: &Piece| {
            let name = || Name { function: self.window.run.text_or(piece.name, OTHER_KERNELS), module: GPU };
            (*piece, *self.work.entry(piece.name).or_insert_with(|| self.functions.index(name())))
        };
        let mut pieces = Vec::from_iter(found.into_iter().flatten().map(named));
        pieces.sort_by_key(|(piece, _)| piece.start);
        pieces
    }
}
