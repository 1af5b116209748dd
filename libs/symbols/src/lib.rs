//! What programs and libraries say about themselves: how to unwind them, and the names of their addresses.
//!
//! Addresses here are the file's own, before the load bias is added. Files are read, never mapped, so one
//! that is overwritten or corrupt costs only names.

mod arch;
mod binary;
mod debug_file;
pub mod demangle;
mod dwarf;
mod names;
mod runtime;
mod symbol_table;
mod unwind;

pub use binary::Binary;
pub use names::{Frame, Names, Quality};
pub use unwind::{Registers, Step, Unwinder, step_without_tables};
