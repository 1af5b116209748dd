"""Tests on a real GPU. They need nvcc and PyTorch, and run programs as `nobody` when started by root."""

import collections
import glob
import json
import os
import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

HERE = Path(__file__).parent
MODES = ["cupti", "events"]
MB = 1 << 20
BUILDS = {
    "static": [],
    "shared": ["-cudart", "shared"],
    "per_thread": ["--default-stream", "per-thread"],
}


def setUpModule():
    os.chdir(unittest.enterModuleContext(tempfile.TemporaryDirectory(prefix="jtrace-gpu-")))
    os.chmod(".", 0o777)
    shutil.copy(os.environ["JTRACE"], "jtrace")
    for script in ["model.py", "loader.py"]:
        shutil.copy(HERE / script, ".")
    nvcc = ["nvcc", "-O2", "-g", "-arch=native", "-ldl", "-o"]
    builds = [subprocess.Popen([*nvcc, name, HERE / "workload.cu", *flags]) for name, flags in BUILDS.items()]
    builds.append(subprocess.Popen([*nvcc, "pipeline", HERE / "pipeline.cu"]))
    assert [build.wait() for build in builds] == [0] * len(builds)


def run(*command):
    user = {"user": 65534, "group": 65534, "extra_groups": []} if os.getuid() == 0 else {}
    variables = {
        **os.environ,
        "HOME": os.getcwd(),
        "USER": "nobody",
        "PYTHONPYCACHEPREFIX": f"{os.getcwd()}/pycache",
    }
    # Without compiled modules, each run would spend most of its time on imports.
    variables.pop("PYTHONDONTWRITEBYTECODE", None)
    return subprocess.run(
        command, input="", capture_output=True, text=True, timeout=120, env=variables, check=False, **user
    )


def stats(*options):
    return json.loads(run("./jtrace", "stats", "run.jtrace", "--format", "json", *options).stdout)


def calls(rows, key="short_name"):
    return {row[key]: row["calls"] for row in rows}


class Gpu(unittest.TestCase):
    def trace(self, mode, *command, options=()):
        """Returns the reports, having checked that the program behaves as it does untraced."""
        plain = run(*command)
        traced = run(
            "./jtrace", "-q", "--force", "-o", "run.jtrace", "--cuda", mode, *options, "--", *command
        )
        self.assertEqual(
            (traced.returncode, traced.stdout, traced.stderr), (plain.returncode, plain.stdout, plain.stderr)
        )
        return stats()

    def test_counts_bytes_and_times(self):
        for mode in MODES:
            for build in BUILDS:
                with self.subTest(mode=mode, build=build):
                    self.check_all(mode, self.trace(mode, f"./{build}", "all"))

    def check_all(self, mode, reports):
        kernels = {row["short_name"]: row for row in reports["cuda_gpu_kern_sum"]}
        graph = {"in_graph": 15} if mode == "cupti" else {"[CUDA graph]": 5}
        self.assertEqual(calls(kernels.values()), {"spin_200us": 50, "spin_2ms": 30, "add": 1, **graph})
        self.assertEqual(
            {row["name"]: (row["calls"], row["total_bytes"]) for row in reports["cuda_gpu_mem_size_sum"]},
            {
                "[CUDA memset]": (2, 6 * MB),
                "[CUDA memcpy Host-to-Device]": (3, 3 * MB),
                "[CUDA memcpy Device-to-Device]": (1, 4 * MB),
                "[CUDA memcpy Device-to-Host]": (2, 2 * MB + 51200),
            },
        )
        for name, ns in [("spin_200us", 200e3), ("spin_2ms", 2e6)]:
            print(f"{mode}: {name} read {kernels[name]['avg_ns'] / 1000:.1f} us", flush=True)
            self.assertAlmostEqual(kernels[name]["avg_ns"], ns, delta=ns * 0.02 + 4000 * (mode == "events"))
        self.assertEqual(kernels["spin_200us"]["caller"], "launch_short")
        self.assertEqual(
            (kernels["spin_2ms"]["caller"], kernels["spin_2ms"]["range"]),
            ("launch_long_on_streams", "streams"),
        )
        self.assertEqual(reports["nvtx_sum"][0]["gpu_ns"], kernels["spin_2ms"]["total_ns"])
        launch = "cudaLaunchKernel" if mode == "cupti" else "cuLaunchKernel"
        self.assertEqual(calls(reports["cuda_api_sum"], "name")[launch], 84)

        traces = stats("--report", "cuda_gpu_trace,cuda_api_trace")
        work, launches = (
            traces["cuda_gpu_trace"],
            {row["correlation"]: row for row in traces["cuda_api_trace"]},
        )
        self.assertEqual(len({row["stream"] for row in work if "spin_2ms" in row["name"]}), 3)
        self.assertEqual(
            [(row["grid"], row["block"]) for row in work if "add" in row["name"]], [("2 3 1", "4 1 1")]
        )
        delays = [row["start_ns"] - launches[row["correlation"]]["start_ns"] for row in work]
        self.assertTrue(-20e3 < min(delays) < 100e3, f"the clocks differ: {min(delays)}")

    def test_work_survives_a_reset_threads_and_a_crash(self):
        for mode in MODES:
            for deed, launches in [("reset", 60), ("threads", 450), ("crash", 50)]:
                with self.subTest(mode=mode, deed=deed):
                    reports = self.trace(mode, "./per_thread", deed)
                    self.assertEqual(calls(reports["cuda_gpu_kern_sum"]), {"spin_200us": launches})
                    self.assertEqual("ended abruptly" in str(reports["run_info"]), deed == "crash")

    def test_the_profiler_calls_bound_a_capture_range(self):
        for mode in MODES:
            with self.subTest(mode=mode):
                reports = self.trace(mode, "./static", "captured", options=["--capture-range", "cuda"])
                self.assertEqual(calls(reports["cuda_gpu_kern_sum"]), {"spin_200us": 7})

    def test_a_program_keeps_cupti_for_itself(self):
        patterns = ["/usr/local/cuda/**/libcupti.so.??", f"{sys.prefix}/**/libcupti.so.??"]
        library = next(path for pattern in patterns for path in glob.iglob(pattern, recursive=True))
        self.assertIn("use CUPTI itself", str(self.trace("auto", "./static", "cupti", library)["run_info"]))
        reports = self.trace("events", "./static", "cupti", library)
        self.assertEqual(calls(reports["cuda_gpu_kern_sum"]), {"spin_200us": 60})

    def test_a_wrong_cupti_falls_back_on_events(self):
        subprocess.run(["cc", "-shared", "-xc", "/dev/null", "-o", "libcupti.so.9"], check=True)
        reports = self.trace("auto", "./static", "short", options=["--cupti", "libcupti.so.9"])
        self.assertEqual(calls(reports["cuda_gpu_kern_sum"]), {"spin_200us": 50})
        self.assertIn("wrong version", str(reports["run_info"]))

    def test_nvprof_by_hand_and_doctor(self):
        self.assertRegex(
            run("./jtrace", "nvprof", "./static", "all").stderr, r"GPU activities: .* 30 .*spin_2ms"
        )
        library = run("./jtrace", "lib").stdout.strip()
        by_hand = run("env", f"LD_PRELOAD={library}", f"JTRACE_BIN={os.getcwd()}/jtrace", "./static", "all")
        self.assertIn("spin_2ms ran 30 times", by_hand.stderr)
        self.assertIn("libcupti", run("./jtrace", "doctor").stdout)

    def findings(self, mode, *command):
        traced = run("./jtrace", "-q", "--force", "-o", "run.jtrace", "--cuda", mode, "--", *command)
        self.assertEqual(traced.returncode, 0, traced.stderr)
        return stats()["findings"]

    def test_the_worst_problem_of_a_pipeline_is_first_and_fixing_it_saves_what_was_said(self):
        for problem, function in [("decode", "decode_frame"), ("kernel", "detect<1>(int)")]:
            scene = ["./pipeline", f"worse-{problem}"]
            before, after = (float(run(*scene, *fix).stdout) for fix in [[], [f"fix-{problem}"]])
            for mode in MODES:
                with self.subTest(mode=mode, problem=problem):
                    first = self.findings(mode, *scene)[0]
                    self.assertEqual(first["function"], function)
                    self.assertAlmostEqual(first["saves_ns"] / 1e9, before - after, delta=before / 10)

    def test_a_slow_transform_in_a_loader_is_first(self):
        run(sys.executable, "loader.py", "0", "fixed")
        for mode, workers in zip(MODES, ["0", "2"], strict=True):
            with self.subTest(mode=mode, workers=workers):
                first = self.findings(mode, sys.executable, "loader.py", workers)[0]
                self.assertEqual(first["function"], "equalise", first)

    def test_pytorch_agrees_with_its_own_profiler(self):
        truth = json.loads(run(sys.executable, "model.py", "listed", "20").stdout)
        counts = collections.Counter(name for name, _ in truth["kernels"])
        for mode in MODES:
            with self.subTest(mode=mode):
                options = [
                    "-q",
                    "--force",
                    "-o",
                    "run.jtrace",
                    "--cuda",
                    mode,
                    "--capture-range",
                    "nvtx:steps",
                ]
                traced = run("./jtrace", *options, "--", sys.executable, "model.py", "plain", "20")
                self.assertEqual(json.loads(traced.stdout)["loss"], truth["loss"])
                rows = stats()["cuda_gpu_kern_sum"]
                # The two demangle names differently.
                self.assertEqual(sorted(row["calls"] for row in rows), sorted(counts.values()))
                ratio = sum(row["total_ns"] for row in rows) / sum(ns for _, ns in truth["kernels"])
                print(
                    f"{mode}: {counts.total()} kernels, in {ratio:.3f} of torch.profiler's time", flush=True
                )
                self.assertAlmostEqual(ratio, 1, delta=0.05 if mode == "cupti" else 0.1)
