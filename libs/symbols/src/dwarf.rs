//! Inline frames, files and lines.

use crate::names::Frame;
use crate::{Binary, debug_file, demangle, runtime};
use gimli::{AttributeValue, EndianRcSlice, LittleEndian, Reader as _, UnitOffset, UnitRef, constants::*};
use rustc_hash::FxHashMap;

type Reader = EndianRcSlice<LittleEndian>;

pub struct Dwarf {
    context: addr2line::Context<Reader>,
    /// By unit: the entry that each function, class and namespace stands in.
    scopes: FxHashMap<usize, FxHashMap<UnitOffset, UnitOffset>>,
    pub bytes: usize,
}

fn load_sections(binary: &Binary, bytes: &mut usize) -> Option<gimli::Dwarf<Reader>> {
    let mut load = |binary: &Binary| {
        gimli::Dwarf::load(|id| {
            use gimli::SectionId::{
                DebugLoc, DebugLocLists, DebugMacinfo, DebugMacro, DebugNames, DebugTypes,
            };
            let is_needed =
                !matches!(id, DebugLoc | DebugLocLists | DebugMacinfo | DebugMacro | DebugNames | DebugTypes);
            let section = is_needed.then(|| binary.section_bytes(id.name())).flatten().unwrap_or_default();
            *bytes += section.len();
            Ok::<_, ()>(Reader::new(section.into(), LittleEndian))
        })
    };
    let mut dwarf = load(binary).ok()?;
    if let Some(supplement) = debug_file::supplement(binary) {
        dwarf.set_sup(load(&supplement).ok()?);
    }
    Some(dwarf)
}

impl Dwarf {
    pub fn read(binary: &Binary) -> Option<Self> {
        let mut bytes = 0;
        let dwarf = load_sections(binary, &mut bytes)?;
        Some(Self {
            context: addr2line::Context::from_dwarf(dwarf).ok()?,
            scopes: FxHashMap::default(),
            bytes,
        })
    }

    /// Innermost first. A frame's function is empty where only lines are known.
    pub fn frames(&mut self, address: u64) -> gimli::Result<Vec<Frame>> {
        let (mut found, mut frames) = (self.context.find_frames(address).skip_all_loads()?, Vec::new());
        let unit = self.context.find_dwarf_and_unit(address).skip_all_loads();
        while let Some(frame) = found.next()? {
            let symbol =
                frame.function.as_ref().map(|function| function.raw_name()).transpose()?.unwrap_or_default();
            let language = frame.function.as_ref().and_then(|function| function.language);
            let is_cpp = language.is_some_and(|language| {
                language.static_string().is_some_and(|name| name.contains("plus_plus"))
            });
            // GCC gives no mangled name to a static function or a lambda, so its scopes are looked up.
            let qualified = match (unit, frame.dw_die_offset) {
                (Some(unit), Some(entry)) if is_cpp && !symbol.starts_with("_Z") => {
                    let scopes = self
                        .scopes
                        .entry(unit.header.offset().0)
                        .or_insert_with(|| scopes(unit).unwrap_or_default());
                    qualified_name(unit, scopes, entry, 0)
                }
                _ => None,
            };
            let function = qualified.unwrap_or_else(|| demangle::short(&symbol));
            let (file, line) =
                frame.location.map_or(("", 0), |at| (at.file.unwrap_or(""), at.line.unwrap_or(0)));
            let runtime = runtime::is_function(&function, file, language == Some(DW_LANG_Rust));
            frames.push(Frame { function, file: file.into(), line, runtime });
        }
        Ok(frames)
    }

    /// The first function that was inlined somewhere and whose name is wanted.
    pub fn find_inlined(binary: &Binary, is_wanted: &dyn Fn(&str) -> bool) -> Option<String> {
        let dwarf = load_sections(binary, &mut 0)?;
        let mut headers = dwarf.units();
        while let Some(header) = headers.next().ok()? {
            let unit = dwarf.unit(header).ok()?;
            let unit = unit.unit_ref(&dwarf);
            let (scopes, mut entries) =
                (std::cell::LazyCell::new(|| scopes(unit).unwrap_or_default()), unit.entries());
            while let Some(entry) = entries.next_dfs().ok()? {
                let name = entry
                    .attr_value(DW_AT_inline)
                    .and_then(|_| qualified_name(unit, &scopes, entry.offset(), 0));
                if let Some(name) =
                    name.filter(|name| is_wanted(name) || name.rsplit("::").next().is_some_and(is_wanted))
                {
                    return Some(name);
                }
            }
        }
        None
    }
}

fn scopes(unit: UnitRef<Reader>) -> gimli::Result<FxHashMap<UnitOffset, UnitOffset>> {
    let (mut entries, mut scopes) = (unit.entries_raw(None)?, FxHashMap::default());
    let mut open: Vec<(isize, UnitOffset)> = Vec::new();
    while !entries.is_empty() {
        let (offset, depth) = (entries.next_offset(), entries.next_depth());
        let Some(abbreviation) = entries.read_abbreviation()? else { continue };
        entries.skip_attributes(abbreviation.attributes())?;
        open.truncate(open.partition_point(|(outer, _)| *outer < depth));
        if [DW_TAG_namespace, DW_TAG_class_type, DW_TAG_structure_type, DW_TAG_subprogram]
            .contains(&abbreviation.tag())
        {
            scopes.extend(open.last().map(|(_, outer)| (offset, *outer)));
            open.push((depth, offset));
        }
    }
    Ok(scopes)
}

fn qualified_name(
    unit: UnitRef<Reader>,
    scopes: &FxHashMap<UnitOffset, UnitOffset>,
    at: UnitOffset,
    depth: u32,
) -> Option<String> {
    let entry = unit.entry(at).ok().filter(|_| depth < 32)?;
    match entry.attr_value(DW_AT_abstract_origin).or_else(|| entry.attr_value(DW_AT_specification)) {
        Some(AttributeValue::UnitRef(declaration)) => {
            return qualified_name(unit, scopes, declaration, depth + 1);
        }
        Some(_) => return None,
        None => {}
    }
    let own = match entry.attr_value(DW_AT_name) {
        Some(name) => demangle::simplified(&unit.attr_string(name).ok()?.to_string_lossy().ok()?),
        None if entry.tag() == DW_TAG_namespace => String::new(),
        None => "{lambda}".into(),
    };
    let outer =
        scopes.get(&at).and_then(|outer| qualified_name(unit, scopes, *outer, depth + 1)).unwrap_or_default();
    Some(match (outer.as_str(), own.as_str()) {
        ("", _) => own,
        (_, "") => outer,
        (_, "operator()") if outer.ends_with("{lambda}") => outer,
        _ => format!("{outer}::{own}"),
    })
}
