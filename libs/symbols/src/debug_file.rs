//! Finds debug information that is kept apart from its program, where gdb would.

use crate::Binary;
use object::Object;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

const SYSTEM: &str = "/usr/lib/debug";

/// The system's directory, after any in `JTRACE_DEBUG_DIR`.
fn directories() -> Vec<PathBuf> {
    let named = std::env::var_os("JTRACE_DEBUG_DIR").unwrap_or_default();
    std::env::split_paths(&named).filter(|path| path.is_dir()).chain([SYSTEM.into()]).collect()
}

fn by_build_id(id: &[u8]) -> impl Iterator<Item = PathBuf> {
    let hex: String = id.iter().map(|byte| format!("{byte:02x}")).collect();
    let name = hex.split_at_checked(2).map(|(first, rest)| format!(".build-id/{first}/{rest}.debug"));
    directories().into_iter().filter_map(move |directory| Some(directory.join(name.as_ref()?)))
}

fn open(path: PathBuf) -> Option<Binary> {
    let file = Binary::open_file(&path).ok()?;
    Binary::new(path, file)
}

pub fn find(binary: &Binary) -> Option<Binary> {
    let link = binary.with_elf(|elf| Some(PathBuf::from(OsStr::from_bytes(elf.gnu_debuglink().ok()??.0))));
    let real = binary.path.canonicalize().unwrap_or_else(|_| binary.path.clone());
    let beside = real.parent().unwrap_or(Path::new("/"));
    let mirrored = directories()
        .into_iter()
        .flat_map(|root| [root.join(beside.strip_prefix("/").unwrap_or(beside)), root]);
    let linked = [beside.into(), beside.join(".debug")]
        .into_iter()
        .chain(mirrored)
        .filter_map(|dir| Some(dir.join(link.as_ref()?)));
    let candidates =
        binary.build_id.iter().flat_map(|id| by_build_id(id)).chain(linked).filter(|path| *path != real);
    // One from another build would give wrong names.
    candidates
        .filter_map(open)
        .find(|debug| debug.build_id == binary.build_id && debug.extent == binary.extent)
}

/// The file that `dwz` moves shared entries to.
pub fn supplement(debug: &Binary) -> Option<Binary> {
    let (path, id) = debug.with_elf(|elf| {
        let (path, id) = elf.gnu_debugaltlink().ok()??;
        Some((debug.path.parent()?.join(OsStr::from_bytes(path)), id.to_vec()))
    })?;
    by_build_id(&id)
        .chain([path])
        .filter_map(open)
        .find(|supplement| supplement.build_id.as_ref() == Some(&id))
}
