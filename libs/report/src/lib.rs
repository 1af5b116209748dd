//! Summaries and findings. All come from events alone, so a saved run reads as it did live.
//!
//! A [`Summary`] adds up one run's events by id, within the limits in [`caps`]. Each file in [`reports`] names
//! those sums and gives plain rows. Its [`Table`], the findings, the first screen and [`diff`] read those rows.

pub mod account;
mod capped_map;
pub mod caps;
mod cost;
mod definitions;
pub mod diff;
mod filter;
pub mod flow;
mod formats;
mod frameworks;
pub mod interner;
mod kernel_labels;
mod lock_wrappers;
pub mod memory;
mod missing_names;
pub mod nvprof;
pub mod path_tree;
pub mod placing;
pub mod profile;
mod python;
mod recent;
mod render;
mod report;
pub mod reports;
mod roles;
mod screen;
pub mod shared_clock;
mod small_timing;
mod source_files;
mod spins;
pub mod stacks;
mod summary;
mod table;
pub mod tally;
pub mod text;
pub mod times;
pub mod timing;
mod view;
pub mod wait_kinds;

pub use definitions::Definitions;
pub use filter::{Filter, Selection};
pub use formats::Format;
pub use recent::Recent;
pub use render::render;
pub use report::Report;
pub use reports::REPORTS;
pub use screen::{Hang, find_hang, last_lines, preamble};
pub use summary::Summary;
pub use table::{Cell, Column, Table};
pub use view::View;
