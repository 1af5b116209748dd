//! Findings as people read them.

use super::width_of;
use crate::flow::Ending;
use crate::reports::critical_path::Savings;
use crate::reports::findings::{self, Finding, Worth};
use crate::summary::Summary;
use crate::text::{duration, percent, rough_duration, wrapped};
use crate::view::View;

const SAVING_WIDTH: usize = 13;
const INDENT: &str = "   ";
const MOST_LINES_OF_ONE: usize = 8;

fn entry(finding: &Finding, number: usize, savings: &Savings, has_column: bool, width: usize) -> Vec<String> {
    let text_width = if has_column { width - SAVING_WIDTH } else { width };
    let mut lines = wrapped(&finding.lines.join(", "), text_width, &format!("{number:<3}"), INDENT);
    lines.truncate(MOST_LINES_OF_ONE - 2);
    if finding.gain_ns() != 0 {
        let share = percent(finding.gain_ns(), savings.length_ns);
        let saving = format!("{} {share:3.0}%", rough_duration(finding.gain_ns()));
        let padding = text_width.saturating_sub(textwrap::core::display_width(&lines[0]));
        lines[0] += &format!("{:padding$}{saving:>SAVING_WIDTH$}", "");
    }
    lines.extend(wrapped(&finding.advice, width, INDENT, INDENT).into_iter().take(2));
    lines
}

/// For a finding that costs much and would save nothing.
fn aside(finding: &Finding, width: usize) -> Vec<String> {
    let verb = match finding.kind {
        "cpu" => "computed for",
        "sleep" => "slept",
        "lock" => "waited for locks for",
        "spin" => "spun for",
        _ => "took",
    };
    let is_of_workers = finding.place.name.module.is_empty() && !matches!(finding.kind, "kernel" | "copy");
    let name = if is_of_workers { "Worker threads" } else { finding.place.name.function };
    let text = format!("{name} {verb} {}, but fixing that alone saves no wall time.", duration(finding.ns));
    wrapped(&text, width, INDENT, INDENT)
}

/// How to read the findings of a run that does not simply end when its work is done.
pub fn preamble(savings: &Savings) -> Option<&'static str> {
    if savings.lack().is_some() {
        None
    } else if savings.is_paced {
        Some("The loop waits for a clock or for input, so a fix shortens rounds, not the run.")
    } else if savings.ending == Ending::FromOutside {
        Some("The run was stopped from outside, so a fix gets the same work done sooner.")
    } else {
        None
    }
}

pub fn what_to_fix(runs: &[Summary], view: &View, most_lines: usize) -> Vec<String> {
    let mut findings = findings::rows(runs, view);
    if findings.is_empty() {
        return Vec::new();
    }
    let savings = &Savings::of(runs);
    let width = width_of(view);
    let has_column = findings.iter().any(|finding| finding.gain_ns() != 0);
    let heading = match savings.ending {
        _ if !has_column => "",
        Ending::FromOutside => "sooner by up to",
        _ => "saves up to",
    };
    let mut lines =
        vec![format!("What to fix{heading:>0$}", width - "What to fix".len()).trim_end().to_string()];
    if findings.iter().any(Finding::is_about_time)
        && let Some(text) = preamble(savings)
    {
        lines.extend(wrapped(text, width, " ", " "));
    }
    let is_whole = most_lines == usize::MAX;
    let is_aside = |finding: &Finding| {
        finding.worth == Worth::Nothing && has_column && !savings.is_paced && finding.kind != "late"
    };
    findings.sort_by_key(is_aside);
    for (index, finding) in findings.iter().enumerate() {
        let is_brief = is_aside(finding) && !is_whole;
        let mut new = if is_brief {
            aside(finding, width)
        } else {
            entry(finding, index + 1, savings, has_column, width)
        };
        let is_batch_job = !savings.is_paced && savings.ending == Ending::ByItself;
        if finding.worth == Worth::Nothing && is_batch_job && !is_brief {
            new.push(format!("{INDENT}Fixing this alone saves no wall time."));
        }
        let is_last = index + 1 == findings.len();
        if index != 0 && lines.len() + new.len() + usize::from(!is_last) > most_lines {
            lines.push(format!(" {} more: --report findings shows all.", findings.len() - index));
            break;
        }
        lines.extend(new);
    }
    lines
}

pub fn all_findings(runs: &[Summary], view: &View) -> String {
    let lines = what_to_fix(runs, view, usize::MAX);
    if lines.is_empty() { " Nothing stands out.\n".into() } else { lines.join("\n") + "\n" }
}
