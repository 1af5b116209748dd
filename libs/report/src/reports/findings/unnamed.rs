//! Makes a finding in stripped code useful, by naming the function that led there.

use super::finding::{Evidence, Finding};
use crate::profile;
use crate::tally::Tally;

pub fn add_named_caller(finding: &mut Finding, evidence: &Evidence) {
    let name = finding.place.name;
    if !name.is_address() {
        return;
    }
    let mut named_callers = Tally::default();
    for slice in profile::slices(evidence.runs, evidence.view) {
        let mut callers = slice.path.places.iter().rev().skip_while(|place| place.name != name);
        if let Some(named) = callers.find(|place| !place.name.is_address()) {
            named_callers.add(named.name, slice.times.total());
        }
    }
    let Some(caller) = named_callers.top() else { return };
    let share = if named_callers.iter().count() > 1 { "mostly " } else { "" };
    finding.lines.push(format!("{share}reached through {}", caller.function));
    if finding.kind == "cpu" && caller.module == name.module {
        finding.advice = format!("Call {} less often, or give it less to do.", caller.function);
    }
}
