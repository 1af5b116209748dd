//! An ELF file's segments and sections. Its symbols are left unread: a traced program may be waiting for us.

use object::elf::{self, FileHeader64, ProgramHeader64, SectionHeader64};
use object::read::elf::{CompressionHeader, FileHeader, NoteIterator, ProgramHeader, SectionHeader};
use object::{CompressedFileRange, CompressionFormat, Endianness, ReadRef};
use std::ops::Range;

type Header = FileHeader64<Endianness>;

pub struct Headers {
    pub entry: u64,
    pub processor: &'static str,
    /// Those that are loaded.
    pub segments: Vec<Segment>,
    pub sections: Vec<Section>,
    pub build_id: Option<Vec<u8>>,
}

pub struct Segment {
    pub address: u64,
    pub bytes_in_memory: u64,
    pub offsets: Range<u64>,
    pub is_code: bool,
}

pub struct Section {
    pub name: String,
    pub addresses: Range<u64>,
    pub place: CompressedFileRange,
    pub is_code: bool,
}

impl Headers {
    pub fn read<'data>(data: impl ReadRef<'data>) -> Option<Self> {
        let header = Header::parse(data).ok()?;
        let endian = header.endian().ok()?;
        let segments = header.program_headers(endian, data).ok()?;
        let sections = header.sections(endian, data).ok()?;
        let section = |header: &SectionHeader64<Endianness>| {
            let address = header.sh_addr(endian);
            let name = str::from_utf8(sections.section_name(endian, header).ok()?).ok()?;
            let (name, place) = match name.strip_prefix(".zdebug_") {
                Some(rest) => (format!(".debug_{rest}"), gnu_compressed_place(header, endian, data)?),
                None => (name.into(), place_of(header, endian, data)?),
            };
            let addresses = address..address.saturating_add(header.sh_size(endian));
            Some(Section {
                name,
                addresses,
                place,
                is_code: header.sh_flags(endian).contains(elf::SHF_EXECINSTR),
            })
        };
        let in_sections = sections.iter().map(|section| section.notes(endian, data));
        let in_segments = segments.iter().map(|segment| segment.notes(endian, data));
        let loaded = segments.iter().filter(|segment| segment.p_type(endian) == elf::PT_LOAD);
        Some(Self {
            entry: header.e_entry(endian),
            processor: match header.e_machine(endian) {
                elf::EM_X86_64 => "x86_64",
                elf::EM_AARCH64 => "aarch64",
                _ => "other",
            },
            segments: loaded.map(|segment| segment_of(segment, endian)).collect(),
            sections: sections.iter().filter_map(section).collect(),
            build_id: in_sections.chain(in_segments).find_map(|notes| build_id_in(notes.ok()??, endian)),
        })
    }
}

fn segment_of(header: &ProgramHeader64<Endianness>, endian: Endianness) -> Segment {
    let (offset, bytes) = header.file_range(endian);
    Segment {
        address: header.p_vaddr(endian),
        bytes_in_memory: header.p_memsz(endian),
        offsets: offset..offset.saturating_add(bytes),
        is_code: header.p_flags(endian).contains(elf::PF_X),
    }
}

fn place_of<'data>(
    header: &SectionHeader64<Endianness>,
    endian: Endianness,
    data: impl ReadRef<'data>,
) -> Option<CompressedFileRange> {
    let Some((compression, offset, compressed_size)) = header.compression(endian, data).ok()? else {
        return Some(CompressedFileRange::none(header.file_range(endian)));
    };
    let format = match compression.ch_type(endian) {
        elf::ELFCOMPRESS_ZLIB => CompressionFormat::Zlib,
        elf::ELFCOMPRESS_ZSTD => CompressionFormat::Zstandard,
        _ => return None,
    };
    Some(CompressedFileRange {
        format,
        offset,
        compressed_size,
        uncompressed_size: compression.ch_size(endian),
    })
}

/// In the older form, a section starts with `ZLIB` and its size.
fn gnu_compressed_place<'data>(
    header: &SectionHeader64<Endianness>,
    endian: Endianness,
    data: impl ReadRef<'data>,
) -> Option<CompressedFileRange> {
    const PREFIX_BYTES: u64 = 12;
    let (offset, bytes) = header.file_range(endian)?;
    let size = data.read_bytes_at(offset, PREFIX_BYTES).ok()?.strip_prefix(b"ZLIB")?;
    Some(CompressedFileRange {
        format: CompressionFormat::Zlib,
        offset: offset + PREFIX_BYTES,
        compressed_size: bytes.checked_sub(PREFIX_BYTES)?,
        uncompressed_size: u64::from_be_bytes(size.try_into().ok()?),
    })
}

fn build_id_in(notes: NoteIterator<Header>, endian: Endianness) -> Option<Vec<u8>> {
    let mut notes = notes.map_while(Result::ok);
    let note =
        notes.find(|note| note.name() == elf::ELF_NOTE_GNU && note.n_type(endian) == elf::NT_GNU_BUILD_ID)?;
    Some(note.desc().into())
}
