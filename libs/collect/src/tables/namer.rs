//! Names addresses on a thread of its own, because reading debug information would stall the rings.

use super::perf_maps::{GeneratedAddress, PerfMaps};
use super::{Definitions, Notes, lock};
use flume::{Receiver, Sender, bounded, unbounded};
use jtrace_symbols::{Binary, Names};
use jtrace_trace::{
    Build, CodeKind, Frame, Location, LocationId, ProcessId, Text, TextId, Variable, readable,
};
use rustc_hash::FxHashMap;
use std::os::unix::ffi::OsStrExt;
use std::sync::{Arc, Mutex};

/// When the files in memory hold more than this, all are dropped and read again as needed.
const MAX_BYTES: usize = 300 << 20;

/// How much of a module is a Python interpreter whose frames are read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Interpreter {
    None,
    All,
    /// It is linked into the user's program, so only its names tell its functions apart.
    Part,
}

impl Interpreter {
    fn has(self, frames: &[Frame]) -> bool {
        let has_its_name = |frame: &Frame| frame.function.trim_start_matches('_').starts_with("Py");
        self == Self::All || (self == Self::Part && frames.last().is_some_and(has_its_name))
    }
}

enum Wanted {
    Location(LocationId, Interpreter),
    /// A location without the functions inlined at it.
    Function(LocationId, Interpreter),
    /// With the text to use if no variable is there.
    Variable(TextId, String),
}

enum Request {
    Name {
        wanted: Wanted,
        binary: Arc<Binary>,
        address: u64,
    },
    NameGenerated(GeneratedAddress),
    Define(Box<Location>),
    Forget(Arc<Binary>),
    ForgetProcess(ProcessId),
    /// Dropping the sender says that all earlier requests have been answered.
    Finish(Sender<()>),
}

pub struct Namer {
    /// Requests are sent once a round, so that the thread is woken no more often.
    unsent: Mutex<Vec<Request>>,
    requests: Sender<Vec<Request>>,
}

impl Namer {
    pub(super) fn start(definitions: Definitions, notes: Notes) -> Self {
        let (requests, asked) = unbounded();
        // With no thread, reports say that names were lost.
        _ = std::thread::Builder::new()
            .name("namer".into())
            .spawn(move || serve(&asked, &definitions, &notes));
        Self { unsent: Mutex::default(), requests }
    }

    fn ask(&self, wanted: Wanted, binary: &Arc<Binary>, address: u64) {
        lock(&self.unsent).push(Request::Name { wanted, binary: binary.clone(), address });
    }

    pub fn name_location(
        &self,
        id: LocationId,
        binary: &Arc<Binary>,
        address: u64,
        interpreter: Interpreter,
    ) {
        self.ask(Wanted::Location(id, interpreter), binary, address);
    }

    /// For a location that has its names already. It still waits its turn, because a reader that gets one location
    /// assumes that it has all earlier ones.
    pub fn define_in_turn(&self, location: Location) {
        lock(&self.unsent).push(Request::Define(Box::new(location)));
    }

    pub fn name_function(
        &self,
        id: LocationId,
        binary: &Arc<Binary>,
        address: u64,
        interpreter: Interpreter,
    ) {
        self.ask(Wanted::Function(id, interpreter), binary, address);
    }

    pub fn name_variable(&self, id: TextId, binary: &Arc<Binary>, address: u64, otherwise: String) {
        self.ask(Wanted::Variable(id, otherwise), binary, address);
    }

    pub fn name_generated(&self, address: GeneratedAddress) {
        lock(&self.unsent).push(Request::NameGenerated(address));
    }

    pub fn forget_process(&self, process: ProcessId) {
        lock(&self.unsent).push(Request::ForgetProcess(process));
    }

    /// Lets go of a file, once the names that have been asked for are found.
    pub fn forget(&self, binary: Arc<Binary>) {
        lock(&self.unsent).push(Request::Forget(binary));
    }

    pub fn pass_on(&self) {
        let unsent = std::mem::take(&mut *lock(&self.unsent));
        if !unsent.is_empty() {
            _ = self.requests.send(unsent);
        }
    }

    /// Waits for all names.
    pub fn finish(&self) {
        let (sender, answered) = bounded(0);
        lock(&self.unsent).push(Request::Finish(sender));
        self.pass_on();
        _ = answered.recv();
    }
}

fn serve(asked: &Receiver<Vec<Request>>, definitions: &Definitions, notes: &Notes) {
    // SAFETY: takes no pointer. On Linux it affects only this thread, which should yield to the program.
    unsafe { libc::nice(5) };
    let mut files = FxHashMap::<*const Binary, NamedFile>::default();
    let mut perf_maps = PerfMaps::new(definitions.clone());
    for request in asked.iter().flatten() {
        match request {
            Request::Name { wanted, binary, address } => {
                let key = Arc::as_ptr(&binary);
                if !files.contains_key(&key)
                    && files.values().map(|file| file.names.bytes()).sum::<usize>() > MAX_BYTES
                {
                    files.clear();
                }
                let file = files.entry(key).or_insert_with(|| NamedFile::read(binary));
                file.answer(wanted, address, definitions);
                file.say_troubles(notes);
            }
            Request::NameGenerated(address) => perf_maps.name(address),
            Request::Define(location) => definitions.send(*location),
            Request::Forget(binary) => _ = files.remove(&Arc::as_ptr(&binary)),
            Request::ForgetProcess(process) => perf_maps.forget(process),
            Request::Finish(sender) => {
                perf_maps.finish();
                drop(sender);
            }
        }
    }
}

struct NamedFile {
    binary: Arc<Binary>,
    path: String,
    names: Names,
    build: Build,
}

impl NamedFile {
    fn read(binary: Arc<Binary>) -> Self {
        let names = Names::read(binary.clone());
        let build = Build {
            id: binary.build_id.clone().unwrap_or_default(),
            naming: names.naming().into(),
            toolchain: binary.toolchain().into(),
            modified_unix_s: binary.modified_unix_s(),
        };
        Self { path: readable(binary.path.as_os_str().as_bytes()), binary, names, build }
    }

    fn answer(&self, wanted: Wanted, address: u64, definitions: &Definitions) {
        match wanted {
            Wanted::Variable(id, otherwise) => definitions.send(self.variable(id, address, otherwise)),
            Wanted::Location(id, interpreter) => definitions.send(self.location(id, address, interpreter)),
            Wanted::Function(id, interpreter) => {
                let mut location = self.location(id, address, interpreter);
                definitions.send(Location {
                    frames: Vec::from_iter(location.frames.pop()),
                    is_function: true,
                    ..location
                });
            }
        }
    }

    fn location(&self, id: LocationId, address: u64, interpreter: Interpreter) -> Location {
        let frames = self.names.frames(address);
        let kind = if interpreter.has(&frames) { CodeKind::Interpreter } else { CodeKind::Native };
        Location {
            id: id.0,
            module: self.path.clone(),
            address,
            frames,
            spins: self.binary.spins_at(address),
            is_function: false,
            build: Some(self.build.clone()),
            kind: kind.into(),
        }
    }

    fn variable(&self, id: TextId, address: u64, otherwise: String) -> Text {
        if let Some(name) = self.names.variable(address) {
            return Text::new(id.0, name);
        }
        let variable = self.binary.build_id.clone().map(|build_id| Variable {
            module: self.path.clone(),
            build_id,
            address,
        });
        Text { id: id.0, text: otherwise, variable }
    }

    fn say_troubles(&self, notes: &Notes) {
        if !self.binary.is_unchanged() {
            notes.say_of(
                &self.path,
                "was overwritten during the run, so its functions have no names. Run it again.",
            );
        } else if let Some(complaint) = self.names.complaint() {
            notes.say(complaint.to_string());
        }
    }
}
