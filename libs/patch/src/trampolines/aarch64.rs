//! AArch64. A jump is one instruction, so one is displaced, and nothing can branch into its middle.

use super::patched_starts::PatchedStarts;
use super::{Outcome, Planner, Route};
use std::ops::Range;

/// How far a `b` reaches, less a margin.
pub const REACH: u64 = 127 << 20;

const BTI_MASK: u32 = 0xffff_ff3f;
const BTI: u32 = 0xd503_241f;
const BR_X16: u32 = 0xd61f_0200;
/// The loads through a register, by the two top bits of the same load of a literal.
const INTEGER_LOADS: [u32; 3] = [0xb940_0000, 0xf940_0000, 0xb980_0000];
const VECTOR_LOADS: [u32; 3] = [0xbd40_0000, 0xfd40_0000, 0x3dc0_0000];

/// An instruction that depends on its own address.
enum Relative {
    Jump,
    Call,
    /// With the mask of its offset's field.
    Conditional(u32),
    /// `adr` or `adrp`.
    Address,
    /// A load of a literal, with the same load through a register.
    Load(u32),
    Prefetch,
}

fn signed(word: u32, lowest: u32, bits: u32) -> i64 {
    ((word << (32 - lowest - bits)) as i32 >> (32 - bits)).into()
}

fn decode(word: u32, address: u64) -> Option<(Relative, u64)> {
    let at = |lowest, bits| address.wrapping_add_signed(signed(word, lowest, bits) * 4);
    let is = |mask: u32, value: u32| word & mask == value;
    if is(0xfc00_0000, 0x1400_0000) {
        return Some((Relative::Jump, at(0, 26)));
    }
    if is(0xfc00_0000, 0x9400_0000) {
        return Some((Relative::Call, at(0, 26)));
    }
    // b.cond, cbz and cbnz.
    if is(0xff00_0000, 0x5400_0000) || is(0x7e00_0000, 0x3400_0000) {
        return Some((Relative::Conditional(0x7ffff << 5), at(5, 19)));
    }
    // tbz and tbnz.
    if is(0x7e00_0000, 0x3600_0000) {
        return Some((Relative::Conditional(0x3fff << 5), at(5, 14)));
    }
    // adr, and adrp, which counts in pages.
    if is(0x1f00_0000, 0x1000_0000) {
        let offset = signed(word, 5, 19) << 2 | i64::from(word >> 29 & 3);
        let target = if word >> 31 == 0 {
            address.wrapping_add_signed(offset)
        } else {
            (address & !0xfff).wrapping_add_signed(offset << 12)
        };
        return Some((Relative::Address, target));
    }
    // ldr, ldrsw and prfm of a literal.
    if is(0x3b00_0000, 0x1800_0000) {
        let is_vector = word >> 26 & 1 != 0;
        let loads = if is_vector { VECTOR_LOADS } else { INTEGER_LOADS };
        let kind = loads.get((word >> 30) as usize).map_or(Relative::Prefetch, |load| Relative::Load(*load));
        return Some((kind, at(5, 19)));
    }
    None
}

fn words(bytes: &[u8], address: u64) -> impl Iterator<Item = (u64, u32)> {
    (address..).step_by(4).zip(bytes.as_chunks().0.iter().map(|word| u32::from_le_bytes(*word)))
}

fn branch_target((address, word): (u64, u32)) -> Option<u64> {
    decode(word, address)
        .filter(|(kind, _)| matches!(kind, Relative::Jump | Relative::Conditional(_)))
        .map(|(_, target)| target)
}

pub fn add_targets(bytes: &[u8], address: u64, _patched: &PatchedStarts, targets: &mut Vec<u64>) {
    targets.extend(words(bytes, address).filter_map(branch_target));
}

fn branch(from: u64, to: u64) -> Outcome<u32> {
    let offset = to.wrapping_sub(from) as i64;
    if offset.unsigned_abs() >= 1 << 27 {
        return Err("it is too far from free memory");
    }
    Ok(0x1400_0000 | (offset >> 2) as u32 & 0x3ff_ffff)
}

impl Planner<'_> {
    pub(super) fn divert(&mut self, function: Range<u64>, route: Route) -> Outcome {
        let all: Vec<(u64, u32)> = words(self.original(function.clone()), function.start).collect();
        let has_landing_pad = all.len() > 1 && all[0].1 & BTI_MASK == BTI;
        let (&first @ (start, _), rest) =
            all[usize::from(has_landing_pad)..].split_first().ok_or("its size is unknown")?;
        let is_loop =
            |instruction| branch_target(instruction).is_some_and(|to| to == function.start || to == start);
        if has_landing_pad
            && self.next_entrance(function.start) == start
            && !all.iter().any(|instruction| is_loop(*instruction))
        {
            return Err("other code branches into its first bytes");
        }
        let entry = self.emit_entry(route);
        let body = self.here();
        self.emit_displaced(first, is_loop(first).then_some(body))?;
        self.overwrite_with_branch(start, entry)?;
        for &(address, word) in rest.iter().filter(|instruction| is_loop(**instruction)) {
            let stub = self.here();
            self.emit_displaced((address, word), Some(body))?;
            self.overwrite_with_branch(address, stub)?;
        }
        Ok(())
    }

    fn overwrite_with_branch(&mut self, address: u64, to: u64) -> Outcome {
        self.overwrite(address, &branch(address, to)?.to_le_bytes(), 4);
        Ok(())
    }

    fn emit_words(&mut self, words: &[u32]) {
        words.iter().for_each(|word| self.emit(&word.to_le_bytes()));
    }

    fn emit_branch(&mut self, to: u64) -> Outcome {
        branch(self.here(), to).map(|word| self.emit_words(&[word]))
    }

    /// `movz` and two `movk`.
    fn emit_address(&mut self, register: u32, address: u64) {
        let part = |opcode: u32, index: u32| {
            opcode | index << 21 | u32::from((address >> (16 * index)) as u16) << 5 | register
        };
        self.emit_words(&[part(0xd280_0000, 0), part(0xf280_0000, 1), part(0xf280_0000, 2)]);
    }

    /// Returns where to enter. The relocated function follows.
    fn emit_entry(&mut self, route: Route) -> u64 {
        self.align();
        self.stand_for(0);
        match route {
            Route::Function(header) => {
                let entry = self.here();
                let pages = ((self.area_start >> 12) as i64 - (entry >> 12) as i64) as u32;
                let adrp_x16 = 0x9000_0010 | (pages & 3) << 29 | (pages >> 2 & 0x7ffff) << 5;
                // The area starts a page, with the enter stub's address: ldr x16, [x16]; adr x17, . + 16
                self.emit_words(&[adrp_x16, 0xf940_0210, 0x1000_0091, BR_X16]);
                self.emit(&header.to_le_bytes());
                entry
            }
            Route::Row(row) => {
                let link = self.emit_link(row, 24 + 12);
                self.emit_words(&[0x58ff_ff50, 0x58ff_ff71, BR_X16]); // ldr x16, . - 24; ldr x17, . - 20
                link + 24
            }
        }
    }

    /// `instead` replaces a branch's target.
    fn emit_displaced(&mut self, (address, word): (u64, u32), instead: Option<u64>) -> Outcome {
        self.stand_for(address);
        let register = word & 31;
        match decode(word, address).map(|(kind, target)| (kind, instead.unwrap_or(target))) {
            // `blr` and its signed forms would leave a return address in the trampoline.
            None if word & 0xfeff_0000 == 0xd63f_0000 => return Err("it begins with an unusual call"),
            None => self.emit_words(&[word]),
            Some((Relative::Prefetch, _)) => {}
            Some((Relative::Jump, target)) => return self.emit_branch(target),
            Some((Relative::Call, target)) => {
                self.emit_address(30, address + 4);
                return self.emit_branch(target);
            }
            Some((Relative::Conditional(field), target)) => {
                self.emit_words(&[word & !field | 2 << 5]);
                self.emit_branch(address + 4)?;
                return self.emit_branch(target);
            }
            Some((Relative::Address, target)) => self.emit_address(register, target),
            // Only a function's first instruction gets here, where x16 holds nothing.
            Some((Relative::Load(load), target)) => {
                self.emit_address(16, target);
                self.emit_words(&[load | 16 << 5 | register]);
            }
        }
        self.stand_for(address + 4);
        self.emit_branch(address + 4)
    }
}
