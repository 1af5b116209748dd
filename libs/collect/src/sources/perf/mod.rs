//! The kernel's perf events: samples of CPU time and of page faults, and context switches.
//!
//! Each processor has one buffer. A thread that is followed has events for each, which its threads and children inherit.

mod buffer;
mod event;
mod records;

use buffer::Buffer;
use event::Event;
use jtrace_protocol::arch::PERF_REGISTERS;
use linux_perf_event_reader::{
    Endianness, EventRecord, PerfEventAttr, RawEventRecord, RecordParseInfo, RecordType,
};
use nix::errno::Errno;
use nix::sys::resource::{Resource, getrlimit};
use perf_event_open_sys::bindings as abi;
pub use records::{CodeMapping, CopiedStack, PerfRecord, RecordBody, Switch, TaskChange};
use rustc_hash::FxHashSet;
use std::io;

const STACK_BYTES: u32 = jtrace_protocol::record::MAX_PERF_STACK as u32;
/// A sample takes its full size in the buffer, however little of the stack is in use, and faults can come fast.
const FAULT_STACK_BYTES: u32 = 32 << 10;
/// A prime, so that no loop keeps in step with it.
pub const FAULTS_PER_SAMPLE: u64 = 2039;
const MOST_PROCESSORS_INHERITED: usize = 64;

pub struct Perf {
    cpu: abi::perf_event_attr,
    /// It gives the context switches too, so that they go on while CPU samples pause.
    faults: abi::perf_event_attr,
    processors: Vec<Processor>,
    fault_events: FxHashSet<u64>,
    layout: RecordParseInfo,
    /// How long one processor takes to fill its buffer with CPU samples.
    pub(crate) lasts_ns: u64,
    /// Records of any kind that found no room.
    pub(crate) lost: u64,
}

struct Processor {
    number: usize,
    buffer: Buffer,
    /// For each thread that is followed. The buffer is the first one's.
    events: Vec<Events>,
}

struct Events {
    cpu: Event,
    faults: Event,
}

fn sampling(event: abi::perf_sw_ids, period: u64, stack_bytes: u32, at_exec: bool) -> abi::perf_event_attr {
    let fields = abi::PERF_SAMPLE_IDENTIFIER
        | abi::PERF_SAMPLE_TID
        | abi::PERF_SAMPLE_TIME
        | abi::PERF_SAMPLE_REGS_USER
        | abi::PERF_SAMPLE_STACK_USER;
    let mut attributes = abi::perf_event_attr {
        size: abi::PERF_ATTR_SIZE_VER5,
        type_: abi::PERF_TYPE_SOFTWARE,
        config: event.into(),
        sample_type: fields.into(),
        sample_regs_user: PERF_REGISTERS.iter().fold(0, |mask, number| mask | 1 << number),
        sample_stack_user: stack_bytes,
        clockid: libc::CLOCK_MONOTONIC,
        ..Default::default()
    };
    attributes.sample_period = period;
    attributes.set_inherit(1);
    attributes.set_exclude_kernel(1);
    attributes.set_exclude_hv(1);
    attributes.set_use_clockid(1);
    attributes.set_sample_id_all(1);
    attributes.set_disabled(at_exec.into());
    attributes.set_enable_on_exec(at_exec.into());
    attributes
}

fn record_layout(attributes: &abi::perf_event_attr) -> io::Result<RecordParseInfo> {
    // SAFETY: the kernel's struct, which has no padding.
    let bytes =
        unsafe { std::slice::from_raw_parts((&raw const *attributes).cast::<u8>(), size_of_val(attributes)) };
    let (attributes, _) = PerfEventAttr::parse::<_, byteorder::NativeEndian>(bytes)?;
    Ok(RecordParseInfo::new(&attributes, Endianness::NATIVE))
}

/// The last descriptors are kept for reading `/proc`, programs and libraries.
fn is_in_reserve(event: &Event) -> bool {
    const MOST_RESERVED: u64 = 512;
    let limit = getrlimit(Resource::RLIMIT_NOFILE).map_or(u64::MAX, |(soft, _)| soft);
    event.descriptor() as u64 >= limit - MOST_RESERVED.min(limit / 3)
}

/// Each processor has a free allowance of 512 KB. More comes out of the limit on locked memory.
fn wanted_buffer_bytes() -> io::Result<usize> {
    let limit = getrlimit(Resource::RLIMIT_MEMLOCK)?.0.min(8 << 20);
    let allowed_bytes = (512 << 10) + limit as usize / Perf::processors();
    // The size must be a power of two.
    Ok(1 << allowed_bytes.min(2 << 20).ilog2())
}

impl Perf {
    fn processors() -> usize {
        nix::unistd::sysconf(nix::unistd::SysconfVar::_NPROCESSORS_CONF).ok().flatten().unwrap_or(1) as usize
    }

    /// Every new thread inherits two events for each processor.
    pub fn is_cheap_to_inherit() -> bool {
        Self::processors() <= MOST_PROCESSORS_INHERITED
    }

    /// For a process that has the library. With `at_exec`, sampling begins when it next starts a program.
    pub fn open(pid: u32, period_ns: u64, at_exec: bool) -> io::Result<Self> {
        let [cpu, faults] = Self::attributes(period_ns, at_exec);
        Self::open_with(cpu, faults, pid, period_ns)
    }

    /// For one thread of a process that has no library. Sampling in the kernel too needs more permission.
    pub(crate) fn attach(tid: u32, period_ns: u64, samples_kernel: bool) -> io::Result<Self> {
        let [mut cpu, mut faults] = Self::attributes(period_ns, false);
        cpu.set_exclude_kernel((!samples_kernel).into());
        faults.set_task(1);
        faults.set_comm(1);
        faults.set_comm_exec(1);
        faults.set_mmap(1);
        faults.set_mmap2(1);
        Self::open_with(cpu, faults, tid, period_ns)
    }

    fn attributes(period_ns: u64, at_exec: bool) -> [abi::perf_event_attr; 2] {
        let cpu = sampling(abi::PERF_COUNT_SW_CPU_CLOCK, period_ns, STACK_BYTES, at_exec);
        let mut faults =
            sampling(abi::PERF_COUNT_SW_PAGE_FAULTS, FAULTS_PER_SAMPLE, FAULT_STACK_BYTES, at_exec);
        faults.set_context_switch(1);
        [cpu, faults]
    }

    fn open_with(
        cpu: abi::perf_event_attr,
        faults: abi::perf_event_attr,
        tid: u32,
        period_ns: u64,
    ) -> io::Result<Self> {
        let wanted_bytes = wanted_buffer_bytes()?;
        let mut processors = Vec::new();
        let mut fault_events = FxHashSet::default();
        for number in 0..Self::processors() {
            let cpu = match Event::open(cpu, tid, number) {
                // A Jetson's power mode takes processors offline.
                Err(error) if error.raw_os_error() == Some(libc::ENODEV) => continue,
                event => event?,
            };
            let faults = Event::open(faults, tid, number)?;
            let buffer = Buffer::new(&cpu, wanted_bytes)?;
            faults.redirect_to(&cpu)?;
            fault_events.insert(faults.id()?);
            processors.push(Processor { number, buffer, events: vec![Events { cpu, faults }] });
        }
        let least = processors.iter().map(|processor| processor.buffer.bytes).min();
        let lasts_ns = least.ok_or(io::ErrorKind::Unsupported)? as u64 / u64::from(STACK_BYTES) * period_ns;
        Ok(Self { cpu, faults, processors, fault_events, layout: record_layout(&cpu)?, lasts_ns, lost: 0 })
    }

    /// Follows one more thread, on every processor or on none.
    pub(crate) fn follow(&mut self, tid: u32) -> io::Result<()> {
        let open = |processor: &Processor| {
            let cpu = Event::open(self.cpu, tid, processor.number)?;
            let faults = Event::open(self.faults, tid, processor.number)?;
            Ok(Events { cpu, faults })
        };
        let opened: Vec<Events> = self.processors.iter().map(open).collect::<io::Result<_>>()?;
        if opened.iter().any(|events| is_in_reserve(&events.faults)) {
            return Err(Errno::EMFILE.into());
        }
        for (processor, events) in self.processors.iter_mut().zip(opened) {
            self.fault_events.insert(events.faults.id()?);
            let buffer_owner = &processor.events[0].cpu;
            events.cpu.redirect_to(buffer_owner)?;
            events.faults.redirect_to(buffer_owner)?;
            processor.events.push(events);
        }
        Ok(())
    }

    /// How many a thread has.
    pub(crate) fn events(&self) -> u64 {
        2 * self.processors.len() as u64
    }

    pub(crate) fn samples_kernel(&self) -> bool {
        self.cpu.exclude_kernel() == 0
    }

    /// For every thread, and for those that they start.
    pub(crate) fn take_cpu_samples(&self, is_on: bool) {
        for events in self.processors.iter().flat_map(|processor| &processor.events) {
            events.cpu.set_enabled(is_on);
        }
    }

    /// Returns the share of the fullest buffer that was in use.
    pub(crate) fn drain(&mut self, records: &mut Vec<PerfRecord>) -> f64 {
        let mut fullest = 0.0_f64;
        for processor in &mut self.processors {
            let take = |raw: &RawEventRecord| {
                if raw.record_type == RecordType::SWITCH {
                    return records.extend(PerfRecord::of_switch(raw));
                }
                match raw.parse() {
                    Ok(EventRecord::Lost(lost)) => self.lost += lost.count,
                    Ok(parsed) => records.extend(PerfRecord::of(raw, parsed, &self.fault_events)),
                    Err(_) => {}
                }
            };
            fullest = fullest.max(processor.buffer.drain(self.layout, take));
        }
        fullest
    }
}
