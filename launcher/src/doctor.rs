//! `jtrace doctor`: what works on this machine for this user. Each thing is tried, not guessed.

use crate::symbol_options::SymbolOptions;
use crate::values::List;
use crate::{library, program_path};
use jtrace_collect::untraceable::obstacle;
use jtrace_collect::{Clock, ClockChoice, Outlook, Perf, Shared, Target, cupti, why_no_perf_events};
use jtrace_report::text::printable;
use jtrace_symbols::{Binary, Names};
use jtrace_trace::Naming;
use std::ffi::OsStr;
use std::io::Write;
use std::process::{Command, Stdio};
use std::sync::Arc;

pub enum Verdict {
    Works(String),
    /// jtrace does without it.
    Limited(String),
    /// The main job cannot be done.
    Broken(String),
}
use Verdict::{Broken, Limited, Works};

/// Exits 1 if anything is broken.
pub fn doctor(program: Option<&OsStr>, pids: &[List<u32>]) -> anyhow::Result<i32> {
    let checks = match pids {
        [] => checks_of_run(program),
        _ => pids.iter().flat_map(|list| &list.0).flat_map(|pid| checks_of_process(*pid)).collect(),
    };
    for (name, verdict) in &checks {
        let (mark, text) = match verdict {
            Works(text) => ("ok", text),
            Limited(text) => ("limited", text),
            Broken(text) => ("BROKEN", text),
        };
        writeln!(std::io::stdout(), "{mark:<8} {name:<14} {}", printable(text))?;
    }
    Ok(checks.iter().any(|(_, verdict)| matches!(verdict, Broken(_))).into())
}

fn checks_of_process(pid: u32) -> Vec<(&'static str, Verdict)> {
    let target = match Target::find(pid) {
        Ok(target) => target,
        Err(error) => return vec![("process", Broken(error.to_string()))],
    };
    let Outlook { samples, stacks } = Outlook::of(target.pid);
    let samples = match samples {
        // The flag says whether the samples cover the kernel too.
        Ok(true) => Works("perf events, with the time in system calls".into()),
        Ok(false) => Works(
            "perf events. Time in system calls goes to no function, unless kernel.perf_event_paranoid=1"
                .into(),
        ),
        Err(why) => Limited(why),
    };
    let waits = match stacks {
        Ok(()) => Works("their stacks and the holders of locks can be read".into()),
        Err(why) => Limited(why),
    };
    vec![
        ("process", Works(format!("{} ({}) can be watched", target.command[0], target.pid))),
        ("CPU samples", samples),
        ("waits", waits),
        ("calls", Limited("they are counted only under `jtrace -- PROGRAM`".into())),
    ]
}

fn checks_of_run(program: Option<&OsStr>) -> Vec<(&'static str, Verdict)> {
    let mut checks = vec![
        ("clock", clock()),
        ("shared memory", shared_memory()),
        ("library", place_for_library()),
        ("tracing", trial_run(&["--sample=off"], "osrt_sum", ",write,")),
        ("-f", trial_run(&["--sample=off", "-f", "getenv"], "func_sum", ",getenv,")),
        ("sampler", sampler()),
        ("hung calls", reading_from_outside()),
        ("CUDA", cuda()),
    ];
    checks.extend(program.map(|program| ("program", traceability(program))));
    checks
}

fn clock() -> Verdict {
    let mut clock = Clock::new(ClockChoice::Auto);
    clock.start();
    if clock.uses_counter() {
        return Works(format!("the processor's counter, which ticks every {:.2} ns", clock.resolution_ns()));
    }
    Limited("the kernel does not trust the processor's counter, so each call costs more; --clock counter overrides".into())
}

fn shared_memory() -> Verdict {
    match Shared::new() {
        Ok(_) => Works("System V".into()),
        Err(error) => Broken(format!("{error:#}")),
    }
}

fn place_for_library() -> Verdict {
    match (library::unpack(), library::for_launch()) {
        (Ok(path), _) => Works(path.display().to_string()),
        (Err(error), Ok(_)) => Limited(format!("served from memory, so `jtrace lib` will not work: {error}")),
        (Err(error), Err(_)) => Broken(error.to_string()),
    }
}

/// Traces `jtrace --version`, and looks for `expected` in a report.
fn trial_run(options: &[&str], report: &str, expected: &str) -> Verdict {
    let output = std::env::current_exe().and_then(|own| {
        let mut command = Command::new(&own);
        for (name, _) in std::env::vars_os() {
            if name.as_encoded_bytes().starts_with(b"JTRACE_") {
                command.env_remove(name);
            }
        }
        command.args(options).args(["--format=csv", "--report", report, "--"]).arg(&own).arg("--version");
        command.stdin(Stdio::null()).output()
    });
    match output.map(|output| String::from_utf8_lossy(&output.stderr).into_owned()) {
        Ok(text) if text.contains(expected) => Works("a trial run recorded its calls".into()),
        Ok(text) => Broken(format!(
            "a trial run recorded nothing; `jtrace -- true` says why. It printed: {}",
            text.trim()
        )),
        Err(error) => Broken(format!("cannot start a trial run: {error}")),
    }
}

fn sampler() -> Verdict {
    const TIMER: &str = "the timer, which needs no permission but cannot sample static programs";
    match Perf::open(std::process::id(), 1_000_000_000, true) {
        Ok(_) if Perf::is_cheap_to_inherit() => Works("perf events, and the timer for Python".into()),
        Ok(_) => Limited(format!(
            "{TIMER}. With so many processors perf events slow new threads; --sample perf chooses them"
        )),
        Err(error) => Limited(format!("{TIMER}, because {}", why_no_perf_events(&error))),
    }
}

fn reading_from_outside() -> Verdict {
    if !jtrace_collect::can_read_memory() {
        return Limited("only their call sites: this sandbox bars process_vm_readv".into());
    }
    let scope = std::fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
    match scope.trim() {
        "" | "0" => Works("their whole stacks can be read".into()),
        "1" => Works(
            "their whole stacks can be read under `jtrace --`; with LD_PRELOAD, only their call sites".into(),
        ),
        _ => Limited(
            "only their call sites; root can allow more with `sysctl kernel.yama.ptrace_scope=1`".into(),
        ),
    }
}

fn cuda() -> Verdict {
    let Some(driver) = cupti::driver_version() else {
        return Works("no driver here; NVTX ranges are recorded without one".into());
    };
    let version = format!("driver {}.{}", driver / 1000, driver % 1000 / 10);
    match cupti::Choice::default().find(driver, &[]) {
        Ok(path) => Works(format!("{version}, through CUPTI at {}", path.display())),
        Err(why) => {
            Limited(format!("{version}, through events, which read a few microseconds too long: {why}"))
        }
    }
}

fn traceability(name: &OsStr) -> Verdict {
    let path = match program_path::find(name) {
        Ok(path) => path,
        Err(error) => return Broken(error.to_string()),
    };
    if let Some(obstacle) = obstacle(&path) {
        return Broken(format!("{} {}", path.display(), obstacle.explanation()));
    }
    let can = format!("{} can be traced", path.display());
    let Ok(binary) = Binary::open(&path) else { return Works(can) };
    let debug_files = SymbolOptions::none().debug_files().unwrap_or_default();
    let names = Names::read(Arc::new(binary.with_debug_files(debug_files, None)));
    if let Some(complaint) = names.complaint() {
        return Limited(format!("{can}, but {}", complaint.to_string().trim_end_matches('.')));
    }
    match names.naming() {
        Naming::Lines => Works(format!("{can}, with names, lines and inlined functions")),
        Naming::Symbols => Limited(format!("{can}; build it with -g to see lines and inlined functions")),
        Naming::Stripped => {
            Limited(format!("{can}, but is stripped; use an unstripped build or its debug package for names"))
        }
    }
}
