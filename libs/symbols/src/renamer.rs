//! Names a saved run's addresses again, from debug files that the machine which recorded it did not have.

use crate::debug_files::{DebugFiles, Search};
use crate::{Names, is_runtime_library};
use jtrace_trace::{Build, CodeKind, Event, Location, Naming, Note, Sink, Text};
use rustc_hash::{FxHashMap, FxHashSet};
use std::sync::Arc;

/// When the files in memory hold more than this, all are dropped and read again as needed.
const MOST_BYTES: usize = 1 << 30;
const TOO_OLD: &str =
    "the run was saved without build ids, so no debug file can be matched with it. Record it again.";

pub struct Renamer<'sink> {
    files: Arc<DebugFiles>,
    sink: &'sink mut dyn Sink,
    processor: String,
    /// By build id.
    modules: FxHashMap<Vec<u8>, Option<Names>>,
    said: FxHashSet<String>,
}

impl Sink for Renamer<'_> {
    fn accept(&mut self, event: &Event) {
        let renamed = match event {
            Event::Run(run) => {
                self.processor.clone_from(&run.processor);
                None
            }
            Event::Location(location) => self.location(location).map(Event::from),
            Event::Text(text) => self.variable(text).map(Event::from),
            _ => None,
        };
        self.sink.accept(renamed.as_ref().unwrap_or(event));
    }
}

impl<'sink> Renamer<'sink> {
    pub fn new(files: Arc<DebugFiles>, sink: &'sink mut dyn Sink) -> Self {
        Self {
            files,
            sink,
            processor: String::new(),
            modules: FxHashMap::default(),
            said: FxHashSet::default(),
        }
    }

    fn say(&mut self, text: String) {
        if self.said.insert(text.clone()) {
            self.sink.accept(&Note { text }.into());
        }
    }

    fn with_names<T>(
        &mut self,
        module: &str,
        build_id: &[u8],
        read: impl FnOnce(&Names) -> Option<T>,
    ) -> Option<T> {
        if !self.modules.contains_key(build_id) {
            self.open(module, build_id);
        }
        let names = self.modules.get(build_id)?.as_ref()?;
        let result = read(names);
        if let Some(complaint) = names.complaint() {
            self.say(complaint.to_string());
        }
        result
    }

    fn open(&mut self, module: &str, build_id: &[u8]) {
        if self.modules.values().flatten().map(Names::bytes).sum::<usize>() > MOST_BYTES {
            self.modules.retain(|_, names| names.is_none());
        }
        let found = Names::find(&Search {
            files: self.files.clone(),
            module: module.into(),
            build_id: Some(build_id.into()),
            processor: self.processor.clone(),
            ..Search::default()
        });
        if let Err(Some(complaint)) = &found {
            self.say(complaint.to_string());
        }
        self.modules.insert(build_id.into(), found.ok());
    }

    /// `None` unless the new names are better.
    fn location(&mut self, old: &Location) -> Option<Location> {
        let Some(build) = &old.build else {
            if old.module.starts_with('/') && old.kind() != CodeKind::Python {
                self.say(TOO_OLD.into());
            }
            return None;
        };
        let is_runtime = is_runtime_library(old.module.rsplit('/').next()?);
        if build.id.is_empty() || (is_runtime && build.naming() != Naming::Stripped) {
            return None;
        }
        self.with_names(&old.module, &build.id, |names| {
            let mut frames = names.named_frames(old.address).unwrap_or_else(|_| old.frames.clone());
            if old.is_function {
                frames.drain(..frames.len().saturating_sub(1));
            }
            // With split DWARF or dwz, a module may have had lines and no inlined functions.
            let is_better = (names.naming(), frames.len()) > (build.naming(), old.frames.len());
            let build = Some(Build { naming: names.naming().into(), ..build.clone() });
            is_better.then(|| Location { frames, build, ..old.clone() })
        })
    }

    fn variable(&mut self, old: &Text) -> Option<Text> {
        let variable = old.variable.as_ref()?;
        let name =
            self.with_names(&variable.module, &variable.build_id, |names| names.variable(variable.address))?;
        Some(Text::new(old.id, name))
    }
}
