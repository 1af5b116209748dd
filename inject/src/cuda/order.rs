//! Tells the collector which stream or event a call waits for, so that it can follow waits through the GPU.

use super::send;
use jtrace_protocol::cuda::{Operation, Order};
use jtrace_protocol::message::GpuOrdered;
use jtrace_shim::thread;

/// `stream_id` gives the number by which the work on a stream will be reported.
pub fn before_call(
    operation: Operation,
    argument: impl Fn(usize) -> usize,
    stream_id: impl Fn(usize) -> u32,
) {
    if !thread::current().is_recording_cuda_call() {
        return;
    }
    let (order, stream, event) = match operation {
        Operation::RecordsEvent => (Order::RecordsEvent, stream_id(argument(1)), argument(0)),
        Operation::OrdersStream => (Order::OrdersStream, stream_id(argument(0)), argument(1)),
        Operation::AwaitsStream => (Order::AwaitsStream, stream_id(argument(0)), 0),
        Operation::AwaitsEvent => (Order::AwaitsEvent, 0, argument(0)),
        Operation::AwaitsContext => (Order::AwaitsContext, 0, 0),
        _ => return,
    };
    send(GpuOrdered { order, stream, event: event as u64 }, b"");
}
