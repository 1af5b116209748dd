//! The encodings are those of the Arm Architecture Reference Manual, chapter C4.

use crate::instruction::{Effect, Flow, Instruction, Register};

pub const LONGEST_INSTRUCTION: u64 = 4;
const NOP: u32 = 0xd503_201f;

fn word_of(code: &[u8]) -> u32 {
    code.first_chunk().map_or(0, |word| u32::from_le_bytes(*word))
}

fn field(word: u32, lowest: u32, width: u32) -> u32 {
    word >> lowest & ((1 << width) - 1)
}

fn signed_field(word: u32, lowest: u32, width: u32) -> i64 {
    ((word << (32 - lowest - width)) as i32 >> (32 - width)).into()
}

/// Also returns the address of the next instruction. `code` starts at `address`.
pub fn flow(code: &[u8], address: u64) -> (Flow, u64) {
    (flow_of(word_of(code), address), address.wrapping_add(4))
}

fn flow_of(word: u32, address: u64) -> Flow {
    let is = |mask: u32, value: u32| word & mask == value;
    let target = |lowest, width| address.wrapping_add_signed(4 * signed_field(word, lowest, width));
    if word == NOP {
        Flow::Padding
    } else if is(0xfc00_0000, 0x9400_0000) {
        Flow::Call(Some(target(0, 26)))
    } else if is(0xfc00_0000, 0x1400_0000) {
        Flow::Jump(target(0, 26))
    } else if is(0xff00_0000, 0x5400_0000) || is(0x7e00_0000, 0x3400_0000) {
        // b.cond, cbz and cbnz.
        Flow::Branch(target(5, 19))
    } else if is(0x7e00_0000, 0x3600_0000) {
        // tbz and tbnz.
        Flow::Branch(target(5, 14))
    } else if word == 0xd65f_03c0 || is(0xffff_fbff, 0xd65f_0bff) {
        // ret, retaa and retab.
        Flow::Return
    } else if is(0xfeff_0000, 0xd63f_0000) {
        Flow::Call(None)
    } else if is(0xfe00_0000, 0xd600_0000) || is(0xffe0_001f, 0xd420_0000) || is(0xffff_0000, 0) {
        // Other jumps to a register, brk and udf.
        Flow::Stop
    } else {
        Flow::Next
    }
}

pub fn decode(code: &[u8], address: u64) -> Instruction {
    let (flow, next) = flow(code, address);
    let effects = match flow {
        Flow::Next => effects(word_of(code)),
        Flow::Call(_) => vec![Effect::Overwrite(Register::Link)],
        _ => Vec::new(),
    };
    Instruction { next, flow, effects }
}

/// What a function that is left by a jump has still to do.
pub fn return_effects() -> Vec<Effect> {
    Vec::new()
}

/// The register whose number is at these bits, where 31 means zero.
fn data_register(word: u32, lowest: u32) -> Option<Register> {
    match field(word, lowest, 5) {
        29 => Some(Register::Fp),
        30 => Some(Register::Link),
        _ => None,
    }
}

/// The same, where 31 means the stack pointer.
fn base_register(word: u32, lowest: u32) -> Option<Register> {
    if field(word, lowest, 5) == 31 { Some(Register::Sp) } else { data_register(word, lowest) }
}

fn effects(word: u32) -> Vec<Effect> {
    let is = |mask: u32, value: u32| word & mask == value;
    let overwrite = |register: Option<Register>| Vec::from_iter(register.map(Effect::Overwrite));
    let sets_flags = field(word, 29, 1) == 1;
    // add and sub of 64 bits with an immediate, which is also how sp is moved.
    if is(0xbf80_0000, 0x9100_0000) {
        let amount = i64::from(field(word, 10, 12) << (12 * field(word, 22, 1)));
        let amount = if field(word, 30, 1) == 1 { -amount } else { amount };
        return match (base_register(word, 0), base_register(word, 5)) {
            (Some(to), Some(from)) => vec![Effect::Set(to, (from, amount))],
            (to, _) => overwrite(to),
        };
    }
    if is(0x3a00_0000, 0x2800_0000) {
        return pair_effects(word);
    }
    if is(0x3a00_0000, 0x3800_0000) {
        return single_effects(word);
    }
    // add and sub with an extended register, `and` with an immediate, and addvl, all of which can write sp.
    let is_sum_or_mask = is(0x1fe0_0000, 0x0b20_0000) || is(0x1f80_0000, 0x1200_0000);
    if (is_sum_or_mask && !sets_flags) || is(0xffa0_f800, 0x0420_5000) {
        return overwrite(base_register(word, 0));
    }
    // The rest of data processing, by immediate and by register.
    if is(0x1c00_0000, 0x1000_0000) || is(0x0e00_0000, 0x0a00_0000) {
        return overwrite(data_register(word, 0));
    }
    Vec::new()
}

/// When a load or a store adds its offset to its base register.
#[derive(Clone, Copy, PartialEq)]
enum WriteBack {
    Never,
    Before,
    After,
}

impl WriteBack {
    fn of_bits(bits: u32) -> Self {
        [Self::Never, Self::After, Self::Never, Self::Before][bits as usize]
    }
}

/// `ldp` and `stp`.
fn pair_effects(word: u32) -> Vec<Effect> {
    let size = field(word, 30, 2);
    let is_vector = field(word, 26, 1) == 1;
    let bytes = if is_vector { 4 << size } else { 4 << (size >> 1) };
    let registers = [0, 10].map(|lowest| data_register(word, lowest).filter(|_| !is_vector));
    let write_back = WriteBack::of_bits(field(word, 23, 2));
    transfer(word, &registers, Some(signed_field(word, 15, 7) * bytes), bytes, write_back)
}

/// `ldr`, `str` and their kin.
fn single_effects(word: u32) -> Vec<Effect> {
    let bytes = 1 << field(word, 30, 2);
    let register = data_register(word, 0).filter(|_| field(word, 26, 1) == 0);
    let (offset, write_back) = match (field(word, 24, 1), field(word, 21, 1)) {
        (1, _) => (Some(i64::from(field(word, 10, 12)) * bytes), WriteBack::Never),
        (_, 0) => (Some(signed_field(word, 12, 9)), WriteBack::of_bits(field(word, 10, 2))),
        _ => (None, WriteBack::Never),
    };
    transfer(word, &[register], offset, bytes, write_back)
}

fn transfer(
    word: u32,
    registers: &[Option<Register>],
    offset: Option<i64>,
    bytes: i64,
    write_back: WriteBack,
) -> Vec<Effect> {
    let is_load = field(word, 22, 1) == 1;
    let address = base_register(word, 5).zip(offset);
    let first = address
        .filter(|_| bytes == 8)
        .map(|(base, offset)| (base, if write_back == WriteBack::After { 0 } else { offset }));
    let mut effects = Vec::new();
    for (register, distance) in registers.iter().zip([0, 8]) {
        effects.extend(match (*register, first) {
            (Some(register), Some((base, offset))) if is_load => {
                Some(Effect::Load(register, (base, offset + distance)))
            }
            (Some(register), Some((base, offset))) => {
                Some(Effect::Store(register, (base, offset + distance)))
            }
            (register, _) => register.filter(|_| is_load).map(Effect::Overwrite),
        });
    }
    // In `ldp x29, x30, [x29]`, both come from the old x29.
    effects.sort_by_key(|effect| matches!(effect, Effect::Load(to, (base, _)) if to == base));
    effects.extend(
        address.filter(|_| write_back != WriteBack::Never).map(|address| Effect::Set(address.0, address)),
    );
    effects
}

/// Whether the code that ends at a return address ends with a call.
pub fn ends_with_call(code: &[u8]) -> bool {
    matches!(flow(code, 0), (Flow::Call(_), _))
}
