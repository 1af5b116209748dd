//! How time flows between threads: who woke whom, the critical path, what a fix would save, and loops.
//!
//! Steps and samples are gathered into a [`window`], which keeps memory bounded and lets each stage look ahead.
//!
//! | stage | finds |
//! | --- | --- |
//! | [`links`] | what ended each wait |
//! | [`pacing`] | which of the other waits keep to a clock or to the outside world, and which are a cost |
//! | [`gpu`] | what each CUDA call started, and which fix it belongs to |
//! | [`subjects`] | what is worth replaying without |
//! | [`stretches`] | how the time between two steps divides among those |
//! | [`replay`] | how much earlier each thread would be without each of them |
//! | [`wakes`], [`rounds`] | sums for `wake_sum` and `loop_sum` |
//! | [`journal`], [`series`] | single waits, the path's course and single rounds, if a timeline will need them |
//!
//! [`verdict`] draws the conclusions at the end. docs/architecture.md gives the reasons, and defines *step*, *lane*
//! and *gain*. The stages also share these words:
//!
//! | word | meaning |
//! | --- | --- |
//! | node | An instant of a step. A wait has two: the thread arrives, and later leaves. |
//! | link | How a step's wait ended, and which earlier nodes the step needed. |
//! | site | The place in the code that a call was made from. |
//! | spot | A stack, with the traced function that it was calling. |
//! | stretch | One thread's time between two of its steps. |
//! | subject | What a lane leaves out, such as a function or a kernel. |
//! | piece | One kernel, copy or memset on a GPU. |

pub mod gpu;
pub mod journal;
mod links;
mod openmp;
mod pacing;
mod replay;
pub mod rounds;
pub mod series;
mod spinning;
mod spots;
mod stretches;
mod subjects;
mod verdict;
pub mod wakes;
mod window;

use crate::definitions::Definitions;
use crate::stacks::Name;
use gpu::held::{Held, Input};
use jtrace_trace::{GpuWaitTotal, GpuWork, Sample, Steps, Totals, Wait};
pub use links::Reason;
pub use replay::Part;
use rustc_hash::FxHashMap;
use std::borrow::Cow;
use std::sync::OnceLock;
pub use subjects::Subject;
use verdict::GpuWait;
pub use verdict::{Ending, Saving, Verdict};
use window::{Gathered, Window};
pub use window::{LATEST_NS, Span};

/// What is carried from one window to the next.
#[derive(Clone, Default)]
struct Stages {
    functions: spots::Functions,
    linker: links::Linker,
    sites: pacing::Sites,
    gpu_calls: gpu::GpuCalls,
    subjects: subjects::Subjects,
    spinning: spinning::Spinning,
    regions: openmp::RegionTotals,
    replay: replay::Replay,
    wakes: wakes::Wakes,
    loops: rounds::Loops,
    journal: Option<journal::Journal>,
    /// By thread and stack, from steps that `--max-size` dropped.
    earlier_waits: FxHashMap<(u32, u32), Wait>,
}

impl Stages {
    fn take_if_full(&mut self, gathered: &mut Gathered, run: &Definitions) {
        if gathered.is_full(run) {
            self.take(gathered, run);
            gathered.begin_next();
        }
    }

    fn take(&mut self, gathered: &Gathered, run: &Definitions) {
        self.functions.follow_renamings(run);
        let window = &Window::new(gathered, &mut self.functions, run);
        let mut links = self.linker.link(window);
        self.sites.judge(window, &mut links);
        self.wakes.add(window, &links);
        self.loops.add(window, &links, &self.sites);
        if let Some(journal) = &mut self.journal {
            journal.add(window, &links);
        }
        // From outside no wake is seen, so there is nothing to replay.
        if window.steps.is_empty() || run.run.is_attached {
            return;
        }
        let regions = openmp::Regions::of(window);
        self.regions.add(&regions);
        let awaited_work = self.spinning.find_awaited_work(window);
        let gpu_calls = self.gpu_calls.explain(window, &links, &mut self.functions);
        for lane in self.subjects.choose(window, &links, &regions, &gpu_calls, &mut self.functions) {
            self.replay.clear_lane(lane);
        }
        let weights =
            stretches::Weights::new(window, &self.subjects, &self.functions, &regions, &awaited_work);
        let stretches = stretches::Stretches::new(window, weights);
        self.replay.run(window, &links, &stretches, &gpu_calls, &self.subjects);
    }
}

/// Takes a run's steps and samples, and passes each full window through the stages.
#[derive(Default)]
pub struct Flow {
    held: Held,
    gathered: Gathered,
    stages: Stages,
    verdict: OnceLock<Verdict>,
}

impl Flow {
    pub fn keep_journal(&mut self, most_waits: usize) {
        self.stages.journal = Some(journal::Journal::new(most_waits));
        self.stages.loops.keeps_series = true;
    }

    pub fn add_steps(&mut self, steps: &Steps, run: &Definitions) {
        self.add(Input::Steps(steps.iter().collect()), run);
    }

    pub fn add_gpu_work(&mut self, work: &GpuWork) {
        self.forget_verdict();
        self.held.add_work(work);
    }

    pub fn add_sample(&mut self, sample: &Sample, run: &Definitions) {
        // Borrowed CPU time is made up for later, so its time says nothing of when it was spent.
        if !sample.is_borrowed || sample.function != 0 {
            self.add(Input::Sample(sample.clone()), run);
        }
    }

    pub fn add_span(&mut self, span: Span, run: &Definitions) {
        self.add(Input::Span(span), run);
    }

    pub fn add_totals(&mut self, totals: &Totals) {
        self.forget_verdict();
        if let Some(total) = &totals.wake {
            self.stages.wakes.add_total(total);
        }
        if let Some(total) = &totals.gpu_wait {
            let work = self.stages.functions.index(Name { function: &total.work, module: gpu::GPU });
            self.stages.replay.gpus.add_total(total, work);
        }
        if let Some(kind) = &totals.wait_kind {
            self.stages.earlier_waits.insert((kind.thread, kind.stack), kind.wait());
        }
    }

    /// Gives the sums of waits as `Totals`, for the start of a new file. It has nothing to do with the replay stage.
    /// Savings and loops cannot be taken up again from sums, so they are not among these.
    pub fn replay(&self, run: &Definitions, emit: &mut dyn FnMut(Totals)) {
        let verdict = self.verdict(run);
        verdict.wakes.totals().for_each(|total| emit(Totals { wake: Some(total), ..Totals::default() }));
        for GpuWait { thread, stack, function, work, sum } in verdict.gpu_waits() {
            let wakes::WakeSum { waits, total_ns, max_ns, .. } = sum;
            let total =
                GpuWaitTotal { thread, stack, function, work: work.function.into(), waits, total_ns, max_ns };
            emit(Totals { gpu_wait: Some(total), ..Totals::default() });
        }
        for (&(thread, stack), &wait) in &verdict.waits {
            let kind = Sample { thread, stack, wait: wait.into(), ..Sample::default() };
            emit(Totals { wait_kind: Some(kind), ..Totals::default() });
        }
    }

    fn add(&mut self, input: Input, run: &Definitions) {
        self.forget_verdict();
        // Earlier inputs are looked at again only when steps come or the queue is full.
        let may_free_others = self.held.is_empty() || matches!(input, Input::Steps(_)) || self.held.is_full();
        self.held.add(input);
        while may_free_others && self.held.has_ready() {
            self.held.pass_on_oldest(&mut self.gathered);
            self.stages.take_if_full(&mut self.gathered, run);
        }
    }

    /// Call it when the run's definitions change.
    pub fn forget_verdict(&mut self) {
        if self.verdict.get().is_some() {
            self.verdict.take();
        }
    }

    /// It works on copies, so that the run may go on afterwards.
    pub fn verdict(&self, run: &Definitions) -> &Verdict {
        self.verdict.get_or_init(|| {
            let mut stages = self.stages.clone();
            let mut gathered = Cow::Borrowed(&self.gathered);
            let mut held = self.held.clone();
            while !held.is_empty() {
                held.pass_on_oldest(gathered.to_mut());
                stages.take_if_full(gathered.to_mut(), run);
            }
            stages.take(&gathered, run);
            Verdict::of(stages, run)
        })
    }
}
