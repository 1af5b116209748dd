//! Turns bytes into records, most of them well formed and with few distinct values, so that they refer to each other.

use jtrace_collect::rig::Rig;
use jtrace_collect::{ClockChoice, Pattern, Sampler, Settings, Trace};
use jtrace_protocol::layout::{Arena, Owner};
use jtrace_protocol::message::{
    Body, Forked, HelperThread, Message, ModuleMapped, ProgramLoaded, ThreadStarted, WantsPlan,
};
use jtrace_protocol::record::{
    Encoded, MAX_FIELDS, TAG_ENTER, TAG_EXIT, TAG_FUNCTION, TAG_MESSAGE, TAG_RETURN, header,
};
use jtrace_protocol::ring::CAPACITY;
use jtrace_report::{REPORTS, Summary};
use jtrace_trace::Writer;
use std::cell::RefCell;
use std::os::unix::fs::MetadataExt;
use std::sync::LazyLock;
use std::sync::atomic::Ordering::Relaxed;

const THREADS: usize = 3;
/// Above every pid that Linux gives out, so that the collector's questions to the kernel reach no process.
const FIRST_PID: u32 = 1 << 23;
const BIAS: u64 = 0x7000_0000;

struct Library {
    path: String,
    inode: u64,
}

/// A small library that every Rust program has loaded.
static LIBRARY: LazyLock<Library> = LazyLock::new(|| {
    let maps = std::fs::read_to_string("/proc/self/maps").expect("/proc");
    let path = maps.split_whitespace().find(|word| word.contains("libgcc_s")).expect("libgcc_s");
    Library { path: path.into(), inode: std::fs::metadata(path).expect("libgcc_s").ino() }
});

static SETTINGS: LazyLock<Settings> = LazyLock::new(|| Settings {
    traces_all_cuda_calls: false,
    debug_files: Default::default(),
    capture_range: None,
    cuda: jtrace_collect::cupti::Choice { file: Some("libcupti.so".into()), ..Default::default() },
    trace: Trace { os: true, allocator: true, memory: true, mpi: true, nvtx: true, cuda: true },
    functions: vec![Pattern::new("__abs*@libgcc_s").expect("a valid glob")],
    skip: globset::GlobSet::empty(),
    delay: Default::default(),
    duration: None,
    clock: ClockChoice::System,
    sampler: Sampler::Timer,
    frequency_hz: 1000,
    reads_python: true,
});

struct Producer<'input> {
    input: &'input [u8],
    time: u64,
    /// The tokens of each ring's open calls.
    open: [Vec<u64>; THREADS],
    /// Such a thread is in no report.
    may_be_helper: [bool; THREADS],
}

impl Producer<'_> {
    fn bytes(&mut self, most: usize) -> &[u8] {
        self.input.split_off(..most.min(self.input.len())).unwrap_or_default()
    }

    fn number(&mut self, bytes: usize) -> u64 {
        self.bytes(bytes).iter().rfold(0, |number, byte| number << 8 | u64::from(*byte))
    }

    fn word(&mut self) -> u64 {
        match self.number(1) {
            small @ ..0x80 => small % 16,
            0x80..0xa0 => self.number(2),
            0xa0..0xc0 => BIAS + self.number(2),
            high @ 0xc0..0xd0 => u64::MAX - high % 16,
            shift @ 0xd0..0xe0 => self.number(1) << (shift % 16 * 4),
            0xe0 => LIBRARY.inode,
            0xe1 => owner(self.number(1) as u32 % 4, self.number(1) as u32 % 4).pack(),
            _ => self.number(8),
        }
    }

    fn push(&mut self, arena: &Arena, ring: usize, first: u64, rest: &[u64]) -> u64 {
        let ring = &arena.slots[ring].calls;
        let head = ring.head.0.load(Relaxed);
        let words = [&[first, self.time], rest].concat();
        let places = &ring.words[(head % CAPACITY / 8) as usize..];
        places.iter().zip(&words).for_each(|(place, word)| place.store(*word, Relaxed));
        let token = head.wrapping_add(8 * words.len() as u64);
        ring.head.0.store(token, Relaxed);
        token
    }

    fn message(&mut self, arena: &Arena, ring: usize, kind: u16, fields: &[u64], text: &[u8]) {
        let word_of = |bytes: &[u8]| bytes.iter().rfold(0, |word, byte| word << 8 | u64::from(*byte));
        let words = Vec::from_iter(fields.iter().copied().chain(text.chunks(8).map(word_of)));
        arena.slots[ring].shared_messages.fetch_add(Message::is_shared(kind).into(), Relaxed);
        self.push(
            arena,
            ring,
            header(TAG_MESSAGE, (fields.len() as u16) << 8 | kind, text.len() as u64),
            &words,
        );
    }

    fn send<B: Body>(&mut self, arena: &Arena, ring: usize, body: &B, text: &[u8]) {
        self.message(arena, ring, B::KIND, &Encoded::new(body).stamped(0, 0)[2..], text);
    }

    /// Two threads of a program with one library, and a forked child.
    fn begin(&mut self, arena: &Arena, patches: bool) {
        let started = |process, owner| ThreadStarted { process, owner, ..Default::default() };
        self.send(arena, 0, &started(1, owner(0, 0)), b"");
        self.send(
            arena,
            0,
            &ProgramLoaded {
                parent_pid: 0,
                stub_return: BIAS,
                first_thunk: 2 * BIAS,
                inherited_peak_bytes: 0,
            },
            b"app\0",
        );
        self.send(
            arena,
            0,
            &ModuleMapped { bias: BIAS, inode: LIBRARY.inode, ..Default::default() },
            LIBRARY.path.as_bytes(),
        );
        if patches {
            self.send(arena, 0, &WantsPlan::default(), b"");
        }
        self.time += 1;
        self.send(arena, 1, &started(1, owner(0, 1)), b"");
        self.send(arena, 2, &started(2, owner(2, 2)), b"");
        self.send(arena, 2, &Forked { parent_process: 1, parent_pid: 0 }, b"");
    }

    /// Returns false at the end of a round.
    fn record(&mut self, arena: &Arena) -> bool {
        let choice = self.number(1);
        let step = self.number(1);
        let ring = (choice >> 4) as usize % THREADS;
        self.time = self.time.wrapping_add_signed([1, 60_000, 2_000_000, -1000][step as usize % 4]);
        match choice % 16 {
            ..3 => {
                let number = if step & 4 == 0 {
                    self.number(2) % jtrace_table::FUNCTIONS.len() as u64
                } else {
                    self.number(2)
                };
                let first = header(TAG_ENTER, number as u16, self.word());
                let subject = self.word();
                let token = self.push(arena, ring, first, &[subject]);
                self.open[ring].push(token);
            }
            3..6 => {
                let token = self.open[ring].pop().unwrap_or(0);
                let first = header(TAG_EXIT, self.number(1) as u16, token);
                let result = self.word();
                self.push(arena, ring, first, &[result]);
            }
            kind @ 6..9 => {
                let first =
                    header(if kind == 8 { TAG_RETURN } else { TAG_FUNCTION }, step as u16 >> 6, self.word());
                let sp = self.word();
                self.push(arena, ring, first, &[sp]);
            }
            9..14 => {
                let kind = self.number(1) as u16 % (Message::KINDS + 1);
                self.may_be_helper[ring] |= kind == HelperThread::KIND;
                let values = [(); MAX_FIELDS].map(|()| self.word());
                let text = match self.number(1) as usize {
                    length @ ..0x80 => self.bytes(length % 32).to_vec(),
                    0xff => LIBRARY.path.clone().into_bytes(),
                    words => (0..words % 32).flat_map(|_| self.word().to_ne_bytes()).collect(),
                };
                self.message(arena, ring, kind, &values, &text);
            }
            // The program writes over a counter of its slot, or the clock jumps.
            14 => {
                let slot = &arena.slots[ring];
                let word = self.word();
                let counts = slot.counts.iter().chain(slot.tallies.as_flattened());
                let mut places =
                    [&slot.calls.head.0, &slot.calls.tail.0, &slot.open_frame.0, &slot.shared_messages]
                        .into_iter()
                        .chain(counts);
                match places.nth(step as usize >> 2) {
                    Some(place) => place.store(word, Relaxed),
                    None => self.time = word,
                }
            }
            _ => return false,
        }
        !self.input.is_empty()
    }
}

fn owner(process: u32, thread: u32) -> Owner {
    Owner { pid: FIRST_PID + process, tid: FIRST_PID + thread }
}

/// Returns how many threads the saved run lacks.
pub fn consume(input: &[u8]) -> usize {
    thread_local!(static RIG: RefCell<Rig> = RefCell::new(Rig::new().expect("shared memory")));
    let mut producer = Producer { input, time: 0, open: Default::default(), may_be_helper: [false; THREADS] };
    let mut writer = Writer::new(Vec::new()).expect("writing to memory");
    let mut rounds = 0;
    let fill = |arena: &Arena, began: u64| {
        rounds += 1;
        if rounds == 1 {
            // What an earlier input left there would make a fault hard to repeat.
            let words = arena.slots[..THREADS].iter().flat_map(|slot| &slot.calls.words[..4096]);
            words.for_each(|word| word.store(0, Relaxed));
            producer.time = began;
            let patches = producer.number(1) % 8 == 1;
            producer.begin(arena, patches);
            return true;
        }
        let has_more = !producer.input.is_empty();
        while has_more && producer.record(arena) {}
        has_more
    };
    RIG.with_borrow_mut(|rig| rig.run(&SETTINGS, &mut writer, fill)).expect("a thread");
    let file = writer.finish().expect("writing to memory");
    let mut run = Summary::for_reports(REPORTS);
    let damage = jtrace_trace::read(&file[..], &mut run).expect("a file of our own");
    assert_eq!((damage.skipped_bytes, damage.unknown_events), (0, 0));
    crate::print_every_report(&run);
    let reported = producer.may_be_helper.iter().filter(|is_helper| !**is_helper).count();
    reported.saturating_sub(run.definitions.threads.len())
}
