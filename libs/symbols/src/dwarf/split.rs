//! Finds the entries that `-gsplit-dwarf` leaves in a `.dwo` file, or that were packed into a `.dwp` file.

use super::reader::Reader;
use super::unit::Header;
use crate::Binary;
use crate::debug_files::{Complaint, Fault, Search};
use gimli::{DwarfPackage, DwoId, Reader as _, SectionId};
use std::cell::OnceCell;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

pub struct SplitFiles {
    search: Search,
    debug_file: PathBuf,
    packages: OnceCell<Vec<DwarfPackage<Reader>>>,
    /// About the first unit that was not found.
    pub complaint: OnceCell<Complaint>,
}

fn section(binary: &Arc<Binary>, id: SectionId) -> gimli::Result<Reader> {
    Ok(id.dwo_name().map(|name| Reader::of_section(binary, name)).unwrap_or_default())
}

fn unit_in(sections: gimli::Dwarf<Reader>, id: DwoId, skeleton: &Header) -> Option<Header> {
    let units = sections.units().map_while(Result::ok).filter_map(|header| sections.unit(header).ok());
    let mut unit = units.into_iter().find(|unit| unit.dwo_id == Some(id))?;
    unit.copy_relocated_attributes(&skeleton.unit);
    Some(Header { sections: Rc::new(sections), unit })
}

impl SplitFiles {
    pub fn new(search: Search, debug_file: PathBuf) -> Self {
        Self { search, debug_file, packages: OnceCell::new(), complaint: OnceCell::new() }
    }

    /// `None` for a unit that is not split, too.
    pub fn entries_of(&self, skeleton: &Header) -> Option<Header> {
        let id = skeleton.unit.dwo_id?;
        let mut packages = self.packages.get_or_init(|| self.find_packages()).iter();
        packages
            .find_map(|package| unit_in(package.find_cu(id, &skeleton.sections).ok()??, id, skeleton))
            .or_else(|| self.in_own_file(id, skeleton))
    }

    fn find_packages(&self) -> Vec<DwarfPackage<Reader>> {
        let named = [&self.search.module, &self.debug_file].map(|path| path.with_added_extension("dwp"));
        let paths = named.iter().flat_map(|path| self.search.places_of(path, &self.debug_file));
        let files = paths.filter_map(|path| Binary::open(&path).ok()).map(Arc::new);
        files.filter_map(|file| DwarfPackage::load(|id| section(&file, id), Reader::default()).ok()).collect()
    }

    fn in_own_file(&self, id: DwoId, skeleton: &Header) -> Option<Header> {
        let text = |text: Reader| Some(text.to_string_lossy().ok()?.into_owned());
        let unit = skeleton.get();
        let folder = unit.comp_dir.clone().and_then(text).unwrap_or_default();
        let named = Path::new(&folder).join(text(unit.attr_string(unit.dwo_name().ok()??).ok()?)?);
        let mut complaint = Complaint { file: named.clone(), fault: Fault::Missing };
        for path in self.search.places_of(&named, &self.debug_file) {
            let fault = match Binary::open(&path).map(Arc::new) {
                Ok(file) => {
                    let mut sections = gimli::Dwarf::load(|id| section(&file, id)).ok()?;
                    sections.make_dwo(&skeleton.sections);
                    if let Some(found) = unit_in(sections, id, skeleton) {
                        return Some(found);
                    }
                    Fault::OtherBuild
                }
                Err(Fault::Missing) => continue,
                Err(fault) => fault,
            };
            complaint = Complaint { file: path, fault };
        }
        _ = self.complaint.set(complaint);
        None
    }
}
