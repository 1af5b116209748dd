//! End-to-end tests. Those under `host_only` need compilers or other people's programs; all others also run
//! on the emulated AArch64 machine, which has only a shell and prebuilt programs.

mod bad_input;
mod buffered_calls;
mod chosen_functions;
mod cuda_events;
mod deadlocks;
mod exact_rows;
mod exporting;
mod faults;
mod gate;
mod hazards;
mod host_only;
mod interruptions;
mod invariants;
mod launching;
mod library_file;
mod long_runs;
mod machine_load;
mod memory;
mod nvtx;
mod output_files;
mod own_clocks;
mod placement;
mod saved_runs;
mod secrets;
mod support;
mod time_by_function;
mod waking;
mod watching;
mod whole_stacks;
