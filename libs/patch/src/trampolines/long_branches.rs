//! Finds every place in x86-64 code where a branch with a four-byte operand may be, without decoding it.
//!
//! Such opcodes come every few dozen bytes, so a search that stops at each would spend its time on stopping.

/// Each byte of a block gets one bit of a word.
const BLOCK_BYTES: usize = u64::BITS as usize;

/// Whether `byte` may end the opcode of a call, a jump, a conditional jump or `xbegin`. It has no branches, so
/// that the compiler can ask about many bytes at once.
fn may_end_opcode(previous: u8, byte: u8) -> bool {
    const CALL: u8 = 0xe8;
    const JUMP: u8 = 0xe9;
    const TWO_BYTE_OPCODE: u8 = 0x0f;
    const START_OF_XBEGIN: u8 = 0xc7;
    const END_OF_XBEGIN: u8 = 0xf8;
    let is_conditional = (previous == TWO_BYTE_OPCODE) & (byte & 0xf0 == 0x80);
    let is_xbegin = (previous == START_OF_XBEGIN) & (byte == END_OF_XBEGIN);
    (byte == CALL) | (byte == JUMP) | is_conditional | is_xbegin
}

/// The block that begins at `start`, after the byte before it. Zeros stand for what is outside `code`.
fn block_at(code: &[u8], start: usize) -> [u8; BLOCK_BYTES + 1] {
    if let Some(whole) = code.get(start.wrapping_sub(1)..).and_then(|rest| rest.first_chunk()) {
        return *whole;
    }
    let mut block = [0; _];
    let known = &code[start.saturating_sub(1)..code.len().min(start + BLOCK_BYTES)];
    block[usize::from(start == 0)..][..known.len()].copy_from_slice(known);
    block
}

fn opcode_ends(block: &[u8; BLOCK_BYTES + 1]) -> u64 {
    /// Multiplying by it gathers the lowest bit of each of eight bytes in the highest byte.
    const GATHER: u64 = 0x0102_0408_1020_4080;
    let flags: [u8; BLOCK_BYTES] = std::array::from_fn(|at| may_end_opcode(block[at], block[at + 1]).into());
    let groups =
        flags.as_chunks().0.iter().map(|eight| u64::from_le_bytes(*eight).wrapping_mul(GATHER) >> 56);
    groups.enumerate().fold(0, |bits, (index, group)| bits | group << (8 * index))
}

/// The offsets at which the operands would begin, in order.
pub fn possible_operands(code: &[u8]) -> impl Iterator<Item = usize> {
    (0..code.len()).step_by(BLOCK_BYTES).flat_map(|start| {
        let mut bits = opcode_ends(&block_at(code, start));
        std::iter::from_fn(move || {
            let lowest = std::num::NonZero::new(bits)?.trailing_zeros();
            bits &= bits - 1;
            Some(start + lowest as usize + 1)
        })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_opcode_is_found_at_any_offset_and_nothing_else_is() {
        for opcode in [&[0xe8][..], &[0xe9], &[0x0f, 0x80], &[0x0f, 0x8f], &[0xc7, 0xf8]] {
            for before in 0..3 * BLOCK_BYTES {
                for after in [0, 4, BLOCK_BYTES] {
                    let code = [&vec![0x0f; before], opcode, &vec![0x84; after]].concat();
                    assert_eq!(Vec::from_iter(possible_operands(&code)), [before + opcode.len()]);
                }
            }
        }
    }
}
