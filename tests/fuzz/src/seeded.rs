//! Gives each target a few seconds' worth of seeded random input. A target fails by panicking.
//!
//! Random bytes would not get past a file's header, so those targets get sound input with a few bytes changed.

use crate::{binaries, files, names, python, rings};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{RngSeed, TestRunner};
use std::path::{Path, PathBuf};
use std::process::Command;

const MOST_CHANGED_BYTES: usize = 4;

const SYMBOLS: &[&str] = &[
    "_ZNSt6vectorIiSaIiEE9push_backERKi",
    "_ZZ4mainENKUliE_clEi.constprop.0",
    "_ZN5maths10overloadedEdddddddd.cold",
    "_ZN4core3ptr13drop_in_place17h0123456789abcdefE",
    "_RNvNtCs1234_5crate6module8function",
    "std::map<int, std::pair<int, float>>::operator[](int const&)",
    "1000 20 JS:*draw /app/ui.js:3:13",
    "1000 20 py::Model.update:/app/model.py",
    "1000 20 long app.Model.update(int)",
];

fn run(cases: u32, inputs: impl Strategy<Value = Vec<u8>>, target: impl Fn(&[u8])) {
    let config = ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        max_shrink_iters: 0,
        ..Default::default()
    };
    let result = TestRunner::new(config).run(&inputs, |input| {
        target(&input);
        Ok(())
    });
    result.unwrap();
}

/// One of the originals, with a few bytes changed.
fn damaged(originals: Vec<Vec<u8>>) -> impl Strategy<Value = Vec<u8>> {
    let changes = vec(any::<(Index, u8)>(), 1..=MOST_CHANGED_BYTES);
    (select(originals), changes).prop_map(|(mut bytes, changes)| {
        for (place, byte) in changes {
            *place.get_mut(&mut bytes) = byte;
        }
        bytes
    })
}

fn with_first_byte(
    first: impl Strategy<Value = u8>,
    rest: impl Strategy<Value = Vec<u8>>,
) -> impl Strategy<Value = Vec<u8>> {
    (first, rest).prop_map(|(first, rest)| [vec![first], rest].concat())
}

fn in_tests(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

/// It has no start files and no padding, so that a changed byte is likely to matter.
fn small_library(debug_flags: &[&str]) -> Vec<u8> {
    let folder = tempfile::tempdir().unwrap();
    let library = folder.path().join("library.so");
    let mut compiler = Command::new("cc");
    compiler.args(["-w", "-O2", "-shared", "-fPIC", "-nostartfiles", "-Wl,-z,noseparate-code,-z,norelro"]);
    compiler.args(debug_flags).arg(in_tests("programs/untabled.c")).arg("-o").arg(&library);
    assert!(compiler.status().unwrap().success());
    std::fs::read(library).unwrap()
}

/// See docs/file-format.md.
fn events_of_first_chunk(file: &[u8]) -> Vec<u8> {
    const LENGTH_AT: usize = 20;
    const EVENTS_AT: usize = 28;
    let length = u32::from_le_bytes(*file[LENGTH_AT..].first_chunk().unwrap());
    zstd::decode_all(&file[EVENTS_AT..][..length as usize]).unwrap()
}

#[test]
fn whatever_the_rings_hold_gives_a_file_that_reads_whole() {
    run(256, vec(any::<u8>(), 0..2000), |input| assert_eq!(rings::consume(input), 0));
}

#[test]
fn a_damaged_run_is_reported_and_exported_or_refused() {
    let samples = ["samples/v1-gpu-steps.jtrace", "samples/v1-totals.jtrace"];
    let runs = Vec::from(samples.map(|sample| std::fs::read(in_tests(sample)).unwrap()));
    let chunks = runs.iter().map(|file| events_of_first_chunk(file)).collect();
    run(100, with_first_byte(0..files::IS_WHOLE_FILE, damaged(chunks)), files::read);
    run(20, with_first_byte(files::IS_WHOLE_FILE.., damaged(runs)), files::read);
}

#[test]
fn a_damaged_binary_is_named_unwound_and_patched_or_refused() {
    let debug_flags = [&["-g"][..], &["-gdwarf-4", "-fno-asynchronous-unwind-tables"], &["-s"]];
    run(1000, damaged(debug_flags.map(small_library).into()), binaries::read);
}

#[test]
fn a_damaged_symbol_is_shortened_or_left_alone() {
    let symbols = SYMBOLS.iter().map(|symbol| symbol.as_bytes().to_vec()).collect();
    run(10_000, damaged(symbols), names::read);
}

#[test]
fn any_memory_is_read_as_pythons_or_refused() {
    // The reader follows a pointer only while what it finds has the right type, so types are made common.
    let word = prop_oneof![
        select(&python::TYPES).prop_map(|address| (address as u16).to_le_bytes()),
        any::<u8>().prop_map(|index| (8 * u16::from(index)).to_le_bytes()),
        any::<[u8; 2]>(),
    ];
    let memory = vec(word, 0..500).prop_map(|words| words.concat());
    run(1000, with_first_byte(any::<u8>(), memory), python::read);
}
