//! What a function of the runtime or the driver is for, as its name tells.

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Purpose {
    /// It may start a kernel, a graph, a copy or a memset.
    StartsWork,
    Allocates,
    Frees,
    /// It only asks a question.
    Query,
    Other,
}

/// The first row that has a part of the name decides.
const PARTS: [(&[&str], Purpose); 6] = [
    // These two hand out kernels, which may load a module.
    (&["ModuleGetFunction", "LibraryGetKernel"], Purpose::Other),
    (&["Get", "Query", "Peek", "IsCapturing", "Occupancy", "CanAccess"], Purpose::Query),
    (&["Node", "HostFunc"], Purpose::Other),
    (&["Launch", "Memcpy", "Memset"], Purpose::StartsWork),
    (&["Free", "HostUnregister", "ArrayDestroy"], Purpose::Frees),
    (&["Malloc", "Alloc", "HostRegister", "ArrayCreate", "Array3DCreate"], Purpose::Allocates),
];

impl Purpose {
    pub fn of(name: &[u8]) -> Self {
        let has =
            |part: &&str| (0..name.len()).any(|at| name.get(at..at + part.len()) == Some(part.as_bytes()));
        PARTS.iter().find(|(parts, _)| parts.iter().any(has)).map_or(Self::Other, |(_, purpose)| *purpose)
    }
}

#[cfg(test)]
mod tests {
    use super::Purpose::{self, *};
    use crate::cuda::{DRIVER_CALLS, Operation};

    #[test]
    fn a_name_tells_the_purpose() {
        for (name, purpose) in [
            ("cudaGetDevice", Query),
            ("cuDevicePrimaryCtxGetState", Query),
            ("cuMemGetAllocationGranularity", Query),
            ("cudaLaunchKernelExC", StartsWork),
            ("cudaGraphAddMemcpyNode", Other),
            ("cudaMallocHost", Allocates),
            ("cudaFreeArray", Frees),
            ("cudaStreamSynchronize", Other),
        ] {
            assert_eq!(Purpose::of(name.as_bytes()), purpose, "{name}");
        }
    }

    #[test]
    fn no_call_that_starts_work_allocates_or_waits_is_a_query() {
        for (name, operation) in DRIVER_CALLS {
            let is_query = Purpose::of(name.as_bytes()) == Query;
            assert_eq!(is_query, *operation == Operation::AliasesKernel, "{name}");
        }
    }
}
