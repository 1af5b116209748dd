//! Lets the driver, the runtime and CUPTI take their own locks without passing through our stubs.
//!
//! They take several for each call, and timing those would cost more than timing the call. Any wait for one is still a
//! part of the CUDA call's time.

use crate::imports::{self, Destination};
use jtrace_shim::loader;

const LOCKS: [&[u8]; 2] = [b"pthread_mutex_", b"pthread_rwlock_"];
/// CUPTI works for us, so the way in which it wakes its threads is nothing of the program's either.
const OF_CUPTI: [&[u8]; 4] = [b"pthread_cond_signal", b"pthread_cond_broadcast", b"sem_post", b"sem_trywait"];

fn bypass(library: &[u8], prefixes: &[&[u8]]) {
    for object in loader::objects().filter(|object| object.file_name().starts_with(library)) {
        imports::rebind(object, Destination::Glibc, &|name| {
            prefixes.iter().any(|prefix| name.starts_with(prefix))
        });
    }
}

pub fn for_driver() {
    // This also takes in the runtime, libcudart.
    bypass(b"libcuda", &LOCKS);
}

pub fn for_cupti() {
    bypass(b"libcupti", &LOCKS);
    bypass(b"libcupti", &OF_CUPTI);
}
