//! Unwinding through each machine's own glibc, signed return addresses included, whatever its speed.

use crate::support::*;
use serde_json::json;

#[test]
fn each_sampler_unwinds_to_the_start_of_every_thread() {
    let sandbox = Sandbox::new();
    let program = sandbox.build("programs/pipeline.cpp");
    for sampler in samplers(&sandbox) {
        sandbox.trace(&["--sample", sampler], &[&program, "/dev/null", "200"]);
        let reports = sandbox.reports(&["--report", "call_tree,run_info"]);
        for ending in [["isp::process_frame", "isp::gamma_correct"], ["cam::i2c_xfer", "cam::bus_settle"]] {
            let ending = ending.map(|name| json!(name));
            let rows = reports.rows("call_tree");
            assert!(
                rows.iter().any(|row| row["path"].as_array().unwrap().ends_with(&ending)),
                "{sampler}: no path ends with {ending:?}"
            );
        }
        assert!(number(&reports.info()["whole_stacks_pct"]) >= 99.0, "{sampler}: {}", reports.info());
    }
}

#[test]
fn frames_beyond_a_megabyte_of_locals_are_found() {
    let sandbox = Sandbox::alone();
    let program = sandbox.build("programs/deeds.c");
    for sampler in samplers(&sandbox) {
        let load = MachineLoad::now();
        let reports = sandbox.trace(&["--sample", sampler], &[&program, "large"]);
        let cpu = |name| number(&reports.row("wall_sum", name)["cpu_ns"]);
        let share = cpu("main") / cpu("churn");
        if share <= 0.8 && load.was_busy() {
            not_tested(
                "the share of such frames, since on a busy machine the collector comes too late for some",
            );
            assert!(share > 0.1, "{sampler}: {}", reports.json["wall_sum"]);
        } else {
            assert!(share > 0.8, "{sampler}: {}", reports.json["wall_sum"]);
        }
    }
}

#[test]
fn by_default_stacks_under_a_megabyte_of_locals_are_whole_however_late_the_collector_comes() {
    let sandbox = Sandbox::new();
    let program = sandbox.build("programs/deeds.c");
    for naps in ["2", "10"] {
        let reports = sandbox.trace(&[], &[&program, "large", naps]);
        let cpu = |name| number(&reports.row("wall_sum", name)["cpu_ns"]);
        assert!(cpu("main") > 0.8 * cpu("churn"), "{}", reports.json["wall_sum"]);
        assert!(number(&reports.info()["whole_stacks_pct"]) >= 80.0, "{}", reports.info());
        if reports.info()["sampler"] == "perf" {
            reports.notes_say("too deep for perf events");
        }
    }
}

#[test]
fn code_with_no_eh_frame_has_its_true_callers_and_no_others() {
    let sandbox = Sandbox::with_program("programs/untabled.c");
    for sampler in samplers(&sandbox) {
        for program in ["./untabled", "./untabled-pointers", "./untabled-bare"] {
            sandbox.trace(&["--sample", sampler], &[program]);
            let reports = sandbox.reports(&["--report", "call_tree"]);
            let paths = reports.rows("call_tree").iter().map(|row| {
                Vec::from_iter(row["path"].as_array().unwrap().iter().map(|name| name.as_str().unwrap()))
                    .join(";")
            });
            let mut found = Vec::from_iter(paths.filter(|path| !path.contains('(') && path.contains(';')));
            found.retain(|path| !path.ends_with("clock") && !path.ends_with("usleep"));
            // A sample may land in the start files' code, before or after `main`.
            let own = ["main", "outer", "middle", "leaf", "nap"];
            found.retain(|path| path.split(';').any(|name| own.contains(&name)));
            found.sort();
            let truth = ["main;outer", "main;outer;middle", "main;outer;middle;leaf", "main;outer;nap"];
            assert_eq!(found, truth, "{program} with {sampler}");
        }
    }
}

#[test]
fn a_function_that_waits_for_lazy_binding_is_on_the_stack_once() {
    let sandbox = Sandbox::new();
    let program = sandbox.build("programs/lazily_bound.c");
    for sampler in samplers(&sandbox) {
        let script = format!("LD_BIND_NOT=1 jtrace -q --force -o run.jtrace --sample {sampler} -- {program}");
        sandbox.shell(&script).success();
        let reports = sandbox.reports(&["--report", "call_tree,run_info"]);
        let paths = reports.rows("call_tree").iter().map(|row| &row["path"]);
        let found =
            Vec::from_iter(paths.filter(|path| path.as_array().unwrap().last().unwrap() == "bind_again"));
        assert_eq!(found, [&json!(["main", "bind_again"])], "{sampler}");
        if cfg!(target_arch = "aarch64") {
            assert!(number(&reports.info()["whole_stacks_pct"]) >= 99.0, "{sampler}: {}", reports.info());
            continue;
        }
        // Here the resolver keeps its frame by rbx, which is not recorded, so its stacks must count as cut.
        let total_under = |root: &str| {
            let row = reports.rows("call_tree").iter().find(|row| row["path"] == json!([root]));
            row.map_or(0.0, |row| number(&row["total_ns"]))
        };
        let is_said = total_under("(outer frames unknown)") > 10.0 * total_under("(runtime)");
        assert!(is_said, "{sampler}: {}", reports.json["call_tree"]);
    }
}
