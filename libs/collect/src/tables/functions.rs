//! Gives each function an id at its first use.

use super::catalog::{self, CATALOG, NUMBERS};
use super::{Definitions, lock};
use globset::GlobSet;
use jtrace_protocol::cuda::{DRIVER_BASE, Purpose};
use jtrace_table::Effect;
use jtrace_trace::{Domain, Function, FunctionId, GIL_WAIT, MAX_FUNCTION_ID, PAGE_FAULTS, Transfer};
use rustc_hash::FxHashMap;
use std::sync::atomic::{AtomicU8, AtomicU32, Ordering::*};
use std::sync::{Mutex, OnceLock};

/// Ids that chosen functions must leave for all others.
const RESERVED_IDS: usize = 2 * NUMBERS;

#[derive(Clone, Copy)]
pub struct CudaFunction {
    pub purpose: Purpose,
    /// Its calls give steps and launches, and are left out otherwise.
    pub is_skipped: bool,
}

pub struct Functions {
    definitions: Definitions,
    /// By id less one.
    defined: Mutex<Vec<Function>>,
    /// By function number, or 0 before its first use.
    ids: Box<[AtomicU32]>,
    /// By function number.
    cuda: Box<[OnceLock<CudaFunction>]>,
    /// By id: the domain of a chosen function, or 0. It is made when the first is chosen.
    chosen_domains: OnceLock<Box<[AtomicU8]>>,
    reader_ids: Mutex<FxHashMap<u16, FunctionId>>,
    page_faults: OnceLock<FunctionId>,
    gil_wait: OnceLock<FunctionId>,
}

impl Functions {
    pub(super) fn new(definitions: Definitions) -> Self {
        Self {
            definitions,
            defined: Mutex::default(),
            ids: (0..NUMBERS).map(|_| AtomicU32::new(0)).collect(),
            cuda: (0..NUMBERS).map(|_| OnceLock::new()).collect(),
            chosen_domains: OnceLock::new(),
            reader_ids: Mutex::default(),
            page_faults: OnceLock::new(),
            gil_wait: OnceLock::new(),
        }
    }

    fn add(&self, defined: &mut Vec<Function>, function: Function) -> FunctionId {
        let function = Function { id: defined.len() as u32 + 1, ..function };
        self.definitions.send(function.clone());
        defined.push(function);
        FunctionId(defined.len() as u32)
    }

    pub fn definition(&self, id: u32) -> Option<Function> {
        lock(&self.defined).get(id.checked_sub(1)? as usize).cloned()
    }

    /// Of a function number from a ring.
    #[inline(always)]
    pub fn id(&self, number: u16) -> FunctionId {
        match self.ids[usize::from(number) % NUMBERS].load(Acquire) {
            0 => self.define_number(number, || describe(number)),
            id => FunctionId(id),
        }
    }

    #[cold]
    fn define_number(&self, number: u16, function: impl FnOnce() -> Function) -> FunctionId {
        let mut defined = lock(&self.defined);
        let place = &self.ids[usize::from(number) % NUMBERS];
        if place.load(Relaxed) == 0 {
            place.store(self.add(&mut defined, function()).0, Release);
        }
        FunctionId(place.load(Relaxed))
    }

    /// Returns whether `skip` matches it.
    pub fn define_cuda(&self, number: u16, symbol: &str, skip: &GlobSet) -> bool {
        let Some(known) = self.cuda.get(usize::from(number)).filter(|_| CATALOG.info(number).is_cuda) else {
            return false;
        };
        // What follows an underscore is a version, or the kind of default stream.
        let name = symbol.trim_start_matches('_').split('_').next().unwrap_or(symbol).to_string();
        let function =
            CudaFunction { purpose: Purpose::of(name.as_bytes()), is_skipped: skip.is_match(&name) };
        let domain = if number < DRIVER_BASE { Domain::CudaRuntime } else { Domain::CudaDriver };
        self.define_number(number, || Function { name, domain: domain.into(), ..Function::default() });
        known.get_or_init(|| function).is_skipped
    }

    /// `None` for a function that is not CUDA's.
    pub fn cuda(&self, number: u16) -> Option<CudaFunction> {
        self.cuda[usize::from(number) % NUMBERS].get().copied()
    }

    /// Says that a CUDA function's later calls are not traced.
    pub fn cut_short(&self, number: u16) {
        if self.cuda(number).is_none() {
            return;
        }
        let index = self.id(number).0 as usize - 1;
        let function = &mut lock(&self.defined)[index];
        if !std::mem::replace(&mut function.is_cut_short, true) {
            self.definitions.send(function.clone());
        }
    }

    /// `None` once there are no more ids.
    pub fn define_chosen(&self, function: Function) -> Option<FunctionId> {
        let mut defined = lock(&self.defined);
        if defined.len() + RESERVED_IDS > MAX_FUNCTION_ID as usize {
            return None;
        }
        let domain = function.domain as u8;
        let id = self.add(&mut defined, function);
        let domains =
            self.chosen_domains.get_or_init(|| (0..MAX_FUNCTION_ID).map(|_| AtomicU8::new(0)).collect());
        domains[id.0 as usize].store(domain, Release);
        Some(id)
    }

    /// `None` for an id that is not a chosen function's.
    #[inline(always)]
    pub fn chosen_domain(&self, id: FunctionId) -> Option<Domain> {
        const USER: u8 = Domain::User as u8;
        const MPI: u8 = Domain::Mpi as u8;
        match self.chosen_domains.get()?.get(id.0 as usize)?.load(Acquire) {
            USER => Some(Domain::User),
            MPI => Some(Domain::Mpi),
            _ => None,
        }
    }

    /// For the file that a call such as `sendfile` reads.
    pub fn id_as_reader(&self, number: u16) -> FunctionId {
        let twin = || Function { transfer: Transfer::Reads.into(), ..describe(number) };
        *lock(&self.reader_ids).entry(number).or_insert_with(|| self.add(&mut lock(&self.defined), twin()))
    }

    pub fn page_faults(&self) -> FunctionId {
        self.made_up(&self.page_faults, PAGE_FAULTS)
    }

    pub fn gil_wait(&self) -> FunctionId {
        self.made_up(&self.gil_wait, GIL_WAIT)
    }

    fn made_up(&self, id: &OnceLock<FunctionId>, name: &str) -> FunctionId {
        let function = || Function { name: name.into(), ..Function::default() };
        *id.get_or_init(|| self.add(&mut lock(&self.defined), function()))
    }
}

fn describe(number: u16) -> Function {
    let info = CATALOG.info(number);
    let transfer = match info.effect {
        Effect::Reads => Transfer::Reads,
        Effect::Writes | Effect::CopiesFrom(_) => Transfer::Writes,
        _ => Transfer::None,
    };
    Function {
        name: catalog::name(number.into()).unwrap_or_else(|| "(damaged record)".into()),
        domain: if info.is_allocator { Domain::Allocator } else { Domain::Os }.into(),
        transfer: transfer.into(),
        ..Function::default()
    }
}
