//! Tests that need compilers or other people's programs, so the emulated machines leave them out.

mod attaching;
mod memory;
mod missing_library;
mod names;
mod notes;
mod nvidia;
mod openmp;
mod patching;
mod python;
mod read_limit;
mod real_programs;
mod untraceable;
