//! Names from every kind of debug information, and from none.

use crate::support::*;

fn hottest(reports: &Reports) -> &str {
    reports.rows("findings")[0]["function"].as_str().unwrap()
}

fn spin_after(script: &str) -> (Sandbox, Reports) {
    let sandbox = Sandbox::new();
    sandbox.build("programs/spin.c");
    sandbox.shell(&format!("cp spin built && {script}")).success();
    let reports = sandbox.trace(&[], &["./built"]);
    (sandbox, reports)
}

#[test]
fn debug_information_is_found_compressed_or_by_its_link() {
    let apart = "objcopy --only-keep-debug --compress-debug-sections built built.debug && strip built";
    for script in [
        "objcopy --compress-debug-sections built",
        &format!("{apart} && objcopy --add-gnu-debuglink=built.debug built"),
    ] {
        assert_eq!(hottest(&spin_after(script).1), "burn", "{script}");
    }
}

#[test]
fn debug_information_is_found_by_build_id() {
    let sandbox = Sandbox::new();
    sandbox.build("programs/spin.c");
    let script = r"id=$(readelf -n spin | sed -n 's|.*Build ID: \(..\)|\1/|p'); mkdir -p d/.build-id/${id%/*}
        cp spin d/.build-id/$id.debug; strip spin -o bare; JTRACE_DEBUG_DIR=$PWD/d jtrace --format json ./bare";
    assert_eq!(hottest(&Reports::parse(&sandbox.shell(script).success().stderr)), "burn");
}

#[test]
fn less_debug_information_costs_only_names_and_says_how_to_get_them() {
    for (script, name, mend) in [
        ("strip -g built", "spin", "with -g"),
        ("strip built", "built+0x", "is stripped"),
        (
            "yes | head -c 999 >junk; objcopy --update-section .debug_info=junk built",
            "spin",
            "damaged debug information",
        ),
    ] {
        let (sandbox, reports) = spin_after(script);
        assert!(hottest(&reports).starts_with(name), "{script}: {}", hottest(&reports));
        assert!(sandbox.jtrace(&["stats", "run.jtrace"]).stdout.contains(mend), "{script}");
    }
}

#[test]
fn missing_unwind_tables_cost_only_depth() {
    let (sandbox, reports) = spin_after("objcopy -R .eh_frame -R .eh_frame_hdr built");
    assert_eq!(hottest(&reports), "burn");
    assert!(sandbox.jtrace(&["stats", "run.jtrace"]).stdout.contains("-fasynchronous-unwind-tables"));
}

#[test]
fn a_plugin_and_a_program_keep_their_names_after_they_are_deleted() {
    let sandbox = Sandbox::new();
    let reports = sandbox.trace(&[], &[&sandbox.build("programs/spin.c"), "./libplugin.so"]);
    assert_eq!(reports.row("wall_sum", "plugin_spin")["module"], "libplugin.so");
    assert_eq!(reports.row("wall_sum", "main")["module"], "spin");
}

#[test]
fn perf_events_sample_a_static_program() {
    let sandbox = Sandbox::new();
    if samplers(&sandbox).contains(&"perf") {
        let reports = sandbox.trace(&[], &[&sandbox.build_with("programs/spin.c", &[("FLAGS", "-static")])]);
        assert_eq!(hottest(&reports), "burn");
        assert!(number(&reports.info()["whole_stacks_pct"]) >= 99.0);
    }
}

#[test]
fn a_program_built_for_gprof_still_writes_its_profile() {
    let sandbox = Sandbox::new();
    sandbox.trace(&[], &[&sandbox.build_with("programs/spin.c", &[("FLAGS", "-pg")])]);
    assert!(sandbox.path("gmon.out").exists());
}
