//! Gives each name of a file, range, lock or kernel one id.

use super::{Definitions, Notes, lock};
use jtrace_trace::{Text, TextId, readable};
use rustc_hash::FxHashMap;
use std::sync::Mutex;

/// For each kind, so that a flood of one leaves room for the others.
const MOST_NAMES: usize = 60_000;
const MOST_BYTES: usize = 12 << 20;

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum TextKind {
    File,
    Range,
    Lock,
    Kernel,
}

impl TextKind {
    fn plural(self) -> &'static str {
        match self {
            Self::File => "files",
            Self::Range => "ranges",
            Self::Lock => "locks",
            Self::Kernel => "kernels",
        }
    }
}

#[derive(Default)]
struct Names {
    ids: FxHashMap<Box<[u8]>, TextId>,
    bytes: usize,
    /// What all further names share.
    others: Option<TextId>,
}

#[derive(Default)]
struct Known {
    by_kind: [Names; 4],
    last: u32,
}

pub struct Texts {
    definitions: Definitions,
    notes: Notes,
    known: Mutex<Known>,
}

impl Texts {
    pub(super) fn new(definitions: Definitions, notes: Notes) -> Self {
        Self { definitions, notes, known: Mutex::default() }
    }

    pub fn id(&self, kind: TextKind, name: &[u8]) -> TextId {
        self.id_of_key(kind, name, |id| self.definitions.send(Text::new(id.0, readable(name))))
    }

    /// For a thing whose name takes time to find. `define` must see that a `Text` is sent for a new id.
    pub fn id_of_key(&self, kind: TextKind, key: &[u8], define: impl FnOnce(TextId)) -> TextId {
        let Known { by_kind, last } = &mut *lock(&self.known);
        let names = &mut by_kind[kind as usize];
        if let Some(id) = names.ids.get(key).copied().or(names.others) {
            return id;
        }
        *last += 1;
        let id = TextId(*last);
        if names.ids.len() < MOST_NAMES && names.bytes < MOST_BYTES {
            names.bytes += key.len();
            names.ids.insert(key.into(), id);
            define(id);
        } else {
            names.others = Some(id);
            let things = kind.plural();
            self.definitions.send(Text::new(id.0, format!("(other {things})")));
            self.notes.say(format!("there are too many {things} to keep apart, so all after the first {} share the row (other {things}).", names.ids.len()));
        }
        id
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tables::{Tables, testing};

    #[test]
    fn past_the_cap_new_names_share_one_id_and_old_ones_keep_theirs() {
        let (tables, definitions) = Tables::new();
        let id = |kind, number: usize| tables.texts.id(kind, number.to_string().as_bytes());
        let ids: Vec<TextId> = (0..MOST_NAMES + 2).map(|number| id(TextKind::Range, number)).collect();
        assert_ne!(ids[MOST_NAMES - 1], ids[MOST_NAMES]);
        assert_eq!(ids[MOST_NAMES], ids[MOST_NAMES + 1]);
        assert_eq!(id(TextKind::Range, 7), ids[7]);
        assert_ne!(id(TextKind::File, 1), id(TextKind::File, 2));
        assert!(testing::notes(&definitions).concat().contains("(other ranges)"));
    }
}
