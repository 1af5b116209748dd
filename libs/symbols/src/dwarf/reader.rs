//! Lets gimli read a debug section of which only some pages are in memory.

use super::page_source::PageSource;
use crate::Binary;
use gimli::{Error, LittleEndian, Reader as _, ReaderOffsetId, Result};
use rustc_hash::FxHashMap;
use std::borrow::Cow;
use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

/// Each section has a cache of this size.
const CACHE_BYTES: usize = 8 << 20;
/// The cache grows by a byte for every so many that had to be decompressed again, which bounds that work.
const REPEATS_PER_CACHED_BYTE: usize = 4;

#[derive(Default)]
struct Page {
    start: usize,
    bytes: Vec<u8>,
}

#[derive(Default)]
struct Section {
    source: Option<PageSource>,
    length: usize,
    /// By their start.
    pages: FxHashMap<usize, Rc<Page>>,
}

impl Section {
    fn page_at(&mut self, offset: usize) -> Option<Rc<Page>> {
        let source = self.source.as_mut()?;
        let page_bytes = source.page_bytes();
        let start = offset - offset % page_bytes;
        if let Some(page) = self.pages.get(&start) {
            return Some(page.clone());
        }
        let bytes = source.read(start..self.length.min(start.checked_add(page_bytes)?))?;
        if self.pages.len() * page_bytes >= CACHE_BYTES + source.repeated_bytes() / REPEATS_PER_CACHED_BYTE {
            // Every other page is dropped.
            let mut is_kept = true;
            self.pages.retain(|_, _| {
                is_kept = !is_kept;
                is_kept
            });
        }
        Some(self.pages.entry(start).or_insert(Rc::new(Page { start, bytes })).clone())
    }
}

#[derive(Clone, Default)]
pub struct Reader {
    section: Rc<RefCell<Section>>,
    /// The one that was last read from.
    page: Rc<Page>,
    at: usize,
    end: usize,
}

impl Reader {
    /// Empty if the file has no such section.
    pub fn of_section(binary: &Arc<Binary>, name: &str) -> Self {
        let Some(found) = binary.section(name) else { return Self::default() };
        let length = found.place.uncompressed_size as usize;
        let source = PageSource::new(binary.clone(), &found.place);
        let section = Section { source, length, pages: FxHashMap::default() };
        Self { section: Rc::new(RefCell::new(section)), end: length, ..Self::default() }
    }

    /// For the whole section.
    pub fn bytes_held(&self) -> usize {
        let section = self.section.borrow();
        section
            .source
            .as_ref()
            .map_or(0, |source| source.bytes_held() + section.pages.len() * source.page_bytes())
    }

    fn past_end(&self) -> Error {
        Error::UnexpectedEof(self.offset_id())
    }

    /// The bytes from here to the end of the page or of the reader. There is at least one.
    #[inline]
    fn ahead(&mut self) -> Result<&[u8]> {
        if self.at >= self.end || self.at.wrapping_sub(self.page.start) >= self.page.bytes.len() {
            self.turn_page()?;
        }
        let Page { start, bytes } = &*self.page;
        Ok(&bytes[self.at - start..bytes.len().min(self.end - start)])
    }

    #[cold]
    fn turn_page(&mut self) -> Result<()> {
        let page = if self.at < self.end { self.section.borrow_mut().page_at(self.at) } else { None };
        self.page = page.ok_or_else(|| self.past_end())?;
        Ok(())
    }
}

impl std::fmt::Debug for Reader {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        (self.at..self.end).fmt(out)
    }
}

impl gimli::Reader for Reader {
    type Endian = LittleEndian;
    type Offset = usize;

    fn endian(&self) -> LittleEndian {
        LittleEndian
    }

    #[inline]
    fn len(&self) -> usize {
        self.end - self.at
    }

    fn empty(&mut self) {
        self.at = self.end;
    }

    fn truncate(&mut self, length: usize) -> Result<()> {
        if length > self.len() {
            return Err(self.past_end());
        }
        self.end = self.at + length;
        Ok(())
    }

    fn offset_from(&self, base: &Self) -> usize {
        self.at.wrapping_sub(base.at)
    }

    fn offset_id(&self) -> ReaderOffsetId {
        ReaderOffsetId(self.at as u64)
    }

    fn lookup_offset_id(&self, _: ReaderOffsetId) -> Option<usize> {
        None
    }

    fn find(&self, byte: u8) -> Result<usize> {
        let mut rest = self.clone();
        loop {
            let ahead = rest.ahead()?;
            match ahead.iter().position(|found| *found == byte) {
                Some(index) => return Ok(rest.at + index - self.at),
                None => rest.at += ahead.len(),
            }
        }
    }

    #[inline]
    fn skip(&mut self, length: usize) -> Result<()> {
        if length > self.len() {
            return Err(self.past_end());
        }
        self.at += length;
        Ok(())
    }

    fn split(&mut self, length: usize) -> Result<Self> {
        let start = self.at;
        self.skip(length)?;
        // Gimli keeps many short strings, and they must not keep pages from being freed.
        thread_local!(static NO_PAGE: Rc<Page> = Rc::default());
        Ok(Self { section: self.section.clone(), page: NO_PAGE.with(Rc::clone), at: start, end: self.at })
    }

    fn to_slice(&self) -> Result<Cow<'_, [u8]>> {
        let mut rest = self.clone();
        let mut bytes = Vec::new();
        while !rest.is_empty() {
            bytes.extend_from_slice(rest.ahead()?);
            rest.at = self.at + bytes.len();
        }
        Ok(bytes.into())
    }

    fn to_string(&self) -> Result<Cow<'_, str>> {
        String::from_utf8(self.to_slice()?.into_owned()).map(Cow::Owned).or(Err(Error::BadUtf8))
    }

    fn to_string_lossy(&self) -> Result<Cow<'_, str>> {
        Ok(String::from_utf8_lossy(&self.to_slice()?).into_owned().into())
    }

    #[inline]
    fn read_slice(&mut self, mut buffer: &mut [u8]) -> Result<()> {
        while !buffer.is_empty() {
            let ahead = self.ahead()?;
            let (filled, rest) = buffer.split_at_mut(ahead.len().min(buffer.len()));
            filled.copy_from_slice(&ahead[..filled.len()]);
            self.at += filled.len();
            buffer = rest;
        }
        Ok(())
    }

    #[inline]
    fn read_u8(&mut self) -> Result<u8> {
        let byte = self.ahead()?[0];
        self.at += 1;
        Ok(byte)
    }
}
