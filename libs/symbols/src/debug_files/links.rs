//! The sections in which one file names another.

use crate::Binary;
use gimli::{EndianSlice, LittleEndian, Reader};
use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

/// A path that ends in a NUL, and the bytes after it.
fn split_path(bytes: &[u8]) -> Option<(PathBuf, &[u8])> {
    let path = CStr::from_bytes_until_nul(bytes).ok()?.to_bytes();
    Some((OsStr::from_bytes(path).into(), &bytes[path.len() + 1..]))
}

/// From a stripped file to its debug file.
#[derive(Clone)]
pub struct DebugLink {
    pub name: PathBuf,
    /// A CRC-32 of the whole debug file.
    pub checksum: u32,
}

impl DebugLink {
    pub(crate) fn of(binary: &Binary) -> Option<Self> {
        let section = binary.section_bytes(".gnu_debuglink")?;
        let (name, rest) = split_path(&section)?;
        Some(Self { name, checksum: u32::from_le_bytes(*rest.last_chunk()?) })
    }
}

/// From a debug file to the one that it shares with others, in GNU's form or in DWARF 5's.
pub struct SupplementLink {
    pub path: PathBuf,
    pub id: Vec<u8>,
}

impl SupplementLink {
    pub fn of(binary: &Binary) -> Option<Self> {
        let Some(section) = binary.section_bytes(".gnu_debugaltlink") else {
            return Self::in_dwarf_5(binary);
        };
        let (path, id) = split_path(&section)?;
        Some(Self { path, id: id.into() })
    }

    /// Both files have this section, with the same checksum.
    fn in_dwarf_5(binary: &Binary) -> Option<Self> {
        const VERSION_AND_FLAG_BYTES: usize = 3;
        let section = binary.section_bytes(".debug_sup")?;
        let (path, rest) = split_path(section.get(VERSION_AND_FLAG_BYTES..)?)?;
        let mut rest = EndianSlice::new(rest, LittleEndian);
        let length = rest.read_uleb128().ok()?;
        Some(Self { path, id: rest.slice().get(..length as usize)?.into() })
    }

    pub fn leads_to(&self, file: &Binary) -> bool {
        let is_own_end = |link: Self| link.id == self.id && link.path.as_os_str().is_empty();
        file.build_id.as_ref() == Some(&self.id) || Self::in_dwarf_5(file).is_some_and(is_own_end)
    }
}
