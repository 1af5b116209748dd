//! One compilation unit, with whatever has been read of it so far.

use super::lines::{self, Lines};
use super::outline::{InlinedCalls, Outline};
use super::reader::Reader;
use crate::Binary;
use gimli::{AttributeValue, DwLang, UnitOffset, UnitRef, constants::DW_AT_language};
use rustc_hash::FxHashMap;
use std::cell::{Cell, OnceCell, RefCell};
use std::collections::hash_map::Entry;
use std::rc::Rc;

/// Roughly what a unit's abbreviations and its list of files take.
const HEADER_BYTES: usize = 32 << 10;
/// A split unit also holds a file open, and has pages of its own.
const SPLIT_BYTES: usize = 512 << 10;

/// A unit's header, and the sections that it is in.
pub struct Header {
    pub sections: Rc<gimli::Dwarf<Reader>>,
    pub unit: gimli::Unit<Reader>,
}

impl Header {
    pub fn get(&self) -> UnitRef<'_, Reader> {
        self.unit.unit_ref(&self.sections)
    }
}

/// Which file a unit is in.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Home {
    Main,
    /// The file that dwz moves shared entries to.
    Supplement,
}

pub struct Unit {
    pub home: Home,
    header: Header,
    /// With split DWARF, the entries are here, and only the lines are under `header`.
    split: Option<Header>,
    pub language: Option<DwLang>,
    outline: OnceCell<gimli::Result<Outline>>,
    lines: OnceCell<gimli::Result<Lines>>,
    inlined_calls: RefCell<FxHashMap<UnitOffset, InlinedCalls>>,
    /// Shared by all units of a program.
    bytes_held: Rc<Cell<usize>>,
}

impl Unit {
    pub fn new(home: Home, header: Header, split: Option<Header>, bytes_held: Rc<Cell<usize>>) -> Self {
        let entries = split.as_ref().unwrap_or(&header).get();
        let root = entries.entry(entries.header.root_offset()).ok();
        let language = match root.and_then(|root| root.attr_value(DW_AT_language)) {
            Some(AttributeValue::Language(language)) => Some(language),
            _ => None,
        };
        bytes_held.update(|held| held + if split.is_some() { SPLIT_BYTES } else { HEADER_BYTES });
        Self {
            home,
            header,
            split,
            language,
            outline: OnceCell::new(),
            lines: OnceCell::new(),
            inlined_calls: RefCell::default(),
            bytes_held,
        }
    }

    pub fn entries(&self) -> UnitRef<'_, Reader> {
        self.split.as_ref().unwrap_or(&self.header).get()
    }

    pub fn is_cpp(&self) -> bool {
        self.language
            .and_then(|language| language.static_string())
            .is_some_and(|name| name.contains("plus_plus"))
    }

    fn hold(&self, bytes: usize) {
        self.bytes_held.update(|held| held + bytes);
    }

    pub fn outline(&self, binary: &Binary) -> gimli::Result<&Outline> {
        let read = || Outline::read(self.entries(), binary).inspect(|outline| self.hold(outline.bytes()));
        self.outline.get_or_init(read).as_ref().map_err(|error| *error)
    }

    pub fn lines(&self, binary: &Binary) -> gimli::Result<&Lines> {
        let read = || Lines::read(self.header.get(), binary).inspect(|lines| self.hold(lines.bytes));
        self.lines.get_or_init(read).as_ref().map_err(|error| *error)
    }

    /// The function, then each inlined call that the address is in.
    pub fn calls_at(&self, function: UnitOffset, address: u64) -> gimli::Result<Vec<UnitOffset>> {
        Ok(match self.inlined_calls.borrow_mut().entry(function) {
            Entry::Occupied(known) => known.get().at(address),
            Entry::Vacant(place) => {
                let calls = place.insert(InlinedCalls::read(self.entries(), function)?);
                self.hold(calls.bytes());
                calls.at(address)
            }
        })
    }

    pub fn file_path(&self, index: u64) -> Option<String> {
        lines::file_path(self.header.get(), index)
    }

    /// For the value of an attribute such as `DW_AT_call_file`.
    pub fn file_named_by(&self, value: AttributeValue<Reader>) -> Option<String> {
        if let AttributeValue::FileIndex(index) = value { self.file_path(index) } else { None }
    }
}
