//! Claims the files of `--output` and `--log-file`, unless one of them is a file that the run needs.

use crate::options::RunOptions;
use crate::output_name;
use anyhow::{bail, ensure};
use jtrace_output::{Destination, FileId, LiveFile, is_same_file, standard_stream_at};
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// More than a saved run's header.
const ENOUGH_TO_RECOGNISE: u64 = 16;

/// The first process of a run.
pub struct Program<'run> {
    pub pid: u32,
    pub path: &'run Path,
    pub command: &'run [OsString],
}

pub struct RunFile {
    pub destination: Destination,
    pub file: LiveFile,
}

pub struct RunFiles {
    pub output: Option<RunFile>,
    pub log: Option<RunFile>,
}

impl RunFiles {
    pub fn claim(options: &RunOptions, program: &Program) -> anyhow::Result<Self> {
        let expand = |name: &OsString| output_name::expand(name, program.pid);
        let output_path = options.output.as_ref().map(expand).transpose()?;
        let log_path = options.log_file.as_ref().map(expand).transpose()?;
        for path in output_path.iter().chain(&log_path) {
            check_not_needed(path, program)?;
        }
        let output = output_path.as_ref().map(|path| claim_output(path, options)).transpose()?;
        // Only now is the output sure to exist, and so to be known by any other name.
        if let (Some(output), Some(log)) = (&output_path, &log_path) {
            ensure!(
                output != log && !is_same_file(output, log),
                "--output and --log-file name the same file; give each its own"
            );
        }
        let log = log_path.map(|path| claim_log(&path, options.force)).transpose()?;
        Ok(Self { output, log })
    }
}

fn claim_output(path: &Path, options: &RunOptions) -> anyhow::Result<RunFile> {
    ensure!(
        !path.is_file() || standard_stream_at(path).is_none(),
        "the program's own output goes to {} too, and the two would mix; give --output a file of its own",
        path.display()
    );
    let destination = Destination { path: path.into(), may_replace: options.force };
    let file = destination.claim_from_start()?;
    Ok(RunFile { destination, file })
}

/// A log replaces an old file unasked, unless that is a saved run.
pub fn claim_log(path: &Path, may_replace_run: bool) -> anyhow::Result<RunFile> {
    let destination = Destination { path: path.into(), may_replace: true };
    ensure!(
        may_replace_run || !is_saved_run(path),
        "--log-file would replace the saved run {}; choose another name, or add --force",
        path.display()
    );
    let file = destination.claim()?;
    Ok(RunFile { destination, file })
}

pub fn is_saved_run(path: &Path) -> bool {
    let starts_like_one =
        |file: File| jtrace_trace::read(file.take(ENOUGH_TO_RECOGNISE), &mut Vec::new()).is_ok();
    path.is_file() && File::open(path).is_ok_and(starts_like_one)
}

fn check_not_needed(path: &Path, program: &Program) -> anyhow::Result<()> {
    let Some(id) = FileId::at(path).filter(|_| path.is_file()) else { return Ok(()) };
    if standard_stream_at(path).is_some() {
        return Ok(());
    }
    let is_argument = program.command.iter().skip(1).any(|word| id.is_at(path_in(word)));
    let role = if id.is_at(program.path) {
        "the program itself"
    } else if FileId::of(std::io::stdin()) == Some(id) {
        "the program's standard input"
    } else if is_argument && !is_saved_run(path) {
        "named in the program's arguments"
    } else if is_program_or_library(path) {
        "a program or a library"
    } else {
        return Ok(());
    };
    bail!("cannot write {}: it is {role}; choose another name", path.display())
}

/// The run may well come to need it, as when a script starts it.
fn is_program_or_library(path: &Path) -> bool {
    let mut start = [0; 4];
    let is_read = File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok();
    is_read && (start == *b"\x7fELF" || start.starts_with(b"#!"))
}

/// The whole of an argument, or the value of `--option=value`.
fn path_in(argument: &OsStr) -> &Path {
    let bytes = argument.as_bytes();
    let value = bytes.strip_prefix(b"-").and_then(|option| option.splitn(2, |byte| *byte == b'=').nth(1));
    Path::new(OsStr::from_bytes(value.unwrap_or(bytes)))
}
