//! Runs programs and jtrace as a new user would: unprivileged, in a scratch folder, with a time limit.
//!
//! `JTRACE_TEST_BIN` names another jtrace to test. `JTRACE_TEST_SOURCES` is where this folder is, and
//! `JTRACE_TEST_PREBUILT` holds a folder for each program, for a machine without a compiler.
//! `JTRACE_TEST_PATIENCE` is the time limit in seconds.

use crate::invariants::check_saved_runs;
use serde_json::Value;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{LazyLock, RwLock, RwLockWriteGuard, mpsc};
use std::time::{Duration, Instant};

const NOBODY: u32 = 65534;

/// Tests that compare times need the processors to themselves.
static MACHINE: RwLock<()> = RwLock::new(());

pub fn sources() -> PathBuf {
    std::env::var_os("JTRACE_TEST_SOURCES")
        .map_or(Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests"), Into::into)
}

pub fn patience() -> Duration {
    Duration::from_secs(std::env::var("JTRACE_TEST_PATIENCE").map_or(90, |seconds| seconds.parse().unwrap()))
}

pub fn is_root() -> bool {
    nix::unistd::geteuid().is_root()
}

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
    _turn: Box<dyn std::any::Any>,
}

impl Sandbox {
    pub fn new() -> Self {
        Self::with_turn(Box::new(MACHINE.read().unwrap_or_else(|poisoned| poisoned.into_inner())))
    }

    /// No other test runs meanwhile.
    pub fn alone() -> Self {
        let turn: RwLockWriteGuard<'static, ()> =
            MACHINE.write().unwrap_or_else(|poisoned| poisoned.into_inner());
        Self::with_turn(Box::new(turn))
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
            let output = build
                .arg(sources().join(source))
                .arg(self.folder.path())
                .envs(variables.iter().copied())
                .output()
                .unwrap();
            assert!(
                output.status.success(),
                "cannot build {source}: {}",
                String::from_utf8_lossy(&output.stderr)
            );
        }
        format!("./{name}")
    }

    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        let path = format!(
            "{}:/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin",
            jtrace_path().parent().unwrap().display()
        );
        command.env_clear().env("PATH", path).env("HOME", self.folder.path()).current_dir(self.folder.path());
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0);
        // SAFETY: `signal` may be called after a fork. A shell ignores SIGINT in what it starts with `&`, and
        // `nohup` ignores SIGHUP.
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
        Reports::parse(
            &self.jtrace(&[&["stats", "run.jtrace", "--format", "json"], options].concat()).success().stdout,
        )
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

pub fn wait_until(what: &str, is_so: impl Fn() -> bool) {
    let began = Instant::now();
    while !is_so() {
        assert!(began.elapsed() < patience(), "waited in vain for {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

pub fn send(pid: i32, signal: i32) {
    // SAFETY: takes no pointer.
    unsafe { libc::kill(pid, signal) };
}

#[derive(Debug)]
pub struct Outcome {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    /// Waits until the child has ended and its output is closed.
    pub fn of(child: Child) -> Self {
        let (group, (done, result)) = (child.id() as i32, mpsc::channel());
        std::thread::spawn(move || done.send(child.wait_with_output().unwrap()));
        let output = result.recv_timeout(patience()).unwrap_or_else(|_| {
            send(-group, libc::SIGKILL);
            panic!("timed out: {:?}", result.recv_timeout(Duration::from_secs(2)));
        });
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into());
        Self { status: output.status, stdout, stderr }
    }

    #[track_caller]
    pub fn success(self) -> Self {
        assert!(self.status.success(), "{self:?}");
        self
    }

    #[track_caller]
    pub fn says(&self, text: &str) -> &Self {
        // The first screen breaks its lines.
        let on_one_line = Vec::from_iter(self.stderr.split_whitespace()).join(" ");
        assert!(self.stderr.contains(text) || on_one_line.contains(text), "no {text:?} in:\n{}", self.stderr);
        self
    }

    /// The exit code and the fatal signal.
    pub fn ending(&self) -> (Option<i32>, Option<i32>) {
        (self.status.code(), self.status.signal())
    }
}

pub trait Finish {
    fn outcome(&mut self) -> Outcome;
}

impl Finish for Command {
    fn outcome(&mut self) -> Outcome {
        Outcome::of(
            self.spawn().unwrap_or_else(|error| panic!("cannot run {self:?}: {error}; see scripts/setup")),
        )
    }
}

pub struct Reports {
    pub json: Value,
    /// The program's.
    pub stdout: String,
}

impl Reports {
    pub fn parse(json: &str) -> Self {
        Self {
            json: serde_json::from_str(json).unwrap_or_else(|error| panic!("{error} in {json}")),
            stdout: String::new(),
        }
    }

    pub fn rows(&self, report: &str) -> &[Value] {
        self.json[report].as_array().unwrap_or_else(|| panic!("no report {report}"))
    }

    /// The first row whose `column` ends with `text`.
    #[track_caller]
    pub fn row_where(&self, report: &str, column: &str, text: &str) -> &Value {
        let row = self
            .rows(report)
            .iter()
            .find(|row| row[column].as_str().is_some_and(|value| value.ends_with(text)));
        row.unwrap_or_else(|| panic!("no {column} {text:?} in {report}: {:#}", self.json[report]))
    }

    #[track_caller]
    pub fn row(&self, report: &str, name: &str) -> &Value {
        let row = self.rows(report).iter().find(|row| row["name"] == name);
        row.unwrap_or_else(|| panic!("no {name:?} in {report}: {:#}", self.json[report]))
    }

    pub fn calls(&self, report: &str, name: &str) -> u64 {
        self.rows(report)
            .iter()
            .filter(|row| row["name"] == name)
            .map(|row| number(&row["calls"]) as u64)
            .sum()
    }

    pub fn info(&self) -> &Value {
        &self.rows("run_info")[0]
    }

    #[track_caller]
    pub fn notes_say(&self, text: &str) {
        assert!(self.info()["notes"].to_string().contains(text), "no {text:?} in {}", self.info()["notes"]);
    }
}

#[track_caller]
pub fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is no number"))
}

#[track_caller]
pub fn assert_within(percent: f64, measured: f64, truth: f64, what: &str) {
    assert!(
        (measured - truth).abs() <= truth * percent / 100.0,
        "{what}: {measured} is not within {percent}% of {truth}"
    );
}

/// What a program says that it spent in a function.
#[derive(Clone, Copy, Debug)]
pub struct Spent {
    pub ns: f64,
    /// The user time that the kernel's tick found there.
    pub by_tick_ns: f64,
    pub was_machine_busy: bool,
}

impl Spent {
    /// The timer samples only at the kernel's ticks. Those are off by chance, and on a busy machine, where threads
    /// take turns at ticks, by far more. So the timer's figure may be near either clock's.
    #[track_caller]
    pub fn assert_sampled_within(self, percent: f64, measured: f64, sampler: &str) {
        let mut truth = self.ns;
        if sampler == "timer" {
            if self.by_tick_ns <= self.ns / 4.0 {
                assert!(self.was_machine_busy, "the tick missed nearly all of it: {self:?}");
                return not_tested(
                    "the timer's figure, since the tick missed the program on this busy machine",
                );
            }
            truth = measured.clamp(self.ns.min(self.by_tick_ns), self.ns.max(self.by_tick_ns));
        }
        assert_within(percent, measured, truth, &format!("{sampler}, {self:?}"));
    }
}

/// The samplers that this machine allows. It is said on stderr when perf events are not among them.
pub fn samplers(sandbox: &Sandbox) -> Vec<&'static str> {
    if sandbox.jtrace(&["-q", "--sample", "perf", "--", "true"]).status.success() {
        return vec!["perf", "timer"];
    }
    not_tested("the perf sampler, which this machine bars");
    vec!["timer"]
}

/// Goes past the test runner's capture, so that it is seen.
pub fn not_tested(what: &str) {
    let test = std::thread::current().name().unwrap_or_default().to_string();
    std::io::Write::write_all(&mut std::io::stderr(), format!("NOT TESTED in {test}: {what}\n").as_bytes())
        .unwrap();
}
