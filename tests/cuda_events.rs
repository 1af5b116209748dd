//! CUDA without CUPTI, as on a Jetson, against a stand-in for the driver. `scripts/test-gpu` uses the real one.

use crate::support::*;

#[test]
fn kernels_and_copies_are_timed_and_tied_to_their_callers() {
    let sandbox = Sandbox::new();
    let program = sandbox.build("programs/mock_cuda.c");
    let reports = sandbox.trace(&[], &[&program]);
    assert_eq!(reports.stdout, sandbox.shell(&program).stdout);
    for (name, calls, ns) in [("blur(float*, int)", 3000, 250e3), ("sharpen()", 7, 2e6)] {
        let row = reports.row("cuda_gpu_kern_sum", name);
        assert!(row["calls"] == calls && row["avg_ns"] == ns && row["caller"] == "launch", "{row}");
    }
    assert_eq!(
        reports.row("cuda_gpu_mem_size_sum", "[CUDA memcpy Host-to-Device]")["total_bytes"],
        1_000_000
    );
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
fn nvprof_switches_are_honoured_or_named() {
    let sandbox = Sandbox::new();
    let program = sandbox.build("programs/mock_cuda.c");
    let nvprof = |switches: &str| sandbox.shell(&format!("jtrace nvprof {switches}")).success();
    let outcome = nvprof(&format!("--metrics all -e x --profile-from-start off -s -f -o run.nvvp {program}"));
    outcome
        .says("--metrics is not honoured")
        .says("--events is not honoured")
        .says("10.000ms        5  2.0000ms");
    assert!(!outcome.stderr.contains("blur") && !outcome.stderr.contains("--kernels"));
    nvprof("-i run.nvvp --csv -u ms")
        .says("\"GPU activities\",100.000000,10.000000,5,2.000000,2.000000,2.000000,\"sharpen()\"");
    nvprof("-i run.nvvp --print-gpu-trace --print-api-trace --log-file log");
    assert_eq!(["(1 2 3)", "cuLaunchKernel"].map(|text| sandbox.read("log").matches(text).count()), [5, 5]);
    nvprof(&format!("--cpu-thread-tracing on {program}")).says("OS Runtime Summary");
    assert_eq!(
        sandbox.jtrace(&["nvprof", "--no-such-switch", &program]).says("--no-such-switch").status.code(),
        Some(125)
    );
}
