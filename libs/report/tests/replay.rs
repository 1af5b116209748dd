//! Savings against a simulated program, which can be run again without a function to give the truth.

mod made_up;

use jtrace_report::Summary;
use jtrace_trace::{Action, Event, MOST_STEPS, Medium, Run, Sample, Sink, Step, Steps, Thread, Wait};
use made_up::*;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};
use std::collections::{HashMap, VecDeque};

#[derive(Clone, Copy, Debug)]
enum Op {
    /// A function, and milliseconds.
    Work(&'static str, u64),
    Sleep(&'static str, u64),
    Post(u64),
    Take(u64),
    Join(u32),
}
use Op::*;

/// Threads are numbered from 1. The first starts the others, and its end is the run's.
struct Program {
    threads: Vec<Vec<Op>>,
    /// Each semaphore's first value.
    initial: Vec<(u64, usize)>,
}

/// Runs it with a processor for each thread.
struct Simulation {
    run: MadeUp,
    stacks: HashMap<&'static str, u32>,
    steps: Vec<Step>,
    samples: Vec<Sample>,
    posts: HashMap<u64, VecDeque<u64>>,
    ends: HashMap<u32, u64>,
}

impl Simulation {
    fn stack(&mut self, function: &'static str) -> u32 {
        *self.stacks.entry(function).or_insert_with(|| self.run.stack(0, function))
    }

    /// Returns when it ends, or `None` while it has to wait for something that has not been simulated yet.
    fn run_op(&mut self, op: Op, thread: u32, now: u64, free: &str) -> Option<u64> {
        let step = Step { thread, pid: 100, time: now, amount: 1, ..Step::default() };
        let wait = |time: u64, medium, object| Step {
            time,
            duration: time - now,
            action: Action::Waits,
            medium,
            object,
            site: 1,
            ..step
        };
        let step = match op {
            Work(function, _) | Sleep(function, _) if function == free => return Some(now),
            Work(function, ms) => {
                let stack = self.stack(function);
                self.samples.extend((1..=ms).map(|ms| Sample {
                    thread,
                    stack,
                    time: now + ms * MS,
                    cpu_ns: MS,
                    ..Sample::default()
                }));
                return Some(now + ms * MS);
            }
            Sleep(function, ms) => {
                let stack = self.stack(function);
                let time = now + ms * MS;
                let asleep = Sample {
                    thread,
                    stack,
                    time,
                    wait_ns: ms * MS,
                    wait: Wait::Sleep.into(),
                    ..Sample::default()
                };
                self.samples.push(asleep);
                // Real sleeps are never evenly spaced to the microsecond.
                let asked = ms * MS - 3000 * (self.steps.len() as u64 * 7 % 11 % 4);
                Step {
                    action: Action::TimesOut,
                    stack,
                    amount: asked,
                    site: 2,
                    ..wait(time, Medium::Nothing, 0)
                }
            }
            Post(object) => {
                let posts = self.posts.entry(object).or_default();
                posts.insert(posts.partition_point(|earlier| *earlier <= now), now);
                Step { action: Action::Wakes, medium: Medium::Semaphore, object, site: 3, ..step }
            }
            Take(object) => {
                wait(self.posts.get_mut(&object)?.pop_front()?.max(now) + 10, Medium::Semaphore, object)
            }
            Join(other) => wait((*self.ends.get(&other)?).max(now) + 10, Medium::Thread, other.into()),
        };
        self.steps.push(step);
        Some(step.time)
    }
}

impl Program {
    /// Returns the run's length and its events.
    fn run(&self, free: &str) -> (u64, Vec<Event>) {
        let mut run = MadeUp::new("perf");
        run.events[0] = Run {
            sampler: "perf".into(),
            frequency_hz: 1000,
            processors: 64,
            has_steps: true,
            ..Run::default()
        }
        .into();
        let posts = self.initial.iter().map(|(object, value)| (*object, vec![0; *value].into())).collect();
        let mut all = Simulation {
            run,
            stacks: HashMap::new(),
            steps: Vec::new(),
            samples: Vec::new(),
            posts,
            ends: HashMap::new(),
        };
        let point = |thread, time, action, medium| Step {
            thread,
            pid: 100,
            time,
            action,
            medium,
            object: thread.into(),
            amount: thread.into(),
            ..Step::default()
        };
        all.steps.push(point(1, 0, Action::Begins, Medium::Process));
        for id in 2..=self.threads.len() as u32 {
            all.run.add(Thread { id, process: 1, tid: 100 + id, start: 0 });
            all.steps.extend([
                Step { thread: 1, ..point(id, 0, Action::Wakes, Medium::Thread) },
                point(id, 0, Action::Begins, Medium::Thread),
            ]);
        }
        let mut places = vec![(0, 0); self.threads.len()];
        while !all.ends.contains_key(&1) {
            for ((ops, (next, now)), thread) in self.threads.iter().zip(&mut places).zip(1..) {
                while let Some(end) = ops.get(*next).and_then(|op| all.run_op(*op, thread, *now, free)) {
                    *next += 1;
                    *now = end;
                }
                if *next == ops.len() && all.ends.insert(thread, *now).is_none() {
                    all.steps.push(point(
                        thread,
                        *now,
                        Action::Ends,
                        if thread == 1 { Medium::Process } else { Medium::Thread },
                    ));
                }
            }
        }
        let length = all.ends[&1];
        all.steps.retain(|step| step.time <= length);
        all.steps.sort_by_key(|step| step.time);
        all.samples.sort_by_key(|sample| sample.time);
        let mut samples = all.samples.into_iter().peekable();
        for steps in all.steps.chunks(MOST_STEPS / 8) {
            all.run.events.extend(
                std::iter::from_fn(|| samples.next_if(|sample| sample.time <= steps[steps.len() - 1].time))
                    .map(Event::from),
            );
            all.run.add(Steps::pack(steps));
        }
        (length, all.run.end(length, 0, None))
    }

    /// The greatest error among the functions' savings, in percent of the run, and the reports.
    fn worst_error(&self, functions: &[&str]) -> (f64, Value) {
        let (length, events) = self.run("");
        let reports = reports(&summary(&events));
        let error = |function: &&str| {
            let row =
                reports["critical_path"].as_array().unwrap().iter().find(|row| row["name"] == *function);
            let predicted = row.and_then(|row| row["saves_ns"].as_u64()).unwrap_or(0);
            100.0 * predicted.abs_diff(length - self.run(function).0) as f64 / length as f64
        };
        (functions.iter().map(error).fold(0.0, f64::max), reports)
    }
}

const STAGES: [&str; 4] = ["first", "second", "third", "fourth"];

/// Each stage has its milliseconds, and whether it sleeps.
fn pipeline(stages: &[(u64, bool)], capacity: usize, items: usize) -> Program {
    let items_of = |stage: usize| 0x1000 * stage as u64 + 0x1000;
    let room_in = |stage: usize| 0x1000 * stage as u64 + 0x1020;
    let stage = |(index, &(ms, sleeps)): (usize, &(u64, bool))| {
        let take = (index != 0).then(|| [Take(items_of(index)), Post(room_in(index))]);
        let put = (index + 1 != stages.len()).then(|| [Take(room_in(index + 1)), Post(items_of(index + 1))]);
        let work = if sleeps { Sleep(STAGES[index], ms) } else { Work(STAGES[index], ms) };
        Vec::from_iter(take.into_iter().flatten().chain([work]).chain(put.into_iter().flatten()))
            .repeat(items)
    };
    // Only the last stage is joined, so the others hold the run back through their queues alone.
    let threads = [vec![Join(stages.len() as u32 + 1)]]
        .into_iter()
        .chain(stages.iter().enumerate().map(stage))
        .collect();
    Program { threads, initial: (1..stages.len()).map(|stage| (room_in(stage), capacity)).collect() }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn savings_in_any_pipeline_are_those_of_running_it_again(stages in prop::collection::vec((1..12_u64, any::<bool>()), 2..5), capacity in 2..6_usize) {
        let (error, reports) = pipeline(&stages, capacity, 150).worst_error(&STAGES[..stages.len()]);
        prop_assert!(error < 3.0, "{error}: {:#}", reports["critical_path"]);
    }
}

#[test]
fn a_run_of_many_windows_gives_the_same_savings() {
    let (error, reports) =
        pipeline(&[(2, true), (5, false), (3, false)], 4, 20_000).worst_error(&STAGES[..3]);
    assert!(error < 1.0, "{error}: {:#}", reports["critical_path"]);
    let reasons = column(&reports["wake_sum"], "reason");
    assert_eq!(reasons, json!(["end", "room", "work", "work"]), "{:#}", reports["wake_sum"]);
}

#[test]
fn the_costliest_function_comes_last_and_saves_nothing_if_another_sets_the_pace() {
    let (_, events) = pipeline(&[(3, true), (7, true), (4, false)], 4, 200).run("");
    let findings = &reports(&summary(&events))["findings"];
    assert_eq!(column(findings, "function"), json!(["second", "third", "first"]));
    assert_eq!([&findings[1]["saves_ns"], &findings[2]["saves_ns"]], [&Value::Null; 2]);
    assert_says(findings[0]["advice"].as_str().unwrap(), "After that, third sets the pace.");
    assert_says(
        &first_screen(&summary(&events)),
        "third computed for 800 ms, but fixing that alone saves no wall time.",
    );
}

#[test]
fn the_shorter_of_two_branches_limits_the_saving_of_the_longer() {
    let main = vec![Work("near", 400), Join(2), Work("after", 100)];
    let program = Program { threads: vec![main, vec![Work("far", 700)]], initial: Vec::new() };
    let (error, reports) = program.worst_error(&["near", "far", "after"]);
    assert!(error < 0.1, "{:#}", reports["critical_path"]);
    assert_eq!(row(&reports["critical_path"], "name", "far")["path_ns"], 700 * MS);
}

#[test]
fn the_course_of_the_path_stays_on_each_thread_as_long_as_its_function_is_on_the_path() {
    let (length, events) = pipeline(&[(2, false), (5, false), (3, false)], 4, 300).run("");
    let mut journalled = Summary::default();
    journalled.keep_journal(1000);
    events.iter().for_each(|event| journalled.accept(event));
    let legs = journalled.flow().path_legs().unwrap();
    assert_eq!((legs[0].times.start, legs[legs.len() - 1].times.end), (0, length));
    assert!(legs.windows(2).all(|pair| pair[0].times.end <= pair[1].times.start));
    let rows = &reports(&summary(&events))["critical_path"];
    for (stage, thread) in STAGES[..3].iter().zip(2..) {
        let on_thread = legs.iter().filter(|leg| leg.thread == thread);
        let ns: u64 = on_thread.map(|leg| leg.times.end - leg.times.start).sum();
        assert!(
            ns.abs_diff(row(rows, "name", stage)["path_ns"].as_u64().unwrap()) < MS / 10,
            "{ns}: {rows:#}"
        );
    }
}

#[test]
fn a_full_journal_keeps_the_longest_waits_and_draws_no_path() {
    let (_, events) = pipeline(&[(2, false), (5, false)], 4, 300).run("");
    let mut journalled = Summary::default();
    journalled.keep_journal(10);
    events.iter().for_each(|event| journalled.accept(event));
    let journal = journalled.flow().journal.as_ref().unwrap();
    assert!((10..=15).contains(&journal.wakeups.len()) && journal.dropped_up_to_ns.is_some());
    assert!(journal.wakeups.iter().any(|wakeup| wakeup.wait.medium == Medium::Thread));
    assert_eq!(journalled.flow().path_legs(), None);
}

#[test]
fn a_thread_that_ends_just_as_it_is_joined_was_told_to_stop() {
    let main = vec![Work("solve", 1000), Join(2)];
    let (_, events) =
        Program { threads: vec![main, vec![Sleep("beat", 20); 51]], initial: Vec::new() }.run("");
    let reports = reports(&summary(&events));
    assert_eq!(column(&reports["findings"], "saves_ns"), json!([1000 * MS]));
    assert_eq!(row(&reports["wall_sum"], "name", "beat")["wait_ns"], 0);
}

#[test]
fn a_service_thread_that_is_stopped_at_exit_takes_no_saving_away() {
    let main = vec![Work("solve", 1000), Post(1), Take(2)];
    let service = [vec![Take(1); 10], vec![Post(2)]].concat();
    let timer = [[Sleep("beat", 105), Post(1)]; 9].concat();
    // Threads are simulated in this order, so the service comes after both that post to it.
    let (_, events) = Program { threads: vec![main, timer, service], initial: Vec::new() }.run("");
    let saving = row(&reports(&summary(&events))["critical_path"], "name", "solve")["saves_ns"].clone();
    assert_eq!(saving, 1000 * MS);
}

#[test]
fn savings_are_the_same_late_in_a_long_run_and_are_withheld_past_the_limit() {
    let reports_after = |hours: u64| {
        let program = Program {
            threads: vec![vec![Work("solve", 1000), Join(2)], vec![Work("load", 600)]],
            initial: Vec::new(),
        };
        let (_, mut events) = program.run("");
        let delay = hours * 3_600_000 * MS;
        for event in &mut events {
            match event {
                Event::Thread(thread) => thread.start += delay,
                Event::Sample(sample) => sample.time += delay,
                Event::Steps(steps) => {
                    let delayed = steps.iter().map(|step| Step { time: step.time + delay, ..step });
                    *steps = Steps::pack(&Vec::from_iter(delayed));
                }
                Event::ThreadEnd(end) => end.time += delay,
                Event::RunEnd(end) => end.duration_ns += delay,
                _ => {}
            }
        }
        reports(&summary(&events))
    };
    for hours in [0, 70] {
        assert_eq!(row(&reports_after(hours)["critical_path"], "name", "solve")["saves_ns"], 400 * MS);
    }
    assert_says(reports_after(80)["run_info"][0]["no_savings_because"].as_str().unwrap(), "78 hours");
}

#[test]
fn a_file_without_steps_gives_savings_for_one_thread_and_says_why_not_for_more() {
    let without_steps = |threads| {
        let mut run = MadeUp::new("perf");
        let solve = run.stack(0, "solve");
        run.compute(0..500, at(solve));
        (2..=threads).for_each(|id| run.add(Thread { id, process: 1, tid: 100 + id, start: 0 }));
        summary(&run.end(500 * MS, 500 * MS, None))
    };
    assert_eq!(column(&reports(&without_steps(1))["findings"], "saves_ns"), json!([500 * MS]));
    assert_eq!(column(&reports(&without_steps(2))["findings"], "saves_ns"), json!([null]));
    assert_says(&first_screen(&without_steps(2)), "an older jtrace saved this run");
}

#[test]
fn a_thread_that_hands_out_work_at_once_is_not_taken_for_a_new_worker() {
    let leader = [[Post(1), Take(2), Work("combine", 1)].repeat(5), vec![Join(2)]].concat();
    let worker = [Take(1), Work("query", 4), Post(2)].repeat(5);
    let (_, events) = Program { threads: vec![leader, worker], initial: Vec::new() }.run("");
    let reports = reports(&summary(&events));
    assert_eq!(row(&reports["wake_sum"], "reason", "result")["waiter_tid"], 100);
}
