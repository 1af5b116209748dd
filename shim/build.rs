//! Turns the table into one assembly export and one `Entry` for each symbol version.

use jtrace_table::{FUNCTIONS, Hook, Launch, symbols};
use std::{env, error::Error, fmt::Write, fs, path::PathBuf};

fn stub(hook: Hook) -> &'static str {
    match hook {
        Hook::Variadic(..) | Hook::Launch(Launch::Execl | Launch::Execlp | Launch::Execle, _) => "variadic",
        Hook::MutexLock => "lock",
        Hook::MutexUnlock => "unlock",
        Hook::ReadLock => "read_lock",
        Hook::WriteLock => "write_lock",
        Hook::RwlockUnlock => "rwlock_unlock",
        Hook::Buffered { .. } => "either",
        Hook::Vfork => "vfork",
        Hook::Dlopen
        | Hook::Dlsym
        | Hook::Dlclose
        | Hook::LongJump
        | Hook::Cupti
        | Hook::Exit
        | Hook::QuickExit => "jump",
        _ => "call",
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let (mut assembly, mut entries) = (String::new(), String::new());
    let mut count = 0;
    for export in symbols(&env::var("CARGO_CFG_TARGET_ARCH")?) {
        let (symbol, stub) = (export.symbol, stub(FUNCTIONS[export.function].hook));
        match export.version {
            _ if !FUNCTIONS[export.function].hook.is_exported() => {}
            None => writeln!(assembly, "jtrace_export {symbol}, {count}, {stub}")?,
            Some(version) => {
                writeln!(assembly, "jtrace_export jtrace_versioned_{count}, {count}, {stub}")?;
                writeln!(assembly, ".symver jtrace_versioned_{count}, {symbol}@GLIBC_{version}")?;
            }
        }
        let (function, target, version) = (export.function, export.target(), export.version.unwrap_or(""));
        writeln!(entries, "Entry::new({function}, c\"{target}@{version}\"),")?;
        count += 1;
    }
    let out = PathBuf::from(env::var("OUT_DIR")?);
    fs::write(out.join("exports.s"), assembly)?;
    fs::write(
        out.join("entries.rs"),
        format!("pub(crate) static ENTRIES: [Entry; {count}] = [\n{entries}];"),
    )?;
    println!("cargo::rerun-if-changed=build.rs");
    Ok(())
}
