//! Every file under the folders that the user named, by build id and by name.

use crate::Binary;
use rustc_hash::FxHashMap;
use std::ffi::{OsStr, OsString};
use std::path::PathBuf;

#[derive(Default)]
pub struct Tree {
    by_build_id: FxHashMap<Vec<u8>, Vec<PathBuf>>,
    by_name: FxHashMap<OsString, Vec<PathBuf>>,
}

impl Tree {
    /// Links to folders are not followed: those in a copy of a board's image lead out of it.
    pub fn read(folders: &[PathBuf]) -> Self {
        let mut tree = Self::default();
        let entries = folders.iter().flat_map(|folder| walkdir::WalkDir::new(folder).sort_by_file_name());
        for entry in entries.flatten().filter(|entry| entry.path().is_file()) {
            if let Some(id) = Binary::open(entry.path()).ok().and_then(|binary| binary.build_id) {
                tree.by_build_id.entry(id).or_default().push(entry.path().into());
            }
            tree.by_name.entry(entry.file_name().into()).or_default().push(entry.into_path());
        }
        tree
    }

    pub fn with_build_id(&self, id: &[u8]) -> &[PathBuf] {
        self.by_build_id.get(id).map_or(&[], Vec::as_slice)
    }

    pub fn named(&self, name: &OsStr) -> &[PathBuf] {
        self.by_name.get(name).map_or(&[], Vec::as_slice)
    }
}
