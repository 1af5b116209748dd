//! A run's GPU side in the layouts that nvprof's users and their scripts know.

use crate::formats::{Format, inert};
use crate::render::render;
use crate::report::Report;
use crate::reports::cuda_traces::{self, ApiTraceRow, GpuTraceRow};
use crate::reports::timed::TimedRow;
use crate::reports::{cuda, nvtx};
use crate::summary::Summary;
use crate::tally::total;
use crate::text::{command_line, percent, printable};
use crate::view::View;
use std::cmp::Reverse;
use std::io::{self, Write};
use std::slice::from_ref;

/// Each unit's name, and its length in nanoseconds.
pub const UNITS: [(&str, f64); 4] = [("s", 1e9), ("ms", 1e6), MICROSECONDS, NANOSECONDS];
const MICROSECONDS: (&str, f64) = ("us", 1e3);
const NANOSECONDS: (&str, f64) = ("ns", 1.0);

#[derive(Clone, Default)]
pub struct Layout {
    pub summary: bool,
    pub gpu_trace: bool,
    pub api_trace: bool,
    pub csv: bool,
    /// One of [`UNITS`]. Without it, a table gives each time its own unit, and CSV uses microseconds.
    pub unit: Option<(&'static str, f64)>,
    /// jtrace's own reports, to print after nvprof's.
    pub extras: Vec<&'static Report>,
}

enum Value {
    Time(f64),
    Share(f64),
    Number(String),
    Text(String),
}
use Value::{Number, Share, Text, Time};

impl Value {
    /// What the row of units has above this value.
    fn unit(&self, time_unit: &'static str) -> &'static str {
        match self {
            Time(_) => time_unit,
            Share(_) => "%",
            Number(_) | Text(_) => "",
        }
    }
}

/// In the unit that suits it, with five digits unless that is nanoseconds.
fn time_with_unit(ns: f64) -> String {
    let (unit, size) = UNITS.into_iter().find(|(_, size)| ns >= *size).unwrap_or(NANOSECONDS);
    let value = ns / size;
    let decimals = if unit == "ns" { 0 } else { 4_usize.saturating_sub(value.log10() as usize) };
    format!("{value:.decimals$}{unit}")
}

/// nvprof abbreviates the ends of a copy.
fn short_copy(name: &str) -> String {
    let ends = name.strip_prefix("[CUDA memcpy ").and_then(|ends| ends.split_once("-to-"));
    ends.and_then(|(from, to)| Some(format!("[CUDA memcpy {}to{}]", from.get(..1)?, to.get(..1)?)))
        .unwrap_or(name.into())
}

const SUMMARY_HEADINGS: [&str; 8] = ["Type", "Time(%)", "Time", "Calls", "Avg", "Min", "Max", "Name"];
const GPU_TRACE_HEADINGS: [&str; 12] = [
    "Start",
    "Duration",
    "Grid Size",
    "Block Size",
    "Regs",
    "SSMem",
    "DSMem",
    "Size",
    "Device",
    "Context",
    "Stream",
    "Name",
];
const API_TRACE_HEADINGS: [&str; 3] = ["Start", "Duration", "Name"];

fn number(number: impl ToString) -> Value {
    Number(number.to_string())
}

fn summary_rows(kind: &str, rows: &[impl TimedRow], is_csv: bool) -> Vec<Vec<Value>> {
    let whole = total(rows.iter().map(|row| row.stats().total));
    let lines = rows.iter().enumerate().map(|(index, row)| {
        let label = if is_csv {
            kind.into()
        } else if index == 0 {
            format!("{kind}:")
        } else {
            String::new()
        };
        let stats = row.stats();
        vec![
            Text(label),
            Share(percent(stats.total, whole)),
            Time(stats.total as f64),
            number(stats.calls),
            Time(stats.mean),
            Time(stats.min as f64),
            Time(stats.max as f64),
            Text(short_copy(row.name())),
        ]
    });
    lines.collect()
}

fn gpu_trace_row(GpuTraceRow { work, name, .. }: GpuTraceRow) -> Vec<Value> {
    let sizes = |sizes: &[u32]| {
        if sizes.is_empty() { "-".into() } else { format!("({})", cuda_traces::spaced(sizes)) }
    };
    vec![
        Time(work.start as f64),
        Time(work.duration as f64),
        Text(sizes(&work.grid)),
        Text(sizes(&work.block)),
        number(work.registers),
        number(work.static_shared_bytes),
        number(work.dynamic_shared_bytes),
        number(work.bytes),
        number(work.device),
        number(work.context),
        number(work.stream),
        Text(short_copy(name)),
    ]
}

fn api_trace_row(ApiTraceRow { call, name, .. }: ApiTraceRow) -> Vec<Value> {
    vec![Time(call.start as f64), Time(call.duration as f64), Text(name.into())]
}

impl Layout {
    /// For [`Summary::for_reports`].
    pub fn traces(&self) -> Vec<&'static Report> {
        [(self.gpu_trace, &cuda_traces::GPU_TRACE), (self.api_trace, &cuda_traces::API_TRACE)]
            .into_iter()
            .filter_map(|(is_on, report)| is_on.then_some(report))
            .collect()
    }

    pub fn print(&self, run: &Summary, out: &mut dyn Write) -> io::Result<()> {
        let runs = from_ref(run);
        let view = &View::default();
        let first_process = run.definitions.processes.values().min_by_key(|process| process.id);
        let tag = format!("=={}==", first_process.map_or(0, |process| process.pid));
        writeln!(
            out,
            "{tag} Profiling application: {}",
            printable(&command_line(&run.definitions.run.command))
        )?;
        writeln!(out, "{tag} Profiling result:")?;
        if self.summary {
            self.print_summary(runs, out)?;
        }
        if self.gpu_trace {
            let rows = cuda_traces::gpu_rows(runs, view).into_iter().map(gpu_trace_row);
            self.table(&GPU_TRACE_HEADINGS, rows.collect(), out)?;
        }
        if self.api_trace {
            let rows = cuda_traces::api_rows(runs).into_iter().map(api_trace_row);
            self.table(&API_TRACE_HEADINGS, rows.collect(), out)?;
        }
        for report in &self.extras {
            writeln!(out)?;
            render(runs, &[report], view, if self.csv { Format::Csv } else { Format::Table }, out)?;
        }
        run.notes().iter().try_for_each(|note| writeln!(out, "{tag} Warning: {}", printable(note)))
    }

    fn print_summary(&self, runs: &[Summary], out: &mut dyn Write) -> io::Result<()> {
        let mut work = cuda::work_rows(runs, &View::default(), cuda::KERNELS);
        work.extend(cuda::work_rows(runs, &View::default(), cuda::MEMORY));
        work.sort_by_key(|row| (Reverse(row.stats.total), row.name));
        if work.is_empty() {
            writeln!(out, "No kernels were profiled.")?;
        }
        let mut rows = summary_rows("GPU activities", &work, self.csv);
        rows.extend(summary_rows("API calls", &cuda::api_rows(runs), self.csv));
        rows.extend(summary_rows("Range", &nvtx::rows(runs), self.csv));
        self.table(&SUMMARY_HEADINGS, rows, out)
    }

    /// The unit of all times, or `None` if each has its own.
    fn common_unit(&self) -> Option<(&'static str, f64)> {
        if self.csv { self.unit.or(Some(MICROSECONDS)) } else { self.unit }
    }

    fn shown(&self, value: &Value) -> String {
        match (value, self.common_unit()) {
            (Time(ns), Some((_, size))) => format!("{:.6}", ns / size),
            (Time(ns), None) => time_with_unit(*ns),
            (Share(share), Some(_)) => format!("{share:.6}"),
            (Share(share), None) => format!("{share:.2}%"),
            (Number(text), _) => text.clone(),
            (Text(text), _) if self.csv && text != "-" => inert(printable(text)),
            (Text(text), _) => printable(text),
        }
    }

    fn table(&self, headings: &[&str], rows: Vec<Vec<Value>>, out: &mut dyn Write) -> io::Result<()> {
        let Some(first) = rows.first() else { return Ok(()) };
        let mut lines = vec![Vec::from_iter(headings.iter().map(ToString::to_string))];
        if let Some((time_unit, _)) = self.common_unit() {
            lines.push(first.iter().map(|value| value.unit(time_unit).into()).collect());
        }
        for row in &rows {
            lines.push(row.iter().map(|value| self.shown(value)).collect());
        }
        if self.csv {
            let mut writer =
                csv::WriterBuilder::new().quote_style(csv::QuoteStyle::NonNumeric).from_writer(out);
            lines.iter().try_for_each(|line| writer.write_record(line))?;
            return writer.flush();
        }
        // The last column is the name, which is not padded.
        let widths: Vec<usize> = (0..headings.len() - 1)
            .map(|column| lines.iter().map(|line| line[column].len()).fold(7, usize::max))
            .collect();
        for line in &lines {
            let padded: Vec<String> = line
                .iter()
                .zip(widths.iter().chain([&0]))
                .map(|(cell, width)| format!("{cell:>width$}"))
                .collect();
            writeln!(out, " {}", padded.join("  ").trim_end())?;
        }
        Ok(())
    }
}
