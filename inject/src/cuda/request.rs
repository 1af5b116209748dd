//! Reads from a driver call's arguments which stream it uses, and what it launches or moves.

use super::driver::get;
use jtrace_protocol::cuda::activity::{self, copy_kind, memory_kind};
use jtrace_protocol::cuda::{Operation, Side, Stream};

/// As many as `cuLaunchKernel` has. For other functions the surplus is harmless words of the caller's stack.
pub type Arguments = [usize; 11];

/// The bytes that a call moves, and the kinds of memory that it moves them between.
#[derive(Default)]
pub struct Movement {
    pub bytes: usize,
    pub from: u8,
    pub to: u8,
    is_between_devices: bool,
}

/// The arguments of a call that does `operation`.
pub struct Request<'call> {
    operation: Operation,
    arguments: &'call Arguments,
}

impl Movement {
    fn of(bytes: usize, from: u8, to: u8) -> Self {
        Self { bytes, from, to, is_between_devices: false }
    }

    /// In CUPTI's numbers.
    pub fn copy_kind(&self) -> u8 {
        use memory_kind::{ARRAY, DEVICE};
        if self.is_between_devices {
            return copy_kind::PEER_TO_PEER;
        }
        match (self.from, self.to) {
            (ARRAY, ARRAY) => copy_kind::ARRAY_TO_ARRAY,
            (ARRAY, DEVICE) => copy_kind::ARRAY_TO_DEVICE,
            (ARRAY, _) => copy_kind::ARRAY_TO_HOST,
            (DEVICE, ARRAY) => copy_kind::DEVICE_TO_ARRAY,
            (DEVICE, DEVICE) => copy_kind::DEVICE_TO_DEVICE,
            (DEVICE, _) => copy_kind::DEVICE_TO_HOST,
            (_, ARRAY) => copy_kind::HOST_TO_ARRAY,
            (_, DEVICE) => copy_kind::HOST_TO_DEVICE,
            _ => copy_kind::HOST_TO_HOST,
        }
    }
}

impl<'call> Request<'call> {
    /// # Safety
    /// The arguments must be those of a call that does `operation`.
    pub unsafe fn new(operation: Operation, arguments: &'call Arguments) -> Self {
        Self { operation, arguments }
    }

    pub fn argument(&self, position: usize) -> usize {
        self.arguments.get(position).copied().unwrap_or(0)
    }

    /// # Safety
    /// The argument must be null, or point to a list or a struct that has this element.
    unsafe fn element<T: Copy>(&self, position: usize, index: usize) -> Option<T> {
        let start = self.argument(position) as *const T;
        // SAFETY: the caller's promise.
        (!start.is_null()).then(|| unsafe { start.add(index).read() })
    }

    pub fn stream(&self) -> Option<usize> {
        use Operation::*;
        let stream = match self.operation {
            Launch => Stream::At(8),
            // SAFETY: a field of the configuration.
            LaunchByConfig => return unsafe { self.element(0, 4) },
            LaunchGraph => Stream::At(1),
            Copy { stream, .. }
            | CopyBlock { stream, .. }
            | CopyPeer { stream }
            | CopyPeerBlock { stream }
            | CopyBatch { stream }
            | CopyBlockBatch { stream, .. }
            | Memset { stream, .. }
            | Memset2d { stream, .. } => stream,
            _ => return None,
        };
        Some(if let Stream::At(position) = stream { self.argument(position) } else { 0 })
    }

    /// The kernel's handle, and the sizes of its grid, its block and its shared memory.
    pub fn kernel(&self) -> Option<(usize, [u32; 7])> {
        match self.operation {
            Operation::Launch => {
                Some((self.argument(0), core::array::from_fn(|at| self.argument(at + 1) as u32)))
            }
            Operation::LaunchByConfig => {
                // SAFETY: the configuration begins with these.
                let sizes = core::array::from_fn(|at| unsafe { self.element(0, at) }.unwrap_or(0));
                Some((self.argument(1), sizes))
            }
            _ => None,
        }
    }

    pub fn kind(&self) -> u32 {
        match self.operation {
            Operation::LaunchGraph => activity::GRAPH,
            Operation::Memset { .. } | Operation::Memset2d { .. } => activity::MEMSET,
            _ => activity::COPY,
        }
    }

    pub fn movement(&self) -> Option<Movement> {
        let filled = |bytes| Movement { bytes, ..Movement::default() };
        let kind_of = |side| match side {
            Side::At(position) => kind_at(self.argument(position)),
            Side::Array => memory_kind::ARRAY,
        };
        Some(match self.operation {
            Operation::Copy { to, from, bytes, .. } => {
                Movement::of(self.argument(bytes), kind_of(from), kind_of(to))
            }
            // SAFETY: here and below, the operation says what the arguments are.
            Operation::CopyBlock { dimensions, .. } => unsafe { self.block(dimensions) }?,
            Operation::CopyPeerBlock { .. } => {
                // SAFETY: see above.
                let block = unsafe { self.block(3) }?;
                Movement { is_between_devices: true, ..block }
            }
            Operation::CopyPeer { .. } => Movement {
                is_between_devices: true,
                ..Movement::of(self.argument(4), memory_kind::DEVICE, memory_kind::DEVICE)
            },
            // SAFETY: see above.
            Operation::CopyBatch { .. } => unsafe { self.batch() }?,
            Operation::CopyBlockBatch { count, list, .. } => {
                let count = count.map_or(1, |position| self.argument(position));
                // SAFETY: see above.
                unsafe { self.batch_of_blocks(count, list) }?
            }
            Operation::Memset { width, .. } => filled(self.argument(2).wrapping_mul(width)),
            Operation::Memset2d { width, .. } => {
                filled(self.argument(3).wrapping_mul(self.argument(4)).wrapping_mul(width))
            }
            _ => filled(1),
        })
    }

    /// Each side is its offsets, a type, then a host and a device address. The sizes follow both sides.
    ///
    /// # Safety
    /// The call must be of this kind.
    unsafe fn block(&self, dimensions: usize) -> Option<Movement> {
        const HOST: u32 = 1;
        const ARRAY: u32 = 3;
        const UNIFIED: u32 = 4;
        // SAFETY: the caller's promise.
        let word = |index| unsafe { self.element::<usize>(0, index) };
        let type_at = if dimensions == 2 { 2 } else { 4 };
        let side_words = if dimensions == 2 { 7 } else { 11 };
        let kind_of = |at: usize| match word(at)? as u32 {
            HOST => word(at + 1).map(kind_at),
            UNIFIED => word(at + 2).map(kind_at),
            ARRAY => Some(memory_kind::ARRAY),
            _ => Some(memory_kind::DEVICE),
        };
        let bytes = product((0..dimensions).map(|at| word(2 * side_words + at)))?;
        Some(Movement::of(bytes, kind_of(type_at)?, kind_of(side_words + type_at)?))
    }

    /// A batch is one piece of work, whose direction is that of its first copy.
    ///
    /// # Safety
    /// The call must be of this kind.
    unsafe fn batch(&self) -> Option<Movement> {
        let count = Some(self.argument(3)).filter(|count| *count != 0)?;
        // SAFETY: the caller's promise.
        let entry = |list, index| unsafe { self.element::<usize>(list, index) };
        let bytes = sum((0..count).map(|index| entry(2, index)))?;
        Some(Movement::of(bytes, kind_at(entry(1, 0)?), kind_at(entry(0, 0)?)))
    }

    /// A description is two sides, each a type and an address among others, and then three sizes. Those count
    /// elements, which are bytes unless a side is an array.
    ///
    /// # Safety
    /// The call must be of this kind.
    unsafe fn batch_of_blocks(&self, count: usize, list: usize) -> Option<Movement> {
        const POINTER: u32 = 1;
        const SIDE_WORDS: usize = 5;
        const WORDS: usize = 14;
        if count == 0 {
            return None;
        }
        // SAFETY: the caller's promise.
        let word = |index| unsafe { self.element::<usize>(list, index) };
        let kind_of = |at: usize| match word(at)? as u32 {
            POINTER => word(at + 1).map(kind_at),
            _ => Some(memory_kind::ARRAY),
        };
        let size_of = |index: usize| product((0..3).map(|at| word(index * WORDS + 2 * SIDE_WORDS + at)));
        Some(Movement::of(sum((0..count).map(size_of))?, kind_of(0)?, kind_of(SIDE_WORDS)?))
    }
}

fn sum(mut sizes: impl Iterator<Item = Option<usize>>) -> Option<usize> {
    sizes.try_fold(0_usize, |all, size| Some(all.wrapping_add(size?)))
}

fn product(mut sizes: impl Iterator<Item = Option<usize>>) -> Option<usize> {
    sizes.try_fold(1_usize, |all, size| Some(all.wrapping_mul(size?)))
}

fn kind_at(address: usize) -> u8 {
    const MEMORY_TYPE: usize = 2;
    const HOST: u32 = 1;
    // SAFETY: it takes any address, and fails for one that CUDA does not know.
    match unsafe { get!(cuPointerGetAttribute -> u32, MEMORY_TYPE, address) } {
        Ok(HOST) => memory_kind::PINNED,
        Ok(_) => memory_kind::DEVICE,
        Err(_) => memory_kind::PAGEABLE,
    }
}
