//! What programs and libraries say about themselves: how to unwind them, name their addresses and patch them.
//!
//! Addresses here are the file's own, before the load bias is added. Files are read, never mapped, so one
//! that is overwritten or corrupt costs only names.

mod arch;
mod binary;
pub mod choice;
mod debug_file;
pub mod demangle;
mod dwarf;
mod names;
pub mod patch;
mod runtime;
mod symbol_table;
mod unwind;

pub use binary::Binary;
pub use names::{Frame, Names, Quality};
pub use runtime::is_library as is_runtime_library;
pub use symbol_table::SymbolTable;
pub use unwind::{Registers, Step, Unwinder, step_without_tables};
