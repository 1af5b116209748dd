//! What the live view shows of one moment. It owns its text, so that it can be kept while the view is paused.

use super::sheet::Width::{Figure, Text};
use super::sheet::{Cell, Column, Detail, Row, Sheet, Width};
use jtrace_report::reports::unfinished::{self, UnfinishedRow};
use jtrace_report::reports::{findings, locks, loops, run_info, threads, wall};
use jtrace_report::stacks::{Name, Place};
use jtrace_report::tally::{Tally, total};
use jtrace_report::text::{counted, duration, percent, printable, program_name};
use jtrace_report::{Summary, View, profile};
use jtrace_trace::Standing;
use rustc_hash::{FxHashMap, FxHashSet};
use std::cmp::Reverse;
use std::slice::from_ref;

const MOST_ROWS: usize = 500;
const CALLER_LEVELS: usize = 4;
const MOST_CALLER_CHAINS: usize = 30;
/// A thread that has been in a wait for less than this is just passing through it.
const LEAST_OPEN_NS: u64 = 20_000_000;

const fn column(heading: &'static str, width: Width) -> Column {
    Column { heading, width }
}

const THREADS: &[Column] = &[
    column("Threads", Text(3)),
    column("tid", Figure(7)),
    column("CPU", Figure(5)),
    column("wait", Figure(5)),
    column("queued", Figure(7)),
    column("now", Text(8)),
];
const FUNCTIONS: &[Column] = &[
    column("Functions", Text(5)),
    column("CPU", Figure(5)),
    column("wait", Figure(5)),
    column("idle", Figure(6)),
    column("mostly called from", Text(4)),
];
const LOCKS: &[Column] = &[
    column("Locks", Text(3)),
    column("wait", Figure(5)),
    column("longest", Figure(8)),
    column("waiter", Text(3)),
    column("holder", Text(3)),
];
const LOOPS: &[Column] = &[
    column("Loops", Text(3)),
    column("rounds", Figure(7)),
    column("usual", Figure(8)),
    column("worst", Figure(8)),
    column("late", Figure(5)),
    column("why", Text(3)),
];
const FINDINGS: &[Column] = &[column("What to fix", Text(1))];

pub struct Picture {
    pub heading: String,
    pub sheets: [Sheet; SHEET_COUNT],
    pub notes: Vec<String>,
    pub is_last: bool,
}

pub const SHEET_COUNT: usize = 5;
/// The sheet that is chosen at first, where Enter shows callers.
pub const FUNCTIONS_SHEET: usize = 1;

fn sheet(columns: &'static [Column], rows: impl Iterator<Item = Row>) -> Sheet {
    Sheet { columns, rows: rows.take(MOST_ROWS).collect(), row_height: 1 }
}

impl Picture {
    pub fn of(summary: &Summary, standings: &FxHashMap<u32, Standing>, view: &View, is_last: bool) -> Self {
        let thread_rows = threads::rows(from_ref(summary));
        let cpu_ns = total(thread_rows.iter().map(|row| row.life.cpu_ns));
        let run = &summary.definitions;
        let program = program_name(&run.run.command).unwrap_or("");
        let state = match &run.end {
            None if is_last => "its recording has stopped".into(),
            Some(end) if !end.is_left_running => run_info::status(summary),
            _ if standings.is_empty() => "still running".into(),
            _ => counted(standings.len() as u64, "thread"),
        };
        let shown_ns = summary.recorded_ns();
        let heading = format!(
            "{program}: {state}, CPU {:.0}% in the last {} of {}",
            percent(cpu_ns, shown_ns),
            duration(shown_ns),
            duration(summary.duration_ns())
        );
        let sheets = [
            thread_sheet(thread_rows, summary, standings, view),
            function_sheet(summary, cpu_ns, view),
            lock_sheet(summary, view),
            loop_sheet(summary, view),
            finding_sheet(summary, view),
        ];
        let notes = summary.notes().iter().map(|note| printable(note)).collect();
        Self { heading: printable(&heading), sheets, notes, is_last }
    }
}

fn thread_sheet(
    mut rows: Vec<threads::ThreadRow>,
    summary: &Summary,
    standings: &FxHashMap<u32, Standing>,
    view: &View,
) -> Sheet {
    let open_calls = unfinished::rows(from_ref(summary), view);
    let open_calls: FxHashMap<u32, &UnfinishedRow> =
        open_calls.iter().map(|call| (call.thread.id, call)).collect();
    let is_stuck =
        |id| open_calls.get(&id).is_some_and(|call| call.lock.is_some() && call.open_ns >= LEAST_OPEN_NS);
    // CPU time counts in steps of 2%, so that small changes do not reorder the rows.
    rows.sort_by_key(|row| {
        Reverse((is_stuck(row.thread.id), row.life.cpu_ns * 50 / summary.recorded_ns().max(1)))
    });
    let has_ended = |row: &threads::ThreadRow| {
        !summary.is_left_running() || row.start_ns.saturating_add(row.life.total_ns) < summary.duration_ns()
    };
    let row = |row: &threads::ThreadRow| {
        let standing = standings.get(&row.thread.id);
        let call = open_calls.get(&row.thread.id);
        let since = standing.and_then(|standing| standing.open_wait).map(|wait| wait.since);
        let open_ns = |call: &UnfinishedRow| {
            since.map_or(call.open_ns, |since| summary.duration_ns().saturating_sub(since))
        };
        let now = match call {
            Some(call) => {
                let what = call.lock.map_or(call.name.into(), |lock| format!("lock {lock}"));
                format!("{} {what} in {}", duration(open_ns(call)), call.stack[0].name.function)
            }
            None if standing.is_none() && has_ended(row) => "ended".into(),
            None => "active".into(),
        };
        let stack = |call: &&UnfinishedRow| {
            let mut lines = vec![format!("{} in {}", duration(open_ns(call)), call.describe_call())];
            lines.extend(call.stack.iter().map(Place::describe));
            if call.is_uncertain {
                lines.push("(these callers are partly a guess, or more are missing)".into());
            }
            lines
        };
        let share = |ns| Cell::share(ns, summary.recorded_ns());
        let cells = vec![
            Cell::text(row.thread.name),
            Cell::number(row.thread.tid.unwrap_or(0).into()),
            share(row.life.cpu_ns),
            share(row.life.sampled.wait()),
            share(row.life.account_or_zero().queued_ns),
            Cell::text(now),
        ];
        let lines = call.map_or(vec!["It is not blocked now.".into()], stack);
        Row { cells, detail: Some(Detail::new(&format!("Thread {}", row.thread.describe()), lines)) }
    };
    sheet(THREADS, rows.iter().map(row))
}

/// For each function with time of its own: the ways that led to it, innermost caller first.
fn caller_chains<'run>(
    summary: &'run Summary,
    view: &View,
) -> FxHashMap<Name<'run>, Tally<[&'run str; CALLER_LEVELS]>> {
    let mut chains = FxHashMap::<_, Tally<_>>::default();
    for slice in profile::slices(from_ref(summary), view) {
        let mut callers = slice.path.own_places().iter().rev().skip(1).map(|place| place.name.function);
        let chain = std::array::from_fn(|_| callers.next().unwrap_or_default());
        chains.entry(slice.path.leaf().name).or_default().add(chain, slice.times.total());
    }
    chains
}

fn function_sheet(summary: &Summary, cpu_ns: u64, view: &View) -> Sheet {
    let share = |ns| Cell::share(ns, summary.recorded_ns());
    let mut rows = wall::function_rows(from_ref(summary), view);
    rows.retain(|row| row.own.total() != 0);
    // Many threads' waits would otherwise hide what uses the processor.
    let one_thread_ns = summary.recorded_ns();
    rows.sort_by_key(|row| Reverse((row.own.cpu + row.own.wait().min(one_thread_ns) / 4, row.own.idle())));
    let chains = caller_chains(summary, view);
    let row = |row: &wall::WallRow| {
        let ways = chains.get(&row.place.name).map(Tally::ranked).unwrap_or_default();
        let lines = ways.into_iter().take(MOST_CALLER_CHAINS).map(|(chain, ns)| {
            let names = Vec::from_iter(chain.into_iter().filter(|name| !name.is_empty()));
            let way = if names.is_empty() { "(no caller)".into() } else { names.join(" < ") };
            format!("{:3.0}%  {way}", percent(ns, row.own.total()))
        });
        let cells = vec![
            Cell::text(row.place.name.function),
            share(row.own.cpu),
            share(row.own.wait()),
            share(row.own.idle()),
            Cell::text(row.caller.map_or("", |caller| caller.function)),
        ];
        Row { cells, detail: Some(Detail::new(&format!("Callers of {}", row.place.describe()), lines)) }
    };
    let mut sheet = sheet(FUNCTIONS, rows.iter().map(row));
    let rest_ns = cpu_ns.saturating_sub(total(rows.iter().map(|row| row.own.cpu)));
    if rest_ns > (cpu_ns / 10).max(one_thread_ns / 50) {
        let why = if summary.definitions.run.sampler == "proc" {
            "(not sampled)"
        } else {
            "(system calls, or not sampled)"
        };
        let cells = vec![Cell::text(why), share(rest_ns), share(0), share(0), Cell::text("")];
        let place = rows.iter().take(MOST_ROWS).take_while(|row| row.own.cpu > rest_ns).count();
        sheet.rows.insert(place, Row { cells, detail: None });
    }
    sheet
}

fn lock_sheet(summary: &Summary, view: &View) -> Sheet {
    let row = |row: locks::LockRow| {
        let holder = if row.has_holder { row.holder.name.function } else { "(not known)" };
        let cells = vec![
            Cell::text(row.lock),
            Cell::share(row.total_ns, summary.recorded_ns()),
            Cell::time(row.max_ns),
            Cell::text(row.waiter.name.function),
            Cell::text(holder),
        ];
        Row { cells, detail: None }
    };
    sheet(LOCKS, locks::rows(from_ref(summary), view).into_iter().map(row))
}

fn loop_sheet(summary: &Summary, view: &View) -> Sheet {
    let row = |row: loops::LoopRow| {
        let cause =
            row.causes.first().filter(|_| row.late != 0).map_or("", |cause| cause.place.name.function);
        let cells = vec![
            Cell::text(row.place.name.function),
            Cell::number(row.rounds),
            Cell::time(row.usual_ns),
            Cell::time(row.max_ns),
            Cell::number(row.late),
            Cell::text(cause),
        ];
        Row { cells, detail: None }
    };
    // The threads of a pool each have the same loop, and the one with the most to tell comes first.
    let mut seen = FxHashSet::default();
    let rows = loops::rows(from_ref(summary), view).into_iter().filter(|row| seen.insert(row.place));
    sheet(LOOPS, rows.map(row))
}

fn finding_sheet(summary: &Summary, view: &View) -> Sheet {
    let row = |finding: findings::Finding| {
        let text = finding.lines.join(", ");
        let detail = Detail::new(
            &format!("To fix in {}", finding.place.describe()),
            [format!("{text}."), finding.advice],
        );
        Row { cells: vec![Cell::text(text)], detail: Some(detail) }
    };
    Sheet { row_height: 2, ..sheet(FINDINGS, findings::rows(from_ref(summary), view).into_iter().map(row)) }
}
