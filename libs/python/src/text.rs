//! Finds the contents of `str` and `bytes` objects.

use crate::{Interpreter, Memory};

/// No name, path or line table is longer, so such a length was read from something else.
const MOST_LENGTH: u64 = 1 << 30;
const HASHED_BYTES: u64 = 64;

/// The default stands for an object that could not be read.
#[derive(Clone, Copy, Default)]
pub struct Text {
    pub address: u64,
    pub bytes: u64,
    /// Of each character: 1, 2 or 4 bytes.
    pub width: u32,
}

pub(crate) fn mix(hash: u64, word: u64) -> u64 {
    let product = (hash ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    product ^ product >> 32
}

impl Text {
    /// The first bytes, of which there are at most this many.
    pub fn head(self, most_bytes: u64) -> Self {
        Self { bytes: self.bytes.min(most_bytes), ..self }
    }

    /// The last bytes.
    pub fn tail(self, most_bytes: u64) -> Self {
        Self {
            address: self.address.wrapping_add(self.bytes.saturating_sub(most_bytes)),
            ..self.head(most_bytes)
        }
    }

    /// Adds its length and its end to a hash.
    pub(crate) fn hash(self, hash: u64, memory: &mut impl Memory) -> u64 {
        let mut hash = mix(hash, self.bytes);
        let mut offset = self.bytes.saturating_sub(HASHED_BYTES) & !7;
        while offset < self.bytes {
            let word = memory.word(self.address.wrapping_add(offset)).unwrap_or(0);
            let bytes_past_end = (offset + 8).saturating_sub(self.bytes);
            hash = mix(hash, word << (bytes_past_end * 8));
            offset += 8;
        }
        hash
    }

    pub(crate) fn ends_with(self, ascii: &[u8], memory: &mut impl Memory) -> bool {
        let width = u64::from(self.width);
        let wanted_bytes = ascii.len() as u64 * width;
        let tail = self.tail(wanted_bytes);
        let mut letters = ascii.iter().zip(0_u64..);
        width != 0
            && tail.bytes == wanted_bytes
            && letters
                .all(|(letter, index)| memory.byte(tail.address.wrapping_add(index * width)) == Some(*letter))
    }
}

impl Interpreter {
    /// `None` unless it is a plain `str`.
    pub fn text_of_str(&self, object: u64, memory: &mut impl Memory) -> Option<Text> {
        const WIDTH: u64 = 7;
        const IS_COMPACT: u64 = 8;
        const IS_ASCII: u64 = 16;
        let length = self.length_of(object, self.str_type, memory)?;
        let layout = &self.layout.text;
        let flags = memory.field(object, self.layout.object_head + 16)? >> layout.kind_shift;
        if flags & IS_COMPACT == 0 {
            return None;
        }
        let data = if flags & IS_ASCII == 0 { layout.other_data } else { layout.ascii_data };
        let width = flags & WIDTH;
        Some(Text { address: object.wrapping_add(data.into()), bytes: length * width, width: width as u32 })
    }

    pub(crate) fn text_of_bytes(&self, object: u64, memory: &mut impl Memory) -> Option<Text> {
        let bytes = self.length_of(object, self.bytes_type, memory)?;
        Some(Text { address: object.wrapping_add(u64::from(self.layout.object_head) + 16), bytes, width: 1 })
    }

    fn length_of(&self, object: u64, wanted_type: u64, memory: &mut impl Memory) -> Option<u64> {
        if self.type_of(object, memory)? != wanted_type {
            return None;
        }
        memory.field(object, self.layout.object_head).filter(|length| *length <= MOST_LENGTH)
    }
}
