//! Unwinds copied stacks, and gives each distinct one an id. The bytes themselves go no further.

use super::Model;
use super::address_space::Mapped;
use super::thread::{Process, Site, Thread};
use jtrace_symbols::{Registers, Step, step_without_tables};
use jtrace_trace::{Frame, Location, Stack};
use rustc_hash::FxHashMap;

const MAX_DEPTH: usize = 2048;
/// Past this the table starts again, and stacks get second ids.
const MAX_REMEMBERED: usize = 1 << 19;

#[derive(Default)]
pub struct Stacks {
    /// By caller, location, and whether a root is cut.
    ids: FxHashMap<(u32, u32, bool), u32>,
    last_stack: u32,
    last_location: u32,
    unknown_location: u32,
    scratch: Vec<u32>,
}

pub struct Unwound {
    pub id: u32,
    /// Inside a timed call, whose own stacks account for the time.
    pub is_in_call: bool,
    /// Running our hooks.
    pub is_in_jtrace: bool,
}

impl Model<'_> {
    pub(super) fn unwind(
        &mut self,
        process: &mut Process,
        start: Registers,
        read: &impl Fn(u64) -> Option<u64>,
    ) -> Unwound {
        let (mut locations, mut registers) = (std::mem::take(&mut self.stacks.scratch), start);
        let (mut is_in_call, mut is_in_jtrace, mut is_cut) = (false, false, true);
        let mut inner_bias = None;
        for depth in 0..MAX_DEPTH {
            if !registers.interrupted {
                registers.pc = process.space.past_thunk(registers.pc);
            }
            if process.space.find(registers.address()).is_none() {
                match process.space.patches_at(registers.pc).map(|patches| patches.origin(registers.pc)) {
                    Some(Some(origin)) => registers.pc = origin,
                    Some(None) => {
                        is_in_jtrace |= depth == 0;
                        break;
                    }
                    None => self.rescan(process),
                }
            }
            let address = registers.address();
            let mapped = process.space.find(address);
            if mapped.is_some_and(|mapped| mapped.module.is_jtrace) {
                is_in_call |= registers.pc == process.stub_return;
                is_in_jtrace |= depth == 0;
            } else {
                if let Some(mapped) =
                    mapped.filter(|mapped| !registers.interrupted && inner_bias != Some(mapped.bias))
                {
                    locations.extend(self.tail_caller(mapped, registers.pc));
                }
                locations.push(self.location(mapped, address));
            }
            inner_bias = mapped.map(|mapped| mapped.bias);
            let step = match mapped {
                Some(mapped) => mapped.module.unwinder().borrow_mut().step(mapped.bias, &registers, read),
                None => step_without_tables(&registers, read),
            };
            match step {
                Step::Caller(caller) if caller.pc != 0 => registers = caller,
                Step::Lost => break,
                _ => {
                    is_cut = mapped.is_none();
                    break;
                }
            }
        }
        locations.dedup_by(|a, b| a == b && *a == self.stacks.unknown_location);
        let id =
            locations.drain(..).rev().fold(0, |caller, location| self.stack_id(caller, location, is_cut));
        self.stacks.scratch = locations;
        Unwound { id, is_in_call, is_in_jtrace }
    }

    /// The latest stack of a call site, or the site alone.
    pub(super) fn stack_of_site(&mut self, thread: &mut Thread, site: Site) -> u32 {
        let process = thread.process.clone();
        let process = &mut *process.borrow_mut();
        let address = process.space.past_thunk(site >> 16).wrapping_sub(1);
        let stack = process.sites.get(&site).copied().unwrap_or_else(|| {
            if process.space.find(address).is_none() {
                self.rescan(process);
            }
            let mapped = process.space.find(address);
            let locations = [
                Some(self.location(mapped, address)),
                mapped.and_then(|mapped| self.tail_caller(mapped, address.wrapping_add(1))),
            ];
            let stack = locations
                .into_iter()
                .flatten()
                .fold(0, |caller, location| self.stack_id(caller, location, true));
            *process.sites.entry(site).or_insert(stack)
        });
        thread.cache_stack(site, stack);
        stack
    }

    /// The call site of a chosen function. Without the turn, another thread may have yet to announce it.
    #[inline(never)]
    pub(super) fn stack_of_thunk(&mut self, thread: &mut Thread, key: Site, has_turn: bool) -> Option<u32> {
        let (process, index) = (thread.process.clone(), (key >> 16) as u16);
        let space = &mut process.borrow_mut().space;
        let stack = match space.thunks.get(&index).copied() {
            None => return has_turn.then_some(0),
            Some((address, 0)) => {
                let location = self.location(space.find(address.wrapping_sub(1)), address.wrapping_sub(1));
                let stack = self.stack_id(0, location, true);
                space.thunks.insert(index, (address, stack));
                stack
            }
            Some((_, stack)) => stack,
        };
        thread.cache_stack(key, stack);
        Some(stack)
    }

    /// A function that ends by unlocking or writing often jumps to libc, and would get no blame for it.
    fn tail_caller(&mut self, Mapped { module, bias, .. }: &Mapped, return_address: u64) -> Option<u32> {
        let address = return_address.wrapping_sub(*bias);
        let location = *module.tail_callers.borrow_mut().entry(address).or_insert_with(|| {
            module.unwinder().borrow().callee(&module.binary, address).map_or(0, |function| {
                self.stacks.last_location += 1;
                self.namer.name_function(self.stacks.last_location, &module.binary, function);
                self.stacks.last_location
            })
        });
        (location != 0).then_some(location)
    }

    fn location(&mut self, mapped: Option<&Mapped>, address: u64) -> u32 {
        let stacks = &mut self.stacks;
        let Some(Mapped { module, bias, .. }) = mapped else {
            if stacks.unknown_location == 0 {
                stacks.last_location += 1;
                stacks.unknown_location = stacks.last_location;
                let frames =
                    vec![Frame { function: "(generated or unknown code)".into(), ..Frame::default() }];
                self.output.emit(Location { id: stacks.last_location, frames, ..Location::default() });
            }
            return stacks.unknown_location;
        };
        let address = address.wrapping_sub(*bias);
        *module.locations.borrow_mut().entry(address).or_insert_with(|| {
            stacks.last_location += 1;
            self.namer.name_location(stacks.last_location, &module.binary, address);
            stacks.last_location
        })
    }

    fn stack_id(&mut self, caller: u32, location: u32, cut: bool) -> u32 {
        let stacks = &mut self.stacks;
        if stacks.ids.len() >= MAX_REMEMBERED {
            stacks.ids.clear();
        }
        *stacks.ids.entry((caller, location, cut)).or_insert_with(|| {
            stacks.last_stack += 1;
            self.output.emit(Stack { id: stacks.last_stack, caller, location, cut });
            stacks.last_stack
        })
    }
}
