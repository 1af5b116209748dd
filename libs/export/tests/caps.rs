//! An export that has no room for some stacks keeps their time, and says so.

use base64::prelude::{BASE64_STANDARD, Engine};
use jtrace_export::{Destination, Durations, Format, Options, Origin, Runs, Weight, export};
use jtrace_report::caps::MAX_STACKS;
use jtrace_report::{Summary, View};
use jtrace_trace::*;
use serde_json::Value;

/// Each stack has one frame, of `work`, and one sample.
fn run_with_stacks(ids: impl Iterator<Item = u32>) -> Vec<Event> {
    let frames = vec![Frame { function: "work".into(), ..Frame::default() }];
    let mut events = vec![Location { id: 1, frames, ..Location::default() }.into()];
    for id in ids {
        events.push(Stack { id, caller: 0, location: 1, cut: false }.into());
        events.push(
            Sample { thread: 1, time: u64::from(id) * 10, stack: id, cpu_ns: 10, ..Sample::default() }.into(),
        );
    }
    events
}

/// The export's text, and the remarks on it.
fn exported(events: &[Event], format: Format) -> (String, String) {
    let read = &|_, sink: &mut dyn Sink| {
        events.iter().for_each(|event| sink.accept(event));
        Ok(())
    };
    let mut summaries = [Summary::default()];
    read(0, &mut summaries[0]).unwrap();
    let runs = Runs { summaries: &summaries, durations: Durations::default(), view: &View::default(), read };
    let folder = tempfile::tempdir().unwrap();
    let destination = Destination { path: folder.path().join("out"), may_replace: false };
    let options = Options { max_spans: None, weight: Weight::Wall, origin: Origin::default() };
    let remarks = export(&runs, format, &options, &destination);
    (std::fs::read_to_string(&destination.path).unwrap(), remarks.unwrap().join("\n"))
}

#[test]
fn folded_stacks_past_the_cap_are_one_line() {
    let (text, remarks) = exported(&run_with_stacks(MAX_STACKS - 1..MAX_STACKS + 4), Format::Folded);
    assert_eq!(text, "(other stacks) 30\nwork 20\n");
    assert!(remarks.contains("added up as (other stacks)"), "{remarks}");
}

#[test]
fn the_page_keeps_the_time_of_the_stacks_that_it_has_no_room_for() {
    let (page, remarks) = exported(&run_with_stacks(1..=100_007), Format::Html);
    assert!(remarks.contains("the page has too many stacks"), "{remarks}");
    let packed = page.split(['<', '>']).find(|part| part.trim().starts_with("H4sI")).unwrap();
    let packed = BASE64_STANDARD.decode(packed.trim()).unwrap();
    let data: Value =
        serde_json::from_reader(std::io::BufReader::new(flate2::read::GzDecoder::new(&packed[..]))).unwrap();
    assert_eq!(data["functions"][2]["name"], "(other stacks)");
    let numbers = |column: &str| {
        data["samples"][column].as_str().unwrap().split(',').map(|text| text.parse::<u64>().unwrap())
    };
    let mut ns_by_node = [0; 3];
    numbers("stack").zip(numbers("cpu")).for_each(|(node, ns)| ns_by_node[node as usize] += ns);
    assert_eq!(ns_by_node, [0, 1_000_000, 70]);
}
