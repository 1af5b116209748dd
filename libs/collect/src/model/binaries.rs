//! The programs and libraries of a run, each opened once and held open.

use jtrace_symbols::{Binary, Unwinder};
use rustc_hash::FxHashMap;
use std::cell::{OnceCell, RefCell};
use std::ffi::OsString;
use std::fs::File;
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

pub const VDSO: &str = "linux-vdso.so.1";

/// A file, shared by all processes that map it.
pub struct Module {
    pub binary: Arc<Binary>,
    pub is_jtrace: bool,
    pub is_loader: bool,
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

    pub fn open(&mut self, pid: u32, path: &Path, inode: u64) -> Option<Rc<Module>> {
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
