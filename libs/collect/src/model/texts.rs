//! Gives each name of a file, range or kernel one id.

use super::Model;
use jtrace_trace::readable;
use rustc_hash::FxHashMap;

/// Past this the table starts again, and names get second ids.
const MAX_REMEMBERED: usize = 1 << 16;

#[derive(Default)]
pub struct Texts {
    ids: FxHashMap<Vec<u8>, u32>,
    scratch: Vec<u8>,
}

impl Model<'_> {
    pub(super) fn text_id(&mut self, bytes: impl Iterator<Item = u8>) -> u32 {
        let Texts { ids, scratch } = &mut self.texts;
        scratch.clear();
        scratch.extend(bytes);
        ids.get(scratch).copied().unwrap_or_else(|| {
            if ids.len() >= MAX_REMEMBERED {
                ids.clear();
            }
            *ids.entry(scratch.clone()).or_insert(self.output.text(readable(scratch)))
        })
    }
}
