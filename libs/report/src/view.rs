//! How to show a run.

use jtrace_trace::OR;
use std::path::PathBuf;

#[derive(Clone, Default)]
pub struct View {
    /// Keeps the frames of libc and the standard library.
    pub runtime_frames: bool,
    /// The functions that `callers` and `line_sum` are about.
    pub focus: Option<globset::GlobSet>,
    /// A round of a loop that takes longer is late.
    pub deadline_ns: Option<u64>,
    /// The width of the terminal that the first screen is for.
    pub columns: Option<usize>,
    /// Where the sources are now.
    pub source_folders: Vec<PathBuf>,
    /// Source files are read from those folders alone, since the result may be passed on.
    pub is_for_export: bool,
}

impl View {
    pub const ALL_FRAMES: Self = Self {
        runtime_frames: true,
        focus: None,
        deadline_ns: None,
        columns: None,
        source_folders: Vec::new(),
        is_for_export: false,
    };

    /// A label also goes by its plain name, and folded functions by each of theirs.
    pub fn is_focus(&self, label: &str) -> bool {
        let plain = label.match_indices(['(', '@']).map(|(at, _)| &label[..at]);
        let mut names = [label].into_iter().chain(plain).chain(label.split(OR).filter(|name| *name != label));
        self.focus.as_ref().is_some_and(|focus| names.any(|name| focus.is_match(name)))
    }
}
