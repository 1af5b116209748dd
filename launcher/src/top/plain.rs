//! The live view with no terminal: the same tables, printed one after another.

use super::draw::draw_sheets;
use super::feed::Feed;
use super::picture::Picture;
use jtrace_report::text::wrapped;
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use rustc_hash::FxHashSet;
use std::io::{ErrorKind, Write};
use std::time::Duration;

const AREA: Rect = Rect::new(0, 0, 120, 45);
const POLL_INTERVAL: Duration = Duration::from_millis(25);

fn lines(picture: &Picture) -> Vec<String> {
    let mut buffer = Buffer::empty(AREA);
    draw_sheets(picture, None, AREA, &mut buffer);
    let rows = buffer.content.chunks(AREA.width.into());
    let lines =
        rows.map(|cells| String::from_iter(cells.iter().map(|cell| cell.symbol())).trim_end().to_string());
    lines.filter(|line| !line.is_empty()).collect()
}

/// Each note is printed once.
pub fn print(feed: &Feed) -> anyhow::Result<()> {
    let mut said = FxHashSet::default();
    loop {
        let Some(picture) = feed.next_picture()? else {
            std::thread::sleep(POLL_INTERVAL);
            continue;
        };
        let new_notes = picture.notes.iter().filter(|note| said.insert(note.to_string()));
        let notes = new_notes.flat_map(|note| wrapped(note, AREA.width.into(), "Note: ", "  "));
        let all = Vec::from_iter([picture.heading.clone()].into_iter().chain(lines(&picture)).chain(notes));
        match writeln!(std::io::stdout(), "{}\n", all.join("\n")) {
            Err(error) if error.kind() == ErrorKind::BrokenPipe => return Ok(()),
            outcome => outcome?,
        }
        if picture.is_last {
            return Ok(());
        }
    }
}
