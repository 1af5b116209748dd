//! A file's symbols, by address.

use crate::Binary;
use object::{Object, ObjectSymbol, SymbolKind};
use std::borrow::Cow;
use std::rc::Rc;

pub struct Symbol {
    pub address: u64,
    /// 0 where the assembler was not told.
    pub size: u64,
    /// The file's strings, and where the name starts. Most symbols are never asked for theirs.
    name: (Rc<Vec<u8>>, u32),
    /// An ifunc.
    pub is_indirect: bool,
    /// On AArch64, it takes vectors whose size is not fixed.
    pub has_own_convention: bool,
}

impl Symbol {
    /// Without a version.
    pub fn name(&self) -> Cow<'_, str> {
        let onward = self.name.0.get(self.name.1 as usize..).unwrap_or_default();
        String::from_utf8_lossy(onward.split(|byte| matches!(byte, 0 | b'@')).next().unwrap_or_default())
    }
}

#[derive(Default)]
pub struct SymbolTable {
    /// By address, with the plainest of several names last.
    pub functions: Vec<Symbol>,
    variables: Vec<Symbol>,
    /// Static functions are named too.
    pub is_whole: bool,
}

impl SymbolTable {
    /// From a separate debug file, if the file itself is stripped.
    pub fn best(binary: &Binary) -> Self {
        let debug = (!binary.has_section(".symtab")).then(|| crate::debug_file::find(binary)).flatten();
        Self::read(debug.as_ref().filter(|debug| debug.has_section(".symtab")).unwrap_or(binary))
    }

    pub fn function_named(&self, name: &str) -> Option<std::ops::Range<u64>> {
        let symbol = self.functions.iter().find(|symbol| symbol.name() == name && !symbol.is_indirect)?;
        Some(symbol.address..symbol.address.saturating_add(symbol.size))
    }

    pub fn read(binary: &Binary) -> Self {
        let is_whole = binary.section(".symtab").is_some();
        let strings =
            Rc::new(binary.section_bytes(if is_whole { ".strtab" } else { ".dynstr" }).unwrap_or_default());
        let mut table = Self { is_whole, ..Self::default() };
        binary.with_elf(|elf| {
            for symbol in
                if is_whole { elf.symbols() } else { elf.dynamic_symbols() }.filter(|s| !s.is_undefined())
            {
                let list = match symbol.kind() {
                    SymbolKind::Text => &mut table.functions,
                    SymbolKind::Data => &mut table.variables,
                    _ => continue,
                };
                list.push(Symbol {
                    address: symbol.address(),
                    size: symbol.size(),
                    name: (strings.clone(), symbol.elf_symbol().st_name.get(elf.endian())),
                    is_indirect: symbol.elf_symbol().st_type() == object::elf::STT_GNU_IFUNC,
                    has_own_convention: symbol.elf_symbol().st_other.0 & 0x80 != 0,
                });
            }
            Some(())
        });
        for list in [&mut table.functions, &mut table.variables] {
            let plainness = |name: &str| std::cmp::Reverse((name.starts_with("__"), name.len()));
            list.sort_by_key(|symbol| symbol.address);
            for aliases in list.chunk_by_mut(|a, b| a.address == b.address) {
                aliases.sort_by_cached_key(|symbol| (symbol.size != 0, plainness(&symbol.name())));
            }
        }
        table
    }

    /// The nearest at or below `address`, which may not reach that far.
    pub fn function_before(&self, address: u64) -> Option<&Symbol> {
        before(&self.functions, address)
    }

    pub fn variable(&self, address: u64) -> Option<&Symbol> {
        before(&self.variables, address).filter(|symbol| address - symbol.address < symbol.size)
    }
}

fn before(symbols: &[Symbol], address: u64) -> Option<&Symbol> {
    symbols[..symbols.partition_point(|symbol| symbol.address <= address)].last()
}
