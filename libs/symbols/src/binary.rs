//! An ELF file that is held open, so that it can be read after it has been replaced or deleted.

use object::read::elf::ElfFile64;
use object::{
    CompressedData, CompressedFileRange, Endianness, Object, ObjectSection, ObjectSegment, ReadCache,
};
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

/// A corrupt header must not make us allocate without bound.
const MAX_SECTION_BYTES: u64 = 2 << 30;
const O_NONBLOCK: i32 = 0o4000;

pub(crate) type Elf<'cache, 'file> = ElfFile64<'cache, Endianness, &'cache ReadCache<Cursor<'file>>>;

pub struct Binary {
    /// As the program knew it.
    pub path: PathBuf,
    file: File,
    version: [i64; 3],
    /// From the lowest loaded address to the highest.
    pub extent: Range<u64>,
    pub(crate) entry: u64,
    segments: Vec<Segment>,
    sections: Vec<Section>,
    pub(crate) build_id: Option<Vec<u8>>,
}

struct Segment {
    address: u64,
    offsets: Range<u64>,
    is_code: bool,
}

pub(crate) struct Section {
    name: String,
    pub addresses: Range<u64>,
    place: CompressedFileRange,
}

/// Changes when the file is written to.
fn version(file: &File) -> io::Result<[i64; 3]> {
    file.metadata().map(|status| [status.size() as i64, status.mtime(), status.mtime_nsec()])
}

impl Binary {
    /// Never blocks, whatever is at `path`.
    pub fn open_file(path: &Path) -> io::Result<File> {
        File::options().read(true).custom_flags(O_NONBLOCK).open(path)
    }

    pub fn new(path: PathBuf, file: File) -> Option<Self> {
        let version = version(&file).ok()?;
        let mut binary = Self {
            path,
            file,
            version,
            extent: 0..0,
            entry: 0,
            segments: vec![],
            sections: vec![],
            build_id: None,
        };
        (binary.extent, binary.entry, binary.segments, binary.sections, binary.build_id) =
            binary.with_elf(|elf| {
                let start = elf.segments().map(|segment| segment.address()).min().unwrap_or(0);
                let end = elf
                    .segments()
                    .map(|segment| segment.address().saturating_add(segment.size()))
                    .max()
                    .unwrap_or(0);
                let segments = elf.segments().map(|segment| {
                    let (offset, bytes) = segment.file_range();
                    Segment {
                        address: segment.address(),
                        offsets: offset..offset.saturating_add(bytes),
                        is_code: segment.permissions().executable(),
                    }
                });
                let sections = elf.sections().filter_map(|section| {
                    let addresses = section.address()..section.address().saturating_add(section.size());
                    Some(Section {
                        name: section.name().ok()?.into(),
                        addresses,
                        place: section.compressed_file_range().ok()?,
                    })
                });
                Some((
                    start..end,
                    elf.entry(),
                    segments.collect(),
                    sections.collect(),
                    elf.build_id().ok().flatten().map(Vec::from),
                ))
            })?;
        Some(binary)
    }

    pub(crate) fn with_elf<T>(&self, read: impl FnOnce(&Elf) -> Option<T>) -> Option<T> {
        let cache = ReadCache::new(Cursor { file: &self.file, at: 0, length: self.version[0] as u64 });
        read(&Elf::parse(&cache).ok()?).filter(|_| self.is_unchanged())
    }

    pub fn is_unchanged(&self) -> bool {
        version(&self.file).is_ok_and(|version| version == self.version)
    }

    pub fn name(&self) -> std::borrow::Cow<'_, str> {
        self.path.file_name().unwrap_or_default().to_string_lossy()
    }

    /// The load bias, given that the executable mapping at `address` starts at `offset` in the file.
    pub fn bias(&self, address: u64, offset: u64) -> Option<u64> {
        let segment = self.segments.iter().find(|segment| segment.offsets.start >= offset)?;
        Some(address.wrapping_add(segment.offsets.start - offset).wrapping_sub(segment.address))
    }

    pub(crate) fn section(&self, name: &str) -> Option<&Section> {
        self.sections.iter().find(|section| section.name == name && section.place.compressed_size != 0)
    }

    pub fn has_section(&self, name: &str) -> bool {
        self.section(name).is_some()
    }

    pub(crate) fn is_in_plt(&self, address: u64) -> bool {
        self.sections
            .iter()
            .any(|section| section.name.starts_with(".plt") && section.addresses.contains(&address))
    }

    /// Decompressed.
    pub(crate) fn section_bytes(&self, name: &str) -> Option<Vec<u8>> {
        let CompressedFileRange { format, offset, compressed_size, uncompressed_size } =
            self.section(name)?.place;
        let data = self.read(offset, compressed_size).filter(|_| uncompressed_size <= MAX_SECTION_BYTES)?;
        if format == object::CompressionFormat::None {
            return Some(data);
        }
        Some(CompressedData { format, data: &data, uncompressed_size }.decompress().ok()?.into_owned())
    }

    /// The largest executable segment.
    pub fn code_addresses(&self) -> Option<Range<u64>> {
        let size = |segment: &&Segment| segment.offsets.end - segment.offsets.start;
        let segment = self.segments.iter().filter(|segment| segment.is_code).max_by_key(size)?;
        Some(segment.address..segment.address.checked_add(size(&segment))?)
    }

    /// Whether it defines or imports this name for the dynamic linker.
    pub fn has_dynamic_name(&self, name: &str) -> bool {
        self.section_bytes(".dynstr")
            .is_some_and(|names| names.split(|byte| *byte == 0).any(|known| known.ends_with(name.as_bytes())))
    }

    /// The loaded bytes at these addresses.
    pub(crate) fn bytes_at(&self, addresses: Range<u64>) -> Option<Vec<u8>> {
        let segment = self.segments.iter().rfind(|segment| segment.address <= addresses.start)?;
        let offset = segment.offsets.start.checked_add(addresses.start - segment.address)?;
        let length = addresses.end.checked_sub(addresses.start)?;
        (offset.checked_add(length)? <= segment.offsets.end).then(|| self.read(offset, length))?
    }

    fn read(&self, offset: u64, length: u64) -> Option<Vec<u8>> {
        (offset.checked_add(length)? <= self.version[0] as u64).then_some(())?;
        let mut bytes = vec![0; length as usize];
        (self.file.read_exact_at(&mut bytes, offset).is_ok() && self.is_unchanged()).then_some(bytes)
    }
}

/// A position of its own in a file that several threads read.
pub(crate) struct Cursor<'file> {
    file: &'file File,
    at: u64,
    length: u64,
}

impl Read for Cursor<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.file.read_at(buffer, self.at).inspect(|bytes| self.at += *bytes as u64)
    }
}

impl Seek for Cursor<'_> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.at = match to {
            SeekFrom::Start(at) => at,
            SeekFrom::End(offset) => self.length.wrapping_add_signed(offset),
            SeekFrom::Current(offset) => self.at.wrapping_add_signed(offset),
        };
        Ok(self.at)
    }
}
