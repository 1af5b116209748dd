//! The names under which chosen functions are reported. Those that share a short name are kept apart, as in samples.

use jtrace_symbols::{Symbol, SymbolTable, demangle, folded_name};
use rustc_hash::FxHashMap;

/// A chosen symbol, and all symbols at its address.
type Function<'table> = (&'table Symbol, &'table [Symbol]);

struct Label {
    name: String,
    parameters: String,
    /// Only of a static function that is no template.
    file: String,
}

impl Label {
    fn new((symbol, aliases): Function, symbols: &SymbolTable, is_runtime: bool) -> Self {
        let raw = symbol.name();
        let is_mpi = raw.starts_with("MPI_");
        if let Some(name) = folded_name(aliases).filter(|_| !is_runtime && !is_mpi) {
            return Self { name, parameters: String::new(), file: String::new() };
        }
        let name = demangle::short(&raw);
        let parameters = demangle::parameters(&raw).unwrap_or_default();
        let is_template = parameters.is_empty() && name != demangle::without_suffix(&raw);
        let file = if is_template { String::new() } else { symbols.file_of(symbol).into() };
        Self { name, parameters, file }
    }
}

/// In the order of `functions`.
pub fn of(functions: &[Function], symbols: &SymbolTable, is_runtime: bool) -> Vec<String> {
    let labels = Vec::from_iter(functions.iter().map(|function| Label::new(*function, symbols, is_runtime)));
    let has_overloads = varies(labels.iter().map(|label| (&label.name, &label.parameters)));
    let has_statics = varies(labels.iter().map(|label| ((&label.name, &label.parameters), &label.file)));
    let text = |(label, (symbol, _)): (&Label, &Function)| {
        let mut text = label.name.clone();
        if has_overloads[&label.name] {
            text += &label.parameters;
        }
        if has_statics[&(&label.name, &label.parameters)] && !label.file.is_empty() {
            text = format!("{text}@{}", label.file);
        }
        // The compiler calls a function's outlined part from the function itself, so it is counted apart.
        text + if symbol.name().contains(".part.") { " [part]" } else { "" }
    };
    labels.iter().zip(functions).map(text).collect()
}

/// For each key, whether it comes with more than one value.
fn varies<'label, Key: Copy + Eq + std::hash::Hash>(
    pairs: impl Iterator<Item = (Key, &'label String)>,
) -> FxHashMap<Key, bool> {
    let mut first_values = FxHashMap::default();
    let mut varies = FxHashMap::default();
    for (key, value) in pairs {
        *varies.entry(key).or_default() |= *first_values.entry(key).or_insert(value) != value;
    }
    varies
}
