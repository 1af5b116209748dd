//! Usage: made_up_run FILE RANK KERNEL_NS LATE_NS [NAME...]
//!
//! Writes a run with GPU work and NVTX ranges, which no machine without a GPU could record. Each of its 100
//! steps of a millisecond launches a kernel and a copy. Each NAME takes a turn as the name of everything. The run starts
//! LATE_NS after a fixed date.

use jtrace_trace::*;

const STEPS: u32 = 100;
const STEP_NS: u64 = 1_000_000;
const RUN_NS: u64 = STEPS as u64 * STEP_NS;
const FIXED_DATE_NS: u64 = 1_700_000_000_000_000_000;
const PID: u32 = 500;

// The names are numbered from 1, and that number is the id of a name's function, text and stack. These ids lie above.
const LAUNCH_FUNCTION: u32 = 1000;
const SENDFILE_FUNCTION: u32 = 1001;
const COPY_TEXT: u32 = 1000;
/// Added to a name's number, it gives the id of the text that has the kernel's parameters too.
const FULL_NAME_TEXTS: u32 = 100;

fn main() -> anyhow::Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [file, rank, kernel_ns, late_ns, names @ ..] = &arguments[..] else {
        anyhow::bail!("usage: made_up_run FILE RANK KERNEL_NS LATE_NS [NAME...]");
    };
    let names = if names.is_empty() { &["blur".to_string()] } else { names };

    let mut events = beginning(rank.parse()?, late_ns.parse()?, names);
    events.extend(definitions(names));
    for index in 0..STEPS {
        let name = index % names.len() as u32 + 1;
        events.extend(step(index, name, kernel_ns.parse()?));
    }
    events.extend(ending(&names[0]));

    let mut writer = Writer::new(std::fs::File::create(file)?)?;
    for event in &events {
        writer.accept(event);
    }
    writer.finish()?;
    Ok(())
}

/// One process with two threads.
fn beginning(rank: u32, late_ns: u64, names: &[String]) -> Vec<Event> {
    let run = Run {
        command: names.to_vec(),
        host: names[rank as usize % names.len()].clone(),
        rank: Some(rank),
        started_unix_ns: FIXED_DATE_NS + late_ns,
        sampler: "timer".into(),
        ..Default::default()
    };
    vec![
        run.into(),
        Process { id: 1, pid: PID, command: names.to_vec(), ..Default::default() }.into(),
        Thread { id: 1, process: 1, tid: PID, start: 0 }.into(),
        Thread { id: 2, process: 1, tid: PID + 1, start: 0 }.into(),
    ]
}

/// The stack of each name is called by that of the name before it.
fn definitions(names: &[String]) -> Vec<Event> {
    let launch = Function {
        id: LAUNCH_FUNCTION,
        name: "cudaLaunchKernel".into(),
        domain: Domain::CudaRuntime as i32,
        ..Default::default()
    };
    let mut events = vec![launch.into(), Text::new(COPY_TEXT, "[CUDA memcpy Host-to-Device]").into()];
    for (name, id) in names.iter().zip(1..) {
        let frames = vec![Frame { function: name.clone(), file: name.clone(), line: id, ..Frame::default() }];
        events.extend([
            Function { id, name: name.clone(), ..Default::default() }.into(),
            Text::new(id, name).into(),
            Text::new(FULL_NAME_TEXTS + id, format!("{name}(float*)")).into(),
            Location { id, module: "app".into(), address: id.into(), frames, ..Location::default() }.into(),
            Stack { id, caller: id - 1, location: id, cut: false }.into(),
        ]);
    }
    events
}

/// `name` is a name's number.
fn step(index: u32, name: u32, kernel_ns: u64) -> Vec<Event> {
    let start = u64::from(index) * STEP_NS;
    let correlation = index + 1;
    let sample =
        Sample { thread: 1, time: start + 900_000, stack: name, cpu_ns: 800_000, ..Default::default() };
    let call = Call { function: name, start, duration: 1000, caller: name, file: name, ..Default::default() };
    let launch = Call {
        function: LAUNCH_FUNCTION,
        start: start + 2000,
        duration: 5000,
        subject: correlation.into(),
        file: 0,
        ..call
    };
    let work = GpuWork {
        process: 1,
        thread: 1,
        launched_at: launch.start,
        caller: name,
        correlation,
        ..Default::default()
    };
    let kernel = GpuWork {
        name,
        full_name: FULL_NAME_TEXTS + name,
        start: start + 9000,
        duration: kernel_ns,
        stream: 7,
        grid: vec![8, 1, 1],
        block: vec![128, 1, 1],
        ..work.clone()
    };
    let copy = GpuWork {
        kind: GpuKind::Copy as i32,
        name: COPY_TEXT,
        start: start + 9500,
        duration: 30_000,
        stream: 8,
        bytes: 4096,
        copy_kind: 1,
        correlation: STEPS + correlation,
        ..work
    };
    let wait = LockWait {
        lock: name,
        thread: 2,
        waiter: name,
        holder_thread: 1,
        holder: name,
        time: start + 50_000,
        waits: 1,
        total_ns: 40_000,
        max_ns: 40_000,
        ..Default::default()
    };
    let range = Range { thread: 1, start, duration: 900_000, name, ..Default::default() };
    let mark = Range { style: Style::Mark as i32, duration: 0, ..range.clone() };
    let range_across_threads = Range {
        style: Style::StartEnd as i32,
        domain: name,
        thread: 2,
        end_thread: 1,
        // Every other one overlaps the next without holding it.
        duration: if index.is_multiple_of(2) { 1_500_000 } else { 900_000 },
        ..range.clone()
    };
    vec![
        sample.into(),
        Event::Calls(Calls { thread: 1, calls: vec![call, launch] }),
        kernel.into(),
        copy.into(),
        wait.into(),
        range_across_threads.into(),
        mark.into(),
        range.into(),
    ]
}

/// A copy between files, and the ends of the threads and of the run.
fn ending(thread_name: &str) -> Vec<Event> {
    let sendfile = Function {
        id: SENDFILE_FUNCTION,
        name: "sendfile".into(),
        transfer: Transfer::Reads as i32,
        ..Default::default()
    };
    let copied =
        CopySource { thread: 1, time: RUN_NS, function: SENDFILE_FUNCTION, caller: 1, file: 1, bytes: 4096 };
    let thread_end = |thread| ThreadEnd {
        thread,
        time: RUN_NS,
        name: thread_name.into(),
        account: Some(Account { queued_ns: 5 * STEP_NS, faults: 3, ..Default::default() }),
        start_function: thread - 1,
        ..ThreadEnd::default()
    };
    let run_end =
        RunEnd { duration_ns: RUN_NS, recorded_ns: RUN_NS, exit_code: Some(0), ..Default::default() };
    vec![sendfile.into(), copied.into(), thread_end(1).into(), thread_end(2).into(), run_end.into()]
}
