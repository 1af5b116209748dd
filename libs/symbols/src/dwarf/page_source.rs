//! Gets one page of a debug section from its file, however the section is compressed.

use super::zlib::Inflater;
use crate::Binary;
use object::{CompressedFileRange, CompressionFormat};
use std::io::{BufReader, Read};
use std::ops::Range;
use std::sync::Arc;

const PLAIN_PAGE_BYTES: usize = 16 << 10;
const COMPRESSED_PAGE_BYTES: usize = 128 << 10;
/// A zlib stream can be read only forwards, so its state is saved after every so many pages.
const PAGES_PER_CHECKPOINT: usize = 4;
const CHECKPOINT_BYTES: usize = 48 << 10;
const INPUT_BYTES: u64 = 32 << 10;

/// The part of a section that is still to be read from its file.
#[derive(Clone)]
pub struct Stored {
    binary: Arc<Binary>,
    offsets: Range<u64>,
}

impl Stored {
    fn peek(&self, most_bytes: u64) -> Option<Vec<u8>> {
        self.binary.read(self.offsets.start, most_bytes.min(self.offsets.end - self.offsets.start))
    }
}

impl Read for Stored {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        let bytes = self.peek(buffer.len() as u64).ok_or(std::io::ErrorKind::UnexpectedEof)?;
        buffer[..bytes.len()].copy_from_slice(&bytes);
        self.offsets.start += bytes.len() as u64;
        Ok(bytes.len())
    }
}

pub enum PageSource {
    Plain(Stored),
    Zlib(ZlibPages),
    /// A zstd decoder cannot be saved, so all that it has given is kept.
    Zstd {
        decoder: zstd::Decoder<'static, BufReader<Stored>>,
        unpacked: Vec<u8>,
    },
}

impl PageSource {
    pub fn new(binary: Arc<Binary>, place: &CompressedFileRange) -> Option<Self> {
        let stored =
            Stored { binary, offsets: place.offset..place.offset.checked_add(place.compressed_size)? };
        Some(match place.format {
            CompressionFormat::None => Self::Plain(stored),
            CompressionFormat::Zlib => Self::Zlib(ZlibPages::new(stored)?),
            _ if place.uncompressed_size > crate::binary::MAX_SECTION_BYTES => return None,
            _ => Self::Zstd { decoder: zstd::Decoder::new(stored).ok()?, unpacked: Vec::new() },
        })
    }

    pub fn page_bytes(&self) -> usize {
        if matches!(self, Self::Zlib(_)) { COMPRESSED_PAGE_BYTES } else { PLAIN_PAGE_BYTES }
    }

    /// `page` starts at a multiple of the page size.
    pub fn read(&mut self, page: Range<usize>) -> Option<Vec<u8>> {
        match self {
            Self::Plain(stored) => {
                stored.binary.read(stored.offsets.start.checked_add(page.start as u64)?, page.len() as u64)
            }
            Self::Zlib(pages) => pages.read(page.start / COMPRESSED_PAGE_BYTES, page.len()),
            Self::Zstd { decoder, unpacked } => {
                let missing = page.end.saturating_sub(unpacked.len());
                decoder.take(missing as u64).read_to_end(unpacked).ok()?;
                unpacked.get(page).map(Vec::from)
            }
        }
    }

    /// How much has been decompressed more than once.
    pub fn repeated_bytes(&self) -> usize {
        if let Self::Zlib(pages) = self { pages.repeated_pages * COMPRESSED_PAGE_BYTES } else { 0 }
    }

    pub fn bytes_held(&self) -> usize {
        match self {
            Self::Plain(_) => 0,
            Self::Zlib(pages) => pages.checkpoints.len() * CHECKPOINT_BYTES,
            Self::Zstd { unpacked, .. } => unpacked.len(),
        }
    }
}

/// A place in a zlib stream, between two pages.
struct Position {
    inflater: Inflater,
    input: Stored,
    next_page: usize,
}

impl Position {
    fn try_clone(&self) -> Option<Self> {
        Some(Self {
            inflater: self.inflater.try_clone()?,
            input: self.input.clone(),
            next_page: self.next_page,
        })
    }

    fn fill(&mut self, mut page: &mut [u8]) -> Option<()> {
        while !page.is_empty() {
            let progress = self.inflater.inflate(&self.input.peek(INPUT_BYTES)?, page)?;
            if progress.read == 0 && progress.written == 0 {
                return None;
            }
            self.input.offsets.start += progress.read as u64;
            page = &mut page[progress.written..];
        }
        self.next_page += 1;
        Some(())
    }
}

pub struct ZlibPages {
    checkpoints: Vec<Position>,
    latest: Option<Position>,
    pages_reached: usize,
    repeated_pages: usize,
}

impl ZlibPages {
    fn new(input: Stored) -> Option<Self> {
        let start = Position { inflater: Inflater::new()?, input, next_page: 0 };
        Some(Self { checkpoints: vec![start], latest: None, pages_reached: 0, repeated_pages: 0 })
    }

    fn read(&mut self, number: usize, length: usize) -> Option<Vec<u8>> {
        let checkpoint = self.checkpoints.get(number / PAGES_PER_CHECKPOINT).or(self.checkpoints.last())?;
        let is_nearer = |latest: &Position| (checkpoint.next_page..=number).contains(&latest.next_page);
        let mut position = self.latest.take().filter(is_nearer).or_else(|| checkpoint.try_clone())?;
        let mut page = vec![0; COMPRESSED_PAGE_BYTES];
        while position.next_page <= number {
            if position.next_page == number {
                page.truncate(length);
            }
            if position.next_page == self.checkpoints.len() * PAGES_PER_CHECKPOINT {
                self.checkpoints.push(position.try_clone()?);
            }
            self.repeated_pages += usize::from(position.next_page < self.pages_reached);
            position.fill(&mut page)?;
            self.pages_reached = self.pages_reached.max(position.next_page);
        }
        self.latest = Some(position);
        Some(page)
    }
}
