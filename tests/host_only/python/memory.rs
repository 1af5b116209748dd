//! Memory is charged to the Python line that asked for it.

use super::*;
use crate::memory::{assert_holds, holder};

#[test]
fn what_a_script_holds_at_its_end_has_its_line() {
    let sandbox = Sandbox::new();
    let reports = trace(&sandbox, &["-t", "memory"], &["keeper.py"]);
    let frames = holder(&reports, "remember_frames", "heap");
    assert_holds(frames, 24e6);
    assert!(text(frames, "source").ends_with(&line_marked(&sandbox, "keeper.py", "large")), "{frames}");
    // Small objects come from arenas, which are charged to the line that needed one more.
    assert!(number(&holder(&reports, "remember_labels", "mapped")["live_bytes"]) > 12e6);
}
