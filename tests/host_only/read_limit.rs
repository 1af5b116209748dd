//! The cap on what reading a file may take.

use crate::support::*;
use jtrace_trace::{Frame, Location, Sample, Sink, Stack, Writer};

#[test]
fn a_file_that_would_take_gigabytes_is_stopped_and_leaves_nothing() {
    let sandbox = Sandbox::new();
    let mut writer = Writer::new(std::fs::File::create(sandbox.path("deep.jtrace")).unwrap()).unwrap();
    let frame = Frame { function: "f".into(), ..Frame::default() };
    writer.accept(&Location { id: 1, frames: vec![frame; 16_000], ..Location::default() }.into());
    for id in 1..8000 {
        writer.accept(&Stack { id, caller: id - 1, location: 1, cut: false }.into());
    }
    writer.accept(&Sample { thread: 1, stack: 7999, cpu_ns: 1, ..Sample::default() }.into());
    writer.finish().unwrap();

    let outcome = sandbox.shell("ulimit -v 8000000; jtrace export deep.jtrace -o deep.pprof");
    assert_eq!(outcome.says("MB of memory").says("JTRACE_NO_READ_LIMIT").status.code(), Some(JTRACE_FAILED));
    assert_eq!(sandbox.shell("ls -A").stdout, "deep.jtrace\n");
}

#[test]
fn the_memory_of_whoever_starts_jtrace_is_not_held_against_a_file() {
    let sandbox = Sandbox::new();
    sandbox.trace(&[], &["true"]);
    let large = "import os; held = b'x' * (1100 << 20); os.execlp('jtrace', 'jtrace', 'stats', '/dev/stdin')";
    // More than a pipe holds, so that the pause comes only once jtrace is reading.
    let slowly = "cat run.jtrace; head -c 200000 /dev/zero; sleep 0.2";
    let outcome = sandbox.shell(&format!("({slowly}) | /usr/bin/python3 -c \"{large}\"")).success();
    assert!(outcome.stdout.contains("true exited 0"));
}
