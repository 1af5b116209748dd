//! One row of a comparison.

use super::costs::{Cost, WALL_TIME};
use crate::table::Columns;
use crate::text::{duration, shortened};

pub struct Change {
    pub(super) kind: &'static str,
    pub(super) name: String,
    pub(super) old: Cost,
    pub(super) new: Cost,
    pub(super) noise_ns: f64,
}

impl Change {
    pub(super) fn ns(&self) -> f64 {
        self.new.ns - self.old.ns
    }

    fn percent(&self) -> Option<f64> {
        (self.old.ns != 0.0).then(|| 100.0 * self.ns() / self.old.ns)
    }

    pub(super) fn is_real(&self) -> bool {
        self.ns().abs() > self.noise_ns
    }

    pub(super) fn is_wall_time(&self) -> bool {
        self.kind == WALL_TIME.kind
    }

    fn verdict(&self) -> &'static str {
        match self.is_real() {
            true if self.ns() > 0.0 => "slower",
            true => "faster",
            false => "noise",
        }
    }

    /// `None` for a kind of row that has no calls.
    fn calls(&self, side: &Cost) -> Option<u64> {
        self.old.calls.or(self.new.calls).map(|_| side.calls.unwrap_or(0.0).round() as u64)
    }

    fn shown_ns(&self) -> String {
        format!("{}{}", if self.ns() < 0.0 { '-' } else { '+' }, duration(self.ns().abs() as u64))
    }

    pub(super) fn shown_percent(&self) -> String {
        self.percent().map_or("new".into(), |percent| format!("{percent:+.0}%"))
    }

    pub fn describe(&self) -> String {
        format!("{} {} {} ({})", self.kind, shortened(&self.name, 200), self.shown_ns(), self.shown_percent())
    }
}

/// For CSV and JSON.
pub fn exact_columns<'diff>() -> Columns<'diff, &'diff Change> {
    Columns::<&Change>::new()
        .with("kind", "", |change| change.kind)
        .with("name", "", |change| change.name.as_str())
        .with("old_ns", "", |change| change.old.ns.round() as u64)
        .with("new_ns", "", |change| change.new.ns.round() as u64)
        .with("change_ns", "", |change| change.ns().round())
        .with("change_pct", "", |change| change.percent())
        .with("noise_ns", "", |change| change.noise_ns.round() as u64)
        .with("old_calls", "", |change| change.calls(&change.old))
        .with("new_calls", "", |change| change.calls(&change.new))
        .with("verdict", "", |change| change.verdict())
}

pub fn readable_columns<'diff>() -> Columns<'diff, &'diff Change> {
    let time = |ns: f64| format!("{:>8}", duration(ns as u64));
    Columns::<&Change>::new()
        .with("", "  Change", |change| format!("{:>8}", change.shown_ns()))
        .with("", "     (%)", |change| format!("{:>8}", change.shown_percent()))
        .with("", "   Noise", move |change| time(change.noise_ns))
        .with("", "     Old", move |change| time(change.old.ns))
        .with("", "     New", move |change| time(change.new.ns))
        .with("", "Old Calls", |change| change.calls(&change.old))
        .with("", "New Calls", |change| change.calls(&change.new))
        .with("", "Kind", |change| change.kind)
        .with("", "Name", |change| change.name.as_str())
}
