//! Made-up runs, and their reports as JSON.

#![allow(dead_code)] // Each test file uses a part.

use jtrace_report::{Definitions, Filter, Format, REPORTS, Selection, Summary, View, render};
use jtrace_trace::*;
use serde_json::Value;

pub const MS: u64 = 1_000_000;

/// A run of one process, whose first thread has the id 1.
pub struct MadeUp {
    pub events: Vec<Event>,
    last_id: u32,
}

impl MadeUp {
    pub fn new(sampler: &str) -> Self {
        let command = vec!["app".to_string()];
        let events = vec![
            Run { command: command.clone(), sampler: sampler.into(), frequency_hz: 1000, ..Run::default() }
                .into(),
            Process { id: 1, pid: 100, command, ..Process::default() }.into(),
            Thread { id: 1, process: 1, tid: 100, start: 0 }.into(),
        ];
        Self { events, last_id: 0 }
    }

    pub fn add(&mut self, event: impl Into<Event>) {
        self.events.push(event.into());
    }

    fn next_id(&mut self) -> u32 {
        self.last_id += 1;
        self.last_id
    }

    /// A name in brackets is a made-up frame, with no module and no source.
    pub fn stack(&mut self, caller: u32, function: &str) -> u32 {
        let id = self.next_id();
        let (module, file) = if function.starts_with('(') { ("", "") } else { ("/bin/app", "app.c") };
        let frame = Frame { function: function.into(), file: file.into(), ..Frame::default() };
        self.add(Location {
            id,
            module: module.into(),
            address: id.into(),
            frames: vec![frame],
            ..Location::default()
        });
        self.add(Stack { id, caller, location: id, cut: false });
        id
    }

    pub fn function(&mut self, name: &str) -> u32 {
        let id = self.next_id();
        self.add(Function { id, name: name.into(), ..Function::default() });
        id
    }

    pub fn text(&mut self, text: &str) -> u32 {
        let id = self.next_id();
        self.add(Text::new(id, text));
        id
    }

    /// A sample of the first thread for each millisecond, which is CPU time.
    pub fn compute(&mut self, ms: std::ops::Range<u64>, like: Sample) {
        ms.for_each(|start| {
            self.add(Sample { thread: 1, time: (start + 1) * MS, cpu_ns: MS, ..like.clone() })
        });
    }

    pub fn end(mut self, duration_ns: u64, cpu_ns: u64, account: Option<Account>) -> Vec<Event> {
        self.add(ThreadEnd {
            thread: 1,
            time: duration_ns,
            cpu_ns,
            name: "app".into(),
            account,
            start_function: 0,
            is_helper: false,
        });
        self.add(RunEnd { duration_ns, recorded_ns: duration_ns, exit_code: Some(0), ..RunEnd::default() });
        self.events
    }
}

pub fn at(stack: u32) -> Sample {
    Sample { stack, ..Sample::default() }
}

pub fn summary(events: &[Event]) -> Summary {
    let mut summary = Summary::default();
    events.iter().for_each(|event| summary.accept(event));
    summary
}

pub fn filtered(events: &[Event], selection: &Selection) -> Summary {
    let mut definitions = Definitions::default();
    events.iter().for_each(|event| definitions.accept(event));
    let mut summary = Summary::default();
    let mut filter = Filter::new(selection, &definitions, &mut summary);
    events.iter().for_each(|event| filter.accept(event));
    summary
}

/// The events of a file that `--max-size` began at the very end of the run.
pub fn replayed(summary: &Summary) -> Vec<Event> {
    let mut events = Vec::new();
    summary.replay(&mut events);
    events.extend(summary.definitions.end.clone().map(Event::from));
    events
}

pub fn first_screen(summary: &Summary) -> String {
    let mut out = Vec::new();
    render(std::slice::from_ref(summary), &[], &View::default(), Format::Table, &mut out).unwrap();
    String::from_utf8(out).unwrap()
}

/// Every report.
pub fn reports(summary: &Summary) -> Value {
    let mut out = Vec::new();
    render(std::slice::from_ref(summary), REPORTS, &View::default(), Format::Json, &mut out).unwrap();
    serde_json::from_slice(&out).unwrap()
}

pub fn column(rows: &Value, key: &str) -> Value {
    rows.as_array().unwrap().iter().map(|row| row[key].clone()).collect()
}

#[track_caller]
pub fn row<'rows>(rows: &'rows Value, key: &str, value: &str) -> &'rows Value {
    let found = rows.as_array().unwrap().iter().find(|row| row[key] == value);
    found.unwrap_or_else(|| panic!("no {key} is {value} in {rows:#}"))
}

#[track_caller]
pub fn assert_says(text: &str, words: &str) {
    // The first screen breaks its lines.
    let on_one_line = Vec::from_iter(text.split_whitespace()).join(" ");
    assert!(text.contains(words) || on_one_line.contains(words), "{words:?} is not in:\n{text}");
}
