//! Says which code lacks names and matters, and how to get them in the language that it was written in.

use crate::definitions::{Definitions, Module};
use crate::profile;
use crate::reports::modules::{self, ModuleRow};
use crate::summary::Summary;
use crate::tally::grow;
use crate::text::{counted, percent};
use crate::view::View;
use jtrace_trace::{Build, Toolchain, UNKNOWN_CODE};
use std::cmp::Reverse;
use std::slice::from_ref;

/// Code matters if it has this much of the CPU and wait time, in percent and in all.
const LEAST_SHARE: f64 = 5.0;
const LEAST_NS: u64 = 20_000_000;
const MOST_MODULES: usize = 2;

/// What generated a run's code.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Engine {
    Java,
    Node,
    Other,
}

impl Engine {
    pub fn of(run: &Definitions) -> Self {
        let modules = run.locations.modules();
        let is_node = |name: &str| ["node", "nodejs"].contains(&name) || name.starts_with("libnode.so");
        if modules.iter().any(|module| &*module.name == "libjvm.so") {
            Self::Java
        } else if modules.iter().any(|module| is_node(&module.name)) {
            Self::Node
        } else {
            Self::Other
        }
    }

    fn how_to_get_names(self) -> &'static str {
        match self {
            Self::Java => {
                "Run java with -XX:+UnlockDiagnosticVMOptions -XX:+DumpPerfMapAtExit -XX:+PreserveFramePointer."
            }
            Self::Node => "Run node with --perf-basic-prof --interpreted-frames-native-stack.",
            Self::Other => "Have its runtime write a perf map, /tmp/perf-PID.map.",
        }
    }
}

pub fn toolchain(module: &Module) -> Toolchain {
    module.build.as_ref().map_or(Toolchain::Other, Build::toolchain)
}

pub fn notes(run: &Summary) -> Vec<String> {
    let view = View::default();
    let mut all_ns = 0;
    let mut generated_ns = 0;
    let mut has_addresses = false;
    for slice in profile::slices(from_ref(run), &view) {
        let name = slice.path.leaf().name;
        grow(&mut all_ns, slice.times.busy());
        if name.function == UNKNOWN_CODE {
            grow(&mut generated_ns, slice.times.busy());
        }
        has_addresses |= name.is_address();
    }
    let share_if_much =
        |ns| Some(percent(ns, all_ns)).filter(|share| *share >= LEAST_SHARE && ns >= LEAST_NS);

    let mut rows = if has_addresses { modules::rows(from_ref(run), &view) } else { Vec::new() };
    rows.sort_by_key(|row| Reverse(row.unnamed_ns));
    let mut notes =
        Vec::from_iter(rows.iter().filter_map(|row| Some(on_stripped(row, share_if_much(row.unnamed_ns)?))));
    if notes.len() > MOST_MODULES {
        let others = counted((notes.len() - MOST_MODULES) as u64, "more module");
        notes.truncate(MOST_MODULES);
        notes.push(format!("--report module_sum lists {others} without names."));
    }
    if let Some(share) = share_if_much(generated_ns) {
        let advice = Engine::of(&run.definitions).how_to_get_names();
        notes.push(format!("{share:.0}% of the time is in generated code that has no names. {advice}"));
    }
    notes
}

fn on_stripped(row: &ModuleRow, share: f64) -> String {
    let advice = match (toolchain(row.module), row.build_id()) {
        (Toolchain::Go, _) => "Build it without -ldflags=-s.".into(),
        (Toolchain::Rust, _) => "Build it with strip = false in its Cargo profile.".into(),
        (_, Some(id)) => format!(
            "Install its debug package, or point --debug-dir at an unstripped file with build id {id}."
        ),
        (_, None) => "Use an unstripped build, or install its debug package.".into(),
    };
    format!("{} is stripped, so {share:.0}% of the time has no function name. {advice}", row.module.name)
}

/// For a module that has names and no lines.
pub fn how_to_get_lines(module: &Module) -> String {
    let how = match toolchain(module) {
        Toolchain::Go => "without -ldflags=-w",
        Toolchain::Rust => "with debug = true in its Cargo profile",
        Toolchain::Other => "with -g",
    };
    format!("Build {} {how} to see lines and inlined functions.", module.name)
}
