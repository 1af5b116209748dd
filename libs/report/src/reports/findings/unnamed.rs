//! Makes a finding in stripped code useful, by naming the function that led there.

use super::finding::{Evidence, Finding};
use crate::profile;
use crate::tally::Tally;

pub fn add_way_in(finding: &mut Finding, evidence: &Evidence) {
    let name = finding.place.name;
    if !name.is_address() {
        return;
    }
    let mut ways_in = Tally::default();
    for slice in profile::slices(evidence.runs, evidence.view) {
        let mut callers = slice.path.places.iter().rev().skip_while(|place| place.name != name);
        if let Some(named) = callers.find(|place| !place.name.is_address()) {
            ways_in.add(named.name, slice.times.total());
        }
    }
    let Some(way_in) = ways_in.top() else { return };
    let share = if ways_in.iter().count() > 1 { "mostly " } else { "" };
    finding.lines.push(format!("{share}reached through {}", way_in.function));
    if finding.kind == "cpu" && way_in.module == name.module {
        finding.advice = format!("Call {} less often, or give it less to do.", way_in.function);
    }
}
