//! Plans how to divert functions: which bytes to overwrite, and a trampoline that runs what they held.
//!
//! A trampoline calls on the library's enter stub, then holds the function's displaced first instructions and a
//! jump back. A branch from inside a function to its own start is a loop and no call, so it is displaced too, and
//! aimed past the stub. Addresses here are the process's.

#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
mod processor;

use jtrace_symbols::{Binary, SymbolTable};
pub use processor::REACH;
use std::ops::Range;

/// More than most functions need; those that no longer fit are refused.
pub const AREA_BYTES_EACH: usize = 128;

/// A file's executable bytes, with what must be known before any is overwritten.
pub struct Code {
    start: u64,
    bytes: Vec<u8>,
    /// Sorted: each function's start, and each direct branch or call into the first bytes of one that may be patched.
    entrances: Vec<u64>,
}

impl Code {
    pub fn read(binary: &Binary, symbols: &SymbolTable, patched: Vec<u64>) -> Option<Self> {
        let addresses = binary.code_addresses()?;
        let starts = symbols
            .functions
            .iter()
            .map(|symbol| symbol.address)
            .filter(|address| addresses.contains(address));
        Some(Self::new(addresses.start, binary.bytes_at(addresses.clone())?, starts.collect(), patched))
    }

    /// `starts` are sorted. Decoding begins afresh at each, so that data between functions misleads little.
    /// `patched` are those of the functions that plans may be made for.
    pub fn new(start: u64, bytes: Vec<u8>, starts: Vec<u64>, mut patched: Vec<u64>) -> Self {
        patched.sort_unstable();
        let bounds: Vec<u64> =
            [start].into_iter().chain(starts.iter().copied()).chain([start + bytes.len() as u64]).collect();
        let mut entrances = starts;
        for pair in bounds.windows(2) {
            let function = &bytes[(pair[0] - start) as usize..(pair[1] - start) as usize];
            processor::add_targets(function, pair[0], &patched, &mut entrances);
        }
        entrances.sort_unstable();
        entrances.dedup();
        Self { start, bytes, entrances }
    }
}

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
    /// The code as patched so far.
    image: Vec<u8>,
    #[cfg_attr(target_arch = "aarch64", expect(dead_code, reason = "one instruction always holds the jump"))]
    is_free: &'code dyn Fn(Range<u64>) -> bool,
    plan: Plan,
}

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
        Planner { code, bias, area_start: area.start, image: code.bytes.clone(), is_free, plan };
    // A short jump's operand may be the bytes that follow it, so those must be final first.
    let mut order: Vec<usize> = (0..targets.len()).collect();
    order.sort_by_key(|index| std::cmp::Reverse(targets[*index].addresses.start));
    for index in order {
        let (Target { addresses, route }, plan) = (&targets[index], &planner.plan);
        let marks =
            [plan.area.len(), plan.writes.len(), plan.landings.len(), plan.links.len(), plan.origins.len()];
        let is_inside =
            code.start <= addresses.start && addresses.end <= code.start + code.bytes.len() as u64;
        let function = addresses.start.wrapping_add(bias)..addresses.end.wrapping_add(bias);
        let outcome = if is_inside && !function.is_empty() {
            planner.divert(function, *route)
        } else {
            Err("its size is unknown")
        };
        if let Err(reason) =
            outcome.and((planner.here() <= area.end).then_some(()).ok_or("there was no room near it"))
        {
            planner.undo(marks);
            planner.plan.refused.push((index, reason));
        }
    }
    planner.plan
}

impl Planner<'_> {
    fn offset(&self, address: u64) -> usize {
        address.wrapping_sub(self.bias).wrapping_sub(self.code.start) as usize
    }

    fn original(&self, addresses: Range<u64>) -> &[u8] {
        &self.code.bytes[self.offset(addresses.start)..self.offset(addresses.end).min(self.code.bytes.len())]
    }

    /// The first address after this one at which other code may enter.
    fn next_entrance(&self, address: u64) -> u64 {
        let (entrances, address) = (&self.code.entrances, address.wrapping_sub(self.bias));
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
        let (offset, old) =
            (self.offset(address), self.original(address..address + checked.max(new.len()) as u64).to_vec());
        self.image[offset..offset + new.len()].copy_from_slice(new);
        self.plan.writes.push(Write { address, old, new: new.to_vec() });
    }

    fn undo(&mut self, [area, writes, landings, links, origins]: [usize; 5]) {
        for Write { address, old, new } in self.plan.writes.split_off(writes) {
            let offset = self.offset(address);
            self.image[offset..offset + new.len()].copy_from_slice(&old[..new.len()]);
        }
        self.plan.area.truncate(area);
        self.plan.landings.truncate(landings);
        self.plan.links.truncate(links);
        self.plan.origins.truncate(origins);
    }
}
