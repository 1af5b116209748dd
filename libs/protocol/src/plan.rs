//! A patch plan: steps that the collector has worked out and the library carries out.
//!
//! After announcing new modules the library sends `message::WantsPlan`, and waits on its slot's `reply`. That
//! becomes [`NO_PLAN`], or the id of a segment of steps plus [`FIRST_SEGMENT`]. It carries the steps out and
//! asks again, saying how that went.
//!
//! A step is the words `[Step, address, length]`, and for those with bytes, the bytes padded to a word.

pub const WAITING: u32 = 0;
pub const NO_PLAN: u32 = 1;
pub const FIRST_SEGMENT: u32 = 2;

/// The values of `Control::patching`: which modules the library is to ask about.
pub const PATCH_NONE: u32 = 0;
pub const PATCH_MPI: u32 = 1;
pub const PATCH_ANY: u32 = 2;

/// How the file names of Open MPI's and MPICH's libraries begin.
pub const MPI_PREFIX: &str = "libmpi";

/// Return thunks, one for each call site of a chosen function.
pub const THUNKS: usize = 1 << 16;
pub const THUNK_BYTES: usize = 16;

/// The entry of `Control::switches` for all chosen functions.
pub const FUNCTION_SWITCH: u16 = 1023;

/// The function id of the empty function by which the library measures its own cost.
pub const EMPTY_FUNCTION: u32 = 0;
pub const EMPTY_CALLS: usize = 2000;

/// In a [`Step::Link`], in place of a row of the table.
pub const LINK_FUNCTIONS: u64 = u64::MAX;

numbered! {
    pub enum Step {
        End,
        /// Fails unless these bytes are there. Has bytes.
        Expect,
        /// Fails unless fresh memory can be mapped exactly there.
        Map,
        /// Maps fresh memory over a gap between a library's segments, which the dynamic linker keeps unusable.
        MapOver,
        /// Makes code writable, and leaves it executable.
        Open,
        /// Has bytes.
        Write,
        /// Stores where trampolines are to jump. With a row of the table as its length, it stores the ordinary
        /// stub and that row's entry, and reads the relocated function's address from the third word.
        Link,
        Close,
        /// From now on, count calls from new sites without timing them.
        CountOnly,
        /// Calls the empty function.
        Calibrate,
    }
}

impl Step {
    pub fn has_bytes(self) -> bool {
        matches!(self, Self::Expect | Self::Write)
    }
}
