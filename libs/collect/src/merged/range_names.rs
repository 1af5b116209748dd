//! The names behind one process's NVTX handles.

use crate::facts::NvtxFact;
use crate::tables::{TextKind, Texts};
use jtrace_protocol::nvtx::{NARROW, WIDE};
use jtrace_trace::{TextId, readable};
use rustc_hash::FxHashMap;

#[derive(Clone, Default)]
pub struct RangeNames {
    /// Of each domain and registered string.
    pub handles: FxHashMap<u64, TextId>,
    /// By domain and number.
    pub categories: FxHashMap<(TextId, u32), TextId>,
}

impl RangeNames {
    pub fn domain_of(&self, fact: &NvtxFact) -> TextId {
        self.handles.get(&fact.message.domain).copied().unwrap_or_default()
    }

    pub fn name_of(&self, fact: &NvtxFact, texts: &Texts) -> TextId {
        match fact.message.encoding {
            NARROW => texts.id(TextKind::Range, &fact.text),
            WIDE => texts.id(TextKind::Range, text_of(fact).as_bytes()),
            handle => self
                .handles
                .get(&handle)
                .copied()
                .unwrap_or_else(|| texts.id(TextKind::Range, b"(unregistered)")),
        }
    }
}

pub fn text_of(fact: &NvtxFact) -> String {
    if fact.message.encoding != WIDE {
        return readable(&fact.text);
    }
    let character =
        |unit: &[u8; 4]| char::from_u32(u32::from_ne_bytes(*unit)).unwrap_or(char::REPLACEMENT_CHARACTER);
    fact.text.as_chunks().0.iter().map(character).collect()
}
