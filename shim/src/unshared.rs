//! A static that only one thread uses at a time, by an agreement that each of its users must cite.

use core::cell::UnsafeCell;

pub struct Unshared<T>(UnsafeCell<T>);

// SAFETY: its contents are reached only through a raw pointer.
unsafe impl<T> Sync for Unshared<T> {}

impl<T> Unshared<T> {
    pub const fn new(value: T) -> Self {
        Self(UnsafeCell::new(value))
    }

    pub fn get(&self) -> *mut T {
        self.0.get()
    }
}
