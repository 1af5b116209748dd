//! Which functions of a file are to be patched.

use crate::choice::{self, Chosen, Pattern};
use crate::notes::Outcomes;
use crate::trampolines::{Code, Route, Target};
use globset::GlobSet;
use jtrace_protocol::cuda::{DRIVER_CALLS, DriverCall, LINK_BASE};
use jtrace_protocol::plan::{MPI_PREFIX, PATCH_ANY, PATCH_MPI, PATCH_NONE};
use jtrace_protocol::record::{TAG_FUNCTION, header};
use jtrace_symbols::{Binary, SymbolTable};
use jtrace_table::{Export, FUNCTIONS, Hook};
use jtrace_trace::{Domain, Function, FunctionId, readable};
use rustc_hash::FxHashSet;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::sync::{Arc, OnceLock};

const OPERATOR_NEW: &str = "_Znwm";

/// What the user asked to have patched.
#[derive(Clone, Default)]
pub struct Wanted {
    pub patterns: Vec<Pattern>,
    pub skip: GlobSet,
    /// The allocator's calls are to be timed.
    pub allocator: bool,
    /// The allocator's blocks are to be sampled. The library says which modules have one.
    pub memory: bool,
    pub mpi: bool,
}

impl Wanted {
    /// For `Control::patching`.
    pub fn mode(&self) -> u32 {
        if self.allocator || !self.patterns.is_empty() {
            PATCH_ANY
        } else if self.mpi {
            PATCH_MPI
        } else {
            PATCH_NONE
        }
    }

    pub fn may_patch(&self, binary: &Binary) -> bool {
        self.mode() == PATCH_ANY || self.is_mpi(binary)
    }

    fn has_allocator(&self) -> bool {
        self.allocator || self.memory
    }

    fn is_mpi(&self, binary: &Binary) -> bool {
        self.mpi && binary.name().starts_with(MPI_PREFIX)
    }
}

pub struct NamedTarget<'name> {
    pub target: Target,
    pub name: &'name str,
}

/// A function of the allocator or of CUDA's driver, which leads to a stub or wrapper of its own.
struct Linked {
    name: &'static str,
    addresses: Range<u64>,
    row: u64,
}

/// What one file offers, worked out once for all processes that load it.
pub struct Selection {
    symbols: Arc<SymbolTable>,
    code: OnceLock<Option<Code>>,
    functions: Vec<(Chosen, FunctionId)>,
    linked: Vec<Linked>,
}

impl Selection {
    pub fn of_driver(binary: &Binary) -> Self {
        let symbols = Arc::new(SymbolTable::read(binary));
        Self { linked: driver_functions(&symbols), symbols, code: OnceLock::new(), functions: Vec::new() }
    }

    /// `None` if the file can have nothing that is wanted. `define` gives each function its id.
    pub fn new(
        wanted: &Wanted,
        binary: &Arc<Binary>,
        is_program: bool,
        outcomes: &mut Outcomes,
        define: impl Fn(Function) -> Option<FunctionId>,
    ) -> Option<Self> {
        let covering: Vec<&Pattern> =
            wanted.patterns.iter().filter(|pattern| pattern.covers(binary, is_program)).collect();
        let may_allocate = wanted.has_allocator()
            && ["malloc", OPERATOR_NEW].iter().any(|name| binary.has_dynamic_name(name));
        if covering.is_empty() && !may_allocate && !wanted.is_mpi(binary) {
            return None;
        }
        let symbols = Arc::new(SymbolTable::best(binary));
        let mut found = Vec::new();
        if !covering.is_empty() {
            outcomes.add_search(binary, &symbols);
            let mut marks: Vec<_> = covering.into_iter().map(|pattern| (pattern, false)).collect();
            let chosen = choice::choose(binary, &symbols, &mut marks, &|name| wanted.skip.is_match(name));
            found.extend(chosen.into_iter().map(|chosen| (chosen, Domain::User)));
            for (pattern, _) in marks.into_iter().filter(|(_, has_matched)| *has_matched) {
                outcomes.add_match(pattern);
            }
        }
        if wanted.is_mpi(binary) {
            let mut calls = mpi_calls(wanted, binary, &symbols);
            calls.retain(|call| found.iter().all(|(chosen, _)| chosen.addresses != call.addresses));
            found.extend(calls.into_iter().map(|chosen| (chosen, Domain::Mpi)));
        }
        let functions = define_all(found, binary, outcomes, define);
        let linked = if may_allocate { allocator_functions(wanted, binary, &symbols) } else { Vec::new() };
        Some(Self { symbols, code: OnceLock::new(), functions, linked })
    }

    pub fn code(&self, binary: &Binary) -> Option<&Code> {
        let chosen = self.functions.iter().map(|(chosen, _)| chosen.addresses.clone());
        let all = chosen.chain(self.linked.iter().map(|linked| linked.addresses.clone()));
        self.code.get_or_init(|| Code::read(binary, &self.symbols, all.collect())).as_ref()
    }

    pub fn chosen_targets(&self) -> impl Iterator<Item = NamedTarget<'_>> {
        self.functions.iter().map(|(chosen, id)| {
            let route = Route::Function(header(TAG_FUNCTION, 0, id.0.into()));
            NamedTarget { target: Target { addresses: chosen.addresses.clone(), route }, name: &chosen.name }
        })
    }

    /// `taken_rows` are those that an earlier module defines, and that all callers therefore get from it.
    pub fn allocator_targets(&self, taken_rows: &mut FxHashSet<u64>) -> Vec<NamedTarget<'static>> {
        distinct_targets(self.linked.iter().filter(|linked| taken_rows.insert(linked.row)))
    }

    pub fn driver_targets(&self) -> Vec<NamedTarget<'static>> {
        distinct_targets(self.linked.iter())
    }
}

/// The C++ library's `new` only calls `malloc`, but patching it too gives that call its true caller. Where blocks
/// are sampled, a `new` is patched only together with its `delete`.
fn allocator_functions(wanted: &Wanted, binary: &Binary, symbols: &SymbolTable) -> Vec<Linked> {
    let has_malloc = symbols.function_named("malloc").is_some();
    let is_wanted = |export: &Export| {
        let row = &FUNCTIONS[export.function];
        if row.hook.is_allocator() {
            has_malloc || (row.name() == "new" && !wanted.memory)
        } else {
            row.hook == Hook::BeginsExit && has_malloc && wanted.memory
        }
    };
    let find = |Export { symbol, function, .. }| {
        let addresses = symbols.function_named(symbol).filter(|_| binary.has_dynamic_name(symbol))?;
        Some(Linked { name: symbol, addresses, row: function as u64 })
    };
    jtrace_table::symbols(std::env::consts::ARCH).filter(is_wanted).filter_map(find).collect()
}

fn driver_functions(symbols: &SymbolTable) -> Vec<Linked> {
    let mut found = Vec::new();
    for (index, (name, _)) in DRIVER_CALLS.iter().enumerate() {
        for suffix in ["", "_ptsz", "_ptds"] {
            let row =
                LINK_BASE + DriverCall { row: index, is_per_thread: !suffix.is_empty() }.number() as u64;
            let addresses = symbols.function_named(&format!("{name}{suffix}"));
            found.extend(addresses.map(|addresses| Linked { name, addresses, row }));
        }
    }
    found
}

/// Of several names for one function, the first counts.
fn distinct_targets<'all>(functions: impl Iterator<Item = &'all Linked>) -> Vec<NamedTarget<'static>> {
    let mut targets = Vec::<NamedTarget>::new();
    for Linked { name, addresses, row } in functions {
        if targets.iter().all(|known| known.target.addresses != *addresses) {
            targets.push(NamedTarget {
                target: Target { addresses: addresses.clone(), route: Route::Row(*row) },
                name,
            });
        }
    }
    targets
}

fn mpi_calls(wanted: &Wanted, binary: &Binary, symbols: &SymbolTable) -> Vec<Chosen> {
    let all = Pattern::new("MPI_[A-Z][a-z]*").expect("a valid glob");
    // `MPI_Wtime` and `MPI_Wtick` are called in timing loops, and take less time than timing them would.
    let is_skipped = |name: &str| wanted.skip.is_match(name) || name.starts_with("MPI_Wti");
    choice::choose(binary, symbols, &mut [(&all, false)], &is_skipped)
}

fn define_all(
    found: Vec<(Chosen, Domain)>,
    binary: &Binary,
    outcomes: &mut Outcomes,
    define: impl Fn(Function) -> Option<FunctionId>,
) -> Vec<(Chosen, FunctionId)> {
    let patchable = found.iter().filter(|(chosen, _)| chosen.refusal.is_none());
    let patched_names: FxHashSet<String> = patchable.map(|(chosen, _)| chosen.name.clone()).collect();
    let module = readable(binary.path.as_os_str().as_bytes());
    let mut functions = Vec::new();
    for (chosen, domain) in found {
        match chosen.refusal {
            // An ifunc whose clones are patched under its name.
            Some(choice::IS_IFUNC) if patched_names.contains(&chosen.name) => {}
            Some(reason) => outcomes.refuse(&chosen.name, reason),
            None => {
                let function = Function {
                    name: chosen.name.clone(),
                    domain: domain.into(),
                    module: module.clone(),
                    ..Function::default()
                };
                match define(function) {
                    Some(id) => functions.push((chosen, id)),
                    None => outcomes.refuse(&chosen.name, "a million functions are chosen already"),
                }
            }
        }
    }
    functions
}
