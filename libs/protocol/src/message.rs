//! Every message that a thread sends beside its calls. Each is a plain struct, and may have a text after it.
//!
//! To add one, declare it in the list for the stage of the collector that is to read it.

use crate::fields::Fields;
use crate::layout::Owner;
use crate::record::MAX_FIELDS;
use crate::{cuda, memory, nvtx, plan, python};

pub trait Body: Fields {
    const KIND: u16;
    /// It changes what other threads' records mean, so the collector must find it before it reads those.
    const IS_SHARED: bool;
}

macro_rules! messages {
    (
        shared { $($(#[$shared_about:meta])* $shared:ident { $($shared_fields:tt)* })* }
        own { $($(#[$own_about:meta])* $own:ident { $($own_fields:tt)* })* }
    ) => {
        fields! { $($(#[$shared_about])* $shared { $($shared_fields)* })* $($(#[$own_about])* $own { $($own_fields)* })* }
        messages! { $($shared true)* $($own false)* }
    };
    ($($name:ident $is_shared:literal)*) => {
        enum Kind { $($name,)* }

        #[derive(Clone, Copy, PartialEq, Eq, Debug)]
        pub enum Message { $($name($name),)* }

        impl Message {
            pub const KINDS: u16 = [$(Kind::$name),*].len() as u16;

            pub fn decode(kind: u16, words: &mut impl Iterator<Item = u64>) -> Option<Self> {
                match kind {
                    $(<$name as Body>::KIND => $name::take(words).map(Self::$name),)*
                    _ => None,
                }
            }

            pub fn is_shared(kind: u16) -> bool {
                [$($is_shared),*].get(usize::from(kind)) == Some(&true)
            }
        }

        $(
            const _: () = assert!($name::WORDS <= MAX_FIELDS);

            impl Body for $name {
                const KIND: u16 = Kind::$name as u16;
                const IS_SHARED: bool = $is_shared;
            }
        )*
    };
}

fields! {
    /// What unwinding starts from. `lr` is 0 where there is none.
    Registers { pc: u64, sp: u64, fp: u64, lr: u64 }

    /// When the first event had been recorded, the work launched, and the second event recorded.
    LaunchTicks { began: u64, launched: u64, ended: u64 }

    /// The kernel's counts for a thread so far. All are 0 if a seccomp filter bars asking for them.
    Usage {
        cpu_ns: u64,
        /// The part of that in the kernel, which is sampled at each tick.
        system_ns: u64,
        blocks: u64,
        preemptions: u64,
        faults: u64,
    }
}

numbered! {
    pub enum WaitReason {
        RoomInRing,
        /// With the time taken to act on it, as for a patch plan.
        Reply,
    }
}

numbered! {
    pub enum FileLockMode {
        /// The request could not be read safely.
        Unknown,
        Shared,
        Exclusive,
        Unlock,
    }
}

messages! {
    shared {
        /// First in a ring, and again whenever a `vfork` child borrows or returns it.
        ThreadStarted {
            /// The library's number for the program image.
            process: u32,
            owner: Owner,
            /// 0 if `/proc` is out of reach.
            pid_namespace: u64,
            usage: Usage,
            /// How long it took to get a ring.
            joining_ticks: u64,
        }
        /// The text is its arguments, with a NUL after each.
        ProgramLoaded {
            parent_pid: u32,
            /// Where real functions return to our stub.
            stub_return: u64,
            first_thunk: u64,
            /// The kernel's peak resident size so far, which is that of the programs before this one.
            inherited_peak_bytes: u64,
        }
        Forked { parent_process: u32, parent_pid: u32 }
        /// Exit handlers may still make calls. The text is the thread's name.
        ThreadEnding {
            usage: Usage,
            ends_process: bool,
            stack_pointer: u64,
            /// The process's peak resident size, if it ends.
            peak_bytes: u64,
        }
        /// The open call starts the program whose path is the text.
        Launching { is_exec: bool }
        /// The open call made a child, which `pidfd_spawn` gives as a descriptor.
        Spawned { pid_or_descriptor: u32, is_descriptor: bool }
        LaunchFailed {}
        /// The C library is not glibc, so calls are passed on unseen.
        ForeignLibc {}
        /// The text is its path.
        ModuleMapped {
            bias: u64,
            inode: u64,
            is_program: bool,
            is_late: bool,
            may_be_patched: bool,
            /// It exports `malloc`, and memory is being traced.
            is_allocator: bool,
        }
        /// Some may have been closed. The text is the bias of each that is left.
        ModulesLeft {}
        /// The thread waits for the reply, since the program may be about to delete or close their files.
        WantsModulesOpened {}
        /// The text is the kernel's name for it. `AT_FDCWD` stands for the working directory.
        DescriptorInherited { descriptor: i32 }
        /// A call opened, copied, bound or connected a descriptor, or changed directory. It is sent whether or not
        /// the call is recorded. The text is any path or socket address.
        DescriptorChanged {
            function: u16,
            subject: u64,
            result: u64,
            /// Of a new pipe or pair of sockets, by which another program's descriptors are known to be its ends.
            first_inode: u64,
            second_inode: u64,
        }
        /// The next call closes these. It too is always sent.
        DescriptorsClosing { first: u32, last: u32 }
        /// A thunk has been given a call site.
        ThunkBound { thunk: u16, return_address: u64 }
        /// See `plan`. It says where the previous plan failed, or `End`.
        WantsPlan { failed_step: plan::Step, failed_address: u64 }
        /// A capture range starts or ends. The thread waits for the reply.
        Capture { starts: bool }
        /// The reply is the path of a CUPTI to try, or nothing.
        WantsCupti { driver_version: u32, program_uses_cupti: bool }
        /// Asks for the driver's functions to be in the next plan.
        WantsEvents { cupti_error: i32 }
        /// The text is its name.
        CudaFunctionNamed { function: u16 }
        /// It has been asked so often that it is traced no more.
        CudaQueryRetired { function: u16 }
        /// The module that was just mapped is a CPython whose frames will be read.
        PythonFound {
            minor: u32,
            is_free_threaded: bool,
            code_type: u64,
            str_type: u64,
            bytes_type: u64,
            /// The function that runs frames.
            eval_start: u64,
            eval_end: u64,
            /// The data that has the GIL's conditions and mutexes, and no others.
            gil_start: u64,
            gil_end: u64,
        }
        PythonUnread { obstacle: python::Obstacle, minor: u32 }
        /// A thread waits for the GIL for the first time. Its holder signals this condition as it lets go.
        GilContended { condition: u64 }
    }

    own {
        /// The start function that a new thread is about to run.
        StartFunction {
            address: u64,
            /// That of the `StartsThread` which made it.
            token: u64,
            /// Its `pthread_t`.
            handle: u64,
        }
        /// The next call starts a thread.
        StartsThread { token: u64 }
        /// The next call waits for this condition variable.
        AwaitsCondition { address: u64 }
        /// The next call is `futex`.
        UsesFutex { operation: u32, value: u32 }
        /// The open call has waited for all the time that it was given, which is 0 if that is not known.
        Expired { ns: u64, is_deadline: bool }
        /// The text is the path or socket address that the open call was given.
        PathGiven {}
        /// The next call reads this descriptor, and writes its subject.
        CopiesFrom { descriptor: i32 }
        /// The next call takes or gives up a lock on these bytes of a file.
        LocksFile { mode: FileLockMode, start: u64, end: u64, belongs_to_process: bool }
        /// The thread has waited for jtrace until now.
        Waited { since_ticks: u64, reason: WaitReason }
        /// The open call is about to return. The text is the stack, or nothing if the latest one of its site must do.
        CallStack {
            registers: Registers,
            usage: Usage,
            /// The time in short calls that it stands for, or 0 for the call's own.
            stands_for_ticks: u64,
        }
        /// The next call forks, is to CUDA, wakes a thread, or takes or gives up a lock that others may wait for.
        /// The text is the stack.
        HolderStack { registers: Registers }
        /// The text is the stack.
        TimerSample { registers: Registers, usage: Usage, periods: u32 }
        /// The open call is about to return. The text is the stack, which stands for no time.
        CallerStack { registers: Registers }
        /// The text is the thread's stack from `start` on. It comes before the message with the stack from `sp` on.
        OuterStack { sp: u64, start: u64 }
        /// From now on the thread's samples are the timer's, whatever perf events give.
        TimerTakesOver { counts_kernel_time: bool, is_for_depth: bool }
        /// The text is the characters of a `str`, of `width` bytes each.
        PythonText { part: python::Part, width: u32, is_cut: bool }
        /// The text is its line table.
        PythonCode { key: u64, first_line: u32, is_cut: bool }
        /// See `python`.
        PythonStack {
            /// That of the native stack.
            sp: u64,
            /// The thread's `PyThreadState` and `pthread_t`, with which its frames can be read while it hangs.
            state: u64,
            handle: u64,
            is_whole: bool,
            is_too_deep: bool,
        }
        /// What one of the slot's tallies counts from now on, and what it has counted so far.
        TallyBound { tally: u32, calls: u64, bytes: u64, caller: u64, function: u16, descriptor: i32 }
        /// The text is a name.
        Nvtx {
            kind: nvtx::Kind,
            domain: u64,
            handle: u64,
            /// `nvtx::NARROW`, `nvtx::WIDE`, or a registered string's handle.
            encoding: u64,
            attributes: nvtx::Attributes,
        }
        /// The text is the stack, or nothing if there was no room for it. See `memory` for the gap.
        Allocated { registers: Registers, kind: memory::Kind, address: u64, bytes: u64, mean_gap: u64 }
        /// A block, or with `bytes` a range. It may have been given to another thread at any time after `since_ticks`.
        Freed { kind: memory::Kind, address: u64, bytes: u64, since_ticks: u64 }
        /// Both at once, for a mapping. The text is the stack.
        Remapped { registers: Registers, old_address: u64, old_bytes: u64, since_ticks: u64, address: u64, bytes: u64 }
        /// From now on the process only clears up: `exit` has been called, or Python is being finalised.
        ExitBegan { is_only_python: bool }
        UsingCupti { flushes_often: bool }
        /// The program has begun to use CUPTI itself.
        CuptiYielded {}
        /// The text is its symbol.
        KernelNamed { kernel: u64 }
        KernelAliased { kernel: u64, same_as: u64 }
        CuptiClock { now_ns: u64, dropped_records: u64 }
        /// The text is the start of one of CUPTI's activity records.
        GpuActivity { kernel: u64 }
        /// The open call orders work or waits for it. The stream is numbered as in that work's records.
        GpuOrdered { order: cuda::Order, stream: u32, event: u64 }
        /// The time between two events with nothing in between.
        EventGap { ns: u64 }
        /// The open call has spent this long on recording events.
        EventsRecorded { ticks: u64 }
        /// Work that was timed with events. The text is as for `GpuActivity`, without times.
        GpuTimed {
            kernel: u64,
            shape: u64,
            launch: LaunchTicks,
            anchor_ticks: u64,
            ns_before_anchor: i64,
            duration_ns: u64,
        }
        /// Work that has just been launched with no events, since its shape is known to be short. The text is the same.
        GpuEstimated { kernel: u64, shape: u64 }
        /// All timed work that was launched before this has been passed on.
        GpuCollected { until_ticks: u64 }
        GpuUntimed { pieces: u64 }
        /// This thread works for jtrace, and is none of the program's.
        HelperThread {}
        /// All GPU work that will come has come.
        GpuFlushed {}
    }
}
