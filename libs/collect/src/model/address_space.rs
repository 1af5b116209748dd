//! Which file each code address of a process belongs to.

use super::Model;
use super::thread::Process;
use crate::procfs;
use jtrace_symbols::{Binary, Unwinder};
use rustc_hash::FxHashMap;
use std::cell::{OnceCell, RefCell};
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
}

impl AddressSpace {
    #[inline]
    pub fn find(&self, address: u64) -> Option<&Mapped> {
        let after = self.mapped.partition_point(|mapped| mapped.addresses.start <= address);
        self.mapped[..after].last().filter(|mapped| address < mapped.addresses.end)
    }
}

fn insert(process: &mut Process, bias: u64, module: Rc<Module>) {
    let (space, extent) = (&mut process.space, &module.binary.extent);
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
    }
    let place = space.mapped.partition_point(|mapped| mapped.addresses.start < addresses.start);
    space.mapped.insert(place, Mapped { addresses, bias, module });
}

/// By path and inode. An inode is not reused while we hold its file open.
#[derive(Default)]
pub struct Binaries(FxHashMap<(PathBuf, u64), Rc<Module>>);

impl Binaries {
    fn open(&mut self, pid: u32, path: PathBuf, inode: u64) -> Option<Rc<Module>> {
        let key = (path, inode);
        if let Some(known) = self.0.get(&key).filter(|known| known.binary.is_unchanged()) {
            return Some(known.clone());
        }
        let (path, own) = (&key.0, PathBuf::from(format!("/proc/{pid}")));
        let file = if path == Path::new(VDSO) {
            own_vdso()?
        } else {
            let places = [path.clone(), own.join("root").join(path.strip_prefix("/").ok()?), own.join("exe")];
            let is_right =
                |file: &File| file.metadata().is_ok_and(|status| status.is_file() && status.ino() == inode);
            places.iter().filter_map(|place| Binary::open_file(place).ok()).find(is_right)?
        };
        let binary = Arc::new(Binary::new(path.clone(), file)?);
        let is_jtrace = binary.has_section(".jtrace");
        let module = Rc::new(Module {
            binary,
            is_jtrace,
            unwinder: OnceCell::new(),
            locations: RefCell::default(),
            tail_callers: RefCell::default(),
        });
        self.0.insert(key, module.clone());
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
    pub(super) fn map_module(&mut self, process: &mut Process, bias: u64, inode: u64, path: PathBuf) {
        match self.binaries.open(process.task.1, path.clone(), inode) {
            Some(module) => insert(process, bias, module),
            None => self.output.note(format!(
                "{} was unreadable, or gone before jtrace could open it, so its functions have no names.",
                path.display()
            )),
        }
    }

    /// For code that the library did not announce. Returns whether anything was looked at.
    pub(super) fn rescan(&mut self, process: &mut Process) -> bool {
        let now = self.clock.now();
        if !process.is_visible || now < process.space.next_rescan {
            return false;
        }
        process.space.next_rescan = now + RESCAN_NS;
        for mapping in procfs::code_mappings(process.task.1) {
            let path = if mapping.path == Path::new("[vdso]") { VDSO.into() } else { mapping.path };
            if process.space.find(mapping.addresses.start).is_none()
                && let Some(module) = self.binaries.open(process.task.1, path, mapping.inode)
                && let Some(bias) = module.binary.bias(mapping.addresses.start, mapping.offset)
            {
                insert(process, bias, module);
            }
        }
        true
    }
}
