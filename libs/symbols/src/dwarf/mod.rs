//! Inline frames, files and lines. Only the units that hold the addresses asked about are read.

mod lines;
mod naming;
mod outline;
mod page_source;
mod reader;
mod split;
mod unit;
mod units;
mod zlib;

use crate::debug_files::{Complaint, Fault, Search};
use crate::{Binary, runtime};
use gimli::{UnitOffset, constants::*};
use jtrace_trace::Frame;
use split::SplitFiles;
use std::rc::Rc;
use std::sync::Arc;
use unit::{Home, Unit};
use units::{EntryRef, Units};

pub struct Dwarf {
    units: Units,
    about_supplement: Option<Complaint>,
}

impl Dwarf {
    /// `binary` is the file that holds the debug information.
    pub fn read(binary: Arc<Binary>, search: &Search) -> Result<Self, Complaint> {
        let damaged = Complaint { file: binary.path.clone(), fault: Fault::DamagedDwarf };
        let supplement = search.supplement(&binary);
        let split_files = SplitFiles::new(search.clone(), binary.path.clone());
        let units = Units::new(binary, supplement.file, split_files).or(Err(damaged))?;
        Ok(Self { units, about_supplement: supplement.complaint })
    }

    pub fn bytes(&self) -> usize {
        self.units.bytes()
    }

    /// The first thing that has cost names so far.
    pub fn complaint(&self) -> Option<Complaint> {
        let damaged = || Complaint { file: self.units.binary.path.clone(), fault: Fault::DamagedDwarf };
        let missing = self.about_supplement.as_ref().or(self.units.split_files.complaint.get());
        missing.cloned().or_else(|| self.units.is_damaged.get().then(damaged))
    }

    /// Innermost first. The last frame's function is empty where only lines are known.
    ///
    /// `may_start_at` rules out the entries of functions that the linker dropped.
    pub fn frames(&self, address: u64, may_start_at: &dyn Fn(u64) -> bool) -> Vec<Frame> {
        self.try_frames(address, may_start_at).unwrap_or_else(|_| {
            self.units.is_damaged.set(true);
            Vec::new()
        })
    }

    fn try_frames(&self, address: u64, may_start_at: &dyn Fn(u64) -> bool) -> gimli::Result<Vec<Frame>> {
        let mut lines_alone = None;
        for start in self.units.claiming(address) {
            let unit = self.units.get(Home::Main, start)?;
            let row = unit.lines(&self.units.binary)?.at(address);
            let innermost = row.map(|row| Frame {
                file: unit.file_path(row.file.into()).unwrap_or_default(),
                line: row.line,
                ..Frame::default()
            });
            let functions = unit.outline(&self.units.binary)?.functions.containing(address);
            let kept = functions.filter(|(code, _)| may_start_at(code.start));
            match kept.map(|(_, function)| *function).min() {
                Some(function) => {
                    return self.frames_in(&unit, function, address, innermost.unwrap_or_default());
                }
                None => lines_alone = lines_alone.or(innermost),
            }
        }
        Ok(Vec::from_iter(lines_alone))
    }

    /// `position` has the file and the line of the address itself.
    fn frames_in(
        &self,
        unit: &Rc<Unit>,
        function: UnitOffset,
        address: u64,
        mut position: Frame,
    ) -> gimli::Result<Vec<Frame>> {
        let mut frames = Vec::new();
        for offset in unit.calls_at(function, address)?.into_iter().rev() {
            match naming::name(EntryRef { unit: unit.clone(), offset }, &self.units) {
                Some(named) => frames.push(Frame {
                    runtime: runtime::is_function(
                        &named.name,
                        &position.file,
                        unit.language == Some(DW_LANG_Rust),
                    ),
                    function: named.name,
                    declaration: named.declaration,
                    ..position
                }),
                None if offset == function => frames.push(position),
                // Its time goes to its caller.
                None => {}
            }
            let call = unit.entries().entry(offset)?;
            position = Frame {
                file: call
                    .attr_value(DW_AT_call_file)
                    .and_then(|file| unit.file_named_by(file))
                    .unwrap_or_default(),
                line: call.attr(DW_AT_call_line).and_then(|line| line.udata_value()).unwrap_or(0) as u32,
                ..Frame::default()
            };
        }
        Ok(frames)
    }

    /// The first function that was inlined somewhere and whose name is wanted.
    fn find_inlined(&self, is_wanted: &dyn Fn(&str) -> bool) -> Option<String> {
        let is_wanted = |name: &String| is_wanted(name) || name.rsplit("::").next().is_some_and(is_wanted);
        for start in self.units.all() {
            let unit = self.units.get(Home::Main, start).ok()?;
            let mut entries = unit.entries().unit.entries();
            while let Some(entry) = entries.next_dfs().ok()? {
                if !entry.has_attr(DW_AT_inline) {
                    continue;
                }
                let at = EntryRef { unit: unit.clone(), offset: entry.offset() };
                if let Some(name) = naming::name(at, &self.units).map(|named| named.name).filter(is_wanted) {
                    return Some(name);
                }
            }
        }
        None
    }
}

impl Binary {
    /// A wanted function that has been inlined.
    pub fn find_inlined(self: &Arc<Self>, is_wanted: &dyn Fn(&str) -> bool) -> Option<String> {
        let debug = self.debug_file().file.as_ref().unwrap_or(self);
        Dwarf::read(debug.clone(), &self.search()).ok()?.find_inlined(is_wanted)
    }
}
