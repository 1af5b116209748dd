use jtrace_protocol::arch::interrupted_pc;
use jtrace_protocol::message::{Message, TallyBound};
use jtrace_protocol::record::{Decoded, Encoded, MAX_TEXT, Record, TAG_ENTER, header};
use jtrace_protocol::ring::{CAPACITY, Cursor, Producer, Ring, STACK_RESERVE, restart_point};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::*};

fn new_ring() -> &'static Ring {
    // SAFETY: a ring is all atomics, for which zero is valid.
    Box::leak(unsafe { Box::<Ring>::new_zeroed().assume_init() })
}

fn text_of(serial: u64, length: usize) -> Vec<u8> {
    (0..length).map(|at| (serial as usize * 31 + at) as u8).collect()
}

fn push(producer: &Producer, source: u16, serial: u64, text: Option<&[u8]>) -> Option<u64> {
    match text {
        None => producer.push_call([header(TAG_ENTER, source, serial), serial, !serial]),
        Some(text) => {
            let body = TallyBound { function: source, calls: !serial, ..Default::default() };
            producer.push_message(&mut Encoded::new(&body), serial, text)
        }
    }
}

/// The source, the serial and the text that were pushed.
fn pushed(record: &Record) -> (u16, u64, Option<Vec<u8>>) {
    let (source, inverse, text) = match record.decode().unwrap() {
        Decoded::Enter(enter) => (enter.site.function(), enter.subject, None),
        Decoded::Message(envelope) => {
            let Some(Message::TallyBound(body)) = envelope.open() else { panic!("another message") };
            (body.function, body.calls, Some(envelope.text.bytes().collect()))
        }
        _ => panic!("another record"),
    };
    assert_eq!(inverse, !record.time);
    (source, record.time, text)
}

fn unread(ring: &Ring) -> Cursor<'_> {
    Cursor::new(ring, ring.released(), ring.committed()).unwrap()
}

#[derive(Clone, Debug)]
enum Step {
    Push { count: usize, text: Option<usize> },
    Drain(usize),
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let step = prop_oneof![
        (1..9000usize).prop_map(|count| Step::Push { count, text: None }),
        (1..60usize, 0..=MAX_TEXT).prop_map(|(count, length)| Step::Push { count, text: Some(length) }),
        (1..12000usize).prop_map(Step::Drain),
    ];
    prop::collection::vec(step, 1..40)
}

proptest! {
    #![proptest_config(Config { cases: 48, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_ring_behaves_as_a_queue(steps in steps()) {
        let ring = new_ring();
        let producer = Producer::detached();
        producer.attach(Some(ring));
        let mut model = VecDeque::new();
        let mut serial = 0;
        for step in steps.into_iter().chain([Step::Drain(usize::MAX)]) {
            match step {
                Step::Push { count, text } => for _ in 0..count {
                    let text = text.map(|length| text_of(serial, length));
                    let attempt = || push(&producer, 0, serial, text.as_deref());
                    let Some(token) = attempt().or_else(|| producer.renew().map(|_| attempt().unwrap())) else {
                        let used = ring.head.0.load(Relaxed) - ring.tail.0.load(Relaxed);
                        prop_assert!(used > CAPACITY - STACK_RESERVE - 2 * MAX_TEXT as u64, "full at {used} bytes");
                        break;
                    };
                    model.push_back((serial, token, text));
                    serial += 1;
                },
                Step::Drain(count) => {
                    let mut consumer = unread(ring);
                    for (serial, token, text) in model.drain(..count.min(model.len())) {
                        let record = consumer.peek().unwrap().expect("a record was lost");
                        prop_assert_eq!((pushed(&record), record.token), ((0, serial, text), token));
                        consumer.advance(&record);
                    }
                    ring.release(consumer.position());
                }
            }
        }
        prop_assert_eq!(unread(ring).bytes_left(), 0);
    }

    #[test]
    fn a_consumer_gets_to_the_end_of_any_contents(
        words in prop::collection::vec(any::<u64>().prop_map(|word| word & 0x1fff_fff3), 0..200),
        head in prop_oneof![0..2000u64, any::<u64>()],
    ) {
        let ring = new_ring();
        ring.words.iter().zip(words).for_each(|(place, word)| place.store(word, Relaxed));
        let Ok(mut consumer) = Cursor::new(ring, 0, head) else {
            prop_assert!(head > CAPACITY);
            return Ok(());
        };
        while let Ok(Some(record)) = consumer.peek() {
            consumer.advance(&record);
        }
        prop_assert_eq!(consumer.position(), head);
    }
}

#[test]
fn a_ring_full_of_calls_takes_a_stack_and_one_full_of_stacks_takes_calls() {
    let stack = [0_u8; 2048];
    // SAFETY: a live array.
    let push_stack = |producer: &Producer| unsafe {
        producer.push_stack(&mut Encoded::new(&TallyBound::default()), 0, stack.as_ptr(), stack.len())
    };
    let push_call = |producer: &Producer| {
        push(producer, 0, 0, None).or_else(|| producer.renew().and_then(|_| push(producer, 0, 0, None)))
    };
    let producer = Producer::detached();
    producer.attach(Some(new_ring()));
    while push_call(&producer).is_some() {}
    assert!(push_stack(&producer).is_some());
    producer.attach(Some(new_ring()));
    while push_stack(&producer).is_some() {}
    assert!((0..3000).all(|_| push_call(&producer).is_some()));
}

thread_local!(static PRODUCER: Producer = const { Producer::detached() });
static FROM_HANDLER: AtomicU64 = AtomicU64::new(0);
static RESTARTS: AtomicU64 = AtomicU64::new(0);
const TEXT: [u8; 301] = [7; 301];

fn push_waiting(source: u16, serial: u64) {
    let text = serial.is_multiple_of(3).then_some(&TEXT[..]);
    PRODUCER.with(|producer| {
        while push(producer, source, serial, text).is_none() {
            if producer.renew().is_none() {
                std::thread::yield_now();
            }
        }
    });
}

extern "C" fn on_signal(_: i32, _: *mut libc::siginfo_t, context: *mut usize) {
    // SAFETY: the kernel passes this thread's saved registers.
    let pc = unsafe { &mut *interrupted_pc(context) };
    if let Some(start) = restart_point(*pc) {
        *pc = start;
        RESTARTS.fetch_add(1, Relaxed);
    }
    push_waiting(1, FROM_HANDLER.fetch_add(1, Relaxed));
}

#[test]
fn a_signal_storm_tears_and_loses_no_record() {
    let ring = new_ring();
    let done = &*Box::leak(Box::new(AtomicBool::new(false)));
    let consumer = std::thread::spawn(move || {
        let mut next = [0, 0];
        loop {
            let last_round = done.load(Acquire);
            let mut consumer = unread(ring);
            if consumer.bytes_left() == 0 {
                std::thread::yield_now();
            }
            while let Some(record) = consumer.peek().unwrap() {
                let (source, serial, text) = pushed(&record);
                assert_eq!(serial, next[usize::from(source)]);
                assert_eq!(text, (serial % 3 == 0).then(|| TEXT.to_vec()));
                next[usize::from(source)] += 1;
                consumer.advance(&record);
            }
            ring.release(consumer.position());
            if last_round {
                return next;
            }
        }
    });

    PRODUCER.with(|producer| producer.attach(Some(ring)));
    let mut timer = std::ptr::null_mut();
    let delay = libc::timespec { tv_sec: 0, tv_nsec: 20_000 };
    let once = libc::itimerspec { it_value: delay, it_interval: libc::timespec { tv_nsec: 0, ..delay } };
    // SAFETY: plain libc calls on zeroed C structures; the signal goes to this thread only.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        action.sa_sigaction = on_signal as *const () as usize;
        action.sa_flags = libc::SA_SIGINFO;
        assert_eq!(libc::sigaction(libc::SIGUSR1, &action, std::ptr::null_mut()), 0);
        let mut event: libc::sigevent = std::mem::zeroed();
        event.sigev_notify = libc::SIGEV_THREAD_ID;
        event.sigev_signo = libc::SIGUSR1;
        event.sigev_notify_thread_id = libc::gettid();
        assert_eq!(libc::timer_create(libc::CLOCK_MONOTONIC, &mut event, &mut timer), 0);
    }
    // Armed again after each signal: a periodic timer could starve a slow machine.
    let mut from_thread = 0;
    while RESTARTS.load(Relaxed) < 500 {
        let handled = FROM_HANDLER.load(Relaxed);
        assert!(handled < 1_000_000, "signals do not land inside commits");
        // SAFETY: the timer exists.
        assert_eq!(unsafe { libc::timer_settime(timer, 0, &once, std::ptr::null_mut()) }, 0);
        while FROM_HANDLER.load(Relaxed) == handled {
            push_waiting(0, from_thread);
            from_thread += 1;
        }
    }
    done.store(true, Release);
    assert_eq!(consumer.join().unwrap(), [from_thread, FROM_HANDLER.load(Relaxed)]);
}
