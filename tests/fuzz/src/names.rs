//! The bytes are a symbol, and a line of a perf map.

use jtrace_symbols::{demangle, perf_map};

pub fn read(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    demangle::simplified(&demangle::full(&text));
    demangle::short(&text);
    demangle::parameters(&text);
    perf_map::frame(perf_map::parse_line(&text).map_or(&text, |(_, name)| name));
}
