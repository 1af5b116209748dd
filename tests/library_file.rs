//! libjtrace.so itself: what it imports and exports, and where it is put.

use crate::support::*;
use object::{Object, ObjectSymbol};
use std::collections::BTreeSet;

fn library(sandbox: &Sandbox) -> Vec<u8> {
    std::fs::read(sandbox.jtrace(&["lib"]).success().stdout.trim()).unwrap()
}

#[test]
fn the_library_calls_nothing_through_the_dynamic_linker_and_cannot_panic() {
    let bytes = library(&Sandbox::new());
    let file = object::File::parse(&bytes[..]).unwrap();
    let imports =
        file.dynamic_symbols().filter(|symbol| symbol.is_undefined()).map(|symbol| symbol.name().unwrap());
    // The linker adds whichever other names the glibc at hand has for `environ`.
    assert_eq!(
        imports.filter(|name| !["_environ", "__environ"].contains(name)).collect::<BTreeSet<_>>(),
        ["__errno_location", "_dl_debug_addr", "_r_debug", "environ"].into()
    );
    let panics: Vec<_> = file
        .symbols()
        .filter_map(|symbol| symbol.name().ok())
        .filter(|name| name.contains("panic"))
        .collect();
    assert!(file.symbols().count() > 100 && panics.is_empty(), "{panics:?}");
}

#[test]
fn the_library_exports_the_table_and_little_else() {
    let bytes = library(&Sandbox::new());
    let file = object::File::parse(&bytes[..]).unwrap();
    let exported =
        file.dynamic_symbols().filter(|symbol| symbol.section_index().is_some() && symbol.is_global());
    let table = jtrace_table::exports(std::env::consts::ARCH).map(|export| export.symbol);
    let others = [
        "InitializeInjection",
        "InitializeInjectionNvtx2",
        "InitializeInjectionNvtxExtension",
        "__asan_default_options",
        "__gmon_start__",
        "jtrace_preloaded",
    ];
    assert_eq!(
        exported.map(|symbol| symbol.name().unwrap()).collect::<BTreeSet<_>>(),
        table.chain(others).collect()
    );
}

#[test]
fn a_changed_library_is_replaced_and_a_shared_folder_is_not_used() {
    let sandbox = Sandbox::new();
    let whole = library(&sandbox);
    sandbox.shell("echo junk >$(jtrace lib)").success();
    assert_eq!(library(&sandbox), whole);
    let elsewhere =
        sandbox.shell("chmod 777 .cache/jtrace; mkdir other; TMPDIR=$PWD/other jtrace lib").success();
    assert!(elsewhere.stdout.contains("/other/"), "{elsewhere:?}");
}
