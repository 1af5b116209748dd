//! The unwind table that is kept for debuggers. With `-g` and no `.eh_frame`, it is the only one.

use super::cfi::{self, Bytes};
use super::rule::Rule;
use crate::range_map::RangeMap;
use crate::{Binary, arch};
use gimli::{BaseAddresses, DebugFrame, DebugFrameOffset, LittleEndian, UnwindSection};
use std::ops::Range;

const SECTION: &str = ".debug_frame";

pub struct DebugTable {
    bytes: Vec<u8>,
    entries: RangeMap<DebugFrameOffset>,
}

fn section(bytes: &[u8]) -> DebugFrame<Bytes<'_>> {
    let mut section = DebugFrame::new(bytes, LittleEndian);
    section.set_vendor(arch::VENDOR);
    section
}

impl DebugTable {
    /// A thread may be waiting for its stack, so a debug file is not searched for at length.
    pub fn read(binary: &Binary) -> Self {
        let in_debug_file = || binary.search().nearby().file?.section_bytes(SECTION);
        let bytes = binary.section_bytes(SECTION).or_else(in_debug_file).unwrap_or_default();
        let bases = BaseAddresses::default();
        // The entry of a function that the linker dropped stays behind, at address 0.
        let kept =
            cfi::entries(section(&bytes), &bases).filter(|entry| binary.is_code(entry.initial_address()));
        let entries =
            kept.map(|entry| (entry.initial_address()..entry.end_address(), entry.offset().into())).collect();
        Self { bytes, entries }
    }

    pub fn function(&self, address: u64) -> Option<Range<u64>> {
        self.entries.containing(address).next().map(|(code, _)| code.clone())
    }

    pub fn rule(&self, address: u64) -> Option<Rule> {
        let (_, offset) = self.entries.containing(address).next()?;
        let section = section(&self.bytes);
        let bases = BaseAddresses::default();
        let entry = section.fde_from_offset(&bases, *offset, DebugFrame::cie_from_offset).ok()?;
        cfi::rule(&section, &bases, &entry, address)
    }
}
