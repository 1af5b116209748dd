//! What unwinding and patching need to know about the processor that we run on.

#[cfg_attr(target_arch = "x86_64", path = "x86_64_decoder.rs")]
#[cfg_attr(target_arch = "aarch64", path = "aarch64_decoder.rs")]
mod decoder;
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
mod processor;

pub use decoder::*;
pub use processor::*;
