//! Timed calls, which are nearly all of a file and so have an encoding of their own.
//!
//! Each call stores its function, its times, and only those other fields that differ from a recent call
//! of the same function. Like values stand together in columns, where they compress best.

use crate::MAX_FUNCTION_ID;
use anyhow::{Context, ensure};
use prost::Message;

pub const MAX_BATCH: usize = 1 << 16;

/// Calls of one thread, in the order in which they ended: a call comes after those nested in it.
#[derive(Clone, PartialEq, Debug, Default)]
pub struct Calls {
    pub thread: u32,
    pub calls: Vec<Call>,
}

#[derive(Clone, Copy, PartialEq, Debug, Default)]
pub struct Call {
    pub start: u64,
    /// For an unfinished call, the time until it was last known to be open.
    pub duration: u64,
    /// The argument that matters: a descriptor, an address or a size.
    pub subject: u64,
    pub result: i64,
    /// For a chosen function: the net time in recorded calls made directly from it.
    pub nested_ns: u64,
    /// For a chosen function: what tracing it and the calls inside it added to `duration`, as measured.
    pub overhead_ns: u64,
    pub function: u32,
    /// A `Stack`: the call's own if that was taken, else the latest taken at the same call site, else the
    /// call site alone.
    pub caller: u32,
    /// A `Text`: the file, pipe or socket that the call was about.
    pub file: u32,
    /// The function of the recorded call that this one was made from.
    pub parent: u32,
    /// 0 unless the call failed.
    pub errno: u16,
    pub failed: bool,
    /// It never returned.
    pub unfinished: bool,
    /// Made, directly or not, from another call of the same function.
    pub recursive: bool,
}

const FIELDS: usize = 8;
/// A call is compared with the latest one whose function id is the same modulo this.
const RECENT: usize = 64;

impl Call {
    pub fn end(&self) -> u64 {
        self.start.wrapping_add(self.duration)
    }

    /// What it would have taken untraced.
    #[inline(always)]
    pub fn net_ns(&self) -> u64 {
        self.duration.saturating_sub(self.overhead_ns)
    }

    #[inline(always)]
    fn fields(&self) -> [u64; FIELDS] {
        let flags =
            u64::from(self.failed) | (u64::from(self.unfinished) << 1) | (u64::from(self.recursive) << 2);
        let status = (u64::from(self.errno) << 8) | flags;
        let [caller, file, parent] = [self.caller, self.file, self.parent].map(u64::from);
        [caller, self.subject, self.result as u64, status, file, parent, self.nested_ns, self.overhead_ns]
    }

    #[inline(always)]
    fn repeats(&self, other: &Self) -> bool {
        Self { start: other.start, duration: other.duration, ..*self } == *other
    }

    #[inline(always)]
    fn from_fields(fields: [u64; FIELDS]) -> Self {
        let [caller, subject, result, status, file, parent, nested_ns, overhead_ns] = fields;
        Self {
            subject,
            result: result as i64,
            nested_ns,
            overhead_ns,
            caller: caller as u32,
            file: file as u32,
            parent: parent as u32,
            errno: (status >> 8) as u16,
            failed: status & 1 != 0,
            unfinished: status & 2 != 0,
            recursive: status & 4 != 0,
            ..Self::default()
        }
    }
}

#[derive(Message)]
pub(crate) struct Columns {
    #[prost(uint32, tag = "1")]
    thread: u32,
    /// One byte a call, with a bit for each field that has a difference in `differences`.
    #[prost(bytes, tag = "2")]
    changes: Vec<u8>,
    #[prost(bytes, tag = "3")]
    functions: Vec<u8>,
    /// From the end of the previous call.
    #[prost(bytes, tag = "4")]
    gaps: Vec<u8>,
    #[prost(bytes, tag = "5")]
    durations: Vec<u8>,
    #[prost(bytes, tag = "6")]
    differences: Vec<u8>,
}

/// Appends a varint. The shortest two lengths are by far the most common.
#[inline(always)]
fn put(column: &mut Vec<u8>, value: u64) {
    match value {
        ..0x80 => column.push(value as u8),
        0x80..0x4000 => column.extend_from_slice(&[value as u8 | 0x80, (value >> 7) as u8]),
        _ => prost::encoding::encode_varint(value, column),
    }
}

/// The difference in protobuf's zigzag form, in which a small negative number is small too.
#[inline(always)]
fn zigzag(from: u64, to: u64) -> u64 {
    let difference = to.wrapping_sub(from) as i64;
    ((difference << 1) ^ (difference >> 63)) as u64
}

#[inline(always)]
fn take(column: &mut &[u8]) -> Option<u64> {
    if let [value @ ..0x80, rest @ ..] = *column {
        *column = rest;
        return Some((*value).into());
    }
    let mut rest = *column;
    let value = prost::encoding::decode_varint(&mut rest).ok();
    *column = rest;
    value
}

#[inline(always)]
fn take_difference(column: &mut &[u8], from: u64) -> Option<u64> {
    take(column).map(|zigzag| from.wrapping_add((zigzag >> 1) ^ (zigzag & 1).wrapping_neg()))
}

impl Calls {
    pub(crate) fn encode(&self, out: &mut Vec<u8>) {
        prost::encoding::message::encode(1, &self.pack(), out);
    }

    fn pack(&self) -> Columns {
        let [mut changes, mut functions, mut gaps, mut durations, mut differences] =
            std::array::from_fn(|_| Vec::with_capacity(self.calls.len() + 16));
        let mut recent = [[0; FIELDS]; RECENT];
        let mut end = 0_u64;
        let mut rest = &self.calls[..];
        while let Some((call, later)) = rest.split_first() {
            put(&mut functions, call.function.into());
            put(&mut gaps, zigzag(end, call.start));
            put(&mut durations, call.duration);
            let earlier = &mut recent[call.function as usize % RECENT];
            let mut changed = 0;
            for (field, value) in call.fields().into_iter().enumerate() {
                if earlier[field] != value {
                    put(&mut differences, zigzag(earlier[field], value));
                    earlier[field] = value;
                    changed |= 1 << field;
                }
            }
            changes.push(changed);
            end = call.end();
            rest = later;
            // A tight loop repeats one call, and is where speed matters. An id below 0x80 is one byte as a varint.
            if call.function < 0x80 {
                let repeats = later.iter().take_while(|next| next.repeats(call)).count();
                for next in &later[..repeats] {
                    put(&mut gaps, zigzag(end, next.start));
                    put(&mut durations, next.duration);
                    end = next.end();
                }
                changes.resize(changes.len() + repeats, 0);
                functions.resize(functions.len() + repeats, call.function as u8);
                rest = &later[repeats..];
            }
        }
        Columns { thread: self.thread, changes, functions, gaps, durations, differences }
    }

    pub(crate) fn unpack(body: &[u8]) -> anyhow::Result<Self> {
        let columns = Columns::decode(body)?;
        ensure!(columns.changes.len() <= MAX_BATCH, "a batch has more than {MAX_BATCH} calls");
        Ok(Self { thread: columns.thread, calls: columns.calls().context("a batch of calls is malformed")? })
    }
}

impl Columns {
    fn calls(&self) -> Option<Vec<Call>> {
        let [mut functions, mut gaps, mut durations, mut differences] =
            [&self.functions, &self.gaps, &self.durations, &self.differences].map(Vec::as_slice);
        let mut recent = [Call::default(); RECENT];
        let mut end = 0;
        let mut calls = Vec::with_capacity(self.changes.len());
        for changed in &self.changes {
            let function = take(&mut functions).filter(|id| *id < MAX_FUNCTION_ID.into())? as u32;
            let start = take_difference(&mut gaps, end)?;
            let duration = take(&mut durations)?;
            end = start.wrapping_add(duration);
            let earlier = &mut recent[function as usize % RECENT];
            if *changed != 0 {
                let mut fields = earlier.fields();
                let mut changed = *changed;
                while changed != 0 {
                    let value = fields.get_mut(changed.trailing_zeros() as usize)?;
                    *value = take_difference(&mut differences, *value)?;
                    changed &= changed - 1;
                }
                *earlier = Call::from_fields(fields);
            }
            calls.push(Call { function, start, duration, ..*earlier });
        }
        Some(calls)
    }
}
