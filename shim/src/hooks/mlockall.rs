//! `mlockall` fails if the whole address space is over the user's limit. Where only our mappings put it over,
//! the program's own are locked one by one instead.

use super::timed;
use crate::frame::Frame;
use crate::{sys, thread};
use core::ops::Range;

unsafe extern "C" {
    static __ehdr_start: u8;
    static _end: u8;
}

/// A line of `/proc/self/maps` has its addresses within so many bytes.
const LINE_BYTES: usize = 40;

fn range_in(line: &[u8]) -> Option<Range<usize>> {
    let mut numbers = line
        .split(|byte| matches!(byte, b'-' | b' '))
        .map(|digits| usize::from_str_radix(str::from_utf8(digits).ok()?, 16).ok());
    let start = numbers.next()??;
    let end = numbers.next()??;
    Some(start..end)
}

fn for_each_mapping_of_program(mut visit: impl FnMut(Range<usize>)) -> Option<()> {
    let library = &raw const __ehdr_start as usize..&raw const _end as usize;
    let is_ours = |start: usize| library.contains(&start) || crate::slots::is_attached_at(start);
    let fd = sys::open(c"/proc/self/maps")?;
    let mut block = [0; 256];
    let mut line = [0; LINE_BYTES];
    let mut length = 0;
    while let Some(bytes @ 1..) = sys::read(fd, &mut block) {
        for byte in block.iter().take(bytes) {
            if let Some(place) = line.get_mut(length) {
                *place = *byte;
            }
            length += 1;
            if *byte == b'\n' {
                if let Some(range) = range_in(&line).filter(|range| !is_ours(range.start)) {
                    visit(range);
                }
                length = 0;
            }
        }
    }
    sys::close(fd);
    Some(())
}

fn lock_mappings_of_program(flags: usize) -> Option<()> {
    let mut bytes = 0_usize;
    for_each_mapping_of_program(|range| bytes = bytes.saturating_add(range.len()))?;
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: the kernel fills it.
    unsafe { sys::raw(libc::SYS_prlimit64, [0, libc::RLIMIT_MEMLOCK as usize, 0, &raw mut limit as usize]) };
    if bytes > limit.rlim_cur as usize {
        return None;
    }
    if flags & libc::MCL_FUTURE as usize != 0 {
        // SAFETY: locking changes no contents.
        unsafe { sys::raw(libc::SYS_mlockall, [flags & !(libc::MCL_CURRENT as usize)]) };
    }
    let on_fault = usize::from(flags & libc::MCL_ONFAULT as usize != 0);
    // Like `mlockall`, this passes over what cannot be faulted in.
    for_each_mapping_of_program(|range| {
        // SAFETY: locking changes no contents.
        unsafe { sys::raw(libc::SYS_mlock2, [range.start, range.len(), on_fault]) };
    })
}

pub extern "C" fn post(result: usize, frame: &mut Frame) -> usize {
    // SAFETY: this thread's `errno`.
    let is_over_limit = result as i32 != 0 && unsafe { thread::errno_location().read() } == libc::ENOMEM;
    let is_locked_after_all = is_over_limit && lock_mappings_of_program(frame.args[0]).is_some();
    timed::post_result(if is_locked_after_all { 0 } else { result }, frame)
}
