//! Which file each code address of a process belongs to.

use super::Model;
use super::binaries::{Module, VDSO};
use super::patching::Candidate;
use super::plan_steps::Patches;
use super::thread::Process;
use crate::procfs;
use jtrace_protocol::plan::THUNK_BYTES;
use jtrace_protocol::ring::Record;
use rustc_hash::FxHashMap;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::rc::Rc;

/// Generated code is in no file, however often we look.
const RESCAN_NS: u64 = 200_000_000;

#[derive(Clone)]
pub struct Mapped {
    pub addresses: Range<u64>,
    pub bias: u64,
    pub module: Rc<Module>,
}

#[derive(Clone, Default)]
pub struct AddressSpace {
    /// By address. A closed library stays until another takes its place.
    mapped: Vec<Mapped>,
    /// Raised when that happens.
    pub generation: u32,
    next_rescan: u64,
    /// With the module that they are for, and whether the process has said that they are in place.
    patches: Vec<(Mapped, Rc<Patches>, bool)>,
    /// The address of the first return thunk, and by index, each one's return address and that site's stack.
    pub first_thunk: u64,
    pub thunks: FxHashMap<u16, (u64, u32)>,
}

impl Mapped {
    fn is(&self, other: &Self) -> bool {
        self.bias == other.bias && Rc::ptr_eq(&self.module, &other.module)
    }
}

impl AddressSpace {
    pub fn extents(&self) -> impl Iterator<Item = Range<u64>> {
        let ours = self.patches.iter().flat_map(|(_, patches, _)| patches.memory.iter().cloned());
        self.mapped.iter().map(|mapped| mapped.addresses.clone()).chain(ours)
    }

    pub fn modules(&self) -> impl Iterator<Item = &Mapped> {
        self.mapped.iter()
    }

    pub fn patches_of(&self, mapped: &Mapped) -> Option<&Patches> {
        self.patches.iter().find(|(known, ..)| known.is(mapped)).map(|(_, patches, _)| &**patches)
    }

    pub fn patches_at(&self, address: u64) -> Option<&Patches> {
        self.patches
            .iter()
            .map(|(_, patches, _)| &**patches)
            .find(|patches| patches.memory.iter().any(|pages| pages.contains(&address)))
    }

    pub fn propose_patches(&mut self, mapped: &Mapped, patches: Patches) {
        self.patches.push((mapped.clone(), Rc::new(patches), false));
    }

    /// Forgets patches that never worked. Returns whether the module's have worked at some time.
    pub fn confirm_patches(&mut self, mapped: &Mapped, have_worked: bool) -> bool {
        self.patches.retain_mut(|(known, _, is_confirmed)| {
            *is_confirmed |= have_worked && known.is(mapped);
            *is_confirmed || !known.is(mapped)
        });
        self.patches_of(mapped).is_some()
    }

    /// The real return address, if this one is a thunk's.
    #[inline]
    pub fn past_thunk(&self, address: u64) -> u64 {
        let index = u16::try_from(address.wrapping_sub(self.first_thunk) / THUNK_BYTES as u64).ok();
        index.and_then(|index| self.thunks.get(&index)).map_or(address, |(real, _)| *real)
    }

    #[inline]
    pub fn find(&self, address: u64) -> Option<&Mapped> {
        let after = self.mapped.partition_point(|mapped| mapped.addresses.start <= address);
        self.mapped[..after].last().filter(|mapped| address < mapped.addresses.end)
    }
}

fn insert(process: &mut Process, bias: u64, module: Rc<Module>) {
    // The kernel leaves the gap between the dynamic linker's code and its data free, and libraries land in it.
    let code = module.is_loader.then(|| module.binary.code_addresses()).flatten();
    let (space, whole) = (&mut process.space, &module.binary.extent);
    let extent = whole.start..code.map_or(whole.end, |code| code.end);
    let addresses = extent.start.wrapping_add(bias)..extent.end.wrapping_add(bias);
    if space
        .find(addresses.start)
        .is_some_and(|known| known.bias == bias && Rc::ptr_eq(&known.module, &module))
    {
        return;
    }
    let before = space.mapped.len();
    space.mapped.retain(|old| old.addresses.end <= addresses.start || addresses.end <= old.addresses.start);
    if space.mapped.len() != before {
        space.generation += 1;
        process.sites.clear();
        space.thunks.values_mut().for_each(|(_, stack)| *stack = 0);
    }
    let place = space.mapped.partition_point(|mapped| mapped.addresses.start < addresses.start);
    space.mapped.insert(place, Mapped { addresses, bias, module });
}

impl Model<'_> {
    pub(super) fn map_module(&mut self, process: &mut Process, record: &Record, path: PathBuf) {
        let [bias, inode, is_late, is_program] = [0, 1, 2, 3].map(|index| record.word(index));
        match self.binaries.open(process.task.1, &path, inode) {
            Some(module) => {
                let start = module.binary.extent.start.wrapping_add(bias);
                insert(process, bias, module);
                let wanted = process.space.find(start).filter(|mapped| self.patching.wants(&mapped.module));
                let candidate = |mapped: &Mapped| Candidate {
                    mapped: mapped.clone(),
                    is_program: is_program != 0,
                    is_late: is_late != 0,
                    is_driver: false,
                };
                process.requests.waiting.extend(wanted.map(candidate));
            }
            None => self.output.note(format!(
                "{} was unreadable, or gone before jtrace could open it, so its functions have no names.",
                path.display()
            )),
        }
    }

    /// For code that the library did not announce.
    pub(super) fn rescan(&mut self, process: &mut Process) {
        let now = self.clock.now();
        if !process.is_visible || now < process.space.next_rescan {
            return;
        }
        process.space.next_rescan = now + RESCAN_NS;
        for mapping in procfs::mappings(process.task.1).into_iter().filter(|mapping| mapping.is_code) {
            let path = if mapping.path == Path::new("[vdso]") { VDSO.into() } else { mapping.path };
            if process.space.find(mapping.addresses.start).is_none()
                && let Some(module) = self.binaries.open(process.task.1, &path, mapping.inode)
                && let Some(bias) = module.binary.bias(mapping.addresses.start, mapping.offset)
            {
                insert(process, bias, module);
            }
        }
    }
}
