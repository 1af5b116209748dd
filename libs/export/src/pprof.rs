//! pprof's `profile.proto`, gzipped: the sampled stacks, with wall, CPU, wait and idle time, and any memory.

use crate::runs::Runs;
use flate2::{Compression, write::GzEncoder};
use jtrace_report::interner::Interner;
use jtrace_report::memory::{self, Bytes};
use jtrace_report::profile::{self, Slice};
use jtrace_report::stacks::{Path, Place};
use jtrace_report::text::{command_line, printable};
use prost::Message;
use std::collections::BTreeSet;
use std::io::{BufWriter, Write};

/// Samples are written one by one under this tag, ahead of the rest of the [`Profile`].
const SAMPLE_TAG: u32 = 2;
const TIMES: [&str; 4] = ["wall", "cpu", "wait", "idle"];
/// They follow the times, in a run with `--trace memory`.
const SPACES: [&str; 3] = ["inuse_space", "alloc_space", "peak_space"];

#[derive(Message)]
struct Profile {
    #[prost(message, repeated, tag = "1")]
    sample_types: Vec<ValueType>,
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

/// What the samples refer to.
#[derive(Default)]
struct Names<'run> {
    strings: Interner<String>,
    places: Interner<Place<'run>>,
}

impl<'run> Names<'run> {
    /// pprof prints names on a terminal as they are.
    fn string(&mut self, text: &str) -> u64 {
        self.strings.index(printable(text)) as u64
    }

    fn label(&mut self, key: &str, text: &str) -> Label {
        Label { key: self.string(key), text: self.string(text) }
    }

    /// pprof adds up the samples that have the same stack and labels.
    fn sample(
        &mut self,
        path: &Path<'run>,
        values: Vec<u64>,
        label: Option<Label>,
        rank: Option<u32>,
    ) -> Sample {
        let locations = path.places.iter().rev().map(|place| self.places.id(*place).0).collect();
        let mut labels = Vec::from_iter(label);
        labels.extend(rank.map(|rank| self.label("rank", &rank.to_string())));
        Sample { locations, values, labels }
    }

    fn sample_of_time(&mut self, Slice { path, times, .. }: Slice<'run>, rank: Option<u32>) -> Sample {
        let call = path.calling.map(|call| self.label("call", call));
        self.sample(&path, vec![times.total(), times.cpu, times.wait(), times.idle()], call, rank)
    }

    fn sample_of_memory(&mut self, slice: memory::Slice<'run>, rank: Option<u32>) -> Sample {
        let Bytes { live, allocated, at_peak, .. } = slice.bytes;
        let values = TIMES.map(|_| 0).into_iter().chain([live.bytes, allocated, at_peak.bytes]).collect();
        let kind = self.label("kind", slice.kind.name());
        self.sample(&slice.path, values, Some(kind), rank)
    }

    fn define_places(&mut self, profile: &mut Profile) {
        let mut modules = Interner::default();
        let mut functions = Interner::default();
        for (place, id) in std::mem::take(&mut self.places).into_keys().into_iter().zip(1..) {
            let (mapping, is_new) = modules.id(place.name.module);
            if is_new {
                let file = self.string(place.name.module);
                profile.mappings.push(Mapping { id: mapping, file, has_functions: true });
            }
            let (function, is_new) = functions.id((place.name, place.file));
            if is_new {
                let name = self.string(place.name.function);
                profile.functions.push(Function { id: function, name, file: self.string(place.file) });
            }
            profile.locations.push(Location {
                id,
                mapping,
                lines: vec![Line { function, line: place.line }],
            });
        }
    }

    fn into_profile(mut self, runs: &Runs) -> Profile {
        let mut profile = Profile::default();
        for (name, unit) in value_types(runs) {
            profile.sample_types.push(ValueType { name: self.string(name), unit: self.string(unit) });
        }
        profile.default_sample_type = self.string("wall");
        self.define_places(&mut profile);
        if let Some(run) = runs.summaries.first().map(|first| &first.definitions.run) {
            profile.time_nanos = run.started_unix_ns;
            profile.comments.push(self.string(&command_line(&run.command)));
        }
        let notes = BTreeSet::from_iter(runs.summaries.iter().flat_map(|run| &run.definitions.notes));
        profile.comments.extend(notes.into_iter().map(|note| self.string(note)));
        profile.duration_nanos = runs.summaries.iter().map(|run| run.duration_ns()).max().unwrap_or(0);
        profile.strings = self.strings.into_keys();
        profile
    }
}

/// Each with its unit.
fn value_types(runs: &Runs) -> Vec<(&'static str, &'static str)> {
    let mut types = Vec::from(TIMES.map(|name| (name, "nanoseconds")));
    if runs.summaries.iter().any(|run| run.definitions.run.has_allocations) {
        types.extend(SPACES.map(|name| (name, "bytes")));
    }
    types
}

pub fn write(runs: &Runs, out: &mut dyn Write) -> anyhow::Result<()> {
    let mut names = Names::default();
    // The format keeps the first string for the empty one.
    names.string("");
    let mut packer = BufWriter::new(GzEncoder::new(out, Compression::default()));
    let mut encoded = Vec::new();
    let value_count = value_types(runs).len();
    let mut write_sample = |mut sample: Sample| {
        sample.values.resize(value_count, 0);
        encoded.clear();
        prost::encoding::message::encode(SAMPLE_TAG, &sample, &mut encoded);
        packer.write_all(&encoded)
    };
    for run in runs.summaries {
        let rank = run.definitions.run.rank;
        for slice in profile::slices(std::slice::from_ref(run), runs.view) {
            write_sample(names.sample_of_time(slice, rank))?;
        }
        for slice in memory::slices(run, runs.view) {
            write_sample(names.sample_of_memory(slice, rank))?;
        }
    }
    packer.write_all(&names.into_profile(runs).encode_to_vec())?;
    Ok(packer.into_inner().map_err(|error| error.into_error())?.try_finish()?)
}
