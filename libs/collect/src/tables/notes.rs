//! Sentences for the user. Each is said once, and like ones merge, so that many of one kind cannot hide another.

use super::{Definitions, lock};
use jtrace_trace::Note;
use rustc_hash::FxHashSet;
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

/// Of the subjects that share an explanation, the first is named at once, and this many more at the end.
const OTHERS_NAMED: usize = 3;
/// Past this many, subjects are no longer told apart, and their count is a lower bound.
const MOST_SUBJECTS: usize = 10_000;
const MOST_NOTES: usize = 100;

#[derive(Default)]
struct Said {
    texts: FxHashSet<String>,
    /// By explanation.
    subjects: BTreeMap<&'static str, Subjects>,
    is_incomplete: bool,
}

#[derive(Default)]
struct Subjects {
    all: FxHashSet<String>,
    others_named: Vec<String>,
}

#[derive(Clone)]
pub struct Notes {
    definitions: Definitions,
    said: Arc<Mutex<Said>>,
}

impl Notes {
    pub(super) fn new(definitions: Definitions) -> Self {
        Self { definitions, said: Arc::default() }
    }

    pub fn say(&self, text: impl Into<String>) {
        let text = text.into();
        let mut said = lock(&self.said);
        if said.texts.len() < MOST_NOTES && said.texts.insert(text.clone()) {
            self.definitions.send(Note { text });
        }
    }

    /// A note about calls that went unseen.
    pub fn say_gap(&self, text: impl Into<String>) {
        lock(&self.said).is_incomplete = true;
        self.say(text);
    }

    /// `explanation` follows the subject in a sentence.
    pub fn say_of(&self, subject: &str, explanation: &'static str) {
        let mut said = lock(&self.said);
        let subjects = said.subjects.entry(explanation).or_default();
        if subjects.all.len() >= MOST_SUBJECTS || !subjects.all.insert(subject.into()) {
            return;
        }
        if subjects.all.len() == 1 {
            self.definitions.send(Note { text: format!("{subject} {explanation}") });
        } else if subjects.others_named.len() < OTHERS_NAMED {
            subjects.others_named.push(subject.into());
        }
    }

    pub fn say_gap_of(&self, subject: &str, explanation: &'static str) {
        lock(&self.said).is_incomplete = true;
        self.say_of(subject, explanation);
    }

    pub fn say_damaged(&self) {
        self.say_gap("the program wrote over jtrace's memory, so some calls are missing or wrong.");
    }

    /// Says the merged notes, and returns whether any calls went unseen.
    pub fn finish(&self) -> bool {
        let mut said = lock(&self.said);
        for (explanation, Subjects { all, others_named }) in std::mem::take(&mut said.subjects) {
            if others_named.is_empty() {
                continue;
            }
            let names = others_named.join(", ");
            let unnamed = all.len() - 1 - others_named.len();
            let text = match unnamed {
                0 if others_named.len() == 1 => format!("{names} {explanation}"),
                0 => format!("each of {names} {explanation}"),
                more if all.len() < MOST_SUBJECTS => format!("each of {names} and {more} more {explanation}"),
                _ => format!("each of {names} and thousands more {explanation}"),
            };
            self.definitions.send(Note { text });
        }
        said.is_incomplete
    }
}

#[cfg(test)]
mod tests {
    use crate::tables::{Tables, testing};

    #[test]
    fn many_notes_of_one_kind_merge_and_hide_no_other() {
        let (tables, definitions) = Tables::new();
        for number in (0..500).chain(0..500) {
            tables.notes.say_of(&format!("p{number}"), "is gone.");
        }
        tables.notes.say_gap_of("helper", "is static.");
        assert!(tables.notes.finish());
        let expected = ["p0 is gone.", "helper is static.", "each of p1, p2, p3 and 496 more is gone."];
        assert_eq!(testing::notes(&definitions), expected);
    }
}
