//! Tells the code of the libraries that launch GPU work from the code of the user who asked for that work.

use crate::python::{Origin, home_of};
use crate::stacks::{Path, Place};

/// Much of these is in headers, and so is compiled into the user's own file.
const NAMESPACES: [&str; 10] = [
    "thrust::",
    "cub::",
    "cuda::",
    "cutlass::",
    "at::",
    "c10::",
    "torch::",
    "cv::",
    "nvinfer1::",
    "Kokkos::",
];
const PACKAGES: [&str; 11] = [
    "torch",
    "cupy",
    "cupy_backends",
    "jax",
    "jaxlib",
    "tensorflow",
    "triton",
    "numba",
    "pycuda",
    "tensorrt",
    "onnxruntime",
];
/// How the frames of CUDA's runtime and libraries begin, and those of nvcc's launching code.
const CUDA_PREFIXES: [&str; 6] = ["cuda", "cublas", "cudnn", "__cuda", "libcu", "__device_stub_"];

fn is_in_framework(place: &Place) -> bool {
    NAMESPACES.iter().any(|namespace| place.name.function.starts_with(namespace))
        || (place.origin != Origin::UserPython
            && place.origin != Origin::Native
            && PACKAGES.contains(&home_of(place.path)))
}

impl<'run> Path<'run> {
    /// The innermost place that is neither a framework's nor an installed library's. If the program is itself
    /// installed, it is the innermost place that is no framework's.
    pub fn users_place(&self) -> Option<Place<'run>> {
        let is_known = |place: &&Place| !place.name.module.is_empty() && !is_in_framework(place);
        let mut places = self.own_places().iter().rev().filter(is_known);
        let own = places.clone().find(|place| matches!(place.origin, Origin::Native | Origin::UserPython));
        own.or_else(|| places.next()).copied()
    }

    /// Whether it is in code that prepares work for the GPU.
    pub fn is_in_gpu_framework(&self) -> bool {
        let calls_cuda =
            self.calling.is_some_and(|callee| CUDA_PREFIXES.iter().any(|prefix| callee.starts_with(prefix)));
        let user = self.users_place();
        let mut inside_users_code = self.places.iter().rev().take_while(|place| Some(**place) != user);
        calls_cuda || inside_users_code.any(is_in_framework)
    }
}
