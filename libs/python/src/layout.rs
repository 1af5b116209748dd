//! Where each version keeps what we read, in bytes from the start of a struct.
//!
//! The figures are `offsetof` in each version's headers. They are the same on x86-64 and AArch64, and in all the patch
//! releases that were tried. To add a version, add its row and run `scripts/test-python` on it.

use crate::lines::LineFormat;

pub const OLDEST_MINOR: u32 = 6;
pub const NEWEST_MINOR: u32 = 14;

#[derive(Clone, Copy)]
pub struct Layout {
    pub(crate) minor: u32,
    /// The size of `PyObject`. It ends with the type, and an object's length follows it.
    pub(crate) object_head: u16,
    pub(crate) state: StateLayout,
    pub(crate) frame: FrameLayout,
    pub(crate) code: CodeLayout,
    pub(crate) text: StrLayout,
    /// `ht_cached_keys`: the names of the attributes that a class's instances share.
    pub(crate) shared_keys: u16,
    pub(crate) free_threading: Option<FreeThreading>,
}

/// `PyThreadState`.
#[derive(Clone, Copy)]
pub(crate) struct StateLayout {
    pub thread: u16,
    /// `None` if the current frame is in the cframe.
    pub frame: Option<u16>,
    pub cframe: Option<CFrameLayout>,
}

/// In 3.10 to 3.12, each call of the interpreter's loop keeps a cframe on the native stack.
#[derive(Clone, Copy)]
pub(crate) struct CFrameLayout {
    pub in_state: u16,
    pub previous: u16,
    pub frame: u16,
}

#[derive(Clone, Copy)]
pub(crate) struct FrameLayout {
    pub previous: u16,
    pub code: u16,
    pub instruction: u16,
    pub locals: u16,
    pub entries: Entries,
}

/// How to tell the frames with which native code called the interpreter's loop.
#[derive(Clone, Copy)]
pub(crate) enum Entries {
    EveryFrame,
    /// The byte at this offset says so.
    Flagged(u16),
    /// Such a frame's caller is a shim frame on the native stack, as the owner at this offset says.
    AfterShim(u16),
}

#[derive(Clone, Copy)]
pub(crate) struct CodeLayout {
    /// The qualified name, from 3.11.
    pub name: u16,
    pub file: u16,
    pub lines: u16,
    pub first_line: u16,
    /// From 3.11, a frame has a pointer into these.
    pub instructions: Option<u16>,
}

#[derive(Clone, Copy)]
pub(crate) struct StrLayout {
    /// Of the `kind` bits in the flags.
    pub kind_shift: u8,
    pub ascii_data: u16,
    pub other_data: u16,
}

/// Each thread runs its own copy of the instructions.
#[derive(Clone, Copy)]
pub(crate) struct FreeThreading {
    pub index_in_frame: u16,
    pub copies_in_code: u16,
}

const V3_6: Layout = Layout {
    minor: 6,
    object_head: 16,
    state: StateLayout { thread: 152, frame: Some(24), cframe: None },
    frame: FrameLayout {
        previous: 24,
        code: 32,
        instruction: 120,
        locals: 376,
        entries: Entries::EveryFrame,
    },
    code: CodeLayout { name: 104, file: 96, lines: 112, first_line: 36, instructions: None },
    text: StrLayout { kind_shift: 2, ascii_data: 48, other_data: 72 },
    shared_keys: 856,
    free_threading: None,
};

const V3_7: Layout = Layout {
    minor: 7,
    state: StateLayout { thread: 176, ..V3_6.state },
    frame: FrameLayout { instruction: 104, locals: 360, ..V3_6.frame },
    ..V3_6
};

const V3_8: Layout = Layout {
    minor: 8,
    code: CodeLayout { name: 112, file: 104, lines: 120, first_line: 40, instructions: None },
    shared_keys: 872,
    ..V3_7
};

const V3_9: Layout = Layout { minor: 9, shared_keys: 864, ..V3_8 };

const V3_10: Layout = Layout {
    minor: 10,
    state: StateLayout { cframe: Some(CFrameLayout { in_state: 48, previous: 8, frame: 0 }), ..V3_9.state },
    frame: FrameLayout { instruction: 96, locals: 352, ..V3_9.frame },
    shared_keys: 872,
    ..V3_9
};

const V3_11: Layout = Layout {
    minor: 11,
    state: StateLayout {
        thread: 152,
        frame: None,
        cframe: Some(CFrameLayout { in_state: 56, previous: 16, frame: 8 }),
    },
    frame: FrameLayout { previous: 48, code: 32, instruction: 56, locals: 72, entries: Entries::Flagged(68) },
    code: CodeLayout { name: 128, file: 112, lines: 136, first_line: 72, instructions: Some(184) },
    ..V3_10
};

const V3_12: Layout = Layout {
    minor: 12,
    state: StateLayout {
        thread: 136,
        frame: None,
        cframe: Some(CFrameLayout { in_state: 56, previous: 8, frame: 0 }),
    },
    frame: FrameLayout { previous: 8, code: 0, entries: Entries::AfterShim(70), ..V3_11.frame },
    code: CodeLayout { first_line: 68, instructions: Some(192), ..V3_11.code },
    text: StrLayout { kind_shift: 2, ascii_data: 40, other_data: 56 },
    shared_keys: 880,
    ..V3_11
};

const V3_13: Layout = Layout {
    minor: 13,
    state: StateLayout { thread: 152, frame: Some(72), cframe: None },
    code: CodeLayout { instructions: Some(200), ..V3_12.code },
    ..V3_12
};

const V3_14: Layout = Layout {
    minor: 14,
    frame: FrameLayout { locals: 80, entries: Entries::AfterShim(74), ..V3_13.frame },
    code: CodeLayout { instructions: Some(208), ..V3_13.code },
    ..V3_13
};

const V3_14_FREE_THREADED: Layout = Layout {
    object_head: 32,
    frame: FrameLayout { entries: Entries::AfterShim(78), ..V3_14.frame },
    code: CodeLayout { name: 144, file: 128, lines: 152, first_line: 84, instructions: Some(232) },
    text: StrLayout { kind_shift: 8, ascii_data: 56, other_data: 72 },
    shared_keys: 896,
    free_threading: Some(FreeThreading { index_in_frame: 72, copies_in_code: 224 }),
    ..V3_14
};

static LAYOUTS: [Layout; 10] =
    [V3_6, V3_7, V3_8, V3_9, V3_10, V3_11, V3_12, V3_13, V3_14, V3_14_FREE_THREADED];

impl Layout {
    /// `minor` is the 11 of 3.11.
    pub fn of(minor: u32, is_free_threaded: bool) -> Option<&'static Self> {
        LAYOUTS
            .iter()
            .find(|layout| layout.minor == minor && layout.free_threading.is_some() == is_free_threaded)
    }

    pub fn line_format(&self) -> LineFormat {
        match self.minor {
            ..10 => LineFormat::StepsBefore,
            10 => LineFormat::StepsAfter,
            _ => LineFormat::Locations,
        }
    }

    /// Whether frames say where on the native stack they are run.
    pub fn has_anchors(&self) -> bool {
        self.minor >= 10
    }
}
