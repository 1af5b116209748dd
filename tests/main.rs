//! End-to-end tests. Those under `host_only` need compilers or other people's programs; all others also run
//! on the emulated AArch64 machine, which has only a shell and prebuilt programs. `support` holds what they share.
//!
//! Those machines choose tests by parts of their names, such as `planted_problems`. Before you rename one, see
//! `SKIPPED` in `scripts/emulation/common`, `scripts/test.d/20-aarch64` and `scripts/test-python`.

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
mod launching;
mod library_file;
mod long_runs;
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
mod whole_stacks;
