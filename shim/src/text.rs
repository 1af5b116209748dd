//! C strings and lists of them, without an allocator.

use core::ffi::{CStr, c_char};

/// Appends to a fixed buffer and remembers whether everything fitted.
pub struct Builder<'buffer> {
    buffer: &'buffer mut [u8],
    length: usize,
    overflowed: bool,
}

impl<'buffer> Builder<'buffer> {
    pub fn new(buffer: &'buffer mut [u8]) -> Self {
        Self { buffer, length: 0, overflowed: false }
    }

    pub fn push(&mut self, bytes: &[u8]) -> &mut Self {
        for byte in bytes {
            match self.buffer.get_mut(self.length) {
                Some(place) => {
                    *place = *byte;
                    self.length += 1;
                }
                None => self.overflowed = true,
            }
        }
        self
    }

    pub fn push_number(&mut self, number: u64) -> &mut Self {
        if number >= 10 {
            self.push_number(number / 10);
        }
        self.push(&[b'0' + (number % 10) as u8])
    }

    /// As much as fitted.
    pub fn bytes(&self) -> &[u8] {
        self.buffer.get(..self.length).unwrap_or_default()
    }

    /// Ends the string, and returns it with the unused rest of the buffer.
    pub fn split(mut self) -> Option<(&'buffer CStr, &'buffer mut [u8])> {
        self.push(b"\0");
        let (used, rest) = self.buffer.split_at_mut_checked(self.length).filter(|_| !self.overflowed)?;
        Some((CStr::from_bytes_until_nul(used).ok()?, rest))
    }
}

/// The parts as one C string, if they fit.
pub fn join<'buffer>(buffer: &'buffer mut [u8], parts: &[&[u8]]) -> Option<&'buffer CStr> {
    let mut builder = Builder::new(buffer);
    for part in parts {
        builder.push(part);
    }
    Some(builder.split()?.0)
}

pub fn parse_number(digits: &[u8]) -> Option<u64> {
    core::str::from_utf8(digits).ok()?.parse().ok()
}

/// The bytes of a C string; none for a null pointer.
///
/// # Safety
/// The string must stay alive and unchanged while the result is in use.
pub unsafe fn bytes_at<'text>(text: *const c_char) -> &'text [u8] {
    // SAFETY: the caller's promise.
    if text.is_null() { &[] } else { unsafe { CStr::from_ptr(text) }.to_bytes() }
}

/// An `argv` or `envp`: pointers to C strings, up to a null one.
#[derive(Clone, Copy)]
pub struct List<'list>(&'list [*const c_char]);

impl<'list> List<'list> {
    /// # Safety
    /// `start` must be null or such a list, and must stay unchanged while the result is in use.
    pub unsafe fn at(start: *const *const c_char) -> Self {
        if start.is_null() {
            return Self(&[]);
        }
        // SAFETY: the caller's promise.
        unsafe {
            let length = (0..).take_while(|at| !start.add(*at).read().is_null()).count();
            Self(core::slice::from_raw_parts(start, length))
        }
    }

    pub fn pointers(self) -> &'list [*const c_char] {
        self.0
    }

    pub fn strings(self) -> impl DoubleEndedIterator<Item = &'list [u8]> {
        // SAFETY: promised to `at`.
        self.0.iter().map(|text| unsafe { bytes_at(*text) })
    }

    /// The value of the variable's last entry, which is the one that the dynamic linker takes.
    pub fn variable(self, name: &str) -> Option<&'list [u8]> {
        self.strings().rev().find_map(|entry| value_of(entry, name))
    }
}

/// The value, if `entry` is `name=value`.
pub fn value_of<'entry>(entry: &'entry [u8], name: &str) -> Option<&'entry [u8]> {
    entry.strip_prefix(name.as_bytes())?.strip_prefix(b"=")
}

/// The first directory of a colon-separated list that has an executable `name`, joined to it.
pub fn search_path<'buffer>(
    directories: &[u8],
    name: &[u8],
    buffer: &'buffer mut [u8],
) -> Option<&'buffer CStr> {
    let parts = |directory| [directory, if <[u8]>::is_empty(directory) { b"" } else { b"/" }, name];
    let found = directories.split(|byte| *byte == b':').find(|directory| {
        join(buffer, &parts(directory)).is_some_and(|path| crate::sys::access(path.as_ptr(), libc::X_OK))
    })?;
    join(buffer, &parts(found))
}
