//! The timeline's processes, and their tracks: threads and GPU streams.
//!
//! A run numbers each program image and its threads anew. On the page a pid keeps its tracks across `exec`.

use super::functions::Functions;
use crate::runs::{Interval, Source, stream_name};
use jtrace_report::account;
use jtrace_report::text::{command_line, printable, program_name};
use jtrace_trace::{GpuWork, Process};
use rustc_hash::FxHashMap;
use serde_json::{Value, json};

#[derive(PartialEq, Eq, Hash)]
enum Owner {
    Thread { tid: u32 },
    Stream { device: u32, stream: u32 },
}

#[derive(Default)]
struct Track {
    name: String,
    process: usize,
    /// `None` for a GPU stream.
    tid: Option<u32>,
    /// The start and the end of each thread that it shows.
    lives: Vec<Interval>,
    /// Its time that is in no function.
    parts: Vec<Value>,
}

/// One process.
struct Heading {
    file: usize,
    rank: Option<u32>,
    host: String,
    pid: u32,
    program: String,
    /// The latest last. A fork's copy of its parent's is among them only until an `exec`.
    commands: Vec<String>,
    is_only_a_fork: bool,
}

impl Track {
    fn describe(self) -> Value {
        let lives = Vec::from_iter(self.lives.iter().map(|life| [life.start, life.end]));
        json!({"name": self.name, "process": self.process, "tid": self.tid, "lives": lives, "parts": self.parts})
    }
}

impl Heading {
    /// A process that a filter left out keeps its place, and its command line stays out of the page.
    fn describe(self, is_shown: bool) -> Value {
        json!({
            "file": self.file,
            "rank": self.rank,
            "host": self.host,
            "pid": self.pid,
            "program": self.program,
            "commands": if is_shown { self.commands } else { Vec::new() },
        })
    }
}

#[derive(Default)]
pub struct Tracks {
    headings: Vec<Heading>,
    tracks: Vec<Track>,
    /// By run and image.
    heading_indexes: FxHashMap<(usize, u32), usize>,
    /// By heading and owner.
    track_indexes: FxHashMap<(usize, Owner), usize>,
    /// By run and thread id.
    thread_tracks: FxHashMap<(usize, u32), usize>,
}

impl Tracks {
    pub fn add_run(&mut self, source: &Source, functions: &Functions) {
        let mut images = Vec::from_iter(source.names.processes.values());
        images.sort_by_key(|image| image.id);
        for image in images {
            self.add_image(source, image);
        }
        for (id, life) in account::lives(source.summary) {
            let index = self.thread(source, id);
            let track = &mut self.tracks[index];
            track.lives.push(source.span(source.names.threads[&id].start, life.total_ns));
            track.parts.extend(functions.parts_of(&life));
        }
    }

    fn add_image(&mut self, source: &Source, image: &Process) -> usize {
        let parent = source.names.processes.get(&image.parent);
        let before_exec = parent.filter(|parent| parent.pid == image.pid);
        let known =
            before_exec.and_then(|before| self.heading_indexes.get(&(source.index, before.id)).copied());
        let index = known.unwrap_or_else(|| {
            self.headings.push(Heading {
                file: source.index,
                rank: source.names.run.rank,
                host: printable(&source.names.run.host),
                pid: image.pid,
                program: String::new(),
                commands: Vec::new(),
                is_only_a_fork: false,
            });
            self.headings.len() - 1
        });
        let heading = &mut self.headings[index];
        if heading.is_only_a_fork {
            heading.commands.clear();
        }
        heading.is_only_a_fork =
            known.is_none() && parent.is_some_and(|parent| parent.command == image.command);
        heading.program = printable(program_name(&image.command).unwrap_or("(unknown)"));
        heading.commands.push(printable(&command_line(&image.command)));
        self.heading_indexes.insert((source.index, image.id), index);
        index
    }

    fn track(&mut self, source: &Source, image: u32, owner: Owner) -> usize {
        let known = self.heading_indexes.get(&(source.index, image)).copied();
        let process =
            known.unwrap_or_else(|| self.add_image(source, &Process { id: image, ..Process::default() }));
        *self.track_indexes.entry((process, owner)).or_insert_with(|| {
            self.tracks.push(Track { process, ..Track::default() });
            self.tracks.len() - 1
        })
    }

    /// `None` for one that a filter left out.
    pub fn find_thread(&self, source: &Source, id: u32) -> Option<usize> {
        self.thread_tracks.get(&(source.index, id)).copied()
    }

    pub fn thread(&mut self, source: &Source, id: u32) -> usize {
        if let Some(index) = self.find_thread(source, id) {
            return index;
        }
        let thread = source.names.threads.get(&id).cloned().unwrap_or_default();
        let index = self.track(source, thread.process, Owner::Thread { tid: thread.tid });
        self.tracks[index].name = printable(source.thread_name(id));
        self.tracks[index].tid = Some(thread.tid);
        self.thread_tracks.insert((source.index, id), index);
        index
    }

    pub fn stream(&mut self, source: &Source, work: &GpuWork) -> usize {
        let index =
            self.track(source, work.process, Owner::Stream { device: work.device, stream: work.stream });
        if self.tracks[index].name.is_empty() {
            self.tracks[index].name = stream_name(work);
        }
        index
    }

    pub fn describe(self, data: &mut Value) {
        let mut is_shown = vec![false; self.headings.len()];
        for track in &self.tracks {
            is_shown[track.process] = true;
        }
        let headings = self.headings.into_iter().zip(is_shown);
        data["processes"] = headings.map(|(heading, is_shown)| heading.describe(is_shown)).collect();
        data["tracks"] = self.tracks.into_iter().map(Track::describe).collect();
    }
}
