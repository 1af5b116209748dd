//! Planted problems, each of which the top finding must name with its line.

use super::*;

/// Asserts that it names the function, and the line with this comment. Returns its text.
#[track_caller]
fn top_finding(sandbox: &Sandbox, reports: &Reports, function: &str, comment: &str) -> String {
    let top = &reports.rows("findings")[0];
    let is_right = top["function"] == function
        && text(top, "source").ends_with(&line_marked(sandbox, "planted.py", comment));
    assert!(is_right && top["saves_ns"].as_u64() > Some(0), "{:#}", reports.json["findings"]);
    text(top, "text").into()
}

fn has_gil(sandbox: &Sandbox) -> bool {
    let has_gil = ask(sandbox, "not sysconfig.get_config_var('Py_GIL_DISABLED')") == "True";
    if !has_gil {
        not_tested("the GIL, which this build lacks");
    }
    has_gil
}

#[test]
fn the_standard_librarys_time_is_charged_to_the_users_line() {
    let sandbox = Sandbox::alone();
    let reports = trace(&sandbox, &[], &["planted.py", "library"]);
    assert!(top_finding(&sandbox, &reports, "encode", "library").contains("of that in json"));
    assert_has_path(&sandbox, "encode > dumps > ");
}

#[test]
fn threads_that_take_turns_at_the_gil_are_one_finding_with_the_whole_saving() {
    let sandbox = Sandbox::alone();
    let reports = trace(&sandbox, &[], &["planted.py", "gil_bound"]);
    let text = top_finding(&sandbox, &reports, "checksum", "checksum");
    for name in ["worker-0", "worker-1", "worker-2"] {
        reports.row("thread_sum", name);
    }
    if has_gil(&sandbox) {
        assert!(text.contains("held the GIL"), "{text}");
        assert!(number(&reports.rows("findings")[0]["saves_ns"]) > 0.6e9, "{}", reports.json["findings"]);
        let lock = &reports.rows("lock_sum")[0];
        assert_eq!([&lock["lock"], &lock["waiter"], &lock["holder"]], ["GIL", "checksum", "checksum"]);
        assert_eq!(reports.row_where("wake_sum", "object", "GIL")["reason"], "lock");
    }
}

#[test]
fn the_gils_holder_is_the_function_that_ran_and_not_the_one_that_let_go() {
    let sandbox = Sandbox::alone();
    let reports = trace(&sandbox, &[], &["planted.py", "gil"]);
    reports.row("thread_sum", "grabber-ü-with-a-long-name");
    if has_gil(&sandbox) {
        top_finding(&sandbox, &reports, "power", "power");
        let lock = &reports.rows("lock_sum")[0];
        assert_eq!([&lock["lock"], &lock["holder"]], ["GIL", "power"], "{lock}");
        assert!(
            text(lock, "waiter_source").ends_with(&line_marked(&sandbox, "planted.py", "camera")),
            "{lock}"
        );
    }
}

#[test]
fn a_flood_of_the_gils_signals_is_counted_exactly_and_hides_no_holder() {
    let sandbox = Sandbox::alone();
    if !has_gil(&sandbox) {
        return;
    }
    let signals_in = |turns| {
        let reports = trace(&sandbox, &[], &["planted.py", "flood", turns]);
        let row = reports.row("osrt_sum", "pthread_cond_signal");
        (number(&row["calls"]), number(&row["timed_calls"]))
    };
    let (at_start, _) = signals_in("0");
    let (all, timed) = signals_in("200000");
    assert_eq!(all - at_start, 400_000.0);
    assert!(timed < all / 2.0, "{timed} of {all} were timed");

    let reports = trace(&sandbox, &[], &["planted.py", "gil_after_floods", "2000"]);
    let lock = &reports.rows("lock_sum")[0];
    assert_eq!([&lock["lock"], &lock["holder"]], ["GIL", "power"], "{lock}");
}

#[test]
fn an_extension_that_blocks_with_the_gil_is_told_to_release_it() {
    let sandbox = Sandbox::alone();
    sandbox.build("host_only/python/extension.c");
    if has_gil(&sandbox) {
        let reports = trace(&sandbox, &[], &["planted.py", "sensor_with_gil"]);
        let top = &reports.rows("findings")[0];
        assert_eq!(
            [&top["function"], &top["advice"]],
            ["read_sensor", "Release the GIL before calling usleep."],
            "{top}"
        );
        // A wait is many timed waits of 5 ms.
        assert!(number(&reports.rows("lock_sum")[0]["max_ns"]) > 25e6, "{}", reports.json["lock_sum"]);
    }
}

#[test]
fn a_pools_children_have_python_frames_whether_forked_or_spawned() {
    let sandbox = Sandbox::alone();
    for method in ["fork", "spawn"] {
        let reports = trace(&sandbox, &[], &["planted.py", "pool", method]);
        top_finding(&sandbox, &reports, "checksum", "checksum");
        // Each of the two workers computes for 0.9 s.
        let finding = &reports.rows("findings")[0];
        assert!(number(&finding["saves_ns"]) > 0.7e9, "{method}: {finding}");
    }
}

#[test]
fn a_call_that_blocks_the_event_loop_is_said_to() {
    let sandbox = Sandbox::alone();
    let reports = trace(&sandbox, &[], &["planted.py", "event_loop"]);
    assert!(top_finding(&sandbox, &reports, "fetch_config", "blocking").contains("no other asyncio task"));
}

#[test]
fn a_wait_for_a_lock_has_its_holder_and_a_wait_on_a_queue_is_idle() {
    let sandbox = Sandbox::alone();
    let reports = trace(&sandbox, &[], &["planted.py", "locks"]);
    let long_waits =
        Vec::from_iter(reports.rows("lock_sum").iter().filter(|row| number(&row["total_ns"]) > 100e6));
    let [wait] = long_waits[..] else { panic!("{long_waits:#?}") };
    assert!(wait["lock"] == "a Python lock" && text(wait, "holder").ends_with("save"), "{wait}");
    assert!(text(wait, "waiter_source").ends_with(&line_marked(&sandbox, "planted.py", "record")), "{wait}");
    assert!(number(&reports.row_where("wall_sum", "name", "consume")["idle_ns"]) > 100e6);
    assert!(text(reports.row_where("wake_sum", "waiter", "consume"), "waker").ends_with("save"));
}

#[test]
fn an_imports_time_is_no_time_of_the_function_that_has_it() {
    let sandbox = Sandbox::alone();
    let reports = trace(&sandbox, &[], &["planted.py", "imports"]);
    assert!(top_finding(&sandbox, &reports, "(imports)", "import").contains(": heavy 1.0"));
    assert!(number(&reports.row("import_sum", "heavy")["total_ns"]) >= 0.99e9);
    assert!(number(&reports.row("wall_sum", "imports")["self_ns"]) < 0.5e9);
}

#[test]
fn a_joined_thread_limits_a_saving_even_if_it_had_ended_but_not_if_it_was_told_to_stop() {
    let sandbox = Sandbox::alone();
    for (scene, function, saves_ns) in
        [("two_branches", "wait_for_disk", 0.3e9..0.6e9), ("stopped_helper", "checksum", 0.8e9..f64::MAX)]
    {
        let reports = trace(&sandbox, &[], &["planted.py", scene]);
        let row = reports.row("critical_path", function);
        assert!(saves_ns.contains(&number(&row["saves_ns"])), "{scene}: {row}");
    }
}
