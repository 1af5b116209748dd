//! Our declarations against CUPTI's headers, and NVTX from C++ and Python.

use crate::support::*;
use jtrace_protocol::cuda::activity::{self, callback, copy, kernel};
use jtrace_protocol::cuda::{DRIVER_BASE, RUNTIME_BASE, WRAPPED_BASE};
use std::process::Command;

/// Runs a script that must succeed, and returns its output. `$0` is this folder of NVIDIA's packages. They are in the
/// checkout, which `nobody` may not reach, so the script runs as the test's own user.
fn run_with_packages(sandbox: &Sandbox, folder: &str, script: &str) -> String {
    let packages = sources().join("../target/nvidia").join(folder);
    let mut command = Command::new("sh");
    let output = command.args(["-c", script]).arg(packages).current_dir(sandbox.path("")).output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).into()
}

/// A type in CUPTI's headers that has had several versions, such as `CUpti_ActivityKernel4`.
struct Record {
    stem: &'static str,
    /// CUDA 10.2's.
    oldest_version: u32,
    bytes_read: usize,
    /// Each field's name and offset.
    fields: Vec<(&'static str, usize)>,
}

fn records() -> [Record; 4] {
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
    [
        Record {
            stem: "Kernel",
            oldest_version: 4,
            bytes_read: activity::BYTES_READ,
            fields: [&times[..], &place(kernel::DEVICE), &kernel_fields, &sizes].concat(),
        },
        Record {
            stem: "Memcpy",
            oldest_version: 3,
            bytes_read: copy::BYTES_READ,
            fields: [&moved[..], &kinds, &correlation(copy::CORRELATION)].concat(),
        },
        Record {
            stem: "Memset",
            oldest_version: 2,
            bytes_read: copy::BYTES_READ,
            fields: [&moved[..], &correlation(copy::CORRELATION)].concat(),
        },
        Record {
            stem: "MemcpyPtoP",
            oldest_version: 2,
            bytes_read: copy::BYTES_READ,
            fields: [&moved[..], &kinds, &correlation(copy::PEER_CORRELATION)].concat(),
        },
    ]
}

fn is_declared(name: &str, headers: &str) -> bool {
    headers.contains(&format!("{name};"))
}

/// A claim is a C expression that must be true.
fn claims_on_records(headers: &str) -> Vec<String> {
    let mut claims = Vec::new();
    for Record { stem, oldest_version, bytes_read, fields } in records() {
        let mut names =
            Vec::from_iter((oldest_version..40).map(|version| format!("CUpti_Activity{stem}{version}")));
        if stem != "Kernel" {
            names.push(format!("CUpti_Activity{stem}"));
        }
        names.retain(|name| is_declared(name, headers));
        assert!(names.len() > 1, "{stem}");
        for name in names {
            claims.push(format!("sizeof({name}) >= {bytes_read}"));
            for (field, offset) in &fields {
                claims.push(format!("offsetof({name}, {field}) == {offset}"));
            }
        }
    }
    claims
}

fn claims_on_callbacks() -> Vec<String> {
    let mut claims = Vec::new();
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
    // Each is a call, one of its arguments, and the index of the word that holds it.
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
    claims
}

fn claims_on_constants() -> Vec<String> {
    let mut claims = Vec::new();
    let kinds = [
        ("MEMCPY", activity::COPY),
        ("MEMSET", activity::MEMSET),
        ("CONCURRENT_KERNEL", activity::KERNEL),
        ("MEMCPY2", activity::PEER_COPY),
    ];
    claims.extend(kinds.map(|(name, kind)| format!("CUPTI_ACTIVITY_KIND_{name} == {kind}")));
    claims.push(format!("CUPTI_RUNTIME_TRACE_CBID_SIZE <= {}", DRIVER_BASE - RUNTIME_BASE));
    claims.push(format!("CUPTI_DRIVER_TRACE_CBID_SIZE <= {}", WRAPPED_BASE - DRIVER_BASE));
    let values = [
        ("CUPTI_CB_DOMAIN_DRIVER_API", 1),
        ("CUPTI_CB_DOMAIN_RUNTIME_API", 2),
        ("CUPTI_API_ENTER", 0),
        ("CUPTI_ERROR_INSUFFICIENT_PRIVILEGES", 35),
        ("CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED", 39),
    ];
    claims.extend(values.map(|(name, value)| format!("{name} == {value}")));
    claims
}

fn claims_on_launches_and_copies(headers: &str) -> Vec<String> {
    // Each is a type, one of its fields, and the index of the word that starts with it.
    let words = [
        ("CUlaunchConfig", "sharedMemBytes", 3),
        ("CUlaunchConfig", "hStream", 4),
        ("CUDA_MEMCPY2D", "dstMemoryType", 9),
        ("CUDA_MEMCPY2D", "WidthInBytes", 14),
        ("CUDA_MEMCPY3D", "dstMemoryType", 15),
        ("CUDA_MEMCPY3D", "WidthInBytes", 22),
        ("CUDA_MEMCPY3D_PEER", "dstMemoryType", 15),
        ("CUDA_MEMCPY3D_PEER", "WidthInBytes", 22),
    ];
    // Only newer releases have these.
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
    let known = of_batches.into_iter().filter(|(name, ..)| is_declared(name, headers));
    let words = words.into_iter().chain(known);
    words.map(|(name, field, at)| format!("offsetof({name}, {field}) == 8 * {at}")).collect()
}

#[test]
fn our_declarations_match_the_headers_of_cuda_11_12_and_13() {
    let sandbox = Sandbox::new();
    for release in ["11", "12", "13"] {
        let compile = |arguments: &str| {
            let script = format!("cc $(printf -- '-I%s ' \"$0\"/nvidia/*/include) {arguments}");
            run_with_packages(&sandbox, release, &script)
        };
        let includes = "#include <stddef.h>\n#include <cupti.h>\n";
        sandbox.write("check.c", includes);
        let headers = compile("-E check.c");
        let claims = [
            claims_on_records(&headers),
            claims_on_callbacks(),
            claims_on_constants(),
            claims_on_launches_and_copies(&headers),
        ]
        .concat();
        let checks: String = claims.iter().map(|claim| format!("_Static_assert({claim}, \"\");\n")).collect();
        sandbox.write("check.c", format!("{includes}{checks}"));
        compile("-fsyntax-only check.c");
    }
}

#[test]
fn the_cpp_header_and_the_python_package_give_ranges() {
    let sandbox = Sandbox::new();
    let source = "#include <nvtx3/nvtx3.hpp>\nvoid work() { NVTX3_FUNC_RANGE(); nvtx3::scoped_range inner{\"inner\"}; }\nint main() { work(), work(); }";
    sandbox.write("app.cpp", source);
    let script = "c++ -I\"$0\"/12/nvidia/nvtx/include app.cpp -o app -ldl && cp -R \"$0\"/python/. .";
    run_with_packages(&sandbox, ".", script);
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
    let with_old_release = sandbox.jtrace(&["-q", "--cupti", "libcupti.so.10.2", &program]).success();
    assert_eq!(with_old_release.stderr, "last flush\n");
}
