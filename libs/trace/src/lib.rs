//! The events of a run, and the `.jtrace` file that keeps them. docs/file-format.md is the contract.

mod account;
mod calls;
mod chunk;
mod digest;
mod event;
mod ids;
mod limits;
mod location;
mod memory;
mod nvidia;
mod reader;
mod snapshot;
mod steps;
mod totals;
mod writer;

pub use account::*;
pub use calls::{Call, Calls, MAX_BATCH};
pub use digest::*;
pub use event::*;
pub use ids::*;
pub use location::*;
pub use memory::*;
pub use nvidia::*;
pub use reader::{Damage, follow, read};
pub use snapshot::*;
pub use steps::*;
pub use totals::*;
pub use writer::Writer;

/// Takes the events of one run, live or saved.
pub trait Sink {
    fn accept(&mut self, event: &Event);

    /// Called many times a second during a live run, even while nothing happens.
    fn tick(&mut self) {}
}

/// Takes the events of a live run, and can leave most of the work on its calls to other threads.
pub trait LiveSink: Sink + Send {
    fn digests_wanted(&self) -> DigestsWanted;

    /// Stands for the `Calls` event that the digest was made from.
    fn accept_digest(&mut self, digest: &Digest);
}

impl Sink for Vec<Event> {
    fn accept(&mut self, event: &Event) {
        self.push(event.clone());
    }
}

/// Bytes from a program as text, with those that are not UTF-8 written as `\xNN` so that none is lost.
pub fn readable(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for part in bytes.utf8_chunks() {
        text += part.valid();
        text.extend(part.invalid().escape_ascii().map(char::from));
    }
    text
}
