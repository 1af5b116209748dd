//! What one line of the table can say. Numbers in these types are argument positions, from 0.

#[derive(Clone, Copy)]
pub struct Function {
    /// Symbols with one signature, separated by spaces and reported under the first one's name, or
    /// under a leading `name:`.
    ///
    /// A bare symbol catches every version. `symbol@2.2.5,2.3.2` exports each version apart, which is
    /// needed where versions differ in behaviour, and for anything newer than glibc 2.27: a bare export
    /// would make `dlsym` and weak references find a function that an old glibc lacks.
    pub symbols: &'static str,
    pub class: Class,
    pub subject: Subject,
    pub returns: Returns,
    pub effect: Effect,
    pub hook: Hook,
    pub meeting: Meeting,
    pub timeout: Timeout,
}

/// What a thread is doing when it spends time in the function.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Class {
    Io,
    Lock,
    Sleep,
    /// Waiting for work, or for another thread or process to finish.
    Idle,
    /// The call does next to nothing, but a thread that it wakes may take its processor.
    Wakes,
    Other,
}

/// The argument that matters.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Subject {
    Nothing,
    Fd(u8),
    /// A descriptor followed by a command, as in `fcntl`.
    FdCommand(u8),
    /// A `FILE *`, recorded as its descriptor.
    Stream(u8),
    /// The implied standard stream with this descriptor.
    Standard(u8),
    /// A `DIR *`, recorded as its descriptor.
    Dir(u8),
    Path(u8),
    /// A directory descriptor followed by a path.
    PathAt(u8),
    /// A descriptor followed by a socket address and its length.
    Socket(u8),
    Address(u8),
    Number(u8),
    /// This argument times the next.
    Product(u8),
}

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Returns {
    Void,
    /// An `int`, negative on failure.
    Int,
    /// A `long` or a mapping, -1 on failure.
    Long,
    /// Null on failure.
    Pointer,
    /// An error number, or zero.
    Code,
    /// An `int` that cannot tell of failure.
    Value,
    /// A `FILE *`, recorded as its descriptor.
    NewStream,
    /// A `DIR *`, recorded as its descriptor.
    NewDir,
    /// Zero, with two descriptors stored through this argument and recorded as the result.
    FdPair(u8),
    // The rest are stdio transfers, recorded as the bytes moved.
    /// A count of items, whose size is in this argument.
    Items(u8),
    /// One character, or `EOF`.
    Char,
    /// The line that was read, or null.
    Line,
    /// A count of bytes, or `EOF`.
    Bytes,
    /// Not `EOF` if the string in argument 0 was written, with this many bytes after it.
    Text(u8),
    /// `EOF` or a value that says nothing about size.
    Unsized,
}

/// What the call does to its subject or to the descriptor table.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Effect {
    Nothing,
    Reads,
    Writes,
    /// Writes what it reads from the descriptor in this argument.
    CopiesFrom(u8),
    Opens,
    Closes,
    /// Closes the descriptors from argument 0 to the one in this argument, or with `None`, all later ones.
    ClosesRange(Option<u8>),
    Duplicates,
    ChangesDirectory,
    /// Gives a socket its own address.
    Binds,
    Connects,
    /// Takes a mutex or a spin lock.
    Acquires,
    AcquiresForReading,
    AcquiresForWriting,
    /// Unlocks a mutex. A condition wait takes it again before it returns.
    ReleasesMutex,
    ReleasesRwlock,
    /// `flock`.
    LocksFile,
    /// `lockf`.
    LocksSection,
    /// `fcntl`, whose command may duplicate or lock.
    Controls,
}

/// How the call wakes another thread or waits for one, where its [`Effect`] and [`Hook`] do not tell.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Meeting {
    Nothing,
    Signals,
    Broadcasts,
    /// The condition is argument 0, and the subject is its mutex.
    AwaitsCondition,
    Posts,
    TakesPost,
    Barrier,
    Joins,
    /// Waits for a child. The result is its pid.
    Reaps,
    /// The same, with a result that does not say which child.
    ReapsUnnamed,
    Polls,
    SendsSignal,
    AwaitsSignal,
    Sleeps,
    /// Waits for a lock without blocking, so no wake ends it.
    Spins,
    /// Writes to its descriptor, with a result that is no number of bytes.
    Sends,
    /// Likewise reads.
    Receives,
}

/// Where a call has the longest time that it may wait.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Timeout {
    Nothing,
    Seconds(u8),
    Millis(u8),
    Micros(u8),
    /// A `timespec *` with a length of time.
    Length(u8),
    /// A `timespec *` with a time of day, or of the monotonic clock.
    Deadline(u8),
    /// `clock_nanosleep`'s, which is either.
    ByFlag,
    /// `select`'s, which the kernel overwrites.
    Overwritten,
}

/// Which stub and hooks the shim gives the function.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Hook {
    Timed,
    /// Has a seventh argument, which x86-64 passes on the stack.
    SevenArguments,
    /// Has this many named arguments, then `...`; is forwarded to this function that takes a `va_list`.
    Variadic(u8, &'static str),
    MutexLock,
    MutexUnlock,
    /// These three are only counted while a thread makes them in a flood and meets no other.
    ReadLock,
    WriteLock,
    RwlockUnlock,
    /// It may be only counted where it is a part of Python's GIL.
    ConditionSignal,
    Syscall,
    /// A stdio transfer, which may be only counted while it stays inside the buffer.
    Buffered {
        locks: bool,
    },
    /// May change which file a stream's address stands for.
    Redirects,
    Mlockall,
    /// May install a seccomp filter.
    Prctl,
    Fork,
    Clone,
    Vfork,
    /// Starts a program; is forwarded to the named function that takes an environment, if any.
    Launch(Launch, &'static str),
    /// Runs argument 0 through the shell.
    Shell,
    Sigaction,
    Signal,
    Sigaltstack,
    /// Starts a thread at the function in this argument, with the next argument as its own.
    Thread(u8),
    /// Depends on its caller's address, so it is counted and jumped to, never called.
    Dlopen,
    /// The same.
    Dlsym,
    Dlclose,
    /// Not recorded, but may end chosen functions.
    LongJump,
    /// Not recorded. Answers for the variables by which NVTX and CUDA look for a tool.
    Getenv,
    /// Not recorded. Makes the caller CUPTI's one client.
    Cupti,
    /// Not exported. With `--trace malloc` or `memory`, the allocator is patched to reach the row's stub.
    Allocator(Allocation),
    /// Not exported or recorded. With `--trace memory` it is patched, since `main` returns into it inside glibc.
    BeginsExit,
    Mmap,
    Mremap,
    Munmap,
    /// Ends the process without exit handlers. Not recorded.
    Exit,
    /// Ends the process after its own handlers. Not recorded.
    QuickExit,
}

impl Hook {
    pub const fn is_allocator(self) -> bool {
        matches!(self, Self::Allocator(_))
    }

    pub const fn is_exported(self) -> bool {
        !matches!(self, Self::Allocator(_) | Self::BeginsExit)
    }
}

/// What a function of the allocator does. The row's subject is the size that it is asked for.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Allocation {
    Gives,
    /// Stores the new block's address through argument 0.
    Stores,
    /// Returns the block in argument 0 with a new size, perhaps moved.
    Resizes,
    /// Frees the block in argument 0.
    Frees,
}

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Launch {
    Execve,
    Execvpe,
    Execv,
    Execvp,
    Execl,
    Execlp,
    Execle,
    Fexecve,
    Execveat,
    Spawn,
    Spawnp,
    PidfdSpawn,
    PidfdSpawnp,
}

impl Launch {
    /// It replaces the calling program, rather than start a child.
    pub const fn is_exec(self) -> bool {
        !matches!(self, Self::Spawn | Self::Spawnp | Self::PidfdSpawn | Self::PidfdSpawnp)
    }
}

impl Effect {
    /// Whether a call changes what a descriptor or a relative path stands for. `command` is that of `fcntl`.
    pub const fn names_descriptor(self, command: i32) -> bool {
        const F_DUPFD: i32 = 0;
        const F_DUPFD_CLOEXEC: i32 = 1030;
        match self {
            Self::Opens | Self::Duplicates | Self::ChangesDirectory | Self::Binds | Self::Connects => true,
            Self::Controls => matches!(command, F_DUPFD | F_DUPFD_CLOEXEC),
            _ => false,
        }
    }
}

/// One line of the table.
pub(crate) const fn f(symbols: &'static str, class: Class, subject: Subject, returns: Returns) -> Function {
    Function {
        symbols,
        class,
        subject,
        returns,
        effect: Effect::Nothing,
        hook: Hook::Timed,
        meeting: Meeting::Nothing,
        timeout: Timeout::Nothing,
    }
}

impl Function {
    pub(crate) const fn does(self, effect: Effect) -> Self {
        Self { effect, ..self }
    }

    pub(crate) const fn via(self, hook: Hook) -> Self {
        Self { hook, ..self }
    }

    pub(crate) const fn meets(self, meeting: Meeting) -> Self {
        Self { meeting, ..self }
    }

    pub(crate) const fn until(self, timeout: Timeout) -> Self {
        Self { timeout, ..self }
    }

    pub fn name(&self) -> &'static str {
        self.symbols.split([' ', ':', '@']).next().unwrap_or(self.symbols)
    }
}
