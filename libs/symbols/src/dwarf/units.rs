//! Finds the unit for an address or a reference, and reads no other if it can help it.

use super::outline::ranges;
use super::reader::Reader;
use super::split::SplitFiles;
use super::unit::{Header, Home, Unit};
use crate::Binary;
use crate::range_map::RangeMap;
use gimli::{AttributeValue, DebugInfoOffset, Reader as _, Section, UnitOffset};
use rustc_hash::{FxHashMap, FxHashSet};
use std::cell::{Cell, OnceCell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

/// When what has been read of units takes more than this, it is dropped and read again as needed.
const MOST_UNIT_BYTES: usize = 160 << 20;

/// One entry of a unit.
#[derive(Clone)]
pub struct EntryRef {
    pub unit: Rc<Unit>,
    pub offset: UnitOffset,
}

struct File {
    sections: Rc<gimli::Dwarf<Reader>>,
    readers: Vec<Reader>,
    /// Where the first few units start, and then where the last of those ends.
    boundaries: RefCell<Vec<usize>>,
}

impl File {
    fn new(binary: &Arc<Binary>, supplement: Option<&Self>) -> Self {
        let mut readers = Vec::new();
        let Ok(mut sections) = gimli::Dwarf::load(|id| {
            let reader = Reader::of_section(binary, id.name());
            readers.push(reader.clone());
            Ok::<_, std::convert::Infallible>(reader)
        });
        // Gimli takes only strings from it.
        if let Some(supplement) = supplement {
            sections.set_sup(gimli::Dwarf {
                debug_str: supplement.sections.debug_str.clone(),
                ..Default::default()
            });
        }
        Self { sections: Rc::new(sections), readers, boundaries: RefCell::new(vec![0]) }
    }

    fn header(&self, start: usize) -> gimli::Result<Header> {
        let unit = self.sections.unit(self.sections.unit_header(DebugInfoOffset(start))?)?;
        Ok(Header { sections: self.sections.clone(), unit })
    }

    /// Where each unit starts, up to the one that holds `offset`.
    fn starts_up_to(&self, offset: usize) -> gimli::Result<std::cell::Ref<'_, [usize]>> {
        let length = self.sections.debug_info.reader().len();
        let mut boundaries = self.boundaries.borrow_mut();
        while let Some(&start) = boundaries.last().filter(|start| **start <= offset && **start < length) {
            boundaries
                .push(start + self.sections.unit_header(DebugInfoOffset(start))?.length_including_self());
        }
        drop(boundaries);
        Ok(std::cell::Ref::map(self.boundaries.borrow(), |boundaries| {
            &boundaries[..boundaries.partition_point(|start| *start <= offset && *start < length)]
        }))
    }
}

pub struct Units {
    pub binary: Arc<Binary>,
    main: File,
    supplement: Option<File>,
    pub split_files: SplitFiles,
    /// From `.debug_aranges`, which Clang leaves out.
    listed: RangeMap<usize>,
    listed_units: FxHashSet<usize>,
    unlisted: OnceCell<RangeMap<usize>>,
    read: RefCell<FxHashMap<(Home, usize), Rc<Unit>>>,
    bytes_read: Rc<Cell<usize>>,
    pub is_damaged: Cell<bool>,
}

impl Units {
    pub fn new(
        binary: Arc<Binary>,
        supplement: Option<Arc<Binary>>,
        split_files: SplitFiles,
    ) -> gimli::Result<Self> {
        let supplement = supplement.map(|supplement| File::new(&supplement, None));
        let main = File::new(&binary, supplement.as_ref());
        main.header(0)?;
        let mut listed = Vec::new();
        let mut listed_units = FxHashSet::default();
        for header in main.sections.debug_aranges.headers().map_while(Result::ok) {
            let unit = header.debug_info_offset().0;
            let entries =
                header.entries().map_while(Result::ok).filter(|entry| binary.is_code(entry.address()));
            listed.extend(entries.map(|entry| (entry.range().begin..entry.range().end, unit)));
            listed_units.insert(unit);
        }
        let listed = listed.into_iter().collect();
        Ok(Self {
            binary,
            main,
            supplement,
            split_files,
            listed,
            listed_units,
            unlisted: OnceCell::new(),
            read: RefCell::default(),
            bytes_read: Rc::default(),
            is_damaged: Cell::new(false),
        })
    }

    /// Where the units that claim an address start. Of copies of one inline function, a linker keeps the first.
    pub fn claiming(&self, address: u64) -> Vec<usize> {
        let starts_in =
            |map: &RangeMap<usize>| Vec::from_iter(map.containing(address).map(|(_, start)| *start));
        let mut starts = starts_in(&self.listed);
        if starts.is_empty() {
            starts = starts_in(self.unlisted.get_or_init(|| self.read_unlisted()));
        }
        starts.sort_unstable();
        starts
    }

    fn read_unlisted(&self) -> RangeMap<usize> {
        let mut code = Vec::new();
        for start in self.all().into_iter().filter(|start| !self.listed_units.contains(start)) {
            match self.main.header(start).and_then(|header| ranges(header.get().unit_ranges()?)) {
                Ok(ranges) => code.extend(ranges.into_iter().map(|range| (range, start))),
                Err(_) => self.is_damaged.set(true),
            }
        }
        code.into_iter().filter(|(range, _)| self.binary.is_code(range.start)).collect()
    }

    /// Where each unit starts, as far as they can be read.
    pub fn all(&self) -> Vec<usize> {
        if self.main.starts_up_to(usize::MAX).is_err() {
            self.is_damaged.set(true);
        }
        let mut starts = self.main.boundaries.borrow().clone();
        starts.pop();
        starts
    }

    fn file(&self, home: Home) -> Option<&File> {
        if home == Home::Main { Some(&self.main) } else { self.supplement.as_ref() }
    }

    pub fn get(&self, home: Home, start: usize) -> gimli::Result<Rc<Unit>> {
        let mut read = self.read.borrow_mut();
        if let Some(unit) = read.get(&(home, start)) {
            return Ok(unit.clone());
        }
        if self.bytes_read.get() > MOST_UNIT_BYTES {
            read.clear();
            self.bytes_read.set(0);
        }
        let header = self.file(home).ok_or(gimli::Error::MissingUnitDie)?.header(start)?;
        let split = self.split_files.entries_of(&header);
        let unit = Rc::new(Unit::new(home, header, split, self.bytes_read.clone()));
        read.insert((home, start), unit.clone());
        Ok(unit)
    }

    /// The entry that an attribute of an entry in `from` points to. Under LTO and dwz it may be in another unit.
    pub fn follow(&self, from: &Rc<Unit>, reference: AttributeValue<Reader>) -> Option<EntryRef> {
        let (home, offset) = match reference {
            AttributeValue::UnitRef(offset) => return Some(EntryRef { unit: from.clone(), offset }),
            AttributeValue::DebugInfoRef(offset) => (from.home, offset.0),
            AttributeValue::DebugInfoRefSup(offset) => (Home::Supplement, offset.0),
            _ => return None,
        };
        let start = *self.file(home)?.starts_up_to(offset).ok()?.last()?;
        Some(EntryRef { unit: self.get(home, start).ok()?, offset: UnitOffset(offset - start) })
    }

    pub fn bytes(&self) -> usize {
        let readers = [&self.main].into_iter().chain(&self.supplement).flat_map(|file| &file.readers);
        self.bytes_read.get() + self.listed.bytes() + readers.map(Reader::bytes_held).sum::<usize>()
    }
}
