//! One step from a frame to its caller's, by `.eh_frame`.
//!
//! Only pc, sp, fp and lr are tracked: compilers find a frame by no other register. A rule is worked out once
//! for each address and serves every process that maps the file.

use crate::{Binary, arch};
use gimli::{
    BaseAddresses, CfaRule, CieOrFde, EhFrame, EhFrameHdr, EhFrameOffset, EndianSlice, LittleEndian,
};
use gimli::{Operation, Register, RegisterRule, UnwindContext, UnwindExpression, UnwindSection};
use rustc_hash::FxHashMap;
use std::ops::Range;

type Bytes<'data> = EndianSlice<'data, LittleEndian>;
type Entry<'data> = gimli::FrameDescriptionEntry<Bytes<'data>>;

#[derive(Clone, Copy, Debug)]
pub struct Registers {
    pub pc: u64,
    pub sp: u64,
    pub fp: u64,
    pub lr: u64,
    /// `pc` is where the frame was interrupted, rather than a return address.
    pub interrupted: bool,
}

impl Registers {
    /// An address inside the instruction that the frame is at.
    pub fn address(&self) -> u64 {
        self.pc.wrapping_sub(u64::from(!self.interrupted))
    }
}

pub enum Step {
    Caller(Registers),
    /// The thread's first frame.
    Root,
    Lost,
}

#[derive(Clone, Copy)]
enum Base {
    Sp,
    Fp,
    /// The caller's stack pointer.
    Cfa,
}

type Place = (Base, i32);

#[derive(Clone, Copy)]
enum Rule {
    Unknown,
    Root,
    Frame {
        cfa: Place,
        /// The CFA is stored at that place, and this is added to it.
        indirect: Option<i32>,
        /// `None` for a register that still holds the caller's value.
        fp: Option<Place>,
        return_address: Option<Place>,
        is_signal: bool,
    },
}

const LEAF: Rule = match arch::CALL_PUSHES {
    true => Rule::Frame {
        cfa: (Base::Sp, 8),
        indirect: None,
        fp: None,
        return_address: Some((Base::Sp, 0)),
        is_signal: false,
    },
    false => {
        Rule::Frame { cfa: (Base::Sp, 0), indirect: None, fp: None, return_address: None, is_signal: false }
    }
};
const FRAME_POINTER: Rule = Rule::Frame {
    cfa: (Base::Fp, 16),
    indirect: None,
    fp: Some((Base::Fp, 0)),
    return_address: Some((Base::Fp, 8)),
    is_signal: false,
};

/// For code that was generated at run time, which mostly keeps a frame pointer.
pub fn step_without_tables(registers: &Registers, read: &impl Fn(u64) -> Option<u64>) -> Step {
    apply(FRAME_POINTER, registers, read).map_or(Step::Lost, Step::Caller)
}

fn apply(rule: Rule, from: &Registers, read: &impl Fn(u64) -> Option<u64>) -> Option<Registers> {
    let Rule::Frame { cfa, indirect, fp, return_address, is_signal } = rule else { return None };
    let address = |(base, offset): Place, cfa: u64| {
        [from.sp, from.fp, cfa][base as usize].wrapping_add_signed(offset.into())
    };
    let sp = match indirect {
        Some(addend) => read(address(cfa, 0))?.wrapping_add_signed(addend.into()),
        None => address(cfa, 0),
    };
    let pc = match return_address {
        Some(place) => read(address(place, sp))?,
        None => from.interrupted.then_some(from.lr)?,
    };
    // In an epilogue the rule may still name a slot that has been popped, and so was not copied.
    let fp = fp.and_then(|place| read(address(place, sp))).unwrap_or(from.fp);
    let advances = is_signal || sp > from.sp || (from.interrupted && sp == from.sp);
    advances.then_some(Registers { pc: pc & arch::ADDRESS_MASK, sp, fp, lr: 0, interrupted: is_signal })
}

#[derive(Default)]
pub struct Unwinder {
    frames: Vec<u8>,
    header: Vec<u8>,
    bases: BaseAddresses,
    /// Each entry's start and offset, for a file that has no search table of its own.
    index: Vec<(u64, usize)>,
    rules: FxHashMap<u64, Rule>,
    is_vdso: bool,
    /// Its start code has no unwind entry.
    is_loader: bool,
}

impl Unwinder {
    pub fn new(binary: &Binary) -> Self {
        let start = |name| binary.section(name).map_or(0, |section| section.addresses.start);
        let mut unwinder = Self {
            frames: binary.section_bytes(".eh_frame").unwrap_or_default(),
            header: binary.section_bytes(".eh_frame_hdr").unwrap_or_default(),
            bases: BaseAddresses::default()
                .set_eh_frame(start(".eh_frame"))
                .set_eh_frame_hdr(start(".eh_frame_hdr")),
            is_vdso: binary.name().starts_with("linux-vdso"),
            is_loader: binary.name().starts_with("ld-"),
            ..Self::default()
        };
        if unwinder.header.is_empty() {
            unwinder.index =
                unwinder.entries().map(|entry| (entry.initial_address(), entry.offset())).collect();
            unwinder.index.sort_unstable();
        }
        unwinder
    }

    fn section(&self) -> EhFrame<Bytes<'_>> {
        let mut section = EhFrame::new(&self.frames, LittleEndian);
        section.set_vendor(arch::VENDOR);
        section
    }

    fn entries(&self) -> impl Iterator<Item = Entry<'_>> {
        let mut entries = self.section().entries(&self.bases);
        std::iter::from_fn(move || entries.next().ok()?).filter_map(|entry| match entry {
            CieOrFde::Fde(partial) => partial.parse(EhFrame::cie_from_offset).ok(),
            CieOrFde::Cie(_) => None,
        })
    }

    fn entry(&self, address: u64) -> Option<Entry<'_>> {
        let (section, bases) = (self.section(), &self.bases);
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

    /// The function of this file that the instruction before `return_address` calls, if it names one. Where
    /// the call in fact ended up in another file, that function must have left by a jump, with no frame.
    pub fn callee(&self, binary: &Binary, return_address: u64) -> Option<u64> {
        let before = binary.bytes_at(return_address.checked_sub(5)?..return_address)?;
        let target = arch::direct_call(before.try_into().ok()?, return_address)?;
        (!binary.is_in_plt(target) && self.function(target)?.start == target).then_some(target)
    }

    /// False if the unwind table says that the address is reached with a frame already built.
    pub fn is_ordinary_entry(&self, address: u64) -> bool {
        match self.find_rule(address) {
            Some(Rule::Frame { cfa: (base, offset), is_signal, .. }) => {
                matches!(base, Base::Sp) && offset == 8 * i32::from(arch::CALL_PUSHES) && !is_signal
            }
            Some(Rule::Root) => false,
            _ => true,
        }
    }

    pub fn step(&mut self, bias: u64, registers: &Registers, read: &impl Fn(u64) -> Option<u64>) -> Step {
        let address = registers.address().wrapping_sub(bias);
        let rule = self.rules.get(&address).copied().unwrap_or_else(|| {
            let rule = self.find_rule(address).unwrap_or(Rule::Unknown);
            self.rules.insert(address, rule);
            rule
        });
        let caller = match (rule, arch::SIGNAL_FRAME_FP) {
            (Rule::Root, _) => return Step::Root,
            (Rule::Unknown, _) if registers.interrupted => apply(LEAF, registers, read),
            (Rule::Unknown, _) if self.is_loader => return Step::Root,
            (Rule::Unknown, Some(offset)) if self.is_vdso => {
                let [fp, lr, sp, pc] =
                    [0, 8, 16, 24].map(|at| read(registers.sp.wrapping_add(offset + at)).unwrap_or(0));
                Some(Registers { pc, sp, fp, lr, interrupted: true })
            }
            // An old glibc's `_start` on AArch64 has no unwind entry, but ends the chain of frame records.
            (Rule::Unknown, _) if !arch::CALL_PUSHES && registers.fp == 0 => return Step::Root,
            (Rule::Unknown, _) => apply(FRAME_POINTER, registers, read),
            _ => apply(rule, registers, read),
        };
        // A return address of 0 marks a thread's start, but not where its place was only guessed.
        caller
            .filter(|caller| caller.pc != 0 || !matches!(rule, Rule::Unknown))
            .map_or(Step::Lost, Step::Caller)
    }

    fn find_rule(&self, address: u64) -> Option<Rule> {
        let (entry, mut context) = (self.entry(address)?, UnwindContext::new());
        let row = entry.unwind_info_for_address(&self.section(), &self.bases, &mut context, address).ok()?;
        let operations = |expression: &UnwindExpression<usize>| {
            let mut operations = expression.get(&self.section()).ok()?.operations(entry.cie().encoding());
            Some(std::iter::from_fn(|| operations.next().ok()?).collect::<Vec<_>>())
        };
        let saved = |register| match row.register(register) {
            None | Some(RegisterRule::SameValue | RegisterRule::Undefined) => Some(None),
            Some(RegisterRule::Offset(offset)) => Some(Some((Base::Cfa, offset.try_into().ok()?))),
            Some(RegisterRule::Expression(expression)) => match operations(&expression)?[..] {
                [Operation::RegisterOffset { register, offset, .. }] => Some(Some(place(register, offset)?)),
                _ => None,
            },
            _ => None,
        };
        let return_register = entry.cie().return_address_register();
        if row.register(return_register) == Some(RegisterRule::Undefined) {
            return Some(Rule::Root);
        }
        let (cfa, indirect) = match row.cfa() {
            CfaRule::RegisterAndOffset { register, offset } => (place(*register, *offset)?, None),
            CfaRule::Expression(expression) => cfa_by_expression(&operations(expression)?, address)?,
        };
        let (fp, is_signal) = (saved(arch::FP).flatten(), entry.is_signal_trampoline());
        Some(Rule::Frame { cfa, indirect, fp, return_address: saved(return_register)?, is_signal })
    }
}

fn place(register: Register, offset: i64) -> Option<Place> {
    let (_, base) =
        [(arch::SP, Base::Sp), (arch::FP, Base::Fp)].into_iter().find(|(known, _)| *known == register)?;
    Some((base, offset.try_into().ok()?))
}

/// The expressions of signal frames, realigned stacks and the PLT.
fn cfa_by_expression(operations: &[Operation<Bytes>], address: u64) -> Option<(Place, Option<i32>)> {
    let (Operation::RegisterOffset { register, offset, .. }, rest) = operations.split_first()? else {
        return None;
    };
    match rest {
        [Operation::Deref { .. }] => Some((place(*register, *offset)?, Some(0))),
        [Operation::Deref { .. }, Operation::PlusConstant { value }] => {
            Some((place(*register, *offset)?, Some(*value as i32)))
        }
        [
            Operation::RegisterOffset { .. },
            _,
            Operation::And,
            Operation::UnsignedConstant { value },
            Operation::Ge,
            ..,
        ] => Some((place(*register, offset.checked_add(if address & 15 >= *value { 8 } else { 0 })?)?, None)),
        _ => None,
    }
}
