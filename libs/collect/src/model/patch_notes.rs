//! Says which chosen functions were not traced, and the mend.

use super::Model;
use jtrace_symbols::choice::{self, Pattern};

const NAMES_SHOWN: usize = 20;

impl Model<'_> {
    pub(super) fn explain_patching(&mut self) {
        let unmatched = self.patching.patterns.iter().filter(|(_, has_matched)| !has_matched);
        let mut notes: Vec<String> = unmatched
            .map(|(pattern, _)| format!("-f '{}' matched no function. {}", pattern.text, self.mend(pattern)))
            .collect();
        for (reason, names) in &self.patching.refused {
            let shown: Vec<&str> = names.iter().take(NAMES_SHOWN).map(String::as_str).collect();
            let more = names
                .len()
                .checked_sub(NAMES_SHOWN + 1)
                .map_or(String::new(), |more| format!(" and {} more", more + 1));
            notes.push(format!("left alone, because {reason}: {}{more}.", shown.join(", ")));
        }
        if self.patching.has_untimed {
            let causes = "they came from generated code or from over 49,152 call sites, or exceptions go through libunwind.so.8";
            notes.push(format!("some calls to chosen functions were counted and not timed: {causes}."));
        }
        notes.into_iter().for_each(|note| self.output.note_always(note));
    }

    fn mend(&self, pattern: &Pattern) -> String {
        let searched = &self.patching.searched;
        let files = || {
            searched
                .iter()
                .enumerate()
                .filter(|(index, (binary, _))| pattern.covers(binary, *index == 0))
                .map(|(_, file)| file)
        };
        let own = || files().filter(|(binary, _)| !jtrace_symbols::is_runtime_library(&binary.name()));
        if let Some(name) = own().find_map(|(binary, _)| choice::inlined_match(pattern, binary)) {
            return format!(
                "{name} exists only inlined: mark it __attribute__((noinline)), or see its sampled time in wall_sum."
            );
        }
        let nearest = choice::nearest_names(pattern, own().chain(files()).map(|(_, symbols)| &**symbols));
        let stripped = own().next().filter(|(_, symbols)| !symbols.is_whole);
        let stripped = stripped.map(|(binary, _)| {
            format!("{} is stripped: use an unstripped build, or install its debug package.", binary.name())
        });
        let mends: Vec<_> = stripped
            .into_iter()
            .chain((!nearest.is_empty()).then(|| format!("Nearest: {}.", nearest.join(", "))))
            .collect();
        match files().next() {
            None => "No file that it could apply to was loaded with jtrace's library.".into(),
            Some(_) if mends.is_empty() => "Try a part of the name between stars.".into(),
            Some(_) => mends.join(" "),
        }
    }
}
