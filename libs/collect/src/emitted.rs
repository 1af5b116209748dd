//! An event on its way to the sink. An `Event` is too large to keep in queues, so the frequent kinds travel bare.

use jtrace_trace::{Calls, Digest, Event, LiveSink, Sample, Stack};

pub enum Emitted {
    Stack(Stack),
    Sample(Sample),
    Calls(Calls),
    Digest(Box<Digest>),
    Other(Box<Event>),
}

impl Emitted {
    pub fn other(event: impl Into<Event>) -> Self {
        Self::Other(Box::new(event.into()))
    }

    /// Roughly the memory that it holds.
    pub fn bytes(&self) -> usize {
        match self {
            Self::Stack(_) | Self::Sample(_) => size_of::<Self>(),
            Self::Calls(batch) => size_of_val(&batch.calls[..]),
            Self::Digest(digest) => {
                digest.chunk.len() + size_of_val(&digest.durations[..]) + size_of_val(&digest.groups[..])
            }
            Self::Other(_) => size_of::<Event>(),
        }
    }

    #[cfg(test)]
    pub fn into_event(self) -> Event {
        match self {
            Self::Stack(stack) => stack.into(),
            Self::Sample(sample) => sample.into(),
            Self::Calls(calls) => Event::Calls(calls),
            Self::Digest(_) => panic!("a digest is no event"),
            Self::Other(event) => *event,
        }
    }

    pub fn deliver(self, sink: &mut dyn LiveSink) {
        match self {
            Self::Stack(stack) => sink.accept(&stack.into()),
            Self::Sample(sample) => sink.accept(&sample.into()),
            Self::Calls(calls) => sink.accept(&Event::Calls(calls)),
            Self::Digest(digest) => sink.accept_digest(&digest),
            Self::Other(event) => sink.accept(&event),
        }
    }
}
