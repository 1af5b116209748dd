//! Turns the table into one assembly export and one `Entry` for each symbol version.

use jtrace_table::{Effect, Export, FUNCTIONS, Function, Hook, Launch, Returns, Subject, symbols};
use std::{env, error::Error, fmt::Write, fs, path::PathBuf};

fn buffered_stub(row: &Function, locks: bool) -> String {
    let kind = match (row.subject, row.returns, row.effect) {
        (Subject::Stream(3), Returns::Items(1), Effect::Reads) => "read_items",
        (Subject::Stream(3), Returns::Items(1), Effect::Writes) => "write_items",
        (Subject::Stream(0), Returns::Char, Effect::Reads) => "read_char",
        (Subject::Stream(1), Returns::Char, Effect::Writes) => "write_char",
        _ => return "either".into(),
    };
    format!("{kind}_{}", u8::from(locks))
}

fn stub(row: &Function) -> String {
    let name = match row.hook {
        Hook::Variadic(..) | Hook::Launch(Launch::Execl | Launch::Execlp | Launch::Execle, _) => "variadic",
        Hook::MutexLock => "lock",
        Hook::MutexUnlock => "unlock",
        Hook::ReadLock => "read_lock",
        Hook::WriteLock => "write_lock",
        Hook::RwlockUnlock => "rwlock_unlock",
        Hook::Buffered { locks } => return buffered_stub(row, locks),
        Hook::Vfork => "vfork",
        Hook::Dlopen
        | Hook::Dlsym
        | Hook::Dlclose
        | Hook::LongJump
        | Hook::Cupti
        | Hook::Exit
        | Hook::QuickExit => "jump",
        _ => "call",
    };
    name.into()
}

fn main() -> Result<(), Box<dyn Error>> {
    let mut assembly = String::new();
    let mut entries = String::new();
    let mut count = 0;
    for export in symbols(&env::var("CARGO_CFG_TARGET_ARCH")?) {
        let Export { function, symbol, version } = export;
        let row = &FUNCTIONS[function];
        if row.hook.is_exported() {
            let stub = stub(row);
            match version {
                None => writeln!(assembly, "jtrace_export {symbol}, {count}, {stub}")?,
                Some(version) => {
                    writeln!(assembly, "jtrace_export jtrace_versioned_{count}, {count}, {stub}")?;
                    writeln!(assembly, ".symver jtrace_versioned_{count}, {symbol}@GLIBC_{version}")?;
                }
            }
        }
        writeln!(entries, "Entry::new({function}, c\"{}@{}\"),", export.target(), version.unwrap_or(""))?;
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
