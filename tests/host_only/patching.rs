//! `-f` across compilers, and against gdb and callgrind.

use crate::hazards;
use crate::support::*;

fn check_cases_with(cc: &str, cxx: &str, level: &str) {
    let sources = hazards::CASES.iter().map(|name| hazards::source_of(name));
    for source in sources.filter(|source| !hazards::patterns(source).is_empty()) {
        // Unoptimised, these two overflow their stacks with no tracer too.
        if level == "-O0" && ["deep_recursion", "tail_calls"].iter().any(|name| source.contains(name)) {
            continue;
        }
        let sandbox = Sandbox::new();
        let program = sandbox.build_with(&source, &[("CC", cc), ("CXX", cxx), ("LEVEL", level)]);
        hazards::check(&sandbox, &source, &program, &[hazards::patterns(&source)]);
    }
}

#[test]
fn hazards_from_gcc_at_other_levels() {
    for level in ["-O0", "-O3"] {
        check_cases_with("gcc", "g++", level);
    }
}

#[test]
fn hazards_from_clang() {
    // Clang lacks GCC's `noipa`, without which it would fold the cases' calls away.
    let [cc, cxx] = ["clang", "clang++"].map(|compiler| format!("{compiler} -w -Dnoipa=weak"));
    for level in ["-O0", "-O2", "-O3"] {
        check_cases_with(&cc, &cxx, level);
    }
}

#[test]
fn a_fixed_address_program_and_a_stripped_one() {
    let sandbox = Sandbox::new();
    let program = sandbox.build_with("programs/spin.c", &[("FLAGS", "-no-pie -fno-pie")]);
    assert_eq!(sandbox.trace(&["-f", "spin"], &[&program]).calls("func_sum", "spin"), 1);
    sandbox.shell("strip spin -o bare").success();
    sandbox.trace(&["-f", "spin"], &["./bare"]).notes_say("bare is stripped");
}

/// jtrace itself is the Rust program.
#[test]
fn a_rust_program_with_every_function_chosen_prints_the_same() {
    let sandbox = Sandbox::new();
    let reports = sandbox.trace(&["-f", "*"], &["jtrace", "--help"]);
    assert_eq!(reports.stdout, sandbox.jtrace(&["--help"]).stdout);
    assert_eq!(reports.calls("func_sum", "jtrace_launcher::main"), 1);
}

#[test]
fn gdb_sees_through_thunks() {
    let sandbox = Sandbox::with_program("programs/deeds.c");
    let script = "gdb -batch -ex 'set exec-wrapper env JTRACE_QUIET=1 JTRACE_FUNCTION=\\* LD_PRELOAD='$(jtrace lib) \
        -ex 'set startup-with-shell on' -ex 'set breakpoint pending on' -ex 'catch syscall mkdir mkdirat' -ex run -ex bt --args ./deeds files";
    let trace = sandbox.shell(script).stdout;
    let at = |text| trace.rfind(text).unwrap_or_else(|| panic!("no {text} in {trace}"));
    assert!(at(" follow_files ") < at("jtrace_thunks") && at("jtrace_thunks") < at(" main "), "{trace}");
}

/// Each caller has a line `cfn=NAME(PARAMETERS)`, and after it `calls=COUNT PLACE`.
fn calls_by_callgrind(profile: &str, name: &str) -> u64 {
    let lines = Vec::from_iter(profile.lines());
    let mut calls = 0;
    for pair in lines.windows(2).filter(|pair| pair[0].starts_with(&format!("cfn={name}("))) {
        let count = pair[1].trim_start_matches("calls=").split(' ').next().unwrap();
        calls += count.parse::<u64>().unwrap();
    }
    calls
}

#[test]
fn counts_agree_with_callgrind() {
    let sandbox = Sandbox::with_program("programs/chosen.cpp");
    let reports = sandbox.trace(&["-f", "*"], &["./chosen", "maths"]);
    sandbox.shell("valgrind -q --tool=callgrind --separate-recs=1 --compress-strings=no --callgrind-out-file=out ./chosen maths").success();
    let profile = sandbox.read("out");
    for name in ["maths::fibonacci", "maths::overloaded", "maths::extended"] {
        let truth = calls_by_callgrind(&profile, name);
        let overloads =
            reports.rows("func_sum").iter().filter(|row| row["name"].as_str().unwrap().starts_with(name));
        let calls: f64 = overloads.map(|row| number(&row["calls"])).sum();
        assert!(truth != 0 && calls as u64 == truth, "{name}: {truth}");
    }
}
