//! What the kernel's records say.

use byteorder::NativeEndian;
use jtrace_protocol::arch::PERF_REGISTERS;
use jtrace_protocol::message::Registers;
use jtrace_trace::readable;
use linux_perf_event_reader::{EventRecord, Mmap2FileId, Mmap2Record, RawEventRecord, SampleRecord};
use perf_event_open_sys::bindings as abi;
use rustc_hash::FxHashSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

pub struct PerfRecord {
    pub pid: u32,
    pub tid: u32,
    pub monotonic_ns: u64,
    pub what: RecordBody,
}

pub enum RecordBody {
    CpuSample(CopiedStack),
    FaultSample(CopiedStack),
    Switch(Switch),
    /// Only for a process that was running already, where no library tells of such things.
    TaskChange(TaskChange),
}

pub enum TaskChange {
    Began { parent_pid: u32, parent_tid: u32 },
    Renamed(String),
    StartedProgram { name: String },
    MappedCode(Box<CodeMapping>),
    Ended,
}

pub struct CodeMapping {
    pub start: u64,
    pub offset: u64,
    pub inode: u64,
    pub path: PathBuf,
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

impl PerfRecord {
    pub(super) fn of(
        raw: &RawEventRecord,
        parsed: EventRecord,
        fault_events: &FxHashSet<u64>,
    ) -> Option<Self> {
        let (ids, change) = match parsed {
            EventRecord::Sample(sample) => return Self::of_sample(&sample, fault_events),
            EventRecord::Fork(fork) => (
                [fork.pid, fork.tid],
                TaskChange::Began { parent_pid: fork.ppid as u32, parent_tid: fork.ptid as u32 },
            ),
            EventRecord::Exit(exit) => ([exit.pid, exit.tid], TaskChange::Ended),
            EventRecord::Comm(naming) => {
                let name = readable(&naming.name.as_slice());
                let change = if naming.is_execve {
                    TaskChange::StartedProgram { name }
                } else {
                    TaskChange::Renamed(name)
                };
                ([naming.pid, naming.tid], change)
            }
            EventRecord::Mmap2(mapping) => {
                ([mapping.pid, mapping.tid], TaskChange::MappedCode(code_mapping(&mapping)?))
            }
            _ => return None,
        };
        let [pid, tid] = ids.map(|id| id as u32);
        Some(Self {
            pid,
            tid,
            monotonic_ns: raw.common_data().ok()?.timestamp?,
            what: RecordBody::TaskChange(change),
        })
    }

    /// These come by the hundred thousand, and the general parser takes several times as long. Such a record has only
    /// the fields that all records end with.
    pub(super) fn of_switch(record: &RawEventRecord) -> Option<Self> {
        let flags = u32::from(record.misc);
        let switch = if flags & abi::PERF_RECORD_MISC_SWITCH_OUT == 0 {
            Switch::Resumed
        } else if flags & abi::PERF_RECORD_MISC_SWITCH_OUT_PREEMPT != 0 {
            Switch::Preempted
        } else {
            Switch::Blocked
        };
        let mut fields = record.data;
        Some(Self {
            pid: fields.read_u32::<NativeEndian>().ok()?,
            tid: fields.read_u32::<NativeEndian>().ok()?,
            monotonic_ns: fields.read_u64::<NativeEndian>().ok()?,
            what: RecordBody::Switch(switch),
        })
    }

    fn of_sample(sample: &SampleRecord, fault_events: &FxHashSet<u64>) -> Option<Self> {
        let saved = sample.user_regs.as_ref()?;
        let [pc, sp, fp, lr] = PERF_REGISTERS.map(|number| saved.get(number).unwrap_or(0));
        let (room, used) = sample.user_stack?;
        let stack = CopiedStack {
            registers: Registers { pc, sp, fp, lr },
            bytes: room.get(0..used as usize)?.as_slice().into(),
        };
        let is_fault = sample.id.is_some_and(|event| fault_events.contains(&event));
        Some(Self {
            pid: sample.pid? as u32,
            tid: sample.tid? as u32,
            monotonic_ns: sample.timestamp?,
            what: if is_fault { RecordBody::FaultSample(stack) } else { RecordBody::CpuSample(stack) },
        })
    }
}

fn code_mapping(mapping: &Mmap2Record) -> Option<Box<CodeMapping>> {
    let Mmap2FileId::InodeAndVersion(file) = &mapping.file_id else { return None };
    let path = mapping.path.as_slice();
    Some(Box::new(CodeMapping {
        start: mapping.address,
        offset: mapping.page_offset,
        inode: file.inode,
        path: OsStr::from_bytes(path.strip_suffix(b" (deleted)").unwrap_or(&path)).into(),
    }))
}
