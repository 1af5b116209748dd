//! A file's executable bytes, with what must be known before any is overwritten.

use super::patched_starts::PatchedStarts;
use super::processor;
use jtrace_symbols::{Binary, SymbolTable, Unwinder};
use std::ops::Range;

/// A library may have tens of megabytes of code, of which little is patched. It is read in parts of about this size.
const PART_BYTES: usize = 64 << 10;
/// A patch may take in the padding after its function, and its jump may use the bytes after that.
const MARGIN_BYTES: u64 = 64;

pub struct Code {
    pub(super) start: u64,
    /// Those that are far from any function that may be patched are left as zeros, which take no memory.
    pub(super) bytes: Vec<u8>,
    /// Sorted: each function's start, and each direct branch or call into the first bytes of one that may be patched.
    pub(super) entrances: Vec<u64>,
}

impl Code {
    /// `patched` are the functions that plans may be made for.
    pub fn read(binary: &Binary, symbols: &SymbolTable, mut patched: Vec<Range<u64>>) -> Option<Self> {
        let addresses = binary.code_addresses()?;
        // A damaged file may claim more code than it has.
        binary.bytes_at(addresses.end.checked_sub(1)?..addresses.end)?;
        patched.sort_by_key(|function| function.start);
        let patched_starts = PatchedStarts::new(patched.iter().map(|function| function.start).collect());
        let starts = symbols.functions.iter().map(|symbol| symbol.address);
        let starts = Vec::from_iter(starts.filter(|address| addresses.contains(address)));
        let bytes = vec![0; (addresses.end - addresses.start) as usize];
        let mut code = Self { start: addresses.start, bytes, entrances: starts.clone() };

        let mut upcoming = patched.iter().peekable();
        let mut needed_until = 0;
        for part in parts(binary, &addresses, &starts).windows(2) {
            let bytes = binary.bytes_at(part[0]..part[1])?;
            let inside = &starts[starts.partition_point(|start| *start <= part[0])..];
            let inside = &inside[..inside.partition_point(|start| *start < part[1])];
            add_branches(part[0], &bytes, inside, &patched_starts, &mut code.entrances);
            while let Some(function) = upcoming.next_if(|function| function.start < part[1]) {
                needed_until = function.end.saturating_add(MARGIN_BYTES).max(needed_until);
            }
            if part[0] < needed_until {
                code.bytes[(part[0] - addresses.start) as usize..][..bytes.len()].copy_from_slice(&bytes);
            }
        }
        Some(code.sorted())
    }

    /// `starts` are those of all functions, in order, and `patched` of those that plans may be made for.
    pub fn new(start: u64, bytes: Vec<u8>, starts: Vec<u64>, patched: Vec<u64>) -> Self {
        let mut entrances = starts.clone();
        add_branches(start, &bytes, &starts, &PatchedStarts::new(patched), &mut entrances);
        Self { start, bytes, entrances }.sorted()
    }

    fn sorted(mut self) -> Self {
        self.entrances.sort_unstable();
        self.entrances.dedup();
        self
    }
}

/// The bounds of the parts. Each begins with a function, which a stripped file tells by its unwind table.
fn parts(binary: &Binary, addresses: &Range<u64>, starts: &[u64]) -> Vec<u64> {
    let unwinder = std::cell::LazyCell::new(|| Unwinder::new(binary));
    let start_before = |address: u64| {
        let named = starts[..starts.partition_point(|start| *start <= address)].last().copied();
        let is_near = named.is_some_and(|start| address - start < PART_BYTES as u64);
        if is_near { named } else { unwinder.function(address).map(|function| function.start) }
    };
    let inner = addresses.clone().step_by(PART_BYTES).filter_map(start_before);
    let mut bounds = Vec::from_iter(inner.filter(|start| addresses.contains(start)));
    bounds.extend([addresses.start, addresses.end]);
    bounds.sort_unstable();
    bounds.dedup();
    bounds
}

/// Decoding begins afresh at each of `starts`, so that data between functions misleads little.
fn add_branches(address: u64, bytes: &[u8], starts: &[u64], patched: &PatchedStarts, targets: &mut Vec<u64>) {
    let bounds = [&[address], starts, &[address + bytes.len() as u64]].concat();
    for pair in bounds.windows(2) {
        let function = &bytes[(pair[0] - address) as usize..(pair[1] - address) as usize];
        processor::add_targets(function, pair[0], patched, targets);
    }
}
