//! Finds symbols by reading the dynamic linker's list of objects.
//!
//! `dlsym` will not do: it takes a lock, may allocate and clears a pending `dlerror`, and `dlvsym` skips
//! the unversioned definitions in the user's own preloads.

use crate::text::bytes_at;
use core::ffi::c_char;
use core::marker::PhantomData;
use core::ops::Range;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use libc::Elf64_Sym;

const DT_HASH: u64 = 4;
const DT_STRTAB: u64 = 5;
const DT_SYMTAB: u64 = 6;
const DT_GNU_HASH: u64 = 0x6fff_fef5;
const DT_VERSYM: u64 = 0x6fff_fff0;
const DT_VERDEF: u64 = 0x6fff_fffc;
const STT_GNU_IFUNC: u8 = 10;
const VERSION_HIDDEN: u16 = 0x8000;

/// The public start of `struct link_map`.
#[repr(C)]
pub struct Object {
    pub bias: usize,
    name: *const c_char,
    dynamic: *const [u64; 2],
    next: Option<&'static Object>,
}

#[repr(C)]
struct Debug {
    version: i32,
    first: Option<&'static Object>,
}

#[repr(C)]
struct VersionDefinition {
    revision: u16,
    flags: u16,
    index: u16,
    names: u16,
    hash: u32,
    name_offset: u32,
    next_offset: u32,
}

// Weak, so that the library also loads into a musl program, which has the second and not the first.
core::arch::global_asm!(
    ".pushsection .data.rel.ro.jtrace_debug, \"aw\"",
    ".weak _r_debug; .weak _dl_debug_addr",
    ".globl jtrace_debug; .hidden jtrace_debug",
    ".p2align 3",
    "jtrace_debug: .quad _r_debug, _dl_debug_addr",
    ".popsection",
);

#[repr(C)]
struct DebugImports {
    glibc: Option<&'static Debug>,
    musl: Option<&'static &'static Debug>,
}

unsafe extern "C" {
    safe static jtrace_debug: DebugImports;
    safe static _DYNAMIC: [u64; 2];
}

/// In load order. Objects that were opened late may be closed, so use those only under the loader's lock.
pub fn objects() -> impl Iterator<Item = &'static Object> {
    let debug = jtrace_debug.glibc.or(jtrace_debug.musl.copied());
    core::iter::successors(debug.and_then(|debug| debug.first), |object| object.next)
}

/// Returns true to stop.
type Visitor<'visit> = &'visit mut dyn FnMut(&libc::dl_phdr_info) -> bool;

/// No object can join or leave the list meanwhile.
fn visit_objects(mut visit: Visitor) {
    type Callback = extern "C" fn(&libc::dl_phdr_info, usize, &mut Visitor) -> i32;
    type Iterate = unsafe extern "C" fn(Callback, &mut Visitor) -> i32;
    static ITERATE: Lazy<Iterate> = Lazy::new("dl_iterate_phdr");
    extern "C" fn callback(object: &libc::dl_phdr_info, _: usize, visit: &mut Visitor) -> i32 {
        visit(object).into()
    }
    // SAFETY: the type is the function's own.
    unsafe { ITERATE.get().map(|iterate| iterate(callback, &mut visit)) };
}

/// Runs `work` while no object can join or leave the list.
pub fn with_list_locked(work: &mut dyn FnMut()) {
    visit_objects(&mut |_| {
        work();
        true
    });
}

pub fn is_glibc() -> bool {
    jtrace_debug.glibc.is_some()
}

/// The definition that a caller would have reached without us, and its object. `version` is empty or the
/// part after `GLIBC_`.
pub fn next_definition(name: &[u8], version: &[u8]) -> Option<(usize, &'static Object)> {
    later_objects().find_map(|object| Some((object.definition(name, version)?, object)))
}

/// Those that come after this library.
pub fn later_objects() -> impl Iterator<Item = &'static Object> {
    objects().skip_while(|object| !object.is_ours()).skip(1)
}

/// glibc's own definition, whoever else interposes it.
///
/// # Safety
/// `T` must be the pointer type that matches the symbol.
pub unsafe fn glibc<T: Copy>(name: &str) -> Option<T> {
    let address =
        objects().filter(|object| object.is_glibc()).find_map(|o| o.definition(name.as_bytes(), b""))?;
    // SAFETY: the caller's promise.
    Some(unsafe { core::mem::transmute_copy(&address) })
}

impl Object {
    /// Empty for the program itself.
    pub fn path(&self) -> &[u8] {
        // SAFETY: the loader keeps the name for as long as the object.
        unsafe { bytes_at(self.name) }
    }

    /// Linkers put the dynamic section after the code. In a fixed-address program the bias is 0.
    pub fn code_bounds(&self) -> [usize; 2] {
        [self.bias, self.dynamic as usize]
    }

    pub fn is_ours(&self) -> bool {
        self.dynamic == &raw const _DYNAMIC
    }

    pub fn file_name(&self) -> &[u8] {
        self.path().rsplit(|byte| *byte == b'/').next().unwrap_or_default()
    }

    pub fn is_glibc(&self) -> bool {
        let file = self.file_name();
        [&b"libc.so."[..], b"libpthread.so.", b"librt.so.", b"ld-linux"]
            .iter()
            .any(|name| file.starts_with(name))
    }

    /// The value of an entry in the dynamic section.
    pub fn value(&self, tag: u64) -> Option<usize> {
        let start = Some(self.dynamic).filter(|start| !start.is_null())?;
        // SAFETY: a loaded dynamic section ends with a null tag.
        let mut entries = (0..).map(|at| unsafe { start.add(at).read() }).take_while(|entry| entry[0] != 0);
        entries.find(|entry| entry[0] == tag).map(|entry| entry[1] as usize)
    }

    /// glibc adds the bias to some of these entries in place, and musl to none.
    pub fn table<T>(&self, tag: u64) -> Option<*const T> {
        let value = self.value(tag)?;
        Some(if value < self.bias { value.wrapping_add(self.bias) } else { value } as *const T)
    }

    /// # Safety
    /// `offset` must come from one of this object's tables.
    pub unsafe fn string(&self, offset: u32) -> &[u8] {
        // SAFETY: the caller's promise.
        self.table::<c_char>(DT_STRTAB)
            .map_or(&[], |strings| unsafe { bytes_at(strings.add(offset as usize)) })
    }

    /// The symbol and its version index.
    ///
    /// # Safety
    /// `index` must come from one of this object's tables.
    pub unsafe fn symbol(&self, index: u32) -> Option<(&Elf64_Sym, u16)> {
        // SAFETY: the caller's promise; the two tables are of one length.
        unsafe {
            let version = self.table::<u16>(DT_VERSYM).map_or(1, |table| table.add(index as usize).read());
            Some((&*self.table::<Elf64_Sym>(DT_SYMTAB)?.add(index as usize), version))
        }
    }

    /// The addresses of a function or a variable that it defines.
    pub fn extent_of(&self, name: &[u8]) -> Option<Range<usize>> {
        let symbol = self.best_symbol(name, b"")?;
        let start = self.bias.wrapping_add(symbol.st_value as usize);
        Some(start..start.wrapping_add(symbol.st_size as usize))
    }

    /// The addresses from its dynamic section to its end, which hold its variables.
    pub fn data_bounds(&self) -> Option<Range<usize>> {
        let mut end = None;
        visit_objects(&mut |object| {
            // SAFETY: the dynamic linker's own pointer and count.
            let headers = unsafe { core::slice::from_raw_parts(object.dlpi_phdr, object.dlpi_phnum.into()) };
            let is_this = object.dlpi_addr as usize == self.bias;
            if is_this {
                end = headers.iter().map(|header| header.p_vaddr.wrapping_add(header.p_memsz)).max();
            }
            is_this
        });
        Some(self.dynamic as usize..self.bias.wrapping_add(end? as usize))
    }

    /// The wanted version, else the default one, else one that is kept only for old programs.
    fn best_symbol(&self, name: &[u8], wanted: &[u8]) -> Option<&Elf64_Sym> {
        let mut best: Option<(u8, &Elf64_Sym)> = None;
        // SAFETY: the indices come from this object's hash table, and the name from its symbol.
        self.for_each_candidate(name, |index| unsafe {
            let Some((symbol, version)) = self.symbol(index) else { return };
            if symbol.st_shndx == 0 || self.string(symbol.st_name) != name {
                return;
            }
            let exact = !wanted.is_empty()
                && self.version_name(version & !VERSION_HIDDEN).strip_prefix(b"GLIBC_") == Some(wanted);
            let rank = if exact { 2 } else { u8::from(version & VERSION_HIDDEN == 0) };
            if best.is_none_or(|(best, _)| rank > best) {
                best = Some((rank, symbol));
            }
        });
        best.map(|(_, symbol)| symbol)
    }

    pub fn definition(&self, name: &[u8], wanted: &[u8]) -> Option<usize> {
        let symbol = self.best_symbol(name, wanted)?;
        let address = self.bias.wrapping_add(symbol.st_value as usize);
        if symbol.st_info & 0xf != STT_GNU_IFUNC {
            return Some(address);
        }
        // SAFETY: the symbol is a resolver; with no hardware capabilities it picks the plainest code.
        Some(unsafe { core::mem::transmute::<usize, extern "C" fn(u64) -> usize>(address) }(0))
    }

    fn version_name(&self, index: u16) -> &[u8] {
        let Some(mut at) = self.table::<VersionDefinition>(DT_VERDEF) else { return &[] };
        // SAFETY: follows the offsets of a table that the loader has already walked.
        unsafe {
            while (*at).index != index {
                if (*at).next_offset == 0 {
                    return &[];
                }
                at = at.byte_add((*at).next_offset as usize);
            }
            self.string(at.byte_add((*at).name_offset as usize).cast::<u32>().read())
        }
    }

    /// Visits the symbols in the hash bucket of `name`.
    fn for_each_candidate(&self, name: &[u8], mut visit: impl FnMut(u32)) -> Option<()> {
        let gnu = self.table::<u32>(DT_GNU_HASH);
        let table = gnu.or_else(|| self.table(DT_HASH))?;
        // SAFETY: every index below comes from the table's own header, buckets and chains.
        let word = |at: u32| unsafe { table.add(at as usize).read() };
        let buckets = word(0);
        if gnu.is_some() {
            let hash =
                name.iter().fold(5381_u32, |hash, byte| hash.wrapping_mul(33).wrapping_add(*byte as u32));
            let (first_symbol, first_bucket) = (word(1), 4 + 2 * word(2));
            // The Bloom filter spares most objects a look at pages that nobody else needs.
            let filter = word(4 + (hash / 64).checked_rem(word(2))? * 2 + hash % 64 / 32);
            (filter >> (hash % 32) & 1 != 0).then_some(())?;
            let mut index =
                Some(word(first_bucket + hash.checked_rem(buckets)?)).filter(|index| *index != 0)?;
            loop {
                let link = word(first_bucket + buckets + index - first_symbol);
                if link | 1 == hash | 1 {
                    visit(index);
                }
                index = (link & 1 == 0).then_some(index + 1)?;
            }
        }
        let hash = name.iter().fold(0_u32, |hash, byte| {
            let hash = (hash << 4).wrapping_add(*byte as u32);
            (hash ^ (hash >> 24 & 0xf0)) & 0x0fff_ffff
        });
        let first = word(2 + hash.checked_rem(buckets)?);
        let chain = core::iter::successors(Some(first), |index| Some(word(2 + buckets + index)));
        chain.take_while(|index| *index != 0).for_each(visit);
        Some(())
    }
}

/// One of glibc's own functions, looked up on first use.
pub struct Lazy<T> {
    name: &'static str,
    address: AtomicUsize,
    signature: PhantomData<T>,
}

impl<T: Copy> Lazy<T> {
    pub const fn new(name: &'static str) -> Self {
        Self { name, address: AtomicUsize::new(0), signature: PhantomData }
    }

    /// # Safety
    /// As for [`glibc`].
    pub unsafe fn get(&self) -> Option<T> {
        // SAFETY: the caller's promise.
        unsafe {
            if self.address.load(Relaxed) == 0 {
                self.address.store(glibc(self.name)?, Relaxed);
            }
            Some(core::mem::transmute_copy(&self.address.load(Relaxed)))
        }
    }
}
