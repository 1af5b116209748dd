//! Finds the files that processes map, opens each once for all of them, and closes those that are no longer used.

use super::modules::Module;
use super::{Tables, lock};
use jtrace_symbols::Binary;
use jtrace_symbols::debug_files::{DebugFiles, Root, RootId};
use rustc_hash::FxHashMap;
use std::ffi::OsString;
use std::fs::{File, Metadata};
use std::io::Write;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Weak};

pub const VDSO: &str = "linux-vdso.so.1";
/// Files that no process uses stay open up to this many, since the next process may well use them again.
const MOST_UNUSED: usize = 512;
/// A file that was unchanged this recently is taken to be so still.
const RECHECK_NS: u64 = 1_000_000;

struct OpenModule {
    module: Arc<Module>,
    /// When it was last seen to be unchanged.
    checked_at: u64,
}

pub struct OpenModules {
    /// By path and inode. An inode is not reused while we hold its file open.
    open: Mutex<FxHashMap<(OsString, u64), OpenModule>>,
    debug_files: Arc<DebugFiles>,
    own_root: Option<RootId>,
    containers: Mutex<FxHashMap<RootId, Weak<Root>>>,
}

impl OpenModules {
    pub fn new(debug_files: Arc<DebugFiles>) -> Self {
        Self {
            open: Mutex::default(),
            debug_files,
            own_root: RootId::of("self"),
            containers: Mutex::default(),
        }
    }

    /// `None` if the process sees the files that we do.
    fn container_of(&self, pid: u32) -> Option<Arc<Root>> {
        let id = RootId::of(&pid.to_string()).filter(|id| Some(*id) != self.own_root)?;
        let mut containers = lock(&self.containers);
        containers.retain(|_, root| root.strong_count() != 0);
        let root = containers.get(&id).and_then(Weak::upgrade).or_else(|| Root::of(pid).map(Arc::new))?;
        containers.insert(id, Arc::downgrade(&root));
        Some(root)
    }

    pub fn open(&self, pid: u32, path: &Path, inode: u64, now: u64) -> Option<Arc<Module>> {
        let key = (path.into(), inode);
        let mut open = lock(&self.open);
        if let Some(known) = open.get_mut(&key) {
            if now < known.checked_at + RECHECK_NS {
                return Some(known.module.clone());
            }
            if known.module.binary.is_unchanged() {
                known.checked_at = now;
                return Some(known.module.clone());
            }
        }
        let file = if path == Path::new(VDSO) { own_vdso() } else { find_file(pid, path, inode) }?;
        let binary = Binary::new(descriptive_path(path, &file), file)?;
        let module =
            Arc::new(Module::new(binary.with_debug_files(self.debug_files.clone(), self.container_of(pid))));
        open.insert(key, OpenModule { module: module.clone(), checked_at: now });
        Some(module)
    }

    /// Closes files that no process uses: those that have been deleted, and the oldest if there are too many.
    pub fn close_unused(&self, tables: &Tables) {
        let mut open = lock(&self.open);
        let is_unused = |known: &OpenModule| Arc::strong_count(&known.module) == 1;
        let mut last_uses: Vec<u64> =
            open.values().filter(|known| is_unused(known)).map(|known| known.checked_at).collect();
        last_uses.sort_unstable();
        let oldest_kept = last_uses.len().checked_sub(MOST_UNUSED).map_or(0, |index| last_uses[index]);
        let is_unwanted = |known: &OpenModule| {
            let binary = &known.module.binary;
            known.checked_at < oldest_kept || (binary.is_deleted() && binary.path != Path::new(VDSO))
        };
        for (_, closed) in open.extract_if(|_, known| is_unused(known) && is_unwanted(known)) {
            tables.namer.forget(closed.module.binary.clone());
        }
    }
}

/// The process may have another root, or the file may have been deleted, or never have had a name.
fn find_file(pid: u32, path: &Path, inode: u64) -> Option<File> {
    let own = PathBuf::from(format!("/proc/{pid}"));
    let named = [path.into(), own.join("root").join(path.strip_prefix("/").ok()?), own.join("exe")];
    let descriptors = std::iter::once_with(|| own.join("fd").read_dir()).flatten().flatten().flatten();
    let places = named.into_iter().chain(descriptors.map(|descriptor| descriptor.path()));
    let is_right = |status: std::io::Result<Metadata>| {
        status.is_ok_and(|status| status.is_file() && status.ino() == inode)
    };
    // Opening anything but a plain file could disturb the program.
    places
        .filter(|place| is_right(place.metadata()))
        .filter_map(|place| Binary::open_file(&place).ok())
        .find(|file| is_right(file.metadata()))
}

/// For a file that was loaded through a descriptor, the kernel's name says more than the descriptor's number.
fn descriptive_path(path: &Path, file: &File) -> PathBuf {
    let is_descriptor =
        path.parent().is_some_and(|folder| folder.ends_with("fd")) && path.extension().is_none();
    if is_descriptor && let Ok(link) = std::fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd())) {
        return link.to_string_lossy().trim_end_matches(" (deleted)").into();
    }
    path.into()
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
    file.write_all(image).ok()?;
    Some(file)
}
