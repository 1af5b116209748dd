//! What the user has chosen with the keys.

use super::picture::{FUNCTIONS_SHEET, Picture, SHEET_COUNT};
use super::sheet::{Detail, Row};
use ratatui::crossterm::event::KeyCode;

const PAGE_ROWS: usize = 10;

/// It covers the sheets.
#[derive(Clone, PartialEq, Eq)]
pub enum Overlay {
    /// With its title, by which it is found in later pictures.
    Detail(String),
    Notes,
}

pub struct Selection {
    pub sheet: usize,
    pub row: usize,
    /// For each sheet, the column that it is sorted by.
    pub orders: [Option<usize>; SHEET_COUNT],
    pub overlay: Option<Overlay>,
    pub overlay_scroll: usize,
    pub is_paused: bool,
    pub wants_to_quit: bool,
}

impl Default for Selection {
    fn default() -> Self {
        Self {
            sheet: FUNCTIONS_SHEET,
            row: 0,
            orders: [None; SHEET_COUNT],
            overlay: None,
            overlay_scroll: 0,
            is_paused: false,
            wants_to_quit: false,
        }
    }
}

impl Selection {
    pub fn rows<'picture>(&self, sheet: usize, picture: &'picture Picture) -> Vec<&'picture Row> {
        picture.sheets[sheet].rows_by(self.orders[sheet])
    }

    pub fn detail<'picture>(&self, title: &str, picture: &'picture Picture) -> Option<&'picture Detail> {
        let mut details = picture.sheets[self.sheet].rows.iter().filter_map(|row| row.detail.as_ref());
        details.find(|detail| detail.title == title)
    }

    pub fn press(&mut self, key: KeyCode, picture: &Picture) {
        let is_covered = self.overlay.is_some();
        let place = if is_covered { &mut self.overlay_scroll } else { &mut self.row };
        match key {
            KeyCode::Up | KeyCode::Char('k') => *place = place.saturating_sub(1),
            KeyCode::Down | KeyCode::Char('j') => *place += 1,
            KeyCode::PageUp => *place = place.saturating_sub(PAGE_ROWS),
            KeyCode::PageDown => *place += PAGE_ROWS,
            KeyCode::Home => *place = 0,
            KeyCode::Char('q') => self.wants_to_quit = true,
            KeyCode::Char('p' | ' ') => self.is_paused = !self.is_paused,
            KeyCode::Esc | KeyCode::Enter | KeyCode::Left | KeyCode::Char('c' | 'n') if is_covered => {
                self.cover(None)
            }
            _ if is_covered => {}
            KeyCode::Enter | KeyCode::Right | KeyCode::Char('c') => {
                let detail = self.rows(self.sheet, picture).get(self.row).and_then(|row| row.detail.as_ref());
                self.cover(detail.map(|detail| Overlay::Detail(detail.title.clone())));
            }
            KeyCode::Char('n') => self.cover(Some(Overlay::Notes)),
            KeyCode::Tab => self.move_by(1, picture),
            KeyCode::BackTab => self.move_by(picture.sheets.len() - 1, picture),
            KeyCode::Char('s') => self.sort_by_next_column(picture),
            _ => {}
        }
        self.row = self.row.min(picture.sheets[self.sheet].rows.len().saturating_sub(1));
    }

    fn cover(&mut self, overlay: Option<Overlay>) {
        self.overlay = overlay;
        self.overlay_scroll = 0;
    }

    /// Passes over empty sheets.
    fn move_by(&mut self, step: usize, picture: &Picture) {
        let count = picture.sheets.len();
        let mut others = (1..=count).map(|steps| (self.sheet + steps * step) % count);
        self.sheet = others.find(|sheet| !picture.sheets[*sheet].rows.is_empty()).unwrap_or(self.sheet);
        self.row = 0;
    }

    /// The figures come first, then the name, and then the usual order again.
    fn sort_by_next_column(&mut self, picture: &Picture) {
        let count = picture.sheets[self.sheet].columns.len();
        let order = &mut self.orders[self.sheet];
        *order = match *order {
            Some(0) => None,
            order => Some((order.unwrap_or(0) + 1) % count),
        };
        self.row = 0;
    }
}
