//! Finds the frame whose own time a stack is, and the import that it is a part of.

use super::origin::is_in_package;
use super::{Origin, home_of};
use crate::stacks::{Name, Place};

/// Stands for all that an `import` statement does in libraries, so that this is no time of the function that has it.
pub const IMPORTS: Name = Name { function: "(imports)", module: "importlib" };

#[derive(Clone, Copy)]
pub struct Import<'run> {
    /// `None` for the interpreter's own imports.
    pub statement: Option<Place<'run>>,
    /// `None` while the module is being found, read or compiled.
    pub module: Option<&'run str>,
}

pub struct Charge<'run> {
    /// How many places there are up to and including the one that is charged.
    pub own_depth: usize,
    /// The library that it was calling.
    pub library: Option<&'run str>,
    pub import: Option<Import<'run>>,
}

/// The user's innermost frame. A program that is itself installed, or given with `-c`, has only that package as its own.
fn owner(places: &[Place]) -> Option<usize> {
    let first_python = places.iter().position(|place| place.origin.is_python())?;
    let innermost = |is_own: &dyn Fn(&Place) -> bool| {
        places.iter().rposition(is_own).filter(|index| *index >= first_python)
    };
    let is_users = |place: &Place| {
        place.origin == Origin::UserPython
            || (place.origin == Origin::Native && !place.name.module.is_empty())
    };
    innermost(&is_users)
        .or_else(|| {
            let program = places[first_python..].iter().find(|place| may_be_the_program(place))?;
            let package = home_of(program.path);
            innermost(&|place| may_be_the_program(place) && home_of(place.path) == package)
        })
        .or_else(|| innermost(&|place| place.origin.is_python()))
}

fn may_be_the_program(place: &Place) -> bool {
    match place.origin {
        Origin::Generated | Origin::Package => true,
        // A package may be compiled, as by mypyc or Cython.
        Origin::InstalledNative => is_in_package(place.path),
        Origin::Native | Origin::UserPython | Origin::StandardLibrary | Origin::Importer => false,
    }
}

fn is_importer(place: &Place) -> bool {
    place.origin == Origin::Importer
}

/// `start` is where a run of the importer's frames begins.
fn import_at<'run>(places: &[Place<'run>], start: usize) -> Import<'run> {
    let imported = places[start..].iter().find(|place| !is_importer(place));
    let is_its_code =
        |place: &&Place| !place.origin.is_python() || place.name.function.starts_with("<module>");
    let mut callers = places[..start].iter().rev();
    // A package may import a part of itself only when the user's line first asks for it.
    let statement = callers.clone().find(|place| place.origin == Origin::UserPython);
    Import {
        statement: statement.or_else(|| callers.find(|place| place.origin.is_python())).copied(),
        module: imported.filter(is_its_code).map(|place| home_of(place.path)),
    }
}

/// `places` are outermost first. It drops the importer's frames from them, and marks an import of a library by one frame.
/// `None` if there is no Python frame.
pub fn charge<'run>(places: &mut Vec<Place<'run>>) -> Option<Charge<'run>> {
    let owner = owner(places)?;
    let has_users_code = matches!(places[owner].origin, Origin::UserPython | Origin::Native);
    let own_end = if has_users_code { owner } else { 0 };
    let is_start =
        |index: &usize| is_importer(&places[*index]) && (*index == 0 || !is_importer(&places[index - 1]));
    let of_library = (own_end..places.len()).find(is_start);
    let import = of_library.or_else(|| (0..own_end).rfind(is_start)).map(|start| import_at(places, start));
    if let Some(start) = of_library {
        let statement = import.and_then(|import| import.statement).unwrap_or_default();
        places[start] = Place { name: IMPORTS, origin: Origin::StandardLibrary, ..statement };
    }
    let charged = of_library.unwrap_or(owner);
    let own_depth = places[..=charged].iter().filter(|place| !is_importer(place)).count();
    places.retain(|place| !is_importer(place));
    let library = places.get(own_depth).map(|callee| home_of(callee.path)).filter(|home| !home.is_empty());
    Some(Charge { own_depth, library, import })
}

#[cfg(test)]
mod tests {
    use super::*;
    use Origin::*;

    /// Each frame is a file and its origin. Gives the charged function, its library and the imported module.
    fn charged(frames: &[(&'static str, Origin)]) -> [&'static str; 3] {
        let place = |&(path, origin)| Place {
            name: Name { function: "<module>", module: path },
            path,
            origin,
            ..Place::default()
        };
        let mut places = Vec::from_iter(frames.iter().map(place));
        let Charge { own_depth, library, import } = charge(&mut places).unwrap();
        assert!(!places.iter().any(is_importer));
        [
            places[own_depth - 1].name.module,
            library.unwrap_or(""),
            import.and_then(|import| import.module).unwrap_or(""),
        ]
    }

    #[test]
    fn time_goes_to_the_users_innermost_frame_or_to_its_import() {
        let [app, cam] = ["app.py", "cam.py"].map(|path| (path, UserPython));
        let [numpy, black] =
            ["site-packages/numpy/x.py", "site-packages/black/y.py"].map(|path| (path, Package));
        let importer = ("", Importer);
        let json = ("json.py", StandardLibrary);
        let blas = ("blas.so", InstalledNative);
        assert_eq!(charged(&[app, numpy, blas]), ["app.py", "numpy", ""]);
        assert_eq!(charged(&[app, numpy, cam, ("fast.so", Native), blas]), ["fast.so", "blas", ""]);
        assert_eq!(
            charged(&[("embedder", Native), json, black, numpy, black, numpy]),
            [black.0, "numpy", ""]
        );
        assert_eq!(
            charged(&[app, importer, importer, cam, importer, numpy, importer, json]),
            ["importlib", "numpy", "numpy"]
        );
        let compiled = ("site-packages/mypy/check.so", InstalledNative);
        assert_eq!(charged(&[json, compiled, numpy, compiled, json]), [compiled.0, "json", ""]);
        assert_eq!(charged(&[app, importer, cam, json]), ["cam.py", "json", "cam"]);
        assert_eq!(charged(&[importer, importer, json]), ["importlib", "json", "json"]);
    }
}
