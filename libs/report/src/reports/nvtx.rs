//! `nvtx_sum`: ranges and marks by name.

use super::calls::{Row, timing_table};
use crate::gpu::RangeSum;
use crate::table::Cell;
use crate::{Report, Summary};
use jtrace_trace::Style;
use std::cmp::Reverse;
use std::collections::BTreeMap;

pub const NVTX_SUM: Report = Report::new("nvtx_sum", "NVTX Range Summary", |runs, _| {
    let ranges = by_name(runs);
    let mut rows: Vec<_> = ranges
        .iter()
        .map(|((name, style), sum)| Row { name, module: style, timing: sum.timing.clone() })
        .collect();
    rows.sort_by_key(|row| Reverse((row.timing.total_ns(), row.timing.calls())));
    let extra =
        [("style", "Style"), ("cpu_ns", "CPU (ns)"), ("wait_ns", "Wait (ns)"), ("gpu_ns", "GPU (ns)")];
    let cells = |row: &Row| {
        let sum = &ranges[&(row.name.into(), row.module.into())];
        [row.module.into()].into_iter().chain([sum.cpu_ns, sum.wait_ns, sum.gpu_ns].map(Cell::from)).collect()
    };
    timing_table(&rows, &extra, cells)
        .with_heading("calls", "Instances")
        .with_heading("name", "Range")
        .with_text_last()
});

/// By `domain:name`, or the name alone in the default domain, and by style.
pub(crate) fn by_name(runs: &[Summary]) -> BTreeMap<(String, String), RangeSum> {
    let mut merged = BTreeMap::<_, RangeSum>::new();
    for Summary { definitions: run, gpu, .. } in runs {
        for (range, sum) in gpu.ranges.iter().filter(|(_, sum)| sum.timing.calls() != 0) {
            let domain =
                if range.domain == 0 { String::new() } else { format!("{}:", run.text(range.domain)) };
            let name = Some(run.text(range.name)).filter(|name| !name.is_empty()).unwrap_or("(unnamed)");
            let all = merged
                .entry((domain + name, format!("{:?}", Style::try_from(range.style).unwrap_or_default())))
                .or_default();
            all.timing.merge(&sum.timing);
            for (total, added) in [
                (&mut all.cpu_ns, sum.cpu_ns),
                (&mut all.wait_ns, sum.wait_ns),
                (&mut all.gpu_ns, sum.gpu_ns),
            ] {
                *total = total.saturating_add(added);
            }
        }
    }
    merged
}
