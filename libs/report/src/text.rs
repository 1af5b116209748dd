//! Numbers and users' text, as people read them.

/// `1234567` as `1,234,567`.
pub fn grouped(number: u64) -> String {
    match number / 1000 {
        0 => number.to_string(),
        thousands => format!("{},{:03}", grouped(thousands), number % 1000),
    }
}

/// `1 call`, `2,000 calls`.
pub fn counted(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", grouped(number), if number == 1 { "" } else { "s" })
}

/// With three significant digits and a unit.
pub fn duration(ns: u64) -> String {
    with_unit(ns, &[99.95, 9.995])
}

/// With two significant digits, for an estimate.
pub fn rough_duration(ns: u64) -> String {
    let step = 10_u64.pow(ns.max(10).ilog10() - 1);
    with_unit(ns.saturating_add(step / 2) / step * step, &[9.95])
}

/// The number gets a decimal for each of the `limits` that it is under.
fn with_unit(ns: u64, limits: &[f64]) -> String {
    let units = [(1e9, "s"), (1e6, "ms"), (1e3, "us")];
    let Some((size, unit)) = units.into_iter().find(|(size, _)| ns as f64 >= size * 0.9995) else {
        return format!("{ns} ns");
    };
    let value = ns as f64 / size;
    format!("{value:.*} {unit}", limits.iter().filter(|limit| value < **limit).count())
}

/// The program's name without its folder. `None` for an empty command.
pub fn program_name(command: &[String]) -> Option<&str> {
    command.first().map(|path| file_name(path))
}

/// In thousands, with a decimal below ten.
pub fn size(bytes: u64) -> String {
    let units = [(1e12, "TB"), (1e9, "GB"), (1e6, "MB"), (1e3, "kB")];
    let Some((unit_bytes, unit)) =
        units.into_iter().find(|(unit_bytes, _)| bytes as f64 >= unit_bytes * 0.9995)
    else {
        return format!("{bytes} B");
    };
    let value = bytes as f64 / unit_bytes;
    format!("{value:.*} {unit}", usize::from(value < 9.95))
}

/// By the second, or for slow growth by the minute or hour.
pub fn growth_rate(bytes_per_s: f64) -> String {
    let spans = [(1.0, "a second"), (60.0, "a minute")];
    let (seconds, span) =
        spans.into_iter().find(|(seconds, _)| bytes_per_s * seconds >= 1e6).unwrap_or((3600.0, "an hour"));
    format!("{} {span}", size((bytes_per_s * seconds) as u64))
}

pub fn percent(part: u64, whole: u64) -> f64 {
    100.0 * part as f64 / whole.max(1) as f64
}

/// As it would be typed into a shell.
pub fn command_line(arguments: &[String]) -> String {
    let is_plain = |word: &str| {
        !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || "-_=+./:,@%".contains(c))
    };
    let quoted =
        |word| if is_plain(word) { word.into() } else { shlex::try_quote(word).unwrap_or(word.into()) };
    arguments.iter().map(String::as_str).map(quoted).collect::<Vec<_>>().join(" ")
}

pub fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// Escapes whatever a terminal would obey instead of showing.
pub fn printable(text: &str) -> String {
    if text.bytes().all(|byte| matches!(byte, b' '..=b'~')) {
        return text.into();
    }
    let is_obeyed =
        |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    text.chars().map(|c| if is_obeyed(c) { c.escape_default().to_string() } else { c.into() }).collect()
}

/// Cuts the middle out of a text that is longer than `limit` characters.
pub fn shortened(text: &str, limit: usize) -> String {
    let length = text.chars().count();
    if length <= limit {
        return text.into();
    }
    let half = limit.saturating_sub(3) / 2;
    text.chars().take(half).chain("...".chars()).chain(text.chars().skip(length - half)).collect()
}

/// Breaks a text into lines of at most `width` columns. `first` starts the first line, and `later` the others.
pub fn wrapped(text: &str, width: usize, first: &str, later: &str) -> Vec<String> {
    let options = textwrap::Options::new(width).initial_indent(first).subsequent_indent(later);
    let options = options.word_splitter(textwrap::WordSplitter::NoHyphenation);
    textwrap::wrap(&printable(text), options).into_iter().map(String::from).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_keep_three_digits_across_units() {
        let shown = [0, 999, 1000, 9_996, 999_400, 999_600, 1_490_000_000, 1_234_000_000_000].map(duration);
        assert_eq!(shown, ["0 ns", "999 ns", "1.00 us", "10.0 us", "999 us", "1.00 ms", "1.49 s", "1234 s"]);
    }

    #[test]
    fn estimates_keep_two_digits() {
        let shown = [7, 1_249, 12_600_000, 347_000_000, 996_000_000].map(rough_duration);
        assert_eq!(shown, ["7 ns", "1.2 us", "13 ms", "350 ms", "1.0 s"]);
    }

    #[test]
    fn sizes_and_rates_are_in_the_unit_that_fits() {
        assert_eq!(
            [0, 999, 999_600, 40_100_000, 1_260_000_000].map(size),
            ["0 B", "999 B", "1.0 MB", "40 MB", "1.3 GB"]
        );
        assert_eq!(
            [2e6, 5e4, 100.0].map(growth_rate),
            ["2.0 MB a second", "3.0 MB a minute", "360 kB an hour"]
        );
    }

    #[test]
    fn escape_codes_are_shown_and_not_obeyed() {
        assert_eq!(printable("é\x1b[2J\n\u{202e}"), "é\\u{1b}[2J\\n\\u{202e}");
    }
}
