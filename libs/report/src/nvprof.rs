//! A run's GPU side in the layouts that nvprof's users and their scripts know.

use crate::reports::calls::Row;
use crate::reports::{cuda, cuda_traces, nvtx};
use crate::text::{command_line, percent, printable};
use crate::{Format, Report, Summary, View};
use std::io::{self, Write};
use std::slice::from_ref;

pub const UNITS: [(&str, f64); 4] = [("s", 1e9), ("ms", 1e6), ("us", 1e3), ("ns", 1.0)];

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

/// nvprof abbreviates the ends of a copy.
fn short_copy(name: &str) -> String {
    let ends = name.strip_prefix("[CUDA memcpy ").and_then(|ends| ends.split_once("-to-"));
    ends.and_then(|(from, to)| Some(format!("[CUDA memcpy {}to{}]", from.get(..1)?, to.get(..1)?)))
        .unwrap_or(name.into())
}

fn summary_rows(kind: &str, rows: &[Row], is_csv: bool) -> Vec<Vec<Value>> {
    let whole = rows.iter().fold(0, |sum, row| row.timing.total_ns().saturating_add(sum));
    let cells = |(index, Row { name, timing, .. }): (usize, &Row)| {
        let label = if is_csv {
            kind.into()
        } else if index == 0 {
            format!("{kind}:")
        } else {
            String::new()
        };
        let total = [
            Text(label),
            Share(percent(timing.total_ns(), whole)),
            Time(timing.total_ns() as f64),
            Number(timing.calls().to_string()),
        ];
        total
            .into_iter()
            .chain([timing.mean(), timing.min() as f64, timing.max() as f64].map(Time))
            .chain([Text(short_copy(name))])
            .collect()
    };
    rows.iter().enumerate().map(cells).collect()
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
        let (names, view, runs) = (&run.definitions, View::default(), from_ref(run));
        let tag = format!(
            "=={}==",
            names.processes.values().min_by_key(|process| process.id).map_or(0, |process| process.pid)
        );
        writeln!(
            out,
            "{tag} Profiling application: {}\n{tag} Profiling result:",
            printable(&command_line(&names.run.command))
        )?;
        if self.summary {
            let mut work = cuda::work(runs, &view, cuda::KERNELS);
            work.extend(cuda::work(runs, &view, cuda::MEMORY));
            let ranges = nvtx::by_name(runs);
            let ranges: Vec<_> = ranges
                .iter()
                .map(|((name, _), sum)| Row { name, module: "", timing: sum.timing.clone() })
                .collect();
            if work.is_empty() {
                writeln!(out, "No kernels were profiled.")?;
            }
            let parts = [
                ("GPU activities", cuda::timing_rows(&work)),
                ("API calls", cuda::api_calls(runs)),
                ("Range", ranges),
            ];
            let rows = parts.iter().flat_map(|(kind, rows)| summary_rows(kind, rows, self.csv)).collect();
            self.table(&["Type", "Time(%)", "Time", "Calls", "Avg", "Min", "Max", "Name"], rows, out)?;
        }
        if self.gpu_trace {
            let cells = |work: &jtrace_trace::GpuWork| {
                let sizes = |sizes: &[u32]| {
                    Text(if sizes.is_empty() {
                        "-".into()
                    } else {
                        format!("({})", sizes.iter().map(u32::to_string).collect::<Vec<_>>().join(" "))
                    })
                };
                let numbers = [
                    work.registers.into(),
                    work.static_shared_bytes.into(),
                    work.dynamic_shared_bytes.into(),
                    work.bytes,
                    work.device.into(),
                    work.context.into(),
                    work.stream.into(),
                ];
                let start = [
                    Time(work.start as f64),
                    Time(work.duration as f64),
                    sizes(&work.grid),
                    sizes(&work.block),
                ];
                start
                    .into_iter()
                    .chain(numbers.map(|number: u64| Number(number.to_string())))
                    .chain([Text(short_copy(names.text(work.fullest_name())))])
                    .collect()
            };
            let headings = [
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
            self.table(&headings, cuda_traces::trace(run).into_iter().map(cells).collect(), out)?;
        }
        if self.api_trace {
            let mut calls: Vec<_> = run.gpu.api_trace.iter().flatten().map(|(_, call)| call).collect();
            calls.sort_by_key(|call| call.start);
            let cells = |call: &jtrace_trace::Call| {
                vec![
                    Time(call.start as f64),
                    Time(call.duration as f64),
                    Text(names.function_name(call.function).into()),
                ]
            };
            self.table(&["Start", "Duration", "Name"], calls.into_iter().map(cells).collect(), out)?;
        }
        for report in &self.extras {
            writeln!(out)?;
            crate::render(runs, &[report], &view, if self.csv { Format::Csv } else { Format::Table }, out)?;
        }
        names.notes.iter().try_for_each(|note| writeln!(out, "{tag} Warning: {}", printable(note)))
    }

    fn shown(&self, value: &Value) -> String {
        match (value, self.unit.or(self.csv.then_some(UNITS[2]))) {
            (Time(ns), Some((_, size))) => format!("{:.6}", ns / size),
            (Time(ns), None) => {
                let (unit, size) = UNITS.into_iter().find(|(_, size)| ns >= size).unwrap_or(UNITS[3]);
                format!(
                    "{:.*}{unit}",
                    if unit == "ns" { 0 } else { 4_usize.saturating_sub((ns / size).log10() as usize) },
                    ns / size
                )
            }
            (Share(share), Some(_)) => format!("{share:.6}"),
            (Share(share), None) => format!("{share:.2}%"),
            (Number(text), _) => text.clone(),
            (Text(text), _) if self.csv && text != "-" => crate::render::inert(printable(text)),
            (Text(text), _) => printable(text),
        }
    }

    fn table(&self, headings: &[&str], rows: Vec<Vec<Value>>, out: &mut dyn Write) -> io::Result<()> {
        let Some(first) = rows.first() else { return Ok(()) };
        let units = self.unit.or(self.csv.then_some(UNITS[2])).map(|(unit, _)| {
            first
                .iter()
                .map(|value| {
                    if let Time(_) = value {
                        unit
                    } else if let Share(_) = value {
                        "%"
                    } else {
                        ""
                    }
                    .to_string()
                })
                .collect()
        });
        let cells = rows.iter().map(|row| row.iter().map(|value| self.shown(value)).collect());
        let lines: Vec<Vec<String>> = [headings.iter().map(ToString::to_string).collect()]
            .into_iter()
            .chain(units)
            .chain(cells)
            .collect();
        if self.csv {
            let mut writer =
                csv::WriterBuilder::new().quote_style(csv::QuoteStyle::NonNumeric).from_writer(out);
            lines.iter().try_for_each(|line| writer.write_record(line))?;
            return writer.flush();
        }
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
