//! Names generated code from each process's `/tmp/perf-PID.map`.
//!
//! Node writes its map as it goes, and Java only at exit. So an address is named at once from the lines so far, and
//! again whenever a later line covers it.

use super::Definitions;
use crate::sources::procfs;
use jtrace_symbols::{Binary, perf_map};
use jtrace_trace::{Frame, GENERATED_CODE, Location, LocationId, OR, ProcessId, UNKNOWN_CODE};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, SystemTime};

/// No more of a map than this is read.
const MOST_BYTES: u64 = 256 << 20;
/// One address gets at most this many names.
const MOST_NAMES: usize = 3;
/// File times are coarse.
const LEEWAY: Duration = Duration::from_secs(2);

pub struct GeneratedAddress {
    pub process: ProcessId,
    /// `None` if it is in another pid namespace.
    pub pid: Option<u32>,
    pub id: LocationId,
    pub address: u64,
}

struct Asked {
    id: LocationId,
    /// Several if the memory was used again for other code, since we cannot tell when that was.
    functions: Vec<Frame>,
}

impl Asked {
    fn location(&self, address: u64) -> Location {
        let named = |function: String| Frame { function, ..Frame::default() };
        let (module, frame) = match &self.functions[..] {
            [] => ("", named(UNKNOWN_CODE.into())),
            [only] => (GENERATED_CODE, only.clone()),
            several => {
                (GENERATED_CODE, named(Vec::from_iter(several.iter().map(|frame| &*frame.function)).join(OR)))
            }
        };
        Location { id: self.id.0, module: module.into(), address, frames: vec![frame], ..Location::default() }
    }
}

#[derive(Default)]
struct PerfMap {
    pid: Option<u32>,
    file: Option<std::io::Take<BufReader<File>>>,
    /// The writer may be in the middle of it.
    line: Vec<u8>,
    /// By start, with their end. None overlap.
    functions: BTreeMap<u64, (u64, Box<str>)>,
    asked: BTreeMap<u64, Asked>,
}

/// Anybody can write to `/tmp`, and an earlier process may have had the pid.
fn open(pid: u32, run_start: SystemTime) -> Option<File> {
    let process_start = procfs::age(pid).and_then(|age| SystemTime::now().checked_sub(age));
    let start = process_start.map_or(run_start, |process_start| process_start.min(run_start));
    let is_right = |file: &File| {
        let Ok(status) = file.metadata() else { return false };
        let owners = [0, nix::unistd::geteuid().as_raw()];
        let is_ours = owners.contains(&status.uid()) || nix::unistd::geteuid().is_root();
        status.is_file() && is_ours && status.modified().is_ok_and(|time| time + LEEWAY >= start)
    };
    let inner_pid = procfs::inner_id(pid);
    let paths = [format!("/proc/{pid}/root/tmp/perf-{inner_pid}.map"), format!("/tmp/perf-{pid}.map")];
    paths.iter().filter_map(|path| Binary::open_file(path.as_ref()).ok()).find(is_right)
}

impl PerfMap {
    fn read_new_lines(&mut self, run_start: SystemTime, definitions: &Definitions) {
        if self.file.is_none() {
            self.file = self
                .pid
                .and_then(|pid| open(pid, run_start))
                .map(|file| BufReader::new(file).take(MOST_BYTES));
        }
        while self.file.as_mut().is_some_and(|file| file.read_until(b'\n', &mut self.line).is_ok())
            && self.line.ends_with(b"\n")
        {
            self.take_line(definitions);
        }
    }

    fn take_line(&mut self, definitions: &Definitions) {
        let line = std::mem::take(&mut self.line);
        let line = String::from_utf8_lossy(&line);
        let Some((addresses, name)) = perf_map::parse_line(&line) else { return };
        if addresses.is_empty() {
            return;
        }
        for (address, asked) in self.asked.range_mut(addresses.clone()) {
            let frame = perf_map::frame(name);
            if asked.functions.len() < MOST_NAMES
                && asked.functions.iter().all(|known| known.function != frame.function)
            {
                asked.functions.push(frame);
                definitions.send(asked.location(*address));
            }
        }
        self.replace(addresses, name);
    }

    fn replace(&mut self, addresses: Range<u64>, name: &str) {
        while let Some((&start, &(end, _))) = self.functions.range(..addresses.end).next_back()
            && end > addresses.start
        {
            self.functions.remove(&start);
        }
        self.functions.insert(addresses.start, (addresses.end, name.into()));
    }

    fn function_at(&self, address: u64) -> Option<Frame> {
        let (_, (end, name)) = self.functions.range(..=address).next_back()?;
        (address < *end).then(|| perf_map::frame(name))
    }
}

pub struct PerfMaps {
    definitions: Definitions,
    run_start: SystemTime,
    maps: FxHashMap<ProcessId, PerfMap>,
}

impl PerfMaps {
    pub fn new(definitions: Definitions) -> Self {
        Self { definitions, run_start: SystemTime::now(), maps: FxHashMap::default() }
    }

    pub fn name(&mut self, GeneratedAddress { process, pid, id, address }: GeneratedAddress) {
        let map = self.maps.entry(process).or_insert_with(|| PerfMap { pid, ..PerfMap::default() });
        map.read_new_lines(self.run_start, &self.definitions);
        let asked = Asked { id, functions: Vec::from_iter(map.function_at(address)) };
        self.definitions.send(asked.location(address));
        map.asked.insert(address, asked);
    }

    pub fn forget(&mut self, process: ProcessId) {
        if let Some(mut map) = self.maps.remove(&process) {
            map.read_new_lines(self.run_start, &self.definitions);
            map.take_line(&self.definitions);
        }
    }

    pub fn finish(&mut self) {
        for process in Vec::from_iter(self.maps.keys().copied()) {
            self.forget(process);
        }
    }
}
