//! Reads that may fail.

pub trait Memory {
    /// `None` if it cannot be read. The address is a multiple of 8, so the word is in one page.
    fn aligned_word(&mut self, address: u64) -> Option<u64>;

    /// False if the address is known to be outside the part of the thread's stack that is in use.
    fn may_be_on_stack(&self, address: u64) -> bool;

    fn word(&mut self, address: u64) -> Option<u64> {
        if address.is_multiple_of(8) { self.aligned_word(address) } else { None }
    }

    fn field(&mut self, object: u64, offset: u16) -> Option<u64> {
        self.word(object.wrapping_add(offset.into()))
    }

    /// For a field of less than a word, which is in the result's low bits.
    fn short_field(&mut self, object: u64, offset: u16) -> Option<u64> {
        Some(self.field(object, offset & !7)? >> (offset % 8 * 8))
    }

    fn byte(&mut self, address: u64) -> Option<u8> {
        Some((self.aligned_word(address & !7)? >> (address % 8 * 8)) as u8)
    }
}
