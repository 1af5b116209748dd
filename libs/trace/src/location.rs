//! The names of code, and what is needed to find them again after the run.

use prost::{Enumeration, Message};

/// The function of an address that is in no file and in no perf map.
pub const UNKNOWN_CODE: &str = "(generated or unknown code)";
/// The module of the functions that a perf map names.
pub const GENERATED_CODE: &str = "(generated code)";
/// The name of Python's global interpreter lock.
pub const GIL: &str = "GIL";
/// The function of a sample in which a thread waits for it.
pub const GIL_WAIT: &str = "(waiting for the GIL)";
/// Joins the names of functions that share their code.
pub const OR: &str = " or ";

/// The names of one code address. It may come after the first use of its id, and again with better names.
#[derive(Clone, PartialEq, Message)]
pub struct Location {
    #[prost(uint32, tag = "1")]
    pub id: u32,
    /// The path of the program or library.
    #[prost(string, tag = "2")]
    pub module: String,
    /// As the module's own symbols count addresses.
    #[prost(uint64, tag = "3")]
    pub address: u64,
    /// The innermost inlined function first, and the real function last.
    #[prost(message, repeated, tag = "4")]
    pub frames: Vec<Frame>,
    /// The code here tells the processor that it is a busy wait.
    #[prost(bool, tag = "5")]
    pub spins: bool,
    /// It stands for the function that starts here, without what is inlined at its start.
    #[prost(bool, tag = "6")]
    pub is_function: bool,
    /// Older files lack it.
    #[prost(message, optional, tag = "7")]
    pub build: Option<Build>,
    #[prost(enumeration = "CodeKind", tag = "8")]
    pub kind: i32,
}

#[derive(Clone, Copy, PartialEq, Eq, Debug, Enumeration)]
#[repr(i32)]
pub enum CodeKind {
    Native = 0,
    /// One line of a Python function. Its module is its source file, and it has no address.
    Python = 1,
    /// Native code of an interpreter whose Python frames were read, and which reports hide.
    Interpreter = 2,
}

/// Which build of a module it was, and what it said about itself.
#[derive(Clone, PartialEq, Eq, Hash, Message)]
pub struct Build {
    /// Empty if it was linked without one.
    #[prost(bytes = "vec", tag = "1")]
    pub id: Vec<u8>,
    #[prost(enumeration = "Naming", tag = "2")]
    pub naming: i32,
    #[prost(enumeration = "Toolchain", tag = "3")]
    pub toolchain: i32,
    /// When its file was written, in seconds since 1970.
    #[prost(uint64, tag = "4")]
    pub modified_unix_s: u64,
}

/// The best source of names that a module had.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Debug, Enumeration)]
#[repr(i32)]
pub enum Naming {
    /// Only exported functions have names.
    Stripped = 0,
    Symbols = 1,
    Lines = 2,
}

#[derive(Clone, Copy, PartialEq, Eq, Debug, Enumeration)]
#[repr(i32)]
pub enum Toolchain {
    Other = 0,
    Go = 1,
    Rust = 2,
}

#[derive(Clone, PartialEq, Message)]
pub struct Frame {
    /// Demangled, without parameters or template arguments.
    #[prost(string, tag = "1")]
    pub function: String,
    #[prost(string, tag = "2")]
    pub file: String,
    #[prost(uint32, tag = "3")]
    pub line: u32,
    /// Part of libc or of the language's own library, which reports charge to its caller.
    #[prost(bool, tag = "4")]
    pub runtime: bool,
    #[prost(message, required, tag = "5")]
    pub declaration: Declaration,
}

/// What tells a function from others with its name. Any part may be empty.
#[derive(Clone, PartialEq, Message)]
pub struct Declaration {
    /// With one folder at most, since units may reach one header by different paths.
    #[prost(string, tag = "1")]
    pub file: String,
    #[prost(uint32, tag = "2")]
    pub line: u32,
    #[prost(uint32, tag = "3")]
    pub column: u32,
    /// Such as `(int) const`.
    #[prost(string, tag = "4")]
    pub parameters: String,
}

impl Declaration {
    pub fn in_file(path: &str, line: u32) -> Self {
        let mut parts = Vec::new();
        for part in path.split('/') {
            match part {
                "" | "." => {}
                ".." => _ = parts.pop(),
                name => parts.push(name),
            }
        }
        Self { file: parts[parts.len().saturating_sub(2)..].join("/"), line, ..Self::default() }
    }
}

/// A place in a module's data.
#[derive(Clone, PartialEq, Message)]
pub struct Variable {
    #[prost(string, tag = "1")]
    pub module: String,
    #[prost(bytes = "vec", tag = "2")]
    pub build_id: Vec<u8>,
    #[prost(uint64, tag = "3")]
    pub address: u64,
}
