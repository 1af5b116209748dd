//! End-to-end tests. Those under `host_only` need compilers or other people's programs; all others also run
//! on the emulated AArch64 machine, which has only a shell and prebuilt programs.

mod bad_input;
mod buffered_calls;
mod chosen_functions;
mod cuda_events;
mod exporting;
mod faults;
mod hazards;
mod host_only;
mod launching;
mod library_file;
mod long_runs;
mod nvtx;
mod placement;
mod saved_runs;
mod support;
mod time_by_function;
mod whole_stacks;
