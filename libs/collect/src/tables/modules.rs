//! The programs and libraries of a run, each opened once, with what has been learnt about its addresses.

use super::namer::Interpreter;
use super::{Tables, catalog, lock, read, write};
use jtrace_symbols::debug_files::{DebugFiles, Root, RootId};
use jtrace_symbols::{Binary, StepRule, SymbolTable, Unwinder, is_glibc, is_runtime_library};
use jtrace_trace::LocationId;
use rustc_hash::FxHashMap;
use std::ffi::OsString;
use std::fs::{File, Metadata};
use std::io::Write;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, RwLock, Weak};

pub const VDSO: &str = "linux-vdso.so.1";
/// Files that no process uses stay open up to this many, since the next process may well use them again.
const MOST_UNUSED: usize = 512;
/// A file that was unchanged this recently is taken to be so still.
const RECHECK_NS: u64 = 1_000_000;

/// An answer for each address that has been asked about.
struct Answers<Answer>(RwLock<FxHashMap<u64, Answer>>);

impl<Answer: Copy> Answers<Answer> {
    fn new() -> Self {
        Self(RwLock::default())
    }

    fn get(&self, address: u64, work_out: impl FnOnce() -> Answer) -> Answer {
        let known = read(&self.0).get(&address).copied();
        known.unwrap_or_else(|| *write(&self.0).entry(address).or_insert_with(work_out))
    }
}

/// A file, shared by all processes that map it. Addresses here are the file's own.
pub struct Module {
    pub binary: Arc<Binary>,
    pub is_jtrace: bool,
    pub is_loader: bool,
    /// libc, the language's own library, or the like.
    pub is_runtime: bool,
    pub is_glibc: bool,
    /// Set before any of its code runs.
    interpreter: OnceLock<Interpreter>,
    unwinder: OnceLock<Mutex<Unwinder>>,
    frames: Answers<KnownFrame>,
    tail_callers: Answers<Option<LocationId>>,
    direct_calls: Answers<Option<u64>>,
    return_addresses: Answers<bool>,
    functions: Answers<LocationId>,
    frame_pointer_distances: Answers<Option<u64>>,
    symbols: OnceLock<SymbolTable>,
    table_numbers: Answers<Option<u16>>,
}

#[derive(Clone, Copy)]
pub struct KnownFrame {
    pub rule: StepRule,
    /// None for jtrace's own code, which no stack shows.
    pub location: LocationId,
}

impl Module {
    fn new(binary: Binary) -> Self {
        Self {
            is_jtrace: binary.has_section(".jtrace"),
            is_loader: binary.name().starts_with("ld-"),
            is_runtime: is_runtime_library(&binary.name()),
            is_glibc: is_glibc(&binary.name()),
            binary: Arc::new(binary),
            interpreter: OnceLock::new(),
            unwinder: OnceLock::new(),
            frames: Answers::new(),
            tail_callers: Answers::new(),
            direct_calls: Answers::new(),
            return_addresses: Answers::new(),
            functions: Answers::new(),
            frame_pointer_distances: Answers::new(),
            symbols: OnceLock::new(),
            table_numbers: Answers::new(),
        }
    }

    /// It has a Python interpreter whose frames are read.
    pub fn mark_as_interpreter(&self) {
        let is_nothing_else = self.binary.name().trim_start_matches("lib").starts_with("python");
        self.interpreter.get_or_init(|| if is_nothing_else { Interpreter::All } else { Interpreter::Part });
    }

    pub fn has_interpreter(&self) -> bool {
        self.interpreter.get().is_some()
    }

    fn interpreter(&self) -> Interpreter {
        self.interpreter.get().copied().unwrap_or(Interpreter::None)
    }

    fn unwinder_for(&self, address: u64) -> MutexGuard<'_, Unwinder> {
        let mut unwinder = lock(self.unwinder.get_or_init(|| Mutex::new(Unwinder::on_demand(&self.binary))));
        unwinder.read_entry(&self.binary, address);
        unwinder
    }

    /// `address` is the start of an instruction that was interrupted, or else the last byte of a call.
    pub fn frame(&self, address: u64, is_in_call: bool, tables: &Tables) -> KnownFrame {
        self.frames.get(address, || {
            let rule = self.unwinder_for(address).rule(&self.binary, address, is_in_call);
            if self.is_jtrace {
                return KnownFrame { rule, location: LocationId::NONE };
            }
            let location = tables.stacks.new_location();
            tables.namer.name_location(location, &self.binary, address, self.interpreter());
            KnownFrame { rule, location }
        })
    }

    /// The function that starts at this address, without what is inlined there.
    pub fn function(&self, start: u64, tables: &Tables) -> LocationId {
        self.functions.get(start, || {
            let location = tables.stacks.new_location();
            tables.namer.name_function(location, &self.binary, start, self.interpreter());
            location
        })
    }

    pub fn function_start(&self, address: u64) -> Option<u64> {
        Some(self.unwinder_for(address).any_function(&self.binary, address)?.start)
    }

    /// The least distance from the stack pointer up to the frame pointer. `next` follows the instruction at `address`.
    pub fn frame_pointer_distance(&self, address: u64, next: u64) -> Option<u64> {
        self.frame_pointer_distances
            .get(next, || Unwinder::frame_pointer_distance(&self.binary, self.function_start(address)?, next))
    }

    /// The number of the function around this address, if it is one of those that the library would trace.
    pub fn table_number(&self, address: u64) -> Option<u16> {
        self.table_numbers.get(address, || {
            let names =
                self.symbols.get_or_init(|| SymbolTable::read(&self.binary)).functions_around(address);
            names.iter().rev().find_map(|symbol| catalog::number(&symbol.name()))
        })
    }

    pub fn is_return_address(&self, address: u64) -> bool {
        self.return_addresses.get(address, || {
            let call = address.wrapping_sub(1);
            self.is_jtrace
                || Unwinder::follows_call(&self.binary, address)
                || self.unwinder_for(call).is_signal_return(call)
        })
    }

    pub fn direct_call_before(&self, return_address: u64) -> Option<u64> {
        self.direct_calls.get(return_address, || Unwinder::call_target(&self.binary, return_address))
    }

    /// The function of this file that was called just before `return_address`. If that call ended up in another
    /// file, the function left by a jump and has no frame. One that ends by unlocking or writing often does.
    pub fn tail_caller(&self, return_address: u64, tables: &Tables) -> Option<LocationId> {
        self.tail_callers.get(return_address, || {
            let target = Unwinder::call_target(&self.binary, return_address)?;
            let is_function = !self.binary.is_in_plt(target) && self.function_start(target) == Some(target);
            is_function.then(|| self.function(target, tables))
        })
    }
}

struct OpenModule {
    module: Arc<Module>,
    /// When it was last seen to be unchanged.
    checked_at: u64,
}

pub struct Modules {
    /// By path and inode. An inode is not reused while we hold its file open.
    open: Mutex<FxHashMap<(OsString, u64), OpenModule>>,
    debug_files: Arc<DebugFiles>,
    own_root: Option<RootId>,
    containers: Mutex<FxHashMap<RootId, Weak<Root>>>,
}

impl Modules {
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
        let binary = Binary::new(telling_name(path, &file), file)?;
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
fn telling_name(path: &Path, file: &File) -> PathBuf {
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
