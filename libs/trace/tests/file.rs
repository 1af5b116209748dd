use jtrace_trace::*;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn function(id: u32) -> Event {
    Function { id, name: format!("function{id}"), ..Default::default() }.into()
}

fn batch(thread: u32) -> Event {
    let call = |at: u64| Call { start: at * 100, duration: at % 37, function: 1, ..Default::default() };
    Event::Calls(Calls { thread, calls: (0..500).map(call).collect() })
}

/// One chunk for each group. Also returns where each chunk ends.
fn write(groups: &[Vec<Event>]) -> (Vec<u8>, Vec<usize>) {
    let up_to = |count| {
        let mut writer = Writer::new(Vec::new()).unwrap();
        for group in &groups[..count] {
            group.iter().for_each(|event| writer.accept(event));
            writer.flush();
        }
        writer.finish().unwrap()
    };
    (up_to(groups.len()), (1..=groups.len()).map(|count| up_to(count).len()).collect())
}

fn three_chunks() -> (Vec<u8>, Vec<usize>) {
    write(&[vec![function(1), batch(1)], vec![batch(2)], vec![batch(3), RunEnd::default().into()]])
}

fn threads_read(bytes: &[u8]) -> (Vec<u32>, Damage) {
    let mut events = Vec::new();
    let damage = read(bytes, &mut events).unwrap();
    let threads = events.iter().filter_map(|event| match event {
        Event::Calls(batch) => Some(batch.thread),
        _ => None,
    });
    (threads.collect(), damage)
}

/// A file whose one chunk is sound and holds `events`, whatever they are.
fn file_holding(events: &[u8]) -> Vec<u8> {
    let packed = zstd::bulk::compress(events, 1).unwrap();
    let length = packed.len() as u32;
    let checksum = crc32fast::hash(&packed);
    [b"\x89JTRACE\n\x01\0\0\0\xf1jtchunk", &length.to_le_bytes()[..], &checksum.to_le_bytes(), &packed]
        .concat()
}

fn any_call() -> impl Strategy<Value = Call> {
    let number = || prop_oneof![0..3_u64, any::<u64>()];
    (prop::array::uniform8(number()), 0..200_u32, any::<(u16, [bool; 3])>()).prop_map(
        |(values, function, (errno, [failed, unfinished, recursive]))| Call {
            start: values[0],
            duration: values[1],
            subject: values[2],
            result: values[3] as i64,
            nested_ns: values[4],
            overhead_ns: values[4] / 3,
            caller: values[5] as u32,
            file: values[6] as u32,
            parent: values[7] as u32,
            function,
            errno,
            failed,
            unfinished,
            recursive,
        },
    )
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_calls_come_back_unchanged(calls in prop::collection::vec(any_call(), 0..100)) {
        let looped = |call: Call| (0..call.errno % 300).map(move |turn| Call {
            start: call.start.wrapping_add(u64::from(turn) * 90), duration: u64::from(turn) % 130, ..call
        });
        let calls = calls.iter().copied().chain(calls.iter().copied().take(3).flat_map(looped)).collect();
        let events = vec![Event::Calls(Calls { thread: 7, calls }), RunEnd::default().into()];
        let mut back = Vec::new();
        prop_assert_eq!(read(&write(std::slice::from_ref(&events)).0[..], &mut back).unwrap(), Damage::default());
        prop_assert_eq!(back, events);
    }

    #[test]
    fn nonsense_in_a_sound_chunk_is_survived(kind in 1..20_u8, body in prop::collection::vec(0..64_u8, 0..100)) {
        let events = [&[kind << 3 | 2, body.len() as u8], &body[..]].concat();
        prop_assert!(read(&file_holding(&events)[..], &mut Vec::new()).is_ok());
    }
}

#[test]
fn a_file_cut_anywhere_gives_its_whole_chunks() {
    let (bytes, ends) = three_chunks();
    for length in 12..bytes.len() {
        let (threads, damage) = threads_read(&bytes[..length]);
        assert_eq!(threads.len(), ends.iter().filter(|end| **end <= length).count());
        assert!(damage.cut_short);
    }
}

#[test]
fn a_flipped_byte_costs_only_its_chunk() {
    let (bytes, ends) = three_chunks();
    for at in ends[0]..ends[1] {
        let mut bytes = bytes.clone();
        bytes[at] ^= 0x40;
        let (threads, damage) = threads_read(&bytes);
        assert_eq!((threads, damage.skipped_bytes), (vec![1, 3], (ends[1] - ends[0]) as u64));
    }
}

#[test]
fn calls_keep_their_names_when_the_first_chunk_is_lost() {
    let (mut bytes, ends) = three_chunks();
    bytes[ends[0] - 1] ^= 1;
    let mut events = Vec::new();
    read(&bytes[..], &mut events).unwrap();
    assert_eq!(events[..2], [function(1), batch(2)]);
}

#[test]
fn kinds_from_a_later_release_are_counted_and_passed_over() {
    let unknown = [0xa2, 0x06, 2, 9, 9];
    let run_end = [0x1a, 0];
    let damage = read(&file_holding(&[&unknown[..], &run_end].concat())[..], &mut Vec::new()).unwrap();
    assert_eq!(damage, Damage { unknown_events: 1, ..Damage::default() });
}

#[test]
fn foreign_empty_and_newer_files_are_refused() {
    let refusal = |bytes: &[u8]| read(bytes, &mut Vec::new()).unwrap_err().to_string();
    assert!(refusal(b"").contains("empty"));
    assert!(refusal(b"SQLite format 3\0").contains("not a jtrace file"));
    assert!(refusal(b"\x89JTRACE\n\x02\0\0\0").contains("upgrade jtrace"));
}

#[test]
fn a_file_of_false_markers_is_refused() {
    let marker = [&b"\xf1jtchunk"[..], &(1_u32 << 20).to_le_bytes(), &[0; 4]].concat();
    let bytes = [&b"\x89JTRACE\n\x01\0\0\0"[..], &marker.repeat(1 << 17)].concat();
    assert!(read(&bytes[..], &mut Vec::new()).unwrap_err().to_string().contains("too damaged"));
}

#[test]
fn a_file_past_a_limit_is_refused_and_one_at_it_is_read() {
    let outcome =
        |event: Event| read(&write(&[vec![event]]).0[..], &mut Vec::new()).map_err(|error| error.to_string());
    let name = |bytes| Text::new(1, "n".repeat(bytes)).into();
    let inlined = |depth| Location { frames: vec![Frame::default(); depth], ..Default::default() }.into();
    assert!(outcome(name(1 << 20)).is_ok() && outcome(inlined(1 << 14)).is_ok());
    assert!(outcome(name((1 << 20) + 1)).unwrap_err().contains("over 1 MB"));
    assert!(outcome(inlined((1 << 14) + 1)).unwrap_err().contains("inlined"));
}

#[test]
fn a_file_that_unpacks_without_end_is_refused_and_the_tightest_real_one_is_not() {
    struct Nowhere;
    impl Sink for Nowhere {
        fn accept(&mut self, _: &Event) {}
    }
    let file = file_holding(&vec![0; 16 << 20]);
    let bomb = [&file[..12], &file[12..].repeat(10)].concat();
    assert!(read(&bomb[..], &mut Nowhere).unwrap_err().to_string().contains("times its size"));

    // As under a clock that never ticks within a batch.
    let mut writer = Writer::new(Vec::new()).unwrap();
    writer.accept(&function(1));
    for batch in 0..2000 {
        let call = Call { start: batch * 1_000_000, function: 1, ..Default::default() };
        writer.accept(&Event::Calls(Calls { thread: 1, calls: vec![call; 1024] }));
    }
    let expansion = 2000 * 1024 * 4 / writer.finish().unwrap().len();
    assert!((200..1000).contains(&expansion), "{expansion}");
}
