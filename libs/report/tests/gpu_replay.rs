//! Savings against a simulated CUDA program, which can be run again with a fix to give the truth.

mod made_up;

use jtrace_trace::*;
use made_up::*;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::Value;
use std::collections::HashMap;

const US: u64 = 1000;
const LAUNCH_NS: u64 = 4 * US;
const QUEUE_LENGTH: usize = 1024;

/// Each is done by the function that is named with it. Times are in microseconds, and other numbers are streams.
#[derive(Clone, Copy, Debug)]
enum Op {
    Compute(u64),
    Kernel {
        name: &'static str,
        us: u64,
        stream: u32,
    },
    TinyKernels(u64),
    PageableUpload(u64),
    Download(u32),
    Synchronise(u32),
    /// Makes the second stream wait for the first.
    Order(u32, u32),
    AllocateAndFree(u64),
}
use Op::*;

struct Program {
    round: Vec<(&'static str, Op)>,
    rounds: usize,
    /// What tracing adds to each launch.
    tracing_ns: u64,
}

struct Simulation {
    run: MadeUp,
    ids: HashMap<&'static str, u32>,
    now: u64,
    stack: u32,
    tracing_ns: u64,
    /// By stream: when each piece of its work ends.
    ends: HashMap<u32, Vec<u64>>,
    steps: Vec<Step>,
    /// Each with the time at which it is reported.
    late_events: Vec<(u64, Event)>,
}

impl Simulation {
    fn id(&mut self, name: &'static str, make: fn(&mut MadeUp, &str) -> u32) -> u32 {
        *self.ids.entry(name).or_insert_with(|| make(&mut self.run, name))
    }

    fn end_of(&self, stream: u32) -> u64 {
        self.ends.get(&stream).and_then(|ends| ends.last()).copied().unwrap_or(0)
    }

    fn call(&mut self, function: &'static str, until: u64, step: Step) {
        let function = self.id(function, MadeUp::function);
        let stack = self.stack;
        let duration = until - self.now;
        self.steps.push(Step {
            thread: 1,
            pid: 100,
            time: until,
            duration,
            function,
            stack,
            site: stack,
            ..step
        });
        self.now = until;
    }

    /// Returns the work's end, and the step that starts it.
    fn start(&mut self, name: &'static str, launched: u64, work: GpuWork) -> (u64, Step) {
        let start = (launched + US).max(self.end_of(work.stream_key) + US);
        let end = start + work.duration;
        let correlation = self.steps.len() as u32;
        self.ends.entry(work.stream_key).or_default().push(end);
        let name = self.id(name, MadeUp::text);
        let work = GpuWork {
            name,
            start,
            correlation,
            thread: 1,
            launched_at: self.now,
            caller: self.stack,
            ..work
        };
        self.late_events.push((end.next_multiple_of(100 * MS), work.into()));
        (end, Step { action: Action::StartsGpuWork, object: correlation.into(), ..Step::default() })
    }

    fn launch(&mut self, name: &'static str, duration: u64, stream_key: u32) {
        let queue = self.ends.entry(stream_key).or_default();
        let has_room = queue.len().checked_sub(QUEUE_LENGTH).map_or(0, |oldest| queue[oldest]);
        let until = has_room.max(self.now + self.tracing_ns) + LAUNCH_NS;
        let (_, step) = self.start(name, until, GpuWork { duration, stream_key, ..GpuWork::default() });
        self.call("cudaLaunchKernel", until, Step { tracing_ns: self.tracing_ns as u32, ..step });
    }

    fn compute(&mut self, ns: u64) {
        let until = self.now + ns;
        for time in (self.now / MS + 1..=until / MS).map(|ms| ms * MS) {
            self.late_events.push((time, Sample { thread: 1, time, cpu_ns: MS, ..at(self.stack) }.into()));
        }
        self.now = until;
    }

    fn copy(duration: u64, stream_key: u32, copy_kind: u32, source_kind: u32) -> GpuWork {
        GpuWork {
            kind: GpuKind::Copy.into(),
            duration,
            stream_key,
            copy_kind,
            source_kind,
            bytes: 1 << 20,
            ..GpuWork::default()
        }
    }

    fn run_op(&mut self, op: Op, is_fixed: bool) {
        let step =
            |action, medium, object, amount| Step { action, medium, object, amount, ..Step::default() };
        match op {
            Compute(_) | Synchronise(_) | AllocateAndFree(_) if is_fixed => {}
            Compute(us) => self.compute(us * US),
            Kernel { name, us, stream } => self.launch(name, if is_fixed { 0 } else { us * US }, stream),
            TinyKernels(count) => {
                (0..if is_fixed { 1 } else { count }).for_each(|_| self.launch("tiny", US, 1))
            }
            PageableUpload(us) => {
                let work = Self::copy(us * US / if is_fixed { 4 } else { 1 }, 1, 1, 1);
                let (end, step) = self.start("upload", self.now, work);
                self.call("cudaMemcpy", end + US, step);
            }
            Download(stream) => {
                let (_, step) =
                    self.start("download", self.now + LAUNCH_NS, Self::copy(10 * US, stream, 2, 3));
                self.call("cudaMemcpyAsync", self.now + LAUNCH_NS, step);
            }
            Synchronise(stream) => {
                let until = self.now.max(self.end_of(stream)) + US;
                self.call(
                    "cudaStreamSynchronize",
                    until,
                    step(Action::AwaitsGpu, Medium::GpuStream, stream.into(), 0),
                );
            }
            Order(first, second) => {
                let on_event = |action, stream: u32| step(action, Medium::GpuEvent, 77, stream.into());
                self.call("cudaEventRecord", self.now + US, on_event(Action::RecordsGpuEvent, first));
                self.call("cudaStreamWaitEvent", self.now + US, on_event(Action::OrdersGpuStream, second));
                let end = self.end_of(first).max(self.end_of(second));
                self.ends.entry(second).or_default().push(end);
            }
            AllocateAndFree(us) => {
                self.call(
                    "cudaMalloc",
                    self.now + us * US,
                    step(Action::AllocatesForGpu, Medium::Nothing, 0, 0),
                );
                let until = self.now.max(self.end_of(1)).max(self.end_of(2)) + US;
                self.call("cudaFree", until, step(Action::FreesForGpu, Medium::Nothing, 0, 0));
            }
        }
    }
}

impl Program {
    /// Returns the run's length and its events.
    fn run(&self, fixed: &str, tracing_ns: u64) -> (u64, Vec<Event>) {
        let mut run = MadeUp::new("perf");
        run.events[0] = Run {
            sampler: "perf".into(),
            frequency_hz: 1000,
            processors: 8,
            has_steps: true,
            ..Run::default()
        }
        .into();
        let edge = |action, time| Step {
            thread: 1,
            pid: 100,
            time,
            action,
            medium: Medium::Process,
            ..Step::default()
        };
        let steps = vec![edge(Action::Begins, 0)];
        let mut all = Simulation {
            run,
            ids: HashMap::new(),
            now: 0,
            stack: 0,
            tracing_ns,
            ends: HashMap::new(),
            steps,
            late_events: Vec::new(),
        };
        let finish = [1, 2].map(|stream| [("finish", Download(stream)), ("finish", Synchronise(stream))]);
        for &(function, op) in self.round.repeat(self.rounds).iter().chain(finish.as_flattened()) {
            all.stack = all.id(function, |run, name| run.stack(0, name));
            all.run_op(op, fixed == if let Kernel { name, .. } = op { name } else { function });
        }
        all.steps.push(edge(Action::Ends, all.now));
        let batches =
            all.steps.chunks(200).map(|steps| (steps[steps.len() - 1].time, Steps::pack(steps).into()));
        all.late_events.extend(batches);
        all.late_events.sort_by_key(|(time, _)| *time);
        all.run.events.extend(all.late_events.into_iter().map(|(_, event)| event));
        (all.now, all.run.end(all.now, all.now, None))
    }

    fn reports(&self) -> Value {
        reports(&summary(&self.run("", self.tracing_ns).1))
    }

    /// By what part of the untraced run a promise is off.
    fn error(&self, fixed: &str, promise: &Value) -> f64 {
        let plain = self.run("", 0).0 as f64;
        let better = self.run(fixed, 0).0 as f64;
        (promise["saves_ns"].as_f64().unwrap_or(0.0) - (plain - better)).abs() / plain
    }
}

fn kernel(name: &'static str, us: u64, stream: u32) -> Op {
    Kernel { name, us, stream }
}

fn time_by_cuda_events(events: &mut [Event]) {
    for event in events {
        if let Event::GpuWork(work) = event {
            work.error_ns = 3 * US;
        }
    }
}

#[test]
fn each_planted_problem_is_one_finding_with_its_true_saving_whatever_tracing_cost() {
    let round = vec![
        ("decode", Compute(4100)),
        ("scratch", AllocateAndFree(2000)),
        ("send", PageableUpload(4000)),
        ("normalise", TinyKernels(600)),
        ("clean", kernel("denoise", 1700, 1)),
        ("check", Synchronise(1)),
        ("log", Compute(1900)),
        ("find", kernel("detect", 3500, 1)),
        ("fetch", Download(1)),
        ("fetch", Synchronise(1)),
    ];
    let program = Program { round, rounds: 80, tracing_ns: 5 * US };
    let reports = program.reports();
    let findings = &reports["findings"];
    for (function, kind, words) in [
        ("decode", "cpu", "and kept the GPU idle for"),
        ("log", "cpu", "and kept the GPU idle for"),
        ("detect", "kernel", "while fetch (app.c) waited"),
        ("send", "copy", "pageable memory"),
        ("normalise", "launch", "48,000 pieces"),
        ("scratch", "allocation", "allocating and freeing"),
        ("check", "sync", "cudaStreamSynchronize"),
    ] {
        let finding = row(findings, "function", function);
        assert!(finding["kind"] == kind && program.error(function, finding) < 0.01, "{finding}");
        assert_says(finding["text"].as_str().unwrap(), words);
    }
    assert_eq!(findings[0]["function"], "decode");
    assert_eq!(
        column(findings, "function").as_array().unwrap().len(),
        8,
        "only denoise is left: {findings:#}"
    );
    assert_eq!(row(&reports["wake_sum"], "waiter", "check")["waker"], "denoise");
}

#[test]
fn a_kernel_that_fills_the_queue_is_the_fix_and_the_launches_that_wait_for_it_are_not() {
    let round = vec![("prepare", Compute(30)), ("step", kernel("solve", 200, 1))];
    let program = Program { round, rounds: 40_000, tracing_ns: 0 };
    let findings = &program.reports()["findings"];
    assert!(
        findings[0]["function"] == "solve" && program.error("solve", &findings[0]) < 0.03,
        "{findings:#}"
    );
    assert!(
        findings.as_array().unwrap()[1..].iter().all(|other| other["saves_ns"].is_null()),
        "{findings:#}"
    );
}

#[test]
fn a_kernel_too_short_for_its_error_is_marked_and_is_no_finding() {
    let program = Program { round: vec![("step", kernel("blink", 8, 1))], rounds: 20_000, tracing_ns: 0 };
    let (_, mut events) = program.run("", 0);
    assert_eq!(reports(&summary(&events))["findings"][0]["function"], "blink");
    time_by_cuda_events(&mut events);
    let summary = summary(&events);
    assert!(!reports(&summary)["findings"].to_string().contains("blink"));
    assert_says(&first_screen(&summary), "blink: too short for CUDA events to time well.");
}

#[test]
fn a_finding_on_launches_gives_their_length_only_if_it_could_be_timed() {
    let program = Program { round: vec![("normalise", TinyKernels(600))], rounds: 80, tracing_ns: 0 };
    let (_, mut events) = program.run("", 0);
    let text_of = |events: &[Event]| reports(&summary(events))["findings"][0]["text"].to_string();
    assert_says(&text_of(&events), "pieces of small GPU work, 1.00 us each");
    time_by_cuda_events(&mut events);
    assert_says(&text_of(&events), "pieces of small GPU work, too short for CUDA events to time");
}

#[test]
fn without_its_launches_a_run_has_findings_by_cost_and_says_why() {
    let program = Program { round: vec![("step", kernel("solve", 2000, 1))], rounds: 100, tracing_ns: 0 };
    let (_, mut events) = program.run("", 0);
    events.retain(|event| !matches!(event, Event::Steps(_)));
    let reports = reports(&summary(&events));
    assert!(row(&reports["findings"], "function", "solve")["saves_ns"].is_null());
    assert_says(reports["run_info"][0]["no_savings_because"].as_str().unwrap(), "GPU work");
}

fn any_op() -> impl Strategy<Value = (&'static str, Op)> {
    let stream = || 1..=2_u32;
    prop_oneof![
        (1000..5000_u64).prop_map(|us| ("prepare", Compute(us))),
        (500..5000_u64, stream()).prop_map(|(us, stream)| ("first", kernel("blur", us, stream))),
        (500..5000_u64, stream()).prop_map(|(us, stream)| ("second", kernel("scale", us, stream))),
        stream().prop_map(|stream| ("wait", Synchronise(stream))),
        stream().prop_map(|stream| ("order", Order(stream, 3 - stream))),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 60, rng_seed: RngSeed::Fixed(17), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn savings_hold_for_any_order_of_kernels_events_and_waits(round in prop::collection::vec(any_op(), 3..9)) {
        let program = Program { round, rounds: 40, tracing_ns: 0 };
        for promise in program.reports()["critical_path"].as_array().unwrap() {
            let name = promise["name"].as_str().unwrap();
            if ["prepare", "blur", "scale"].contains(&name) {
                prop_assert!(program.error(name, promise) < 0.02, "{promise}");
            }
        }
    }
}
