//! The sampler that does not touch the program: the kernel's perf events, in user mode only.
//!
//! There is one event for each processor, inherited by every thread and child.

use jtrace_protocol::arch::PERF_REGISTERS;
use jtrace_symbols::Registers;
use perf_event_open_sys::bindings as abi;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::sync::atomic::{AtomicU64, Ordering::*};

/// The most that the kernel allows in one sample.
const STACK_BYTES: u32 = 63 << 10;

pub(crate) struct CpuSample {
    pub pid: u32,
    pub tid: u32,
    pub monotonic_ns: u64,
    pub registers: Registers,
    pub stack: Vec<u8>,
}

pub struct Perf {
    buffers: Vec<Buffer>,
    /// How long one processor takes to fill its buffer.
    pub(crate) lasts_ns: u64,
    pub(crate) lost: u64,
}

/// Stays mapped until this process ends.
struct Buffer {
    _event: OwnedFd,
    page: *mut abi::perf_event_mmap_page,
    data: *const u8,
    bytes: usize,
}

fn open_event(pid: u32, processor: usize, period_ns: u64, at_exec: bool) -> io::Result<OwnedFd> {
    let mut attributes = abi::perf_event_attr {
        size: abi::PERF_ATTR_SIZE_VER5,
        type_: abi::PERF_TYPE_SOFTWARE,
        config: abi::PERF_COUNT_SW_CPU_CLOCK.into(),
        sample_type: u64::from(
            abi::PERF_SAMPLE_TID
                | abi::PERF_SAMPLE_TIME
                | abi::PERF_SAMPLE_REGS_USER
                | abi::PERF_SAMPLE_STACK_USER,
        ),
        sample_regs_user: PERF_REGISTERS.0.iter().map(|number| 1 << number).sum(),
        sample_stack_user: STACK_BYTES,
        clockid: libc::CLOCK_MONOTONIC,
        ..Default::default()
    };
    attributes.sample_period = period_ns;
    attributes.set_inherit(1);
    attributes.set_exclude_kernel(1);
    attributes.set_exclude_hv(1);
    attributes.set_use_clockid(1);
    attributes.set_disabled(at_exec.into());
    attributes.set_enable_on_exec(at_exec.into());
    let flags = abi::PERF_FLAG_FD_CLOEXEC as _;
    // SAFETY: whole attributes, and a new descriptor that nothing else owns.
    unsafe {
        let fd =
            perf_event_open_sys::perf_event_open(&mut attributes, pid as i32, processor as i32, -1, flags);
        Ok(OwnedFd::from_raw_fd(nix::errno::Errno::result(fd)?))
    }
}

impl Perf {
    pub fn processors() -> usize {
        nix::unistd::sysconf(nix::unistd::SysconfVar::_NPROCESSORS_CONF).ok().flatten().unwrap_or(1) as usize
    }

    /// With `at_exec`, sampling begins when the process next starts a program.
    pub fn open(pid: u32, period_ns: u64, at_exec: bool) -> io::Result<Self> {
        let events: Vec<OwnedFd> = (0..Self::processors())
            .map(|processor| open_event(pid, processor, period_ns, at_exec))
            // A Jetson's power mode takes processors offline.
            .filter(|event| !event.as_ref().is_err_and(|error| error.raw_os_error() == Some(libc::ENODEV)))
            .collect::<io::Result<_>>()?;
        // Each processor has a free allowance of 512 KB. More comes out of the limit on locked memory.
        let limit =
            nix::sys::resource::getrlimit(nix::sys::resource::Resource::RLIMIT_MEMLOCK)?.0.min(8 << 20);
        let wanted = 1 << ((512 << 10) + limit as usize / events.len().max(1)).min(2 << 20).ilog2();
        let buffers =
            events.into_iter().map(|event| Buffer::map(event, wanted)).collect::<io::Result<Vec<_>>>()?;
        let least = buffers.iter().map(|buffer| buffer.bytes).min().ok_or(io::ErrorKind::Unsupported)?;
        Ok(Self { buffers, lasts_ns: least as u64 / u64::from(STACK_BYTES) * period_ns, lost: 0 })
    }

    pub(crate) fn drain(&mut self, samples: &mut Vec<CpuSample>) {
        for buffer in &self.buffers {
            let ([head, tail], mut at) = (buffer.positions(), buffer.positions()[1].load(Relaxed));
            let end = head.load(Acquire);
            while at < end {
                let (kind, length) = (buffer.word(at) as u32, buffer.word(at) >> 48);
                match kind {
                    abi::PERF_RECORD_SAMPLE => samples.extend(buffer.sample(at)),
                    abi::PERF_RECORD_LOST => self.lost += buffer.word(at + 16),
                    _ => {}
                }
                at += length.max(8);
            }
            tail.store(end, Release);
        }
    }
}

impl Buffer {
    fn map(event: OwnedFd, wanted: usize) -> io::Result<Self> {
        let page = *crate::memory::PAGE as usize;
        for bytes in [wanted, 512 << 10, 256 << 10] {
            let access = libc::PROT_READ | libc::PROT_WRITE;
            // SAFETY: the kernel picks an unused address.
            let start =
                unsafe { libc::mmap(0 as _, page + bytes, access, libc::MAP_SHARED, event.as_raw_fd(), 0) };
            if start != libc::MAP_FAILED {
                return Ok(Self {
                    _event: event,
                    page: start.cast(),
                    data: start.cast::<u8>().wrapping_add(page),
                    bytes,
                });
            }
        }
        Err(io::Error::last_os_error())
    }

    fn positions(&self) -> [&AtomicU64; 2] {
        // SAFETY: two aligned words of the mapping, which the kernel too treats as atomic.
        unsafe {
            [&raw mut (*self.page).data_head, &raw mut (*self.page).data_tail]
                .map(|word| AtomicU64::from_ptr(word))
        }
    }

    /// Up to `length` bytes from a position, as far as they are in one piece.
    fn piece(&self, at: u64, length: usize) -> &[u8] {
        let start = at as usize % self.bytes;
        // SAFETY: inside the mapping; the kernel leaves what lies between tail and head alone.
        unsafe { std::slice::from_raw_parts(self.data.add(start), length.min(self.bytes - start)) }
    }

    fn word(&self, at: u64) -> u64 {
        self.piece(at, 8).try_into().map_or(0, u64::from_ne_bytes)
    }

    fn sample(&self, at: u64) -> Option<CpuSample> {
        (self.word(at + 24) == u64::from(abi::PERF_SAMPLE_REGS_ABI_64)).then_some(())?;
        let [pc, sp, fp, lr] = PERF_REGISTERS.1.map(|index| self.word(at + 32 + 8 * index as u64));
        let stack = at + 40 + 8 * PERF_REGISTERS.0.len() as u64;
        let room = self.word(stack - 8);
        let used = if room == 0 { 0 } else { self.word(stack + room).min(room) as usize };
        let first = self.piece(stack, used);
        Some(CpuSample {
            pid: self.word(at + 8) as u32,
            tid: (self.word(at + 8) >> 32) as u32,
            monotonic_ns: self.word(at + 16),
            registers: Registers { pc, sp, fp, lr, interrupted: true },
            stack: [first, self.piece(0, used - first.len())].concat(),
        })
    }
}
