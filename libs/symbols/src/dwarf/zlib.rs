//! A zlib stream that can be copied part way, which zlib's safe wrappers do not offer.

use libz_rs_sys::{
    Z_NO_FLUSH, Z_OK, Z_STREAM_END, inflate, inflateCopy, inflateEnd, inflateInit_, z_stream, zlibVersion,
};

/// Boxed, since zlib does not allow a stream to move.
pub struct Inflater(Box<z_stream>);

pub struct Progress {
    pub read: usize,
    pub written: usize,
}

impl Inflater {
    pub fn new() -> Option<Self> {
        // zlib refuses to copy a stream whose output is null, even with no room in it.
        let mut stream = Box::new(z_stream { next_out: std::ptr::dangling_mut(), ..z_stream::default() });
        // SAFETY: the stream is new, and has the default allocator.
        let status = unsafe { inflateInit_(&raw mut *stream, zlibVersion(), size_of::<z_stream>() as i32) };
        (status == Z_OK).then(|| Self(stream))
    }

    pub fn try_clone(&self) -> Option<Self> {
        let mut copy = Box::<z_stream>::default();
        // SAFETY: the source has been initialised, and its buffers are not touched.
        let status = unsafe { inflateCopy(&raw mut *copy, &raw const *self.0) };
        (status == Z_OK).then(|| Self(copy))
    }

    /// Both buffers are under 4 GB.
    pub fn inflate(&mut self, input: &[u8], output: &mut [u8]) -> Option<Progress> {
        let stream = &mut *self.0;
        stream.next_in = input.as_ptr();
        stream.avail_in = input.len() as u32;
        stream.next_out = output.as_mut_ptr();
        stream.avail_out = output.len() as u32;
        // SAFETY: the stream has been initialised, and points to buffers of the lengths that it states.
        let status = unsafe { inflate(stream, Z_NO_FLUSH) };
        matches!(status, Z_OK | Z_STREAM_END).then(|| Progress {
            read: input.len() - stream.avail_in as usize,
            written: output.len() - stream.avail_out as usize,
        })
    }
}

impl Drop for Inflater {
    fn drop(&mut self) {
        // SAFETY: the stream has been initialised, and is not used again.
        unsafe { inflateEnd(&raw mut *self.0) };
    }
}
