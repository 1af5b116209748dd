//! Option values, taken as people type them.

use clap::builder::{PathBufValueParser, PossibleValue, TypedValueParser};
use clap::error::ErrorKind;
use globset::{Glob, GlobBuilder, GlobSet};
use jtrace_collect::{CaptureRange, Pattern};
use jtrace_report::{Format, View};
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::time::Duration;

/// No shell expands `~` in `--output=~/run`, or in a quoted variable.
pub fn with_home(path: &Path) -> PathBuf {
    match (path.strip_prefix("~"), std::env::home_dir()) {
        (Ok(below), Some(home)) => home.join(below),
        _ => path.into(),
    }
}

/// For every option that names a file or a folder.
pub fn path() -> impl TypedValueParser<Value = PathBuf> {
    PathBufValueParser::new().map(|path| with_home(&path))
}

/// `.5` as `0.5`, which the parsers of times and sizes insist on.
fn with_leading_zero(text: &str) -> String {
    let text = text.replace(" .", " 0.");
    if text.starts_with('.') { format!("0{text}") } else { text }
}

/// `5`, `0.5`, `5s`, `.5s`, `500 MS`, `1m 30s`.
pub fn duration(text: &str) -> Result<Duration, String> {
    let text = text.trim().to_lowercase();
    let seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    let time = seconds.or_else(|| humantime::parse_duration(&with_leading_zero(&text)).ok());
    time.filter(|time| time.as_secs() < 1 << 26)
        .ok_or("write a time such as 5, 5s or 500ms, of at most two years".into())
}

/// `500`, `500Hz`, `1 kHz`.
pub fn frequency(text: &str) -> Result<u32, String> {
    let text = text.trim().to_lowercase();
    let number = text.trim_end_matches("hz");
    let (number, factor) = number.strip_suffix('k').map_or((number, 1.0), |thousands| (thousands, 1000.0));
    let hertz = number.trim().parse::<f64>().map_or(0, |number| (number * factor) as u32);
    if !(1..=10_000).contains(&hertz) {
        return Err("write a number of samples a second, from 1 to 10000".into());
    }
    Ok(hertz)
}

/// `500M`, `1.5 GB`, `2GiB`.
pub fn size(text: &str) -> Result<u64, String> {
    let bytes =
        parse_size::parse_size(with_leading_zero(text.trim())).ok().filter(|bytes| *bytes >= 1_000_000);
    bytes.ok_or("write a size such as 500M or 2GB, of at least 1M".into())
}

/// The items of a list that has commas or spaces between them.
fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| c == ',' || c.is_whitespace()).filter(|word| !word.is_empty())
}

/// One or several, as `pidof`, `pgrep` or a pid file gives them.
pub fn pids(text: &str) -> Result<List<u32>, String> {
    let pid = |word: &str| word.parse().ok().filter(|pid| (1..=i32::MAX as u32).contains(pid));
    let pids = words(text).map(pid).collect::<Option<Vec<u32>>>().filter(|pids| !pids.is_empty());
    pids.map(List).ok_or("write a process's number, which `pgrep -a NAME` finds".into())
}

pub fn capture_range(text: &str) -> Result<CaptureRange, String> {
    let (kind, name) = text.trim().split_once([':', '=']).unwrap_or((text.trim(), ""));
    match (kind.trim().to_lowercase().as_str(), name.trim()) {
        ("cuda" | "cudaprofilerapi" | "profiler", "") => Ok(CaptureRange::Profiler),
        ("signal", "") => Ok(CaptureRange::Signal),
        ("nvtx", name) if !name.is_empty() => Ok(CaptureRange::Nvtx(name.into())),
        _ => Err("write cuda, nvtx:NAME or signal".into()),
    }
}

/// The patterns of one argument or variable, a line each.
#[derive(Clone)]
pub struct Patterns(pub Vec<Glob>);

fn each_line<Value>(
    text: &str,
    parse: impl Fn(&str) -> Result<Value, globset::Error>,
) -> Result<Vec<Value>, String> {
    let values =
        text.lines().map(str::trim).filter(|line| !line.is_empty()).map(parse).collect::<Result<_, _>>();
    values.map_err(|error| format!("{}; put \\ before a character that is meant literally", error.kind()))
}

pub fn patterns(text: &str) -> Result<Patterns, String> {
    each_line(text, |line| GlobBuilder::new(line).backslash_escape(true).build()).map(Patterns)
}

pub fn function_patterns(text: &str) -> Result<List<Pattern>, String> {
    each_line(text, Pattern::new).map(List)
}

pub fn glob_set(patterns: &[Patterns]) -> anyhow::Result<GlobSet> {
    Ok(GlobSet::new(patterns.iter().flat_map(|patterns| &patterns.0))?)
}

/// The option once for each of its patterns.
pub fn as_typed(option: &'static str, patterns: &[Patterns]) -> Vec<(&'static str, String)> {
    patterns.iter().flat_map(|patterns| &patterns.0).map(|glob| (option, glob.glob().into())).collect()
}

pub fn deadline(text: &str) -> Result<Duration, String> {
    let time = duration(text)?;
    if time.is_zero() {
        return Err("0 would make every round late; give a time such as 33ms".into());
    }
    Ok(time)
}

pub fn view(focus: &[Patterns], runtime_frames: bool) -> anyhow::Result<View> {
    let focus = glob_set(focus)?;
    Ok(View { runtime_frames, focus: (!focus.is_empty()).then_some(focus), ..View::default() })
}

/// One of some words, in any letter case.
#[derive(Clone)]
pub struct Keyword<Value>(pub Vec<(&'static str, Value)>);

pub fn formats() -> Keyword<Format> {
    Keyword(vec![("table", Format::Table), ("csv", Format::Csv), ("json", Format::Json)])
}

/// Several of them, between commas or spaces.
#[derive(Clone)]
pub struct Keywords<Value>(pub Keyword<Value>);

impl<Value: Clone> Keyword<Value> {
    fn find(
        &self,
        command: &clap::Command,
        argument: Option<&clap::Arg>,
        word: &str,
    ) -> Result<Value, clap::Error> {
        let wanted = word.trim().replace('-', "_");
        if let Some((_, value)) = self.0.iter().find(|(name, _)| name.eq_ignore_ascii_case(&wanted)) {
            return Ok(value.clone());
        }
        let option = argument.and_then(clap::Arg::get_long).unwrap_or_default();
        let names = Vec::from_iter(self.0.iter().map(|(name, _)| *name)).join(", ");
        let message = format!("--{option} cannot be {word:?}; use one of: {names}\n");
        Err(clap::Error::raw(ErrorKind::InvalidValue, message).with_cmd(command))
    }
}

impl<Value: Clone + Send + Sync + 'static> TypedValueParser for Keyword<Value> {
    type Value = Value;

    fn parse_ref(
        &self,
        command: &clap::Command,
        argument: Option<&clap::Arg>,
        text: &OsStr,
    ) -> Result<Value, clap::Error> {
        self.find(command, argument, &text.to_string_lossy())
    }

    fn possible_values(&self) -> Option<Box<dyn Iterator<Item = PossibleValue> + '_>> {
        Some(Box::new(self.0.iter().map(|(name, _)| PossibleValue::new(name))))
    }
}

impl<Value: Clone + Send + Sync + 'static> TypedValueParser for Keywords<Value> {
    type Value = List<Value>;

    fn parse_ref(
        &self,
        command: &clap::Command,
        argument: Option<&clap::Arg>,
        text: &OsStr,
    ) -> Result<List<Value>, clap::Error> {
        let text = text.to_string_lossy();
        words(&text).map(|word| self.0.find(command, argument, word)).collect::<Result<_, _>>().map(List)
    }

    fn possible_values(&self) -> Option<Box<dyn Iterator<Item = PossibleValue> + '_>> {
        self.0.possible_values()
    }
}

/// The values of one argument. clap would take a plain `Vec` for an option that is given several times.
#[derive(Clone)]
pub struct List<Value>(pub Vec<Value>);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_and_rates_are_taken_as_typed() {
        for typed in ["1.5", "1.5s", " 1500 MS ", "1s 500ms", "1s .5s"] {
            assert_eq!(duration(typed), Ok(Duration::from_millis(1500)), "{typed}");
        }
        assert_eq!([".5", ".5s", " .5 S"].map(duration), [const { Ok(Duration::from_millis(500)) }; 3]);
        assert_eq!(size(".5G"), Ok(500_000_000));
        assert!(
            ["-1", ".", ".s", "1,5s", "soon", "inf", "1e30", ""].map(duration).iter().all(Result::is_err)
        );
        assert_eq!(["1000", "1000Hz", "1 kHz"].map(frequency), [Ok(1000), Ok(1000), Ok(1000)]);
        assert!(["0", "fast", "1e9"].map(frequency).iter().all(Result::is_err));
    }
}
