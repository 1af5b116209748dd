//! A call that copies inside the kernel is about two files, and is still one call.

mod made_up;

use jtrace_trace::*;
use made_up::*;
use serde_json::json;

#[test]
fn a_copy_counts_for_both_files_and_once_in_its_finding() {
    let mut run = MadeUp::new("perf");
    let caller = run.stack(0, "back_up");
    let source = run.text("/old");
    let file = run.text("/new");
    for (id, transfer) in [(10, Transfer::Writes), (11, Transfer::Reads)] {
        run.add(Function { id, name: "sendfile".into(), transfer: transfer.into(), ..Function::default() });
    }
    run.compute(0..100, Sample { function: 10, wait: Wait::Io.into(), ..at(caller) });
    let call = Call { function: 10, caller, file, duration: 100 * MS, result: 4096, ..Call::default() };
    run.add(Event::Calls(Calls { thread: 1, calls: vec![call] }));
    run.add(CopySource { thread: 1, time: 0, function: 11, caller, file: source, bytes: 4096 });
    let whole = summary(&run.end(100 * MS, 100 * MS, None));
    for reports in [reports(&whole), reports(&summary(&replayed(&whole)))] {
        assert_eq!(row(&reports["file_sum"], "name", "/old")["read_bytes"], 4096);
        assert_eq!(row(&reports["file_sum"], "name", "/new")["written_bytes"], 4096);
        assert_eq!(column(&reports["osrt_sum"], "calls"), json!([1]));
        assert_says(&reports["findings"][0]["text"].to_string(), "sendfile on new: 4,096 bytes in 1 call");
    }
}
