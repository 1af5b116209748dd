//! The forms in which a program gives NVTX a name.
//!
//! The fields are private, so a text or a set of attributes can come only from the program's own call, or from a constant.

use core::ffi::CStr;
use jtrace_protocol::nvtx::{self, NARROW, WIDE, name_hash};
use jtrace_protocol::record::MAX_TEXT;

/// NVTX's numbers for what the message in a set of attributes is.
const NARROW_MESSAGE: i32 = 1;
const WIDE_MESSAGE: i32 = 2;
const REGISTERED_MESSAGE: i32 = 3;

/// A null pointer, or a string that ends with a zero unit and lasts for the call.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Text<Unit>(*const Unit);

pub type NarrowText = Text<u8>;
pub type WideText = Text<u32>;

/// `nvtxEventAttributes_t`.
#[repr(C)]
pub struct Attributes {
    version: u16,
    size: u16,
    category: u32,
    colour_type: i32,
    colour: u32,
    payload_type: i32,
    reserved: i32,
    payload: u64,
    message_type: i32,
    message: usize,
}

#[derive(Clone, Copy)]
pub enum Name<'program> {
    None,
    Narrow(NarrowText),
    Wide(WideText),
    Registered(u64),
    Described(Option<&'program Attributes>),
}

/// A name as `message::Nvtx` carries it.
pub struct SentName<'program> {
    /// [`NARROW`], [`WIDE`], or a registered string's handle.
    pub encoding: u64,
    pub text: &'program [u8],
}

impl NarrowText {
    pub const fn constant(text: &'static CStr) -> Self {
        Self(text.as_ptr().cast())
    }
}

impl<Unit: Copy + Default + PartialEq> Text<Unit> {
    pub fn is_null(self) -> bool {
        self.0.is_null()
    }

    /// The bytes up to its end, or up to the most that a message holds.
    fn bytes<'program>(self) -> &'program [u8] {
        if self.is_null() {
            return &[];
        }
        // SAFETY: it is such a string, and nothing past its end is read.
        unsafe {
            let is_inside = |at: &usize| self.0.add(*at).read() != Unit::default();
            let units = (0..MAX_TEXT / size_of::<Unit>()).take_while(is_inside).count();
            core::slice::from_raw_parts(self.0.cast(), units * size_of::<Unit>())
        }
    }
}

impl Attributes {
    fn name(&self) -> Name<'_> {
        match self.message_type {
            NARROW_MESSAGE => Name::Narrow(Text(self.message as *const u8)),
            WIDE_MESSAGE => Name::Wide(Text(self.message as *const u32)),
            REGISTERED_MESSAGE => Name::Registered(self.message as u64),
            _ => Name::None,
        }
    }
}

impl<'program> Name<'program> {
    /// Attributes that are too short to have all our fields count as none.
    fn described(self) -> Option<&'program Attributes> {
        let Self::Described(given) = self else { return None };
        given.filter(|given| usize::from(given.size) >= size_of::<Attributes>())
    }

    pub fn attributes(self) -> Option<nvtx::Attributes> {
        self.described().map(|given| nvtx::Attributes {
            category: given.category,
            has_colour: given.colour_type != 0,
            colour: given.colour,
            payload_type: given.payload_type,
            payload: given.payload,
        })
    }

    pub fn read(self) -> SentName<'program> {
        match self.described().map_or(self, Attributes::name) {
            Self::Narrow(text) => SentName { encoding: NARROW, text: text.bytes() },
            Self::Wide(text) => SentName { encoding: WIDE, text: text.bytes() },
            Self::Registered(handle) => SentName { encoding: handle, text: &[] },
            Self::None | Self::Described(_) => SentName { encoding: NARROW, text: &[] },
        }
    }
}

impl SentName<'_> {
    pub fn hash(&self) -> u64 {
        let unit_bytes = if self.encoding == WIDE { size_of::<u32>() } else { 1 };
        name_hash(self.text.iter().copied().step_by(unit_bytes))
    }
}
