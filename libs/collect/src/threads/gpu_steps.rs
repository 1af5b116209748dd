//! What a CUDA call means for the order of work on the GPU.

use super::open_calls::OpenCall;
use super::sites::site_id;
use jtrace_protocol::cuda::{Order, Purpose};
use jtrace_protocol::message::GpuOrdered;
use jtrace_trace::{Action, Call, Medium, Step};
use std::ops::Range;

/// Polls that follow each other more closely are one wait.
const MOST_NS_BETWEEN_POLLS: u64 = 50_000;
/// After so many of those the loop is sure to be a wait, and a longer pause in it is taken as a preemption.
const POLLS_OF_SPIN: u32 = 16;
const LONGEST_PREEMPTION_NS: u64 = 100_000_000;

/// A thread that asks again and again whether work is done is waiting for it.
#[derive(Default)]
pub struct Polling {
    unanswered: Option<Unanswered>,
}

/// The latest polls, which found the work still running.
struct Unanswered {
    /// The stream and the event that they asked about.
    asked: (u32, u64),
    times: Range<u64>,
    count: u32,
}

impl Polling {
    pub fn is_under_way(&self, time: u64) -> bool {
        self.unanswered.as_ref().is_some_and(|polls| {
            let most_ns =
                if polls.count < POLLS_OF_SPIN { MOST_NS_BETWEEN_POLLS } else { LONGEST_PREEMPTION_NS };
            time <= polls.times.end.saturating_add(most_ns)
        })
    }

    /// Returns the wait that this poll has ended, as one call.
    pub fn take_poll(&mut self, open: &OpenCall, call: &Call) -> Option<Call> {
        let asked = open.detail.gpu_order.map(|order| (order.stream, order.event))?;
        let follows_closely = self.is_under_way(call.start);
        let earlier = self.unanswered.take().filter(|polls| polls.asked == asked);
        let in_row = earlier.as_ref().filter(|_| follows_closely);
        let start = in_row.map_or(call.start, |polls| polls.times.start);
        let count = in_row.map_or(1, |polls| polls.count.saturating_add(1));
        if call.failed {
            self.unanswered = Some(Unanswered { asked, times: start..call.end(), count });
            return None;
        }
        earlier.map(|_| Call { start, duration: call.end().saturating_sub(start), ..*call })
    }
}

/// `None` for a call that neither starts work, nor waits for it, nor allocates.
pub fn step_of(open: &OpenCall, call: &Call, purpose: Purpose) -> Option<Step> {
    if call.failed || call.unfinished {
        return None;
    }
    let step = |action, medium, object| Step {
        time: call.end(),
        duration: call.duration,
        action,
        medium,
        object,
        stack: open.stack.0,
        function: open.function.0,
        site: site_id(open.site),
        ..Step::default()
    };
    match purpose {
        Purpose::StartsWork => Some(step(Action::StartsGpuWork, Medium::Nothing, open.subject)),
        Purpose::Allocates => Some(step(Action::AllocatesForGpu, Medium::Nothing, 0)),
        Purpose::Frees => Some(step(Action::FreesForGpu, Medium::Nothing, 0)),
        Purpose::Query => None,
        Purpose::Polls | Purpose::Other => {
            let GpuOrdered { order, stream, event } = open.detail.gpu_order?;
            let with_stream =
                |action| Step { amount: stream.into(), ..step(action, Medium::GpuEvent, event) };
            Some(match order {
                Order::RecordsEvent => with_stream(Action::RecordsGpuEvent),
                Order::OrdersStream => with_stream(Action::OrdersGpuStream),
                Order::AwaitsStream => step(Action::AwaitsGpu, Medium::GpuStream, stream.into()),
                Order::AwaitsEvent => step(Action::AwaitsGpu, Medium::GpuEvent, event),
                Order::AwaitsContext => step(Action::AwaitsGpu, Medium::Nothing, 0),
            })
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn polls_in_a_row_are_one_wait_and_a_lucky_poll_is_none() {
        let mut polling = Polling::default();
        let mut poll = |event, start_us: u64, failed| {
            let mut open = OpenCall::default();
            open.detail.gpu_order = Some(GpuOrdered { order: Order::AwaitsEvent, stream: 0, event });
            let call = Call { start: start_us * 1000, duration: 1000, failed, ..Call::default() };
            polling.take_poll(&open, &call).map(|wait| wait.duration / 1000)
        };
        assert_eq!(poll(1, 100, false), None);
        assert_eq!([poll(1, 200, true), poll(1, 210, true), poll(1, 220, false)], [None, None, Some(21)]);
        assert_eq!([poll(1, 300, true), poll(1, 900, false)], [None, Some(1)]);
        assert_eq!([poll(1, 1000, true), poll(2, 1010, false)], [None, None]);
        (2000..2020).for_each(|start_us| _ = poll(1, start_us, true));
        assert_eq!(poll(1, 6000, false), Some(4001));
    }
}
