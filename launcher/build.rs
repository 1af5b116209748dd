//! Builds libjtrace.so for the launcher to embed. Stable Cargo cannot depend on another package's artifact.

use std::hash::{DefaultHasher, Hasher};
use std::{env, error::Error, fs, path::PathBuf, process::Command};

fn main() -> Result<(), Box<dyn Error>> {
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let target = env::var("TARGET")?;
    let mut cargo = Command::new(env::var("CARGO")?);
    cargo.args(["build", "--locked", "--package=jtrace-inject", "--profile=embedded", "--target", &target]);
    cargo.arg("--target-dir").arg(out.join("target"));
    // Flags meant for the launcher, such as coverage or clippy, would break a library with no runtime.
    for name in ["RUSTFLAGS", "CARGO_ENCODED_RUSTFLAGS", "RUSTC_WORKSPACE_WRAPPER"] {
        cargo.env_remove(name);
    }
    if let Ok(linker) = env::var("RUSTC_LINKER") {
        cargo.env(format!("CARGO_TARGET_{}_LINKER", target.to_uppercase().replace('-', "_")), linker);
    }
    if !cargo.status()?.success() {
        return Err("cannot build libjtrace.so".into());
    }
    let library = out.join("target").join(target).join("embedded/libjtrace.so");
    let mut hasher = DefaultHasher::new();
    hasher.write(&fs::read(&library)?);
    println!("cargo::rustc-env=JTRACE_LIBRARY={}", library.display());
    println!("cargo::rustc-env=JTRACE_LIBRARY_HASH={:016x}", hasher.finish());
    for input in ["inject", "shim", "libs/protocol/src", "libs/python/src", "libs/table/src", "Cargo.toml"] {
        println!("cargo::rerun-if-changed=../{input}");
    }
    Ok(())
}
