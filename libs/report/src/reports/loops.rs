//! `loop_sum`: frames, requests and other rounds, how many were late, and why.

use super::causes::{Cause, Comparison, describe_slowest};
use super::slow_calls::{SLOW_FACTOR, timing_of};
use crate::definitions::Definitions;
use crate::flow::rounds::{Driver, Loop, Repeated};
use crate::flow::series::Series;
use crate::report::Report;
use crate::roles::Roles;
use crate::stacks::Place;
use crate::summary::Summary;
use crate::table::{Columns, Table};
use crate::tally::Tally;
use crate::text::{counted, duration, grouped};
use crate::view::View;
use std::cmp::Reverse;

/// With no deadline and no clock to keep to, a late round takes at least this much longer than the usual one.
const LEAST_DELAY_NS: u64 = 10_000_000;
const MOST_STACKS_FOR_NAME: usize = 200;

pub const LOOP_SUM: Report = Report::new("loop_sum", "Loops", |runs, view| {
    let columns = Columns::<LoopRow>::new()
        .with("name", "Name", |row| row.place.name.function)
        .with("source", "", |row| row.place.source())
        .with("thread", "Thread", |row| row.thread.clone())
        .with("rounds", "Rounds", |row| row.rounds)
        .with("period_ns", "Period (ns)", |row| row.period_ns)
        .with("usual_ns", "Usual (ns)", |row| row.usual_ns)
        .with("p99_ns", "P99 (ns)", |row| row.p99_ns)
        .with("max_ns", "Max (ns)", |row| row.max_ns)
        .with("late", "Late", |row| row.late)
        .with("cause", "", |row| row.causes.first().map(|cause| cause.place.name.function))
        .with("text", "Why", |row| (row.late != 0).then(|| row.sentence()))
        .with("slowest", "", |row| row.slowest.clone())
        .with("deadline_ns", "Late After (ns)", |row| row.deadline_ns);
    Table::new(columns, rows(runs, view)).with_text_last()
});

pub struct LoopRow<'run> {
    pub place: Place<'run>,
    pub thread: String,
    /// `None` for a chosen function or a range.
    pub driver: Option<Driver>,
    pub is_chosen: bool,
    pub first_start: u64,
    pub rounds: u64,
    pub period_ns: u64,
    pub usual_ns: u64,
    pub p99_ns: u64,
    pub max_ns: u64,
    pub total_ns: u64,
    pub deadline_ns: u64,
    pub late: u64,
    pub causes: Vec<Cause<'run>>,
    pub slowest: Vec<String>,
    pub series: &'run Series,
}

impl LoopRow<'_> {
    pub fn lateness(&self) -> String {
        let late = grouped(self.late);
        let rounds = counted(self.rounds, "round");
        let [deadline, max, usual] = [self.deadline_ns, self.max_ns, self.usual_ns].map(duration);
        format!("{late} of {rounds} took over {deadline} (usually {usual}, at worst {max})")
    }

    pub fn reason(&self, cause: &Cause) -> String {
        match cause.rounds.len() as u64 {
            _ if self.late == 1 => format!("it {}", cause.text),
            rounds if rounds >= self.late => format!("they {}", cause.text),
            rounds => format!("{rounds} of them {}", cause.text),
        }
    }

    pub fn sentence(&self) -> String {
        match Vec::from_iter(self.causes.iter().map(|cause| self.reason(cause))).join("; ").as_str() {
            "" => format!("{}, with no sampled cause", self.lateness()),
            reasons => format!("{}: {reasons}", self.lateness()),
        }
    }
}

/// Those with late rounds first, and then the busiest.
pub fn rows<'run>(runs: &'run [Summary], view: &View) -> Vec<LoopRow<'run>> {
    let mut rows = Vec::new();
    for summary in runs {
        let is_shown = |found: &Loop| {
            found.has_enough_rounds() && summary.definitions.threads.contains_key(&found.thread)
        };
        let loops = Vec::from_iter(summary.flow().loops.loops.iter().filter(|(_, found)| is_shown(found)));
        if !loops.is_empty() {
            let roles = Roles::of(summary);
            rows.extend(
                loops
                    .into_iter()
                    .map(|(of, found)| row(*of, found, roles.name_of(found.thread), summary, view)),
            );
        }
    }
    rows.sort_by_key(|row| (row.late == 0, Reverse(row.total_ns), row.first_start, row.place));
    rows
}

fn row<'run>(
    of: Repeated,
    found: &'run Loop,
    thread: &str,
    summary: &'run Summary,
    view: &View,
) -> LoopRow<'run> {
    let run = &summary.definitions;
    let (place, lengths) = match of {
        Repeated::Wait(_) => (function_with_loop(found, run), found.lengths.clone()),
        Repeated::Chosen(function) => {
            (Place::named(run.function_name(function)), timing_of(function, summary))
        }
        Repeated::Range(name) => (Place::named(run.text(name)), found.lengths.clone()),
    };
    let usual_ns = lengths.median() as u64;
    let period_ns = found.periods.median() as u64;
    let is_regular = found.periods.percentile(75) - found.periods.percentile(25) < period_ns / 10;
    let is_paced = found.driver == Driver::Clock
        || (found.driver == Driver::Outside && is_regular && usual_ns > period_ns / 20);
    let by_default = if is_paced {
        period_ns
    } else {
        usual_ns.saturating_mul(SLOW_FACTOR).max(usual_ns.saturating_add(LEAST_DELAY_NS))
    };
    let deadline_ns = view.deadline_ns.unwrap_or(by_default);
    let late_from_ns = deadline_ns.saturating_add(1);
    let (late, _) = lengths.tail(late_from_ns);
    let comparison = Comparison::new(found, lengths.timed, usual_ns, late_from_ns, run);
    let causes = comparison.causes();
    let slowest = match causes.first() {
        Some(cause) => describe_slowest(&cause.rounds, run),
        None => describe_slowest(&Vec::from_iter(&found.longest), run),
    };
    LoopRow {
        place,
        thread: thread.into(),
        driver: matches!(of, Repeated::Wait(_)).then_some(found.driver),
        is_chosen: matches!(of, Repeated::Chosen(_)),
        first_start: found.first_start,
        rounds: lengths.timed,
        period_ns,
        usual_ns,
        p99_ns: lengths.percentile(99),
        max_ns: lengths.max(),
        total_ns: lengths.total_ns(),
        deadline_ns,
        late: late.max(comparison.late().len() as u64),
        causes,
        slowest,
        series: &found.series,
    }
}

/// The deepest caller of the wait that most of the rounds' work is also under.
fn function_with_loop<'run>(found: &Loop, run: &'run Definitions) -> Place<'run> {
    let wait = run.path_to_meeting(found.stack, &View::default());
    let mut by_depth = Tally::default();
    for (doing, ns) in found.all.ranked().into_iter().take(MOST_STACKS_FOR_NAME) {
        let places = doing.spot.path(run).places;
        let shared = places.iter().zip(&wait.places).take_while(|(work, wait)| work.name == wait.name);
        by_depth.add(shared.count(), ns);
    }
    let mut shallower_ns = 0_u64;
    let depth = by_depth.iter().find(|(_, ns)| {
        shallower_ns = shallower_ns.saturating_add(*ns);
        shallower_ns > by_depth.total() / 5
    });
    depth.and_then(|(depth, _)| wait.own_places().get(depth.checked_sub(1)?).copied()).unwrap_or(wait.leaf())
}
