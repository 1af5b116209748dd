//! Cases in which the nearest name is that of a function that never ran.

use super::*;

#[test]
fn a_dropped_function_does_not_lend_its_name_to_other_code() {
    for flags in ["", "-gdwarf-4", "-fuse-ld=gold", "-fuse-ld=lld"] {
        let sandbox = Sandbox::new();
        sandbox.trace(&[], &[&sandbox.build_with("host_only/names/ghost.c", &[("FLAGS", flags)])]);
        assert_eq!(hottest_stack(&sandbox, &[]), "main;alive", "{flags}");
    }
}

#[test]
fn a_plugin_in_anothers_place_has_its_own_names() {
    for way in ["reused", "replaced"] {
        let sandbox = Sandbox::new();
        let reports = sandbox.trace(&[], &[&sandbox.build("host_only/names/plugins.c"), way]);
        assert_equal_shares(&reports, &["first_work", "other_work"]);
    }
}

#[test]
fn folded_functions_are_named_together() {
    let sandbox = Sandbox::new();
    let reports = sandbox.trace(&["-f", "decode"], &[&sandbox.build("host_only/names/twins.c")]);
    assert_eq!(hottest(&reports), "decode or encode");
    assert_eq!(reports.calls("func_sum", "decode or encode"), 1);
}

#[test]
fn namesakes_are_kept_apart() {
    for flags in ["", "-flto", "-gsplit-dwarf", "-fdebug-types-section"] {
        let sandbox = Sandbox::new();
        let program = sandbox.build_with("host_only/names/namesakes.cpp", &[("FLAGS", flags)]);
        let source = sandbox.read("namesakes.cpp");
        let lambdas = ["auto early", "auto late"].map(|text| {
            let index = source.lines().position(|line| line.contains(text)).unwrap();
            format!("main::{{lambda}}@namesakes.cpp:{}", index + 1)
        });
        let others = ["helper@namesakes.cpp", "helper@second.cpp", "scale(int)", "scale(double)"];
        let scoped = ["Left::step", "Right::step", &lambdas[0], &lambdas[1]];
        assert_equal_shares(&sandbox.trace(&[], &[&program]), &[others, scoped].concat());
    }
}

#[test]
fn namesakes_are_kept_apart_by_symbols_alone_and_when_chosen() {
    let sandbox = Sandbox::new();
    let program = sandbox.build_with("host_only/names/namesakes.cpp", &[("FLAGS", "-g0")]);
    let reports = sandbox.trace(&["-f", "helper", "-f", "scale"], &[&program]);
    let names = ["helper@namesakes.cpp", "helper@second.cpp", "scale(int)", "scale(double)"];
    assert_equal_shares(&reports, &names);
    assert_eq!(names.map(|name| reports.calls("func_sum", name)), [1; 4]);
}
