//! Calls into the driver and CUPTI by name. All their arguments are integers or pointers.

use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use jtrace_shim::loader;

/// `CUDA_ERROR_NOT_FOUND`, for a function that this version lacks.
const MISSING: i32 = 500;

/// These two take the place of an address.
const NOT_LOOKED_UP: usize = 0;
const NOT_FOUND: usize = 1;

type Signature = extern "C" fn(usize, usize, usize, usize) -> i32;

pub struct Function {
    name: &'static str,
    address: AtomicUsize,
}

impl Function {
    pub const fn new(name: &'static str) -> Self {
        Self { name, address: AtomicUsize::new(NOT_LOOKED_UP) }
    }

    #[inline(always)]
    fn look_up(&self) -> Option<usize> {
        // A toolkit's stub library has the same names, so the driver's own file is asked.
        let file: &[u8] = if self.name.starts_with("cupti") { b"libcupti" } else { b"libcuda.so" };
        let mut objects = loader::objects().filter(|object| object.file_name().starts_with(file));
        objects.find_map(|object| object.definition(self.name.as_bytes(), b""))
    }

    /// # Safety
    /// The arguments must be what the function expects.
    #[inline(never)]
    pub unsafe fn call<const N: usize>(&self, arguments: [usize; N]) -> Result<(), i32> {
        if self.address.load(Relaxed) == NOT_LOOKED_UP {
            self.address.store(self.look_up().unwrap_or(NOT_FOUND), Relaxed);
        }
        let address = self.address.load(Relaxed);
        if address == NOT_FOUND {
            return Err(MISSING);
        }
        // SAFETY: the caller's promise; surplus arguments in registers are ignored.
        let function = unsafe { core::mem::transmute::<usize, Signature>(address) };
        let [a, b, c, d] = core::array::from_fn(|at| arguments.get(at).copied().unwrap_or(0));
        match function(a, b, c, d) {
            0 => Ok(()),
            error => Err(error),
        }
    }
}

/// `call!(cuEventRecord, event, stream)`, in an `unsafe` block.
macro_rules! call {
    ($name:ident $(, $argument:expr)*) => {{
        static FUNCTION: $crate::cuda::driver::Function = $crate::cuda::driver::Function::new(stringify!($name));
        FUNCTION.call([$($argument as usize),*])
    }};
}

/// The same for a function that stores its result through its first argument.
macro_rules! get {
    ($name:ident -> $type:ty $(, $argument:expr)*) => {{
        let mut value = <$type>::default();
        $crate::cuda::driver::call!($name, &raw mut value $(, $argument)*).map(|()| value)
    }};
}

pub(crate) use {call, get};

/// 1000 times the major version, and 10 times the minor.
pub fn version() -> u32 {
    // SAFETY: it needs no initialised driver.
    unsafe { get!(cuDriverGetVersion -> u32) }.unwrap_or(0)
}
