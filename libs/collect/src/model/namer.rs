//! Names addresses on a thread of its own, because reading debug information would stall the rings.

use crate::output::Output;
use jtrace_symbols::{Binary, Names, Quality};
use jtrace_trace::{Event, Frame, Location, Note, Text, readable};
use rustc_hash::FxHashMap;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};

/// When the files in memory hold more than this, all are dropped and read again as needed.
const MAX_BYTES: usize = 300 << 20;

enum Wanted {
    Location,
    /// A location without the functions inlined at it.
    Function,
    /// With the text to use if no variable is there.
    Variable(String),
}

struct Request {
    wanted: Wanted,
    id: u32,
    binary: Arc<Binary>,
    address: u64,
}

pub struct Namer {
    /// Requests are sent once a round, so that the thread is woken no more often.
    unsent: Vec<Request>,
    requests: Sender<Vec<Request>>,
    answers: Receiver<Event>,
}

impl Namer {
    pub fn start() -> Self {
        let ((requests, asked), (answer, answers)) = (channel(), channel());
        // With no thread, reports say that names were lost.
        _ = std::thread::Builder::new().name("namer".into()).spawn(move || serve(&asked, answer));
        Self { unsent: Vec::new(), requests, answers }
    }

    pub fn name_location(&mut self, id: u32, binary: &Arc<Binary>, address: u64) {
        self.unsent.push(Request { wanted: Wanted::Location, id, binary: binary.clone(), address });
    }

    pub fn name_function(&mut self, id: u32, binary: &Arc<Binary>, address: u64) {
        self.unsent.push(Request { wanted: Wanted::Function, id, binary: binary.clone(), address });
    }

    pub fn name_variable(&mut self, id: u32, binary: &Arc<Binary>, address: u64, otherwise: String) {
        self.unsent.push(Request {
            wanted: Wanted::Variable(otherwise),
            id,
            binary: binary.clone(),
            address,
        });
    }

    pub fn pass_on(&mut self, output: &mut Output) {
        if !self.unsent.is_empty() {
            _ = self.requests.send(std::mem::take(&mut self.unsent));
        }
        self.answers.try_iter().for_each(|event| deliver(event, output));
    }

    pub fn finish(mut self, output: &mut Output) {
        self.pass_on(output);
        drop(self.requests);
        self.answers.iter().for_each(|event| deliver(event, output));
    }
}

fn deliver(event: Event, output: &mut Output) {
    match event {
        Event::Note(note) => output.note(note.text),
        _ => output.emit(event),
    }
}

fn serve(asked: &Receiver<Vec<Request>>, answer: Sender<Event>) {
    // SAFETY: takes no pointer. On Linux it affects only this thread, which should yield to the program.
    unsafe { libc::nice(5) };
    let mut files = FxHashMap::<*const Binary, Names>::default();
    for Request { wanted, id, binary, address } in asked.iter().flatten() {
        if !files.contains_key(&Arc::as_ptr(&binary))
            && files.values().map(Names::bytes).sum::<usize>() > MAX_BYTES
        {
            files.clear();
        }
        let names = files.entry(Arc::as_ptr(&binary)).or_insert_with(|| Names::read(binary.clone()));
        let module = readable(binary.path.as_os_str().as_bytes());
        let event = match wanted {
            Wanted::Variable(otherwise) => {
                Text { id, text: names.variable(address).unwrap_or(otherwise) }.into()
            }
            Wanted::Location | Wanted::Function => {
                let frames = names.frames(address);
                let inlined = if matches!(wanted, Wanted::Function) { frames.len() - 1 } else { 0 };
                let frames = frames.into_iter().skip(inlined);
                let frames = frames.map(|f| Frame {
                    function: f.function,
                    file: f.file,
                    line: f.line,
                    runtime: f.runtime,
                });
                Location { id, module: module.clone(), address, frames: frames.collect() }.into()
            }
        };
        let trouble = match names.quality {
            Quality::Corrupt => {
                Some("has damaged debug information, so lines may be missing. Rebuild it with -g.")
            }
            Quality::Overwritten => {
                Some("was overwritten during the run, so its functions have no names. Run it again.")
            }
            _ => None,
        };
        let note = trouble.map(|trouble| Note { text: format!("{module} {trouble}") }.into());
        note.into_iter().chain([event]).for_each(|event| _ = answer.send(event));
    }
    // The summaries need not wait while a large program's debug information is freed.
    drop(answer);
}
