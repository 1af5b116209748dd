//! Decides when a range starts or ends a `--capture-range`.

use super::name::SentName;
use core::sync::atomic::Ordering::Relaxed;
use jtrace_protocol::layout::CAPTURE_PROFILER;
use jtrace_protocol::nvtx::{Kind, NARROW, WIDE};
use jtrace_shim::session::Session;
use jtrace_shim::thread::NvtxDepth;

/// This bit is set in the handle of a string or a range whose name is that of `--capture-range`.
pub const CAPTURES: u64 = 1;

pub fn is_wanted(name: &SentName, session: &Session) -> bool {
    let wanted = session.control.capture_range.load(Relaxed);
    match name.encoding {
        NARROW | WIDE => wanted > CAPTURE_PROFILER && name.hash() == wanted,
        registered => registered & CAPTURES != 0,
    }
}

/// Counts a push. Returns whether the capture starts with this event.
pub fn enter(depth: &NvtxDepth, kind: Kind, is_wanted: bool) -> bool {
    match kind {
        Kind::Push => {
            depth.pushed.set(depth.pushed.get().wrapping_add(1));
            let starts = is_wanted && depth.of_capture.get() == 0;
            if starts {
                depth.of_capture.set(depth.pushed.get());
            }
            starts
        }
        Kind::Start => is_wanted,
        _ => false,
    }
}

/// Counts a pop. Returns whether the capture ends with this event.
pub fn leave(depth: &NvtxDepth, kind: Kind, handle: u64) -> bool {
    match kind {
        Kind::Pop => {
            let pushed = depth.pushed.replace(depth.pushed.get().saturating_sub(1));
            let ends = pushed != 0 && pushed == depth.of_capture.get();
            if ends {
                depth.of_capture.set(0);
            }
            ends
        }
        Kind::End => handle & CAPTURES != 0,
        _ => false,
    }
}
