//! The bytes are a symbol, and a line of a perf map.

use jtrace_symbols::{demangle, perf_map};

/// The demangling library's time on a malformed symbol doubles with each template, and each begins with an `I`.
const MOST_TEMPLATES: usize = 10;

pub fn read(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    demangle::simplified(&text);
    if text.matches('I').count() <= MOST_TEMPLATES {
        demangle::full(&text);
        demangle::short(&text);
        demangle::parameters(&text);
    }
    perf_map::frame(perf_map::parse_line(&text).map_or(&text, |(_, name)| name));
}
