//! The file's outer layer: a header, then chunks that can each be found, checked and read alone.

pub const MAGIC: &[u8; 8] = b"\x89JTRACE\n";
/// Raised only for a change that an older reader would misread. New kinds and fields need none.
pub const VERSION: u32 = 1;
pub const HEADER_BYTES: usize = MAGIC.len() + 4;

pub const MARKER: &[u8; 8] = b"\xf1jtchunk";
/// A chunk starts with the marker, its contents' length and their checksum.
pub const PREFIX_BYTES: usize = MARKER.len() + 4 + 4;
/// The most that a chunk may hold, packed or unpacked.
pub const MAX_BYTES: usize = 16 << 20;

pub fn compressor() -> std::io::Result<zstd::bulk::Compressor<'static>> {
    let mut compressor = zstd::bulk::Compressor::new(1)?;
    // Durations are noise, in which short matches cost much time and save nothing.
    compressor.set_parameter(zstd::zstd_safe::CParameter::MinMatch(7))?;
    Ok(compressor)
}

pub fn frame(packed: &[u8]) -> Vec<u8> {
    [MARKER, &(packed.len() as u32).to_le_bytes()[..], &crc32fast::hash(packed).to_le_bytes(), packed]
        .concat()
}

pub struct Chunk<'file> {
    checksum: u32,
    pub packed: &'file [u8],
}

impl<'file> Chunk<'file> {
    /// `None` unless `bytes` starts with a whole chunk.
    pub fn at_start_of(bytes: &'file [u8]) -> Option<Self> {
        let (length, rest) = bytes.strip_prefix(MARKER)?.split_first_chunk()?;
        let (checksum, rest) = rest.split_first_chunk()?;
        let length = u32::from_le_bytes(*length) as usize;
        if length > MAX_BYTES {
            return None;
        }
        Some(Self { checksum: u32::from_le_bytes(*checksum), packed: rest.get(..length)? })
    }

    pub fn is_intact(&self) -> bool {
        crc32fast::hash(self.packed) == self.checksum
    }

    pub fn bytes_in_file(&self) -> usize {
        PREFIX_BYTES + self.packed.len()
    }
}
