//! What a CUDA call means for the order of work on the GPU.

use super::open_calls::OpenCall;
use jtrace_protocol::cuda::{Order, Purpose};
use jtrace_protocol::message::GpuOrdered;
use jtrace_trace::{Action, Call, Medium, Step};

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
        site: (open.site.hash() >> 32) as u32,
        ..Step::default()
    };
    match purpose {
        Purpose::StartsWork => Some(step(Action::StartsGpuWork, Medium::Nothing, open.subject)),
        Purpose::Allocates => Some(step(Action::AllocatesForGpu, Medium::Nothing, 0)),
        Purpose::Frees => Some(step(Action::FreesForGpu, Medium::Nothing, 0)),
        Purpose::Query => None,
        Purpose::Other => open.detail.gpu_order.map(|GpuOrdered { order, stream, event }| {
            let with_stream =
                |action| Step { amount: stream.into(), ..step(action, Medium::GpuEvent, event) };
            match order {
                Order::RecordsEvent => with_stream(Action::RecordsGpuEvent),
                Order::OrdersStream => with_stream(Action::OrdersGpuStream),
                Order::AwaitsStream => step(Action::AwaitsGpu, Medium::GpuStream, stream.into()),
                Order::AwaitsEvent => step(Action::AwaitsGpu, Medium::GpuEvent, event),
                Order::AwaitsContext => step(Action::AwaitsGpu, Medium::Nothing, 0),
            }
        }),
    }
}
