//! x86-64. A jump takes five bytes. Where fewer may be overwritten, because the function is shorter or a branch
//! lands there, the bytes that follow are left alone and serve as the high bytes of the jump's operand. That
//! fixes roughly where it lands, so a second jump is put there.

use super::patched_starts::PatchedStarts;
use super::{Outcome, Planner, Route, long_branches};
use iced_x86::{
    BlockEncoder, Code, Decoder, FlowControl, Instruction, InstructionBlock, Mnemonic, OpKind, Register,
};
use std::ops::Range;

/// Of a jump, less a margin.
pub const REACH: u64 = 2047 << 20;

const JUMP: u8 = 0xe9;
const JUMP_BYTES: usize = 5;
/// A segment prefix, which a jump ignores. Each one moves the operand on to other bytes.
const PADDING_PREFIX: u8 = 0x2e;
const LANDING_BYTES: u64 = 14;

fn decode(bytes: &[u8], address: u64) -> Decoder<'_> {
    Decoder::with_ip(64, bytes, address, 0)
}

fn target(instruction: &Instruction) -> Option<u64> {
    (instruction.op0_kind() == OpKind::NearBranch64).then(|| instruction.near_branch64())
}

/// False if no reading of these bytes branches into the first bytes of a patched function. Decoding takes far longer.
fn may_branch_into(bytes: &[u8], address: u64, patched: &PatchedStarts) -> bool {
    /// An `endbr64`, and the jump.
    const FIRST_BYTES: u64 = 4 + JUMP_BYTES as u64;
    const SHORT_REACH: u64 = 128 + FIRST_BYTES;
    let may_land_in_patch = |operand_at: usize| {
        let Some(operand) = bytes.get(operand_at..).and_then(|rest| rest.first_chunk()) else { return false };
        let end = address + (operand_at + operand.len()) as u64;
        let to = end.wrapping_add_signed(i32::from_le_bytes(*operand).into());
        patched.has_any_in(to.saturating_sub(FIRST_BYTES)..to)
    };
    patched.has_any_in(address.saturating_sub(SHORT_REACH)..address + bytes.len() as u64 + SHORT_REACH)
        || long_branches::possible_operands(bytes).any(may_land_in_patch)
}

/// It may leave out those that are not in the first bytes of a function in `patched`.
pub fn add_targets(bytes: &[u8], address: u64, patched: &PatchedStarts, targets: &mut Vec<u64>) {
    if !may_branch_into(bytes, address, patched) {
        return;
    }
    let (mut decoder, mut instruction) = (decode(bytes, address), Instruction::default());
    while decoder.can_decode() {
        decoder.decode_out(&mut instruction);
        targets.extend(target(&instruction));
    }
}

fn is_call(instruction: &Instruction) -> bool {
    instruction.mnemonic() == Mnemonic::Call
}

fn falls_through(instruction: &Instruction) -> bool {
    use FlowControl::{Exception, IndirectBranch, Return, UnconditionalBranch};
    !matches!(instruction.flow_control(), Return | UnconditionalBranch | IndirectBranch | Exception)
}

/// It cannot be run twice, so no jump table leads to it.
fn builds_frame(instruction: &Instruction) -> bool {
    let registers = (instruction.op0_register(), instruction.op1_register());
    instruction.mnemonic() == Mnemonic::Push
        || registers.0 == Register::RSP
        || registers == (Register::RBP, Register::RSP)
}

impl Planner<'_> {
    pub(super) fn divert(&mut self, function: Range<u64>, route: Route) -> Outcome {
        let all: Vec<Instruction> =
            decode(self.original(function.clone()), function.start).into_iter().collect();
        if all.iter().any(Instruction::is_invalid) {
            return Err("it holds data or instructions that jtrace does not know");
        }
        let instructions = &all[usize::from(all[0].code() == Code::Endbr64 && all.len() > 1)..];
        let start = instructions[0].ip();
        let room = self.room(instructions, function.end);
        let (displaced, rest) = instructions
            .split_at(instructions.partition_point(|instruction| instruction.ip() < start + room as u64));
        let is_loop = |instruction: &Instruction| {
            !is_call(instruction) && target(instruction).is_some_and(|to| to == function.start || to == start)
        };

        let entry = self.emit_entry(route);
        let body = self.here();
        self.emit_displaced(displaced, &is_loop, body)?;
        for branch in rest.iter().rev().filter(|instruction| is_loop(instruction)) {
            let stub = self.here();
            self.emit_displaced(std::slice::from_ref(branch), &is_loop, body)?;
            self.jump(branch.ip(), branch.len().min(JUMP_BYTES), branch.len(), stub)?;
        }
        self.jump(start, room, displaced.iter().map(Instruction::len).sum(), entry)
    }

    /// As the code stands with the patches so far.
    fn patched_word(&self, offset: usize) -> Option<u32> {
        let original: &[u8; 4] = self.code.bytes.get(offset..)?.first_chunk()?;
        Some(u32::from_le_bytes(std::array::from_fn(|at| {
            *self.changed.get(&(offset + at)).unwrap_or(&original[at])
        })))
    }

    /// How many bytes may be overwritten, up to five.
    fn room(&self, instructions: &[Instruction], function_end: u64) -> usize {
        let start = instructions[0].ip();
        let limit = self.next_entrance(start).min(start + JUMP_BYTES as u64);
        let has_table =
            instructions.iter().any(|instruction| instruction.flow_control() == FlowControl::IndirectBranch);
        for pair in instructions.windows(2).take_while(|pair| pair[1].ip() < limit) {
            // Past a call or a jump stands a return address, a handler or a case of a switch.
            if is_call(&pair[0])
                || !falls_through(&pair[0])
                || (has_table && !builds_frame(&pair[0]) && !builds_frame(&pair[1]))
            {
                return (pair[1].ip() - start) as usize;
            }
        }
        if function_end >= limit {
            return (limit - start) as usize;
        }
        let after = decode(self.original(function_end..function_end.next_multiple_of(16)), function_end);
        let padding = after
            .into_iter()
            .take_while(|instruction| matches!(instruction.mnemonic(), Mnemonic::Nop | Mnemonic::Int3));
        let is_sealed = instructions.last().is_some_and(|last| !falls_through(last));
        (padding.last().filter(|_| is_sealed).map_or(function_end, |last| last.next_ip()).min(limit) - start)
            as usize
    }

    /// Returns where to enter. The relocated function follows.
    fn emit_entry(&mut self, route: Route) -> u64 {
        self.align();
        self.stand_for(0);
        match route {
            Route::Function(header) => {
                let entry = self.here();
                self.emit(&[0x50, 0x48, 0x8d, 0x05, 16, 0, 0, 0]); // push rax; lea rax, [rip + 16]
                self.emit_relative(&[0xff, 0x25], self.area_start); // jmp [the enter stub]
                self.emit(&[0xcc; 2]);
                self.emit(&header.to_le_bytes());
                entry
            }
            Route::Row(row) => {
                let link = self.emit_link(row, 24 + 18);
                self.emit(&[0x4c, 0x89, 0x5c, 0x24, 0xf8]); // mov [rsp - 8], r11
                self.emit_relative(&[0x4c, 0x8b, 0x1d], link + 8); // mov r11, [the entry]
                self.emit_relative(&[0xff, 0x25], link); // jmp [the stub]
                link + 24
            }
        }
    }

    fn emit_relative(&mut self, opcode: &[u8], target: u64) {
        self.emit(opcode);
        self.emit(&(target.wrapping_sub(self.here() + 4) as u32).to_le_bytes());
    }

    fn emit_displaced(
        &mut self,
        instructions: &[Instruction],
        is_loop: &dyn Fn(&Instruction) -> bool,
        body: u64,
    ) -> Outcome {
        for original in instructions {
            let mut moved = *original;
            self.stand_for(original.ip());
            if is_loop(original) {
                moved.set_near_branch64(body);
            }
            if is_call(original) {
                return self.emit_call(moved);
            }
            self.emit_moved(moved)?;
        }
        if let Some(last) = instructions.last().filter(|last| falls_through(last)) {
            self.stand_for(last.next_ip());
            self.emit_relative(&[JUMP], last.next_ip());
        }
        Ok(())
    }

    /// The callee must return to the real function, where exceptions find their tables.
    fn emit_call(&mut self, mut call: Instruction) -> Outcome {
        let return_address = call.next_ip();
        match call.code() {
            Code::Call_rel32_64 => call.set_code(Code::Jmp_rel32_64),
            Code::Call_rm64 if call.memory_base() != Register::RSP => call.set_code(Code::Jmp_rm64),
            _ => return Err("it begins with an unusual call"),
        }
        self.emit(&[0xff, 0x35, 0, 0, 0, 0]); // push [rip + the word after the jump]
        let operand_end = self.plan.area.len();
        self.stand_for(0);
        self.emit_moved(call)?;
        self.plan.area[operand_end - 4] = (self.plan.area.len() - operand_end) as u8;
        self.emit(&return_address.to_le_bytes());
        Ok(())
    }

    fn emit_moved(&mut self, mut instruction: Instruction) -> Outcome {
        instruction.set_ip(self.here());
        let encoded = BlockEncoder::encode(64, InstructionBlock::new(&[instruction], self.here()), 0);
        self.emit(&encoded.map_err(|_| "its first instructions cannot be moved")?.code_buffer);
        Ok(())
    }

    /// Overwrites no more than `room` bytes.
    fn jump(&mut self, address: u64, room: usize, displaced: usize, target: u64) -> Outcome {
        if room >= JUMP_BYTES {
            let operand = (target.wrapping_sub(address + JUMP_BYTES as u64) as u32).to_le_bytes();
            self.overwrite(address, &[&[JUMP], &operand[..]].concat(), displaced);
            return Ok(());
        }
        for prefixes in 0..room {
            let (free, operand_at) = (room - 1 - prefixes, self.offset(address) + prefixes + 1);
            let Some(fixed) = self.patched_word(operand_at) else {
                break;
            };
            let (choices, end) = (1_u32 << (8 * free), address + (prefixes + JUMP_BYTES) as u64);
            let operands = (0..choices).step_by(16).take(512).map(|low| fixed & !(choices - 1) | low);
            let landing = |operand: u32| end.wrapping_add_signed((operand as i32).into());
            let is_usable = |at: u64| {
                at < 1 << 47
                    && (self.is_free)(at..at + LANDING_BYTES)
                    && self.plan.landings.iter().all(|(other, _)| other.abs_diff(at) >= LANDING_BYTES)
            };
            if let Some(operand) = operands.into_iter().find(|operand| is_usable(landing(*operand))) {
                self.plan.landings.push((
                    landing(operand),
                    [&[0xff, 0x25, 0, 0, 0, 0], &target.to_le_bytes()[..]].concat(),
                ));
                let bytes =
                    [&vec![PADDING_PREFIX; prefixes][..], &[JUMP], &operand.to_le_bytes()[..free]].concat();
                self.overwrite(address, &bytes, displaced.max(prefixes + JUMP_BYTES));
                return Ok(());
            }
        }
        Err("it is shorter than a jump, or a branch lands in its first bytes")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_distant_branch_into_a_patched_functions_first_bytes_is_found() {
        for opcode in [&[0xe8][..], &[JUMP], &[0x0f, 0x84], &[0xc7, 0xf8]] {
            for (to, is_needed) in [(0x1001, true), (0x1008, true), (0x1100, false)] {
                let end = 0x9001 + opcode.len() as i32 + 4;
                let bytes = [&[0x90], opcode, &(to - end).to_le_bytes()].concat();
                let mut targets = Vec::new();
                add_targets(&bytes, 0x9000, &PatchedStarts::new(vec![0x1000, 0x2000]), &mut targets);
                assert_eq!(targets, Vec::from_iter(is_needed.then_some(to as u64)), "{opcode:x?}");
            }
        }
    }
}
