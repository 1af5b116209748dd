//! Whose code a frame is, by the path of its file.

use crate::text::file_name;
use jtrace_trace::{CodeKind, Location};

/// An installed command's script only imports its package and calls it.
const LONGEST_LAUNCHER: u32 = 40;
const PACKAGE_FOLDERS: [&str; 2] = ["site-packages", "dist-packages"];

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Default, Debug)]
pub enum Origin {
    #[default]
    Native,
    /// Native code that came with the system, with Python or with a package.
    InstalledNative,
    UserPython,
    /// Python that was compiled from a string, as for `-c` or for a data class.
    Generated,
    Package,
    StandardLibrary,
    /// The part of the standard library that carries out `import`.
    Importer,
}

impl Origin {
    pub fn is_python(self) -> bool {
        !matches!(self, Self::Native | Self::InstalledNative)
    }
}

/// `python3.11`, `python3.14t` or `python311.zip`.
fn is_standard_folder(folder: &str) -> bool {
    let version =
        folder.strip_prefix("python3").unwrap_or_default().trim_end_matches(".zip").trim_end_matches('t');
    !version.is_empty() && version.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.')
}

/// What follows the folder of the standard library or of installed packages.
fn installed_part(path: &str) -> Option<(Origin, &str)> {
    let mut found = None;
    let mut parent = "";
    let mut rest = path;
    while let Some((folder, after)) = rest.split_once('/') {
        if PACKAGE_FOLDERS.contains(&folder) {
            found = Some((Origin::Package, after));
        } else if (parent.starts_with("lib") && is_standard_folder(folder)) || folder == "lib-dynload" {
            found = Some((Origin::StandardLibrary, after));
        }
        parent = folder;
        rest = after;
    }
    found
}

pub fn is_in_package(path: &str) -> bool {
    installed_part(path).is_some_and(|(origin, _)| origin == Origin::Package)
}

fn is_launcher(location: &Location) -> bool {
    let path = &location.module;
    let is_command = path.rsplit('/').nth(1) == Some("bin") && !path.ends_with(".py");
    is_command
        && location.frames.iter().all(|frame| frame.function == "<module>" && frame.line <= LONGEST_LAUNCHER)
}

pub fn origin_of(location: &Location) -> Origin {
    let path = location.module.as_str();
    let installed = installed_part(path).map(|(origin, _)| origin);
    if location.kind() != CodeKind::Python {
        let has_lines = location.frames.iter().any(|frame| !frame.file.is_empty());
        let is_in_library_folder = path.split('/').any(|folder| matches!(folder, "lib" | "lib64"));
        let is_installed =
            installed.is_some() || path.starts_with("/usr/lib") || (is_in_library_folder && !has_lines);
        return if is_installed { Origin::InstalledNative } else { Origin::Native };
    }
    match installed {
        Some(origin) => origin,
        None if path.starts_with("<frozen importlib._bootstrap") || path == "<frozen zipimport>" => {
            Origin::Importer
        }
        None if path.starts_with("<frozen ") || is_launcher(location) => Origin::StandardLibrary,
        None if path.starts_with('<') => Origin::Generated,
        None => Origin::UserPython,
    }
}

fn first_part(name: &str) -> &str {
    name.split(['/', '.']).next().unwrap_or(name)
}

/// The top-level package or module that a file belongs to, such as `numpy`.
pub fn home_of(path: &str) -> &str {
    if let Some(frozen) = path.strip_prefix("<frozen ") {
        return first_part(frozen).trim_end_matches('>');
    }
    match installed_part(path) {
        Some((_, rest)) => first_part(rest),
        None => first_part(file_name(path.trim_end_matches("/__init__.py"))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use jtrace_trace::Frame;

    #[test]
    fn a_path_tells_whose_code_it_is() {
        use {CodeKind::*, Origin::*};
        for (kind, path, origin, home) in [
            (Python, "/home/ann/python3.8/cam/__init__.py", UserPython, "cam"),
            (Python, "app.py", UserPython, "app"),
            (Python, "/usr/lib/python3.6/json/decoder.py", StandardLibrary, "json"),
            (Python, "/opt/env/lib/python3.14t/site-packages/numpy/lib/x.py", Package, "numpy"),
            (Python, "/usr/lib/python3/dist-packages/six.py", Package, "six"),
            (Python, "<frozen importlib._bootstrap_external>", Importer, "importlib"),
            (Python, "<frozen os>", StandardLibrary, "os"),
            (Python, "<string>", Generated, "<string>"),
            (Python, "/opt/env/bin/black", StandardLibrary, "black"),
            (
                CodeKind::Native,
                "/usr/lib/python3.11/lib-dynload/_json.cpython-311.so",
                InstalledNative,
                "_json",
            ),
            (
                CodeKind::Native,
                "/usr/lib/aarch64-linux-gnu/libopencv_core.so.4",
                InstalledNative,
                "libopencv_core",
            ),
            (CodeKind::Native, "/home/ann/build/lib.linux-aarch64/fast.so", Origin::Native, "fast"),
        ] {
            let frames = vec![Frame { function: "<module>".into(), ..Frame::default() }];
            let location = Location { module: path.into(), kind: kind.into(), frames, ..Location::default() };
            assert_eq!((origin_of(&location), home_of(path)), (origin, home), "{path}");
        }
    }
}
