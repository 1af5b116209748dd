//! A digest stands for its batch of calls, in the summary and in the file.

mod made_up;

use jtrace_trace::*;
use made_up::*;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const STACKS: u32 = 3;
const FILES: u32 = 2;
const FUNCTIONS: [(&str, Domain, Transfer); 5] = [
    ("read", Domain::Os, Transfer::Reads),
    ("write", Domain::Os, Transfer::Writes),
    ("parse", Domain::User, Transfer::None),
    ("solve", Domain::User, Transfer::None),
    ("malloc", Domain::Allocator, Transfer::None),
];

fn function(id: u32) -> Option<Function> {
    let (name, domain, transfer) = FUNCTIONS.get(id as usize - 1)?;
    let module = String::new();
    Some(Function {
        id,
        name: name.to_string(),
        domain: *domain as i32,
        transfer: *transfer as i32,
        module,
        is_cut_short: false,
    })
}

fn definitions() -> Vec<Event> {
    let mut run = MadeUp::new("perf");
    (0..STACKS).for_each(|caller| _ = run.stack(caller, &format!("level{caller}")));
    (1..=FILES).for_each(|id| run.add(Text::new(id, format!("/file{id}"))));
    (1..).map_while(function).for_each(|function| run.add(function));
    run.events
}

prop_compose! {
    /// Some equal calls in a row, as a loop makes them.
    fn any_calls()(
        function in 1..=FUNCTIONS.len() as u32,
        [caller, file, parent] in [0..=STACKS, 0..=FILES, 0..=2],
        duration in prop_oneof![0..600_u64, 0..LONG_CALL_NS, LONG_CALL_NS - 1..=LONG_CALL_NS, 0..50 * MS],
        [subject, nested_ns, overhead_ns] in [0..5000_u64, 0..300, 0..100],
        result in -1..4096_i64,
        [failed, unfinished, recursive] in [0.2, 0.02, 0.1].map(prop::bool::weighted),
        count in prop_oneof![8 => 1..3_usize, 1 => 1..700_usize],
    ) -> Vec<Call> {
        let parent = [0, 3, 4][parent as usize];
        // Which error was the latest is all that a digest forgets, so each function has one.
        let errno = if failed { function as u16 } else { 0 };
        let call = Call {
            start: 0, duration, subject, result, nested_ns, overhead_ns, function, caller, file, parent, errno,
            failed, unfinished, recursive,
        };
        vec![call; count]
    }
}

/// Each batch follows a sample for each of its long calls.
fn in_order_of_time(batches: Vec<Vec<Vec<Call>>>) -> Vec<Event> {
    let mut events = Vec::new();
    let mut time = 0;
    for batch in batches {
        let mut calls = batch.concat();
        for call in &mut calls {
            call.start = time;
            time = call.end();
            if call.duration >= LONG_CALL_NS {
                let sample = Sample { thread: 1, time, cpu_ns: call.duration, ..at(call.caller) };
                events.push(
                    Sample { function: if call.function <= 2 { call.function } else { 0 }, ..sample }.into(),
                );
            }
        }
        events.push(Event::Calls(Calls { thread: 1, calls }));
    }
    events
}

fn calls_in(events: &[Event]) -> Vec<&Event> {
    events.iter().filter(|event| matches!(event, Event::Calls(_))).collect()
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, max_shrink_iters: 0, ..Default::default()
    })]

    #[test]
    fn digests_give_the_reports_and_the_file_that_their_calls_give(
        batches in prop::collection::vec(prop::collection::vec(any_calls(), 1..60), 1..5),
    ) {
        let events = [definitions(), in_order_of_time(batches)].concat();
        let mut digester = Digester::new(DigestsWanted::SumsAndChunks).unwrap();
        let mut digested = summary(&[]);
        let mut writer = Writer::new(Vec::new()).unwrap();
        for event in &events {
            let digest = match event {
                Event::Calls(batch) => Some(digester.digest(batch, function).unwrap()),
                _ => None,
            };
            for sink in [&mut digested as &mut dyn LiveSink, &mut writer] {
                match &digest {
                    Some(digest) => sink.accept_digest(digest),
                    None => sink.accept(event),
                }
            }
        }
        let mut saved = Vec::new();
        let damage = read(&writer.finish().unwrap()[..], &mut saved).unwrap();
        prop_assert_eq!(damage.skipped_bytes, 0);
        prop_assert!(calls_in(&saved) == calls_in(&events));

        let expected = reports(&summary(&events));
        prop_assert_eq!(&reports(&digested), &expected);
        prop_assert_eq!(&reports(&summary(&saved)), &expected);
    }
}
