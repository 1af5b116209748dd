//! stdio calls that are counted and not timed.

use crate::support::*;

#[test]
fn counts_and_bytes_stay_exact_across_streams_a_fork_and_a_kill() {
    let sandbox = Sandbox::new();
    let reports = sandbox.trace(&[], &[&sandbox.build("programs/deeds.c"), "buffers"]);
    let counts =
        [("putc", 60_783), ("fwrite", 60_783), ("fputs", 60_783), ("getc", 100_011), ("fread", 20_003)];
    for (name, calls) in counts {
        let row = reports.row("osrt_sum", name);
        assert!(row["calls"] == calls && number(&row["timed_calls"]) < 30_000.0, "{row}");
    }
    for name in ["first", "second", "third"] {
        let row = reports.row_where("file_sum", "name", name);
        assert_eq!(row["written_bytes"], sandbox.path(name).metadata().unwrap().len(), "{row}");
    }
    assert_eq!(reports.row_where("file_sum", "name", "first")["read_bytes"], 100_010);
    assert_eq!(reports.row_where("file_sum", "name", "second")["read_bytes"], 200_020);
    assert_eq!(reports.row_where("file_sum", "name", "forked")["written_bytes"], 7770);
    assert!(sandbox.jtrace(&["stats", "run.jtrace"]).stdout.contains("counted, not timed"));
}
