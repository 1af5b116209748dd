//! Python frames of a process that is running already.

use super::*;
use crate::support::watching::{Running, allows, record_for};

#[test]
fn blocked_and_running_threads_have_their_frames_and_names() {
    let sandbox = Sandbox::alone();
    copy_script(&sandbox, "attached.py");
    let target = Running::start(&sandbox, &[&interpreter(), "attached.py"]);
    if !allows(&sandbox, &target, "waits") {
        return;
    }
    let (_, reports) = record_for(&sandbox, &[], &target.pid, "1.5");
    let stack_of = |thread| reports.row_where("unfinished", "thread", thread)["stack"].to_string();
    let line = |comment| line_marked(&sandbox, "attached.py", comment);
    let camera = stack_of("camera");
    assert!(camera.starts_with(&format!("[\"await_frame ({})", line("never got"))), "{camera}");
    assert!(stack_of("consumer").contains("consume (attached.py:"));
    assert!(reports.json["unfinished"].to_string().contains(&format!("<module> ({})", line("asleep"))));
    assert_eq!(reports.row_where("lock_sum", "lock", "a Python lock")["waiter"], "await_frame");
    let by_kernel_ns = number(&reports.row("thread_sum", "parser")["cpu_ns"]);
    assert_within(10.0, number(&reports.row("wall_sum", "parse_rows")["cpu_ns"]), by_kernel_ns, "parse_rows");
}
