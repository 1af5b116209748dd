//! Reads the name of a `threading.Thread`. Before 3.14 the kernel is not told it, and from then on only 15 bytes of it.
//!
//! Such a thread's outermost frame is `Thread._bootstrap`, whose first local is the object with the attribute `_name`.

use crate::walk::TAG_BITS;
use crate::{Frame, Interpreter, Memory, Text};

const ATTRIBUTE: &[u8] = b"_name";
const MOST_ATTRIBUTES: u64 = 64;

/// An object's attributes: a table of keys, which also has the values unless those are in an array of their own.
struct Attributes {
    keys: u64,
    values: Option<u64>,
}

/// The entries of a table of keys. Each ends with a key and its value.
struct Entries {
    start: u64,
    bytes_each: u64,
    count: u64,
}

impl Interpreter {
    /// `None` for a thread that `threading` did not start.
    pub fn thread_name(&self, outermost: &Frame, memory: &mut impl Memory) -> Option<Text> {
        let [function, file, _] = self.texts_of(&outermost.code, memory);
        if !function.ends_with(b"_bootstrap", memory) || !file.ends_with(b"threading.py", memory) {
            return None;
        }
        let thread = memory.field(outermost.address, self.layout.frame.locals)? & !TAG_BITS;
        let Attributes { keys, values } = self.attributes_of(thread, memory)?;
        let entries = self.entries_of(keys, memory)?;
        for index in 0..entries.count.min(MOST_ATTRIBUTES) {
            let end = entries.start.wrapping_add((index + 1) * entries.bytes_each);
            let key = self.text_of_str(memory.word(end.wrapping_sub(16))?, memory).unwrap_or_default();
            if key.bytes == ATTRIBUTE.len() as u64 && key.ends_with(ATTRIBUTE, memory) {
                let place = values.map_or(end.wrapping_sub(8), |values| values.wrapping_add(8 * index));
                return self.text_of_str(memory.word(place)?, memory);
            }
        }
        None
    }

    fn attributes_of(&self, object: u64, memory: &mut impl Memory) -> Option<Attributes> {
        /// These are offsets past the head of a class, and of a dictionary.
        const BASIC_SIZE: u16 = 16;
        const DICT_OFFSET: u16 = 272;
        const DICT_KEYS: u16 = 16;
        const DICT_VALUES: u16 = 24;
        let layout = self.layout;
        let head = layout.object_head;
        let class = self.type_of(object, memory)?;
        let dict = match layout.minor {
            ..11 => {
                let offset = memory.field(class, head + DICT_OFFSET)?;
                memory.word(object.wrapping_add(offset))?
            }
            _ if layout.free_threading.is_some() => memory.word(object.wrapping_sub(8))?,
            _ => memory.word(object.wrapping_sub(24))?,
        };
        // From 3.11, an object has only an array of values until somebody asks for its dictionary.
        let (keys, values) = match layout.minor {
            11 if dict == 0 => {
                (memory.field(class, layout.shared_keys)?, memory.word(object.wrapping_sub(32))?)
            }
            12 if dict & 1 == 1 => (memory.field(class, layout.shared_keys)?, dict.wrapping_add(1)),
            13.. if dict == 0 => (
                memory.field(class, layout.shared_keys)?,
                object.wrapping_add(memory.field(class, head + BASIC_SIZE)?),
            ),
            _ => (memory.field(dict, head + DICT_KEYS)?, memory.field(dict, head + DICT_VALUES)?),
        };
        let header_bytes = if layout.minor >= 13 { 8 } else { 0 };
        Some(Attributes { keys, values: (values != 0).then_some(values.wrapping_add(header_bytes)) })
    }

    /// The entries follow the table's header and its index.
    fn entries_of(&self, keys: u64, memory: &mut impl Memory) -> Option<Entries> {
        if self.layout.minor < 11 {
            let slots = memory.field(keys, 8)? as u16;
            let index_bytes = u64::from(slots) * if slots <= 0xff { 1 } else { 2 };
            let start = keys.wrapping_add(40 + index_bytes);
            return Some(Entries { start, bytes_each: 24, count: memory.field(keys, 32)? });
        }
        let index_bytes = 1_u64.checked_shl((memory.short_field(keys, 9)? as u8).into())?;
        let has_hashes = memory.short_field(keys, 10)? as u8 == 0;
        Some(Entries {
            start: keys.wrapping_add(32 + index_bytes),
            bytes_each: if has_hashes { 24 } else { 16 },
            count: memory.field(keys, 24)?,
        })
    }
}
