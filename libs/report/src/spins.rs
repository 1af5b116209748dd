//! Tells a busy wait from work.

use crate::definitions::Definitions;
use crate::stacks::mpi_name;

const OPENMP: [&str; 4] = ["libgomp", "libomp.so", "libomp-", "libiomp5"];
/// Its own code does little but look for work.
const TBB: &str = "libtbb.so";
const FUNCTIONS: [&str; 7] = [
    "sched_yield",
    "__sched_yield",
    "thrd_yield",
    "pthread_spin_lock",
    // OpenBLAS's.
    "blas_thread_server",
    "exec_blas_async_wait",
    "exec_blas_async",
];
/// How far out from the innermost frame to look for a call to MPI.
const MOST_RUNTIME_FRAMES: usize = 32;

pub fn is_openmp(module: &str) -> bool {
    OPENMP.iter().any(|name| module.starts_with(name))
}

pub fn is_wait_for_gpu(function: &str) -> bool {
    function.starts_with("cu")
        && ["Synchronize", "StreamQuery", "EventQuery"].iter().any(|part| function.contains(part))
}

fn waits_for_ranks(function: &str) -> bool {
    mpi_name(function).is_some_and(|name| !name.starts_with("MPI_Init") && name != "MPI_Finalize")
}

impl Definitions {
    /// Whether CPU time at this stack, in this traced function or 0, is a busy wait.
    pub fn spins(&self, stack: u32, function: u32) -> bool {
        let nodes = || std::iter::successors(self.stacks.get(stack), |node| self.stacks.get(node.caller));
        let mut frames = nodes().filter_map(|node| self.locations.frames(node.location)).flatten().peekable();
        let spins_here = if function != 0 {
            let name = self.function_name(function);
            FUNCTIONS.contains(&name) || is_wait_for_gpu(name)
        } else {
            let is_known = frames.peek().is_some_and(|frame| {
                FUNCTIONS.contains(&frame.function)
                    || is_openmp(frame.module)
                    || frame.module.starts_with(TBB)
            });
            is_known || nodes().next().is_some_and(|node| self.locations.spins(node.location))
        };
        spins_here
            || frames
                .take(MOST_RUNTIME_FRAMES)
                .take_while(|frame| frame.is_runtime)
                .any(|frame| waits_for_ranks(frame.function))
    }
}
