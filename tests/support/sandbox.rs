//! Runs programs and jtrace as a new user would: unprivileged, in a scratch folder, with a time limit.

use super::invariants::check_saved_runs;
use super::{Finish, Outcome, Reports, is_root, sources, wait_until};
use jtrace_trace::Event;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{LazyLock, PoisonError, RwLock};

const NOBODY: u32 = 65534;

/// Tests that compare times need the processors to themselves.
static MACHINE: RwLock<()> = RwLock::new(());

/// A child process copies, because a file that we had open for writing during another test's fork could
/// not be run.
fn copy(from: &Path, to: &Path) {
    assert!(Command::new("cp").arg("-R").args([from, to]).status().unwrap().success());
}

/// A copy that `nobody` can reach, wherever the checkout is.
pub fn jtrace_path() -> &'static Path {
    static PATH: LazyLock<PathBuf> = LazyLock::new(|| {
        if let Some(given) = std::env::var_os("JTRACE_TEST_BIN") {
            return given.into();
        }
        let built = Path::new(env!("CARGO_BIN_EXE_jtrace"));
        if !is_root() {
            return built.into();
        }
        let folder = tempfile::Builder::new().prefix("jtrace-tested-").tempdir().unwrap().keep();
        fs::set_permissions(&folder, fs::Permissions::from_mode(0o755)).unwrap();
        copy(built, &folder.join("jtrace"));
        extern "C" fn remove() {
            _ = fs::remove_dir_all(jtrace_path().parent().unwrap());
        }
        // SAFETY: the handler takes and returns nothing.
        unsafe { libc::atexit(remove) };
        folder.join("jtrace")
    });
    &PATH
}

pub struct Sandbox {
    folder: tempfile::TempDir,
    /// A guard of `MACHINE`, shared or exclusive.
    _turn: Box<dyn std::any::Any>,
}

impl Sandbox {
    pub fn new() -> Self {
        Self::with_turn(Box::new(MACHINE.read().unwrap_or_else(PoisonError::into_inner)))
    }

    /// No other test runs meanwhile.
    pub fn alone() -> Self {
        Self::with_turn(Box::new(MACHINE.write().unwrap_or_else(PoisonError::into_inner)))
    }

    /// A new sandbox in which this program is built.
    pub fn with_program(source: &str) -> Self {
        let sandbox = Self::new();
        sandbox.build(source);
        sandbox
    }

    fn with_turn(turn: Box<dyn std::any::Any>) -> Self {
        let folder = tempfile::Builder::new().prefix("jtrace-test-").tempdir().unwrap();
        fs::set_permissions(folder.path(), fs::Permissions::from_mode(0o755)).unwrap();
        if is_root() {
            std::os::unix::fs::chown(folder.path(), Some(NOBODY), Some(NOBODY)).unwrap();
        }
        Self { folder, _turn: turn }
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.path(name)).unwrap()).into()
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.path(name), contents).unwrap();
    }

    pub fn touch(&self, name: &str) {
        self.write(name, "");
    }

    /// Takes a path under `tests`, and returns the program's name, as `./name`.
    pub fn build(&self, source: &str) -> String {
        self.build_with(source, &[])
    }

    pub fn build_with(&self, source: &str, variables: &[(&str, &str)]) -> String {
        let name = Path::new(source).file_stem().unwrap().to_str().unwrap();
        if let Some(prebuilt) = std::env::var_os("JTRACE_TEST_PREBUILT") {
            assert!(variables.is_empty(), "{source} is prebuilt in one way only");
            copy(&Path::new(&prebuilt).join(name).join("."), self.folder.path());
        } else {
            let mut build = Command::new(sources().join("build-program"));
            build.arg(sources().join(source)).arg(self.folder.path()).envs(variables.iter().copied());
            let output = build.output().unwrap();
            let errors = String::from_utf8_lossy(&output.stderr);
            assert!(output.status.success(), "cannot build {source}: {errors}");
        }
        format!("./{name}")
    }

    /// The command gets a process group of its own, a bare environment, and this folder as its home.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        let path = format!(
            "{}:/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin",
            jtrace_path().parent().unwrap().display()
        );
        command.env_clear().env("PATH", path).env("HOME", self.folder.path()).current_dir(self.folder.path());
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0);
        // A shell ignores SIGINT and SIGQUIT in what it starts with `&`, and `nohup` ignores SIGHUP.
        // SAFETY: `signal` may be called after a fork.
        unsafe {
            command.pre_exec(|| {
                for signal in [libc::SIGINT, libc::SIGQUIT, libc::SIGHUP] {
                    libc::signal(signal, libc::SIG_DFL);
                }
                Ok(())
            })
        };
        if is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }

    pub fn jtrace(&self, arguments: &[&str]) -> Outcome {
        self.command(jtrace_path()).args(arguments).outcome()
    }

    /// Does not wait. [`Outcome::of`] does.
    pub fn start_jtrace(&self, arguments: &[&str]) -> Child {
        self.command(jtrace_path()).args(arguments).spawn().unwrap()
    }

    /// `jtrace` is on the script's PATH.
    pub fn shell(&self, script: &str) -> Outcome {
        self.command("sh").args(["-c", script]).outcome()
    }

    /// Saves the run as `run.jtrace`, and insists that the program succeeds.
    pub fn trace(&self, options: &[&str], command: &[&str]) -> Reports {
        // An earlier run is about to be replaced.
        check_saved_runs(self.folder.path());
        let outcome =
            self.jtrace(&[&["-q", "--force", "-o", "run.jtrace"], options, &["--"], command].concat());
        assert!(outcome.status.success(), "{outcome:?}");
        Reports { stdout: outcome.stdout, ..self.reports(&[]) }
    }

    /// Of `run.jtrace`.
    pub fn reports(&self, options: &[&str]) -> Reports {
        let arguments = [&["stats", "run.jtrace", "--format", "json"], options].concat();
        Reports::parse(&self.jtrace(&arguments).success().stdout)
    }

    /// Of `run.jtrace`.
    pub fn events(&self) -> Vec<Event> {
        let mut events = Vec::new();
        jtrace_trace::read(fs::File::open(self.path("run.jtrace")).unwrap(), &mut events).unwrap();
        events
    }

    pub fn wait_for_file(&self, name: &str) {
        wait_until(name, || self.path(name).exists());
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            check_saved_runs(self.folder.path());
        }
    }
}
