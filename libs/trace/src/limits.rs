//! What a reader refuses. All of it is far beyond what jtrace writes.

use crate::Event;

/// A file may unpack to this many times its size, and to `FREE_BYTES` whatever its size. Calls that are all alike
/// pack about 400 times.
const MAX_EXPANSION: u64 = 2000;
const FREE_BYTES: u64 = 64 << 20;
const MAX_NAME_BYTES: usize = 1 << 20;
const MAX_INLINE_DEPTH: usize = 1 << 14;
const MAX_STEPS: usize = 1 << 16;

/// Unlike damage, which is skipped, it ends the reading.
#[derive(Debug)]
pub(crate) struct PastLimit(String);

impl std::error::Error for PastLimit {}

impl std::fmt::Display for PastLimit {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "{}, which no jtrace writes; record the run again", self.0)
    }
}

#[derive(Default)]
pub(crate) struct Expansion {
    packed: u64,
    unpacked: u64,
}

impl Expansion {
    pub fn add(&mut self, packed: usize, unpacked: usize) -> Result<(), PastLimit> {
        self.packed += packed as u64;
        self.unpacked += unpacked as u64;
        if self.unpacked > FREE_BYTES + MAX_EXPANSION * self.packed {
            return Err(PastLimit(format!("it unpacks to over {MAX_EXPANSION} times its size")));
        }
        Ok(())
    }
}

pub(crate) fn check(event: &Event) -> Result<(), PastLimit> {
    let longest_name = match event {
        Event::Location(location) if location.frames.len() > MAX_INLINE_DEPTH => {
            return Err(PastLimit(format!("an address in it has over {MAX_INLINE_DEPTH} inlined functions")));
        }
        Event::Location(location) => {
            let frames = location.frames.iter();
            let names = frames.flat_map(|frame| {
                [&frame.function, &frame.file, &frame.declaration.file, &frame.declaration.parameters]
            });
            let build_id = location.build.iter().map(|build| build.id.len());
            names.map(String::len).chain(build_id).fold(location.module.len(), usize::max)
        }
        Event::Steps(steps) if steps.iter().nth(MAX_STEPS).is_some() => {
            return Err(PastLimit(format!("an event in it has over {MAX_STEPS} steps")));
        }
        Event::Function(function) => function.name.len().max(function.module.len()),
        Event::Text(text) => text.text.len(),
        Event::ThreadEnd(end) => end.name.len(),
        Event::Snapshot(snapshot) => {
            snapshot.changed.iter().map(|thread| thread.name.len()).max().unwrap_or(0)
        }
        _ => 0,
    };
    if longest_name > MAX_NAME_BYTES {
        return Err(PastLimit(format!("a name in it is over {} MB long", MAX_NAME_BYTES >> 20)));
    }
    Ok(())
}
