//! The first byte chooses an export, and whether the rest is a whole file or the events of one sound chunk.

use jtrace_export::{Destination, Durations, Format, Options, Origin, Runs, Weight};
use jtrace_report::diff::Diff;
use jtrace_report::{REPORTS, Summary, View};
use jtrace_trace::{Sink, Writer};

/// A bit of the first byte.
pub const IS_WHOLE_FILE: u8 = 0x80;
/// These bits of the first byte index `Format::ALL`. An index past its end chooses `diff` and the reports.
const FORMAT_BITS: u8 = 7;

fn file_holding(events: &[u8]) -> Vec<u8> {
    let packed = zstd::bulk::compress(events, 1).expect("packing in memory");
    let header = Writer::new(Vec::new()).and_then(Writer::finish).expect("writing to memory");
    let length = (packed.len() as u32).to_le_bytes();
    let checksum = crc32fast::hash(&packed).to_le_bytes();
    [&header[..], b"\xf1jtchunk", &length, &checksum, &packed].concat()
}

pub fn read(input: &[u8]) {
    let Some((choice, rest)) = input.split_first() else { return };
    let file = if choice & IS_WHOLE_FILE == 0 { file_holding(rest) } else { rest.to_vec() };
    let read = &|_, sink: &mut dyn Sink| jtrace_trace::read(&file[..], sink).map(drop);
    let mut summaries = [Summary::for_reports(REPORTS)];
    let mut durations = Durations::default();
    summaries[0].keep_journal(20);
    if read(0, &mut summaries[0]).and(read(0, &mut durations)).is_err() {
        return;
    }
    let Some(format) = Format::ALL.get(usize::from(choice & FORMAT_BITS)) else {
        let diff = Diff::new(&[Summary::default()], &summaries, &|_| false);
        diff.render(jtrace_report::Format::Table, true, &mut Vec::new()).expect("writing to memory");
        return crate::print_every_report(&summaries[0]);
    };
    let folder = tempfile::tempdir().expect("a temporary folder");
    let destination = Destination { path: folder.path().join("out"), may_replace: false };
    let runs = Runs { summaries: &summaries, durations, view: &View::default(), read };
    let options = Options { max_spans: Some(20), weight: Weight::Wall, origin: Origin::default() };
    // An error is an answer too. Only a panic, a hang or too much memory is a fault.
    _ = jtrace_export::export(&runs, *format, &options, &destination);
}
