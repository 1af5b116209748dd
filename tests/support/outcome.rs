//! How a command ended, and what it printed.

use super::{patience, send};
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, ExitStatus};
use std::sync::mpsc;
use std::time::Duration;

/// The exit code for a failure of jtrace itself, as opposed to the program's.
pub const JTRACE_FAILED: i32 = 125;

#[derive(Debug)]
pub struct Outcome {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    /// Waits until the child has ended and its output is closed.
    pub fn of(child: Child) -> Self {
        let group = child.id() as i32;
        let (done, result) = mpsc::channel();
        std::thread::spawn(move || done.send(child.wait_with_output().unwrap()));
        let output = result.recv_timeout(patience()).unwrap_or_else(|_| {
            send(-group, libc::SIGKILL);
            panic!("timed out: {:?}", result.recv_timeout(Duration::from_secs(2)));
        });
        Self {
            status: output.status,
            stdout: String::from_utf8_lossy(&output.stdout).into(),
            stderr: String::from_utf8_lossy(&output.stderr).into(),
        }
    }

    #[track_caller]
    pub fn success(self) -> Self {
        assert!(self.status.success(), "{self:?}");
        self
    }

    /// Asserts that stderr has this text.
    #[track_caller]
    pub fn says(&self, text: &str) -> &Self {
        let has_text = self.stderr.contains(text) || on_one_line(&self.stderr).contains(text);
        assert!(has_text, "no {text:?} in:\n{}", self.stderr);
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
        let child =
            self.spawn().unwrap_or_else(|error| panic!("cannot run {self:?}: {error}; see scripts/setup"));
        Outcome::of(child)
    }
}

/// The first screen breaks its lines to fit the terminal. This joins them again.
pub fn on_one_line(text: &str) -> String {
    Vec::from_iter(text.split_whitespace()).join(" ")
}
