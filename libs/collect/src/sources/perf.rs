//! The kernel's perf events, in user mode only: samples of CPU time and of page faults, and context switches.
//!
//! Each processor has one buffer, whose events every thread and child inherits.

use crate::shared_memory::PAGE;
use jtrace_protocol::arch::PERF_REGISTERS;
use jtrace_protocol::message::Registers;
use linux_perf_event_reader::{
    ContextSwitchRecord, Endianness, EventRecord, PerfEventAttr, RawData, RawEventRecord, RecordParseInfo,
    RecordType, SampleRecord, TaskWasPreempted,
};
use nix::errno::Errno;
use perf_event_open_sys::bindings as abi;
use perf_event_open_sys::ioctls;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::sync::atomic::{AtomicU64, Ordering::*};

/// The most that the kernel allows in one sample.
const STACK_BYTES: u32 = 63 << 10;
/// A sample takes its full size in the buffer, however little of the stack is in use, and faults can come fast.
const FAULT_STACK_BYTES: u32 = 32 << 10;
/// A prime, so that no loop keeps in step with it.
pub const FAULTS_PER_SAMPLE: u64 = 2039;

pub struct PerfRecord {
    pub pid: u32,
    pub tid: u32,
    pub monotonic_ns: u64,
    pub what: Happening,
}

pub enum Happening {
    CpuSample(CopiedStack),
    FaultSample(CopiedStack),
    Switch(Switch),
}

pub struct CopiedStack {
    pub registers: Registers,
    pub bytes: Vec<u8>,
}

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Switch {
    Blocked,
    Preempted,
    Resumed,
}

pub struct Perf {
    buffers: Vec<Buffer>,
    layout: RecordParseInfo,
    /// How long one processor takes to fill its buffer with CPU samples.
    pub(crate) lasts_ns: u64,
    /// Records of any kind that found no room.
    pub(crate) lost: u64,
}

/// Stays mapped until this process ends.
struct Buffer {
    cpu_event: OwnedFd,
    /// It gives the context switches too, so that they go on while CPU samples pause.
    _fault_event: OwnedFd,
    fault_event_id: u64,
    page: *mut abi::perf_event_mmap_page,
    data: *const u8,
    bytes: usize,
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

fn open_event(mut attributes: abi::perf_event_attr, pid: u32, processor: usize) -> io::Result<OwnedFd> {
    let flags = abi::PERF_FLAG_FD_CLOEXEC as _;
    // SAFETY: whole attributes, and a new descriptor that nothing else owns.
    unsafe {
        let fd =
            perf_event_open_sys::perf_event_open(&mut attributes, pid as i32, processor as i32, -1, flags);
        Ok(OwnedFd::from_raw_fd(Errno::result(fd)?))
    }
}

fn record_layout(attributes: &abi::perf_event_attr) -> io::Result<RecordParseInfo> {
    // SAFETY: the kernel's struct, which has no padding.
    let bytes =
        unsafe { std::slice::from_raw_parts((&raw const *attributes).cast::<u8>(), size_of_val(attributes)) };
    let (attributes, _) = PerfEventAttr::parse::<_, byteorder::NativeEndian>(bytes)?;
    Ok(RecordParseInfo::new(&attributes, Endianness::NATIVE))
}

impl Perf {
    pub fn processors() -> usize {
        nix::unistd::sysconf(nix::unistd::SysconfVar::_NPROCESSORS_CONF).ok().flatten().unwrap_or(1) as usize
    }

    /// With `at_exec`, sampling begins when the process next starts a program.
    pub fn open(pid: u32, period_ns: u64, at_exec: bool) -> io::Result<Self> {
        let cpu = sampling(abi::PERF_COUNT_SW_CPU_CLOCK, period_ns, STACK_BYTES, at_exec);
        let mut faults =
            sampling(abi::PERF_COUNT_SW_PAGE_FAULTS, FAULTS_PER_SAMPLE, FAULT_STACK_BYTES, at_exec);
        faults.set_context_switch(1);
        // Each processor has a free allowance of 512 KB. More comes out of the limit on locked memory.
        let limit =
            nix::sys::resource::getrlimit(nix::sys::resource::Resource::RLIMIT_MEMLOCK)?.0.min(8 << 20);
        let processors = Self::processors();
        let wanted_bytes = 1 << ((512 << 10) + limit as usize / processors).min(2 << 20).ilog2();
        let mut buffers = Vec::new();
        for processor in 0..processors {
            let cpu_event = match open_event(cpu, pid, processor) {
                // A Jetson's power mode takes processors offline.
                Err(error) if error.raw_os_error() == Some(libc::ENODEV) => continue,
                event => event?,
            };
            buffers.push(Buffer::new(cpu_event, open_event(faults, pid, processor)?, wanted_bytes)?);
        }
        let least = buffers.iter().map(|buffer| buffer.bytes).min().ok_or(io::ErrorKind::Unsupported)?;
        let lasts_ns = least as u64 / u64::from(STACK_BYTES) * period_ns;
        Ok(Self { buffers, layout: record_layout(&cpu)?, lasts_ns, lost: 0 })
    }

    pub(crate) fn events(&self) -> u64 {
        2 * self.buffers.len() as u64
    }

    /// For every thread, and for those that they start.
    pub(crate) fn take_cpu_samples(&self, is_on: bool) {
        let request = if is_on { ioctls::ENABLE } else { ioctls::DISABLE };
        for buffer in &self.buffers {
            // SAFETY: a perf event of ours.
            unsafe { request(buffer.cpu_event.as_raw_fd(), 0) };
        }
    }

    /// Returns the share of the fullest buffer that was in use.
    pub(crate) fn drain(&mut self, records: &mut Vec<PerfRecord>) -> f64 {
        let mut fullest = 0.0_f64;
        for buffer in &self.buffers {
            let [head, tail] = buffer.positions();
            let end = head.load(Acquire);
            let mut position = tail.load(Relaxed);
            fullest = fullest.max((end - position) as f64 / buffer.bytes as f64);
            while position < end {
                let (record, length) = buffer.record_at(position, self.layout);
                match record.parse() {
                    Ok(EventRecord::Sample(sample)) => records.extend(buffer.sample(&sample)),
                    Ok(EventRecord::ContextSwitch(switch)) => records.extend(switch_record(&record, &switch)),
                    Ok(EventRecord::Lost(lost)) => self.lost += lost.count,
                    _ => {}
                }
                position += length;
            }
            tail.store(end, Release);
        }
        fullest
    }
}

fn switch_record(record: &RawEventRecord, switch: &ContextSwitchRecord) -> Option<PerfRecord> {
    let common = record.common_data().ok()?;
    let switch = match switch {
        ContextSwitchRecord::In { .. } => Switch::Resumed,
        ContextSwitchRecord::Out { preempted: TaskWasPreempted::Yes, .. } => Switch::Preempted,
        ContextSwitchRecord::Out { .. } => Switch::Blocked,
    };
    Some(PerfRecord {
        pid: common.pid? as u32,
        tid: common.tid? as u32,
        monotonic_ns: common.timestamp?,
        what: Happening::Switch(switch),
    })
}

/// Returns the start of the event's buffer, and how many bytes of data follow its first page.
fn map(event: &OwnedFd, wanted_bytes: usize) -> io::Result<(*mut u8, usize)> {
    for bytes in [wanted_bytes, 512 << 10, 256 << 10] {
        let access = libc::PROT_READ | libc::PROT_WRITE;
        // SAFETY: the kernel picks an unused address.
        let start = unsafe {
            libc::mmap(0 as _, *PAGE as usize + bytes, access, libc::MAP_SHARED, event.as_raw_fd(), 0)
        };
        if start != libc::MAP_FAILED {
            return Ok((start.cast(), bytes));
        }
    }
    Err(io::Error::last_os_error())
}

impl Buffer {
    fn new(cpu_event: OwnedFd, fault_event: OwnedFd, wanted_bytes: usize) -> io::Result<Self> {
        let (start, bytes) = map(&cpu_event, wanted_bytes)?;
        let mut fault_event_id = 0;
        // SAFETY: two perf events of ours, and room for the id.
        unsafe {
            Errno::result(ioctls::SET_OUTPUT(fault_event.as_raw_fd(), cpu_event.as_raw_fd()))?;
            Errno::result(ioctls::ID(fault_event.as_raw_fd(), &mut fault_event_id))?;
        }
        let data = start.wrapping_add(*PAGE as usize);
        Ok(Self { cpu_event, _fault_event: fault_event, fault_event_id, page: start.cast(), data, bytes })
    }

    fn positions(&self) -> [&AtomicU64; 2] {
        // SAFETY: two aligned words of the mapping, which the kernel too treats as atomic.
        unsafe {
            [&raw mut (*self.page).data_head, &raw mut (*self.page).data_tail]
                .map(|word| AtomicU64::from_ptr(word))
        }
    }

    /// Up to `length` bytes from a position, as far as they are in one piece.
    fn piece(&self, position: u64, length: usize) -> &[u8] {
        let start = position as usize % self.bytes;
        // SAFETY: inside the mapping; the kernel leaves what lies between tail and head alone.
        unsafe { std::slice::from_raw_parts(self.data.add(start), length.min(self.bytes - start)) }
    }

    /// With its length.
    fn record_at(&self, position: u64, layout: RecordParseInfo) -> (RawEventRecord<'_>, u64) {
        const HEADER_BYTES: usize = size_of::<abi::perf_event_header>();
        // SAFETY: records are aligned to the size of their header, which is therefore in one piece.
        let header =
            unsafe { self.piece(position, HEADER_BYTES).as_ptr().cast::<abi::perf_event_header>().read() };
        let body_bytes = usize::from(header.size).saturating_sub(HEADER_BYTES);
        let first = self.piece(position + HEADER_BYTES as u64, body_bytes);
        let body = match body_bytes - first.len() {
            0 => RawData::Single(first),
            rest => RawData::Split(first, self.piece(0, rest)),
        };
        (
            RawEventRecord::new(RecordType(header.type_), header.misc, body, layout),
            (HEADER_BYTES + body_bytes) as u64,
        )
    }

    fn sample(&self, sample: &SampleRecord) -> Option<PerfRecord> {
        let saved = sample.user_regs.as_ref()?;
        let [pc, sp, fp, lr] = PERF_REGISTERS.map(|number| saved.get(number).unwrap_or(0));
        let (room, used) = sample.user_stack?;
        let stack = CopiedStack {
            registers: Registers { pc, sp, fp, lr },
            bytes: room.get(0..used as usize)?.as_slice().into(),
        };
        let is_fault = sample.id == Some(self.fault_event_id);
        Some(PerfRecord {
            pid: sample.pid? as u32,
            tid: sample.tid? as u32,
            monotonic_ns: sample.timestamp?,
            what: if is_fault { Happening::FaultSample(stack) } else { Happening::CpuSample(stack) },
        })
    }
}
