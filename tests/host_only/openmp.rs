//! Spinning and imbalance under each compiler's OpenMP library.

use crate::support::*;

#[test]
fn a_serial_part_and_an_unbalanced_loop_are_named_and_spinning_is_no_work() {
    for compiler in ["gcc", "clang"] {
        let sandbox = Sandbox::alone();
        // The imbalance is a third of the run, so it is still worth a finding when a busy machine slows the rest.
        let flags = "-DFRAMES=40 -DHEAVY_ROW_MS=5";
        let program = sandbox.build_with("host_only/teams.c", &[("CC", compiler), ("FLAGS", flags)]);
        let reports = sandbox.trace(&[], &["env", "OMP_WAIT_POLICY=active", &program]);
        let findings = &reports.json["findings"];
        let serial = reports.row_where("findings", "function", "histogram");
        let queued_ns: f64 =
            reports.rows("thread_sum").iter().map(|thread| number(&thread["queued_ns"])).sum();
        if queued_ns > number(&serial["total_ns"]) {
            not_tested("the serial part, since on a busy machine the worker is queued instead of spinning");
        } else {
            assert!(serial["advice"].as_str().unwrap().contains("serial part"), "{compiler}: {findings:#}");
        }
        assert!(
            reports.row_where("findings", "kind", "imbalance")["source"]
                .as_str()
                .unwrap()
                .contains("teams.c")
        );
        assert!(!findings.to_string().contains("(runtime)"), "{compiler}: {findings:#}");
    }
}
