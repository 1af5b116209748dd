//! Asks debuginfod servers through elfutils' client library, and so shares gdb's cache and settings.

use libloading::Library;
use std::ffi::{CStr, OsStr, c_char, c_int, c_void};
use std::fs::File;
use std::io;
use std::os::fd::FromRawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

type Client = *mut c_void;
type Begin = unsafe extern "C" fn() -> Client;
type Find = unsafe extern "C" fn(Client, *const u8, c_int, *mut *mut c_char) -> c_int;
type End = unsafe extern "C" fn(Client);

pub struct Debuginfod {
    begin: Begin,
    find: Find,
    end: End,
    _library: Library,
}

impl Debuginfod {
    pub fn load() -> Result<Self, libloading::Error> {
        // SAFETY: the types are those of debuginfod.h, and the functions live as long as the library.
        unsafe {
            let library = Library::new("libdebuginfod.so.1")?;
            let begin = *library.get(b"debuginfod_begin")?;
            let find = *library.get(b"debuginfod_find_debuginfo")?;
            let end = *library.get(b"debuginfod_end")?;
            Ok(Self { begin, find, end, _library: library })
        }
    }

    /// The file in the client's cache.
    pub(super) fn fetch(&self, build_id: &[u8]) -> io::Result<(PathBuf, File)> {
        // SAFETY: as debuginfod_find_debuginfo(3) says. On success we own the descriptor and the path.
        unsafe {
            let client = (self.begin)();
            if client.is_null() {
                return Err(io::ErrorKind::OutOfMemory.into());
            }
            let mut name = std::ptr::null_mut();
            let result = (self.find)(client, build_id.as_ptr(), build_id.len() as c_int, &raw mut name);
            (self.end)(client);
            if result < 0 {
                return Err(io::Error::from_raw_os_error(-result));
            }
            let path = OsStr::from_bytes(CStr::from_ptr(name).to_bytes()).into();
            libc::free(name.cast());
            Ok((path, File::from_raw_fd(result)))
        }
    }
}
