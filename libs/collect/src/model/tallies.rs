//! Passes on the stdio calls that a thread only counted, with their caller and file.

use super::Model;
use super::thread::{Site, Thread};
use jtrace_protocol::ring::Record;
use jtrace_trace::Counted;

#[derive(Clone, Copy, Default)]
pub struct Tally {
    /// 0 until it is bound.
    site: Site,
    file: u32,
    /// The calls and bytes that have been passed on.
    seen: [u64; 2],
}

impl Model<'_> {
    pub(super) fn bind_tally(&mut self, thread: &mut Thread, record: &Record, time: u64) {
        let (index, fd) = (record.word(0) as usize % thread.tallies.len(), record.word(4) as i32);
        self.read_tally(thread, index, [record.word(1), record.word(2)], time);
        thread.tallies[index].site = record.word(3);
        thread.tallies[index].file =
            if fd < 0 { 0 } else { self.file_of(&mut thread.process.borrow_mut(), fd) };
    }

    pub fn read_tally(&mut self, thread: &mut Thread, index: usize, now: [u64; 2], time: u64) {
        let Tally { site, file, seen } = thread.tallies[index];
        if site == 0 || now[0] <= seen[0] {
            return;
        }
        thread.tallies[index].seen = now;
        let caller = self.stack_of_site(thread, site);
        let counted = Counted {
            time,
            calls: now[0] - seen[0],
            caller,
            file,
            bytes: now[1].saturating_sub(seen[1]),
            ..Counted::default()
        };
        self.count(thread, site as u16, counted);
    }
}
