//! Starts programs to attach to, and the jtrace that watches them.

use super::*;
use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read};
use std::process::Child;

pub const RUNNING: &str = "programs/running.c";

/// `jtrace doctor` prints columns: a verdict, what it checked, and the details. These say where the last two start.
const DOCTOR_SUBJECT_AT: usize = 9;
pub const DOCTOR_DETAILS_AT: usize = 24;

/// A program that is killed at the end of its test, with its children.
pub struct Running {
    child: Option<Child>,
    pub pid: String,
}

impl Running {
    /// Returns once the command has made the file `ready`.
    pub fn start(sandbox: &Sandbox, command: &[&str]) -> Self {
        for name in ["ready", "go", "stop"] {
            _ = std::fs::remove_file(sandbox.path(name));
        }
        let running = Self::spawn(sandbox, command);
        sandbox.wait_for_file("ready");
        running
    }

    pub fn spawn(sandbox: &Sandbox, command: &[&str]) -> Self {
        let child = sandbox.command(command[0]).args(&command[1..]).spawn().unwrap();
        Self { pid: child.id().to_string(), child: Some(child) }
    }

    pub fn signal(&self, signal: i32) {
        send(self.pid.parse().unwrap(), signal);
    }

    pub fn outcome(mut self) -> Outcome {
        Outcome::of(self.child.take().unwrap())
    }

    /// The nanoseconds that it says each function took.
    pub fn own_times(self) -> HashMap<String, f64> {
        let stdout = self.outcome().success().stdout;
        let pairs = stdout.lines().filter_map(|line| line.split_once(' '));
        pairs.map(|(name, ns)| (name.into(), ns.parse().unwrap())).collect()
    }

    /// Reads its stderr up to the end of the line that has this text.
    pub fn await_text(&mut self, text: &str) -> String {
        let stderr = self.child.as_mut().unwrap().stderr.take().unwrap();
        let (sender, receiver) = std::sync::mpsc::channel();
        let wanted = text.to_string();
        std::thread::spawn(move || {
            let mut reader = BufReader::with_capacity(1, stderr);
            let mut seen = String::new();
            while !seen.contains(&wanted) && reader.by_ref().read_line(&mut seen).unwrap() != 0 {}
            sender.send((seen, reader.into_inner()))
        });
        let (seen, stderr) = receiver.recv_timeout(patience()).unwrap_or_else(|_| panic!("no {text:?} came"));
        assert!(seen.contains(text), "no {text:?} in:\n{seen}");
        self.child.as_mut().unwrap().stderr = Some(stderr);
        seen
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if let Some(mut child) = self.child.take() {
            send(-(child.id() as i32), libc::SIGKILL);
            _ = child.wait();
        }
    }
}

/// `jtrace --pid`, saving `run.jtrace`, once it watches. `wrapper` is a command that runs it.
pub fn watcher(sandbox: &Sandbox, wrapper: &[&str], target: &Running) -> Running {
    let command = [wrapper, &["jtrace", "--force", "-o", "run.jtrace", "--pid", &target.pid]].concat();
    let mut watcher = Running::spawn(sandbox, &command);
    watcher.await_text("Ctrl-C reports");
    watcher
}

/// Records a program from its `go` to its end.
pub fn record_whole(sandbox: &Sandbox, wrapper: &[&str], target: Running) -> (Reports, HashMap<String, f64>) {
    let watcher = watcher(sandbox, wrapper, &target);
    sandbox.touch("go");
    let own_times = target.own_times();
    watcher.outcome().success().says("ended after");
    (sandbox.reports(&[]), own_times)
}

pub fn record_for(sandbox: &Sandbox, wrapper: &[&str], pid: &str, duration: &str) -> (Outcome, Reports) {
    let command =
        [wrapper, &["jtrace", "--force", "-o", "run.jtrace", "-p", pid, "--duration", duration]].concat();
    let outcome = Running::spawn(sandbox, &command).outcome().success();
    (outcome, sandbox.reports(&[]))
}

/// Whether `jtrace doctor` finds this allowed for the process. It is said on stderr when it is not.
pub fn allows(sandbox: &Sandbox, target: &Running, what: &str) -> bool {
    let checks = sandbox.jtrace(&["doctor", "-p", &target.pid]).success().stdout;
    let line = checks.lines().find(|line| line[DOCTOR_SUBJECT_AT..].starts_with(what)).unwrap();
    let is_allowed = line.starts_with("ok");
    if !is_allowed {
        not_tested(line);
    }
    is_allowed
}

/// In any call, whether or not that counts as idle.
pub fn blocked_ns(reports: &Reports, function: &str) -> f64 {
    let row = reports.row("wall_sum", function);
    number(&row["wait_ns"]) + number(&row["idle_ns"])
}
