//! Names an address from the best source that its file has: DWARF, symbols, or unwind entries.

use crate::dwarf::Dwarf;
use crate::symbol_table::SymbolTable;
use crate::{Binary, Unwinder, debug_file, demangle, runtime};
use std::cell::OnceCell;
use std::sync::Arc;

#[derive(Clone, Default, PartialEq, Debug)]
pub struct Frame {
    pub function: String,
    pub file: String,
    pub line: u32,
    /// Part of libc or of the language's own library.
    pub runtime: bool,
}

/// The worst that naming a file's addresses has met.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Debug)]
pub enum Quality {
    Full,
    NoLines,
    Stripped,
    Corrupt,
    Overwritten,
}

pub struct Names {
    binary: Arc<Binary>,
    symbols: SymbolTable,
    dwarf: Option<Dwarf>,
    unwinder: OnceCell<Unwinder>,
    is_runtime: bool,
    pub quality: Quality,
}

impl Names {
    pub fn read(binary: Arc<Binary>) -> Self {
        let is_runtime = runtime::is_library(&binary.name());
        let has = |file: &Binary, section| file.section(section).is_some();
        let debug = (!has(&binary, ".debug_info")).then(|| debug_file::find(&binary)).flatten();
        let best = |section| debug.as_ref().filter(|debug| has(debug, section)).unwrap_or(&binary);
        let symbols = SymbolTable::read(best(".symtab"));
        // Reports fold the runtime away, so its lines are not worth the time that they take to unpack.
        let has_dwarf = !is_runtime && has(best(".debug_info"), ".debug_info");
        let dwarf = has_dwarf.then(|| Dwarf::read(best(".debug_info"))).flatten();
        let quality = match () {
            _ if !binary.is_unchanged() => Quality::Overwritten,
            _ if is_runtime || dwarf.is_some() => Quality::Full,
            _ if has_dwarf => Quality::Corrupt,
            _ if symbols.is_whole => Quality::NoLines,
            _ => Quality::Stripped,
        };
        Self { binary, symbols, dwarf, unwinder: OnceCell::new(), is_runtime, quality }
    }

    /// Roughly the memory that this holds.
    pub fn bytes(&self) -> usize {
        self.dwarf.as_ref().map_or(0, |dwarf| dwarf.bytes) + 100 * self.symbols.functions.len()
    }

    /// Innermost first, and never empty.
    pub fn frames(&mut self, address: u64) -> Vec<Frame> {
        let mut frames =
            self.dwarf.as_mut().map_or(Ok(Vec::new()), |dwarf| dwarf.frames(address)).unwrap_or_else(|_| {
                self.quality = self.quality.max(Quality::Corrupt);
                Vec::new()
            });
        if frames.last().is_none_or(|frame| frame.function.is_empty()) {
            let lines = frames.pop().unwrap_or_default();
            frames.push(self.by_symbol(address, lines));
        }
        frames
    }

    fn by_symbol(&self, address: u64, lines: Frame) -> Frame {
        let module = self.binary.name();
        if self.binary.is_in_plt(address) {
            return Frame { function: format!("{module}@plt"), runtime: true, ..lines };
        }
        let entry_start =
            || Some(self.unwinder.get_or_init(|| Unwinder::new(&self.binary)).function(address)?.start);
        let symbol = self.symbols.function_before(address).filter(|symbol| match symbol.size {
            0 => self.symbols.is_whole && entry_start().is_none_or(|start| start <= symbol.address),
            size => address - symbol.address < size,
        });
        let function = match symbol {
            Some(symbol) => demangle::short(&symbol.name()),
            None => match entry_start() {
                Some(start) if start == self.binary.entry => "_start".into(),
                Some(start) => format!("{module}+{start:#x}"),
                None => format!("{module}+?"),
            },
        };
        let is_rust = symbol.is_some_and(|symbol| demangle::is_rust(&symbol.name()));
        Frame {
            runtime: self.is_runtime || runtime::is_function(&function, &lines.file, is_rust),
            function,
            ..lines
        }
    }

    /// The global variable at this address, with the offset into it unless that is 0.
    pub fn variable(&self, address: u64) -> Option<String> {
        let symbol = self.symbols.variable(address)?;
        Some(match address - symbol.address {
            0 => demangle::short(&symbol.name()),
            offset => format!("{}+{offset:#x}", demangle::short(&symbol.name())),
        })
    }
}
