//! A small file whose sound parts multiply.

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
    assert_eq!(outcome.says("MB of memory").says("JTRACE_NO_READ_LIMIT").status.code(), Some(125));
    assert_eq!(sandbox.shell("ls -A").stdout, "deep.jtrace\n");
}
