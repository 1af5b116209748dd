//! Links the library with glibc's symbol versions and without glibc itself.

use std::collections::BTreeSet;
use std::os::unix::fs::PermissionsExt;
use std::{env, error::Error, fs, path::PathBuf, process::Command};

/// rustc always passes a version script of its own, which hides the assembly stubs and which GNU ld will
/// not combine with named versions. This stand-in for the linker drops it.
const LINKER_SHIM: &str = r#"#!/bin/sh
for argument do
    shift
    case $argument in
    --version-script=*/list) ;;
    *) set -- "$@" "$argument" ;;
    esac
done
exec "$(cat "$0.path")" "$@"
"#;

fn main() -> Result<(), Box<dyn Error>> {
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let driver = env::var("RUSTC_LINKER").unwrap_or_else(|_| "cc".into());
    let real_linker = Command::new(&driver).arg("-print-prog-name=ld.bfd").output();
    let real_linker = real_linker.map_err(|error| format!("cannot run {driver}; install gcc: {error}"))?;
    fs::write(out.join("ld.bfd.path"), real_linker.stdout)?;
    fs::write(out.join("ld.bfd"), LINKER_SHIM)?;
    fs::set_permissions(out.join("ld.bfd"), fs::Permissions::from_mode(0o755))?;

    // The dynamic linker lets an unversioned reference bind to the first version, so the oldest is first.
    let processor = env::var("CARGO_CFG_TARGET_ARCH")?;
    let numbers = |version: &str| version.split('.').filter_map(|part| part.parse().ok()).collect();
    let versions: BTreeSet<(Vec<u32>, &str)> = jtrace_table::exports(&processor)
        .filter_map(|export| export.version)
        .map(|version| (numbers(version), version))
        .collect();
    let mut script: String = versions.iter().map(|(_, version)| format!("GLIBC_{version} {{}};\n")).collect();
    script += "JTRACE_PRIVATE { local: _ZN*; _R*; rust_*; __rust*; anon.*; DW.ref.*; jtrace_versioned_*; jtrace_host; _end; };\n";
    fs::write(out.join("versions.map"), script)?;

    let out = out.display();
    for argument in [
        &format!("-B{out}"),
        "-fuse-ld=bfd",
        &format!("-Wl,--version-script={out}/versions.map"),
        // The start files would call our `__gmon_start__` and import from glibc.
        "-nostartfiles",
        // Start before any constructor reads the environment, and keep the stubs mapped for good.
        "-Wl,-z,initfirst,-z,nodelete",
        // Each page that a process touches costs it a fault. This puts `.bss.large` and `.text.thunks` last, and so
        // keeps what every process uses together.
        "-Wl,--sort-section=name",
        // Calls inside the library go straight to its own definitions, even with two copies loaded.
        "-Wl,-Bsymbolic",
        // Before glibc 2.34 our pthread stubs need something behind them, even in a program without threads.
        "-Wl,--no-as-needed,-l:libpthread.so.0",
    ] {
        println!("cargo::rustc-cdylib-link-arg={argument}");
    }
    println!("cargo::rerun-if-changed=build.rs");
    Ok(())
}
