//! Decides whether CUPTI can be used, and which copy of it.

use jtrace_protocol::cuda::VARIABLE;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// Under a toolkit's folder, or beside a Python package's runtime.
const FOLDERS: [&str; 6] =
    ["", "lib64", "extras/CUPTI/lib64", "targets/*/lib", "../extras/CUPTI/lib64", "../../cuda_cupti/lib"];

#[derive(Clone, Copy, PartialEq, Eq, Default, Debug)]
pub enum Mode {
    #[default]
    Auto,
    Cupti,
    Events,
}

#[derive(Clone, Default)]
pub struct Choice {
    pub mode: Mode,
    pub file: Option<PathBuf>,
}

/// Loads the driver into this process, without starting it.
pub fn driver_version() -> Option<u32> {
    let mut version = 0;
    // SAFETY: the type is the function's own, and it needs no initialised driver.
    unsafe {
        let driver = std::ptr::NonNull::new(libc::dlopen(c"libcuda.so.1".as_ptr(), libc::RTLD_LAZY))?;
        let get = std::ptr::NonNull::new(libc::dlsym(driver.as_ptr(), c"cuDriverGetVersion".as_ptr()))?;
        let get = std::mem::transmute::<*mut libc::c_void, extern "C" fn(&mut u32) -> i32>(get.as_ptr());
        let error = get(&mut version);
        (error == 0).then_some(version)
    }
}

/// The CUDA release that a file such as `libcupti.so.11.8` belongs to.
fn major(path: &Path, stem: &str) -> Option<u32> {
    let version = path.file_name()?.to_str()?.strip_prefix(stem)?;
    let major = version.split('.').next()?.parse().ok()?;
    (major < 100).then_some(major)
}

fn files_matching(pattern: &str) -> impl Iterator<Item = PathBuf> + use<> {
    glob::glob(pattern).into_iter().flatten().flatten()
}

/// Every copy of CUPTI in the usual places. Those near the program's runtime come first.
fn installed_copies(runtime_folder: Option<&Path>) -> Vec<PathBuf> {
    let mut roots = Vec::from_iter(runtime_folder.map(Path::to_path_buf));
    for list in ["CUDA_HOME", "CUDA_PATH", "LD_LIBRARY_PATH"].into_iter().filter_map(std::env::var_os) {
        roots.extend(std::env::split_paths(&list));
    }
    roots.retain(|root| root.is_absolute());
    let given = roots.iter().map(|root| glob::Pattern::escape(&root.to_string_lossy()));
    let usual = ["/usr/local/cuda*", "/opt/cuda", "/usr/lib/*-linux-gnu"].map(String::from);
    let mut copies = Vec::new();
    for root in given.chain(usual) {
        for folder in FOLDERS {
            let pattern = Path::new(&root).join(folder).join("libcupti.so.*");
            copies.extend(files_matching(&pattern.to_string_lossy()));
        }
    }
    copies
}

/// On Tegra, CUPTI fails or crashes without root, or from CUDA 13, without the profiling devices.
fn check_tegra(driver_version: u32) -> Result<(), String> {
    let is_tegra = ["/etc/nv_tegra_release", "/dev/nvhost-ctrl-gpu", "/dev/nvgpu"]
        .iter()
        .any(|sign| Path::new(sign).exists());
    let devices: Vec<_> = files_matching("/dev/nvgpu/igpu*/prof*").collect();
    let is_open = |device: &PathBuf| {
        nix::unistd::access(device, nix::unistd::AccessFlags::R_OK | nix::unistd::AccessFlags::W_OK).is_ok()
    };
    let is_allowed = !is_tegra
        || nix::unistd::geteuid().is_root()
        || (driver_version >= 13000 && !devices.is_empty() && devices.iter().all(is_open));
    if is_allowed { Ok(()) } else { Err("on Jetson, CUPTI needs root".into()) }
}

impl Choice {
    /// `loaded` are the program's libraries. An error says why not, and what to do.
    pub fn find(&self, driver_version: u32, loaded: &[&Path]) -> Result<PathBuf, String> {
        if self.mode == Mode::Events {
            return Err("--cuda events asked for that".into());
        }
        check_tegra(driver_version)?;
        let is_cupti =
            |path: &&&Path| path.file_name().is_some_and(|name| name.as_bytes().starts_with(b"libcupti"));
        if let Some(path) = loaded.iter().find(is_cupti).copied().or(self.file.as_deref()) {
            return Ok(path.into());
        }
        let runtime = loaded.iter().find_map(|path| Some((major(path, "libcudart.so.")?, path.parent()?)));
        let (runtime_major, runtime_folder) = runtime.unzip();
        let usable = installed_copies(runtime_folder).into_iter().filter_map(|file| {
            let major = major(&file, "libcupti.so.")?;
            (10..=driver_version / 1000).contains(&major).then_some((major, file))
        });
        // The runtime's own release is best, and after it the newest that the driver can serve.
        let best = usable.min_by_key(|(major, _)| (Some(*major) != runtime_major, std::cmp::Reverse(*major)));
        best.map(|(_, file)| file).ok_or(
            "no CUPTI for this driver was found; install the toolkit's, or name it with --cupti".into(),
        )
    }
}

/// A variable that makes NVTX or the driver load another tool instead of us.
pub fn rival_variable() -> Option<&'static OsStr> {
    let names = [VARIABLE, jtrace_protocol::nvtx::VARIABLE].map(OsStr::from_bytes);
    // `getenv` would not do: under an outer jtrace, it answers for these names.
    names.into_iter().find(|name| std::env::vars_os().any(|(set, _)| set == *name))
}
