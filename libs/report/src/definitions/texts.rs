//! The names of files, locks, ranges and kernels, end to end in one string.

use super::by_id::ById;
use crate::caps::{MAX_TEXT_BYTES, MAX_TEXTS};
use jtrace_trace::{Text, Variable};
use rustc_hash::FxHashMap;

#[derive(Clone, Copy)]
struct Span {
    start: u32,
    end: u32,
}

#[derive(Default)]
pub struct Texts {
    joined: String,
    spans: ById<Span>,
    variables: FxHashMap<u32, Variable>,
    pub has_folded: bool,
}

impl Texts {
    pub fn insert(&mut self, text: &Text) {
        let start = self.joined.len();
        let end = start + text.text.len();
        if text.id > MAX_TEXTS || end > MAX_TEXT_BYTES {
            self.has_folded = true;
            return;
        }
        self.joined += &text.text;
        if let Some(variable) = &text.variable {
            self.variables.insert(text.id, variable.clone());
        }
        self.spans.insert(text.id, Span { start: start as u32, end: end as u32 });
    }

    pub fn get(&self, id: u32) -> Option<&str> {
        self.spans.get(id).map(|span| self.at(span))
    }

    pub fn events(&self) -> impl Iterator<Item = Text> {
        self.spans.iter().map(|(id, span)| Text {
            id,
            text: self.at(span).into(),
            variable: self.variables.get(&id).cloned(),
        })
    }

    fn at(&self, span: Span) -> &str {
        &self.joined[span.start as usize..span.end as usize]
    }
}
