//! CUDA without CUPTI, as on a Jetson, against a stand-in for the driver. `scripts/test-gpu` uses the real one.

use crate::support::*;

const COPY_TO_DEVICE: &str = "[CUDA memcpy Host-to-Device]";

#[test]
fn kernels_and_copies_are_timed_and_tied_to_their_callers() {
    let sandbox = Sandbox::new();
    let program = sandbox.build("programs/mock_cuda.c");
    let reports = sandbox.trace(&[], &[&program]);
    assert_eq!(reports.stdout, sandbox.shell(&program).stdout);
    for (name, calls, ns) in [("blur(float*, int)", 3000, 250e3), ("sharpen()", 7, 2e6)] {
        let row = reports.row("cuda_gpu_kern_sum", name);
        assert!(row["calls"] == calls && row["caller"] == "launch", "{row}");
        assert_within(2.0, number(&row["med_ns"]), ns, name);
    }
    assert_eq!(reports.row("cuda_gpu_mem_size_sum", COPY_TO_DEVICE)["total_bytes"], 1_000_000);
    assert_eq!(reports.calls("cuda_api_sum", "cuLaunchKernel"), 3007);
    reports.notes_say("GPU times are from CUDA events");
    let trace = sandbox.reports(&["--report", "cuda_gpu_trace"]);
    assert_eq!(trace.row("cuda_gpu_trace", "sharpen()")["block"], "4 5 6");

    assert_eq!(sandbox.trace(&[], &[&program, "from_library"]).calls("cuda_gpu_kern_sum", "from_library"), 4);

    let reports = sandbox.trace(&["--cuda", "cupti"], &[&program]);
    assert!(reports.rows("cuda_gpu_kern_sum").is_empty() && reports.calls("osrt_sum", "printf") == 1);
    reports.notes_say("CUDA was not traced");
}

#[test]
fn our_own_calls_and_thread_and_the_drivers_locks_stay_out_of_the_reports() {
    let sandbox = Sandbox::new();
    let program = sandbox.build("programs/mock_cuda.c");
    sandbox.trace(&["--skip", "cuMemAlloc*"], &[&program]);
    let reports = sandbox.reports(&["--report", "cuda_api_sum,osrt_sum,thread_sum"]);
    assert_eq!(reports.rows("thread_sum").len(), 1, "{:#}", reports.json);
    assert_eq!(reports.calls("cuda_api_sum", "cuCtxSynchronize"), 3);
    let text = reports.json.to_string();
    for absent in ["cuEventRecord", "cuEventSynchronize", "pthread_rwlock_rdlock", "cuMemAllocManaged"] {
        assert!(!text.contains(absent), "{absent} in {text}");
    }
}

#[test]
fn a_batch_of_copies_is_one_piece_of_work() {
    let sandbox = Sandbox::new();
    let reports = sandbox.trace(&[], &[&sandbox.build("programs/mock_cuda.c"), "batch"]);
    let copies = reports.row("cuda_gpu_mem_size_sum", COPY_TO_DEVICE);
    assert!(copies["calls"] == 1 && copies["total_bytes"] == 700, "{copies}");
}

#[test]
fn every_launch_of_a_flood_is_counted_and_those_not_timed_are_marked() {
    let sandbox = Sandbox::new();
    let reports = sandbox.trace(&[], &[&sandbox.build("programs/mock_cuda.c"), "flood"]);
    let blink = reports.row("cuda_gpu_kern_sum", "blink()");
    assert!(blink["calls"] == 100_000 && number(&blink["estimated_calls"]) > 0.0, "{blink}");
    assert!(reports.rows("findings").iter().all(|finding| finding["kind"] != "kernel"), "{:#}", reports.json);
}

#[test]
fn a_wait_is_blamed_on_its_kernel_and_an_idle_gpu_on_the_function_before_the_launch() {
    let sandbox = Sandbox::alone();
    let program = sandbox.build("programs/mock_cuda.c");
    for (scene, waiter) in [("waits", "cuCtxSynchronize"), ("polls", "cuStreamQuery")] {
        let reports = sandbox.trace(&[], &[&program, scene]);
        let kernel = reports.row_where("findings", "function", "solve");
        assert!(text(kernel, "text").contains(waiter), "{kernel}");
        let prepare = reports.row_where("findings", "function", "prepare");
        assert!(text(prepare, "text").contains("kept the GPU idle"), "{prepare}");
        for finding in [kernel, prepare] {
            assert!(number(&finding["saves_ns"]) > 0.0, "{:#}", reports.json);
        }
    }
}

#[test]
fn nvprof_switches_are_honoured_or_named() {
    let sandbox = Sandbox::new();
    let program = sandbox.build("programs/mock_cuda.c");
    let nvprof = |switches: &str| sandbox.shell(&format!("jtrace nvprof {switches}")).success();
    let outcome = nvprof(&format!("--metrics all -e x --profile-from-start off -s -f -o run.nvvp {program}"));
    outcome
        .says("--metrics is not honoured")
        .says("--events is not honoured")
        .says("GPU activities:  100.00%");
    assert!(!outcome.stderr.contains("blur") && !outcome.stderr.contains("--kernels"));
    let csv = nvprof("-i run.nvvp --csv -u ms").stderr;
    let row = csv.lines().find(|line| line.starts_with("\"GPU activities\",100.000000,")).unwrap();
    let [_, _, total, "5", average, least, most, "\"sharpen()\""] = Vec::from_iter(row.split(','))[..] else {
        panic!("{row}")
    };
    let [total, average, least, most] = [total, average, least, most].map(|ms| ms.parse::<f64>().unwrap());
    assert!((total - 5.0 * average).abs() < 1e-4 && (least..=most).contains(&average), "{row}");
    assert!((least * 0.99..=most * 1.01).contains(&2.0), "{row}");
    nvprof("-i run.nvvp --print-gpu-trace --print-api-trace --log-file log");
    assert_eq!(["(1 2 3)", "cuLaunchKernel"].map(|text| sandbox.read("log").matches(text).count()), [5, 5]);
    nvprof(&format!("--cpu-thread-tracing on {program}")).says("OS Runtime Summary");
    let refused = sandbox.jtrace(&["nvprof", "--no-such-switch", &program]);
    assert_eq!(refused.says("--no-such-switch").status.code(), Some(JTRACE_FAILED));
}
