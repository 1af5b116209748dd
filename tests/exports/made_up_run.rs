//! Usage: made_up_run FILE RANK KERNEL_NS LATE_NS [NAME...]
//!
//! Writes a run with GPU work and NVTX ranges, which no machine without a GPU could record. Each of its 100
//! steps of a millisecond launches a kernel and a copy. Each NAME takes a turn as the name of everything. The run starts
//! LATE_NS after a fixed date.

use jtrace_trace::*;

const STEPS: u32 = 100;
const STEP_NS: u64 = 1_000_000;

fn main() -> anyhow::Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let (rank, kernel_ns) = (arguments[1].parse()?, arguments[2].parse()?);
    let late_ns: u64 = arguments[3].parse()?;
    let names = if arguments.len() > 4 { &arguments[4..] } else { &["blur".to_string()][..] };
    let mut writer = Writer::new(std::fs::File::create(&arguments[0])?)?;
    let mut emit = |event: Event| writer.accept(&event);

    let (command, host) = (names.to_vec(), names[rank as usize % names.len()].clone());
    let (started_unix_ns, sampler) = (1_700_000_000_000_000_000 + late_ns, "timer".into());
    emit(
        Run {
            command: command.clone(),
            host,
            rank: Some(rank),
            started_unix_ns,
            sampler,
            ..Default::default()
        }
        .into(),
    );
    emit(Process { id: 1, pid: 500, command, ..Default::default() }.into());
    (1..=2).for_each(|id| emit(Thread { id, process: 1, tid: 499 + id, start: 0 }.into()));
    let (launch, copy) = (1000, 1000);
    emit(
        Function {
            id: launch,
            name: "cudaLaunchKernel".into(),
            domain: Domain::CudaRuntime as i32,
            ..Default::default()
        }
        .into(),
    );
    emit(Text::new(copy, "[CUDA memcpy Host-to-Device]").into());
    for (name, id) in names.iter().zip(1..) {
        let frames = vec![Frame { function: name.clone(), file: name.clone(), line: id, ..Frame::default() }];
        emit(Function { id, name: name.clone(), ..Default::default() }.into());
        emit(Text::new(id, name).into());
        emit(Text::new(100 + id, format!("{name}(float*)")).into());
        emit(Location { id, module: "app".into(), address: id.into(), frames, ..Location::default() }.into());
        emit(Stack { id, caller: id - 1, location: id, cut: false }.into());
    }
    (0..STEPS)
        .flat_map(|index| step(index, index % names.len() as u32 + 1, kernel_ns, launch, copy))
        .for_each(&mut emit);

    let time = u64::from(STEPS) * STEP_NS;
    let function = Function {
        id: 1001,
        name: "sendfile".into(),
        transfer: Transfer::Reads as i32,
        ..Default::default()
    };
    let copied = CopySource { thread: 1, time, function: function.id, caller: 1, file: 1, bytes: 4096 };
    emit(function.into());
    emit(copied.into());
    let account = Some(Account { queued_ns: 5 * STEP_NS, faults: 3, ..Default::default() });
    for thread in 1..=2 {
        emit(
            ThreadEnd {
                thread,
                time,
                name: names[0].clone(),
                account,
                start_function: thread - 1,
                ..ThreadEnd::default()
            }
            .into(),
        );
    }
    emit(RunEnd { duration_ns: time, recorded_ns: time, exit_code: Some(0), ..Default::default() }.into());
    Ok(writer.finish().map(drop)?)
}

/// `name` is the id of a text, a function and a stack.
fn step(index: u32, name: u32, kernel_ns: u64, launch: u32, copy: u32) -> Vec<Event> {
    let (start, correlation) = (u64::from(index) * STEP_NS, index + 1);
    let call = Call { function: name, start, duration: 1000, caller: name, file: name, ..Default::default() };
    let launching = Call {
        function: launch,
        start: start + 2000,
        duration: 5000,
        subject: correlation.into(),
        file: 0,
        ..call
    };
    let work = GpuWork {
        process: 1,
        thread: 1,
        launched_at: launching.start,
        caller: name,
        correlation,
        ..Default::default()
    };
    let (grid, block) = (vec![8, 1, 1], vec![128, 1, 1]);
    let kernel = GpuWork {
        name,
        full_name: 100 + name,
        start: start + 9000,
        duration: kernel_ns,
        stream: 7,
        grid,
        block,
        ..work.clone()
    };
    let kind = GpuKind::Copy as i32;
    let copying = GpuWork {
        kind,
        name: copy,
        start: start + 9500,
        duration: 30_000,
        stream: 8,
        bytes: 4096,
        copy_kind: 1,
        correlation: STEPS + correlation,
        ..work
    };
    let range = Range { thread: 1, start, duration: 900_000, name, ..Default::default() };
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
    vec![
        Sample { thread: 1, time: start + 900_000, stack: name, cpu_ns: 800_000, ..Default::default() }
            .into(),
        Event::Calls(Calls { thread: 1, calls: vec![call, launching] }),
        kernel.into(),
        copying.into(),
        wait.into(),
        Range {
            style: Style::StartEnd as i32,
            domain: name,
            thread: 2,
            end_thread: 1,
            // Every other one overlaps the next without holding it.
            duration: if index.is_multiple_of(2) { 1_500_000 } else { 900_000 },
            ..range.clone()
        }
        .into(),
        Range { style: Style::Mark as i32, duration: 0, ..range.clone() }.into(),
        range.into(),
    ]
}
