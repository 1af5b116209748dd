//! Calls into the driver and CUPTI by name. All their arguments are integers or pointers.

use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use jtrace_shim::loader;

/// `CUDA_ERROR_NOT_FOUND`, for a function that this version lacks.
const MISSING: i32 = 500;

pub struct Function(&'static str, AtomicUsize);

impl Function {
    pub const fn new(name: &'static str) -> Self {
        Self(name, AtomicUsize::new(0))
    }

    /// # Safety
    /// The arguments must be what the function expects.
    pub unsafe fn call<const N: usize>(&self, arguments: [usize; N]) -> Result<(), i32> {
        if self.1.load(Relaxed) == 0 {
            // A toolkit's stub library has the same names, so the driver's own file is asked.
            let file: &[u8] = if self.0.starts_with("cupti") { b"libcupti" } else { b"libcuda.so" };
            let mut objects = loader::objects().filter(|object| object.file_name().starts_with(file));
            self.1.store(
                objects.find_map(|object| object.definition(self.0.as_bytes(), b"")).unwrap_or(1),
                Relaxed,
            );
        }
        let [a, b, c, d] = core::array::from_fn(|at| arguments.get(at).copied().unwrap_or(0));
        match self.1.load(Relaxed) {
            1 => Err(MISSING),
            // SAFETY: the caller's promise; surplus arguments in registers are ignored.
            address => match unsafe {
                core::mem::transmute::<usize, extern "C" fn(usize, usize, usize, usize) -> i32>(address)
            }(a, b, c, d)
            {
                0 => Ok(()),
                error => Err(error),
            },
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
