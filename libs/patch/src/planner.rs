//! Answers a process's requests for patch plans, one module at a time.

use crate::free_space::{Occupied, area_inside};
use crate::notes::Outcomes;
use crate::selection::{NamedTarget, Selection, Wanted};
use crate::steps::{self, AllocatorCode, Patches, Steps};
use crate::trampolines::{self, AREA_BYTES_EACH};
use jtrace_protocol::message::WantsPlan;
use jtrace_protocol::plan::Step;
use jtrace_symbols::{Binary, is_glibc};
use jtrace_trace::{Function, FunctionId};
use rustc_hash::FxHashSet;
use std::collections::VecDeque;
use std::ops::Range;
use std::sync::{Arc, Weak};

/// Another thread may map something where a plan was to go.
const ATTEMPTS: usize = 4;

/// What the planner needs from the collector, about the process that is asking.
pub trait Host {
    fn occupied(&self) -> Occupied;
    /// `None` once there are no more ids.
    fn define(&self, function: Function) -> Option<FunctionId>;
    fn note_unpatched(&self, module: &str, explanation: &'static str);
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Program,
    Library,
    /// A library that was opened after the program had started.
    Plugin,
    CudaDriver,
}

/// A module of one process.
#[derive(Clone)]
pub struct Candidate {
    pub binary: Arc<Binary>,
    pub bias: u64,
    pub addresses: Range<u64>,
    pub role: Role,
}

impl AllocatorCode {
    fn new(candidate: &Candidate, targets: &[NamedTarget]) -> Self {
        // glibc's allocator maps its memory by calls that we never see.
        if candidate.role == Role::CudaDriver || is_glibc(&candidate.binary.name()) {
            return Self::default();
        }
        let in_process = |NamedTarget { target, .. }: &NamedTarget| {
            target.addresses.start.wrapping_add(candidate.bias)
                ..target.addresses.end.wrapping_add(candidate.bias)
        };
        let is_library = candidate.role == Role::Library && !targets.is_empty();
        Self {
            functions: targets.iter().map(in_process).collect(),
            library: is_library.then(|| candidate.addresses.clone()),
        }
    }
}

struct Attempt {
    candidate: Candidate,
    /// The addresses that have proved to be taken.
    failed_at: Vec<u64>,
}

#[derive(Clone)]
struct Patched {
    binary: Weak<Binary>,
    bias: u64,
    patches: Arc<Patches>,
    has_worked: bool,
}

impl Patched {
    fn is_for(&self, candidate: &Candidate) -> bool {
        self.bias == candidate.bias && self.binary.as_ptr() == Arc::as_ptr(&candidate.binary)
    }
}

/// How far one process has got.
#[derive(Default)]
pub struct ProcessPlans {
    pub waiting: VecDeque<Candidate>,
    /// The plan that the process is carrying out.
    sent: Option<Attempt>,
    patched: Vec<Patched>,
    allocator_rows: FxHashSet<u64>,
    has_seen_unwinder: bool,
}

impl ProcessPlans {
    pub fn of_forked_child(&self) -> Self {
        Self { patched: self.patched.clone(), ..Self::default() }
    }

    /// All that are in place, or about to be.
    pub fn patches(&self) -> Vec<Arc<Patches>> {
        self.patched.iter().map(|patched| patched.patches.clone()).collect()
    }

    /// Takes in how the previous plan went. Returns its module if that is to be tried again.
    fn settle(&mut self, request: WantsPlan, host: &dyn Host) -> Option<Attempt> {
        let mut attempt = self.sent.take()?;
        let candidate = &attempt.candidate;
        for patched in self.patched.iter_mut().filter(|patched| patched.is_for(candidate)) {
            patched.has_worked |= request.failed_step == Step::End;
        }
        self.patched.retain(|patched| patched.has_worked);
        let explanation = match request.failed_step {
            Step::End => return None,
            // It was announced again, and is still patched.
            Step::Expect if self.patched.iter().any(|patched| patched.is_for(candidate)) => return None,
            Step::Map if attempt.failed_at.len() < ATTEMPTS => {
                attempt.failed_at.push(request.failed_address);
                self.allocator_rows.clear();
                return Some(attempt);
            }
            Step::Expect => "was not patched: its code differs from its file, as under a breakpoint.",
            _ => "was not patched: there was no room near it, or this system bars changing code.",
        };
        host.note_unpatched(&candidate.binary.name(), explanation);
        None
    }

    /// Exceptions go through the first unwinder that is loaded, and libunwind cannot pass our thunks.
    fn meets_unfit_unwinder(&mut self, binary: &Binary) -> bool {
        let is_libunwind = binary.name().starts_with("libunwind.so.8");
        if self.has_seen_unwinder || !(is_libunwind || binary.name().starts_with("libgcc_s.")) {
            return false;
        }
        self.has_seen_unwinder = true;
        is_libunwind && binary.has_dynamic_name("_Unwind_RaiseException")
    }
}

struct KnownFile {
    binary: Weak<Binary>,
    is_program: bool,
    selection: Option<Arc<Selection>>,
}

pub struct Planner {
    wanted: Wanted,
    files: Vec<KnownFile>,
    outcomes: Outcomes,
    is_calibrated: bool,
}

impl Planner {
    pub fn new(wanted: Wanted) -> Self {
        Self { wanted, files: Vec::new(), outcomes: Outcomes::default(), is_calibrated: false }
    }

    /// The steps of the process's next plan, or `None` if it has no more to do.
    pub fn answer(
        &mut self,
        plans: &mut ProcessPlans,
        request: WantsPlan,
        host: &dyn Host,
    ) -> Option<Vec<u8>> {
        let mut retry = plans.settle(request, host);
        loop {
            let attempt = match retry.take() {
                Some(attempt) => attempt,
                None => Attempt { candidate: plans.waiting.pop_front()?, failed_at: Vec::new() },
            };
            if let Some(steps) = self.steps_for(plans, &attempt, host) {
                plans.sent = Some(attempt);
                return Some(steps.finish());
            }
        }
    }

    /// What was not patched in the whole run, and why.
    pub fn notes(&self) -> Vec<String> {
        self.outcomes.notes(&self.wanted.patterns)
    }

    fn selection(&mut self, candidate: &Candidate, host: &dyn Host) -> Option<Arc<Selection>> {
        let binary = &candidate.binary;
        if candidate.role == Role::CudaDriver {
            return Some(Arc::new(Selection::of_driver(binary)));
        }
        let is_program = candidate.role == Role::Program;
        self.files.retain(|file| file.binary.strong_count() != 0);
        let is_same =
            |file: &&KnownFile| file.binary.as_ptr() == Arc::as_ptr(binary) && file.is_program == is_program;
        if let Some(known) = self.files.iter().find(is_same) {
            return known.selection.clone();
        }
        let selection = Selection::new(&self.wanted, binary, is_program, &mut self.outcomes, |function| {
            host.define(function)
        })
        .map(Arc::new);
        self.files.push(KnownFile {
            binary: Arc::downgrade(binary),
            is_program,
            selection: selection.clone(),
        });
        selection
    }

    fn steps_for(&mut self, plans: &mut ProcessPlans, attempt: &Attempt, host: &dyn Host) -> Option<Steps> {
        let candidate @ Candidate { binary, bias, .. } = &attempt.candidate;
        let mut steps = Steps::default();
        if let Some(patched) = plans.patched.iter().find(|patched| patched.is_for(candidate)) {
            steps::reapply(&mut steps, &patched.patches, binary, *bias);
            return Some(steps);
        }
        if plans.meets_unfit_unwinder(binary) {
            steps.add(Step::CountOnly, 0, 0);
            return Some(steps);
        }
        let selection = self.selection(candidate, host)?;
        let mut targets = match candidate.role {
            Role::CudaDriver => selection.driver_targets(),
            Role::Program | Role::Library => selection.allocator_targets(&mut plans.allocator_rows),
            Role::Plugin => Vec::new(),
        };
        let allocator = AllocatorCode::new(candidate, &targets);
        let taken: FxHashSet<u64> = targets.iter().map(|named| named.target.addresses.start).collect();
        for chosen in selection.chosen_targets() {
            if !taken.contains(&chosen.target.addresses.start) {
                targets.push(chosen);
            } else if !self.wanted.allocator {
                self.outcomes
                    .refuse(chosen.name, "--trace memory needs it; --trace malloc times the allocator");
            }
        }
        if targets.is_empty() {
            return None;
        }
        let mut occupied = host.occupied();
        occupied.add_failed_attempts(&attempt.failed_at);
        for pages in plans.patched.iter().flat_map(|patched| &patched.patches.memory) {
            occupied.add(pages);
        }
        let mut patches = self.plan(&mut steps, candidate, &selection, targets, occupied)?;
        patches.allocator = allocator;
        plans.patched.push(Patched {
            binary: Arc::downgrade(binary),
            bias: *bias,
            patches: Arc::new(patches),
            has_worked: false,
        });
        if !self.wanted.patterns.is_empty() && !self.is_calibrated {
            self.is_calibrated = true;
            steps.add(Step::Calibrate, 0, 0);
        }
        Some(steps)
    }

    fn plan(
        &mut self,
        steps: &mut Steps,
        candidate: &Candidate,
        selection: &Selection,
        targets: Vec<NamedTarget>,
        mut occupied: Occupied,
    ) -> Option<Patches> {
        let Candidate { binary, bias, role, .. } = candidate;
        let (targets, names): (Vec<_>, Vec<_>) =
            targets.into_iter().map(|named| (named.target, named.name)).unzip();
        let mut refuse_all = |reason| names.iter().for_each(|name| self.outcomes.refuse(name, reason));
        // We hear of a plugin before its code runs only if it calls this.
        if *role == Role::Plugin && !binary.has_dynamic_name("__gmon_start__") {
            refuse_all("its library was linked without start files, and may have been running already");
            return None;
        }
        let start = targets.iter().map(|target| target.addresses.start).min()?;
        let end = targets.iter().map(|target| target.addresses.end).max()?;
        let span = start.wrapping_add(*bias)..end.wrapping_add(*bias);
        // The kernel maps the program and the dynamic linker, and leaves their gaps to others.
        let owns_gaps = *role != Role::Program && !binary.name().starts_with("ld-");
        let area = occupied
            .area_near(&span, 4096 + AREA_BYTES_EACH * targets.len())
            .or_else(|| area_inside(binary, *bias, &span).filter(|_| owns_gaps));
        let Some((code, area)) = selection.code(binary).zip(area) else {
            refuse_all("there was no room near it");
            return None;
        };
        occupied.add(&area);
        let plan =
            trampolines::plan(code, *bias, area.clone(), &targets, &|addresses| occupied.is_free(&addresses));
        for (index, reason) in &plan.refused {
            self.outcomes.refuse(names[*index], reason);
        }
        Some(steps::apply(steps, plan, area.start, binary, *bias))
    }
}
