//! Works out how to leave a frame that no table describes, by following its instructions to a return.
//!
//! Every way to a return undoes the same frame, so any will do. Those with the fewest calls are tried first, since
//! the code after a call that never returns belongs to something else.

use super::rule::{Base, FrameRule, Place};
use crate::instruction::{Address, Effect, Flow, Register};
use crate::{Binary, arch};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::VecDeque;

const MOST_INSTRUCTIONS: usize = 10_000;
const BLOCK_BYTES: u64 = 4096;
const LONGEST_START_CODE: u64 = 128;

/// In terms of the registers and the stack as they were at the first instruction.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
enum Value {
    Plain(Address),
    StoredAt(Address),
    Unknown,
}

#[derive(Clone)]
struct State {
    at: u64,
    registers: [Value; 3],
    /// What a prologue has saved since the first instruction.
    stores: Vec<(Address, Value)>,
    sp_at_last_call: Option<Value>,
}

impl State {
    fn get(&self, register: Register) -> Value {
        self.registers[register as usize]
    }

    fn resolve(&self, (base, offset): Address) -> Option<Address> {
        let Value::Plain((first, distance)) = self.get(base) else { return None };
        Some((first, distance.wrapping_add(offset)))
    }

    fn apply(&mut self, effect: Effect) {
        let (register, value) = match effect {
            Effect::Set(to, address) => (to, self.resolve(address).map(Value::Plain)),
            Effect::Load(to, address) => (to, self.resolve(address).map(|address| self.load(address))),
            Effect::Overwrite(register) => (register, None),
            Effect::Store(from, address) => {
                let store = self.resolve(address).map(|address| (address, self.get(from)));
                return self.stores.extend(store);
            }
        };
        self.registers[register as usize] = value.unwrap_or(Value::Unknown);
    }

    fn load(&self, address: Address) -> Value {
        let store = self.stores.iter().rfind(|(stored_at, _)| *stored_at == address);
        store.map_or(Value::StoredAt(address), |(_, value)| *value)
    }

    fn frame_pointer_distance(&self) -> Option<u64> {
        let Value::Plain((Register::Sp, sp)) = self.get(Register::Sp) else { return None };
        let Value::Plain((Register::Sp, fp)) = self.get(Register::Fp) else { return None };
        fp.checked_sub(sp)?.try_into().ok()
    }

    /// The state must be that after a return.
    fn rule(&self) -> Option<FrameRule> {
        let Value::Plain(cfa) = self.get(Register::Sp) else { return None };
        // A function that calls has a frame. One that seems not to has run on into the next.
        if arch::CALL_PUSHES && self.sp_at_last_call == Some(Value::Plain((cfa.0, cfa.1.wrapping_sub(8)))) {
            return None;
        }
        // `Some(None)` means that the register still holds the caller's value.
        let saved = |register| match self.get(register) {
            Value::Plain(value) if value == (register, 0) => Some(None),
            Value::StoredAt((base, offset)) if base == cfa.0 => {
                Some(Some((Base::Cfa, offset.checked_sub(cfa.1)?.try_into().ok()?)))
            }
            Value::StoredAt(address) => place(address).map(Some),
            _ => None,
        };
        Some(FrameRule::plain(place(cfa)?, saved(Register::Fp)?, saved(Register::Link)?))
    }
}

fn place((register, offset): Address) -> Option<Place> {
    let base = match register {
        Register::Sp => Base::Sp,
        Register::Fp => Base::Fp,
        Register::Link => return None,
    };
    Some((base, offset.try_into().ok()?))
}

/// A file's code, read a block at a time.
struct Code<'binary> {
    binary: &'binary Binary,
    /// By start. Each runs on into the next by one instruction.
    blocks: FxHashMap<u64, Vec<u8>>,
}

impl Code<'_> {
    fn from(&mut self, address: u64) -> Option<&[u8]> {
        let section = self.binary.code_section_at(address)?;
        let start = section.start.max(address - address % BLOCK_BYTES);
        let end = section.end.min(start.saturating_add(BLOCK_BYTES + arch::LONGEST_INSTRUCTION));
        let block =
            self.blocks.entry(start).or_insert_with(|| self.binary.bytes_at(start..end).unwrap_or_default());
        block.get((address - start) as usize..)
    }
}

/// `next` is the instruction that the frame will run next.
pub fn infer(binary: &Binary, next: u64, is_in_call: bool) -> Option<FrameRule> {
    let mut code = Code { binary, blocks: FxHashMap::default() };
    let registers = [Register::Sp, Register::Fp, Register::Link].map(|register| Value::Plain((register, 0)));
    let sp_at_last_call = is_in_call.then_some(registers[Register::Sp as usize]);
    let mut waiting = VecDeque::from([State { at: next, registers, stores: Vec::new(), sp_at_last_call }]);
    let mut seen = FxHashSet::default();
    while let Some(mut state) = waiting.pop_front().filter(|_| seen.len() < MOST_INSTRUCTIONS) {
        let Some(bytes) = code.from(state.at).filter(|_| seen.insert(state.at)) else { continue };
        let mut instruction = arch::decode(bytes, state.at);
        if matches!(instruction.flow, Flow::Jump(target) if binary.is_in_plt(target)) {
            instruction.flow = Flow::Return;
            instruction.effects = arch::return_effects();
        }
        instruction.effects.into_iter().for_each(|effect| state.apply(effect));
        state.at = instruction.next;
        match instruction.flow {
            Flow::Next | Flow::Padding => waiting.push_front(state),
            Flow::Jump(target) => waiting.push_front(State { at: target, ..state }),
            Flow::Branch(target) => {
                waiting.push_front(state.clone());
                waiting.push_front(State { at: target, ..state });
            }
            Flow::Call(_) => {
                waiting.push_back(State { sp_at_last_call: Some(state.get(Register::Sp)), ..state })
            }
            Flow::Return if state.rule().is_some() => return state.rule(),
            Flow::Return | Flow::Stop => {}
        }
    }
    None
}

/// How far above the stack pointer a function keeps its frame pointer, by its instructions from `start` to `next`.
/// Where it has made room on the stack in a loop or a branch, the true distance is greater.
pub fn frame_pointer_distance(binary: &Binary, start: u64, next: u64) -> Option<u64> {
    let mut code = Code { binary, blocks: FxHashMap::default() };
    let registers = [Value::Plain((Register::Sp, 0)), Value::Unknown, Value::Unknown];
    let mut waiting = vec![State { at: start, registers, stores: Vec::new(), sp_at_last_call: None }];
    let mut seen = FxHashSet::default();
    // A jump through a table hides the way, but a frame mostly keeps the size that it has at its first call.
    let mut at_first_call = None;
    while let Some(mut state) = waiting.pop().filter(|_| seen.len() < MOST_INSTRUCTIONS) {
        if state.at == next {
            return state.frame_pointer_distance().or(at_first_call);
        }
        let Some(bytes) = code.from(state.at).filter(|_| seen.insert(state.at)) else { continue };
        let instruction = arch::decode(bytes, state.at);
        instruction.effects.into_iter().for_each(|effect| state.apply(effect));
        state.at = instruction.next;
        match instruction.flow {
            Flow::Next | Flow::Padding => waiting.push(state),
            Flow::Call(_) => {
                at_first_call = at_first_call.or(state.frame_pointer_distance());
                waiting.push(state);
            }
            Flow::Jump(target) => waiting.push(State { at: target, ..state }),
            Flow::Branch(target) => waiting.extend([State { at: target, ..state.clone() }, state]),
            Flow::Return | Flow::Stop => {}
        }
    }
    at_first_call
}

/// Whether an address is in a call that a program's start code makes, before any branch.
pub fn is_first_call(binary: &Binary, address: u64) -> bool {
    let is_near = address.checked_sub(binary.entry).is_some_and(|offset| offset < LONGEST_START_CODE);
    if !is_near {
        return false;
    }
    let Some(code) = binary.bytes_at(binary.entry..address + 1) else { return false };
    let mut at = binary.entry;
    while let Some(rest) = code.get((at - binary.entry) as usize..).filter(|rest| !rest.is_empty()) {
        match arch::flow(rest, at) {
            (Flow::Call(_), next) => return next == address + 1,
            (Flow::Next | Flow::Padding, next) => at = next,
            _ => break,
        }
    }
    false
}
