//! Which of a file's functions a user's patterns mean, and which of those must be left alone.

use crate::labels;
use globset::{GlobBuilder, GlobMatcher};
use jtrace_symbols::{Binary, Symbol, SymbolTable, Unwinder, demangle, is_runtime_library};
use std::ops::Range;

/// Functions that return twice, switch stacks or have a calling convention of their own.
const UNSAFE: [&str; 13] = [
    "setjmp",
    "sigsetjmp",
    "vfork",
    "clone",
    "clone3",
    "getcontext",
    "setcontext",
    "swapcontext",
    "start_context",
    "mcount",
    "fentry__",
    "morestack",
    "restore_rt",
];
const UNSAFE_PREFIXES: [&str; 5] =
    ["__x86_indirect", "__x86_return", "__llvm_retpoline", "OUTLINED_FUNCTION", "_Unwind_"];
/// The library's own slow paths call these.
const USED_BY_JTRACE: [&str; 5] =
    ["clock_gettime", "errno_location", "pthread_self", "pthread_setspecific", "pthread_key_create"];

pub const IS_IFUNC: &str = "it is an ifunc, which only picks an implementation; choose that by its own name";

/// `GLOB[@LIBRARY]`.
#[derive(Clone, Debug)]
pub struct Pattern {
    pub text: String,
    name: GlobMatcher,
    library: Option<GlobMatcher>,
}

impl Pattern {
    pub fn new(text: &str) -> Result<Self, globset::Error> {
        let matcher = |glob: &str| {
            Ok(GlobBuilder::new(glob)
                .backslash_escape(true)
                .empty_alternates(true)
                .build()?
                .compile_matcher())
        };
        let (name, library) = match text.rsplit_once('@').filter(|(name, _)| !name.ends_with('\\')) {
            Some((name, library)) => (name.trim(), Some(library.trim())),
            None => (text, None),
        };
        // `@m`, `@libm` and `@./libm.so.6` all mean libm.so.6.
        let library = library.map(|library| {
            matcher(&format!("{{,lib}}{}{{,.*,-*}}", library.rsplit('/').next().unwrap_or(library)))
        });
        let name = name.replace("operator[]", r"operator\[\]").replace("{lambda", r"\{lambda");
        let name = if name.contains(r"\{lambda") { name.replace('}', r"\}") } else { name };
        Ok(Self { text: text.into(), name: matcher(&name)?, library: library.transpose()? })
    }

    /// A bare `*` means the program alone, and no wildcard reaches into libc unless that is named.
    pub fn covers(&self, binary: &Binary, is_program: bool) -> bool {
        let file = binary.name();
        let name = self.name.glob().glob();
        match &self.library {
            Some(library) => library.is_match(&*file),
            None if name == "*" => is_program,
            None => is_program || !is_runtime_library(&file) || !name.contains(['*', '?']),
        }
    }

    pub fn matches(&self, name: &str) -> bool {
        self.name.is_match(name)
    }
}

pub struct Chosen {
    pub name: String,
    pub addresses: Range<u64>,
    /// Why it must be left alone.
    pub refusal: Option<&'static str>,
}

/// The names by which a symbol can be chosen: short, with parameters, and raw.
fn names(symbol: &str) -> [String; 3] {
    [demangle::short(symbol), demangle::full(symbol), symbol.into()]
}

/// Also marks the patterns that matched something. Aliases of one function are chosen once.
pub fn choose(
    binary: &Binary,
    symbols: &SymbolTable,
    patterns: &mut [(&Pattern, bool)],
    is_skipped: &dyn Fn(&str) -> bool,
) -> Vec<Chosen> {
    let unwinder = std::cell::LazyCell::new(|| Unwinder::new(binary));
    let mut found = Vec::new();
    for aliases in symbols.functions.chunk_by(|a, b| a.address == b.address) {
        let is_wanted = |symbol: &&Symbol| {
            let names = names(&symbol.name());
            let mut is_wanted = false;
            for (pattern, has_matched) in patterns.iter_mut() {
                if names.iter().any(|name| pattern.matches(name)) {
                    *has_matched = true;
                    is_wanted = true;
                }
            }
            is_wanted && !names.iter().any(|name| is_skipped(name))
        };
        // A cold part is reached by jumps from inside its function. Start-up glue has no size.
        let is_whole = |symbol: &&Symbol| {
            !symbol.name().contains(".cold") && symbol.size != 0 && symbol.address != binary.entry
        };
        let Some(symbol) = aliases.iter().filter(is_whole).filter(is_wanted).last() else { continue };
        found.push((symbol, aliases));
    }
    let labels = labels::of(&found, symbols, is_runtime_library(&binary.name()));
    let chosen = found.iter().zip(labels).map(|((symbol, aliases), name)| Chosen {
        name,
        addresses: symbol.address..symbol.address.saturating_add(symbol.size),
        refusal: aliases.iter().find_map(|alias| refusal(binary, alias, &unwinder)),
    });
    chosen.collect()
}

fn refusal(binary: &Binary, symbol: &Symbol, unwinder: &Unwinder) -> Option<&'static str> {
    let name = symbol.name();
    let file = binary.name();
    let plain = name.trim_start_matches('_');
    let is_runtime = is_runtime_library(&file);
    if symbol.is_indirect {
        return Some(IS_IFUNC);
    }
    if binary.has_section(".gopclntab") && name.contains('.') {
        return Some("it is a Go function, whose runtime reads return addresses");
    }
    // A program may have a `clone` of its own.
    let has_unsafe_name = UNSAFE.contains(&plain) && (is_runtime || plain != name);
    if has_unsafe_name || UNSAFE_PREFIXES.iter().any(|prefix| name.starts_with(prefix)) {
        return Some("it returns twice, switches stacks or unwinds them");
    }
    let is_needed =
        USED_BY_JTRACE.contains(&plain) || file.starts_with("ld-") || file.starts_with("linux-vdso");
    if is_runtime && is_needed {
        return Some("jtrace or the dynamic linker depends on it");
    }
    if symbol.has_own_convention || !unwinder.is_ordinary_entry(symbol.address) {
        return Some("it is not entered by an ordinary call");
    }
    None
}

/// The few names that are most like a pattern that matched none.
pub fn nearest_names<'table>(
    pattern: &Pattern,
    tables: impl Iterator<Item = &'table SymbolTable>,
) -> Vec<String> {
    const MOST_COMPARED: usize = 200_000;
    const LEAST_PERCENT_ALIKE: u32 = 50;
    const MOST_SHOWN: usize = 3;
    let without_parameters = pattern.name.glob().glob().split('(').next().unwrap_or_default();
    let wanted = without_parameters.replace(['*', '?', '\\'], "").to_lowercase();
    let symbols = tables.flat_map(|table| &table.functions).take(MOST_COMPARED);
    let mut ranked: Vec<_> = symbols
        .map(|symbol| demangle::short(&symbol.name()))
        .map(|name| (std::cmp::Reverse(percent_alike(&name, &wanted)), name))
        .filter(|(likeness, _)| likeness.0 >= LEAST_PERCENT_ALIKE)
        .collect();
    ranked.sort();
    ranked.dedup();
    ranked.into_iter().take(MOST_SHOWN).map(|(_, name)| name).collect()
}

/// `wanted` is in lower case. A name is compared both with its scopes and without them.
fn percent_alike(name: &str, wanted: &str) -> u32 {
    let name = name.to_lowercase();
    let unscoped = name.rsplit("::").next().unwrap_or_default();
    let likeness = |form| strsim::normalized_damerau_levenshtein(form, wanted);
    let best = likeness(&name).max(likeness(unscoped));
    (100.0 * if name.contains(wanted) { best.max(0.7) } else { best }) as u32
}
