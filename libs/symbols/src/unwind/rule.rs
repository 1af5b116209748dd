//! One step from a frame to its caller's.
//!
//! Only pc, sp, fp and lr are tracked: compilers find a frame by no other register. A rule serves every process
//! that maps the file.

use crate::arch;

#[derive(Clone, Copy, Debug)]
pub struct Registers {
    pub pc: u64,
    pub sp: u64,
    pub fp: u64,
    pub lr: u64,
    /// `pc` is where the frame was interrupted, rather than a return address.
    pub interrupted: bool,
    /// On AArch64 a frame record may lie anywhere in its frame, so a step by it gives too low an `sp`.
    pub is_sp_too_low: bool,
}

impl Registers {
    pub fn new(pc: u64, sp: u64, fp: u64, lr: u64, interrupted: bool) -> Self {
        Self { pc, sp, fp, lr, interrupted, is_sp_too_low: false }
    }

    /// An address inside the instruction that the frame is at.
    pub fn address(&self) -> u64 {
        self.pc.wrapping_sub(u64::from(!self.interrupted))
    }
}

pub enum Step {
    Caller(Registers),
    /// Neither a table nor the code says how to leave the frame, so a caller may have been skipped.
    GuessedCaller(Registers),
    /// The thread's first frame.
    Root,
    Lost,
}

/// What a step needs to know of the process.
pub trait Memory {
    fn word(&mut self, address: u64) -> Option<u64>;

    /// Whether a function could return to this address. `None` for code that is in no file.
    fn is_return_address(&self, address: u64) -> Option<bool>;
}

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Base {
    Sp,
    Fp,
    /// The caller's stack pointer.
    Cfa,
}

pub type Place = (Base, i32);

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub struct FrameRule {
    pub cfa: Place,
    /// The CFA is stored at that place, and this is added to it.
    pub indirect: Option<i32>,
    /// `None` for a register that still holds the caller's value.
    pub fp: Option<Place>,
    pub return_address: Option<Place>,
    pub is_signal: bool,
}

#[derive(Clone, Copy)]
pub enum Rule {
    Unknown,
    Root,
    Frame(FrameRule),
    /// Worked out from the instructions.
    Inferred(FrameRule),
}

const LEAF: FrameRule = if arch::CALL_PUSHES {
    FrameRule::plain((Base::Sp, 8), None, Some((Base::Sp, 0)))
} else {
    FrameRule::plain((Base::Sp, 0), None, None)
};
const FRAME_POINTER: FrameRule = FrameRule::plain((Base::Fp, 16), Some((Base::Fp, 0)), Some((Base::Fp, 8)));

impl FrameRule {
    pub const fn plain(cfa: Place, fp: Option<Place>, return_address: Option<Place>) -> Self {
        Self { cfa, indirect: None, fp, return_address, is_signal: false }
    }

    fn apply(&self, from: &Registers, memory: &mut impl Memory) -> Option<Registers> {
        let address = |(base, offset): Place, cfa: u64| {
            [from.sp, from.fp, cfa][base as usize].wrapping_add_signed(offset.into())
        };
        let sp = match (self.indirect, self.fp) {
            (Some(addend), _) => memory.word(address(self.cfa, 0))?.wrapping_add_signed(addend.into()),
            // The frame pointer points to where the caller's was saved.
            (_, Some((Base::Cfa, offset))) if from.is_sp_too_low => {
                from.fp.wrapping_add_signed(-i64::from(offset))
            }
            _ if from.is_sp_too_low && self.cfa.0 == Base::Sp => return None,
            _ => address(self.cfa, 0),
        };
        let pc = match self.return_address {
            Some(place) => memory.word(address(place, sp))?,
            None if from.interrupted => from.lr,
            None => return None,
        };
        // In an epilogue the rule may still name a slot that has been popped, and so was not copied.
        let fp = self.fp.and_then(|place| memory.word(address(place, sp))).unwrap_or(from.fp);
        let advances = self.is_signal || sp > from.sp || (from.interrupted && sp == from.sp);
        advances.then(|| Registers::new(pc & arch::ADDRESS_MASK, sp, fp, 0, self.is_signal))
    }
}

/// How to leave the frame at one address.
#[derive(Clone, Copy)]
pub struct StepRule {
    pub(super) rule: Rule,
    pub(super) kind: CodeKind,
}

/// What can be said of code that has no unwind entry.
#[derive(Clone, Copy, PartialEq, Default)]
pub enum CodeKind {
    #[default]
    Ordinary,
    /// It builds no frame.
    Plt,
    Vdso,
    /// The dynamic linker, whose start code has no entry.
    Loader,
}

impl StepRule {
    /// For code that was generated at run time, which mostly keeps a frame pointer.
    pub const GENERATED: Self = Self { rule: Rule::Unknown, kind: CodeKind::Ordinary };

    pub fn needs_frame_pointer(&self) -> bool {
        match self.rule {
            Rule::Root => false,
            Rule::Frame(rule) | Rule::Inferred(rule) => rule.cfa.0 == Base::Fp,
            Rule::Unknown => self.kind == CodeKind::Ordinary,
        }
    }

    /// Whether the return address is still in a register.
    pub fn needs_link_register(&self) -> bool {
        matches!(self.rule, Rule::Frame(rule) | Rule::Inferred(rule) if rule.return_address.is_none())
    }

    #[inline]
    pub fn step(&self, registers: &Registers, memory: &mut impl Memory) -> Step {
        match self.rule {
            Rule::Root => Step::Root,
            Rule::Frame(rule) => match rule.apply(registers, memory) {
                Some(caller) if caller.pc == 0 => Step::Root,
                Some(caller) => Step::Caller(caller),
                None => Step::Lost,
            },
            Rule::Inferred(rule) => match rule.apply(registers, memory) {
                Some(caller) if memory.is_return_address(caller.pc) == Some(true) => Step::Caller(caller),
                _ => guess(registers, memory),
            },
            Rule::Unknown => self.step_without_entry(registers, memory),
        }
    }

    fn step_without_entry(&self, registers: &Registers, memory: &mut impl Memory) -> Step {
        let caller = match (self.kind, arch::SIGNAL_FRAME_FP) {
            (CodeKind::Plt | CodeKind::Vdso, _) if registers.interrupted => LEAF.apply(registers, memory),
            (CodeKind::Loader, _) if !registers.interrupted => return Step::Root,
            (CodeKind::Vdso, Some(offset)) => {
                let [fp, lr, sp, pc] =
                    [0, 8, 16, 24].map(|at| memory.word(registers.sp.wrapping_add(offset + at)).unwrap_or(0));
                Some(Registers::new(pc, sp, fp, lr, true))
            }
            _ => return guess(registers, memory),
        };
        caller.filter(|caller| caller.pc != 0).map_or(Step::Lost, Step::Caller)
    }
}

/// Takes the frame to be of the most usual kind.
fn guess(registers: &Registers, memory: &mut impl Memory) -> Step {
    // An old glibc's `_start` on AArch64 has no unwind entry, but ends the chain of frame records.
    if !arch::CALL_PUSHES && registers.fp == 0 && !registers.interrupted {
        return Step::Root;
    }
    // AArch64's link register is no such sign: after a call, it points into the function itself.
    if arch::CALL_PUSHES
        && registers.interrupted
        && let Some(caller) = LEAF.apply(registers, memory)
        && memory.is_return_address(caller.pc) == Some(true)
    {
        return Step::GuessedCaller(caller);
    }
    match FRAME_POINTER.apply(registers, memory) {
        Some(caller) if caller.pc != 0 && memory.is_return_address(caller.pc) != Some(false) => {
            Step::GuessedCaller(Registers { is_sp_too_low: !arch::CALL_PUSHES, ..caller })
        }
        _ => Step::Lost,
    }
}
