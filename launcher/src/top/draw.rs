//! Lays a picture out in whatever room there is.

use super::picture::Picture;
use super::selection::{Overlay, Selection};
use super::sheet::{Sheet, Width};
use jtrace_report::text::{counted, wrapped};
use ratatui::buffer::Buffer;
use ratatui::layout::{Alignment, Constraint, Layout, Rect};
use ratatui::style::{Style, Stylize};
use ratatui::text::{Line, Text};
use ratatui::widgets::{Paragraph, Row, StatefulWidget, Table, TableState, Widget};

/// Each sheet gets a row in turn until the room is used, and the chosen one gets this many.
const CHOSEN_SHARE: usize = 2;

/// The lines that each sheet takes, with its heading. An empty one takes none.
fn heights(sheets: &[Sheet], chosen: Option<usize>, mut room: u16) -> Vec<u16> {
    let mut rows = vec![0; sheets.len()];
    let mut heights = vec![0; sheets.len()];
    let extra_turns = chosen.into_iter().flat_map(|chosen| [chosen; CHOSEN_SHARE - 1]);
    let turns = Vec::from_iter((0..sheets.len()).chain(extra_turns));
    loop {
        let before = room;
        for &index in &turns {
            let lines = sheets[index].row_height + u16::from(rows[index] == 0);
            if rows[index] < sheets[index].rows.len() && lines <= room {
                rows[index] += 1;
                heights[index] += lines;
                room -= lines;
            }
        }
        if room == before {
            return heights;
        }
    }
}

fn aligned(text: Text<'_>, width: Width) -> Text<'_> {
    text.alignment(if matches!(width, Width::Figure(_)) { Alignment::Right } else { Alignment::Left })
}

fn draw_sheet<'picture>(
    index: usize,
    picture: &'picture Picture,
    selection: &Selection,
    is_chosen: bool,
    area: Rect,
    buffer: &mut Buffer,
) {
    let sheet = &picture.sheets[index];
    let shown = usize::from(area.height.saturating_sub(1) / sheet.row_height);
    let headings = sheet.columns.iter().enumerate().map(|(place, column)| {
        let mark = if selection.orders[index] == Some(place) { "*" } else { "" };
        let count = if place == 0 && shown < sheet.rows.len() {
            format!(" ({})", sheet.rows.len())
        } else {
            String::new()
        };
        aligned(format!("{}{mark}{count}", column.heading).into(), column.width)
    });
    let cell_text = |place: usize, text: &'picture str| match place {
        0 if sheet.row_height > 1 => Text::from_iter(wrapped(text, area.width.into(), " ", "   ")),
        0 => format!(" {text}").into(),
        _ => aligned(text.into(), sheet.columns[place].width),
    };
    let rows = selection.rows(index, picture).into_iter().map(|row| {
        let cells = row.cells.iter().enumerate().map(|(place, cell)| cell_text(place, &cell.text));
        Row::new(cells).height(sheet.row_height)
    });
    let widths = sheet.columns.iter().map(|column| match column.width {
        Width::Figure(width) => Constraint::Length(width),
        Width::Text(share) => Constraint::Fill(share),
    });
    let table = Table::new(rows, widths)
        .header(Row::new(headings).bold())
        .row_highlight_style(Style::new().reversed());
    let state = &mut TableState::new().with_selected(is_chosen.then_some(selection.row));
    StatefulWidget::render(table, area, buffer, state);
}

/// With no selection, no row is marked.
pub fn draw_sheets(picture: &Picture, selection: Option<&Selection>, area: Rect, buffer: &mut Buffer) {
    let chosen = selection.map(|selection| selection.sheet);
    let usual = Selection::default();
    let mut y = area.y;
    for (index, height) in heights(&picture.sheets, chosen, area.height).into_iter().enumerate() {
        draw_sheet(
            index,
            picture,
            selection.unwrap_or(&usual),
            chosen == Some(index),
            Rect { y, height, ..area },
            buffer,
        );
        y += height;
    }
}

/// Also keeps `scroll` within the text, whose length is known only once it is wrapped.
fn draw_text(title: &str, lines: &[String], scroll: &mut usize, area: Rect, buffer: &mut Buffer) {
    let lines =
        Vec::from_iter(lines.iter().flat_map(|line| wrapped(line, area.width.into(), " ", "       ")));
    *scroll = (*scroll).min(lines.len().saturating_sub(usize::from(area.height.saturating_sub(1))));
    let body = lines.into_iter().skip(*scroll).map(Line::from);
    Paragraph::new(Text::from_iter([Line::from(title).bold()].into_iter().chain(body))).render(area, buffer);
}

pub fn draw(picture: &Picture, selection: &mut Selection, area: Rect, buffer: &mut Buffer) {
    let [top, body, bottom] =
        Layout::vertical([Constraint::Length(1), Constraint::Fill(1), Constraint::Length(1)]).areas(area);
    let pause = if selection.is_paused { "PAUSED  " } else { "" };
    Line::from(format!("{pause}{}", picture.heading)).bold().render(top, buffer);
    match &selection.overlay {
        None => draw_sheets(picture, Some(selection), body, buffer),
        Some(Overlay::Notes) => {
            draw_text("Notes", &picture.notes, &mut selection.overlay_scroll, body, buffer)
        }
        Some(Overlay::Detail(title)) => {
            let gone = ["It has had no time in the last few seconds.".into()];
            let lines = selection.detail(title, picture).map_or(&gone[..], |detail| &detail.lines);
            draw_text(title, lines, &mut selection.overlay_scroll, body, buffer);
        }
    }
    let keys = match selection.overlay {
        None => format!(
            "q quit  p pause  s sort  Tab next table  Enter callers  n {}",
            counted(picture.notes.len() as u64, "note")
        ),
        Some(_) => "q quit  p pause  Esc back".into(),
    };
    Paragraph::new(keys).reversed().render(bottom, buffer);
}
