//! Answers a process's requests for patch plans, one module at a time.

use super::Model;
use super::address_space::Mapped;
use super::binaries::Module;
use super::free_space::FreeSpace;
use super::plan_steps::{self, Steps};
use super::selection::Selection;
use super::thread::{Process, Thread};
use crate::Settings;
use jtrace_protocol::plan::{MPI_PREFIX, PATCH_ANY, PATCH_MPI, PATCH_NONE, Step};
use jtrace_protocol::record::{TAG_FUNCTION, header};
use jtrace_protocol::ring::Record;
use jtrace_symbols::choice::Pattern;
use jtrace_symbols::patch::{self, AREA_BYTES_EACH, Code, Route, Target};
use jtrace_symbols::{Binary, SymbolTable};
use jtrace_trace::Domain;
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::rc::Rc;
use std::sync::Arc;

/// Another thread may map something where a plan was to go.
const ATTEMPTS: usize = 4;

#[derive(Default)]
pub struct Patching {
    pub(super) patterns: Vec<(Pattern, bool)>,
    pub(super) skip: globset::GlobSet,
    pub(super) traces_allocator: bool,
    traces_mpi: bool,
    /// By function id.
    pub(super) domains: Vec<Option<Domain>>,
    /// What is chosen in each file, as a program and as a library.
    pub(super) selections: FxHashMap<(*const Module, bool), Rc<Selection>>,
    /// The user's files that have been searched, to explain a pattern that matches nothing.
    pub(super) searched: Vec<(Arc<Binary>, Rc<SymbolTable>)>,
    /// The names of the functions that were left alone, by reason.
    pub(super) refused: BTreeMap<&'static str, BTreeSet<String>>,
    pub(super) has_untimed: bool,
    is_calibrated: bool,
}

pub struct Candidate {
    pub mapped: Mapped,
    pub is_program: bool,
    /// It was opened after the program had started.
    pub is_late: bool,
    /// The CUDA driver, whose functions are to be wrapped.
    pub is_driver: bool,
}

/// One process's part.
#[derive(Default)]
pub struct Requests {
    pub waiting: VecDeque<Candidate>,
    /// The module whose plan is being carried out, and the addresses that have proved to be taken.
    sent: Option<(Candidate, Vec<u64>)>,
    /// The allocator's functions that an earlier module defines, and that all callers therefore get from it.
    pub(super) allocator_rows: FxHashSet<usize>,
    has_seen_unwinder: bool,
}

impl Patching {
    pub fn new(settings: &Settings) -> Self {
        let patterns = settings.functions.iter().map(|pattern| (pattern.clone(), false)).collect();
        Self {
            patterns,
            skip: settings.skip.clone(),
            traces_allocator: settings.trace.allocator,
            traces_mpi: settings.trace.mpi,
            ..Self::default()
        }
    }

    pub fn mode(&self) -> u32 {
        match (self.traces_allocator || !self.patterns.is_empty(), self.traces_mpi) {
            (true, _) => PATCH_ANY,
            (_, true) => PATCH_MPI,
            _ => PATCH_NONE,
        }
    }

    pub fn wants(&self, module: &Module) -> bool {
        !module.is_jtrace && (self.mode() == PATCH_ANY || self.is_mpi(&module.binary))
    }

    pub(super) fn is_mpi(&self, binary: &Binary) -> bool {
        self.traces_mpi && binary.name().starts_with(MPI_PREFIX)
    }

    #[inline(always)]
    pub fn domain(&self, function: u32) -> Option<Domain> {
        *self.domains.get(function as usize)?
    }

    pub(super) fn refuse(&mut self, name: &str, reason: &'static str) {
        self.refused.entry(reason).or_default().insert(name.into());
    }
}

impl Model<'_> {
    pub(super) fn answer_request(&mut self, thread: &mut Thread, record: &Record) {
        let process = thread.process.clone();
        let process = &mut *process.borrow_mut();
        let mut next =
            self.settle(process, Step::from_number(record.word(0)).unwrap_or(Step::End), record.word(1));
        while let Some((candidate, taken)) =
            next.take().or_else(|| Some((process.requests.waiting.pop_front()?, Vec::new())))
        {
            if let Some(steps) = self.steps_for(process, &candidate, &taken) {
                process.requests.sent = Some((candidate, taken));
                return thread.answer(Some(&steps.finish()));
            }
        }
        thread.answer(None);
    }

    /// Returns the module if it is to be tried again.
    fn settle(&mut self, process: &mut Process, failed: Step, address: u64) -> Option<(Candidate, Vec<u64>)> {
        let (candidate, mut taken) = process.requests.sent.take()?;
        let (name, was_applied) = (
            candidate.mapped.module.binary.name().into_owned(),
            process.space.confirm_patches(&candidate.mapped, failed == Step::End),
        );
        match failed {
            Step::End => {}
            // It was announced again, and is still patched.
            Step::Expect if was_applied => {}
            Step::Map if taken.len() < ATTEMPTS => {
                taken.push(address);
                process.requests.allocator_rows.clear();
                return Some((candidate, taken));
            }
            Step::Expect => self.output.note_gap(format!(
                "{name} was not patched: its code differs from its file, as under a breakpoint."
            )),
            _ => self.output.note_gap(format!(
                "{name} was not patched: there was no room near it, or this system bars changing code."
            )),
        }
        None
    }

    fn steps_for(&mut self, process: &mut Process, candidate: &Candidate, taken: &[u64]) -> Option<Steps> {
        let (Mapped { module, bias, .. }, mut steps) = (&candidate.mapped, Steps::default());
        let binary = &module.binary;
        if let Some(patches) = process.space.patches_of(&candidate.mapped) {
            plan_steps::reapply(&mut steps, patches, binary, *bias);
            return Some(steps);
        }
        let is_unwinder = ["libunwind.so.8", "libgcc_s."].map(|name| binary.name().starts_with(name));
        if is_unwinder.contains(&true)
            && !std::mem::replace(&mut process.requests.has_seen_unwinder, true)
            && is_unwinder[0]
            && binary.has_dynamic_name("_Unwind_RaiseException")
        {
            steps.add(Step::CountOnly, 0, 0);
            return Some(steps);
        }
        let selection = match candidate.is_driver {
            true => Rc::new(Selection {
                symbols: Some(Rc::new(SymbolTable::read(binary))),
                code: Default::default(),
                functions: Vec::new(),
            }),
            false => self.selection(candidate),
        };
        let symbols = selection.symbols.as_ref()?;
        let mut targets = if candidate.is_driver {
            super::cuda::driver_targets(symbols)
        } else {
            self.allocator_targets(process, candidate, symbols)
        };
        let is_taken: FxHashSet<u64> = targets.iter().map(|(target, _)| target.addresses.start).collect();
        targets.extend(
            selection.functions.iter().filter(|(chosen, _)| !is_taken.contains(&chosen.addresses.start)).map(
                |(chosen, id)| {
                    (
                        Target {
                            addresses: chosen.addresses.clone(),
                            route: Route::Function(header(TAG_FUNCTION, 0, (*id).into())),
                        },
                        chosen.name.as_str(),
                    )
                },
            ),
        );
        let (targets, names): (Vec<_>, Vec<_>) = targets.into_iter().unzip();
        (!targets.is_empty()).then_some(())?;
        let mut refuse_all = |reason| names.iter().for_each(|name| self.patching.refuse(name, reason));
        // We hear of a plugin before its code runs only if it calls this.
        if candidate.is_late && !binary.has_dynamic_name("__gmon_start__") {
            refuse_all("its library was linked without start files, and may have been running already");
            return None;
        }
        let space = FreeSpace::of(process, taken);
        let code = selection.code.get_or_init(|| Code::read(binary, symbols)).as_ref();
        let area = space.area_near(&candidate.mapped.addresses, 4096 + AREA_BYTES_EACH * targets.len());
        let Some((code, area)) = code.zip(area) else {
            refuse_all("there was no room near it");
            return None;
        };
        let plan =
            patch::plan(code, *bias, area.clone(), &targets, &|addresses| space.is_free(&addresses, &area));
        plan.refused.iter().for_each(|(index, reason)| self.patching.refuse(names[*index], reason));
        let patches = plan_steps::apply(&mut steps, plan, area.start, binary, *bias);
        process.space.propose_patches(&candidate.mapped, patches);
        if !self.patching.patterns.is_empty() && !std::mem::replace(&mut self.patching.is_calibrated, true) {
            steps.add(Step::Calibrate, 0, 0);
        }
        Some(steps)
    }
}
