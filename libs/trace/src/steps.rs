//! The points at which threads wake each other, wait, begin and end.
//!
//! The rules at the top of `event.rs` hold here too.
//!
//! A step says only what one thread did. Readers work out who woke whom.

use prost::{Enumeration, Message};

/// The most steps that a writer puts in one event.
pub const MOST_STEPS: usize = 4096;
/// The `amount` of a read or a write whose bytes are not known, as with stdio.
pub const UNKNOWN_AMOUNT: u64 = u32::MAX as u64;
/// The `amount` of a Python thread's end, and of a wait on a condition that is for such an end. Python joins a thread
/// that has ended already without any call.
pub const PYTHON_JOIN: u64 = u64::MAX - 1;

#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug, Enumeration)]
#[repr(i32)]
pub enum Action {
    /// Only cuts a long stretch of work. The `object` has a bit for each processor that the thread may use, or is 0.
    Mark = 0,
    /// For a thread, the `object` is that of the step which started it, and the `amount` is its `pthread_t`. For a
    /// process, the `object` is its parent's pid.
    Begins = 1,
    /// By its own will. It may still make calls.
    Ends = 2,
    /// Its last step.
    IsGone = 3,
    /// Lets one waiter go on, gives `amount` posts or bytes, or starts a thread or a process.
    Wakes = 4,
    WakesAll = 5,
    /// A wait that ended well, or that did not have to block.
    Waits = 6,
    /// The `amount` is the time that it asked for.
    TimesOut = 7,
    IsInterrupted = 8,
    /// The wait was still open when the thread or the recording ended.
    StillWaits = 9,
    /// These six are CUDA calls, whose `time` is their end. For the first, the `object` is the work's correlation.
    StartsGpuWork = 10,
    /// For a stream or an event, or with no medium for all of its process's work.
    AwaitsGpu = 11,
    /// The event marks the work so far on the stream that is the `amount`.
    RecordsGpuEvent = 12,
    /// Later work on the stream that is the `amount` waits for the event.
    OrdersGpuStream = 13,
    AllocatesForGpu = 14,
    FreesForGpu = 15,
}

/// What a step's `object` is.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Debug, Enumeration)]
#[repr(i32)]
pub enum Medium {
    /// For a sleep, and for a `poll` of no descriptor.
    Nothing = 0,
    /// These five are addresses. A wait for a condition has its mutex as `amount`.
    Lock = 1,
    Condition = 2,
    Semaphore = 3,
    Futex = 4,
    Barrier = 5,
    /// A `Text`.
    FileLock = 6,
    /// In a wait, a `pthread_t`.
    Thread = 7,
    /// In a wait, a child's pid, or 0 if that is not known.
    Process = 8,
    /// The pid that is sent a signal.
    Signal = 9,
    /// The number of a channel: a pipe, or one direction of a socket, between traced programs.
    Data = 10,
    /// Room to write in a channel.
    Room = 11,
    /// The number of an eventfd.
    Counter = 12,
    /// For `poll` and its kin. The `amount` of a wait is how long it blocked.
    Descriptors = 13,
    /// The same, just after sending a request to something that is not traced.
    DescriptorsForReply = 14,
    /// Work from something that is not traced, such as a client or a camera.
    Input = 15,
    /// A device, or a server that is not traced.
    Reply = 16,
    /// The `stream_key` of its work.
    GpuStream = 17,
    /// Its handle.
    GpuEvent = 18,
}

#[derive(Clone, Copy, PartialEq, Debug, Default)]
pub struct Step {
    /// When a wait ended, or a wake began.
    pub time: u64,
    pub duration: u64,
    pub object: u64,
    pub amount: u64,
    /// The time that the thread was preempted, and its page faults, since its previous step.
    pub queued_ns: u64,
    pub faults: u32,
    /// The part of a CUDA call's duration that tracing added.
    pub tracing_ns: u32,
    pub thread: u32,
    pub pid: u32,
    pub stack: u32,
    pub function: u32,
    /// A hash of the call's function and return address, or 0 for a wait whose place is not known.
    pub site: u32,
    /// A `Text`, if the object has a name.
    pub name: u32,
    pub action: Action,
    pub medium: Medium,
}

impl Step {
    pub fn start(&self) -> u64 {
        self.time.saturating_sub(self.duration)
    }

    pub fn is_wait(&self) -> bool {
        matches!(self.action, Action::Waits | Action::TimesOut | Action::IsInterrupted | Action::StillWaits)
    }

    pub fn is_gpu_call(&self) -> bool {
        (Action::StartsGpuWork as i32..=Action::FreesForGpu as i32).contains(&(self.action as i32))
    }
}

macro_rules! columns {
    ($($tag:literal $name:ident: $type:ident $encoding:ident,)*) => {
        /// Steps of all threads, nearly in order of time, as columns. Each comes after the samples before it.
        #[derive(Clone, PartialEq, Message)]
        pub struct Steps {
            /// Differences from the previous step's, or from 0.
            #[prost(sint64, repeated, tag = "1")]
            time: Vec<i64>,
            /// `action * 256 + medium`.
            #[prost(uint32, repeated, tag = "2")]
            kind: Vec<u32>,
            $(
                #[prost($encoding, repeated, tag = $tag)]
                $name: Vec<$type>,
            )*
        }

        impl Steps {
            pub fn pack(steps: &[Step]) -> Self {
                let earlier_times = std::iter::once(0).chain(steps.iter().map(|step| step.time));
                Self {
                    time: steps.iter().zip(earlier_times).map(|(step, earlier)| step.time.wrapping_sub(earlier) as i64).collect(),
                    kind: steps.iter().map(|step| (step.action as u32) << 8 | step.medium as u32).collect(),
                    $($name: steps.iter().map(|step| step.$name).collect(),)*
                }
            }

            /// Passes over the kinds of step that a later release added. A missing column reads as 0.
            pub fn iter(&self) -> impl Iterator<Item = Step> {
                let mut time = 0_u64;
                self.time.iter().zip(&self.kind).enumerate().filter_map(move |(index, (difference, kind))| {
                    time = time.wrapping_add_signed(*difference);
                    Some(Step {
                        time,
                        action: Action::try_from((kind >> 8) as i32).ok()?,
                        medium: Medium::try_from((kind & 0xff) as i32).ok()?,
                        $($name: self.$name.get(index).copied().unwrap_or(0),)*
                    })
                })
            }
        }
    };
}

columns! {
    "3" duration: u64 uint64,
    "4" object: u64 uint64,
    "5" amount: u64 uint64,
    "6" queued_ns: u64 uint64,
    "7" faults: u32 uint32,
    "8" thread: u32 uint32,
    "9" pid: u32 uint32,
    "10" stack: u32 uint32,
    "11" function: u32 uint32,
    "12" site: u32 uint32,
    "13" name: u32 uint32,
    "14" tracing_ns: u32 uint32,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn steps_come_back_whole_even_out_of_order_and_unknown_kinds_are_passed_over() {
        let wait = Step {
            time: 90,
            duration: 7,
            object: u64::MAX,
            action: Action::Waits,
            medium: Medium::Room,
            ..Step::default()
        };
        let steps =
            [wait, Step { time: 50, thread: 3, ..Step::default() }, Step { time: 95, site: 9, ..wait }];
        let mut packed = Steps::decode(&Steps::pack(&steps).encode_to_vec()[..]).unwrap();
        assert_eq!(Vec::from_iter(packed.iter()), steps);
        packed.kind[1] = 0xff00;
        assert_eq!(Vec::from_iter(packed.iter()), [steps[0], steps[2]]);
    }
}
