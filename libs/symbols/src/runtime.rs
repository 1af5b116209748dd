//! Tells the code of libc and of the languages' own libraries from the user's.

const LIBRARIES: &[&str] = &[
    "libc.so",
    "libm.so",
    "libmvec.so",
    "libpthread.so",
    "librt.so",
    "libdl.so",
    "ld-linux",
    "libstdc++.so",
    "libc++.so",
    "libc++abi.so",
    "libgcc_s.so",
    "libgomp",
    "libomp.so",
    "libomp-",
    "libiomp5",
    "libtbb.so",
    "libcuda.so",
    "libcudart.so",
    "libcupti.so",
    "libcublas",
    "libcudnn",
    "libcufft",
    "libcurand",
    "libcusolver",
    "libcusparse",
    "libnpp",
    "libnvrm",
    "libnvToolsExt",
    "libjtrace",
    "linux-vdso",
];

/// Open MPI and MPICH, with their plug-ins and transports.
const MPI_LIBRARIES: [&str; 10] = [
    "libmpi.so",
    "libmpich",
    "libmpi_",
    "libopen-",
    "mca_",
    "libpmix.so",
    "libucp.so",
    "libucs.so",
    "libuct.so",
    "libfabric.so",
];

pub fn is_library(file_name: &str) -> bool {
    if MPI_LIBRARIES.iter().any(|library| file_name.starts_with(library)) {
        return true;
    }
    // Before 2.34, glibc's files are named like `libc-2.31.so`.
    let is_old_glibc = file_name
        .split_once("-2.")
        .is_some_and(|(stem, _)| stem == "ld" || is_library(&format!("{stem}.so")));
    is_old_glibc || LIBRARIES.iter().any(|library| file_name.starts_with(library))
}

/// Whether it is one of the files in which glibc has the functions that wait.
pub fn is_glibc(file_name: &str) -> bool {
    let stem = file_name.split_once("-2.").or_else(|| file_name.split_once(".so"));
    stem.is_some_and(|(stem, _)| matches!(stem, "libc" | "libpthread" | "librt"))
}

/// This holds only in a file that has glibc linked into it. Elsewhere these names are the user's to take.
pub fn is_glibc_thread_start(name: &str) -> bool {
    matches!(name, "start_thread" | "thread_start" | "clone" | "clone3")
}

/// Recognises such code where it has been inlined or linked into the user's own file.
pub fn is_function(name: &str, file: &str, is_rust: bool) -> bool {
    has_runtime_name(name)
        || (is_rust && is_rust_library(name))
        || is_runtime_source(file)
        || is_cuda(name, file)
}

fn has_runtime_name(name: &str) -> bool {
    const PREFIXES: &[&str] = &[
        "std::",
        "__gnu_cxx::",
        "__gthread_",
        "__libc_",
        "__GI_",
        "_IO_",
        "_dl_",
        "__cxa_",
        "__rust",
        "__clone",
        // V8's.
        "Builtins_",
    ];
    PREFIXES.iter().any(|prefix| name.starts_with(prefix))
        || matches!(name, "_start" | "execute_native_thread_routine")
}

fn is_rust_library(name: &str) -> bool {
    let name = name.trim_start_matches(['&', '*']);
    name.starts_with("core::") || name.starts_with("alloc::")
}

fn is_runtime_source(file: &str) -> bool {
    const FOLDERS: &[&str] = &[
        "/include/c++/",
        "-linux-gnu/bits/",
        "/usr/include/bits/",
        "-linux-gnu/include/bits/",
        "/rustlib/src/",
    ];
    const HEADERS: &[&str] = &["intrin.h", "/arm_neon.h", "/sys/stat.h"];
    FOLDERS.iter().any(|folder| file.contains(folder))
        || HEADERS.iter().any(|header| file.ends_with(header))
        || file.starts_with("/rustc/")
}

/// CUDA's runtime is usually linked statically.
fn is_cuda(name: &str, file: &str) -> bool {
    const PREFIXES: &[&str] = &["__cuda", "libcudart_static_", "__device_stub_", "__wrapper__device_stub_"];
    let is_named_like_api =
        name.strip_prefix("cuda").is_some_and(|rest| rest.starts_with(char::is_uppercase));
    PREFIXES.iter().any(|prefix| name.starts_with(prefix))
        || (is_named_like_api && (file.is_empty() || file.contains("/include/")))
}
