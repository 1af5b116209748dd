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

/// Of each line of `/proc/self/maps`, this much is looked at.
const LINE_BYTES: usize = 40;

fn range_in(line: &[u8]) -> Option<Range<usize>> {
    let mut numbers = line
        .split(|byte| matches!(byte, b'-' | b' '))
        .map(|digits| usize::from_str_radix(str::from_utf8(digits).ok()?, 16).ok());
    Some(numbers.next()??..numbers.next()??)
}

fn for_each_own_mapping(mut visit: impl FnMut(Range<usize>)) -> Option<()> {
    let library = &raw const __ehdr_start as usize..&raw const _end as usize;
    let fd = sys::open(c"/proc/self/maps")?;
    let (mut block, mut line, mut length) = ([0; 256], [0; LINE_BYTES], 0);
    while let Some(bytes @ 1..) = sys::read(fd, &mut block) {
        for byte in block.iter().take(bytes) {
            line.iter_mut().skip(length).take(1).for_each(|place| *place = *byte);
            length += 1;
            if *byte == b'\n' {
                let is_ours = |range: &Range<usize>| {
                    library.contains(&range.start) || crate::slots::is_attached_at(range.start)
                };
                range_in(&line).filter(|range| !is_ours(range)).map(&mut visit);
                length = 0;
            }
        }
    }
    sys::close(fd);
    Some(())
}

fn lock_own_mappings(flags: usize) -> Option<()> {
    let (mut limit, mut bytes) = ([0_usize; 2], 0_usize);
    for_each_own_mapping(|range| bytes = bytes.saturating_add(range.len()))?;
    // SAFETY: the kernel fills `limit`; locking changes no contents. Like `mlockall`, it passes over what cannot
    // be faulted in.
    unsafe {
        sys::raw(libc::SYS_prlimit64, [0, libc::RLIMIT_MEMLOCK as usize, 0, limit.as_mut_ptr() as usize]);
        (bytes <= limit[0]).then_some(())?;
        if flags & libc::MCL_FUTURE as usize != 0 {
            sys::raw(libc::SYS_mlockall, [flags & !(libc::MCL_CURRENT as usize)]);
        }
        let on_fault = usize::from(flags & libc::MCL_ONFAULT as usize != 0);
        for_each_own_mapping(|range| _ = sys::raw(libc::SYS_mlock2, [range.start, range.len(), on_fault]))
    }
}

pub extern "C" fn post(result: usize, frame: &mut Frame) -> usize {
    // SAFETY: this thread's `errno`.
    let is_over_limit = result as i32 != 0 && unsafe { thread::errno_location().read() } == libc::ENOMEM;
    timed::post_result(
        if is_over_limit && lock_own_mappings(frame.args[0]).is_some() { 0 } else { result },
        frame,
    )
}
