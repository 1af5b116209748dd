//! The page's functions. Those in `wall_sum` come first, in its order and with its figures.

use crate::runs::Runs;
use jtrace_report::account::{AllThreads, Life};
use jtrace_report::interner::Interner;
use jtrace_report::reports::wall::{self, UNEXPLAINED};
use jtrace_report::stacks::{Name, OUTER_FRAMES, Place};
use jtrace_report::text::printable;
use jtrace_report::times::Times;
use serde_json::{Value, json};

/// The module of the traced call that ends a stack on the page. Reports have no such frame.
pub const CALL: &str = "library call";

struct Row {
    source: String,
    all: Times,
    own: Times,
    /// What the time is, for a "part": a row of time that is in no function.
    meaning: Option<&'static str>,
}

pub struct Functions<'run> {
    names: Interner<Name<'run>>,
    /// The first names each have a row, at the same index.
    rows: Vec<Row>,
    /// As `wall_sum` does, the page tells the time that is in no function unless it is narrowed to some stacks.
    shows_parts: bool,
}

fn split(times: &Times) -> Value {
    json!({"cpu": times.cpu, "wait": times.wait(), "idle": times.idle()})
}

impl<'run> Functions<'run> {
    pub fn new(runs: &Runs<'run>) -> Self {
        let rows = wall::function_rows(runs.summaries, runs.view);
        let shows_parts = runs.view.focus.is_none() && !rows.is_empty();
        let mut functions = Self { names: Interner::default(), rows: Vec::new(), shows_parts };
        for row in rows {
            functions.add(
                row.place.name,
                Row { source: row.place.source(), all: row.all, own: row.own, meaning: None },
            );
        }
        if shows_parts {
            for part in wall::parts_in_no_function(&AllThreads::of(runs.summaries).life) {
                let row = Row {
                    source: String::new(),
                    all: part.times,
                    own: part.times,
                    meaning: Some(part.meaning),
                };
                functions.add(Place::named(part.name).name, row);
            }
        }
        functions
    }

    fn add(&mut self, name: Name<'run>, row: Row) {
        if self.index(name) == self.rows.len() {
            self.rows.push(row);
        }
    }

    pub fn index(&mut self, name: Name<'run>) -> usize {
        self.names.index(name)
    }

    /// Finds only a function with time in `wall_sum`.
    pub fn find(&self, name: Name<'run>) -> Option<usize> {
        self.names.find(&name).filter(|index| *index < self.rows.len())
    }

    /// Also finds one that only holds memory.
    pub fn find_any(&self, name: Name<'run>) -> Option<usize> {
        self.names.find(&name)
    }

    /// The time of one thread that is in no function.
    pub fn parts_of(&self, life: &Life) -> Vec<Value> {
        if !self.shows_parts {
            return Vec::new();
        }
        let describe = |part: wall::Part| {
            Some(json!({"fn": self.find(Place::named(part.name).name)?, "times": split(&part.times)}))
        };
        wall::parts_in_no_function(life).into_iter().filter_map(describe).collect()
    }

    pub fn describe(self, data: &mut Value) {
        let function = |(index, name): (usize, &Name)| {
            let row = self.rows.get(index);
            let meaning = row.and_then(|row| row.meaning);
            let kind = if meaning.is_some() {
                "part"
            } else if name.module == CALL {
                "call"
            } else if name.function == OUTER_FRAMES && name.module.is_empty() {
                "cut"
            } else {
                "code"
            };
            json!({
                "name": printable(name.function),
                "module": printable(name.module),
                "kind": kind,
                "meaning": meaning,
                "row": row.map(|row| json!({"source": printable(&row.source), "all": split(&row.all), "own": split(&row.own)})),
            })
        };
        data["functions"] = self.names.keys().iter().enumerate().map(function).collect();
        let unexplained = self.find(Place::named(UNEXPLAINED).name).filter(|_| self.shows_parts);
        data["unexplained"] = json!(super::index_or_none(unexplained));
    }
}
