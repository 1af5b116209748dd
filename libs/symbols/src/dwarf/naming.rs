//! The name and the declaration of the function that an entry stands for.

use super::reader::Reader;
use super::units::{EntryRef, Units};
use crate::demangle;
use gimli::{DebuggingInformationEntry, DwAt, Reader as _, constants::*};
use jtrace_trace::Declaration;

/// Damaged entries may refer to each other in a ring.
const MOST_REFERENCES: usize = 16;
const MOST_SCOPES: usize = 32;
const LAMBDA: &str = "{lambda}";

pub struct Named {
    pub name: String,
    pub declaration: Declaration,
}

/// An entry, the abstract function that it is an instance of, and that one's declaration.
struct Origins(Vec<(EntryRef, DebuggingInformationEntry<Reader>)>);

impl Origins {
    /// `None` if one of them is in a file that is missing.
    fn of(first: EntryRef, units: &Units) -> Option<Self> {
        let mut origins = Vec::new();
        let mut at = first;
        for _ in 0..MOST_REFERENCES {
            let entry = at.unit.entries().entry(at.offset).ok()?;
            let reference =
                entry.attr_value(DW_AT_abstract_origin).or_else(|| entry.attr_value(DW_AT_specification));
            origins.push((at.clone(), entry));
            let Some(reference) = reference else { return Some(Self(origins)) };
            at = units.follow(&at.unit, reference)?;
        }
        None
    }

    fn has(&self, name: DwAt) -> bool {
        self.0.iter().any(|(_, entry)| entry.has_attr(name))
    }

    fn text(&self, name: DwAt) -> Option<String> {
        let (at, value) = self.0.iter().find_map(|(at, entry)| Some((at, entry.attr_value(name)?)))?;
        Some(at.unit.entries().attr_string(value).ok()?.to_string_lossy().ok()?.into_owned())
    }

    fn number(&self, name: DwAt) -> u32 {
        self.0.iter().find_map(|(_, entry)| entry.attr(name)?.udata_value()).unwrap_or(0) as u32
    }

    fn scope(&self, units: &Units) -> Option<EntryRef> {
        let (at, _) = self.0.last()?;
        let offset = at.unit.outline(&units.binary).ok()?.scope_of(at.offset)?;
        Some(EntryRef { unit: at.unit.clone(), offset })
    }

    fn declaration(&self) -> Option<Declaration> {
        let path = self
            .0
            .iter()
            .find_map(|(at, entry)| at.unit.file_named_by(entry.attr_value(DW_AT_decl_file)?))?;
        Some(Declaration::in_file(&path, self.number(DW_AT_decl_line)))
    }

    /// GCC gives no mangled name to a static function or a lambda, so its scopes are looked up.
    fn qualified_name(&self, units: &Units, depth: usize) -> Option<String> {
        let (_, declared) = self.0.last().filter(|_| depth < MOST_SCOPES)?;
        let own = if self.has(DW_AT_name) {
            demangle::simplified(&self.text(DW_AT_name)?)
        } else if declared.tag() == DW_TAG_namespace {
            String::new()
        } else if declared.tag() == DW_TAG_subprogram {
            return None;
        } else {
            LAMBDA.into()
        };
        let outer = match self.scope(units) {
            Some(scope) => Self::of(scope, units)?.qualified_name(units, depth + 1)?,
            None => String::new(),
        };
        Some(match (outer.as_str(), own.as_str()) {
            ("", _) => own,
            (_, "") => outer,
            (_, "operator()") if outer.ends_with(LAMBDA) => outer,
            _ => format!("{outer}::{own}"),
        })
    }
}

/// `None` unless the whole name can be read.
pub fn name(entry: EntryRef, units: &Units) -> Option<Named> {
    let origins = Origins::of(entry, units)?;
    let is_cpp = origins.0.iter().any(|(at, _)| at.unit.is_cpp());
    let symbol = origins.text(DW_AT_linkage_name).or_else(|| origins.text(DW_AT_MIPS_linkage_name));
    let name = match symbol.as_deref().map(|symbol| (symbol, demangle::short(symbol))) {
        Some((symbol, name)) if !is_cpp || (symbol.starts_with("_Z") && !name.starts_with("_Z")) => name,
        _ if is_cpp => origins.qualified_name(units, 0)?,
        _ => demangle::short(&origins.text(DW_AT_name)?),
    };
    if name.is_empty() {
        return None;
    }
    let parameters = symbol.and_then(|symbol| demangle::parameters(&symbol)).unwrap_or_default();
    let place = if !parameters.is_empty() && origins.has(DW_AT_external) {
        // Its mangled name is all that a program needs to tell it from others.
        None
    } else if name.ends_with(LAMBDA) {
        let closure = origins.scope(units).and_then(|scope| Origins::of(scope, units));
        closure.and_then(|closure| {
            Some(Declaration { column: closure.number(DW_AT_decl_column), ..closure.declaration()? })
        })
    } else {
        origins.declaration()
    };
    Some(Named { name, declaration: Declaration { parameters, ..place.unwrap_or_default() } })
}
