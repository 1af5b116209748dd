//! Functions that the compiler or the linker made into one, because their code was the same.

use crate::{Symbol, demangle};

const MOST_NAMED: usize = 3;

/// `a or b`, if the names of one address are those of different functions. Nothing tells which was called.
pub fn name(aliases: &[Symbol]) -> Option<String> {
    if aliases.len() < 2 {
        return None;
    }
    // In C, a weak name is a second name by design. In C++, every inline function is weak.
    let is_second_name = |symbol: &&Symbol| symbol.is_weak && !symbol.name().starts_with("_Z");
    let own = aliases
        .iter()
        .rev()
        .filter(|symbol| symbol.size != 0 && !symbol.is_indirect && !is_second_name(symbol));
    let mut names = Vec::from_iter(own.map(|symbol| demangle::short(&symbol.name())));
    names.sort_by(|a, b| stem(a).cmp(stem(b)));
    names.dedup_by(|a, b| stem(a) == stem(b));
    let others = names.split_off(names.len().min(MOST_NAMED)).len();
    names.extend((others != 0).then(|| format!("{others} more")));
    (names.len() > 1).then(|| names.join(jtrace_trace::OR))
}

/// Libraries give a function a second name of this kind for their own calls.
fn stem(name: &str) -> &str {
    let name = name.trim_start_matches('_');
    ["IA__", "GI_"]
        .iter()
        .find_map(|prefix| name.strip_prefix(prefix))
        .unwrap_or(name)
        .trim_start_matches('_')
}
