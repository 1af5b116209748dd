//! Turns CUPTI's records and event timings into GPU work, each piece tied to the call that launched it.

use super::Model;
use super::calls::Open;
use super::patching::Candidate;
use super::thread::{Process, Thread};
use crate::cupti::Mode;
use jtrace_protocol::cuda::activity::{self, copy, kernel};
use jtrace_protocol::cuda::{DRIVER_CALLS, FLUSH_MS, Kind, LINK_BASE};
use jtrace_protocol::ring::Record;
use jtrace_symbols::patch::{Route, Target};
use jtrace_symbols::{SymbolTable, demangle};
use jtrace_trace::{GpuKind, GpuWork, MAX_TIME, RangeName, readable};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::os::unix::ffi::OsStrExt;
use std::rc::Rc;

/// Far more than can be in flight between two flushes.
const LAUNCHES_KEPT: usize = 1 << 17;

struct Launch {
    thread: u32,
    time: u64,
    stack: u32,
    ranges: Rc<[RangeName]>,
}

/// One process's part.
#[derive(Default)]
pub struct Gpu {
    launches: BTreeMap<u32, Launch>,
    /// The texts of each kernel's short name, full name and symbol.
    kernels: FxHashMap<u64, [u32; 3]>,
    /// What to add to CUPTI's times.
    clock_offset: u64,
    /// Why CUPTI is not used.
    reason: String,
    /// The least that was measured, since other work may have come between two events.
    bias_ns: Option<u64>,
    missing: u64,
    is_unflushed: bool,
    /// With events, contexts and streams are known by address, and numbered here.
    numbers: [FxHashMap<u32, u32>; 2],
}

pub fn driver_targets(symbols: &SymbolTable) -> Vec<(Target, &'static str)> {
    let mut targets = Vec::<(Target, &str)>::new();
    for ((name, _), index) in DRIVER_CALLS.iter().zip(0..) {
        for (suffix, per_thread) in [("", 0), ("_ptsz", 1), ("_ptds", 1)] {
            let addresses = symbols.function_named(&format!("{name}{suffix}"));
            if let Some(addresses) =
                addresses.filter(|addresses| targets.iter().all(|(known, _)| known.addresses != *addresses))
            {
                targets.push((
                    Target { addresses, route: Route::Row(LINK_BASE + 2 * index + per_thread) },
                    name,
                ));
            }
        }
    }
    targets
}

fn copy_name(copy_kind: u8) -> &'static str {
    let ends =
        ["Unknown", "Host-to-Device", "Device-to-Host", "Host-to-Array", "Array-to-Host", "Array-to-Array"];
    let more = ["Array-to-Device", "Device-to-Array", "Device-to-Device", "Host-to-Host", "Peer-to-Peer"];
    ends.into_iter().chain(more).nth(copy_kind.into()).unwrap_or("Unknown")
}

impl Model<'_> {
    pub(super) fn note_launch(&mut self, thread: &mut Thread, open: &Open) {
        let launch = Launch {
            thread: thread.id,
            time: open.start,
            stack: open.stack,
            ranges: thread.enclosing_ranges(),
        };
        let launches = &mut thread.process.borrow_mut().cuda.launches;
        launches.insert(open.subject as u32, launch);
        if launches.len() > LAUNCHES_KEPT {
            launches.pop_first();
        }
    }

    pub(super) fn cuda(&mut self, thread: &mut Thread, record: &Record, time: u64) {
        let Some(kind) = Kind::from_number(record.word(0)) else { return self.damaged() };
        let (process, value, text) =
            (thread.process.clone(), record.word(1), record.text().collect::<Vec<u8>>());
        let process = &mut *process.borrow_mut();
        match kind {
            Kind::WantsCupti => {
                let loaded: Vec<_> = process.space.modules().map(|mapped| mapped.module.binary.path.as_path()).collect();
                let found = if record.word(2) == 0 { self.gpu_choice.find(value as u32, &loaded) } else { Err("the program uses CUPTI itself".into()) };
                thread.answer(found.as_ref().ok().map(|path| [path.as_os_str().as_bytes(), b"\0"].concat()).as_deref());
                process.cuda.reason = found.map_or_else(|reason| reason, |path| path.display().to_string());
            }
            Kind::WantsEvents => self.fall_back_on_events(process, value as i32),
            Kind::UsingCupti => process.cuda.is_unflushed = true,
            Kind::Flushed => process.cuda.is_unflushed = false,
            Kind::Yielded => self.output.note_gap("the program began to use CUPTI itself, so CUDA is missing from then on. --cuda events works beside it.".into()),
            Kind::FunctionName => self.catalog.define_cuda(value as u16, &readable(&text), &mut self.output),
            Kind::KernelName => {
                let symbol = readable(&text);
                let names = [demangle::short(&symbol), demangle::full(&symbol), symbol].map(|name| self.text_id(name.bytes()));
                process.cuda.kernels.insert(value, names);
            }
            Kind::Clock => {
                process.cuda.clock_offset = time.wrapping_sub(value);
                process.cuda.missing = process.cuda.missing.saturating_add(record.word(2));
            }
            Kind::Activity => self.gpu_work(process, value, &text, None),
            Kind::Timed => {
                let start = self.clock.to_ns(record.word(2)).saturating_sub_signed(record.word(3) as i64);
                self.gpu_work(process, value, &text, Some((start, record.word(4))));
            }
            Kind::Bias => process.cuda.bias_ns = Some(value.min(process.cuda.bias_ns.unwrap_or(value))),
            Kind::Untimed => process.cuda.missing = process.cuda.missing.saturating_add(value),
        }
    }

    fn fall_back_on_events(&mut self, process: &mut Process, error: i32) {
        let path = &process.cuda.reason;
        process.cuda.reason = match error {
            0 => path.clone(),
            -1 => format!("{path} could not be loaded"),
            35 | 40 => "CUPTI is not permitted for this user".into(),
            12 | 39 => "another tool has CUPTI".into(),
            _ => format!(
                "{path} failed with error {error}, as one of the wrong version does; name another with --cupti"
            ),
        };
        let driver =
            process.space.modules().find(|mapped| mapped.module.binary.name().starts_with("libcuda.so"));
        match driver.filter(|_| self.gpu_choice.mode != Mode::Cupti) {
            Some(driver) => process.requests.waiting.push_back(Candidate {
                mapped: driver.clone(),
                is_program: false,
                is_late: false,
                is_driver: true,
            }),
            None => return self.output.note_gap(format!("CUDA was not traced: {}.", process.cuda.reason)),
        }
        process.cuda.is_unflushed = true;
    }

    /// `times` are a start and a duration, for a record that has none of its own.
    fn gpu_work(&mut self, process: &mut Process, key: u64, record: &[u8], times: Option<(u64, u64)>) {
        let bytes = |offset: usize, length: usize| {
            record.iter().skip(offset).take(length).rfold(0, |value, byte| value << 8 | u64::from(*byte))
        };
        let (word, gpu) = (|offset| bytes(offset, 4) as u32, &mut process.cuda);
        let (start, end) = (bytes(activity::START, 8), bytes(activity::END, 8));
        // CUPTI leaves the times 0 in work that had not finished.
        let Some((start, duration)) = times
            .or((start != 0 && end >= start).then(|| (start.wrapping_add(gpu.clock_offset), end - start)))
        else {
            gpu.missing += 1;
            return;
        };
        let mut work = GpuWork {
            start: start.min(MAX_TIME),
            duration: duration.min(MAX_TIME),
            process: process.id,
            ..GpuWork::default()
        };
        let (kind, place, correlation) = match word(0) {
            activity::KERNEL => {
                [work.name, work.full_name, work.symbol] = gpu
                    .kernels
                    .get(&key)
                    .copied()
                    .unwrap_or_else(|| [self.text_id("(unnamed kernel)".bytes()); 3]);
                let sizes: [u32; 8] = std::array::from_fn(|index| word(kernel::GRID + 4 * index));
                (work.grid, work.block, work.static_shared_bytes, work.dynamic_shared_bytes) =
                    (sizes[..3].into(), sizes[3..6].into(), sizes[6], sizes[7]);
                work.registers = bytes(kernel::REGISTERS, 2) as u32;
                (GpuKind::Kernel, kernel::DEVICE, kernel::CORRELATION)
            }
            activity::GRAPH => {
                work.name = self.text_id("[CUDA graph]".bytes());
                (GpuKind::Graph, copy::DEVICE, copy::CORRELATION)
            }
            activity::MEMSET => {
                (work.name, work.bytes) = (self.text_id("[CUDA memset]".bytes()), bytes(copy::BYTES, 8));
                (GpuKind::Memset, copy::DEVICE, copy::CORRELATION)
            }
            kind => {
                [work.copy_kind, work.source_kind, work.destination_kind] =
                    [copy::COPY_KIND, copy::SOURCE_KIND, copy::DESTINATION_KIND]
                        .map(|at| bytes(at, 1) as u32);
                (work.name, work.bytes) = (
                    self.text_id(format!("[CUDA memcpy {}]", copy_name(work.copy_kind as u8)).bytes()),
                    bytes(copy::BYTES, 8),
                );
                (
                    GpuKind::Copy,
                    copy::DEVICE,
                    if kind == activity::PEER_COPY { copy::PEER_CORRELATION } else { copy::CORRELATION },
                )
            }
        };
        (work.kind, work.correlation) = (kind.into(), word(correlation));
        [work.device, work.context, work.stream] = [0, 4, 8].map(|at| word(place + at));
        for (id, numbers) in [&mut work.context, &mut work.stream]
            .into_iter()
            .zip(&mut gpu.numbers)
            .filter(|_| times.is_some())
        {
            let next = numbers.len() as u32 + 1;
            *id = *numbers.entry(*id).or_insert(next);
        }
        match gpu.launches.get(&work.correlation) {
            Some(launch) => {
                (work.thread, work.launched_at, work.caller, work.ranges) =
                    (launch.thread, launch.time, launch.stack, launch.ranges.to_vec())
            }
            None if self.records_everything() => {}
            None => return,
        }
        self.output.emit(work);
    }

    pub(super) fn end_gpu(&mut self, process: &mut Process) {
        let Gpu { bias_ns, reason, missing, is_unflushed, .. } = std::mem::take(&mut process.cuda);
        if let Some(bias) = bias_ns.map(|ns| ns as f64 / 1e3) {
            self.output.note(format!("GPU times are from CUDA events ({reason}). Each is too long by at least {bias:.1} us, as measured, and on an idle stream by its launch too."));
        }
        if missing != 0 {
            self.output.note_gap(format!(
                "{missing} kernels or copies are missing: they had not finished at exit, or found no buffer."
            ));
        }
        if is_unflushed {
            self.output.note_gap(format!(
                "a CUDA process ended abruptly, so GPU work from about its last {FLUSH_MS} ms is missing."
            ));
        }
    }
}
