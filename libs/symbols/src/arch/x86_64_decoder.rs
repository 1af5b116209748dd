use crate::instruction::{Effect, Flow, Instruction, Register};
use iced_x86::{
    self as iced, Decoder, DecoderOptions, FlowControl, InstructionInfoFactory, Mnemonic, OpAccess, OpKind,
};

pub const LONGEST_INSTRUCTION: u64 = 15;

fn decode_one(code: &[u8], address: u64) -> iced::Instruction {
    Decoder::with_ip(64, code, address, DecoderOptions::NONE).decode()
}

/// Also returns the address of the next instruction. `code` starts at `address`.
pub fn flow(code: &[u8], address: u64) -> (Flow, u64) {
    // Some assemblers pad with zeros, which would decode as instructions of two bytes.
    if code.starts_with(&[0, 0]) || code.starts_with(&[0]) && address % 16 == 15 {
        return (Flow::Padding, address + 1);
    }
    let instruction = decode_one(code, address);
    if instruction.is_invalid() {
        return (Flow::Stop, address + 1);
    }
    let target = instruction.near_branch_target();
    let flow = match instruction.flow_control() {
        _ if instruction.mnemonic() == Mnemonic::Nop => Flow::Padding,
        _ if instruction.mnemonic() == Mnemonic::Hlt => Flow::Stop,
        FlowControl::Call if instruction.is_call_near() => Flow::Call(Some(target)),
        FlowControl::IndirectCall => Flow::Call(None),
        FlowControl::ConditionalBranch => Flow::Branch(target),
        FlowControl::UnconditionalBranch => Flow::Jump(target),
        FlowControl::Return => Flow::Return,
        FlowControl::IndirectBranch | FlowControl::Exception | FlowControl::Interrupt => Flow::Stop,
        _ => Flow::Next,
    };
    (flow, instruction.next_ip())
}

pub fn decode(code: &[u8], address: u64) -> Instruction {
    let (flow, next) = flow(code, address);
    let effects = match flow {
        Flow::Next => effects(&decode_one(code, address)),
        Flow::Return => return_effects(),
        _ => Vec::new(),
    };
    Instruction { next, flow, effects }
}

/// What a function that is left by a jump has still to do.
pub fn return_effects() -> Vec<Effect> {
    pop(Register::Link)
}

fn pop(register: Register) -> Vec<Effect> {
    vec![Effect::Load(register, (Register::Sp, 0)), Effect::Set(Register::Sp, (Register::Sp, 8))]
}

fn tracked(register: iced::Register) -> Option<Register> {
    match register {
        iced::Register::RSP => Some(Register::Sp),
        iced::Register::RBP => Some(Register::Fp),
        _ => None,
    }
}

fn effects(instruction: &iced::Instruction) -> Vec<Effect> {
    use {Effect::*, Register::*};
    let [first, second] = [0, 1].map(|operand| tracked(instruction.op_register(operand)));
    let has_memory = instruction.op_kinds().any(|kind| kind == OpKind::Memory);
    let base = tracked(instruction.memory_base())
        .filter(|_| has_memory && instruction.memory_index() == iced::Register::None);
    let memory = base.map(|base| (base, instruction.memory_displacement64() as i64));
    let immediate = instruction.try_immediate(1).ok().map(|immediate| immediate as i64);
    let stack_change = Set(Sp, (Sp, instruction.stack_pointer_increment().into()));
    match (instruction.mnemonic(), first, second, memory, immediate) {
        (Mnemonic::Push, Some(Fp), ..) => vec![stack_change, Store(Fp, (Sp, 0))],
        (Mnemonic::Pop, Some(Fp), ..) => pop(Fp),
        (Mnemonic::Push | Mnemonic::Pop | Mnemonic::Pushfq | Mnemonic::Popfq, None, ..) => vec![stack_change],
        (Mnemonic::Leave, ..) => [vec![Set(Sp, (Fp, 0))], pop(Fp)].concat(),
        (Mnemonic::Mov, Some(to), Some(from), ..) => vec![Set(to, (from, 0))],
        (Mnemonic::Mov, Some(to), None, Some(place), _) => vec![Load(to, place)],
        (Mnemonic::Mov, None, Some(from), Some(place), _) => vec![Store(from, place)],
        (Mnemonic::Lea, Some(to), _, Some(place), _) => vec![Set(to, place)],
        (Mnemonic::Add, Some(to), _, _, Some(amount)) => vec![Set(to, (to, amount))],
        (Mnemonic::Sub, Some(to), _, _, Some(amount)) => vec![Set(to, (to, amount.wrapping_neg()))],
        _ => {
            let mut factory = InstructionInfoFactory::new();
            let used = factory.info(instruction).used_registers().iter();
            let written = used.filter(|used| {
                !matches!(used.access(), OpAccess::Read | OpAccess::CondRead | OpAccess::None)
            });
            written.filter_map(|used| tracked(used.register().full_register())).map(Overwrite).collect()
        }
    }
}

/// Whether the code that ends at a return address can end with a call.
pub fn ends_with_call(code: &[u8]) -> bool {
    (0..code.len()).any(|start| {
        let (flow, end) = flow(&code[start..], start as u64);
        matches!(flow, Flow::Call(_)) && end == code.len() as u64
    })
}
