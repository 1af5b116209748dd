//! The options that say where symbols and sources are.

use crate::values;
use anyhow::{Context, ensure};
use clap::builder::BoolishValueParser;
use clap::{Args, ValueHint};
use jtrace_symbols::debug_files::{DebugFiles, Debuginfod};
use std::path::{Path, PathBuf};
use std::sync::Arc;

const FOLDERS_VARIABLE: &str = "JTRACE_DEBUG_DIR";

#[derive(Args)]
pub struct SymbolOptions {
    /// Also look for symbols in this tree of unstripped or debug files, matched by build id [env: JTRACE_DEBUG_DIR]
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath, value_parser = values::path())]
    debug_dir: Vec<PathBuf>,
    /// Also ask the servers in DEBUGINFOD_URLS for symbols
    #[arg(long, value_parser = BoolishValueParser::new())]
    debuginfod: bool,
}

/// A list has colons between its folders.
fn split(list: &Path) -> Vec<PathBuf> {
    if list.exists() {
        return vec![list.into()];
    }
    std::env::split_paths(list)
        .filter(|path| !path.as_os_str().is_empty())
        .map(|path| values::with_home(&path))
        .collect()
}

/// The folders of an option, each of which must exist.
pub fn folders(option: &str, lists: &[PathBuf]) -> anyhow::Result<Vec<PathBuf>> {
    let check = |path: PathBuf| {
        let opened = if path.is_file() { Ok(()) } else { path.read_dir().map(drop) };
        opened.with_context(|| format!("cannot use {option} {}", path.display())).map(|()| path)
    };
    lists.iter().flat_map(|list| split(list)).map(check).collect()
}

impl SymbolOptions {
    pub fn debug_files(&self) -> anyhow::Result<Arc<DebugFiles>> {
        let mut all = folders("--debug-dir", &self.debug_dir)?;
        // One variable may serve several machines, so its folders need not all exist.
        all.extend(std::env::var_os(FOLDERS_VARIABLE).iter().flat_map(|list| split(list.as_ref())));
        let servers = self.debuginfod.then(servers).transpose()?;
        Ok(Arc::new(DebugFiles::new(all, servers)))
    }

    /// For a command that has no such options.
    pub fn none() -> Self {
        Self { debug_dir: Vec::new(), debuginfod: false }
    }
}

fn servers() -> anyhow::Result<Debuginfod> {
    ensure!(
        std::env::var_os("DEBUGINFOD_URLS").is_some_and(|urls| !urls.is_empty()),
        "--debuginfod needs a server; set DEBUGINFOD_URLS to your distribution's"
    );
    Debuginfod::load().context("--debuginfod needs elfutils' client; install libdebuginfod1, or your distribution's debuginfod client")
}
