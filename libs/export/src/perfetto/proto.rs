//! The few messages of Perfetto's `trace.proto` that we write, with its field numbers.

use prost::Message;

pub const SLICE_BEGIN: u32 = 1;
pub const SLICE_END: u32 = 2;
pub const INSTANT: u32 = 3;
pub const COUNTER: u32 = 4;

pub const UNIT_BYTES: u32 = 3;

pub const STATE_CLEARED: u32 = 1;
pub const NEEDS_STATE: u32 = 2;

#[derive(Message)]
pub struct Packet {
    #[prost(uint64, optional, tag = "8")]
    pub timestamp: Option<u64>,
    #[prost(uint32, tag = "10")]
    pub sequence: u32,
    #[prost(message, optional, tag = "11")]
    pub event: Option<TrackEvent>,
    #[prost(message, optional, boxed, tag = "12")]
    pub interned: Option<Box<Interned>>,
    #[prost(uint32, tag = "13")]
    pub flags: u32,
    #[prost(message, optional, boxed, tag = "60")]
    pub track: Option<Box<Track>>,
    #[prost(message, optional, tag = "66")]
    pub sample: Option<PerfSample>,
}

#[derive(Message)]
pub struct TrackEvent {
    #[prost(uint64, optional, tag = "3")]
    pub category: Option<u64>,
    #[prost(message, repeated, tag = "4")]
    pub arguments: Vec<Argument>,
    #[prost(uint32, tag = "9")]
    pub kind: u32,
    #[prost(uint64, tag = "10")]
    pub name: u64,
    #[prost(uint64, tag = "11")]
    pub track: u64,
    #[prost(int64, optional, tag = "30")]
    pub counter_value: Option<i64>,
    #[prost(fixed64, optional, tag = "47")]
    pub flow: Option<u64>,
    #[prost(fixed64, optional, tag = "48")]
    pub ending_flow: Option<u64>,
}

#[derive(Message)]
pub struct Argument {
    #[prost(uint64, tag = "1")]
    pub name: u64,
    #[prost(int64, optional, tag = "4")]
    pub integer: Option<i64>,
    #[prost(double, optional, tag = "5")]
    pub real: Option<f64>,
    #[prost(uint64, optional, tag = "17")]
    pub text: Option<u64>,
}

#[derive(Message)]
pub struct Track {
    #[prost(uint64, tag = "1")]
    pub uuid: u64,
    #[prost(string, tag = "2")]
    pub name: String,
    #[prost(message, optional, tag = "3")]
    pub process: Option<Process>,
    #[prost(message, optional, tag = "4")]
    pub thread: Option<Thread>,
    #[prost(uint64, tag = "5")]
    pub parent: u64,
    #[prost(message, optional, tag = "8")]
    pub counter: Option<Counter>,
}

#[derive(Message)]
pub struct Counter {
    #[prost(uint32, tag = "3")]
    pub unit: u32,
}

#[derive(Message)]
pub struct Process {
    #[prost(uint32, required, tag = "1")]
    pub pid: u32,
    #[prost(string, tag = "6")]
    pub name: String,
}

#[derive(Message)]
pub struct Thread {
    #[prost(uint32, required, tag = "1")]
    pub pid: u32,
    #[prost(uint32, required, tag = "2")]
    pub tid: u32,
    #[prost(string, tag = "5")]
    pub name: String,
}

#[derive(Message)]
pub struct PerfSample {
    #[prost(uint32, tag = "2")]
    pub pid: u32,
    #[prost(uint32, tag = "3")]
    pub tid: u32,
    #[prost(uint64, tag = "4")]
    pub callstack: u64,
}

#[derive(Message)]
pub struct Interned {
    #[prost(message, optional, tag = "1")]
    pub category: Option<Text>,
    #[prost(message, optional, tag = "2")]
    pub event_name: Option<Text>,
    #[prost(message, optional, tag = "3")]
    pub argument_name: Option<Text>,
    #[prost(message, optional, tag = "5")]
    pub function_name: Option<Text>,
    #[prost(message, optional, tag = "6")]
    pub frame: Option<Frame>,
    #[prost(message, optional, tag = "7")]
    pub callstack: Option<Callstack>,
    #[prost(message, optional, tag = "17")]
    pub mapping_path: Option<Text>,
    #[prost(message, optional, tag = "19")]
    pub mapping: Option<Mapping>,
    #[prost(message, optional, tag = "29")]
    pub argument_text: Option<Text>,
}

#[derive(Message)]
pub struct Text {
    #[prost(uint64, tag = "1")]
    pub id: u64,
    #[prost(string, required, tag = "2")]
    pub text: String,
}

#[derive(Message)]
pub struct Frame {
    #[prost(uint64, tag = "1")]
    pub id: u64,
    #[prost(uint64, tag = "2")]
    pub function_name: u64,
    #[prost(uint64, tag = "3")]
    pub mapping: u64,
    #[prost(uint64, tag = "4")]
    pub address: u64,
}

#[derive(Message)]
pub struct Callstack {
    #[prost(uint64, tag = "1")]
    pub id: u64,
    /// Outermost first.
    #[prost(uint64, repeated, packed = "false", tag = "2")]
    pub frames: Vec<u64>,
}

#[derive(Message)]
pub struct Mapping {
    #[prost(uint64, tag = "1")]
    pub id: u64,
    #[prost(uint64, tag = "7")]
    pub path: u64,
}
