//! One HTML file that needs no server and no network. The page's own files are in `page/`.

mod findings;
mod functions;
mod loops;
mod memory;
mod overview;
mod profile;
mod spans;
mod tables;
mod tracks;
mod waits;

use crate::runs::Source;
use crate::thinning::Thinning;
use crate::{Origin, Runs};
use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::{Compression, write::GzEncoder};
use jtrace_report::interner::Interner;
use jtrace_report::text::{file_name, printable};
use jtrace_report::{Format, render};
use jtrace_trace::Event;
use serde_json::{Value, json};
use std::borrow::Cow;
use std::fmt::Display;
use std::io::{BufWriter, Write};

/// Keeps the page small enough to mail, and its timeline smooth.
pub const MAX_SPANS: u64 = 200_000;
/// In a column of indexes, it stands for no index.
const NONE: i64 = -1;

/// Later rules win.
const STYLES: &[&str] = &[
    include_str!("../../page/colours.css"),
    include_str!("../../page/elements.css"),
    include_str!("../../page/layout.css"),
    include_str!("../../page/views.css"),
    include_str!("../../page/narrow.css"),
];

/// ES modules, each after those that it imports.
const SCRIPTS: &[&str] = &[
    include_str!("../../page/format.js"),
    include_str!("../../page/dom.js"),
    include_str!("../../page/model.js"),
    include_str!("../../page/state.js"),
    include_str!("../../page/address.js"),
    include_str!("../../page/choices.js"),
    include_str!("../../page/theme.js"),
    include_str!("../../page/selection.js"),
    include_str!("../../page/sums.js"),
    include_str!("../../page/frames.js"),
    include_str!("../../page/tracks.js"),
    include_str!("../../page/viewport.js"),
    include_str!("../../page/waits.js"),
    include_str!("../../page/links.js"),
    include_str!("../../page/overview.js"),
    include_str!("../../page/flame.js"),
    include_str!("../../page/time_flame.js"),
    include_str!("../../page/tree.js"),
    include_str!("../../page/panel.js"),
    include_str!("../../page/painter.js"),
    include_str!("../../page/details.js"),
    include_str!("../../page/pointer.js"),
    include_str!("../../page/timeline.js"),
    include_str!("../../page/loops.js"),
    include_str!("../../page/memory_chart.js"),
    include_str!("../../page/memory.js"),
    include_str!("../../page/findings.js"),
    include_str!("../../page/selected_tables.js"),
    include_str!("../../page/cell_links.js"),
    include_str!("../../page/tables.js"),
    include_str!("../../page/search.js"),
    include_str!("../../page/main.js"),
];

/// Joins the modules into one, which needs no imports. Each loses all its text up to the end of its last import.
fn script() -> String {
    let without_imports = |module: &&'static str| {
        let mut module = *module;
        while let Some((_, rest)) = module.split_once("\nimport ") {
            module = rest.split_once(';').map_or("", |(_, after)| after);
        }
        module
    };
    SCRIPTS.iter().map(without_imports).collect()
}

fn escaped(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;")
}

/// The data is gzipped and in base64, so that no name can be read as markup.
fn packed(data: &Value) -> anyhow::Result<String> {
    let mut packer = GzEncoder::new(Vec::new(), Compression::new(4));
    let mut buffered = BufWriter::new(&mut packer);
    serde_json::to_writer(&mut buffered, data)?;
    buffered.into_inner().map_err(|error| error.into_error())?;
    Ok(BASE64_STANDARD.encode(packer.finish()?))
}

/// What all parts of the page's data refer to by index.
struct Indexes<'run> {
    functions: functions::Functions<'run>,
    tracks: tracks::Tracks,
    texts: Interner<Cow<'run, str>>,
}

impl<'run> Indexes<'run> {
    /// The empty text is 0.
    fn text(&mut self, text: impl Into<Cow<'run, str>>) -> usize {
        self.texts.index(text.into())
    }

    fn describe(self, data: &mut Value) {
        self.functions.describe(data);
        self.tracks.describe(data);
        data["texts"] = self.texts.keys().iter().map(|text| printable(text)).collect();
    }
}

struct PageData {
    /// All that page/model.js reads.
    data: Value,
    /// A sentence on each thing that is left out of it.
    remarks: Vec<String>,
}

fn gather<'run>(runs: &Runs<'run>, origin: &Origin, thinning: Thinning<'run>) -> anyhow::Result<PageData> {
    let sources: Vec<Source> = runs.sources().collect();
    let mut indexes = Indexes {
        functions: functions::Functions::new(runs),
        tracks: Default::default(),
        texts: Interner::default(),
    };
    indexes.text("");
    let mut profile = profile::Profile::new();
    let mut spans = spans::Spans::new(thinning);
    let mut waits = waits::Waits::default();
    for source in &sources {
        indexes.tracks.add_run(source, &indexes.functions);
        profile.begin_run(source);
        spans.begin_run();
        waits.begin_run(source, &mut indexes);
        source.replay(|event| {
            if let Event::Sample(sample) = event {
                profile.add(source, indexes.tracks.thread(source, sample.thread), sample);
            }
            spans.add(source, event, &mut indexes, &mut profile);
            waits.add(source, event, &mut indexes);
            Ok(())
        })?;
        for sample in source.closing_samples() {
            profile.add(source, indexes.tracks.thread(source, sample.thread), sample);
        }
    }
    let on_timeline =
        Vec::from_iter(spans.remark().into_iter().chain(runs.lack_of_wakers()).chain(waits.remark()));
    let on_stacks = profile.remark();

    let mut data = overview::describe(runs, &sources, origin, on_stacks.as_deref());
    data["timelineLimits"] = json!(on_timeline);
    data["isThinned"] = json!(spans.remark().is_some());
    data["tables"] = tables::describe(runs);
    data["loops"] = loops::describe(&sources, &mut indexes);
    data["path"] = waits::describe_path(runs, &sources, &mut indexes);
    data["memory"] = memory::describe(&sources, &mut indexes);
    findings::describe(runs, &indexes.functions, &mut data);
    waits.describe(&mut spans, &mut data);
    spans.describe(&mut data);
    profile.describe(&mut indexes, &mut data);
    indexes.describe(&mut data);
    Ok(PageData { data, remarks: on_timeline.into_iter().chain(on_stacks).collect() })
}

/// Returns a sentence for the user on each thing that the page leaves out.
pub fn write<'run>(
    runs: &Runs<'run>,
    origin: &Origin,
    thinning: Thinning<'run>,
    out: &mut dyn Write,
) -> anyhow::Result<Vec<String>> {
    let PageData { data, remarks } = gather(runs, origin, thinning)?;
    let program = runs.summaries.first().and_then(|run| run.definitions.run.command.first());
    let mut first_screen = Vec::new();
    render(runs.summaries, &[], runs.view, Format::Table, &mut first_screen)?;
    // Splitting the template first keeps a name from being taken for one of its marks.
    for (index, part) in include_str!("../../page/index.html").split("@@").enumerate() {
        // A mark stands between two `@@`, so every other part is plain text.
        if index % 2 == 0 {
            out.write_all(part.as_bytes())?;
            continue;
        }
        let filled = match part {
            "title" => escaped(&printable(program.map_or("run", |path| file_name(path)))),
            "style" => STYLES.concat(),
            "first_screen" => escaped(&String::from_utf8_lossy(&first_screen)),
            "data" => packed(&data)?,
            "script" => script(),
            _ => unreachable!("the template has no other mark"),
        };
        out.write_all(filled.as_bytes())?;
    }
    Ok(remarks)
}

/// A column as one text of numbers between commas, which takes far less memory than a list of values.
fn column<Row, Number: Display>(rows: &[Row], read: impl Fn(&Row) -> Number) -> String {
    let mut text = String::from_iter(rows.iter().map(|row| format!("{},", read(row))));
    text.pop();
    text
}

fn index_or_none(index: Option<usize>) -> i64 {
    index.map_or(NONE, |index| index as i64)
}
