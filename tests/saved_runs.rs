//! `.jtrace` files: the same numbers as the live run, on any machine, in any later release.

use crate::support::*;

#[test]
fn a_saved_run_reads_as_it_did_live_without_the_program() {
    let sandbox = Sandbox::new();
    for format in ["table", "csv", "json"] {
        let program = sandbox.build("programs/pipeline.cpp");
        let options = ["--force", "-o", "run.jtrace", "--format", format, "--log-file", "live"];
        sandbox.jtrace(&[&options[..], &[&program, "truth.json", "100"]].concat()).success();
        std::fs::remove_file(sandbox.path(program)).unwrap();
        let saved = sandbox.jtrace(&["stats", "run.jtrace", "--format", format]).success().stdout;
        assert_eq!(saved, sandbox.read("live"));
    }
}

#[test]
fn several_files_are_merged() {
    let sandbox = Sandbox::new();
    sandbox.trace(&[], &[&sandbox.build("programs/deeds.c"), "loop", "5000"]);
    let reports = sandbox.reports(&["run.jtrace"]);
    assert_eq!(reports.calls("osrt_sum", "getppid"), 10_000);
    assert_eq!(reports.rows("run_info").len(), 2);
}

#[test]
fn a_cut_file_gives_its_whole_chunks_and_another_kind_of_file_is_refused() {
    let sandbox = Sandbox::new();
    sandbox.trace(&[], &[&sandbox.build("programs/deeds.c"), "loop", "200000"]);
    let bytes = std::fs::read(sandbox.path("run.jtrace")).unwrap();
    sandbox.write("run.jtrace", &bytes[..bytes.len() / 2]);
    sandbox.jtrace(&["stats", "run.jtrace"]).success().says("it was cut");
    let export = sandbox.jtrace(&["export", "run.jtrace", "--format", "folded", "-o", "-"]).success();
    assert!(!export.stderr.contains("--delay"), "{}", export.stderr);
    assert!((1..200_000).contains(&sandbox.reports(&[]).calls("osrt_sum", "getppid")));
    assert_eq!(
        sandbox.jtrace(&["stats", "deeds"]).says("not a jtrace file").status.code(),
        Some(JTRACE_FAILED)
    );
}

#[test]
fn a_file_is_written_as_the_run_goes() {
    let sandbox = Sandbox::new();
    let child = sandbox.start_jtrace(&["-o", "run.jtrace", &sandbox.build("programs/deeds.c"), "hang"]);
    sandbox.wait_for_file("ready");
    wait_until("the first chunk", || sandbox.reports(&[]).calls("osrt_sum", "close") == 1);
    send(-(child.id() as i32), libc::SIGKILL);
    Outcome::of(child);
}

/// Each sample stands beside the JSON that its release printed. Later releases may add reports, and
/// columns at the end, and no more.
#[test]
fn files_of_every_format_version_and_processor_still_read_the_same() {
    let sandbox = Sandbox::new();
    let files = std::fs::read_dir(sources().join("samples")).unwrap().map(|entry| entry.unwrap().path());
    let samples: Vec<_> =
        files.filter(|path| path.extension().is_some_and(|extension| extension == "jtrace")).collect();
    assert!(!samples.is_empty());
    for sample in samples {
        std::fs::copy(&sample, sandbox.path("run.jtrace")).unwrap();
        let then = Reports::parse(&std::fs::read_to_string(sample.with_extension("json")).unwrap());
        let now = sandbox.reports(&[]);
        for report in then.json.as_object().unwrap().keys().filter(|key| *key != "schema_version") {
            assert_eq!(now.rows(report).len(), then.rows(report).len(), "{sample:?} {report}");
            for (now, then) in now.rows(report).iter().zip(then.rows(report)) {
                let [now, then] = [now, then].map(|row| Vec::from_iter(row.as_object().unwrap()));
                assert_eq!(now[..then.len()], then, "{sample:?} {report}");
            }
        }
    }
}
