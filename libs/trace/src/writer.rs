//! Writes events to a `.jtrace` file as they come.

use crate::{Digest, DigestsWanted, Event, Function, LiveSink, Sink, chunk};
use std::io::{self, Write};

/// Small enough to stay in the processor's cache and to compress between two looks at the rings.
const CHUNK_BYTES: usize = 128 << 10;

#[derive(Clone)]
struct KnownFunction {
    definition: Function,
    /// The number of the last chunk that defined it.
    last_chunk: u64,
}

pub struct Writer<Out: Write> {
    out: Out,
    compressor: zstd::bulk::Compressor<'static>,
    pending: Vec<u8>,
    /// The pending events include some that a digest's chunk may not overtake.
    pending_must_come_first: bool,
    /// By id. Each chunk names its own functions, so that damage elsewhere does not leave its calls nameless.
    functions: Vec<Option<KnownFunction>>,
    chunk: u64,
    /// The first failure, after which nothing more is written.
    error: Option<io::Error>,
}

impl<Out: Write> Writer<Out> {
    pub fn new(mut out: Out) -> io::Result<Self> {
        out.write_all(&[chunk::MAGIC, &chunk::VERSION.to_le_bytes()[..]].concat())?;
        Ok(Self {
            out,
            compressor: chunk::compressor()?,
            pending: Vec::new(),
            pending_must_come_first: false,
            functions: Vec::new(),
            chunk: 0,
            error: None,
        })
    }

    /// Ends the current chunk.
    pub fn flush(&mut self) {
        if self.error.is_none() && !self.pending.is_empty() {
            let packed = self.compressor.compress(&self.pending);
            self.error = packed.and_then(|packed| self.out.write_all(&chunk::frame(&packed))).err();
        }
        self.pending.clear();
        self.pending_must_come_first = false;
        self.chunk += 1;
    }

    pub fn out(&mut self) -> &mut Out {
        &mut self.out
    }

    pub fn finish(mut self) -> io::Result<Out> {
        self.flush();
        self.error.map_or(Ok(self.out), Err)
    }

    #[inline]
    fn define_again(&mut self, function: u32) {
        if let Some(Some(known)) = self.functions.get_mut(function as usize)
            && known.last_chunk != self.chunk
        {
            known.last_chunk = self.chunk;
            Event::from(known.definition.clone()).encode(&mut self.pending);
        }
    }
}

impl<Out: Write> Sink for Writer<Out> {
    fn accept(&mut self, event: &Event) {
        match event {
            Event::Calls(batch) => {
                for calls in batch.calls.chunk_by(|a, b| a.function == b.function) {
                    self.define_again(calls[0].function);
                }
            }
            Event::Counted(counted) => self.define_again(counted.function),
            Event::Function(function) => {
                let id = function.id as usize;
                self.functions.resize(self.functions.len().max(id + 1), None);
                self.functions[id] =
                    Some(KnownFunction { definition: function.clone(), last_chunk: self.chunk });
            }
            _ => {}
        }
        self.pending_must_come_first |=
            !matches!(event, Event::Sample(_) | Event::Counted(_) | Event::Stall(_));
        event.encode(&mut self.pending);
        if self.pending.len() >= CHUNK_BYTES {
            self.flush();
        }
    }
}

impl<Out: Write + Send> LiveSink for Writer<Out> {
    fn digests_wanted(&self) -> DigestsWanted {
        DigestsWanted::SumsAndChunks
    }

    fn accept_digest(&mut self, digest: &Digest) {
        // A long call must come after the samples that were taken inside it.
        if self.pending_must_come_first || !digest.single_calls.is_empty() {
            self.flush();
        }
        if self.error.is_none() {
            self.error = self.out.write_all(&digest.chunk).err();
        }
    }
}
