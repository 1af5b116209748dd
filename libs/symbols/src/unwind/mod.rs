//! Finds the rule that leads from a frame to its caller's: in `.eh_frame`, in `.debug_frame`, or from the code.

mod cfi;
mod debug_frame;
mod inference;
mod lazy_binding;
mod rule;

use crate::{Binary, arch};
use cfi::{Bytes, Entry};
use debug_frame::DebugTable;
use gimli::{BaseAddresses, EhFrame, EhFrameHdr, EhFrameOffset, LittleEndian, UnwindSection};
use rule::{Base, CodeKind, FrameRule, Rule};
pub use rule::{Memory, Registers, Step, StepRule};
use std::cell::OnceCell;
use std::ops::Range;

/// Reading a larger table whole would hold up the thread whose stack is being unwound.
const MOST_READ_AT_ONCE: u64 = 1 << 20;
const PLT_HEADER_BYTES: u64 = 32;

#[derive(Default)]
pub struct Unwinder {
    frames: Vec<u8>,
    header: Vec<u8>,
    bases: BaseAddresses,
    /// Each entry's start and offset, for a file that has no search table of its own.
    index: Vec<(u64, usize)>,
    /// Set if `frames` is all zeros but for the entries that have been asked for.
    unread_frames: Option<Range<u64>>,
    kind: CodeKind,
    debug_table: OnceCell<DebugTable>,
}

impl Unwinder {
    pub fn new(binary: &Binary) -> Self {
        Self::with_limit(binary, u64::MAX)
    }

    /// Reads a large table entry by entry. Call [`Self::read_entry`] before asking about an address.
    pub fn on_demand(binary: &Binary) -> Self {
        Self::with_limit(binary, MOST_READ_AT_ONCE)
    }

    fn with_limit(binary: &Binary, most_read: u64) -> Self {
        let addresses = |name| binary.section(name).map_or(0..0, |section| section.addresses.clone());
        let frames = addresses(".eh_frame");
        let name = binary.name();
        let kind = if name.starts_with("linux-vdso") {
            CodeKind::Vdso
        } else if name.starts_with("ld-") {
            CodeKind::Loader
        } else {
            CodeKind::Ordinary
        };
        let mut unwinder = Self {
            header: binary.section_bytes(".eh_frame_hdr").unwrap_or_default(),
            bases: BaseAddresses::default()
                .set_eh_frame(frames.start)
                .set_eh_frame_hdr(addresses(".eh_frame_hdr").start),
            kind,
            ..Self::default()
        };
        let bytes = frames.end - frames.start;
        let is_large = bytes > most_read && binary.bytes_at(frames.end - 1..frames.end).is_some();
        if is_large && bytes <= u32::MAX.into() && !unwinder.header.is_empty() {
            // Pages of zeros take no memory until they are written.
            unwinder.frames = vec![0; bytes as usize];
            unwinder.unread_frames = Some(frames);
        } else {
            unwinder.frames = binary.section_bytes(".eh_frame").unwrap_or_default();
        }
        if unwinder.header.is_empty() {
            unwinder.index =
                unwinder.entries().map(|entry| (entry.initial_address(), entry.offset())).collect();
            unwinder.index.sort_unstable();
        }
        unwinder
    }

    /// Makes sure that the entry for an address, and the common part that it points back to, are in memory.
    pub fn read_entry(&mut self, binary: &Binary, address: u64) -> Option<()> {
        let section_start = self.unread_frames.as_ref()?.start;
        let header = EhFrameHdr::new(&self.header, LittleEndian).parse(&self.bases, 8).ok()?;
        let entry = header.table()?.lookup(address, &self.bases).ok()?.direct().ok()?;
        let mut read_record = |start: u64| {
            let place = self.frames.get_mut(start.checked_sub(section_start)? as usize..)?;
            // A record starts with its length, which is never 0.
            let is_unread = place.first_chunk() == Some(&[0; 4]);
            if is_unread {
                let length = binary.bytes_at(start..start.checked_add(4)?)?;
                let length = u32::from_le_bytes(length.try_into().ok()?);
                let record = binary.bytes_at(start..start.checked_add(4 + u64::from(length))?)?;
                place.get_mut(..record.len())?.copy_from_slice(&record);
            }
            Some(u32::from_le_bytes(*place.get(4..)?.first_chunk()?))
        };
        let distance_back = read_record(entry)?;
        read_record((entry + 4).checked_sub(distance_back.into())?).map(drop)
    }

    fn section(&self) -> EhFrame<Bytes<'_>> {
        let mut section = EhFrame::new(&self.frames, LittleEndian);
        section.set_vendor(arch::VENDOR);
        section
    }

    fn entries(&self) -> impl Iterator<Item = Entry<'_>> {
        cfi::entries(self.section(), &self.bases)
    }

    /// All that have an entry, if the table has been read whole.
    pub(crate) fn functions(&self) -> impl Iterator<Item = Range<u64>> {
        self.entries().map(|entry| entry.initial_address()..entry.end_address())
    }

    fn entry(&self, address: u64) -> Option<Entry<'_>> {
        let section = self.section();
        let bases = &self.bases;
        if self.header.is_empty() {
            let (_, offset) =
                self.index[self.index.partition_point(|(start, _)| *start <= address).checked_sub(1)?];
            let entry = section.fde_from_offset(bases, EhFrameOffset(offset), EhFrame::cie_from_offset);
            return entry.ok().filter(|entry| entry.contains(address));
        }
        let header = EhFrameHdr::new(&self.header, LittleEndian).parse(bases, 8).ok()?;
        header.table()?.fde_for_address(&section, bases, address, EhFrame::cie_from_offset).ok()
    }

    /// The function around an address, which stripping does not hide.
    pub fn function(&self, address: u64) -> Option<Range<u64>> {
        self.entry(address).map(|entry| entry.initial_address()..entry.end_address())
    }

    /// Where the instruction before `return_address` leads, if it is a direct call within the file.
    pub fn call_target(binary: &Binary, return_address: u64) -> Option<u64> {
        let before = binary.bytes_at(return_address.checked_sub(5)?..return_address)?;
        arch::direct_call(before.try_into().ok()?, return_address)
            .filter(|target| binary.extent.contains(target))
    }

    /// How far above the stack pointer the function that begins at `start` keeps its frame pointer, at the least, when
    /// `next` is the instruction that it will run next.
    pub fn frame_pointer_distance(binary: &Binary, start: u64, next: u64) -> Option<u64> {
        inference::frame_pointer_distance(binary, start, next)
    }

    /// False if the unwind table says that the address is reached with a frame already built.
    pub fn is_ordinary_entry(&self, address: u64) -> bool {
        match self.find_rule(address) {
            Some(Rule::Frame(FrameRule { cfa: (base, offset), is_signal, .. })) => {
                matches!(base, Base::Sp) && offset == 8 * i32::from(arch::CALL_PUSHES) && !is_signal
            }
            Some(Rule::Root) => false,
            _ => true,
        }
    }

    /// Whether the instruction before this address is a call.
    pub fn follows_call(binary: &Binary, address: u64) -> bool {
        let Some(section) = binary.code_section_at(address.wrapping_sub(1)) else { return false };
        let start = section.start.max(address.saturating_sub(arch::LONGEST_INSTRUCTION));
        binary.bytes_at(start..address).is_some_and(|code| arch::ends_with_call(&code))
    }

    /// Whether a signal handler returns to just after this address, though no call is there.
    pub fn is_signal_return(&self, address: u64) -> bool {
        self.kind == CodeKind::Vdso || self.entry(address).is_some_and(|entry| entry.is_signal_trampoline())
    }

    fn debug_table(&self, binary: &Binary) -> &DebugTable {
        self.debug_table.get_or_init(|| DebugTable::read(binary))
    }

    /// As [`Self::function`], by either table.
    pub fn any_function(&self, binary: &Binary, address: u64) -> Option<Range<u64>> {
        self.function(address).or_else(|| self.debug_table(binary).function(address))
    }

    /// `address` is the start of an instruction that was interrupted, or else the last byte of a call.
    pub fn rule(&self, binary: &Binary, address: u64, is_in_call: bool) -> StepRule {
        let kind = match self.kind {
            _ if binary.is_in_plt(address) => CodeKind::Plt,
            // An entry that we cannot follow is no sign of the loader's start code.
            CodeKind::Loader if self.entry(address).is_some() => CodeKind::Ordinary,
            kind => kind,
        };
        let rule = match self.find_rule(address) {
            None if is_in_call && inference::is_first_call(binary, address) => Some(Rule::Root),
            None if kind == CodeKind::Plt => {
                let before =
                    binary.bytes_at(address.saturating_sub(PLT_HEADER_BYTES)..address).unwrap_or_default();
                let pushed = FrameRule::plain((Base::Sp, 16), None, Some((Base::Sp, 8)));
                arch::has_pushed_in_plt(&before).then_some(Rule::Frame(pushed))
            }
            None if kind == CodeKind::Ordinary => self.debug_table(binary).rule(address).or_else(|| {
                inference::infer(binary, address.wrapping_add(is_in_call.into()), is_in_call)
                    .map(Rule::Inferred)
            }),
            rule => rule,
        };
        StepRule { rule: rule.unwrap_or(Rule::Unknown), kind }
    }

    fn find_rule(&self, address: u64) -> Option<Rule> {
        let entry = self.entry(address)?;
        let rule_at = |address| cfi::rule(&self.section(), &self.bases, &entry, address);
        match self.kind {
            CodeKind::Loader => lazy_binding::corrected_rule(entry.initial_address(), address, rule_at),
            _ => rule_at(address),
        }
    }
}
