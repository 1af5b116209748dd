//! The one way in which jtrace writes a file that a user named.
//!
//! A [`Destination`] is either a stream, which is only ever added to, or a plain file, which is locked against
//! other writers. A plain file is written in one of two ways. A [`Staged`] file gets its name once it is whole,
//! and a [`LiveFile`] can be read while it grows. Neither touches the old contents until the new have begun.

mod destination;
mod identity;
mod live;
mod lock;
mod staged;
mod stream;
mod unfinished;

pub use destination::Destination;
pub use identity::{FileId, is_same_file};
pub use live::LiveFile;
pub use staged::Staged;
pub use stream::standard_stream_at;
pub use unfinished::remove_unfinished;
