//! A file's symbols, by address.

use crate::{Binary, demangle};
use object::read::elf::ElfFile64;
use object::{Endianness, Object, ObjectSection, ObjectSymbol, ReadRef, elf};
use rustc_hash::{FxBuildHasher, FxHashSet};
use std::borrow::Cow;
use std::hash::BuildHasher;
use std::sync::{Arc, OnceLock};

/// Far more than the table of any real program.
const MOST_MINI_DEBUG_INFO_BYTES: usize = 256 << 20;

pub struct Symbol {
    pub address: u64,
    /// 0 where the assembler was not told.
    pub size: u64,
    /// The file's strings. Most symbols are never asked for their names.
    strings: Arc<Vec<u8>>,
    name_offset: u32,
    /// Where the name of a static function's source file is, or 0.
    file_offset: u32,
    pub(crate) is_local: bool,
    pub(crate) is_weak: bool,
    /// An ifunc.
    pub is_indirect: bool,
    /// On AArch64, it takes vectors whose size is not fixed.
    pub has_own_convention: bool,
}

impl Symbol {
    /// Without a version.
    pub fn name(&self) -> Cow<'_, str> {
        self.text_at(self.name_offset)
    }

    /// Far quicker than comparing [`Self::name`].
    fn is_named(&self, name: &str) -> bool {
        let onward = self.strings.get(self.name_offset as usize..).unwrap_or_default();
        matches!(onward.get(name.len()), None | Some(0 | b'@')) && onward.starts_with(name.as_bytes())
    }

    fn bytes_at(&self, offset: u32) -> &[u8] {
        let onward = self.strings.get(offset as usize..).unwrap_or_default();
        &onward[..memchr::memchr2(0, b'@', onward).unwrap_or(onward.len())]
    }

    fn text_at(&self, offset: u32) -> Cow<'_, str> {
        String::from_utf8_lossy(self.bytes_at(offset))
    }

    pub fn contains(&self, address: u64) -> bool {
        address.wrapping_sub(self.address) < self.size
    }
}

#[derive(Default)]
pub struct SymbolTable {
    /// By address, with the plainest of several names last.
    pub functions: Vec<Symbol>,
    /// Symbols in code that have no type, as in much assembly.
    labels: Vec<Symbol>,
    variables: Vec<Symbol>,
    /// Static functions are named too.
    pub is_whole: bool,
    /// Hashes, since a large program has megabytes of names.
    global_names: OnceLock<FxHashSet<u64>>,
}

/// Not a mark of the linker's or the assembler's, nor a place inside a routine.
fn could_name_routine(label: &str) -> bool {
    let is_bound =
        ["__start_", "__stop_"].iter().any(|prefix| label.starts_with(prefix)) || label.ends_with("etext");
    !label.is_empty() && !label.contains(['$', '.']) && !is_bound
}

impl SymbolTable {
    /// Reads a separate debug file, if the file itself is stripped.
    pub fn best(binary: &Binary) -> Self {
        if binary.has_section(".symtab") {
            return Self::read(binary);
        }
        let debug = binary.debug_file().file.as_deref();
        Self::read(debug.filter(|debug| debug.has_section(".symtab")).unwrap_or(binary))
    }

    pub fn function_named(&self, name: &str) -> Option<std::ops::Range<u64>> {
        let symbol = self.functions.iter().find(|symbol| symbol.is_named(name) && !symbol.is_indirect)?;
        Some(symbol.address..symbol.address.saturating_add(symbol.size))
    }

    /// The addresses of a function or a variable.
    pub fn extent_of(&self, name: &str) -> Option<std::ops::Range<u64>> {
        let symbol = self.functions.iter().chain(&self.variables).find(|symbol| symbol.is_named(name))?;
        Some(symbol.address..symbol.address.saturating_add(symbol.size))
    }

    pub fn read(binary: &Binary) -> Self {
        let mut table = Self::default();
        let strings = binary.section_bytes(if binary.has_section(".symtab") { ".strtab" } else { ".dynstr" });
        binary.with_elf(|elf| strings.map(|strings| table.add(elf, strings, binary)));
        if !table.is_whole {
            table.add_mini_debug_info(binary);
        }
        for list in [&mut table.functions, &mut table.labels, &mut table.variables] {
            let plainness = |name: &[u8]| std::cmp::Reverse((name.starts_with(b"__"), name.len()));
            // It sorts the keys alone, and so moves each symbol only once.
            list.sort_by_cached_key(|symbol| symbol.address);
            for aliases in list.chunk_by_mut(|a, b| a.address == b.address) {
                aliases.sort_by_cached_key(|symbol| {
                    (symbol.size != 0, plainness(symbol.bytes_at(symbol.name_offset)))
                });
            }
        }
        table
    }

    /// Fedora keeps the names that are not exported in a small ELF file inside the stripped one.
    fn add_mini_debug_info(&mut self, binary: &Binary) -> Option<()> {
        let packed = binary.section_bytes(".gnu_debugdata")?;
        // Pages of zeros take no memory until they are written.
        let mut bytes = vec![0; MOST_MINI_DEBUG_INFO_BYTES];
        lzma_rs::xz_decompress(&mut &packed[..], &mut &mut bytes[..]).ok()?;
        let inner = ElfFile64::<Endianness>::parse(&bytes[..]).ok()?;
        self.add(&inner, inner.section_by_name(".strtab")?.data().ok()?.into(), binary);
        Some(())
    }

    fn add<'data>(
        &mut self,
        elf: &ElfFile64<'data, Endianness, impl ReadRef<'data>>,
        strings: Vec<u8>,
        binary: &Binary,
    ) {
        let strings = Arc::new(strings);
        let mut file_offset = 0;
        self.is_whole = elf.symbol_table().is_some();
        for found in if self.is_whole { elf.symbols() } else { elf.dynamic_symbols() } {
            let raw = found.elf_symbol();
            let symbol = Symbol {
                address: found.address(),
                size: found.size(),
                strings: strings.clone(),
                name_offset: raw.st_name.get(elf.endian()),
                file_offset: if found.is_local() { file_offset } else { 0 },
                is_local: found.is_local(),
                is_weak: found.is_weak(),
                is_indirect: raw.st_type() == elf::STT_GNU_IFUNC,
                has_own_convention: raw.st_other.0 & 0x80 != 0,
            };
            match raw.st_type() {
                elf::STT_FILE => file_offset = symbol.name_offset,
                _ if found.is_undefined() => {}
                elf::STT_FUNC | elf::STT_GNU_IFUNC => self.functions.push(symbol),
                elf::STT_OBJECT | elf::STT_COMMON => self.variables.push(symbol),
                elf::STT_NOTYPE if binary.is_code(symbol.address) && could_name_routine(&symbol.name()) => {
                    self.labels.push(symbol);
                }
                _ => {}
            }
        }
    }

    /// All names of the function whose size shows that it holds the address. The plainest is last.
    pub fn functions_around(&self, address: u64) -> &[Symbol] {
        const MOST_INNER_SYMBOLS: usize = 8;
        let mut before = up_to(&self.functions, address)
            .chunk_by(|a, b| a.address == b.address)
            .rev()
            .take(MOST_INNER_SYMBOLS);
        before
            .find(|aliases| aliases.last().is_some_and(|symbol| symbol.contains(address)))
            .unwrap_or_default()
    }

    pub(crate) fn starts_function(&self, address: u64) -> bool {
        up_to(&self.functions, address).last().is_some_and(|symbol| symbol.address == address)
    }

    /// The symbols with no size between the last function that has one and the address, in order.
    pub(crate) fn labels_before(&self, address: u64) -> Vec<&Symbol> {
        let functions = up_to(&self.functions, address).iter().rev();
        let last_sized = functions.clone().find(|symbol| symbol.size != 0);
        let floor = last_sized.map_or(0, |symbol| symbol.address.saturating_add(symbol.size));
        let is_near = |symbol: &&Symbol| symbol.address >= floor;
        let labels = up_to(&self.labels, address).iter().rev().take_while(is_near);
        let mut found = Vec::from_iter(functions.take_while(is_near).chain(labels));
        found.reverse();
        found.sort_by_key(|symbol| symbol.address);
        found
    }

    /// The source file of a static function. A compiler's copy or part of an exported function has none.
    pub fn file_of<'symbol>(&self, symbol: &'symbol Symbol) -> Cow<'symbol, str> {
        let name = symbol.name();
        let original = demangle::without_suffix(&name);
        let is_global = || {
            let global_names = self.global_names.get_or_init(|| self.hash_global_names());
            global_names.contains(&FxBuildHasher.hash_one(original.as_bytes()))
        };
        if original != name && is_global() {
            return "".into();
        }
        symbol.text_at(symbol.file_offset)
    }

    fn hash_global_names(&self) -> FxHashSet<u64> {
        let globals = self.functions.iter().filter(|symbol| symbol.bytes_at(symbol.file_offset).is_empty());
        let mut hashes = FxHashSet::with_capacity_and_hasher(self.functions.len(), FxBuildHasher);
        hashes.extend(globals.map(|symbol| FxBuildHasher.hash_one(symbol.bytes_at(symbol.name_offset))));
        hashes
    }

    pub fn variable(&self, address: u64) -> Option<&Symbol> {
        up_to(&self.variables, address).last().filter(|symbol| symbol.contains(address))
    }
}

fn up_to(symbols: &[Symbol], address: u64) -> &[Symbol] {
    &symbols[..symbols.partition_point(|symbol| symbol.address <= address)]
}
