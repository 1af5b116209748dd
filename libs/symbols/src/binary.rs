//! An ELF file that is held open, so that it can be read after it has been replaced or deleted.

use crate::debug_files::{DebugFiles, DebugLink, Fault, Found, Root, Search};
use crate::headers::{Headers, Section, Segment};
use jtrace_trace::Toolchain;
use object::read::elf::ElfFile64;
use object::{CompressedData, CompressedFileRange, Endianness, ReadCache};
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

/// A corrupt header must not make us allocate without bound.
pub(crate) const MAX_SECTION_BYTES: u64 = 2 << 30;

pub(crate) type Elf<'cache, 'file> = ElfFile64<'cache, Endianness, &'cache ReadCache<Cursor<'file>>>;

pub struct Binary {
    /// As the program knew it.
    pub path: PathBuf,
    file: File,
    version: Version,
    /// From the lowest loaded address to the highest.
    pub extent: Range<u64>,
    pub entry: u64,
    segments: Vec<Segment>,
    sections: Vec<Section>,
    /// The addresses of the sections that hold instructions. A debug file knows them too.
    code: Vec<Range<u64>>,
    pub build_id: Option<Vec<u8>>,
    pub(crate) processor: &'static str,
    debug_files: Arc<DebugFiles>,
    root: Option<Arc<Root>>,
    debug_file: OnceLock<Found>,
}

/// It changes when the file is written to.
#[derive(Clone, Copy, PartialEq)]
struct Version {
    length: u64,
    modified_s: i64,
    modified_ns: i64,
}

impl Version {
    fn of(file: &File) -> io::Result<Self> {
        let status = file.metadata()?;
        Ok(Self { length: status.size(), modified_s: status.mtime(), modified_ns: status.mtime_nsec() })
    }
}

impl Binary {
    /// Never blocks, whatever is at `path`.
    pub fn open_file(path: &Path) -> io::Result<File> {
        File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path)
    }

    pub fn new(path: PathBuf, file: File) -> Option<Self> {
        let version = Version::of(&file).ok()?;
        let headers = Headers::read(&ReadCache::new(Cursor { file: &file, at: 0, length: version.length }));
        let Headers { entry, processor, segments, sections, build_id } = headers?;
        let code = sections
            .iter()
            .filter(|section| section.is_code)
            .map(|section| section.addresses.clone())
            .collect();
        let start = segments.iter().map(|segment| segment.address).min().unwrap_or(0);
        let ends = segments.iter().map(|segment| segment.address.saturating_add(segment.bytes_in_memory));
        let extent = start..ends.max().unwrap_or(0);
        let binary = Self {
            path,
            file,
            version,
            extent,
            entry,
            segments,
            sections,
            code,
            build_id,
            processor,
            debug_files: Arc::default(),
            root: None,
            debug_file: OnceLock::new(),
        };
        binary.is_unchanged().then_some(binary)
    }

    pub fn open(path: &Path) -> Result<Self, Fault> {
        let file = Self::open_file(path).map_err(|error| match error.kind() {
            io::ErrorKind::NotFound | io::ErrorKind::NotADirectory => Fault::Missing,
            kind => Fault::Unreadable(kind),
        })?;
        let mut start = [0; 5];
        match file.read_exact_at(&mut start, 0).map(|()| &start) {
            Ok(b"\x7fELF\x02") => {
                Self::new(path.into(), file).filter(Self::holds_all_sections).ok_or(Fault::Damaged)
            }
            Ok(b"\x7fELF\x01") => Err(Fault::OtherProcessor),
            _ => Err(Fault::Damaged),
        }
    }

    fn holds_all_sections(&self) -> bool {
        let mut places = self.sections.iter().map(|section| &section.place);
        places.all(|place| place.offset.saturating_add(place.compressed_size) <= self.length())
    }

    fn length(&self) -> u64 {
        self.version.length
    }

    /// When the file was written, in seconds since 1970.
    pub fn modified_unix_s(&self) -> u64 {
        self.version.modified_s.max(0) as u64
    }

    /// The language whose tools built it, where that shows.
    pub fn toolchain(&self) -> Toolchain {
        if self.has_section(".go.buildinfo") || self.has_section(".gopclntab") {
            return Toolchain::Go;
        }
        let comment = self.section_bytes(".comment").unwrap_or_default();
        if String::from_utf8_lossy(&comment).contains("rustc") { Toolchain::Rust } else { Toolchain::Other }
    }

    /// Says where else to look for its debug file. `root` is that of the container that it ran in.
    pub fn with_debug_files(self, debug_files: Arc<DebugFiles>, root: Option<Arc<Root>>) -> Self {
        Self { debug_files, root, ..self }
    }

    pub(crate) fn search(&self) -> Search {
        Search {
            files: self.debug_files.clone(),
            root: self.root.clone(),
            module: self.path.clone(),
            build_id: self.build_id.clone(),
            link: DebugLink::of(self),
            processor: self.processor.into(),
        }
    }

    /// Nothing is looked for if the file has debug information of its own.
    pub(crate) fn debug_file(&self) -> &Found {
        self.debug_file.get_or_init(|| {
            if self.has_section(".debug_info") { Found::default() } else { self.search().everywhere() }
        })
    }

    /// The CRC-32 of the whole file.
    pub(crate) fn checksum(&self) -> Option<u32> {
        const STEP: u64 = 1 << 20;
        let mut hasher = crc32fast::Hasher::new();
        for offset in (0..self.length()).step_by(STEP as usize) {
            hasher.update(&self.read(offset, STEP.min(self.length() - offset))?);
        }
        Some(hasher.finalize())
    }

    pub(crate) fn code_section_at(&self, address: u64) -> Option<Range<u64>> {
        self.code.iter().find(|addresses| addresses.contains(&address)).cloned()
    }

    pub fn is_code(&self, address: u64) -> bool {
        self.code_section_at(address).is_some()
    }

    pub(crate) fn with_elf<T>(&self, read: impl FnOnce(&Elf) -> Option<T>) -> Option<T> {
        let cache = ReadCache::new(Cursor { file: &self.file, at: 0, length: self.length() });
        read(&Elf::parse(&cache).ok()?).filter(|_| self.is_unchanged())
    }

    pub fn is_unchanged(&self) -> bool {
        Version::of(&self.file).is_ok_and(|version| version == self.version)
    }

    /// It has no name left, so only those who hold it open keep its space in use.
    pub fn is_deleted(&self) -> bool {
        self.file.metadata().is_ok_and(|status| status.nlink() == 0)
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

    pub fn is_in_plt(&self, address: u64) -> bool {
        self.sections
            .iter()
            .any(|section| section.name.starts_with(".plt") && section.addresses.contains(&address))
    }

    /// The bytes are decompressed, if need be.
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

    /// What lies between its loaded segments.
    pub fn gaps(&self) -> impl Iterator<Item = Range<u64>> {
        let gap = |pair: &[Segment]| pair[0].address.saturating_add(pair[0].bytes_in_memory)..pair[1].address;
        self.segments.windows(2).map(gap)
    }

    /// From its dynamic section to its end, where its variables are.
    pub fn data_addresses(&self) -> Option<Range<u64>> {
        Some(self.section(".dynamic")?.addresses.start..self.extent.end)
    }

    /// Whether it defines or imports this name for the dynamic linker.
    pub fn has_dynamic_name(&self, name: &str) -> bool {
        // A linker may store one name as the end of another.
        self.section_bytes(".dynstr")
            .is_some_and(|names| names.split(|byte| *byte == 0).any(|known| known.ends_with(name.as_bytes())))
    }

    /// Whether the code at this address tells the processor that it is a busy wait.
    pub fn spins_at(&self, address: u64) -> bool {
        const AROUND: u64 = 40;
        let start = (address & !3).saturating_sub(AROUND);
        let code = self.bytes_at(start..start.saturating_add(2 * AROUND));
        code.is_some_and(|code| crate::arch::is_in_spin_loop(&code, start, address))
    }

    /// The loaded bytes at these addresses.
    pub fn bytes_at(&self, addresses: Range<u64>) -> Option<Vec<u8>> {
        let segment = self.segments.iter().rfind(|segment| segment.address <= addresses.start)?;
        let offset = segment.offsets.start.checked_add(addresses.start - segment.address)?;
        let length = addresses.end.checked_sub(addresses.start)?;
        if offset.checked_add(length)? > segment.offsets.end {
            return None;
        }
        self.read(offset, length)
    }

    pub(crate) fn read(&self, offset: u64, length: u64) -> Option<Vec<u8>> {
        if offset.checked_add(length)? > self.length() {
            return None;
        }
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
