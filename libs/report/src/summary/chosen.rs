//! Adds up what only runs with `-f` or `--trace malloc` have: who called whom.

use crate::capped_map::{CappedMap, Foldable};
use crate::caps::{FOLDED, MAX_OTHER_SUMS, kept_stack};
use crate::tally::grow;
use jtrace_trace::{Call, CallsTotal, Domain, Event, GroupKey, GroupSum, MAX_FUNCTION_ID, Totals};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Edge {
    /// The chosen function that the call was made from, or 0.
    pub parent: u32,
    /// The call's stack, where that matters: with no parent, and for the allocator.
    pub caller: u32,
    pub function: u32,
}

impl Foldable for Edge {
    const CAP: usize = MAX_OTHER_SUMS;

    fn folded(self) -> Self {
        Self { caller: if self.caller == 0 { 0 } else { FOLDED }, ..self }
    }
}

#[derive(Clone, Copy, Default)]
pub struct EdgeSum {
    pub calls: u64,
    pub ns: u64,
    /// For the allocator, bytes.
    pub subjects: u64,
}

impl EdgeSum {
    pub fn merge(&mut self, other: &Self) {
        grow(&mut self.calls, other.calls);
        grow(&mut self.ns, other.ns);
        grow(&mut self.subjects, other.subjects);
    }
}

#[derive(Default)]
pub struct Chosen {
    /// By function id; empty until there is a chosen or an allocator's function.
    domains: Vec<Domain>,
    pub edges: CappedMap<Edge, EdgeSum>,
}

impl Chosen {
    pub fn accept(&mut self, event: &Event) {
        if let Event::Function(function) = event
            && matches!(function.domain(), Domain::User | Domain::Allocator)
            && function.id < MAX_FUNCTION_ID
        {
            self.domains.resize(self.domains.len().max(function.id as usize + 1), Domain::Os);
            self.domains[function.id as usize] = function.domain();
        }
    }

    /// They all have this key.
    #[inline(always)]
    pub fn add_calls(&mut self, key: &GroupKey, calls: &[Call]) {
        if !self.domains.is_empty() {
            self.add_edge(key, calls);
        }
    }

    pub fn add_group(&mut self, key: &GroupKey, group: &GroupSum) {
        if let Some(sum) = self.edge(key) {
            sum.calls = sum.calls.wrapping_add(group.calls);
            sum.ns = sum.ns.wrapping_add(group.net_ns - group.recursive_ns);
            sum.subjects = sum.subjects.wrapping_add(group.subjects);
        }
    }

    pub fn has_functions(&self) -> bool {
        !self.domains.is_empty()
    }

    pub fn add_total(&mut self, total: &CallsTotal) {
        let edge = Edge { parent: total.parent, caller: kept_stack(total.caller), function: total.function };
        self.edges.sum_for(edge).merge(&EdgeSum { calls: total.calls, ns: total.ns, subjects: total.amount });
    }

    pub fn emit_totals(&self, emit: &mut dyn FnMut(Totals)) {
        for (&Edge { parent, caller, function }, &EdgeSum { calls, ns, subjects }) in self.edges.iter() {
            let total =
                CallsTotal { function, caller, parent, calls, ns, amount: subjects, ..CallsTotal::default() };
            emit(Totals { edge: Some(total), ..Totals::default() });
        }
    }

    #[inline(always)]
    pub fn domain(&self, function: u32) -> Domain {
        self.domains.get(function as usize).copied().unwrap_or(Domain::Os)
    }

    /// `None` for calls that are neither to nor from a chosen function or the allocator.
    fn edge(&mut self, &GroupKey { parent, caller, function, .. }: &GroupKey) -> Option<&mut EdgeSum> {
        let domain = self.domain(function);
        if self.domains.is_empty() || (domain == Domain::Os && parent == 0) {
            return None;
        }
        let caller = if parent == 0 || domain == Domain::Allocator { kept_stack(caller) } else { 0 };
        Some(self.edges.sum_for(Edge { parent, caller, function }))
    }

    fn add_edge(&mut self, key: &GroupKey, calls: &[Call]) {
        let Some(sum) = self.edge(key) else { return };
        for call in calls {
            sum.calls = sum.calls.wrapping_add(1);
            sum.ns = sum.ns.wrapping_add(if call.unfinished || call.recursive { 0 } else { call.net_ns() });
            sum.subjects = sum.subjects.wrapping_add(if call.failed { 0 } else { call.subject });
        }
    }
}
