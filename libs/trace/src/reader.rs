//! Reads a `.jtrace` file, going on past whatever is damaged.

use crate::chunk::{self, Chunk};
use crate::limits::{self, Expansion, PastLimit};
use crate::{Event, Sink};
use anyhow::{Context, bail, ensure};
use prost::encoding::{WireType, decode_key, decode_varint};
use std::io::Read;

const READ_AHEAD_BYTES: u64 = 256 << 10;

/// What could not be read. The default is a whole file.
#[derive(Default, PartialEq, Debug)]
pub struct Damage {
    pub skipped_bytes: u64,
    /// The run's last event is missing.
    pub cut_short: bool,
    /// Events of kinds that a later release added.
    pub unknown_events: u64,
}

impl Damage {
    pub fn warnings(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        if self.skipped_bytes != 0 {
            let bytes = self.skipped_bytes;
            warnings.push(format!("{bytes} damaged or incomplete bytes were skipped, so totals are too low"));
        }
        if self.cut_short {
            warnings.push("the file ends before the run did: it was cut, or is still being written".into());
        }
        if self.unknown_events != 0 {
            warnings.push(format!("{} records need a newer jtrace and were left out", self.unknown_events));
        }
        warnings
    }
}

/// Holds two chunks at most, however long the file is.
pub fn read(input: impl Read, sink: &mut dyn Sink) -> anyhow::Result<Damage> {
    read_from(input, true, sink)
}

/// For an input that waits at its end for more. Each chunk is passed on as soon as it is there.
pub fn follow(input: impl Read, sink: &mut dyn Sink) -> anyhow::Result<Damage> {
    read_from(input, false, sink)
}

fn read_from(mut input: impl Read, may_read_ahead: bool, sink: &mut dyn Sink) -> anyhow::Result<Damage> {
    check_header(&mut input)?;
    let mut damage = Damage { cut_short: true, ..Damage::default() };
    let mut decompressor = zstd::bulk::Decompressor::new()?;
    let mut window = Window::new(input, may_read_ahead);
    let mut unpacked = Vec::with_capacity(chunk::MAX_BYTES);
    // False markers could make each stretch of the file be checked many times over.
    let mut checks_left = 4 * chunk::MAX_BYTES;
    let mut expansion = Expansion::default();
    while !window.fill(chunk::PREFIX_BYTES)?.is_empty() {
        if Chunk::at_start_of(window.bytes()).is_none() {
            window.fill_chunk()?;
        }
        let bytes = window.bytes();
        let used = match Chunk::at_start_of(bytes) {
            Some(chunk) if chunk.is_intact() => {
                let length = chunk.bytes_in_file();
                let outcome = decompressor.decompress_to_buffer(chunk.packed, &mut unpacked);
                // A frame may fail only after it has filled the buffer.
                expansion.add(length, *outcome.as_ref().unwrap_or(&chunk::MAX_BYTES))?;
                match outcome.map_err(Into::into).and_then(|_| deliver(&unpacked, sink, &mut damage)) {
                    Err(error) if error.is::<PastLimit>() => return Err(error),
                    Err(_) => damage.skipped_bytes += length as u64,
                    Ok(()) => {}
                }
                length
            }
            damaged => {
                let checked = damaged.map_or(0, |chunk| chunk.packed.len());
                checks_left = checks_left.checked_sub(checked).context("it is too damaged to read")?;
                let skipped = distance_to_next_marker(bytes);
                damage.skipped_bytes += skipped as u64;
                skipped
            }
        };
        checks_left += 2 * used;
        window.start += used;
    }
    Ok(damage)
}

/// At least 1. With no marker in sight, the last few bytes are kept, since one may start in them.
fn distance_to_next_marker(bytes: &[u8]) -> usize {
    match memchr::memmem::find(&bytes[1..], chunk::MARKER) {
        Some(at) => at + 1,
        None => bytes.len().saturating_sub(chunk::MARKER.len()).max(1),
    }
}

fn check_header(input: &mut impl Read) -> anyhow::Result<()> {
    let mut header = Vec::new();
    input.take(chunk::HEADER_BYTES as u64).read_to_end(&mut header)?;
    ensure!(!header.is_empty(), "it is empty; record a run with `jtrace -o FILE -- PROGRAM`");
    let Some(Ok(version)) = header.strip_prefix(chunk::MAGIC).map(TryInto::try_into) else {
        bail!("it is not a jtrace file; record one with `jtrace -o FILE -- PROGRAM`");
    };
    let version = u32::from_le_bytes(version);
    let known = chunk::VERSION;
    ensure!(
        version <= known,
        "its format is version {version} and this jtrace reads up to {known}; upgrade jtrace"
    );
    Ok(())
}

fn deliver(mut events: &[u8], sink: &mut dyn Sink, damage: &mut Damage) -> anyhow::Result<()> {
    while !events.is_empty() {
        let (kind, wire_type) = decode_key(&mut events)?;
        ensure!(wire_type == WireType::LengthDelimited);
        let length = decode_varint(&mut events)? as usize;
        match Event::decode(kind, events.split_off(..length).context("an event is cut")?)? {
            Some(event) => {
                limits::check(&event)?;
                if matches!(event, Event::RunEnd(_)) {
                    damage.cut_short = false;
                }
                sink.accept(&event);
            }
            None => damage.unknown_events += 1,
        }
    }
    Ok(())
}

/// The unread start of the input.
struct Window<Input> {
    input: Input,
    buffer: Vec<u8>,
    start: usize,
    at_end: bool,
    may_read_ahead: bool,
}

impl<Input: Read> Window<Input> {
    fn new(input: Input, may_read_ahead: bool) -> Self {
        Self { input, buffer: Vec::new(), start: 0, at_end: false, may_read_ahead }
    }

    fn bytes(&self) -> &[u8] {
        &self.buffer[self.start..]
    }

    /// Holds at least `wanted` bytes afterwards, unless the input ends first.
    fn fill(&mut self, wanted: usize) -> std::io::Result<&[u8]> {
        if self.bytes().len() < wanted && !self.at_end {
            self.buffer.drain(..std::mem::take(&mut self.start));
            let more = wanted - self.buffer.len();
            self.at_end = self.input.by_ref().take(more as u64).read_to_end(&mut self.buffer)? < more;
            if !self.at_end && self.may_read_ahead {
                self.input.by_ref().take(READ_AHEAD_BYTES).read_to_end(&mut self.buffer)?;
            }
        }
        Ok(self.bytes())
    }

    fn fill_chunk(&mut self) -> std::io::Result<()> {
        if let Some(length) = self.bytes().strip_prefix(chunk::MARKER).and_then(<[u8]>::first_chunk) {
            let length = (u32::from_le_bytes(*length) as usize).min(chunk::MAX_BYTES);
            self.fill(chunk::PREFIX_BYTES + length)?;
        }
        Ok(())
    }
}
