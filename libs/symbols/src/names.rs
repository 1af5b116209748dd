//! Names an address from the best source that its file has: DWARF, symbols, unwind entries, or the code itself.

use crate::debug_files::{Complaint, Search};
use crate::dwarf::Dwarf;
use crate::routines::Routines;
use crate::symbol_table::{Symbol, SymbolTable};
use crate::{Binary, demangle, folded, runtime};
use jtrace_trace::{Declaration, Frame, Naming};
use std::sync::Arc;

pub struct Names {
    /// Without its folder.
    module: String,
    /// The module itself, or else its debug file.
    binary: Arc<Binary>,
    symbols: SymbolTable,
    dwarf: Option<Dwarf>,
    routines: Routines,
    is_runtime: bool,
    complaint: Option<Complaint>,
}

impl Names {
    pub fn read(binary: Arc<Binary>) -> Self {
        let found = binary.debug_file().clone();
        let names = Self::new(binary.clone(), found.file.unwrap_or(binary.clone()), &binary.search());
        Self { complaint: names.complaint.or(found.complaint), ..names }
    }

    /// For a module that is not at hand, as after a run on another machine.
    pub fn find(search: &Search) -> Result<Self, Option<Complaint>> {
        let found = search.everywhere();
        let Some(file) = found.file else { return Err(found.complaint) };
        let names = Self::new(file.clone(), file, search);
        Ok(Self { complaint: names.complaint.or(found.complaint), ..names })
    }

    fn new(binary: Arc<Binary>, debug: Arc<Binary>, search: &Search) -> Self {
        let module = search.module.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let is_runtime = runtime::is_library(&module);
        let symbols = SymbolTable::read(if debug.has_section(".symtab") { &debug } else { &binary });
        // Reports fold the runtime away, so its lines are not worth the time that they take to unpack.
        let read = (!is_runtime && debug.has_section(".debug_info")).then(|| Dwarf::read(debug, search));
        let complaint = read.as_ref().and_then(|read| read.as_ref().err().cloned());
        let routines = Routines::new(binary.clone());
        Self { module, binary, symbols, dwarf: read.and_then(Result::ok), routines, is_runtime, complaint }
    }

    pub fn naming(&self) -> Naming {
        if self.dwarf.is_some() {
            Naming::Lines
        } else if self.symbols.is_whole {
            Naming::Symbols
        } else {
            Naming::Stripped
        }
    }

    /// The first debug file that has cost names so far.
    pub fn complaint(&self) -> Option<Complaint> {
        self.complaint.clone().or_else(|| self.dwarf.as_ref()?.complaint())
    }

    /// Roughly the memory that this holds.
    pub fn bytes(&self) -> usize {
        self.dwarf.as_ref().map_or(0, Dwarf::bytes) + 100 * self.symbols.functions.len()
    }

    /// Innermost first, and never empty.
    pub fn frames(&self, address: u64) -> Vec<Frame> {
        self.named_frames(address).unwrap_or_else(|lines| {
            let function = match self.routines.start_of(address) {
                Some(start) if start == self.binary.entry => "_start".into(),
                Some(start) => format!("{}+{start:#x}", self.module),
                None => format!("{}+?", self.module),
            };
            vec![Frame { runtime: self.is_runtime || function == "_start", function, ..*lines }]
        })
    }

    /// For an address that has no name, the error holds whatever is known of its line.
    pub fn named_frames(&self, address: u64) -> Result<Vec<Frame>, Box<Frame>> {
        if self.binary.is_in_plt(address) {
            return Ok(vec![Frame {
                function: format!("{}@plt", self.module),
                runtime: true,
                ..Frame::default()
            }]);
        }
        let aliases = self.symbols.functions_around(address);
        let mut frames = self.by_dwarf(address, aliases.last());
        let mut outermost = frames.pop().unwrap_or_default();
        if outermost.function.is_empty() {
            let Some(symbol) = aliases.last().or_else(|| self.label_of(address)) else {
                return Err(outermost.into());
            };
            outermost = self.by_symbol(symbol, outermost);
        } else if let Some(symbol) = aliases.last().filter(|_| outermost.declaration.parameters.is_empty()) {
            outermost.declaration.parameters = demangle::parameters(&symbol.name()).unwrap_or_default();
        }
        if let Some(function) =
            folded::name(aliases).filter(|_| !self.is_runtime && !self.is_all_runtime(aliases))
        {
            // What is inlined here may have had other names in each of them.
            return Ok(vec![Frame {
                function,
                runtime: false,
                declaration: Declaration::default(),
                ..outermost
            }]);
        }
        frames.push(outermost);
        for frame in frames.iter_mut().filter(|frame| runtime::is_glibc_thread_start(&frame.function)) {
            frame.runtime |= self.has_static_glibc();
        }
        Ok(frames)
    }

    fn by_dwarf(&self, address: u64, symbol: Option<&Symbol>) -> Vec<Frame> {
        // Start-up code has no debug information, and only reading every unit's header would show that.
        let is_start_up =
            symbol.is_some_and(|symbol| symbol.address == self.binary.entry && symbol.name() == "_start");
        let may_start_at =
            |start| symbol.is_none_or(|symbol| symbol.contains(start) || self.symbols.starts_function(start));
        let dwarf = self.dwarf.as_ref().filter(|_| !is_start_up);
        dwarf.map_or(Vec::new(), |dwarf| dwarf.frames(address, &may_start_at))
    }

    /// The symbol with no size that the code at an address belongs to.
    fn label_of(&self, address: u64) -> Option<&Symbol> {
        let mut labels = self.symbols.labels_before(address);
        let section = self.binary.code_section_at(address)?;
        labels.retain(|label| label.address >= section.start);
        if labels.is_empty() {
            return None;
        }
        let start = self.routines.start_of(address);
        // Only a whole table shows that no other routine lies between a label and the address.
        if let Some(start) =
            start.filter(|_| !self.symbols.is_whole || self.routines.has_unwind_entry(address))
        {
            labels.retain(|label| label.address >= start);
        }
        // Others mark loops and exits.
        let starts_routine = |label: &&&Symbol| {
            !label.is_local
                || self.symbols.starts_function(label.address)
                || self.routines.start_of(label.address) == Some(label.address)
        };
        labels.iter().rfind(starts_routine).or(labels.first()).copied()
    }

    fn by_symbol(&self, symbol: &Symbol, lines: Frame) -> Frame {
        let name = symbol.name();
        let function = demangle::short(&name);
        let parameters = demangle::parameters(&name).unwrap_or_default();
        // Each unit has a copy of its own of a static template.
        let is_template = parameters.is_empty() && function != demangle::without_suffix(&name);
        let file = if is_template { String::new() } else { self.symbols.file_of(symbol).into() };
        Frame {
            runtime: self.is_runtime
                || runtime::is_function(&function, &lines.file, demangle::is_rust(&name)),
            function,
            declaration: Declaration { file, parameters, ..Declaration::default() },
            ..lines
        }
    }

    fn is_all_runtime(&self, aliases: &[Symbol]) -> bool {
        let is_runtime =
            |name: &str| runtime::is_function(&demangle::short(name), "", demangle::is_rust(name));
        if aliases.iter().all(|symbol| is_runtime(&symbol.name())) {
            return true;
        }
        // glibc has many names for one function.
        aliases.iter().any(|symbol| symbol.name().starts_with("__")) && self.has_static_glibc()
    }

    fn has_static_glibc(&self) -> bool {
        self.symbols.function_named("__libc_start_main").is_some()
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
