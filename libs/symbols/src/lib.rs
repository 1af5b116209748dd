//! What programs and libraries say about themselves: how to unwind them and name their addresses.
//!
//! Addresses here are the file's own, before the load bias is added. Files are read, never mapped, so one
//! that is overwritten or corrupt costs only names.

mod arch;
mod binary;
pub mod debug_files;
pub mod demangle;
mod dwarf;
mod folded;
mod headers;
mod instruction;
mod names;
pub mod perf_map;
mod range_map;
mod renamer;
mod routines;
mod runtime;
mod symbol_table;
mod unwind;

pub use arch::ADDRESS_MASK;
pub use binary::Binary;
pub use folded::name as folded_name;
pub use names::Names;
pub use renamer::Renamer;
pub use routines::Routines;
pub use runtime::{is_glibc, is_library as is_runtime_library};
pub use symbol_table::{Symbol, SymbolTable};
pub use unwind::{Memory, Registers, Step, StepRule, Unwinder};
