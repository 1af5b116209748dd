//! Where the functions of one unit are: their code, what is inlined in it, and the scopes that they stand in.

use super::reader::Reader;
use crate::Binary;
use crate::range_map::RangeMap;
use gimli::{Abbreviation, UnitOffset, UnitRef, constants::*};
use std::ops::Range;

const SCOPES: [DwTag; 5] =
    [DW_TAG_namespace, DW_TAG_class_type, DW_TAG_structure_type, DW_TAG_union_type, DW_TAG_subprogram];

pub struct Outline {
    pub functions: RangeMap<UnitOffset>,
    /// Each function, class and namespace, in order, with the one that it stands in.
    scopes: Vec<(UnitOffset, UnitOffset)>,
}

fn has_code(abbreviation: &Abbreviation) -> bool {
    abbreviation.attributes().iter().any(|attribute| [DW_AT_low_pc, DW_AT_ranges].contains(&attribute.name()))
}

pub fn ranges(mut ranges: gimli::RangeIter<Reader>) -> gimli::Result<Vec<Range<u64>>> {
    let ranges = std::iter::from_fn(|| ranges.next().transpose());
    ranges.map(|range| range.map(|range| range.begin..range.end)).collect()
}

fn code_of(unit: UnitRef<Reader>, entry: UnitOffset) -> gimli::Result<Vec<Range<u64>>> {
    ranges(unit.die_ranges(&unit.entry(entry)?)?)
}

impl Outline {
    pub fn read(unit: UnitRef<Reader>, binary: &Binary) -> gimli::Result<Self> {
        let mut entries = unit.entries_raw(None)?;
        let mut functions = Vec::new();
        let mut scopes = Vec::new();
        let mut open: Vec<(isize, UnitOffset)> = Vec::new();
        while !entries.is_empty() {
            let offset = entries.next_offset();
            let depth = entries.next_depth();
            let Some(abbreviation) = entries.read_abbreviation()? else {
                open.pop_if(|(outer_depth, _)| *outer_depth >= depth - 1);
                continue;
            };
            entries.skip_attributes(abbreviation.attributes())?;
            if !SCOPES.contains(&abbreviation.tag()) {
                continue;
            }
            scopes.extend(open.last().map(|(_, outer)| (offset, *outer)));
            if abbreviation.has_children() {
                open.push((depth, offset));
            }
            if abbreviation.tag() == DW_TAG_subprogram && has_code(abbreviation) {
                // A function that the linker dropped stays behind, at address 0.
                let kept = code_of(unit, offset)?.into_iter().filter(|code| binary.is_code(code.start));
                functions.extend(kept.map(|code| (code, offset)));
            }
        }
        scopes.shrink_to_fit();
        Ok(Self { functions: functions.into_iter().collect(), scopes })
    }

    pub fn scope_of(&self, entry: UnitOffset) -> Option<UnitOffset> {
        let index = self.scopes.binary_search_by_key(&entry, |(inner, _)| *inner).ok()?;
        Some(self.scopes[index].1)
    }

    pub fn bytes(&self) -> usize {
        self.functions.bytes() + size_of_val(&self.scopes[..])
    }
}

/// One stretch of an inlined call's code.
struct InlinedCode {
    addresses: Range<u64>,
    call: UnitOffset,
    /// The function or inlined call that made it.
    caller: UnitOffset,
}

/// The inlined calls in one function, each after its caller.
pub struct InlinedCalls {
    function: UnitOffset,
    code: Vec<InlinedCode>,
}

impl InlinedCalls {
    pub fn read(unit: UnitRef<Reader>, function: UnitOffset) -> gimli::Result<Self> {
        let mut entries = unit.entries_raw(Some(function))?;
        let mut code = Vec::new();
        let mut open: Vec<(isize, UnitOffset)> = Vec::new();
        while !entries.is_empty() && (open.is_empty() || entries.next_depth() > 0) {
            let offset = entries.next_offset();
            let depth = entries.next_depth();
            let Some(abbreviation) = entries.read_abbreviation()? else { continue };
            entries.skip_attributes(abbreviation.attributes())?;
            open.truncate(open.partition_point(|(outer_depth, _)| *outer_depth < depth));
            let is_call = abbreviation.tag() == DW_TAG_inlined_subroutine;
            if let Some(&(_, caller)) = open.last().filter(|_| is_call) {
                let stretches = code_of(unit, offset)?.into_iter();
                code.extend(stretches.map(|addresses| InlinedCode { addresses, call: offset, caller }));
            }
            if is_call || abbreviation.tag() == DW_TAG_subprogram {
                open.push((depth, offset));
            }
        }
        Ok(Self { function, code })
    }

    /// The function itself, then each inlined call that the address is in.
    pub fn at(&self, address: u64) -> Vec<UnitOffset> {
        let mut chain = vec![self.function];
        for code in self.code.iter().filter(|code| code.addresses.contains(&address)) {
            if chain.last() == Some(&code.caller) {
                chain.push(code.call);
            }
        }
        chain
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&self.code[..])
    }
}
