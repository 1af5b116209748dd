//! Expands the table into the symbols that the library exports on one processor.

use crate::{FUNCTIONS, Hook};

#[derive(Clone, Copy, Debug)]
pub struct Export {
    /// Index into [`FUNCTIONS`].
    pub function: usize,
    pub symbol: &'static str,
    /// The part after `GLIBC_`.
    pub version: Option<&'static str>,
}

impl Export {
    /// The symbol that does the real work.
    pub fn target(&self) -> &'static str {
        match FUNCTIONS[self.function].hook {
            Hook::Variadic(_, target) | Hook::Launch(_, target) if !target.is_empty() => target,
            _ => self.symbol,
        }
    }
}

/// `processor` is a Rust `target_arch`.
pub fn exports(processor: &str) -> impl Iterator<Item = Export> {
    symbols(processor).filter(|symbol| FUNCTIONS[symbol.function].hook.is_exported())
}

/// The exports, and the functions that are reached by patching.
pub fn symbols(processor: &str) -> impl Iterator<Item = Export> {
    let oldest = if processor == "aarch64" { "2.17" } else { "2.2.5" };
    FUNCTIONS.iter().enumerate().flat_map(move |(function, row)| {
        row.symbols.split(' ').filter(|word| !word.ends_with(':')).flat_map(move |word| {
            let (symbol, listed) = word.split_once('@').unwrap_or((word, ""));
            versions(listed, oldest).map(move |version| Export { function, symbol, version })
        })
    })
}

/// Versions older than a port's first release all became that release.
fn versions(listed: &'static str, oldest: &'static str) -> impl Iterator<Item = Option<&'static str>> {
    let mut previous = None;
    listed
        .split(',')
        .map(move |version| match version {
            "" => None,
            _ if numbers(version).lt(numbers(oldest)) => Some(oldest),
            _ => Some(version),
        })
        .filter(move |version| previous.replace(*version) != Some(*version))
}

fn numbers(version: &str) -> impl Iterator<Item = u32> {
    version.split('.').filter_map(|part| part.parse().ok())
}

#[cfg(test)]
mod tests {
    extern crate std;
    use super::*;
    use std::{collections::HashSet, vec::Vec};

    fn versions_of(symbol: &str, processor: &str) -> Vec<Option<&'static str>> {
        exports(processor).filter(|export| export.symbol == symbol).map(|export| export.version).collect()
    }

    #[test]
    fn versions_before_a_port_collapse_into_its_first() {
        assert_eq!(versions_of("pthread_cond_wait", "x86_64"), [Some("2.2.5"), Some("2.3.2")]);
        assert_eq!(versions_of("pthread_cond_wait", "aarch64"), [Some("2.17")]);
        assert_eq!(versions_of("pthread_kill", "aarch64"), [Some("2.17"), Some("2.34")]);
        assert_eq!(versions_of("read", "aarch64"), [None]);
    }

    #[test]
    fn no_symbol_is_listed_twice() {
        let mut seen = HashSet::new();
        for export in exports("x86_64") {
            assert!(seen.insert((export.symbol, export.version)), "{export:?}");
        }
    }
}
