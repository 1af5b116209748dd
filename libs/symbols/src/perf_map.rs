//! The lines of `/tmp/perf-PID.map`, in which Node, Java, Python and others name the code that they generate.

use jtrace_trace::{Declaration, Frame};
use std::ops::Range;

const MAX_NAME: usize = 1024;
/// What V8 puts before a function of a script.
const SCRIPT_TAGS: [&str; 6] =
    ["JS:", "LazyCompile:", "Function:", "InterpretedFunction:", "Script:", "Eval:"];
/// V8's own code, and then the JVM's.
const ENGINE_PREFIXES: [&str; 10] = [
    "Builtin:",
    "BytecodeHandler:",
    "Stub:",
    "Handler:",
    "StubRoutines",
    "I2C/C2I adapters",
    "vtable chunks",
    "MethodHandles adapters",
    "InlineCacheBuffer",
    "SafepointBlob",
];

/// `START SIZE NAME`, with both numbers in hexadecimal.
pub fn parse_line(line: &str) -> Option<(Range<u64>, &str)> {
    let number = |text: &str| u64::from_str_radix(text.trim_start_matches("0x"), 16).ok();
    let (start, rest) = line.trim().split_once(char::is_whitespace)?;
    let (size, name) = rest.trim_start().split_once(char::is_whitespace)?;
    let start = number(start)?;
    let name = name.trim_start();
    Some((start..start.checked_add(number(size)?)?, &name[..name.floor_char_boundary(MAX_NAME)]))
}

/// All compiled forms of a function get the same name.
pub fn frame(name: &str) -> Frame {
    let plain = || Frame {
        function: if name == "Interpreter" { "(Java interpreter)" } else { name }.into(),
        runtime: ENGINE_PREFIXES.iter().any(|prefix| name.starts_with(prefix)),
        ..Frame::default()
    };
    of_script(name).or_else(|| of_python(name)).or_else(|| of_java(name)).unwrap_or_else(plain)
}

/// `JS:*fib /app/main.js:3:13`, where the mark before the name tells the compiler.
fn of_script(name: &str) -> Option<Frame> {
    let rest = SCRIPT_TAGS
        .iter()
        .find_map(|tag| name.strip_prefix(tag))?
        .trim_start_matches(['*', '~', '^', '+', '\'']);
    let path_start =
        [" /", " file:", " node:"].iter().filter_map(|start| rest.find(start)).min().or(rest.rfind(' '))?;
    let function = &rest[..path_start];
    let place = &rest[path_start + 1..];
    let (place, column) = without_number(place);
    let (file, line) = without_number(place);
    // A single number is the line.
    let (line, column) = if line == 0 { (column, 0) } else { (line, column) };
    let file = file.trim_start_matches("file://");
    Some(Frame {
        function: if function.is_empty() { "(anonymous)" } else { function }.into(),
        file: file.into(),
        line,
        runtime: file.starts_with("node:"),
        declaration: Declaration { column, ..Declaration::in_file(file, line) },
    })
}

/// Splits `:12` off the end.
fn without_number(text: &str) -> (&str, u32) {
    text.rsplit_once(':').and_then(|(rest, number)| Some((rest, number.parse().ok()?))).unwrap_or((text, 0))
}

/// `py::Detector.run:/app/main.py`.
fn of_python(name: &str) -> Option<Frame> {
    let (function, file) = name.strip_prefix("py::")?.split_once(':')?;
    Some(Frame {
        function: function.into(),
        file: file.into(),
        declaration: Declaration::in_file(file, 0),
        ..Frame::default()
    })
}

/// `long app.Main.fib(int)`.
fn of_java(name: &str) -> Option<Frame> {
    let (head, parameters) = name.split_at(name.find('(').filter(|_| name.ends_with(')'))?);
    let (_, function) =
        head.split_once(' ').filter(|(_, function)| function.contains('.') && !function.contains(' '))?;
    let declaration = Declaration { parameters: parameters.into(), ..Declaration::default() };
    Some(Frame { function: function.into(), declaration, ..Frame::default() })
}

#[cfg(test)]
mod tests {
    use super::{frame, parse_line};

    #[test]
    fn each_runtimes_lines_give_a_plain_name() {
        for (line, function, file, number) in [
            ("1000 20 JS:*fib /my app/main.js:3:13", "fib", "/my app/main.js", 3),
            ("1000 20 LazyCompile:~get size file:///a.mjs:7\r", "get size", "/a.mjs", 7),
            ("1000 20 JS:^ /a.js:9:1", "(anonymous)", "/a.js", 9),
            ("0x0000000000001000 0x20 long app.Main.fib(int, int)", "app.Main.fib", "", 0),
            ("1000  20\tpy::Detector.run:/a.py", "Detector.run", "/a.py", 0),
            ("1000 20 StubRoutines (1)", "StubRoutines (1)", "", 0),
        ] {
            let (addresses, name) = parse_line(line).unwrap();
            let frame = frame(name);
            assert_eq!(
                (addresses, &*frame.function, &*frame.file, frame.line),
                (0x1000..0x1020, function, file, number)
            );
        }
        assert_eq!(["", "1000 20", "x 20 f", "ffffffffffffffff 20 f"].map(parse_line), [const { None }; 4]);
    }
}
