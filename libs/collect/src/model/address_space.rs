//! Which file each code address of a process belongs to.

use super::Model;
use super::patching::Candidate;
use super::plan_steps::Patches;
use super::thread::Process;
use crate::procfs;
use jtrace_protocol::plan::THUNK_BYTES;
use jtrace_protocol::ring::Record;
use jtrace_symbols::{Binary, Unwinder};
use rustc_hash::FxHashMap;
use std::cell::{OnceCell, RefCell};
use std::ffi::OsString;
use std::fs::File;
use std::io::Write;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

const VDSO: &str = "linux-vdso.so.1";
/// Generated code is in no file, however often we look.
const RESCAN_NS: u64 = 200_000_000;

/// A file, shared by all processes that map it.
pub struct Module {
    pub binary: Arc<Binary>,
    pub is_jtrace: bool,
    is_loader: bool,
    unwinder: OnceCell<RefCell<Unwinder>>,
    /// The id of each address that has been met.
    pub locations: RefCell<FxHashMap<u64, u32>>,
    /// By call site: the location of a function that was called there and left by a tail call, or 0.
    pub tail_callers: RefCell<FxHashMap<u64, u32>>,
}

impl Module {
    pub fn unwinder(&self) -> &RefCell<Unwinder> {
        self.unwinder.get_or_init(|| RefCell::new(Unwinder::new(&self.binary)))
    }
}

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

#[derive(Default)]
pub struct Binaries {
    /// By path and inode, with the last round in which the file was seen unchanged. An inode is not reused while
    /// we hold its file open.
    open: FxHashMap<(OsString, u64), (Rc<Module>, u64)>,
    /// Kept because others go by a module's address.
    overwritten: Vec<Rc<Module>>,
    round: u64,
}

impl Binaries {
    pub fn end_round(&mut self) {
        self.round += 1;
    }

    fn open(&mut self, pid: u32, path: &Path, inode: u64) -> Option<Rc<Module>> {
        let key = (path.into(), inode);
        if let Some((known, checked)) = self.open.get_mut(&key)
            && (*checked == self.round || known.binary.is_unchanged())
        {
            *checked = self.round;
            return Some(known.clone());
        }
        let own = PathBuf::from(format!("/proc/{pid}"));
        let file = if path == Path::new(VDSO) {
            own_vdso()?
        } else {
            let places = [path.into(), own.join("root").join(path.strip_prefix("/").ok()?), own.join("exe")];
            let is_right =
                |file: &File| file.metadata().is_ok_and(|status| status.is_file() && status.ino() == inode);
            places.iter().filter_map(|place| Binary::open_file(place).ok()).find(is_right)?
        };
        let binary = Arc::new(Binary::new(path.into(), file)?);
        let module = Rc::new(Module {
            is_jtrace: binary.has_section(".jtrace"),
            is_loader: binary.name().starts_with("ld-"),
            binary,
            unwinder: OnceCell::new(),
            locations: RefCell::default(),
            tail_callers: RefCell::default(),
        });
        self.overwritten.extend(self.open.insert(key, (module.clone(), self.round)).map(|(old, _)| old));
        Some(module)
    }
}

/// Every process on this kernel has the same one.
fn own_vdso() -> Option<File> {
    // SAFETY: the kernel maps the whole image, which ends with its section headers.
    let image = unsafe {
        let header = (libc::getauxval(libc::AT_SYSINFO_EHDR) as *const libc::Elf64_Ehdr).as_ref()?;
        let bytes = header.e_shoff as usize + usize::from(header.e_shnum) * usize::from(header.e_shentsize);
        std::slice::from_raw_parts((&raw const *header).cast::<u8>(), bytes)
    };
    let mut file =
        File::from(nix::sys::memfd::memfd_create("vdso", nix::sys::memfd::MFdFlags::MFD_CLOEXEC).ok()?);
    file.write_all(image).ok().map(|()| file)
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
