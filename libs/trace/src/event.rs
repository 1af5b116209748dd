//! Every kind of event. Kinds and field tags are part of the file format: add new ones, never reuse one.
//!
//! Times are nanoseconds since the run began. Ids start at 1, and 0 means none.

use crate::{
    Account, Allocation, Calls, GpuWork, Location, MemoryEnd, Range, Resident, Snapshot, Steps, Totals,
    Variable,
};
use prost::{DecodeError, Enumeration, Message};

/// Readers index tables by function id.
pub const MAX_FUNCTION_ID: u32 = 1 << 20;

/// About two years. Times are cut to it before they are added up, which keeps wild ones from overflowing.
pub const MAX_TIME: u64 = 1 << 56;

macro_rules! events {
    ($($kind:literal => $name:ident,)*) => {
        #[derive(Clone, PartialEq, Debug)]
        #[allow(clippy::large_enum_variant)] // Events are passed by reference, one at a time.
        pub enum Event {
            Calls(Calls),
            $($name($name),)*
        }

        impl Event {
            pub(crate) fn encode(&self, out: &mut Vec<u8>) {
                match self {
                    Self::Calls(calls) => calls.encode(out),
                    $(Self::$name(body) => prost::encoding::message::encode($kind, body, out),)*
                }
            }

            /// `None` for a kind that a later release added.
            pub(crate) fn decode(kind: u32, body: &[u8]) -> anyhow::Result<Option<Self>> {
                Ok(match kind {
                    1 => Some(Self::Calls(Calls::unpack(body)?)),
                    $($kind => Some(Self::$name(decode(body)?)),)*
                    _ => None,
                })
            }
        }

        $(impl From<$name> for Event {
            fn from(body: $name) -> Self {
                Self::$name(body)
            }
        })*
    };
}

fn decode<Body: Message + Default>(body: &[u8]) -> Result<Body, DecodeError> {
    Body::decode(body)
}

events! {
    2 => Run,
    3 => RunEnd,
    4 => Function,
    5 => Text,
    6 => Process,
    7 => Thread,
    8 => ThreadEnd,
    9 => Counted,
    10 => Note,
    11 => Stall,
    12 => Location,
    13 => Stack,
    14 => Sample,
    15 => LockWait,
    16 => Range,
    17 => GpuWork,
    18 => Totals,
    19 => CopySource,
    20 => Steps,
    21 => Snapshot,
    22 => Allocation,
    23 => Resident,
    24 => MemoryEnd,
}

/// The first event.
#[derive(Clone, PartialEq, Message)]
pub struct Run {
    #[prost(string, repeated, tag = "1")]
    pub command: Vec<String>,
    #[prost(string, tag = "2")]
    pub host: String,
    #[prost(string, tag = "3")]
    pub processor: String,
    #[prost(uint64, tag = "4")]
    pub started_unix_ns: u64,
    #[prost(string, tag = "5")]
    pub jtrace_version: String,
    /// The length of one tick of the clock that timed the calls.
    #[prost(double, tag = "6")]
    pub clock_resolution_ns: f64,
    /// `perf`, `timer` or `off`; or `proc`, for a process that could only be looked at through `/proc`.
    #[prost(string, tag = "7")]
    pub sampler: String,
    #[prost(uint32, tag = "8")]
    pub frequency_hz: u32,
    #[prost(uint32, optional, tag = "9")]
    pub rank: Option<u32>,
    /// The options that chose what to record, such as `--delay 1s`. Older files lack it.
    #[prost(string, optional, tag = "20")]
    pub scope: Option<String>,
    /// How many processors the run could use. Older files lack it.
    #[prost(uint32, tag = "21")]
    pub processors: u32,
    /// Every call that wakes or waits was traced, and is in [`Steps`].
    #[prost(bool, tag = "22")]
    pub has_steps: bool,
    /// The process was watched from outside, with no library. No call was counted, and the only steps are waits.
    #[prost(bool, tag = "23")]
    pub is_attached: bool,
    /// With `--trace memory`.
    #[prost(bool, tag = "24")]
    pub has_allocations: bool,
}

/// The last event.
#[derive(Clone, PartialEq, Message)]
pub struct RunEnd {
    #[prost(uint64, tag = "1")]
    pub duration_ns: u64,
    #[prost(int32, optional, tag = "2")]
    pub exit_code: Option<i32>,
    /// The name of the signal that killed the program.
    #[prost(string, optional, tag = "3")]
    pub signal: Option<String>,
    #[prost(uint64, tag = "4")]
    pub lost_calls: u64,
    #[prost(uint64, tag = "5")]
    pub lost_stacks: u64,
    /// An estimate of the time that tracing added to the program's threads, stalls aside.
    #[prost(uint64, tag = "6")]
    pub overhead_ns: u64,
    /// An estimate of what timing adds to one call.
    #[prost(double, tag = "7")]
    pub call_cost_ns: f64,
    /// The part of that which falls inside the call's own duration.
    #[prost(double, tag = "8")]
    pub call_bias_ns: f64,
    /// An unknown number of calls went unseen, and a [`Note`] says why.
    #[prost(bool, tag = "9")]
    pub is_incomplete: bool,
    /// What timing adds to one call of a chosen function, as measured in the run.
    #[prost(double, tag = "10")]
    pub function_cost_ns: f64,
    /// The part of the duration in which recording was on.
    #[prost(uint64, tag = "11")]
    pub recorded_ns: u64,
    /// An estimate of how much longer the run took for being traced. It covers stalls, and allows for threads
    /// that ran side by side. Older files lack it.
    #[prost(uint64, optional, tag = "12")]
    pub added_ns: Option<u64>,
    /// jtrace had attached to the process, which runs on.
    #[prost(bool, tag = "13")]
    pub is_left_running: bool,
}

/// Comes before the first use of its id, and may be repeated. Several ids may share a name.
#[derive(Clone, PartialEq, Message)]
pub struct Function {
    #[prost(uint32, tag = "1")]
    pub id: u32,
    #[prost(string, tag = "2")]
    pub name: String,
    #[prost(enumeration = "Domain", tag = "3")]
    pub domain: i32,
    #[prost(enumeration = "Transfer", tag = "4")]
    pub transfer: i32,
    #[prost(string, tag = "5")]
    pub module: String,
    /// Its later calls were not traced. A function is defined again to say so.
    #[prost(bool, tag = "6")]
    pub is_cut_short: bool,
}

/// Which report a function's calls belong to. The `domain` field is compared as a number, so that a
/// domain from a later release matches none of these.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug, Enumeration)]
#[repr(i32)]
pub enum Domain {
    Os = 0,
    User = 1,
    Allocator = 2,
    /// For both of these, a call's subject is the correlation of the [`GpuWork`] that it started.
    CudaRuntime = 3,
    CudaDriver = 4,
    Mpi = 5,
}

/// Whether a successful call's result is a number of bytes moved.
#[derive(Clone, Copy, PartialEq, Eq, Debug, Enumeration)]
#[repr(i32)]
pub enum Transfer {
    None = 0,
    Reads = 1,
    Writes = 2,
}

/// The name of a file or lock. It may come after the first use of its id.
#[derive(Clone, PartialEq, Message)]
pub struct Text {
    #[prost(uint32, tag = "1")]
    pub id: u32,
    #[prost(string, tag = "2")]
    pub text: String,
    /// For a lock in a module that had no name for it.
    #[prost(message, optional, tag = "3")]
    pub variable: Option<Variable>,
}

impl Text {
    pub fn new(id: u32, text: impl Into<String>) -> Self {
        Self { id, text: text.into(), variable: None }
    }
}

/// One program image: `exec` starts a new one under the same pid.
#[derive(Clone, PartialEq, Message)]
pub struct Process {
    #[prost(uint32, tag = "1")]
    pub id: u32,
    #[prost(uint32, tag = "2")]
    pub pid: u32,
    /// The image that forked, spawned or became this one.
    #[prost(uint32, tag = "3")]
    pub parent: u32,
    #[prost(uint64, tag = "4")]
    pub start: u64,
    #[prost(string, repeated, tag = "5")]
    pub command: Vec<String>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Thread {
    #[prost(uint32, tag = "1")]
    pub id: u32,
    #[prost(uint32, tag = "2")]
    pub process: u32,
    #[prost(uint32, tag = "3")]
    pub tid: u32,
    #[prost(uint64, tag = "4")]
    pub start: u64,
}

#[derive(Clone, PartialEq, Message)]
pub struct ThreadEnd {
    #[prost(uint32, tag = "1")]
    pub thread: u32,
    #[prost(uint64, tag = "2")]
    pub time: u64,
    /// By the kernel's account, as last seen.
    #[prost(uint64, tag = "3")]
    pub cpu_ns: u64,
    #[prost(string, tag = "4")]
    pub name: String,
    /// Older files lack it, and so do runs with no sampler.
    #[prost(message, optional, tag = "5")]
    pub account: Option<Account>,
    /// A [`Stack`] of one frame: the function that the thread was started with. 0 for a process's first thread.
    #[prost(uint32, tag = "6")]
    pub start_function: u32,
    /// The thread worked for jtrace, as CUPTI's do. It has no calls or samples, and is in no report.
    #[prost(bool, tag = "7")]
    pub is_helper: bool,
}

/// Calls that were counted and not timed, since the thread's previous such event.
#[derive(Clone, PartialEq, Message)]
pub struct Counted {
    #[prost(uint32, tag = "1")]
    pub thread: u32,
    #[prost(uint64, tag = "2")]
    pub time: u64,
    #[prost(uint32, tag = "3")]
    pub function: u32,
    #[prost(uint64, tag = "4")]
    pub calls: u64,
    /// For stdio: as in a `Call`, and the bytes that all of them moved.
    #[prost(uint32, tag = "5")]
    pub caller: u32,
    #[prost(uint32, tag = "6")]
    pub file: u32,
    #[prost(uint64, tag = "7")]
    pub bytes: u64,
}

/// The file that a call such as `sendfile` read. The `Call` itself has the file that was written, and the time.
#[derive(Clone, PartialEq, Message)]
pub struct CopySource {
    #[prost(uint32, tag = "1")]
    pub thread: u32,
    #[prost(uint64, tag = "2")]
    pub time: u64,
    /// A second id of the call's function, whose transfer is `Reads`.
    #[prost(uint32, tag = "3")]
    pub function: u32,
    #[prost(uint32, tag = "4")]
    pub caller: u32,
    #[prost(uint32, tag = "5")]
    pub file: u32,
    #[prost(uint64, tag = "6")]
    pub bytes: u64,
}

/// A sentence for the user on what is missing, and how to get it.
#[derive(Clone, PartialEq, Message)]
pub struct Note {
    #[prost(string, tag = "1")]
    pub text: String,
}

/// A thread waited for jtrace to make room in its ring.
#[derive(Clone, PartialEq, Message)]
pub struct Stall {
    #[prost(uint32, tag = "1")]
    pub thread: u32,
    #[prost(uint64, tag = "2")]
    pub start: u64,
    #[prost(uint64, tag = "3")]
    pub duration: u64,
}

/// A call stack, as its innermost location and the stack of that location's caller.
#[derive(Clone, PartialEq, Message)]
pub struct Stack {
    #[prost(uint32, tag = "1")]
    pub id: u32,
    /// A smaller id, or 0 for the outermost frame known.
    #[prost(uint32, tag = "2")]
    pub caller: u32,
    #[prost(uint32, tag = "3")]
    pub location: u32,
    /// The outermost frame known is not the thread's start.
    #[prost(bool, tag = "4")]
    pub cut: bool,
}

/// A share of a thread's time, ending at `time`. No instant is in two samples.
#[derive(Clone, PartialEq, Message)]
pub struct Sample {
    #[prost(uint32, tag = "1")]
    pub thread: u32,
    #[prost(uint64, tag = "2")]
    pub time: u64,
    #[prost(uint32, tag = "3")]
    pub stack: u32,
    /// The function of libc or the system call that the stack was in, if any, or [`crate::PAGE_FAULTS`].
    #[prost(uint32, tag = "4")]
    pub function: u32,
    #[prost(uint64, tag = "5")]
    pub cpu_ns: u64,
    #[prost(uint64, tag = "6")]
    pub wait_ns: u64,
    #[prost(enumeration = "Wait", tag = "7")]
    pub wait: i32,
    /// The call had not returned when the thread or the run ended.
    #[prost(bool, tag = "8")]
    pub unfinished: bool,
    /// No stack was taken for this time. It has another sample's, or one that ends in a made-up frame.
    #[prost(bool, tag = "9")]
    pub is_borrowed: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug, Enumeration)]
#[repr(i32)]
pub enum Wait {
    Other = 0,
    Lock = 1,
    Io = 2,
    Sleep = 3,
    /// For work, or for another thread or process to finish.
    Idle = 4,
}

/// Time that one thread waited for a lock while another held it. A wait with several holders in turn is several
/// of these, each ending at its own `time`. Short waits of one pair are added up.
#[derive(Clone, PartialEq, Message)]
pub struct LockWait {
    /// A [`Text`].
    #[prost(uint32, tag = "1")]
    pub lock: u32,
    #[prost(uint32, tag = "2")]
    pub thread: u32,
    /// A [`Stack`], as is `holder`.
    #[prost(uint32, tag = "3")]
    pub waiter: u32,
    #[prost(uint32, tag = "4")]
    pub holder_thread: u32,
    #[prost(uint32, tag = "5")]
    pub holder: u32,
    /// When the last of these waits ended.
    #[prost(uint64, tag = "6")]
    pub time: u64,
    #[prost(uint64, tag = "7")]
    pub waits: u64,
    #[prost(uint64, tag = "8")]
    pub total_ns: u64,
    /// The longest whole wait that this is a part of.
    #[prost(uint64, tag = "9")]
    pub max_ns: u64,
    /// The long calls that the holder was in meanwhile.
    #[prost(message, repeated, tag = "10")]
    pub holder_calls: Vec<Share>,
    #[prost(bool, tag = "11")]
    pub unfinished: bool,
}

#[derive(Clone, Copy, PartialEq, Message)]
pub struct Share {
    #[prost(uint32, tag = "1")]
    pub function: u32,
    #[prost(uint64, tag = "2")]
    pub ns: u64,
}
