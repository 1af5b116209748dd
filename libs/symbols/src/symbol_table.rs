//! A file's symbols, by address.

use crate::Binary;
use object::{Object, ObjectSymbol, SymbolKind};

pub struct Symbol {
    pub address: u64,
    /// 0 where the assembler was not told.
    pub size: u64,
    pub name: Box<str>,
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
    pub fn read(binary: &Binary) -> Self {
        let is_whole = binary.section(".symtab").is_some();
        // Names are cut from one copy of the strings, which spares a read for each.
        let strings = binary.section_bytes(if is_whole { ".strtab" } else { ".dynstr" }).unwrap_or_default();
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
                let name =
                    strings.get(symbol.elf_symbol().st_name.get(elf.endian()) as usize..).unwrap_or_default();
                let name = name.split(|byte| matches!(byte, 0 | b'@')).next().unwrap_or_default();
                list.push(Symbol {
                    address: symbol.address(),
                    size: symbol.size(),
                    name: String::from_utf8_lossy(name).into(),
                });
            }
            Some(())
        });
        for list in [&mut table.functions, &mut table.variables] {
            let plainness = |name: &str| std::cmp::Reverse((name.starts_with("__"), name.len()));
            list.sort_by_key(|symbol| (symbol.address, symbol.size != 0, plainness(&symbol.name)));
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
