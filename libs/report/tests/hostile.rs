//! Whatever events a file holds, every report is printed, in every format.

use jtrace_report::diff::Diff;
use jtrace_report::{Format, REPORTS, Summary, View, nvprof, render};
use jtrace_trace::*;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

/// Ids are few, so that events refer to each other.
fn event(kind: u8, [a, b, c, d]: [u32; 4], [p, q, r, s]: [u64; 4], text: String) -> Event {
    let flag = p & 1 != 0;
    let small = d as i32;
    let sample = Sample {
        thread: a,
        time: p,
        stack: b,
        function: c,
        cpu_ns: q,
        wait_ns: r,
        wait: small,
        unfinished: flag,
        is_borrowed: q & 1 != 0,
    };
    let account = Account {
        queued_ns: p,
        stopped_ns: q,
        tracing_wait_ns: r,
        unrecorded_ns: s,
        tracing_cpu_ns: r,
        untraced_kernel_ns: s,
        not_sampled_ns: q,
        untraced_wait_ns: p,
        faults: s,
    };
    let range = RangeName { domain: a, name: b, style: small };
    let times = Statistics {
        timed: p,
        sum: q,
        squares_high: r,
        min: r,
        max: s,
        values: vec![q, r],
        counts: vec![s; d as usize],
        ..Default::default()
    };
    let calls = CallsTotal {
        function: a,
        caller: b,
        file: c,
        parent: d,
        calls: p,
        ns: q,
        amount: r,
        errors: s,
        errno: 2,
    };
    match kind {
        0 => Run {
            command: vec![text.clone()],
            sampler: text,
            clock_resolution_ns: f64::from_bits(p),
            has_steps: q != 0,
            processors: a,
            frequency_hz: r as u32,
            ..Run::default()
        }
        .into(),
        1 => RunEnd {
            duration_ns: p,
            lost_calls: q,
            exit_code: flag.then_some(0),
            overhead_ns: r,
            recorded_ns: s,
            added_ns: flag.then_some(q),
            call_cost_ns: f64::from_bits(q),
            call_bias_ns: f64::from_bits(r),
            ..RunEnd::default()
        }
        .into(),
        2 => Function {
            id: a,
            name: text,
            domain: small,
            transfer: c as i32,
            module: String::new(),
            is_cut_short: p % 2 == 0,
        }
        .into(),
        3 => Text::new(a, text).into(),
        4 => Process { id: a, pid: b, parent: c, start: p, command: vec![text] }.into(),
        5 => Thread { id: a, process: b, tid: c, start: p }.into(),
        6 => ThreadEnd {
            thread: a,
            time: p,
            cpu_ns: q,
            name: text,
            account: flag.then_some(account),
            start_function: b,
            is_helper: r % 8 == 7,
        }
        .into(),
        7 => Counted { thread: a, time: p, function: b, calls: q, caller: c, file: d, bytes: r }.into(),
        8 => Stall { thread: a, start: p, duration: q }.into(),
        9 => {
            let declaration =
                Declaration { file: text.clone(), line: c, column: b, parameters: text.clone() };
            let frame =
                Frame { function: text.clone(), file: text.clone(), line: c, runtime: flag, declaration };
            let build =
                Some(Build { id: vec![b as u8], naming: c as i32, toolchain: b as i32, modified_unix_s: q });
            let frames = vec![frame; b as usize];
            Location {
                id: a,
                module: text,
                address: p,
                frames,
                spins: q & 1 != 0,
                is_function: flag,
                build,
                kind: c as i32,
            }
            .into()
        }
        10 => Stack { id: a, caller: b, location: c, cut: flag }.into(),
        11 | 12 => sample.into(),
        13 => {
            let holder_calls = vec![Share { function: a, ns: s }];
            LockWait {
                lock: a,
                thread: b,
                waiter: c,
                holder_thread: a,
                holder: d,
                time: p,
                waits: q,
                total_ns: r,
                max_ns: s,
                holder_calls,
                unfinished: flag,
            }
            .into()
        }
        14 => Range {
            thread: a,
            start: p,
            duration: q,
            style: small,
            name: b,
            cpu_ns: r,
            wait_ns: s,
            ..Range::default()
        }
        .into(),
        15 => GpuWork {
            kind: small,
            name: a,
            start: p,
            duration: q,
            caller: b,
            bytes: r,
            source_kind: c,
            copy_kind: d,
            thread: a % 4,
            correlation: c % 3,
            stream_key: d % 2,
            error_ns: s,
            ranges: vec![range],
            ..GpuWork::default()
        }
        .into(),
        16 => Totals {
            function: Some(FunctionTotal { function: a, times: times.clone() }),
            sample: Some(sample),
            samples: s,
            file: Some(calls.clone()),
            edge: Some(calls.clone()),
            pageable: Some(calls),
            range: Some(RangeTotal { name: range, times, cpu_ns: p, wait_ns: q, gpu_ns: r }),
            gpu_wait: Some(GpuWaitTotal {
                thread: a,
                stack: b,
                function: c,
                work: text,
                waits: p,
                total_ns: q,
                max_ns: r,
            }),
            device: Some(DeviceTotal { device: a, start: p, end: q, busy_ns: r }),
            ..Totals::default()
        }
        .into(),
        17 => CopySource { thread: a, time: p, function: b, caller: c, file: d, bytes: q }.into(),
        18 => Stack { id: p as u32 | 1 << 31, caller: b, location: q as u32, cut: flag }.into(),
        19 => Text::new(p as u32 | 1 << 31, text).into(),
        20 => Sample { stack: s as u32, ..sample }.into(),
        24.. => {
            let step = |turn: u64| Step {
                time: p.wrapping_add(turn.wrapping_mul(s)),
                duration: q,
                object: (u64::from(c) + turn) % 3,
                amount: r,
                queued_ns: s,
                faults: r as u32,
                tracing_ns: s as u32,
                thread: (a + turn as u32 * d) % 4,
                pid: b % 2,
                stack: b,
                function: c,
                site: d,
                name: a,
                action: Action::try_from(((u64::from(kind) + turn * (q % 5)) % 16) as i32).unwrap(),
                medium: Medium::try_from((5 * c + d) as i32 % 19).unwrap(),
            };
            Steps::pack(&Vec::from_iter((0..[1, 3, 40][(r % 3) as usize]).map(step))).into()
        }
        _ => {
            let call = Call {
                start: p,
                duration: q,
                subject: r,
                result: s as i64,
                nested_ns: s,
                function: b,
                caller: c,
                file: d,
                parent: a,
                failed: r & 1 != 0,
                unfinished: s % 7 == 6,
                recursive: flag,
                ..Call::default()
            };
            Event::Calls(Calls { thread: a, calls: vec![call; [1, 3, 200, 1100][(r % 4) as usize]] })
        }
    }
}

fn any_event() -> impl Strategy<Value = Event> {
    let number = prop_oneof![0..4_u64, 0..10_000_000_000_u64, any::<u64>(), Just(u64::MAX)];
    let text = prop_oneof![
        "",
        "read",
        "cudaMemcpy",
        "libgomp",
        r"\(page faults\)",
        "/é",
        "\u{1b}\\[2J\n",
        "a{300}",
        r"\[CUDA memcpy é-to-"
    ];
    (0..44_u8, prop::array::uniform4(0..5_u32), prop::array::uniform4(number), text)
        .prop_map(|(kind, ids, numbers, text)| event(kind, ids, numbers, text))
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1), failure_persistence: None, max_shrink_iters: 0, ..Default::default()
    })]

    #[test]
    fn any_events_give_every_report_and_no_escape_code(runs in prop::collection::vec(prop::collection::vec(any_event(), 0..150), 1..3)) {
        let summarise = |events: &Vec<Event>| {
            let mut summary = Summary::for_reports(REPORTS);
            events.iter().for_each(|event| summary.accept(event));
            summary
        };
        let runs = Vec::from_iter(runs.iter().map(summarise));
        let mut out = Vec::new();
        for (reports, format) in [(&[][..], Format::Table), (REPORTS, Format::Table), (REPORTS, Format::Json)] {
            render(&runs, reports, &View::default(), format, &mut out).unwrap();
        }
        nvprof::Layout { summary: true, gpu_trace: true, api_trace: true, ..Default::default() }.print(&runs[0], &mut out).unwrap();
        Diff::new(&runs[..1], &runs, &|_| false).render(Format::Table, true, &mut out).unwrap();
        prop_assert!(!out.contains(&0x1b));
    }
}
