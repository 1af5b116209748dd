//! Which file each code address of a process belonged to, at each time.

use super::history::History;
use crate::sources::procfs;
use crate::tables::catalog::CATALOG;
use crate::tables::modules::Module;
use crate::tables::open_modules::VDSO;
use crate::tables::{Tables, lock, read, write};
use jtrace_patch::{AllocatorCode, Patches};
use jtrace_protocol::plan::{THUNK_BYTES, THUNKS};
use jtrace_protocol::record::CallSite;
use jtrace_trace::{LocationId, StackId};
use procfs_core::process::MMapPath;
use rustc_hash::FxHashMap;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, RwLock};

/// Generated code is in no file, however often we look.
const RESCAN_NS: u64 = 200_000_000;

#[derive(Clone)]
pub struct Mapped {
    pub addresses: Range<u64>,
    pub bias: u64,
    pub module: Arc<Module>,
}

impl Mapped {
    pub fn new(module: Arc<Module>, bias: u64) -> Self {
        let whole = &module.binary.extent;
        // The kernel leaves the gap between the dynamic linker's code and its data free, and libraries land in it.
        let code = module.binary.code_addresses().filter(|_| module.is_loader);
        let end = code.map_or(whole.end, |code| code.end);
        Self { addresses: whole.start.wrapping_add(bias)..end.wrapping_add(bias), bias, module }
    }

    /// As the module's file counts addresses.
    pub fn in_file(&self, address: u64) -> u64 {
        address.wrapping_sub(self.bias)
    }

    fn overlaps(&self, other: &Self) -> bool {
        self.addresses.start < other.addresses.end && other.addresses.start < self.addresses.end
    }
}

#[derive(Clone, Default)]
pub struct Layout {
    /// By address. A closed library stays until the next is opened.
    mapped: Vec<Mapped>,
    /// Raised when a module is dropped or replaced, after which an address may mean something else.
    pub generation: u32,
    /// Where real functions return to our stub.
    pub stub_return: u64,
    first_thunk: u64,
}

impl Layout {
    #[inline]
    pub fn find(&self, address: u64) -> Option<&Mapped> {
        let after = self.mapped.partition_point(|mapped| mapped.addresses.start <= address);
        self.mapped[..after].last().filter(|mapped| address < mapped.addresses.end)
    }

    pub fn modules(&self) -> &[Mapped] {
        &self.mapped
    }

    fn insert(&mut self, new: Mapped) {
        self.mapped.retain(|old| !old.overlaps(&new));
        let place = self.mapped.partition_point(|old| old.addresses.start < new.addresses.start);
        self.mapped.insert(place, new);
    }
}

#[derive(Default)]
pub struct AddressSpace {
    layouts: RwLock<History<Arc<Layout>>>,
    next_rescan: AtomicU64,
    /// Each return thunk's real return address.
    thunks: RwLock<FxHashMap<u16, u64>>,
    patches: RwLock<Vec<Arc<Patches>>>,
    /// The latest stack that any thread had at each call site, with the layout's generation.
    site_stacks: Mutex<FxHashMap<CallSite, (u32, StackId)>>,
    /// Code that is in no file has been seen.
    pub has_generated_code: AtomicBool,
    /// Addresses that are in no file.
    pub generated: Mutex<FxHashMap<u64, LocationId>>,
}

impl AddressSpace {
    /// With the time until which it holds.
    pub fn layout_at(&self, time: u64) -> (Arc<Layout>, u64) {
        let layouts = read(&self.layouts);
        let (layout, until) = layouts.at(time);
        (layout.clone(), until)
    }

    pub fn latest_layout(&self) -> Arc<Layout> {
        self.layout_at(u64::MAX).0
    }

    pub fn copy_from(&self, parent: &Self) {
        *write(&self.layouts) = History::new(parent.latest_layout());
        write(&self.thunks).clone_from(&read(&parent.thunks));
        self.set_patches(read(&parent.patches).clone());
    }

    pub fn set_stubs(&self, stub_return: u64, first_thunk: u64) {
        let mut layouts = write(&self.layouts);
        let layout = Arc::make_mut(layouts.at_mut(u64::MAX));
        layout.stub_return = stub_return;
        layout.first_thunk = first_thunk;
    }

    pub fn map(&self, new: Mapped, time: u64, horizon: u64) {
        let mut layouts = write(&self.layouts);
        let latest = layouts.latest();
        let known = latest.find(new.addresses.start);
        if known.is_some_and(|known| known.bias == new.bias && Arc::ptr_eq(&known.module, &new.module)) {
            return;
        }
        // Nothing was at a free address before, so only a replacement needs a new version.
        if latest.mapped.iter().any(|old| old.overlaps(&new)) {
            let next = Layout { generation: latest.generation + 1, ..Layout::clone(latest) };
            layouts.change(time, Arc::new(next), horizon);
        }
        Arc::make_mut(layouts.at_mut(u64::MAX)).insert(new);
    }

    /// Drops the modules that have been closed, so that code which nobody announces does not get their names.
    pub fn keep_only(&self, biases: &[u64], time: u64, horizon: u64) {
        let mut layouts = write(&self.layouts);
        let latest = layouts.latest();
        let mapped =
            Vec::from_iter(latest.mapped.iter().filter(|mapped| biases.contains(&mapped.bias)).cloned());
        if mapped.len() < latest.mapped.len() {
            let next = Layout { mapped, generation: latest.generation + 1, ..**latest };
            layouts.change(time, Arc::new(next), horizon);
            self.next_rescan.store(0, Relaxed);
        }
    }

    /// Looks for code that the library did not announce. Returns false if it has looked too recently.
    pub fn rescan(&self, pid: u32, now: u64, tables: &Tables) -> bool {
        let is_due = |next| (now >= next).then_some(now + RESCAN_NS);
        #[allow(deprecated, reason = "its successor needs Rust 1.95")]
        if self.next_rescan.fetch_update(Relaxed, Relaxed, is_due).is_err() {
            return false;
        }
        for mapping in procfs::executable_mappings(pid) {
            let (start, _) = mapping.address;
            let path = match mapping.pathname {
                MMapPath::Vdso => VDSO.into(),
                MMapPath::Path(path) => path,
                MMapPath::Anonymous => {
                    self.has_generated_code.store(true, Relaxed);
                    continue;
                }
                _ => continue,
            };
            if self.latest_layout().find(start).is_none()
                && let Some(module) = tables.modules.open(pid, &path, mapping.inode, now)
                && let Some(bias) = module.binary.bias(start, mapping.offset)
            {
                self.map(Mapped::new(module, bias), now, 0);
            }
        }
        true
    }

    pub fn bind_thunk(&self, thunk: u16, return_address: u64) {
        write(&self.thunks).insert(thunk, return_address);
    }

    pub fn thunk_target(&self, thunk: u16) -> Option<u64> {
        read(&self.thunks).get(&thunk).copied()
    }

    /// The real return address, if this one is a thunk's.
    #[inline]
    pub fn past_thunk(&self, layout: &Layout, address: u64) -> u64 {
        let thunk = address.wrapping_sub(layout.first_thunk) / THUNK_BYTES as u64;
        if thunk < THUNKS as u64 { self.thunk_target(thunk as u16).unwrap_or(address) } else { address }
    }

    pub fn set_patches(&self, patches: Vec<Arc<Patches>>) {
        *write(&self.patches) = patches;
    }

    /// Those whose trampolines hold this address.
    pub fn patches_at(&self, address: u64) -> Option<Arc<Patches>> {
        read(&self.patches)
            .iter()
            .find(|patches| patches.memory.iter().any(|pages| pages.contains(&address)))
            .cloned()
    }

    /// Whether a call with these return addresses, innermost first, was made by an allocator.
    pub fn is_allocators_call(&self, layout: &Layout, return_addresses: &[u64]) -> bool {
        // `malloc` may have left by a tail call, so that only its caller's instruction tells of it.
        let callee = |address: u64| {
            let mapped = layout.find(address)?;
            Some(mapped.module.direct_call_before(mapped.in_file(address))?.wrapping_add(mapped.bias))
        };
        let is_made_by = |AllocatorCode { functions, library }: &AllocatorCode| {
            let is_in_function = |address: u64| functions.iter().any(|function| function.contains(&address));
            let is_under_function = |address: &u64| {
                is_in_function(address.wrapping_sub(1)) || callee(*address).is_some_and(is_in_function)
            };
            match (library, return_addresses.first()) {
                (Some(library), Some(innermost)) => library.contains(innermost),
                _ => !functions.is_empty() && return_addresses.iter().any(is_under_function),
            }
        };
        read(&self.patches).iter().any(|patches| is_made_by(&patches.allocator))
    }

    pub fn latest_stack_at(&self, layout: &Layout, site: CallSite) -> Option<StackId> {
        let (generation, stack) = *lock(&self.site_stacks).get(&site)?;
        // A CUDA call's site is no address, and the library does not send its stack again.
        let outlives_modules = CATALOG.info(site.function()).is_cuda;
        (outlives_modules || generation == layout.generation).then_some(stack)
    }

    pub fn remember_stack_at(&self, layout: &Layout, site: CallSite, stack: StackId) {
        lock(&self.site_stacks).insert(site, (layout.generation, stack));
    }
}
