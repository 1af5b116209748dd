//! `-f` and `--trace malloc`.

use crate::support::*;
use serde_json::Value;

fn trace(options: &[&str], scene: &str) -> Reports {
    let sandbox = Sandbox::new();
    let program = sandbox.build("programs/chosen.cpp");
    let reports = sandbox.trace(options, &[&program, scene]);
    assert_eq!(reports.stdout, sandbox.command(sandbox.path(program)).arg(scene).outcome().stdout);
    reports
}

#[test]
fn calls_are_timed_rightly_however_they_are_left() {
    for clock in ["counter", "system"] {
        let sandbox = Sandbox::new();
        let program = sandbox.build("programs/chosen.cpp");
        let reports = sandbox.trace(&["-f", "leaves_*", "--clock", clock], &[&program, "leave"]);
        assert_eq!(reports.rows("func_sum").len(), 4);
        let own_times = sandbox.read("own_times");
        assert_eq!(own_times.lines().count(), 4);
        for (function, own_ns) in own_times.lines().filter_map(|line| line.split_once(' ')) {
            let row = reports.row("func_sum", function);
            // A call that ran on into the pause after it would be 200 ms too long.
            let longest_ns = own_ns.parse::<f64>().unwrap() + 150e6;
            assert_eq!(row["timed_calls"], 1, "{row}");
            assert!((50e6..longest_ns).contains(&number(&row["total_ns"])), "{row}");
            assert!(number(&row["self_ns"]) < number(&row["total_ns"]) - 49e6, "{row}");
        }
    }
}

#[test]
fn floating_point_survives_and_the_graph_is_exact() {
    let of_doubles = format!("maths::overloaded({})", ["double"; 8].join(", "));
    for clock in ["counter", "system"] {
        let reports = trace(&["-f", "*", "--clock", clock], "maths");
        assert_eq!(
            ["maths::extended", &of_doubles, "maths::overloaded(int)"]
                .map(|name| reports.calls("func_sum", name)),
            [100_000, 100_000, 1]
        );
        let calls = |caller: &str, callee: &str| {
            let mut edges = reports.rows("func_graph").iter();
            let edge = edges.find(|row| row["caller"] == caller && row["callee"] == callee)?;
            edge["calls"].as_u64()
        };
        assert_eq!(calls("maths::fibonacci", "maths::fibonacci"), Some(21890));
        assert_eq!(calls("main", "maths::fibonacci"), Some(1));
        assert_eq!(calls("main", "maths::extended"), Some(100_000));
        assert!(calls("main", "printf").is_some());
        let recursive = reports.row("func_sum", "maths::fibonacci");
        assert_eq!(recursive["total_ns"], recursive["max_ns"], "recursion counts once");
    }
}

#[test]
fn patterns_match_with_parameters_raw_in_libraries_and_when_preloaded() {
    for (pattern, name, calls) in [
        ("maths::overloaded(int)", "maths::overloaded", 1),
        ("_ZN5maths8extendedEe", "maths::extended", 100_000),
        ("rand@libc", "rand", 1),
        ("rand", "rand", 1),
    ] {
        assert_eq!(trace(&["-f", pattern], "maths").calls("func_sum", name), calls, "{pattern}");
    }
    let sandbox = Sandbox::with_program("programs/chosen.cpp");
    let script = "LD_PRELOAD=$(jtrace lib) JTRACE_FORMAT=json JTRACE_SKIP='*ext*' JTRACE_FUNCTION='main\r\n maths::*' env ./chosen maths";
    let reports = Reports::parse(&sandbox.shell(script).success().stderr);
    assert_eq!(
        ["main", "maths::fibonacci", "maths::extended"].map(|name| reports.calls("func_sum", name)),
        [1, 21891, 0]
    );
}

#[test]
fn a_pattern_that_cannot_be_traced_gets_the_reason() {
    let reports = trace(
        &["-f", "fibonaci", "-f", "*vanished", "-f", "memmove@libc", "-f", "vfork", "-f", "x@nowhere"],
        "maths",
    );
    for text in [
        "Nearest: maths::fibonacci",
        "maths::vanished exists only inlined",
        "ifunc",
        "returns twice",
        "No file",
    ] {
        reports.notes_say(text);
    }
}

#[test]
fn the_pipelines_rare_slow_frames_are_explained() {
    let sandbox = Sandbox::alone();
    let reports =
        sandbox.trace(&["-f", "*process_frame*"], &[&sandbox.build("programs/pipeline.cpp"), "truth.json"]);
    let slow = reports.row("func_slow", "isp::process_frame");
    let truth: Value = serde_json::from_str(&sandbox.read("truth.json")).unwrap();
    let slow_frames = &truth["e_slow_frames"];
    assert_eq!(slow["cause"], "isp::relocalize", "{slow}");
    assert_eq!(slow["slow_calls"], slow_frames["n"], "{slow}");
    // A slow call's length leaves out the time queued.
    assert_within(20.0, number(&slow["slow_ns"]), number(&slow_frames["slow_cpu_ms"]) * 1e6, "slow");
    assert_within(10.0, number(&slow["usual_ns"]), number(&truth["e_median_frame_ns"]), "usual");
    assert!(text(reports.row_where("findings", "kind", "slow"), "text").contains("1 call in 100"));
    assert!(number(&reports.info()["whole_stacks_pct"]) >= 99.0, "samples see through thunks");
}

#[test]
fn allocations_are_counted_by_caller_with_glibcs_allocator_or_the_programs_own() {
    let reports = trace(&["--trace", "malloc"], "allocate");
    let row = reports
        .rows("malloc_callers")
        .iter()
        .find(|row| row["caller"] == "allocate_blocks" && row["name"] == "calloc")
        .unwrap();
    assert_eq!(row["calls"], 1000);
    assert_eq!(row["bytes"], 1_000_000);
    assert!(reports.calls("malloc_sum", "free") >= 1000 && reports.rows("osrt_sum").is_empty());

    let sandbox = Sandbox::new();
    let reports = sandbox.trace(&["-t", "osrt,malloc"], &[&sandbox.build("hazards/own_malloc.c")]);
    assert!(reports.calls("malloc_sum", "malloc") >= 200 && reports.calls("osrt_sum", "mmap") >= 200);
}

#[test]
fn a_library_with_no_room_near_it_is_patched_in_its_own_gap() {
    let sandbox = Sandbox::new();
    let reports = sandbox.trace(&["-f", "work@crowded"], &[&sandbox.build("programs/crowded.c")]);
    assert_eq!(reports.stdout, "1225 1\n1225 1\n");
    assert_eq!(reports.calls("func_sum", "work"), 102, "{}", reports.info());
}
