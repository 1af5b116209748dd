//! Changes where a library's imports from glibc lead.

use jtrace_shim::loader::{self, Object};
use jtrace_shim::{arch, sys};
use libc::{Elf64_Ehdr, Elf64_Phdr};

const DT_PLTRELSZ: u64 = 2;
const DT_RELA: u64 = 7;
const DT_RELASZ: u64 = 8;
const DT_JMPREL: u64 = 23;
const DT_VERNEED: u64 = 0x6fff_fffe;

#[repr(C)]
struct Relocation {
    offset: usize,
    kind: u32,
    symbol: u32,
    addend: usize,
}

#[repr(C)]
struct NeededFile {
    revision: u16,
    versions: u16,
    name: u32,
    first_offset: u32,
    next_offset: u32,
}

#[repr(C)]
struct NeededVersion {
    hash: u32,
    flags: u16,
    index: u16,
    name: u32,
    next_offset: u32,
}

#[derive(Clone, Copy)]
pub enum Destination {
    Stub,
    Glibc,
}

/// It touches only the imports that we have a stub for, and whose name `is_chosen`.
pub fn rebind(object: &Object, destination: Destination, is_chosen: &dyn Fn(&[u8]) -> bool) {
    let Some(ours) = loader::objects().find(|object| object.is_ours()) else { return };
    for (table, size) in [(DT_RELA, DT_RELASZ), (DT_JMPREL, DT_PLTRELSZ)] {
        let Some(start) = object.table::<Relocation>(table) else { continue };
        let Some(bytes) = object.value(size) else { continue };
        // SAFETY: the loader has just applied these relocations.
        let relocations = unsafe { core::slice::from_raw_parts(start, bytes / size_of::<Relocation>()) };
        for relocation in relocations.iter().filter(|entry| arch::GOT_RELOCATIONS.contains(&entry.kind)) {
            // SAFETY: the index and the name come from the object's own tables.
            let Some((name, version)) = (unsafe { imported_from_glibc(object, relocation.symbol) }) else {
                continue;
            };
            let mut earlier_objects = loader::objects().take_while(|early| !early.is_ours());
            // With anyone else's definition in play, we would change which one the library gets.
            if let Some(stub) = ours.definition(name, version)
                && let Some((real, next)) = loader::next_definition(name, version)
                && next.is_glibc()
                && !earlier_objects.any(|early| early.definition(name, b"").is_some())
                && is_chosen(name)
            {
                let chosen = match destination {
                    Destination::Stub => stub,
                    Destination::Glibc => real,
                };
                // SAFETY: a GOT entry for the function that both addresses stand for.
                unsafe { overwrite(object, relocation.offset, chosen) };
            }
        }
    }
}

/// The symbol's name, and its version after `GLIBC_`.
///
/// # Safety
/// `index` must be one of the object's symbols.
unsafe fn imported_from_glibc(object: &Object, index: u32) -> Option<(&[u8], &[u8])> {
    // SAFETY: follows the offsets of tables that the loader has already walked.
    unsafe {
        let (symbol, wanted) = object.symbol(index)?;
        let mut file = object.table::<NeededFile>(DT_VERNEED)?;
        loop {
            let mut version = file.byte_add((*file).first_offset as usize).cast::<NeededVersion>();
            for _ in 0..(*file).versions {
                if (*version).index == wanted {
                    let version = object.string((*version).name).strip_prefix(b"GLIBC_")?;
                    return Some((object.string(symbol.st_name), version));
                }
                version = version.byte_add((*version).next_offset as usize);
            }
            if (*file).next_offset == 0 {
                return None;
            }
            file = file.byte_add((*file).next_offset as usize);
        }
    }
}

/// # Safety
/// `offset` must be a GOT entry of `object`, a shared library that maps its header at its bias.
unsafe fn overwrite(object: &Object, offset: usize, value: usize) {
    // SAFETY: the caller's promise. The loader protects only whole pages of the RELRO segment.
    unsafe {
        let Some(page) = loader::glibc::<unsafe extern "C" fn() -> i32>("getpagesize") else { return };
        let page_of = |offset: usize| offset & !(page() as usize - 1);
        let header = &*(object.bias as *const Elf64_Ehdr);
        let segments = (object.bias + header.e_phoff as usize) as *const Elf64_Phdr;
        let protected = core::slice::from_raw_parts(segments, header.e_phnum.into()).iter().any(|segment| {
            let start = segment.p_vaddr as usize;
            let end = (segment.p_vaddr + segment.p_memsz) as usize;
            segment.p_type == libc::PT_GNU_RELRO && (page_of(start)..page_of(end)).contains(&offset)
        });
        let protect = |access: i32| {
            !protected
                || sys::raw(libc::SYS_mprotect, [object.bias + page_of(offset), 1, access as usize]) == 0
        };
        if protect(libc::PROT_READ | libc::PROT_WRITE) {
            ((object.bias + offset) as *mut usize).write_volatile(value);
            protect(libc::PROT_READ);
        }
    }
}
