//! Says which chosen functions were not traced, and what to do about it.

use crate::choice::{self, Pattern};
use jtrace_symbols::{Binary, SymbolTable, is_runtime_library};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

const NAMES_SHOWN: usize = 20;
const MOST_SEARCHED: usize = 64;

#[derive(Default)]
pub struct Outcomes {
    /// The texts of the patterns that have matched something.
    matched: BTreeSet<String>,
    /// The first files that were searched, the program first.
    searched: Vec<(Arc<Binary>, Arc<SymbolTable>)>,
    /// The names of the functions that were left alone, by reason.
    refused: BTreeMap<&'static str, BTreeSet<String>>,
}

impl Outcomes {
    pub fn add_match(&mut self, pattern: &Pattern) {
        self.matched.insert(pattern.text.clone());
    }

    pub fn add_search(&mut self, binary: &Arc<Binary>, symbols: &Arc<SymbolTable>) {
        if self.searched.len() < MOST_SEARCHED {
            self.searched.push((binary.clone(), symbols.clone()));
        }
    }

    pub fn refuse(&mut self, name: &str, reason: &'static str) {
        self.refused.entry(reason).or_default().insert(name.into());
    }

    pub fn notes(&self, patterns: &[Pattern]) -> Vec<String> {
        let unmatched = patterns.iter().filter(|pattern| !self.matched.contains(&pattern.text));
        let mut notes: Vec<String> = unmatched
            .map(|pattern| format!("-f '{}' matched no function. {}", pattern.text, self.advice(pattern)))
            .collect();
        for (reason, names) in &self.refused {
            let shown: Vec<&str> = names.iter().take(NAMES_SHOWN).map(String::as_str).collect();
            let more = match names.len() - shown.len() {
                0 => String::new(),
                more => format!(" and {more} more"),
            };
            notes.push(format!("left alone, because {reason}: {}{more}.", shown.join(", ")));
        }
        notes
    }

    fn advice(&self, pattern: &Pattern) -> String {
        let covered = self
            .searched
            .iter()
            .enumerate()
            .filter(|(index, (binary, _))| pattern.covers(binary, *index == 0));
        let files: Vec<_> = covered.map(|(_, file)| file).collect();
        if files.is_empty() {
            return "No file that it could apply to was loaded with jtrace's library.".into();
        }
        let own_files = || files.iter().filter(|(binary, _)| !is_runtime_library(&binary.name()));
        if let Some(name) =
            own_files().find_map(|(binary, _)| binary.find_inlined(&|name| pattern.matches(name)))
        {
            return format!(
                "{name} exists only inlined: mark it __attribute__((noinline)), or see its sampled time in wall_sum."
            );
        }
        let mut advice = Vec::new();
        if let Some((binary, _)) = own_files().next().filter(|(_, symbols)| !symbols.is_whole) {
            advice.push(format!(
                "{} is stripped: use an unstripped build, or install its debug package.",
                binary.name()
            ));
        }
        let nearest =
            choice::nearest_names(pattern, own_files().chain(&files).map(|(_, symbols)| &**symbols));
        if !nearest.is_empty() {
            advice.push(format!("Nearest: {}.", nearest.join(", ")));
        }
        if advice.is_empty() { "Try a part of the name between stars.".into() } else { advice.join(" ") }
    }
}
