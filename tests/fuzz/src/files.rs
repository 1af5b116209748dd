//! The first byte chooses an export, and whether the rest is a whole file or the events of one sound chunk.

use jtrace_export::{Destination, Durations, Format, Options, Origin, Runs, Weight};
use jtrace_report::diff::Diff;
use jtrace_report::{REPORTS, Summary, View};
use jtrace_trace::{Sink, Writer};

fn file_holding(events: &[u8]) -> Vec<u8> {
    let packed = zstd::bulk::compress(events, 1).expect("packing in memory");
    let header = Writer::new(Vec::new()).and_then(Writer::finish).expect("writing to memory");
    let [length, checksum] = [packed.len() as u32, crc32fast::hash(&packed)].map(u32::to_le_bytes);
    [&header[..], b"\xf1jtchunk", &length, &checksum, &packed].concat()
}

pub fn read(input: &[u8]) {
    let Some((choice, rest)) = input.split_first() else { return };
    let file = if choice & 0x80 == 0 { file_holding(rest) } else { rest.to_vec() };
    let read = &|_, sink: &mut dyn Sink| jtrace_trace::read(&file[..], sink).map(drop);
    let (mut summaries, mut durations) = ([Summary::for_reports(REPORTS)], Durations::default());
    summaries[0].keep_journal(20);
    if read(0, &mut summaries[0]).and(read(0, &mut durations)).is_err() {
        return;
    }
    let Some(format) = Format::ALL.get(usize::from(choice & 7)) else {
        let diff = Diff::new(&[Summary::default()], &summaries, &|_| false);
        diff.render(jtrace_report::Format::Table, true, &mut Vec::new()).expect("writing to memory");
        return crate::print_every_report(&summaries[0]);
    };
    let folder = tempfile::tempdir().expect("a temporary folder");
    let destination = Destination { path: folder.path().join("out"), may_replace: false };
    let runs = Runs { summaries: &summaries, durations, view: &View::default(), read };
    // An error is an answer too. Only a panic, a hang or a glut of memory is a fault.
    _ = jtrace_export::export(
        &runs,
        *format,
        &Options { max_spans: Some(20), weight: Weight::Wall, origin: Origin::default() },
        &destination,
    );
}
