//! However a file is damaged, reading it ends, and every address gets some name.

use jtrace_symbols::{Binary, Names, SymbolTable, Unwinder};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use std::process::Command;
use std::sync::Arc;

const SOURCE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/programs/untabled.c");

#[test]
fn damage_costs_only_names() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("program");
    for flags in
        ["-gdwarf-5 -flto", "-gdwarf-4 -fno-asynchronous-unwind-tables", "-g -gz", "-g -gsplit-dwarf"]
    {
        let mut compiler = Command::new("cc");
        compiler.args(["-O2", "-Wl,-z,noseparate-code", SOURCE, "-o"]).arg(&path).args(flags.split(' '));
        assert!(compiler.status().unwrap().success());
        let whole = std::fs::read(&path).unwrap();
        let functions = SymbolTable::read(&Binary::open(&path).unwrap()).functions;
        let code = functions[0].address..functions[functions.len() - 1].address;

        let damage = prop::collection::vec((0..whole.len(), any::<u8>()), 1..40);
        let config = Config {
            cases: 150,
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..Config::default()
        };
        let result = TestRunner::new(config).run(&damage, |changes| {
            let mut bytes = whole.clone();
            changes.into_iter().for_each(|(index, byte)| bytes[index] = byte);
            std::fs::write(&path, bytes).unwrap();
            let Ok(binary) = Binary::open(&path).map(Arc::new) else { return Ok(()) };
            let names = Names::read(binary.clone());
            let unwinder = Unwinder::new(&binary);
            for address in code.clone().step_by(7) {
                unwinder.rule(&binary, address, false);
                prop_assert!(!names.frames(address).is_empty());
            }
            Ok(())
        });
        result.unwrap();
    }
}
