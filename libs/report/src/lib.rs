//! Summaries and findings. All come from events alone, so a saved run reads as it did live.
//!
//! A [`Summary`] adds up one run's events. Each file in `reports` turns summaries into a [`Table`].

mod chosen;
mod definitions;
pub mod diff;
mod filter;
mod gpu;
pub mod nvprof;
pub mod profile;
mod render;
pub mod reports;
mod screen;
pub mod stacks;
mod summary;
mod table;
pub mod text;
pub mod times;
pub mod timing;
mod totals;

pub use definitions::Definitions;
pub use filter::{Filter, Selection};
pub use render::{Format, render};
pub use reports::{REPORTS, Report, View};
pub use screen::last_lines;
pub use summary::Summary;
pub use table::{Cell, Column, Table};
