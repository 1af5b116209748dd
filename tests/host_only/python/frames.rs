//! Names, files and lines, and where Python frames stand among native ones.

use super::*;
use std::io::BufRead;

#[test]
fn names_files_and_lines_are_those_that_python_itself_gives() {
    let sandbox = Sandbox::new();
    copy_script(&sandbox, "constructs.py");
    let reports = trace(&sandbox, &[], &["witness.py"]);
    let truth = parse_stacks(serde_json::from_str(&reports.stdout).unwrap());
    let run = SavedRun::read(&sandbox);
    let batches = run.events.iter().filter_map(|event| match event {
        Event::Calls(batch) => Some(&batch.calls),
        _ => None,
    });
    let mut sleeps =
        Vec::from_iter(batches.flatten().filter(|call| run.names.function_name(call.function) == "usleep"));
    sleeps.sort_by_key(|call| call.start);
    assert!(sleeps.len() == truth.len() && truth.len() > 1000, "{} of {}", sleeps.len(), truth.len());
    let pairs = sleeps.iter().map(|call| run.python_frames(call.caller)).zip(truth);
    let wrong = Vec::from_iter(pairs.filter(|(found, truth)| found != truth));
    // A call whose stack found no room has an earlier one's, and the report says how many were lost.
    let lost = run.names.end.unwrap().lost_stacks as usize;
    assert!(wrong.len() <= lost, "{} are wrong, such as {:#?}", wrong.len(), wrong[0]);
}

#[test]
fn an_extensions_frames_stay_between_python_ones_and_the_interpreters_are_hidden() {
    let sandbox = Sandbox::with_program("host_only/python/extension.c");
    let reports = trace(&sandbox, &[], &["planted.py", "callback"]);
    let paths_by_default = paths(&sandbox, &[]);
    let path = paths_by_default.iter().find(|path| path.ends_with("read_sensor")).unwrap();
    let places = ["<module> > callback", "filter_image > filter_row", "on_row", "read_sensor"]
        .map(|part| path.find(part));
    assert!(places[0] == Some(0) && places.is_sorted(), "{path}");
    assert!(!path.contains("Py_") && !path.contains("PyEval"), "{path}");
    let all_frames = paths(&sandbox, &["--all-frames"]);
    assert!(all_frames.iter().any(|path| path.contains("PyEval_EvalCode") && path.contains("on_row")));
    assert!(number(&reports.row("wall_sum", "read_sensor")["self_ns"]) >= 19e6);
}

#[test]
fn a_call_that_hangs_has_its_own_python_frames() {
    let sandbox = Sandbox::new();
    copy_script(&sandbox, "planted.py");
    let arguments = ["-o", "run.jtrace", "--", &interpreter(), "planted.py", "hang"];
    let mut child = sandbox.start_jtrace(&arguments);
    let mut pid = String::new();
    std::io::BufReader::new(child.stdout.take().unwrap()).read_line(&mut pid).unwrap();
    let line = line_marked(&sandbox, "planted.py", "hang");
    let stack = format!("in read, from await_reply ({line}) < hang");
    wait_until("the call in the file", || {
        on_one_line(&sandbox.jtrace(&["stats", "run.jtrace"]).stdout).contains(&stack)
    });
    send(pid.trim().parse().unwrap(), libc::SIGKILL);
    Outcome::of(child).says(&stack);
}

#[test]
fn each_file_has_its_own_caller_though_all_writes_share_a_site() {
    let sandbox = Sandbox::new();
    let reports = trace(&sandbox, &[], &["planted.py", "files"]);
    for (file, caller) in [("/log.txt", "write_log"), ("/data.bin", "write_data")] {
        assert_eq!(reports.row_where("file_sum", "name", file)["caller"], caller);
    }
}

#[test]
fn each_launch_of_one_kernel_has_its_own_python_caller() {
    let sandbox = Sandbox::with_program("programs/mock_cuda.c");
    trace(&sandbox, &[], &["planted.py", "launches"]);
    let run = SavedRun::read(&sandbox);
    let stacks = run.events.iter().filter_map(|event| match event {
        Event::GpuWork(work) => Some(work.caller),
        _ => None,
    });
    let callers = Vec::from_iter(stacks.map(|stack| run.python_frames(stack).remove(0).function));
    let count = |name| callers.iter().filter(|caller| caller.ends_with(name)).count();
    assert_eq!([count("preview"), count("render")], [3000, 6000]);
}

#[test]
fn python_frames_can_be_turned_off_and_perf_samples_are_said_to_lack_them() {
    let sandbox = Sandbox::new();
    let reports = trace(&sandbox, &["--python", "off"], &["planted.py", "locks"]);
    assert!(reports.rows("wall_sum").iter().all(|row| row["module"] != "planted.py"));
    assert!(paths(&sandbox, &[]).iter().any(|path| path.contains("PyEval_EvalCode")));
    if samplers(&sandbox).contains(&"perf") {
        trace(&sandbox, &["--sample", "perf"], &["planted.py", "locks"])
            .notes_say("CPU samples have no Python frames");
        assert_has_path(&sandbox, "save");
    }
}
