//! Turns a patch plan into the steps of `jtrace_protocol::plan`.

use crate::free_space::pages;
use crate::trampolines::{Plan, Write};
use jtrace_protocol::plan::{LINK_FUNCTIONS, Step};
use jtrace_symbols::Binary;
use std::ops::Range;

#[derive(Default)]
pub struct Steps(Vec<u8>);

impl Steps {
    pub fn add(&mut self, step: Step, address: u64, length: u64) {
        self.0.extend([step as u64, address, length].map(u64::to_ne_bytes).as_flattened());
    }

    fn add_range(&mut self, step: Step, addresses: &Range<u64>) {
        self.add(step, addresses.start, addresses.end - addresses.start);
    }

    fn add_bytes(&mut self, step: Step, address: u64, bytes: &[u8]) {
        self.add(step, address, bytes.len() as u64);
        self.0.extend(bytes);
        self.0.resize(self.0.len().next_multiple_of(8), 0);
    }

    pub fn finish(mut self) -> Vec<u8> {
        self.add(Step::End, 0, 0);
        self.0
    }
}

/// Where a process has an allocator other than glibc's.
#[derive(Default)]
pub struct AllocatorCode {
    /// `malloc` and its kin.
    pub functions: Vec<Range<u64>>,
    /// The whole module, if it is not the program.
    pub library: Option<Range<u64>>,
}

/// What is kept of a plan, to unwind through its trampolines and to patch a fresh copy of its file.
pub struct Patches {
    /// The first is the area of the trampolines, and the rest hold landings.
    pub memory: Vec<Range<u64>>,
    pub allocator: AllocatorCode,
    origins: Vec<(u64, u64)>,
    writes: Vec<Write>,
    /// What fills the area, if that is inside the module and so goes when the module is closed.
    inner_area: Steps,
}

impl Patches {
    /// For an address in `memory`: the instruction that it stands for, or `None` if it is our own doing.
    pub fn origin(&self, address: u64) -> Option<u64> {
        let (_, origin) =
            self.origins[..self.origins.partition_point(|(start, _)| *start <= address)].last()?;
        Some(*origin).filter(|origin| *origin != 0 && self.memory[0].contains(&address))
    }
}

/// The pages that hold the landings, in order. Those that touch are joined.
fn landing_pages(plan: &Plan) -> Vec<Range<u64>> {
    let mut all =
        Vec::from_iter(plan.landings.iter().map(|(at, bytes)| pages(&(*at..at + bytes.len() as u64))));
    all.sort_by_key(|pages| (pages.start, pages.end));
    let mut joined = Vec::<Range<u64>>::new();
    for next in all {
        match joined.last_mut() {
            Some(last) if next.start <= last.end => last.end = last.end.max(next.end),
            _ => joined.push(next),
        }
    }
    joined
}

/// Nothing in the file changes until all that it will jump to is in place.
pub fn apply(steps: &mut Steps, plan: Plan, area: u64, binary: &Binary, bias: u64) -> Patches {
    let area_pages = pages(&(area..area + plan.area.len() as u64));
    let landing_pages = landing_pages(&plan);
    landing_pages.iter().for_each(|pages| steps.add_range(Step::Map, pages));
    plan.landings.iter().for_each(|(address, bytes)| steps.add_bytes(Step::Write, *address, bytes));
    landing_pages.iter().for_each(|pages| steps.add_range(Step::Close, pages));

    let is_inside = binary.extent.contains(&area.wrapping_sub(bias));
    let mut inner_area = Steps::default();
    let area_steps = if is_inside { &mut inner_area } else { &mut *steps };
    area_steps.add_range(if is_inside { Step::MapOver } else { Step::Map }, &area_pages);
    area_steps.add_bytes(Step::Write, area, &plan.area);
    for (address, row) in [(area, LINK_FUNCTIONS)].iter().chain(&plan.links) {
        area_steps.add(Step::Link, *address, *row);
    }
    area_steps.add_range(Step::Close, &area_pages);

    let memory = [area_pages].into_iter().chain(landing_pages).collect();
    let allocator = AllocatorCode::default();
    let patches = Patches { memory, allocator, origins: plan.origins, writes: plan.writes, inner_area };
    reapply(steps, &patches, binary, bias);
    patches
}

/// Trampolines outside their file outlive it, and serve a new copy of it at the same address.
pub fn reapply(steps: &mut Steps, patches: &Patches, binary: &Binary, bias: u64) {
    let code = binary.code_addresses().unwrap_or_default();
    let code = pages(&(code.start.wrapping_add(bias)..code.end.wrapping_add(bias)));
    patches.writes.iter().for_each(|write| steps.add_bytes(Step::Expect, write.address, &write.old));
    steps.0.extend(&patches.inner_area.0);
    steps.add_range(Step::Open, &code);
    patches.writes.iter().for_each(|write| steps.add_bytes(Step::Write, write.address, &write.new));
    steps.add_range(Step::Close, &code);
}
