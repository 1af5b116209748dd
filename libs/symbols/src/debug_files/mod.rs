//! Finds debug information that is kept apart from its program: where gdb would, and anywhere in the user's folders.
//!
//! A file from another build would give false names, so one is used only if its build id or its checksum agrees.

mod complaint;
mod debuginfod;
mod links;
mod root;
mod tree;

use crate::{Binary, runtime};
pub use complaint::{Complaint, Fault};
pub use debuginfod::Debuginfod;
pub use links::DebugLink;
use links::SupplementLink;
pub use root::{Root, RootId};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use tree::Tree;

const SYSTEM: &str = "/usr/lib/debug";

/// Where the user has said to look.
#[derive(Default)]
pub struct DebugFiles {
    folders: Vec<PathBuf>,
    servers: Option<Debuginfod>,
    tree: OnceLock<Tree>,
}

impl DebugFiles {
    pub fn new(folders: Vec<PathBuf>, servers: Option<Debuginfod>) -> Self {
        Self { folders, servers, tree: OnceLock::new() }
    }

    pub fn is_empty(&self) -> bool {
        self.folders.is_empty() && self.servers.is_none()
    }

    fn tree(&self) -> &Tree {
        self.tree.get_or_init(|| Tree::read(&self.folders))
    }
}

/// What is known of a module whose debug files are wanted.
#[derive(Clone, Default)]
pub struct Search {
    pub files: Arc<DebugFiles>,
    /// Of the container that it ran in.
    pub root: Option<Arc<Root>>,
    /// Its path, as the program knew it.
    pub module: PathBuf,
    pub build_id: Option<Vec<u8>>,
    pub link: Option<DebugLink>,
    /// As Rust names it, such as `aarch64`.
    pub processor: String,
}

#[derive(Clone, Default)]
pub struct Found {
    pub file: Option<Arc<Binary>>,
    /// About a file that looked right and was not.
    pub complaint: Option<Complaint>,
}

impl Found {
    /// Keeps the file if it says more than the one found so far.
    fn consider(&mut self, path: &Path, outcome: Result<Binary, Fault>) {
        let worth = |file: &Binary| (file.has_section(".debug_info"), file.has_section(".symtab"));
        match outcome {
            Ok(file) if worth(&file) > self.file.as_deref().map(worth).unwrap_or_default() => {
                self.file = Some(Arc::new(file));
            }
            Ok(_) | Err(Fault::Missing) => {}
            Err(fault) => _ = self.complaint.get_or_insert(Complaint { file: path.into(), fault }),
        }
        if self.has_dwarf() {
            self.complaint = None;
        }
    }

    fn has_dwarf(&self) -> bool {
        self.file.as_ref().is_some_and(|file| file.has_section(".debug_info"))
    }
}

impl Search {
    /// Looks only at paths that can be worked out, which takes no time to speak of.
    pub fn nearby(&self) -> Found {
        let by_id = self.build_id.iter().flat_map(|id| self.build_id_paths(id));
        let mut found = Found::default();
        self.try_paths(by_id.chain(self.linked_paths()), &mut found);
        found
    }

    pub fn everywhere(&self) -> Found {
        let mut found = self.nearby();
        if found.has_dwarf() {
            return found;
        }
        let tree = self.files.tree();
        let by_id = self.build_id.iter().flat_map(|id| tree.with_build_id(id));
        let linked = self.link.iter().flat_map(|link| tree.named(link.name.as_os_str()));
        self.try_paths(by_id.chain(linked).cloned(), &mut found);
        // The servers would have a large file for each library of the system's, whose frames reports hide.
        let is_runtime = runtime::is_library(&self.module.file_name().unwrap_or_default().to_string_lossy());
        if found.file.is_none() && self.build_id.is_some() && !is_runtime {
            self.try_paths(self.namesakes(), &mut found);
        }
        if let Some(id) = self.build_id.as_ref().filter(|_| !found.has_dwarf() && !is_runtime) {
            found.consider(&self.module, self.fetch(id).and_then(|file| self.check(file)));
        }
        found
    }

    /// Files that the user may well take for the right one.
    fn namesakes(&self) -> impl Iterator<Item = PathBuf> {
        let names = ["", "debug", "dbg", "sym"].map(|ending| self.module.with_added_extension(ending));
        names
            .into_iter()
            .flat_map(|name| self.files.tree().named(name.file_name().unwrap_or_default()))
            .cloned()
    }

    fn try_paths(&self, paths: impl Iterator<Item = PathBuf>, found: &mut Found) {
        for path in paths {
            if found.has_dwarf() {
                return;
            }
            found.consider(&path, Binary::open(&path).and_then(|file| self.check(file)));
        }
    }

    fn check(&self, file: Binary) -> Result<Binary, Fault> {
        if file.processor != self.processor {
            return Err(Fault::OtherProcessor);
        }
        let is_same_build = match (&self.build_id, &file.build_id) {
            (Some(wanted), Some(found)) => wanted == found,
            _ => self.link.as_ref().is_some_and(|link| file.checksum() == Some(link.checksum)),
        };
        if is_same_build { Ok(file) } else { Err(Fault::OtherBuild) }
    }

    fn fetch(&self, build_id: &[u8]) -> Result<Binary, Fault> {
        match self.files.servers.as_ref().ok_or(Fault::Missing)?.fetch(build_id) {
            Ok((path, file)) => Binary::new(path, file).ok_or(Fault::NotServed("the file is damaged".into())),
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => Err(Fault::Missing),
            Err(error) => Err(Fault::NotServed(error.to_string())),
        }
    }

    /// A path in the module's container, if it has one, and then on this machine.
    fn in_each_root(&self, path: &Path) -> impl Iterator<Item = PathBuf> + use<> {
        self.root.as_ref().map(|root| root.path_to(path)).into_iter().chain([path.into()])
    }

    fn debug_folders(&self) -> impl Iterator<Item = PathBuf> {
        self.files.folders.iter().cloned().chain(self.in_each_root(SYSTEM.as_ref()))
    }

    fn build_id_paths(&self, id: &[u8]) -> impl Iterator<Item = PathBuf> {
        let (first, rest) = id.split_at(id.len().min(1));
        let name = format!(".build-id/{}/{}.debug", hex::encode(first), hex::encode(rest));
        self.debug_folders().map(move |folder| folder.join(&name))
    }

    fn linked_paths(&self) -> Vec<PathBuf> {
        let Some(link) = &self.link else { return Vec::new() };
        let module = self.module.canonicalize().unwrap_or_else(|_| self.module.clone());
        let folder = module.parent().unwrap_or(Path::new("/"));
        let beside = self.in_each_root(folder).flat_map(|folder| [folder.join(".debug"), folder]);
        let mirrored = self
            .debug_folders()
            .flat_map(|root| [root.join(folder.strip_prefix("/").unwrap_or(folder)), root]);
        let paths = beside.chain(mirrored).map(|folder| folder.join(&link.name));
        paths.filter(|path| *path != module).collect()
    }

    /// Where a file that `debug_file` refers to may be now.
    pub(crate) fn places_of(&self, named: &Path, debug_file: &Path) -> Vec<PathBuf> {
        let real = debug_file.canonicalize().unwrap_or_else(|_| debug_file.into());
        let folder = real.parent().unwrap_or(Path::new("/"));
        let name = named.file_name().unwrap_or_default();
        let mut places = Vec::from_iter(self.in_each_root(&folder.join(named)));
        places.extend([debug_file.with_file_name(name), self.module.with_file_name(name)]);
        places.extend_from_slice(self.files.tree().named(name));
        places
    }

    /// The file that dwz has moved shared entries to.
    pub(crate) fn supplement(&self, debug_file: &Binary) -> Found {
        let Some(link) = SupplementLink::of(debug_file) else { return Found::default() };
        let mut paths = self.places_of(&link.path, &debug_file.path);
        paths.extend(self.build_id_paths(&link.id));
        paths.extend_from_slice(self.files.tree().with_build_id(&link.id));
        let opened = paths.into_iter().map(|path| (Binary::open(&path), path));
        let fetched = std::iter::once_with(|| (self.fetch(&link.id), link.path.clone()));
        let mut complaint = Complaint { file: link.path.clone(), fault: Fault::Missing };
        for (outcome, path) in opened.chain(fetched) {
            match outcome {
                Ok(file) if link.leads_to(&file) => {
                    return Found { file: Some(Arc::new(file)), complaint: None };
                }
                Ok(_) => complaint = Complaint { file: path, fault: Fault::OtherBuild },
                Err(Fault::Missing) => {}
                Err(fault) => complaint = Complaint { file: path, fault },
            }
        }
        Found { file: None, complaint: Some(complaint) }
    }
}
