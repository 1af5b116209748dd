//! Our declarations against CUPTI's headers, and NVTX from C++ and Python.

use crate::support::*;
use jtrace_protocol::cuda::activity::{self, callback, copy, kernel};
use std::process::Command;

fn packages() -> std::path::PathBuf {
    sources().join("../target/nvidia")
}

/// Claims about each version of a record from CUDA 10.2's on, and about constants.
fn claims(headers: &str) -> Vec<String> {
    let times = [("start", activity::START), ("end", activity::END)];
    let place = |at| [("deviceId", at), ("contextId", at + 4), ("streamId", at + 8)];
    let sizes = [
        "gridX",
        "gridY",
        "gridZ",
        "blockX",
        "blockY",
        "blockZ",
        "staticSharedMemory",
        "dynamicSharedMemory",
    ];
    let kernel_fields = [
        ("registersPerThread", kernel::REGISTERS),
        ("correlationId", kernel::CORRELATION),
        ("name", kernel::NAME),
    ];
    let sizes = Vec::from_iter(sizes.into_iter().zip((kernel::GRID..).step_by(4)));
    let moved = [&times[..], &place(copy::DEVICE), &[("bytes", copy::BYTES)]].concat();
    let kinds =
        [("copyKind", copy::COPY_KIND), ("srcKind", copy::SOURCE_KIND), ("dstKind", copy::DESTINATION_KIND)];
    let correlation = |at| [("correlationId", at)];
    let records = [
        (
            "Kernel",
            4,
            activity::BYTES_READ,
            [&times[..], &place(kernel::DEVICE), &kernel_fields, &sizes].concat(),
        ),
        ("Memcpy", 3, copy::BYTES_READ, [&moved[..], &kinds, &correlation(copy::CORRELATION)].concat()),
        ("Memset", 2, copy::BYTES_READ, [&moved[..], &correlation(copy::CORRELATION)].concat()),
        (
            "MemcpyPtoP",
            2,
            copy::BYTES_READ,
            [&moved[..], &kinds, &correlation(copy::PEER_CORRELATION)].concat(),
        ),
    ];
    let mut claims = Vec::new();
    for (stem, oldest, bytes, fields) in records {
        let names = (oldest..40)
            .map(|version| format!("CUpti_Activity{stem}{version}"))
            .chain((stem != "Kernel").then(|| format!("CUpti_Activity{stem}")));
        let names: Vec<_> = names.filter(|name| headers.contains(&format!("{name};"))).collect();
        assert!(names.len() > 1, "{stem}");
        for name in names {
            claims.push(format!("sizeof({name}) >= {bytes}"));
            claims.extend(
                fields.iter().map(|(field, offset)| format!("offsetof({name}, {field}) == {offset}")),
            );
        }
    }
    let data = [
        ("callbackSite", 0),
        ("functionName", callback::FUNCTION_NAME),
        ("functionParams", callback::ARGUMENTS),
        ("functionReturnValue", callback::RESULT),
        ("symbolName", callback::SYMBOL_NAME),
        ("context", callback::CONTEXT),
        ("correlationId", callback::CORRELATION),
    ];
    claims.extend(data.map(|(field, offset)| format!("offsetof(CUpti_CallbackData, {field}) == {offset}")));
    let arguments = [
        ("cuMemAlloc_v2", "bytesize", 1),
        ("cuMemAllocManaged", "bytesize", 1),
        ("cuMemAllocAsync", "bytesize", 1),
        ("cuMemAllocFromPoolAsync", "bytesize", 1),
        ("cuMemHostAlloc", "bytesize", 1),
        ("cuMemAllocHost_v2", "bytesize", 1),
        ("cuMemAllocPitch_v2", "pPitch", 1),
        ("cuMemAllocPitch_v2", "Height", 3),
        ("cuMemMap", "size", 1),
        ("cuMemUnmap", "size", 1),
        ("cuEventRecord", "hStream", 1),
        ("cuEventRecordWithFlags", "hStream", 1),
        ("cuStreamWaitEvent", "hEvent", 1),
        ("cuMemcpyPeerAsync", "ByteCount", 4),
        ("cuMemcpyPeerAsync", "hStream", 5),
        ("cuMemcpy3DPeerAsync", "hStream", 1),
    ];
    claims.extend(arguments.map(|(call, field, at)| format!("offsetof({call}_params, {field}) == 8 * {at}")));
    let kinds = [
        ("MEMCPY", activity::COPY),
        ("MEMSET", activity::MEMSET),
        ("CONCURRENT_KERNEL", activity::KERNEL),
        ("MEMCPY2", activity::PEER_COPY),
    ];
    claims.extend(kinds.map(|(name, kind)| format!("CUPTI_ACTIVITY_KIND_{name} == {kind}")));
    use jtrace_protocol::cuda::{DRIVER_BASE, RUNTIME_BASE, WRAPPED_BASE};
    claims.push(format!(
        "CUPTI_RUNTIME_TRACE_CBID_SIZE <= {} && CUPTI_DRIVER_TRACE_CBID_SIZE <= {}",
        DRIVER_BASE - RUNTIME_BASE,
        WRAPPED_BASE - DRIVER_BASE
    ));
    claims.push(
        "CUPTI_CB_DOMAIN_DRIVER_API == 1 && CUPTI_CB_DOMAIN_RUNTIME_API == 2 && CUPTI_API_ENTER == 0".into(),
    );
    claims.push(
        "CUPTI_ERROR_INSUFFICIENT_PRIVILEGES == 35 && CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED == 39"
            .into(),
    );
    claims.push(
        "offsetof(CUlaunchConfig, hStream) == 4 * 8 && offsetof(CUlaunchConfig, sharedMemBytes) == 6 * 4"
            .into(),
    );
    claims.push(
        "offsetof(CUDA_MEMCPY2D, dstMemoryType) == 9 * 8 && offsetof(CUDA_MEMCPY2D, WidthInBytes) == 14 * 8"
            .into(),
    );
    claims.push(
        "offsetof(CUDA_MEMCPY3D, dstMemoryType) == 15 * 8 && offsetof(CUDA_MEMCPY3D, WidthInBytes) == 22 * 8"
            .into(),
    );
    let words = [("CUDA_MEMCPY3D_PEER", "dstMemoryType", 15), ("CUDA_MEMCPY3D_PEER", "WidthInBytes", 22)];
    let of_batches = [
        ("CUDA_MEMCPY3D_BATCH_OP", "src.op.ptr.ptr", 1),
        ("CUDA_MEMCPY3D_BATCH_OP", "dst", 5),
        ("CUDA_MEMCPY3D_BATCH_OP", "extent", 10),
        ("CUDA_MEMCPY3D_BATCH_OP", "srcAccessOrder", 13),
        ("cuMemcpyBatchAsync_params", "count", 3),
        ("cuMemcpyBatchAsync_params", "hStream", 8),
        ("cuMemcpyBatchAsync_v2_params", "hStream", 7),
        ("cuMemcpy3DBatchAsync_params", "hStream", 4),
        ("cuMemcpy3DBatchAsync_v2_params", "hStream", 3),
    ];
    let known = of_batches.into_iter().filter(|(name, ..)| headers.contains(&format!("{name};")));
    let words = words.into_iter().chain(known);
    claims.extend(words.map(|(name, field, at)| format!("offsetof({name}, {field}) == 8 * {at}")));
    claims
}

#[test]
fn our_declarations_match_the_headers_of_cuda_11_12_and_13() {
    let sandbox = Sandbox::new();
    for release in ["11", "12", "13"] {
        let compile = |script: &str| {
            let script = format!("cc $(printf -- '-I%s ' \"$0\"/nvidia/*/include) {script}");
            Command::new("sh")
                .args(["-c", &script])
                .arg(packages().join(release))
                .current_dir(sandbox.path(""))
                .output()
                .unwrap()
        };
        let includes = ["stddef.h", "cupti.h"].map(|name| format!("#include <{name}>\n")).concat();
        std::fs::write(sandbox.path("check.c"), &includes).unwrap();
        let expanded = compile("-E check.c");
        assert!(expanded.status.success(), "{}", String::from_utf8_lossy(&expanded.stderr));
        let claims = claims(&String::from_utf8_lossy(&expanded.stdout));
        let checks: String = claims.iter().map(|claim| format!("_Static_assert({claim}, \"\");\n")).collect();
        std::fs::write(sandbox.path("check.c"), includes + &checks).unwrap();
        let checked = compile("-fsyntax-only check.c");
        assert!(checked.status.success(), "CUDA {release}: {}", String::from_utf8_lossy(&checked.stderr));
    }
}

#[test]
fn the_cpp_header_and_the_python_package_give_ranges() {
    let sandbox = Sandbox::new();
    let source = "#include <nvtx3/nvtx3.hpp>\nvoid work() { NVTX3_FUNC_RANGE(); nvtx3::scoped_range inner{\"inner\"}; }\nint main() { work(), work(); }";
    std::fs::write(sandbox.path("app.cpp"), source).unwrap();
    let script = "c++ -I\"$0\"/12/nvidia/nvtx/include app.cpp -o app -ldl && cp -R \"$0\"/python/. .";
    assert!(
        Command::new("sh")
            .args(["-c", script])
            .arg(packages())
            .current_dir(sandbox.path(""))
            .status()
            .unwrap()
            .success()
    );
    let reports = sandbox.trace(&[], &["./app"]);
    assert_eq!(["work", "inner"].map(|name| reports.calls("nvtx_sum", name)), [2, 2]);
    let python = "import nvtx\nfor _ in range(5):\n  with nvtx.annotate('load', domain='data', category='disk'): nvtx.mark('hi')";
    let reports = sandbox.trace(&[], &["/usr/bin/python3", "-c", python]);
    assert_eq!(["data:load", "hi"].map(|name| reports.calls("nvtx_sum", name)), [5, 5]);
}

#[test]
fn payload_calls_give_ranges_and_the_rest_is_noted() {
    let sandbox = Sandbox::new();
    let reports = sandbox.trace(&[], &[&sandbox.build("host_only/payloads.c")]);
    let names = ["cam:frame", "cam:upload", "cam:(payload)"];
    assert_eq!(names.map(|name| reports.row("nvtx_sum", name)["timed_calls"].as_u64()), [Some(3); 3]);
    reports.notes_say("messages and values are not read");
    reports.notes_say("counters");
}

#[test]
fn a_program_gets_its_own_release_of_cupti_and_an_old_one_is_flushed_only_at_exit() {
    let sandbox = Sandbox::new();
    let program = sandbox.build("host_only/cuptis.c");
    let reports = sandbox.trace(&["--cupti", "toolkit/libcupti.so.13"], &[&program, "profile"]);
    assert_eq!(reports.stdout, "subscribed to 12\n");
    reports.notes_say("began to use CUPTI itself");
    assert_eq!(
        sandbox.jtrace(&["-q", "--cupti", "libcupti.so.10.2", &program]).success().stderr,
        "last flush\n"
    );
}
