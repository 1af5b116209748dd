//! pprof's `profile.proto`, gzipped: the sampled stacks, with wall, CPU, wait and idle time.

use crate::Runs;
use crate::interner::Interner;
use flate2::{Compression, write::GzEncoder};
use jtrace_report::profile;
use jtrace_report::stacks::Place;
use jtrace_report::text::{command_line, printable};
use jtrace_report::times::Times;
use prost::Message;
use std::collections::BTreeMap;
use std::io::Write;

#[derive(Message)]
struct Profile {
    #[prost(message, repeated, tag = "1")]
    sample_types: Vec<ValueType>,
    #[prost(message, repeated, tag = "2")]
    samples: Vec<Sample>,
    #[prost(message, repeated, tag = "3")]
    mappings: Vec<Mapping>,
    #[prost(message, repeated, tag = "4")]
    locations: Vec<Location>,
    #[prost(message, repeated, tag = "5")]
    functions: Vec<Function>,
    #[prost(string, repeated, tag = "6")]
    strings: Vec<String>,
    #[prost(uint64, tag = "9")]
    time_nanos: u64,
    #[prost(uint64, tag = "10")]
    duration_nanos: u64,
    #[prost(uint64, repeated, tag = "13")]
    comments: Vec<u64>,
    #[prost(uint64, tag = "14")]
    default_sample_type: u64,
}

#[derive(Message)]
struct ValueType {
    #[prost(uint64, tag = "1")]
    name: u64,
    #[prost(uint64, tag = "2")]
    unit: u64,
}

#[derive(Message)]
struct Sample {
    /// Innermost first.
    #[prost(uint64, repeated, tag = "1")]
    locations: Vec<u64>,
    #[prost(uint64, repeated, tag = "2")]
    values: Vec<u64>,
    #[prost(message, repeated, tag = "3")]
    labels: Vec<Label>,
}

#[derive(Message)]
struct Label {
    #[prost(uint64, tag = "1")]
    key: u64,
    #[prost(uint64, tag = "2")]
    text: u64,
}

#[derive(Message)]
struct Mapping {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "5")]
    file: u64,
    /// Keeps pprof from looking for the binary.
    #[prost(bool, tag = "7")]
    has_functions: bool,
}

#[derive(Message)]
struct Location {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "2")]
    mapping: u64,
    #[prost(message, repeated, tag = "4")]
    lines: Vec<Line>,
}

#[derive(Message)]
struct Line {
    #[prost(uint64, tag = "1")]
    function: u64,
    #[prost(uint32, tag = "2")]
    line: u32,
}

#[derive(Message)]
struct Function {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "2")]
    name: u64,
    #[prost(uint64, tag = "4")]
    file: u64,
}

pub fn write(runs: &Runs, out: &mut dyn Write) -> anyhow::Result<()> {
    let (mut places, mut sums) = (Interner::<Place>::default(), BTreeMap::<_, Times>::new());
    for run in runs.summaries {
        for slice in profile::slices(std::slice::from_ref(run), runs.view) {
            let locations: Vec<_> = slice.path.places.iter().rev().map(|place| places.id(*place).0).collect();
            *sums.entry((locations, slice.path.calling, run.definitions.run.rank)).or_default() +=
                slice.times;
        }
    }
    let (mut profile, mut strings) = (Profile::default(), Interner::default());
    // pprof prints names on a terminal as they are.
    let mut string = |text: &str| strings.index(printable(text)) as u64;
    string("");
    for name in ["wall", "cpu", "wait", "idle"] {
        profile.sample_types.push(ValueType { name: string(name), unit: string("nanoseconds") });
    }
    profile.default_sample_type = string("wall");
    for ((locations, call, rank), times) in sums {
        let labels = [("call", call.map(String::from)), ("rank", rank.map(|rank| rank.to_string()))]
            .into_iter()
            .filter_map(|(key, text)| Some(Label { text: string(&text?), key: string(key) }))
            .collect();
        let values = vec![times.total(), times.cpu, times.wait(), times.idle()];
        profile.samples.push(Sample { locations, values, labels });
    }
    let (mut modules, mut functions) = (Interner::default(), Interner::default());
    for (place, id) in places.keys.iter().zip(1..) {
        let (mapping, is_new) = modules.id(place.name.module);
        if is_new {
            profile.mappings.push(Mapping {
                id: mapping,
                file: string(place.name.module),
                has_functions: true,
            });
        }
        let (function, is_new) = functions.id((place.name, place.file));
        if is_new {
            let (name, file) = (string(place.name.function), string(place.file));
            profile.functions.push(Function { id: function, name, file });
        }
        profile.locations.push(Location { id, mapping, lines: vec![Line { function, line: place.line }] });
    }
    if let Some(run) = runs.summaries.first().map(|first| &first.definitions.run) {
        profile.time_nanos = run.started_unix_ns;
        profile.comments.push(string(&command_line(&run.command)));
    }
    profile.duration_nanos = runs.summaries.iter().map(|run| run.duration_ns()).max().unwrap_or(0);
    profile.strings = strings.keys;
    let mut packer = GzEncoder::new(out, Compression::default());
    packer.write_all(&profile.encode_to_vec())?;
    Ok(packer.try_finish()?)
}
