//! One open perf event, and the requests that it takes.

use nix::errno::Errno;
use perf_event_open_sys::bindings as abi;
use perf_event_open_sys::ioctls;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};

/// A descriptor that is known to be a perf event's. On another file, the same requests could mean anything.
pub struct Event(OwnedFd);

impl Event {
    pub fn open(mut attributes: abi::perf_event_attr, pid: u32, processor: usize) -> io::Result<Self> {
        let flags = abi::PERF_FLAG_FD_CLOEXEC as _;
        // SAFETY: whole attributes, and a new descriptor that nothing else owns.
        unsafe {
            let fd = perf_event_open_sys::perf_event_open(
                &mut attributes,
                pid as i32,
                processor as i32,
                -1,
                flags,
            );
            Ok(Self(OwnedFd::from_raw_fd(Errno::result(fd)?)))
        }
    }

    pub fn descriptor(&self) -> RawFd {
        self.0.as_raw_fd()
    }

    /// Makes it write to the buffer of another event.
    pub fn redirect_to(&self, owner: &Self) -> io::Result<()> {
        // SAFETY: two perf events of ours.
        Errno::result(unsafe { ioctls::SET_OUTPUT(self.descriptor(), owner.descriptor()) })?;
        Ok(())
    }

    /// The number that its samples carry.
    pub fn id(&self) -> io::Result<u64> {
        let mut id = 0;
        // SAFETY: a perf event of ours, and room for the id.
        Errno::result(unsafe { ioctls::ID(self.descriptor(), &mut id) })?;
        Ok(id)
    }

    pub fn set_enabled(&self, is_on: bool) {
        let request = if is_on { ioctls::ENABLE } else { ioctls::DISABLE };
        // SAFETY: a perf event of ours.
        unsafe { request(self.descriptor(), 0) };
    }
}
