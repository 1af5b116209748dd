//! Python frames, on the interpreter that `JTRACE_TEST_PYTHON` names. `scripts/test-python` tries every version.

mod attached;
mod findings;
mod frames;
mod hosts;
mod memory;
mod safety;

use crate::support::*;
use jtrace_report::{Definitions, View};
use jtrace_trace::{Event, Sink};
use serde_json::Value;

fn interpreter() -> String {
    std::env::var("JTRACE_TEST_PYTHON").unwrap_or("/usr/bin/python3".into())
}

fn copy_script(sandbox: &Sandbox, script: &str) {
    std::fs::copy(sources().join("host_only/python").join(script), sandbox.path(script)).unwrap();
}

/// The first of `arguments` is a script in this folder.
fn trace(sandbox: &Sandbox, options: &[&str], arguments: &[&str]) -> Reports {
    copy_script(sandbox, arguments[0]);
    sandbox.trace(options, &[&["env", "LC_ALL=C.UTF-8", &interpreter()], arguments].concat())
}

/// What the interpreter prints for an expression, with `sys` and `sysconfig` imported.
fn ask(sandbox: &Sandbox, expression: &str) -> String {
    let script = format!("import sys, sysconfig; print({expression})");
    sandbox.command(interpreter()).args(["-c", &script]).outcome().success().stdout.trim().into()
}

/// The `file:line` of the line of a script that ends with this comment.
fn line_marked(sandbox: &Sandbox, script: &str, comment: &str) -> String {
    let index =
        sandbox.read(script).lines().position(|line| line.ends_with(&format!("# {comment}"))).unwrap();
    format!("{script}:{}", index + 1)
}

/// The paths of `call_tree`, each with `>` between its functions.
fn paths(sandbox: &Sandbox, options: &[&str]) -> Vec<String> {
    let reports = sandbox.reports(&[&["--report", "call_tree"], options].concat());
    let join = |row: &Value| {
        Vec::from_iter(row["path"].as_array().unwrap().iter().filter_map(Value::as_str)).join(" > ")
    };
    reports.rows("call_tree").iter().map(join).collect()
}

#[track_caller]
fn assert_has_path(sandbox: &Sandbox, part: &str) {
    let paths = paths(sandbox, &[]);
    assert!(paths.iter().any(|path| path.contains(part)), "no {part:?} in {paths:#?}");
}

#[derive(Debug, PartialEq)]
struct PythonFrame {
    function: String,
    file: String,
    line: u32,
}

/// A list of what `stack_from` in `constructs.py` returns.
fn parse_stacks(json: Value) -> Vec<Vec<PythonFrame>> {
    let stacks: Vec<Vec<(String, String, u32)>> = serde_json::from_value(json).unwrap();
    let frame = |(function, file, line)| PythonFrame { function, file, line };
    stacks.into_iter().map(|stack| stack.into_iter().map(frame).collect()).collect()
}

struct SavedRun {
    events: Vec<Event>,
    names: Definitions,
}

impl SavedRun {
    fn read(sandbox: &Sandbox) -> Self {
        let events = sandbox.events();
        let mut names = Definitions::default();
        for event in &events {
            names.accept(event);
        }
        Self { events, names }
    }

    /// Innermost first.
    fn python_frames(&self, stack: u32) -> Vec<PythonFrame> {
        let places = self.names.path(stack, 0, &View::ALL_FRAMES).places;
        let frames = places.iter().rev().filter(|place| place.origin.is_python());
        frames
            .map(|place| PythonFrame {
                // A label has its file after an `@` if another function has the same name.
                function: place.name.function.split('@').next().unwrap().into(),
                file: place.file.into(),
                line: place.line,
            })
            .collect()
    }
}
