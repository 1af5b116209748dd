//! A thread in a Python process: its frames, and what the interpreter's calls to libc mean.

mod calls;
mod code;
mod frames;
mod gil;
mod join;
mod outside;

pub use calls::{PythonCall, PythonCalls};
pub use code::PythonWait;
pub use frames::PythonFrames;
pub use join::{NativeFrame, PythonStack};
pub use outside::{KnownCode, Remote};
