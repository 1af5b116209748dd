//! Which functions of a file are to be patched: those of `-f`, MPI's and the allocator's.

use super::Model;
use super::patching::Candidate;
use super::thread::Process;
use jtrace_symbols::SymbolTable;
use jtrace_symbols::choice::{self, Chosen, Pattern};
use jtrace_symbols::patch::{Code, Route, Target};
use jtrace_table::{FUNCTIONS, Hook};
use jtrace_trace::{Domain, Function, MAX_FUNCTION_ID, readable};
use rustc_hash::FxHashSet;
use std::os::unix::ffi::OsStrExt;
use std::rc::Rc;

pub struct Selection {
    pub symbols: Option<Rc<SymbolTable>>,
    pub code: std::cell::OnceCell<Option<Code>>,
    /// With each one's id.
    pub functions: Vec<(Chosen, u32)>,
}

impl Model<'_> {
    pub(super) fn selection(&mut self, Candidate { mapped, is_program, .. }: &Candidate) -> Rc<Selection> {
        let (key, binary, patching) =
            ((Rc::as_ptr(&mapped.module), *is_program), &mapped.module.binary, &mut self.patching);
        if let Some(known) = patching.selections.get(&key) {
            return known.clone();
        }
        let covering: Vec<Pattern> = patching
            .patterns
            .iter()
            .filter(|(pattern, _)| pattern.covers(binary, *is_program))
            .map(|(pattern, _)| pattern.clone())
            .collect();
        let is_allocator = patching.traces_allocator && binary.has_dynamic_name("malloc");
        let symbols = (!covering.is_empty() || is_allocator || patching.is_mpi(binary))
            .then(|| Rc::new(SymbolTable::best(binary)));
        let mut found = Vec::new();
        if let Some(symbols) = &symbols {
            let is_skipped = |name: &str| patching.skip.is_match(name);
            let mut marks: Vec<_> = covering.iter().map(|pattern| (pattern, false)).collect();
            found.extend(
                choice::choose(binary, symbols, &mut marks, &is_skipped)
                    .into_iter()
                    .map(|chosen| (chosen, Domain::User)),
            );
            for (pattern, has_matched) in &mut patching.patterns {
                *has_matched |=
                    marks.iter().any(|(marked, has_matched)| *has_matched && marked.text == pattern.text);
            }
            if patching.is_mpi(binary) {
                // These two are called in timing loops, and take less time than timing them would.
                let (all, is_skipped) =
                    (Pattern::new("MPI_[A-Z][a-z]*").expect("a valid glob"), |name: &str| {
                        is_skipped(name) || name.starts_with("MPI_Wti")
                    });
                let mut calls = choice::choose(binary, symbols, &mut [(&all, false)], &is_skipped);
                calls.retain(|call| found.iter().all(|(chosen, _)| chosen.addresses != call.addresses));
                found.extend(calls.into_iter().map(|chosen| (chosen, Domain::Mpi)));
            }
            if !covering.is_empty() && patching.searched.len() < 64 {
                patching.searched.push((binary.clone(), symbols.clone()));
            }
        }
        let patched: FxHashSet<String> = found
            .iter()
            .filter(|(chosen, _)| chosen.refusal.is_none())
            .map(|(chosen, _)| chosen.name.clone())
            .collect();
        let (module, mut functions) = (readable(binary.path.as_os_str().as_bytes()), Vec::new());
        for (chosen, domain) in found {
            match chosen.refusal.or((patching.domains.len() + 4096 > MAX_FUNCTION_ID as usize)
                .then_some("a million functions are chosen already"))
            {
                // An ifunc whose clones are patched under its name.
                Some(reason) if reason.contains("ifunc") && patched.contains(&chosen.name) => {}
                Some(reason) => patching.refuse(&chosen.name, reason),
                None => {
                    let id = self.output.function(Function {
                        name: chosen.name.clone(),
                        domain: domain.into(),
                        module: module.clone(),
                        ..Function::default()
                    });
                    patching.domains.resize(id as usize, None);
                    patching.domains.push(Some(domain));
                    functions.push((chosen, id));
                }
            }
        }
        patching
            .selections
            .entry(key)
            .or_insert(Rc::new(Selection { symbols, code: Default::default(), functions }))
            .clone()
    }

    pub(super) fn allocator_targets(
        &self,
        process: &mut Process,
        candidate: &Candidate,
        symbols: &SymbolTable,
    ) -> Vec<(Target, &'static str)> {
        let (binary, mut targets) = (&candidate.mapped.module.binary, Vec::<(Target, &str)>::new());
        // C++'s own `new` calls `malloc`, so it is wanted only from a file that has both.
        if !self.patching.traces_allocator || candidate.is_late || symbols.function_named("malloc").is_none()
        {
            return targets;
        }
        for export in jtrace_table::symbols(std::env::consts::ARCH)
            .filter(|export| FUNCTIONS[export.function].hook == Hook::Allocator)
        {
            if let Some(addresses) =
                symbols.function_named(export.symbol).filter(|_| binary.has_dynamic_name(export.symbol))
                && process.requests.allocator_rows.insert(export.function)
                && targets.iter().all(|(target, _)| target.addresses != addresses)
            {
                targets
                    .push((Target { addresses, route: Route::Row(export.function as u64) }, export.symbol));
            }
        }
        targets
    }
}
