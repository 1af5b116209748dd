//! Plans how to divert functions: which bytes to overwrite, and a trampoline that runs what they held.
//!
//! A trampoline calls on the library's enter stub, then holds the function's displaced first instructions and a
//! jump back. A branch from inside a function to its own start is a loop and no call, so it is displaced too, and
//! aimed past the stub. Addresses here are the process's.

mod code;
#[cfg(target_arch = "x86_64")]
mod long_branches;
#[cfg_attr(target_arch = "aarch64", allow(dead_code, reason = "there it is quicker to decode all code"))]
mod patched_starts;
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
mod processor;

pub use code::Code;
pub use processor::REACH;
use rustc_hash::FxHashMap;
use std::ops::Range;

/// More than most functions need; those that no longer fit are refused.
pub const AREA_BYTES_EACH: usize = 128;

#[derive(Clone, Copy)]
pub enum Route {
    /// Through the enter stub, with this first word for the call's record.
    Function(u64),
    /// Through the ordinary stub of this row of the table, as if it had been interposed.
    Row(u64),
}

pub struct Target {
    /// In the file's own addresses.
    pub addresses: Range<u64>,
    pub route: Route,
}

pub struct Write {
    pub address: u64,
    pub old: Vec<u8>,
    pub new: Vec<u8>,
}

#[derive(Default)]
pub struct Plan {
    /// The trampolines. The first word is to hold the enter stub's address.
    pub area: Vec<u8>,
    pub writes: Vec<Write>,
    /// Jumps that must stand at exact addresses, outside the file and the area.
    pub landings: Vec<(u64, Vec<u8>)>,
    /// For each `Route::Row`, the address of its three words, and the row.
    pub links: Vec<(u64, u64)>,
    /// Sorted: where each stretch of the area begins, and the instruction that it stands for, or 0.
    pub origins: Vec<(u64, u64)>,
    /// By index into the targets.
    pub refused: Vec<(usize, &'static str)>,
}

struct Planner<'code> {
    code: &'code Code,
    bias: u64,
    area_start: u64,
    /// By offset: the bytes that have been patched so far.
    changed: FxHashMap<usize, u8>,
    #[cfg_attr(target_arch = "aarch64", expect(dead_code, reason = "one instruction always holds the jump"))]
    is_free: &'code dyn Fn(Range<u64>) -> bool,
    plan: Plan,
}

/// The lengths of a plan's lists, so that what was added later can be undone.
struct Checkpoint {
    area: usize,
    writes: usize,
    landings: usize,
    links: usize,
    origins: usize,
}

/// The error says why a function cannot be patched.
type Outcome<Value = ()> = Result<Value, &'static str>;

/// `area` is free memory within [`REACH`] of the targets. `is_free` tells whether other addresses are.
pub fn plan(
    code: &Code,
    bias: u64,
    area: Range<u64>,
    targets: &[Target],
    is_free: &dyn Fn(Range<u64>) -> bool,
) -> Plan {
    let plan = Plan { area: vec![0; 8], ..Plan::default() };
    let mut planner =
        Planner { code, bias, area_start: area.start, changed: FxHashMap::default(), is_free, plan };
    // A short jump's operand may be the bytes that follow it, so those must be final first.
    let mut order: Vec<usize> = (0..targets.len()).collect();
    order.sort_by_key(|index| std::cmp::Reverse(targets[*index].addresses.start));
    for index in order {
        let checkpoint = planner.checkpoint();
        if let Err(reason) = planner.add(&targets[index], area.end) {
            planner.undo(checkpoint);
            planner.plan.refused.push((index, reason));
        }
    }
    planner.plan
}

impl Planner<'_> {
    fn add(&mut self, Target { addresses, route }: &Target, area_end: u64) -> Outcome {
        let code_end = self.code.start + self.code.bytes.len() as u64;
        let is_inside = self.code.start <= addresses.start && addresses.end <= code_end;
        let function = addresses.start.wrapping_add(self.bias)..addresses.end.wrapping_add(self.bias);
        if !is_inside || function.is_empty() {
            return Err("its size is unknown");
        }
        self.divert(function, *route)?;
        if self.here() > area_end {
            return Err("there was no room near it");
        }
        Ok(())
    }

    fn offset(&self, address: u64) -> usize {
        address.wrapping_sub(self.bias).wrapping_sub(self.code.start) as usize
    }

    fn original(&self, addresses: Range<u64>) -> &[u8] {
        &self.code.bytes[self.offset(addresses.start)..self.offset(addresses.end).min(self.code.bytes.len())]
    }

    /// The first address after this one at which other code may enter.
    fn next_entrance(&self, address: u64) -> u64 {
        let entrances = &self.code.entrances;
        let address = address.wrapping_sub(self.bias);
        let next = entrances.get(entrances.partition_point(|entrance| *entrance <= address));
        next.map_or(u64::MAX, |next| *next)
            .min(self.code.start + self.code.bytes.len() as u64)
            .wrapping_add(self.bias)
    }

    fn here(&self) -> u64 {
        self.area_start + self.plan.area.len() as u64
    }

    fn emit(&mut self, bytes: &[u8]) {
        self.plan.area.extend_from_slice(bytes);
    }

    fn align(&mut self) {
        self.plan.area.resize(self.plan.area.len().next_multiple_of(8), 0);
    }

    fn stand_for(&mut self, origin: u64) {
        self.plan.origins.push((self.here(), origin));
    }

    /// The words that `Step::Link` fills and reads. The relocated function is `distance` after their start.
    fn emit_link(&mut self, row: u64, distance: u64) -> u64 {
        let address = self.here();
        self.plan.links.push((address, row));
        self.emit([0, 0, address + distance].map(u64::to_le_bytes).as_flattened());
        address
    }

    /// `checked` bytes must be as the file has them, or the displaced instructions would be stale.
    fn overwrite(&mut self, address: u64, new: &[u8], checked: usize) {
        let offset = self.offset(address);
        let old = self.original(address..address + checked.max(new.len()) as u64).to_vec();
        self.changed.extend((offset..).zip(new.iter().copied()));
        self.plan.writes.push(Write { address, old, new: new.to_vec() });
    }

    fn checkpoint(&self) -> Checkpoint {
        Checkpoint {
            area: self.plan.area.len(),
            writes: self.plan.writes.len(),
            landings: self.plan.landings.len(),
            links: self.plan.links.len(),
            origins: self.plan.origins.len(),
        }
    }

    fn undo(&mut self, Checkpoint { area, writes, landings, links, origins }: Checkpoint) {
        for Write { address, new, .. } in self.plan.writes.split_off(writes) {
            let offset = self.offset(address);
            (offset..offset + new.len()).for_each(|offset| _ = self.changed.remove(&offset));
        }
        self.plan.area.truncate(area);
        self.plan.landings.truncate(landings);
        self.plan.links.truncate(links);
        self.plan.origins.truncate(origins);
    }
}
