//! One processor's buffer of perf records.

use super::event::Event;
use crate::shared_memory::PAGE;
use linux_perf_event_reader::{RawData, RawEventRecord, RecordParseInfo, RecordType};
use perf_event_open_sys::bindings as abi;
use std::io;
use std::sync::atomic::{AtomicU64, Ordering::*};

/// Stays mapped until this process ends.
pub struct Buffer {
    page: *mut abi::perf_event_mmap_page,
    data: *const u8,
    pub bytes: usize,
}

impl Buffer {
    /// It is smaller if the limit on locked memory demands that.
    pub fn new(event: &Event, wanted_bytes: usize) -> io::Result<Self> {
        for bytes in [wanted_bytes, 512 << 10, 256 << 10] {
            let access = libc::PROT_READ | libc::PROT_WRITE;
            // SAFETY: the kernel picks an unused address.
            let start = unsafe {
                libc::mmap(0 as _, *PAGE as usize + bytes, access, libc::MAP_SHARED, event.descriptor(), 0)
            };
            if start != libc::MAP_FAILED {
                return Ok(Self {
                    page: start.cast(),
                    data: start.wrapping_byte_add(*PAGE as usize).cast(),
                    bytes,
                });
            }
        }
        // The kernel says that it is not permitted, which would be taken for a bar on perf events.
        Err(io::Error::from_raw_os_error(libc::ENOMEM))
    }

    /// Returns the share of it that was in use.
    pub fn drain(&mut self, layout: RecordParseInfo, mut take: impl FnMut(&RawEventRecord)) -> f64 {
        let [head, tail] = self.positions();
        let end = head.load(Acquire);
        let start = tail.load(Relaxed);
        let mut position = start;
        while position < end {
            // SAFETY: the kernel has written whole records from the tail to the head, and we move the tail only later.
            let (record, length) = unsafe { self.record_at(position, layout) };
            take(&record);
            position += length;
        }
        tail.store(end, Release);
        (end - start) as f64 / self.bytes as f64
    }

    fn positions(&self) -> [&AtomicU64; 2] {
        // SAFETY: two aligned words of the mapping, which the kernel too treats as atomic.
        unsafe {
            [&raw mut (*self.page).data_head, &raw mut (*self.page).data_tail]
                .map(|word| AtomicU64::from_ptr(word))
        }
    }

    /// Up to `length` bytes from a position, as far as they are in one piece.
    ///
    /// # Safety
    /// They must lie between the tail and the head, and the tail must stay put while they are in use.
    unsafe fn piece(&self, position: u64, length: usize) -> &[u8] {
        let start = position as usize % self.bytes;
        // SAFETY: inside the mapping; the kernel leaves what lies between tail and head alone.
        unsafe { std::slice::from_raw_parts(self.data.add(start), length.min(self.bytes - start)) }
    }

    /// With its length.
    ///
    /// # Safety
    /// A record must begin there, between the tail and the head, and the tail must stay put while it is in use.
    unsafe fn record_at(&self, position: u64, layout: RecordParseInfo) -> (RawEventRecord<'_>, u64) {
        const HEADER_BYTES: usize = size_of::<abi::perf_event_header>();
        // SAFETY: records are aligned to the size of their header, which is therefore in one piece.
        let header =
            unsafe { self.piece(position, HEADER_BYTES).as_ptr().cast::<abi::perf_event_header>().read() };
        let body_bytes = usize::from(header.size).saturating_sub(HEADER_BYTES);
        // SAFETY: the body follows the header.
        let first = unsafe { self.piece(position + HEADER_BYTES as u64, body_bytes) };
        let body = match body_bytes - first.len() {
            0 => RawData::Single(first),
            // SAFETY: the rest of it has wrapped around to the start.
            rest => RawData::Split(first, unsafe { self.piece(0, rest) }),
        };
        let record = RawEventRecord::new(RecordType(header.type_), header.misc, body, layout);
        (record, (HEADER_BYTES + body_bytes) as u64)
    }
}
