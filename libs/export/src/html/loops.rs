//! The rows of `loop_sum`, each with its rounds for a chart.

use super::{Indexes, column, index_or_none};
use crate::runs::Source;
use jtrace_report::flow::series::TimedRound;
use jtrace_report::reports::causes::Cause;
use jtrace_report::reports::loops::{self, LoopRow};
use jtrace_report::text::printable;
use serde_json::{Value, json};
use std::cmp::Reverse;
use std::slice::from_ref;

/// The table has the others.
const MAX_CHARTS: usize = 50;

pub fn describe<'run>(sources: &[Source<'run>], indexes: &mut Indexes<'run>) -> Value {
    let mut rows = Vec::new();
    for source in sources {
        rows.extend(loops::rows(from_ref(source.summary), source.view).into_iter().map(|row| (source, row)));
    }
    rows.retain(|(_, row)| !row.series.rounds.is_empty());
    rows.sort_by_key(|(_, row)| (row.late == 0, Reverse(row.total_ns)));
    let charts =
        Vec::from_iter(rows.iter().take(MAX_CHARTS).map(|(source, row)| chart(source, row, indexes)));
    json!({"charts": charts, "count": rows.len()})
}

fn chart<'run>(source: &Source<'run>, row: &LoopRow<'run>, indexes: &mut Indexes<'run>) -> Value {
    let rounds = &row.series.rounds;
    let tracks = Vec::from_iter(rounds.iter().map(|round| indexes.tracks.find_thread(source, round.thread)));
    let cause_of = |round: &TimedRound| {
        let explains = |cause: &Cause| {
            cause.rounds.iter().any(|late| late.thread == round.thread && late.start == round.start)
        };
        index_or_none(row.causes.iter().position(explains))
    };
    let cause = |cause: &Cause<'run>| {
        json!({
            "name": printable(cause.place.name.function),
            "fn": index_or_none(indexes.functions.find(cause.place.name)),
            "text": printable(&cause.text),
            "rounds": cause.rounds.len(),
        })
    };
    json!({
        "name": printable(row.place.name.function),
        "thread": printable(&row.thread),
        "rank": source.names.run.rank,
        "count": row.rounds,
        "charted": row.series.count(),
        "stride": row.series.stride(),
        "usualNs": row.usual_ns,
        "deadlineNs": row.deadline_ns,
        "late": row.late,
        "summary": printable(&if row.late == 0 { row.lateness() } else { row.sentence() }),
        "causes": Vec::from_iter(row.causes.iter().map(cause)),
        "rounds": {
            "track": column(&tracks, |track| index_or_none(*track)),
            "start": column(rounds, |round| source.time(round.start)),
            "end": column(rounds, |round| source.time(round.end)),
            "length": column(rounds, |round| round.length_ns),
            "cause": column(rounds, cause_of),
        },
    })
}
