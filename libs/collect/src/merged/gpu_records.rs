//! Reads CUPTI's activity records. Work that was timed with events comes in the same layout.

use crate::tables::{TextKind, Texts};
use jtrace_protocol::cuda::activity::{self, copy, kernel};
use jtrace_trace::{GpuKind, GpuWork};
use std::ops::Range;

/// By CUPTI's number.
const COPY_KINDS: [&str; 11] = [
    "Unknown",
    "Host-to-Device",
    "Device-to-Host",
    "Host-to-Array",
    "Array-to-Host",
    "Array-to-Array",
    "Array-to-Device",
    "Device-to-Array",
    "Device-to-Device",
    "Host-to-Host",
    "Peer-to-Peer",
];

#[derive(Clone, Copy)]
pub struct Activity<'record>(pub &'record [u8]);

impl Activity<'_> {
    /// Reads a little-endian number. Bytes beyond the record's end count as 0.
    fn number(self, offset: usize, bytes: usize) -> u64 {
        self.0.iter().skip(offset).take(bytes).rfold(0, |value, byte| value << 8 | u64::from(*byte))
    }

    fn byte(self, offset: usize) -> u32 {
        self.number(offset, 1) as u32
    }

    fn word(self, offset: usize) -> u32 {
        self.number(offset, 4) as u32
    }

    /// By CUPTI's clock. It leaves them 0 in work that had not finished.
    pub fn times(self) -> Option<Range<u64>> {
        let times = self.number(activity::START, 8)..self.number(activity::END, 8);
        (times.start != 0 && times.end >= times.start).then_some(times)
    }

    /// All but its times, its launch and a kernel's names.
    pub fn work(self, texts: &Texts) -> GpuWork {
        let named = |kind: GpuKind, name: &str| GpuWork {
            kind: kind.into(),
            name: texts.id(TextKind::Kernel, name.as_bytes()).0,
            ..GpuWork::default()
        };
        let bytes = self.number(copy::BYTES, 8);
        let kind = self.word(0);
        let work = match kind {
            activity::KERNEL => return self.placed(self.kernel(), kernel::DEVICE, kernel::CORRELATION),
            activity::GRAPH => named(GpuKind::Graph, "[CUDA graph]"),
            activity::MEMSET => GpuWork { bytes, ..named(GpuKind::Memset, "[CUDA memset]") },
            _ => {
                let copy_kind = self.byte(copy::COPY_KIND);
                let direction = COPY_KINDS.get(copy_kind as usize).unwrap_or(&COPY_KINDS[0]);
                GpuWork {
                    bytes,
                    copy_kind,
                    source_kind: self.byte(copy::SOURCE_KIND),
                    destination_kind: self.byte(copy::DESTINATION_KIND),
                    ..named(GpuKind::Copy, &format!("[CUDA memcpy {direction}]"))
                }
            }
        };
        let correlation_at =
            if kind == activity::PEER_COPY { copy::PEER_CORRELATION } else { copy::CORRELATION };
        self.placed(work, copy::DEVICE, correlation_at)
    }

    fn kernel(self) -> GpuWork {
        let sizes: [u32; 8] = std::array::from_fn(|index| self.word(kernel::GRID + 4 * index));
        GpuWork {
            kind: GpuKind::Kernel.into(),
            grid: sizes[..3].into(),
            block: sizes[3..6].into(),
            static_shared_bytes: sizes[6],
            dynamic_shared_bytes: sizes[7],
            registers: self.number(kernel::REGISTERS, 2) as u32,
            ..GpuWork::default()
        }
    }

    fn placed(self, work: GpuWork, device_at: usize, correlation_at: usize) -> GpuWork {
        let [device, context, stream] = [0, 4, 8].map(|after| self.word(device_at + after));
        GpuWork {
            device,
            context,
            stream,
            stream_key: stream,
            correlation: self.word(correlation_at),
            ..work
        }
    }
}
