//! One loaded object, and the tables that its dynamic section leads to.

use super::visit_objects;
use crate::text::bytes_at;
use core::ffi::c_char;
use core::ops::Range;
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
    pub(super) next: Option<&'static Object>,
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

unsafe extern "C" {
    safe static _DYNAMIC: [u64; 2];
}

impl Object {
    /// It is empty for the program itself.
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
        let start = self.dynamic;
        if start.is_null() {
            return None;
        }
        // SAFETY: a loaded dynamic section ends with a null tag.
        let mut entries = (0..).map(|at| unsafe { start.add(at).read() }).take_while(|[tag, _]| *tag != 0);
        entries.find(|[found, _]| *found == tag).map(|[_, value]| value as usize)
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
        let resolve = unsafe { core::mem::transmute::<usize, extern "C" fn(u64) -> usize>(address) };
        Some(resolve(0))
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
    fn for_each_candidate(&self, name: &[u8], visit: impl FnMut(u32)) -> Option<()> {
        let gnu = self.table::<u32>(DT_GNU_HASH);
        let table = gnu.or_else(|| self.table(DT_HASH))?;
        // SAFETY: every index below comes from the table's own header, buckets and chains.
        let word = |at: u32| unsafe { table.add(at as usize).read() };
        if gnu.is_some() { visit_gnu_bucket(word, name, visit) } else { visit_sysv_bucket(word, name, visit) }
    }
}

/// `word` reads a `DT_GNU_HASH` table: a header of four words, a Bloom filter, the buckets and then the chains.
#[inline(always)]
fn visit_gnu_bucket(word: impl Fn(u32) -> u32, name: &[u8], mut visit: impl FnMut(u32)) -> Option<()> {
    const HEADER_WORDS: u32 = 4;
    let buckets = word(0);
    let first_symbol = word(1);
    // Each element of the filter is two words.
    let filter_length = word(2);
    let first_bucket = HEADER_WORDS + 2 * filter_length;
    let hash = name.iter().fold(5381_u32, |hash, byte| hash.wrapping_mul(33).wrapping_add(*byte as u32));
    // The filter spares most objects a look at pages that nobody else needs.
    let filter = word(HEADER_WORDS + (hash / 64).checked_rem(filter_length)? * 2 + hash % 64 / 32);
    if filter >> (hash % 32) & 1 == 0 {
        return None;
    }
    let mut index = word(first_bucket + hash.checked_rem(buckets)?);
    if index == 0 {
        return None;
    }
    loop {
        // A link is the symbol's hash, whose lowest bit marks the end of the chain.
        let link = word(first_bucket + buckets + index - first_symbol);
        if link | 1 == hash | 1 {
            visit(index);
        }
        if link & 1 != 0 {
            return Some(());
        }
        index += 1;
    }
}

/// `word` reads a `DT_HASH` table: a header of two words, the buckets and then the chains.
#[inline(always)]
fn visit_sysv_bucket(word: impl Fn(u32) -> u32, name: &[u8], visit: impl FnMut(u32)) -> Option<()> {
    const HEADER_WORDS: u32 = 2;
    let buckets = word(0);
    let hash = name.iter().fold(0_u32, |hash, byte| {
        let hash = (hash << 4).wrapping_add(*byte as u32);
        (hash ^ (hash >> 24 & 0xf0)) & 0x0fff_ffff
    });
    let first = word(HEADER_WORDS + hash.checked_rem(buckets)?);
    let chain = core::iter::successors(Some(first), |index| Some(word(HEADER_WORDS + buckets + index)));
    chain.take_while(|index| *index != 0).for_each(visit);
    Some(())
}
