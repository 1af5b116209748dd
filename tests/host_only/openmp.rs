//! Spinning and imbalance under each compiler's OpenMP library.

use crate::support::*;

#[test]
fn a_serial_part_and_an_unbalanced_loop_are_named_and_spinning_is_no_work() {
    for compiler in ["gcc", "clang"] {
        let sandbox = Sandbox::alone();
        // The imbalance is a third of the run, so it is still worth a finding when a busy machine slows the rest.
        let flags = "-DFRAMES=40 -DHEAVY_ROW_MS=5";
        let program = sandbox.build_with("host_only/teams.c", &[("CC", compiler), ("FLAGS", flags)]);
        let load = MachineLoad::now();
        let reports = sandbox.trace(&[], &["env", "OMP_WAIT_POLICY=active", &program]);
        let findings = &reports.json["findings"];
        let serial = reports.row_where("findings", "function", "histogram");
        assert!(!findings.to_string().contains("(runtime)"), "{compiler}: {findings:#}");
        if load.was_busy() {
            not_tested("spinning, since on a busy machine a worker is queued instead");
            continue;
        }
        assert!(serial["advice"].as_str().unwrap().contains("serial part"), "{compiler}: {findings:#}");
        let imbalance = reports.row_where("findings", "kind", "imbalance");
        assert!(imbalance["source"].as_str().unwrap().contains("teams.c"), "{compiler}: {findings:#}");
    }
}
