//! Keeps this process from holding open what belongs to the program, so that its readers see the end of file.

use nix::fcntl::OFlag;
use std::fs::File;
use std::os::fd::{AsRawFd, IntoRawFd};

/// Opens `/dev/null` for each closed standard stream, or else a file that we open could become our stderr. The program
/// still finds them closed.
pub fn fill_closed_streams() {
    let null = || File::options().read(true).write(true).open("/dev/null").ok();
    while let Some(file) = null().filter(|file| file.as_raw_fd() <= 2) {
        _ = file.into_raw_fd();
    }
}

/// Lets go of all inherited descriptors but stderr. Our own are told from those by closing on `exec`.
pub fn release_inherited() {
    let listed = std::fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    let open: Vec<i32> = listed.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    let null = nix::fcntl::open("/dev/null", OFlag::O_RDWR | OFlag::O_CLOEXEC, nix::sys::stat::Mode::empty());
    // SAFETY: nothing in this process owns an inherited descriptor.
    unsafe {
        for fd in open {
            if fd > libc::STDERR_FILENO && libc::fcntl(fd, libc::F_GETFD) == 0 {
                libc::close(fd);
            }
        }
        if let Ok(null) = &null {
            libc::dup2(null.as_raw_fd(), libc::STDIN_FILENO);
            libc::dup2(null.as_raw_fd(), libc::STDOUT_FILENO);
        }
    }
}

/// We hold every program and library of the run open.
pub fn raise_limit() {
    use nix::sys::resource::{Resource::RLIMIT_NOFILE, getrlimit, setrlimit};
    _ = getrlimit(RLIMIT_NOFILE).and_then(|(_, hard)| setrlimit(RLIMIT_NOFILE, hard, hard));
}
