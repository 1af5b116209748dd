//! Symbols as people write them: no parameters, template arguments, hashes or clone suffixes.

use cpp_demangle::{DemangleOptions, ParseOptions};

/// Longer names are cut.
const MAX_NAME: usize = 1024;
/// Templates can make a short symbol stand for a huge name. Past this, the symbol is shown instead.
const MAX_FULL_NAME: usize = 1 << 18;

/// Boost's templates nest deeper than the demangler allows by default.
const MAX_NESTING: u32 = 384;

/// Mangled names abbreviate these classes of the standard library.
const ABBREVIATED: [&str; 3] = ["ostream", "istream", "string"];

/// What compilers append to a copy or a part of a function.
const SUFFIXES: [&str; 13] = [
    ".default",
    ".avx",
    ".sse",
    ".arch_",
    ".isra.",
    ".constprop.",
    ".part.",
    ".cold",
    ".llvm.",
    ".lto_priv.",
    ".localalias",
    ".__uniq.",
    ".specialized.",
];

/// The brackets in these open and close nothing. A longer one comes before any that it starts with.
const OPERATORS: [&str; 13] = [
    "operator()",
    "operator<=>",
    "operator<<=",
    "operator>>=",
    "operator->*",
    "operator<<",
    "operator>>",
    "operator<=",
    "operator>=",
    "operator->",
    "operator<",
    "operator>",
    "->",
];

pub fn without_suffix(symbol: &str) -> &str {
    let mut dots = symbol.match_indices('.').map(|(at, _)| at);
    let suffix_start = dots.find(|at| SUFFIXES.iter().any(|suffix| symbol[*at..].starts_with(suffix)));
    &symbol[..suffix_start.unwrap_or(symbol.len())]
}

/// Rust's older mangling is valid C++ too, apart from the hash at its end.
pub fn is_rust(symbol: &str) -> bool {
    /// `17h`, sixteen digits and `E`.
    const HASH_BYTES: usize = 20;
    let symbol = without_suffix(symbol);
    let end = symbol.len().checked_sub(HASH_BYTES).and_then(|at| symbol.get(at..));
    symbol.starts_with("_R") || end.is_some_and(|end| end.starts_with("17h"))
}

fn demangled(symbol: &str, options: DemangleOptions) -> Option<String> {
    if is_rust(symbol) {
        return Some(format!("{:#}", rustc_demangle::try_demangle(symbol).ok()?));
    }
    if !symbol.starts_with("_Z") {
        return None;
    }
    let parsed =
        cpp_demangle::Symbol::new_with_options(symbol, &ParseOptions::default().recursion_limit(MAX_NESTING));
    parsed.ok()?.demangle_with_options(&options.recursion_limit(MAX_NESTING)).ok()
}

/// The name with its parameters and template arguments.
pub fn full(symbol: &str) -> String {
    let symbol = without_suffix(symbol);
    demangled(symbol, DemangleOptions::new().no_return_type())
        .filter(|name| name.len() <= MAX_FULL_NAME)
        .unwrap_or_else(|| symbol.into())
}

pub fn short(symbol: &str) -> String {
    let symbol = without_suffix(symbol);
    let name = demangled(symbol, DemangleOptions::new().no_params().no_return_type());
    name.map_or_else(|| symbol.into(), |name| unabbreviated(simplified(&name)))
        .chars()
        .take(MAX_NAME)
        .collect()
}

/// Spells a class as debug information does, so that a function has one name.
fn unabbreviated(name: String) -> String {
    let member_of = |class| Some((class, name.strip_prefix(&format!("std::{class}::"))?));
    match ABBREVIATED.into_iter().find_map(member_of) {
        Some((class, member)) if member.trim_start_matches('~') == class => {
            name.replace(class, &format!("basic_{class}"))
        }
        Some((class, member)) => format!("std::basic_{class}::{member}"),
        None => name,
    }
}

/// What tells a C++ function from its overloads, such as `(int) const`. `None` for a template, whose instances count
/// as one function.
pub fn parameters(symbol: &str) -> Option<String> {
    let symbol = without_suffix(symbol);
    if is_rust(symbol) {
        return None;
    }
    let name = demangled(symbol, DemangleOptions::new().no_params().no_return_type())?;
    let (scopes, operator) = name.split_once("operator").unwrap_or((&name, ""));
    // `operator<` opens no bracket that it closes.
    if scopes.contains('<') || (operator.contains('<') && operator.contains('>') && operator != "<=>") {
        return None;
    }
    let whole = demangled(symbol, DemangleOptions::new().no_return_type())?;
    let parameters = whole.strip_prefix(name.trim_end_matches(" const"))?.strip_prefix('(')?;
    let (list, qualifiers) = parameters.rsplit_once(')')?;
    Some(format!("({}){qualifiers}", without_template_arguments(list)))
}

fn without_template_arguments(types: &str) -> String {
    let mut depth = 0_u32;
    let outside = types.chars().filter(|letter| {
        depth += u32::from(*letter == '<');
        let is_outside = depth == 0;
        depth = depth.saturating_sub(u32::from(*letter == '>'));
        is_outside
    });
    let types = String::from_iter(outside.take(MAX_NAME));
    types.replace("__cxx11::", "").replace("basic_string", "string").replace("(anonymous namespace)::", "")
}

/// Drops whatever stands in angle brackets or parentheses, except the type of a Rust `<Type as Trait>`.
pub fn simplified(name: &str) -> String {
    let name = name.replace("(anonymous namespace)::", "");
    let mut short = String::new();
    let mut rest = name.as_str();
    let mut depth = 0_u32;
    while let Some(next) = rest.chars().next() {
        let operator = OPERATORS.into_iter().find(|operator| rest.starts_with(operator));
        let (taken, after) = rest.split_at(operator.map_or(next.len_utf8(), str::len));
        rest = after;
        match taken {
            "<" if short.is_empty() && depth == 0 => {}
            " " if depth == 0 && rest.starts_with("as ") => depth = 1,
            "<" | "(" => depth += 1,
            "[" if rest.starts_with("abi:") => rest = rest.split_once(']').map_or("", |(_, after)| after),
            ">" | ")" => depth = depth.saturating_sub(1),
            _ if depth == 0 => short += taken,
            _ => {}
        }
    }
    short
        .replace(" const", "")
        .replace(" &&", "")
        .replace(" &", "")
        .replace("::::", "::")
        .replace("}::operator()", "}")
        .trim_end_matches([' ', ':'])
        .into()
}

#[cfg(test)]
mod tests {
    use super::{parameters, short};

    #[test]
    fn overloads_have_parameters_and_templates_do_not() {
        for (symbol, expected) in [
            ("_Z7converti.cold", Some("(int)")),
            ("_ZNK3Box3getEv", Some("() const")),
            ("_ZN3BoxltERKS_", Some("(Box const&)")),
            ("_Z4saveRKSt6vectorIiSaIiEEd", Some("(std::vector const&, double)")),
            ("_ZN3BoxIiE3getEv", None),
            ("_Z3maxIiET_S0_", None),
            ("convert", None),
        ] {
            assert_eq!(parameters(symbol).as_deref(), expected, "{symbol}");
        }
    }

    #[test]
    fn names_are_short() {
        for (symbol, name) in [
            ("compress.constprop.0.isra.0", "compress"),
            ("runtime.main", "runtime.main"),
            ("_ZN5Stats6recordERK5Frame.cold", "Stats::record"),
            ("_ZNSt6vectorIiSaIiEE9push_backERKi", "std::vector::push_back"),
            ("_ZN12_GLOBAL__N_14workEv", "work"),
            ("_ZlsIiERSoS0_RK3BoxIT_E", "operator<<"),
            ("_ZN3BoxIiEltERKS0_", "Box::operator<"),
            ("_ZZ4mainENKUlvE_clEv", "main::{lambda#1}"),
            ("_Z4nameB5cxx11v", "name"),
            ("_ZN4demo5parse17h0123456789abcdefE.llvm.42", "demo::parse"),
            (
                "_ZN57_$LT$demo..Lexer$LT$R$GT$$u20$as$u20$core..iter..Iter$GT$4next17h0123456789abcdefE",
                "demo::Lexer::next",
            ),
            ("_ZNSoD2Ev", "std::basic_ostream::~basic_ostream"),
            ("_ZNSo5flushEv", "std::basic_ostream::flush"),
            ("_ZNKR3Box3getEv", "Box::get"),
            ("_ZN3BoxanERKS_", "Box::operator&"),
            ("_Znonsense", "_Znonsense"),
        ] {
            assert_eq!(short(symbol), name);
        }
    }
}
