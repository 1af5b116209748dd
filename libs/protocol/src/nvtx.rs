//! The parts of `message::Nvtx`. Domains and registered strings are handles that the library numbers and the
//! collector knows by name.

pub const VARIABLE: &[u8] = b"NVTX_INJECTION64_PATH";

numbered! {
    pub enum Kind {
        Mark,
        Push,
        Pop,
        /// The handle is the range's.
        Start,
        End,
        /// The handle is the new one.
        Domain,
        Register,
        Category,
        /// The handle is a tid.
        Thread,
        /// The program has begun to use the extension for payloads.
        UsesPayloads,
        /// It has used another extension, or submitted events with times of its own.
        UsesUnknown,
    }
}

/// How the text is encoded. Any other value is a registered string's handle.
pub const NARROW: u64 = 0;
pub const WIDE: u64 = 1;

fields! {
    /// As in NVTX's own attributes, with its numbers for the types.
    Attributes { category: u32, has_colour: bool, colour: u32, payload_type: i32, payload: u64 }
}

/// What `Control::capture_range` holds for a range of this name. Only the low byte of a character counts, so
/// narrow and wide names in ASCII agree.
pub fn name_hash(name: impl Iterator<Item = u8>) -> u64 {
    name.fold(0xcbf2_9ce4_8422_2325, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3))
        | 1 << 63
}
