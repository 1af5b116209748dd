//! Where functions start in a file that does not name them: by its unwind entries, or else by reading its code.

use crate::instruction::Flow;
use crate::range_map::RangeMap;
use crate::{Binary, Unwinder, arch};
use rustc_hash::FxHashMap;
use std::cell::{OnceCell, RefCell};
use std::ops::Range;
use std::sync::Arc;

const MOST_CODE_BYTES: u64 = 32 << 20;
/// A jump that goes further forward is taken for a tail call.
const LONGEST_INNER_JUMP: u64 = 2048;

pub struct Routines {
    binary: Arc<Binary>,
    unwinder: OnceCell<Unwinder>,
    with_entries: OnceCell<RangeMap<()>>,
    /// For each stretch of code that has no unwind entries, by its first address.
    starts: RefCell<FxHashMap<u64, Vec<u64>>>,
}

impl Routines {
    pub fn new(binary: Arc<Binary>) -> Self {
        Self { binary, unwinder: OnceCell::new(), with_entries: OnceCell::new(), starts: RefCell::default() }
    }

    fn unwinder(&self) -> &Unwinder {
        self.unwinder.get_or_init(|| Unwinder::new(&self.binary))
    }

    pub fn has_unwind_entry(&self, address: u64) -> bool {
        self.unwinder().function(address).is_some()
    }

    pub fn start_of(&self, address: u64) -> Option<u64> {
        if let Some(function) = self.unwinder().function(address) {
            return Some(function.start);
        }
        let with_entries =
            self.with_entries.get_or_init(|| self.unwinder().functions().map(|code| (code, ())).collect());
        let gap = with_entries.gap_around(address);
        let section = self.binary.code_section_at(address)?;
        let code = gap.start.max(section.start)..gap.end.min(section.end);
        let mut starts = self.starts.borrow_mut();
        let starts = starts.entry(code.start).or_insert_with(|| self.split(code).unwrap_or_default());
        starts[..starts.partition_point(|start| *start <= address)].last().copied()
    }

    fn split(&self, code: Range<u64>) -> Option<Vec<u64>> {
        if code.end.checked_sub(code.start)? > MOST_CODE_BYTES {
            return None;
        }
        let mut starts = starts_in(&self.binary.bytes_at(code.clone())?, code.start);
        starts.extend(Some(self.binary.entry).filter(|entry| code.contains(entry)));
        starts.sort_unstable();
        Some(starts)
    }
}

/// A routine starts where a call leads, and after an end of the flow that no earlier branch leads past.
fn starts_in(code: &[u8], first: u64) -> Vec<u64> {
    let addresses = first..first + code.len() as u64;
    let mut starts = Vec::new();
    let mut is_between_routines = true;
    let mut furthest_target = 0;
    let mut at = first;
    while addresses.contains(&at) {
        let (flow, next) = arch::flow(&code[(at - first) as usize..], at);
        if is_between_routines && !matches!(flow, Flow::Padding | Flow::Stop) {
            starts.push(at);
            is_between_routines = false;
        }
        match flow {
            Flow::Call(Some(target)) if addresses.contains(&target) && target != next => starts.push(target),
            Flow::Branch(target) if addresses.contains(&target) => {
                furthest_target = furthest_target.max(target)
            }
            Flow::Jump(target) if addresses.contains(&target) && target < at + LONGEST_INNER_JUMP => {
                furthest_target = furthest_target.max(target);
            }
            _ => {}
        }
        is_between_routines |=
            matches!(flow, Flow::Jump(_) | Flow::Return | Flow::Stop) && furthest_target < next;
        at = next;
    }
    starts
}
