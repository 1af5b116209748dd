//! Finds and reads the source files that debug information names.

use crate::view::View;
use rustc_hash::{FxHashMap, FxHashSet};
use std::cmp::Reverse;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

const MOST_BYTES: u64 = 64 << 20;

pub struct SourceFile {
    pub path: PathBuf,
    pub lines: Vec<String>,
    pub modified_unix_s: u64,
}

pub enum NotRead {
    NotFound,
    /// Two files under `--source-dir` fit equally well.
    Ambiguous(PathBuf, PathBuf),
}

pub struct SourceFiles {
    /// The files under `--source-dir` that have a wanted name.
    by_name: FxHashMap<OsString, Vec<PathBuf>>,
    may_look_elsewhere: bool,
}

impl SourceFiles {
    pub fn new<'path>(wanted: impl Iterator<Item = &'path str>, view: &View) -> Self {
        let names = FxHashSet::from_iter(wanted.filter_map(|path| Path::new(path).file_name()));
        let mut by_name = FxHashMap::<OsString, Vec<PathBuf>>::default();
        let entries =
            view.source_folders.iter().flat_map(|folder| walkdir::WalkDir::new(folder).sort_by_file_name());
        for entry in
            entries.flatten().filter(|entry| names.contains(entry.file_name()) && entry.path().is_file())
        {
            by_name.entry(entry.file_name().into()).or_default().push(entry.into_path());
        }
        Self { by_name, may_look_elsewhere: !view.is_for_export }
    }

    pub fn read(&self, recorded: &str) -> Result<SourceFile, NotRead> {
        let path = self.find(Path::new(recorded))?;
        let status = path.metadata().or(Err(NotRead::NotFound))?;
        if !status.is_file() || status.len() > MOST_BYTES {
            return Err(NotRead::NotFound);
        }
        let modified = status.modified().or(Err(NotRead::NotFound))?;
        let bytes = std::fs::read(&path).or(Err(NotRead::NotFound))?;
        let lines = String::from_utf8_lossy(&bytes)
            .trim_start_matches('\u{feff}')
            .lines()
            .map(String::from)
            .collect();
        Ok(SourceFile {
            path,
            lines,
            modified_unix_s: modified.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs(),
        })
    }

    /// The file whose path ends most like the recorded one, and of those the least deep.
    fn find(&self, recorded: &Path) -> Result<PathBuf, NotRead> {
        let rank = |path: &Path| {
            let shared =
                path.iter().rev().zip(recorded.iter().rev()).take_while(|(ours, theirs)| ours == theirs);
            (Reverse(shared.count()), path.iter().count())
        };
        let mut found = Vec::from_iter(
            recorded.file_name().and_then(|name| self.by_name.get(name)).into_iter().flatten(),
        );
        found.sort_by_key(|path| rank(path));
        match found[..] {
            [first, second, ..]
                if rank(first) == rank(second) && std::fs::read(first).ok() != std::fs::read(second).ok() =>
            {
                Err(NotRead::Ambiguous(first.clone(), second.clone()))
            }
            [first, ..] => Ok(first.clone()),
            [] if self.may_look_elsewhere => Ok(recorded.into()),
            [] => Err(NotRead::NotFound),
        }
    }
}
