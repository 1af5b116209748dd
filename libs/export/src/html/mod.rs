//! One HTML file that needs no server and no network. The page's own files are in `page/`.

mod overview;
mod profile;
mod timeline;

use crate::Runs;
use crate::thinning::Thinning;
use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::{Compression, write::GzEncoder};
use jtrace_report::text::{file_name, printable};
use jtrace_report::{Format, render};
use jtrace_trace::Event;
use serde_json::json;
use std::io::{BufWriter, Write};

/// Keeps the page small enough to mail, and its timeline smooth.
pub const MAX_SPANS: u64 = 200_000;

/// ES modules, each after those that it imports.
const SCRIPTS: [&str; 12] = [
    include_str!("../../page/dom.js"),
    include_str!("../../page/model.js"),
    include_str!("../../page/state.js"),
    include_str!("../../page/profile.js"),
    include_str!("../../page/overview.js"),
    include_str!("../../page/flame.js"),
    include_str!("../../page/tree.js"),
    include_str!("../../page/tables.js"),
    include_str!("../../page/tracks.js"),
    include_str!("../../page/painter.js"),
    include_str!("../../page/timeline.js"),
    include_str!("../../page/main.js"),
];

/// The modules become one, which needs no imports.
fn script() -> String {
    let without_imports = |mut module: &'static str| {
        while let Some((_, rest)) = module.split_once("\nimport ") {
            module = rest.split_once(';').map_or("", |(_, after)| after);
        }
        module
    };
    SCRIPTS.map(without_imports).concat()
}

fn escaped(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;")
}

/// Packed and in base64, so that no name can be read as markup.
fn packed(data: &serde_json::Value) -> anyhow::Result<String> {
    let mut packer = GzEncoder::new(Vec::new(), Compression::new(4));
    let mut buffered = BufWriter::new(&mut packer);
    serde_json::to_writer(&mut buffered, data)?;
    buffered.into_inner().map_err(|error| error.into_error())?;
    Ok(BASE64_STANDARD.encode(packer.finish()?))
}

/// Returns a sentence for the user on each thing that the page leaves out.
pub fn write(runs: &Runs, mut thinning: Thinning, out: &mut dyn Write) -> anyhow::Result<Vec<String>> {
    let mut profile = profile::Profile::new();
    let mut timeline = timeline::Timeline::default();
    for source in runs.sources() {
        timeline.begin_run(&source);
        profile.begin_run(&source);
        source.replay(|event| {
            match event {
                Event::Sample(sample) => {
                    timeline.add_sample(&source, sample);
                    profile.add(&source, timeline.thread(&source, sample.thread), sample);
                }
                _ => timeline.add(&source, event, &mut thinning, &mut profile),
            }
            Ok(())
        })?;
    }
    let on_stacks = profile.statement();
    let mut data = overview::describe(runs, on_stacks.as_deref());
    data["thinning"] = json!(thinning.statement());
    profile.describe(&mut data);
    timeline.describe(&mut data);

    let program = runs.summaries.first().and_then(|run| run.definitions.run.command.first());
    let mut first_screen = Vec::new();
    render(runs.summaries, &[], runs.view, Format::Table, &mut first_screen)?;
    // Splitting the template first keeps a name from being taken for one of its marks.
    for (index, part) in include_str!("../../page/index.html").split("@@").enumerate() {
        let filled = match part {
            _ if index % 2 == 0 => part.into(),
            "title" => escaped(&printable(program.map_or("run", |path| file_name(path)))),
            "style" => include_str!("../../page/style.css").into(),
            "first_screen" => escaped(&String::from_utf8_lossy(&first_screen)),
            "data" => packed(&data)?,
            "script" => script(),
            _ => unreachable!("the template has no other mark"),
        };
        out.write_all(filled.as_bytes())?;
    }
    Ok(thinning.statement().into_iter().chain(on_stacks).collect())
}

/// Each column as one text of numbers between commas, which takes far less memory than a list of values.
fn columns<const WIDTH: usize>(names: [&str; WIDTH], rows: &[[u64; WIDTH]]) -> serde_json::Value {
    let column = |index: usize| {
        let mut text = String::from_iter(rows.iter().map(|row| format!("{},", row[index])));
        text.pop();
        text
    };
    names.into_iter().enumerate().map(|(index, name)| (name, column(index))).collect()
}
