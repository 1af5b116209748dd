//! Takes the terminal over for a live view, and gives it back from any thread or a signal handler.

use nix::sys::termios::{LocalFlags, SetArg, SpecialCharacterIndices, tcgetattr, tcsetattr};
use std::io::{stdin, stdout};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

/// These switch to the alternate screen with no cursor, and back.
const ENTER: &[u8] = b"\x1b[?1049h\x1b[?25l";
const LEAVE: &[u8] = b"\x1b[0m\x1b[?25h\x1b[?1049l";

static ORIGINAL: OnceLock<libc::termios> = OnceLock::new();
static IS_TAKEN: AtomicBool = AtomicBool::new(false);

/// Gives the terminal back when it is dropped.
pub struct Guard(());

/// Keys then come one by one, but Ctrl-C and Ctrl-Z are still signals.
pub fn take() -> nix::Result<Guard> {
    let mut modes = tcgetattr(stdin())?;
    ORIGINAL.get_or_init(|| modes.clone().into());
    modes.local_flags.remove(LocalFlags::ICANON | LocalFlags::ECHO);
    modes.control_chars[SpecialCharacterIndices::VMIN as usize] = 1;
    modes.control_chars[SpecialCharacterIndices::VTIME as usize] = 0;
    IS_TAKEN.store(true, SeqCst);
    let guard = Guard(());
    tcsetattr(stdin(), SetArg::TCSANOW, &modes)?;
    nix::unistd::write(stdout(), ENTER)?;
    Ok(guard)
}

impl Drop for Guard {
    fn drop(&mut self) {
        give_back();
    }
}

/// It neither allocates nor takes a lock.
pub fn give_back() {
    if let Some(original) = ORIGINAL.get()
        && IS_TAKEN.swap(false, SeqCst)
    {
        // SAFETY: whole modes, and bytes of that length.
        unsafe {
            libc::tcsetattr(libc::STDIN_FILENO, libc::TCSANOW, original);
            libc::write(libc::STDOUT_FILENO, LEAVE.as_ptr().cast(), LEAVE.len());
        }
    }
}
