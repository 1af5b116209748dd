//! One row of a comparison.

use super::costs::{Cost, WALL_TIME};
use super::memory::Bytes;
use crate::table::Columns;
use crate::text::{duration, shortened, size};

pub struct Change {
    pub(super) kind: &'static str,
    pub(super) name: String,
    pub(super) old: Cost,
    pub(super) new: Cost,
    pub(super) noise_ns: f64,
    /// For a row of memory, whose times are 0.
    pub(super) bytes: Option<Bytes>,
}

impl Change {
    pub(super) fn of_memory(kind: &'static str, name: String, bytes: Bytes) -> Self {
        Self { kind, name, old: Cost::default(), new: Cost::default(), noise_ns: 0.0, bytes: Some(bytes) }
    }

    /// This and the next three are in nanoseconds or in bytes.
    pub(super) fn old_amount(&self) -> f64 {
        self.bytes.map_or(self.old.ns, |bytes| bytes.old)
    }

    fn new_amount(&self) -> f64 {
        self.bytes.map_or(self.new.ns, |bytes| bytes.new)
    }

    fn noise(&self) -> f64 {
        self.bytes.map_or(self.noise_ns, |bytes| bytes.noise)
    }

    pub(super) fn increase(&self) -> f64 {
        self.new_amount() - self.old_amount()
    }

    fn percent(&self) -> Option<f64> {
        (self.old_amount() != 0.0).then(|| 100.0 * self.increase() / self.old_amount())
    }

    pub(super) fn is_real(&self) -> bool {
        self.increase().abs() > self.noise()
    }

    pub(super) fn is_wall_time(&self) -> bool {
        self.kind == WALL_TIME.kind
    }

    fn verdict(&self) -> &'static str {
        if !self.is_real() {
            return "noise";
        }
        let [more, less] = if self.bytes.is_some() { ["larger", "smaller"] } else { ["slower", "faster"] };
        if self.increase() > 0.0 { more } else { less }
    }

    /// `None` for a kind of row that has no calls.
    fn calls(&self, side: &Cost) -> Option<u64> {
        self.old.calls.or(self.new.calls).map(|_| side.calls.unwrap_or(0.0).round() as u64)
    }

    fn with_unit(&self, amount: f64) -> String {
        if self.bytes.is_some() { size(amount as u64) } else { duration(amount as u64) }
    }

    fn shown_increase(&self) -> String {
        format!("{}{}", if self.increase() < 0.0 { '-' } else { '+' }, self.with_unit(self.increase().abs()))
    }

    pub(super) fn shown_percent(&self) -> String {
        self.percent().map_or("new".into(), |percent| format!("{percent:+.0}%"))
    }

    pub fn describe(&self) -> String {
        format!(
            "{} {} {} ({})",
            self.kind,
            shortened(&self.name, 200),
            self.shown_increase(),
            self.shown_percent()
        )
    }
}

/// For CSV and JSON.
pub fn exact_columns<'diff>() -> Columns<'diff, &'diff Change> {
    Columns::<&Change>::new()
        .with("kind", "", |change| change.kind)
        .with("name", "", |change| change.name.as_str())
        .with("old_ns", "", |change| change.old.ns.round() as u64)
        .with("new_ns", "", |change| change.new.ns.round() as u64)
        .with("change_ns", "", |change| (change.new.ns - change.old.ns).round())
        .with("change_pct", "", |change| change.percent())
        .with("noise_ns", "", |change| change.noise_ns.round() as u64)
        .with("old_calls", "", |change| change.calls(&change.old))
        .with("new_calls", "", |change| change.calls(&change.new))
        .with("verdict", "", |change| change.verdict())
        .with("old_bytes", "", |change| change.bytes.map(|bytes| bytes.old.round() as u64))
        .with("new_bytes", "", |change| change.bytes.map(|bytes| bytes.new.round() as u64))
        .with("noise_bytes", "", |change| change.bytes.map(|bytes| bytes.noise.round() as u64))
}

pub fn readable_columns<'diff>() -> Columns<'diff, &'diff Change> {
    let cell = |change: &Change, amount| format!("{:>8}", change.with_unit(amount));
    Columns::<&Change>::new()
        .with("", "  Change", |change| format!("{:>8}", change.shown_increase()))
        .with("", "     (%)", |change| format!("{:>8}", change.shown_percent()))
        .with("", "   Noise", move |change| cell(change, change.noise()))
        .with("", "     Old", move |change| cell(change, change.old_amount()))
        .with("", "     New", move |change| cell(change, change.new_amount()))
        .with("", "Old Calls", |change| change.calls(&change.old))
        .with("", "New Calls", |change| change.calls(&change.new))
        .with("", "Kind", |change| change.kind)
        .with("", "Name", |change| change.name.as_str())
}
