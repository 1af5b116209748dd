//! Says why some rounds of a loop took longer than the others.

use super::wakes::object_name;
use crate::definitions::Definitions;
use crate::flow::Reason;
use crate::flow::rounds::{Blame, Doing, FAULT_NS, Loop, Round};
use crate::stacks::{Name, Place};
use crate::tally::{Tally, grow, total};
use crate::text::{duration, grouped};
use crate::view::View;
use jtrace_trace::{PAGE_FAULTS, Wait};
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

/// A function is rare if it has at most this part of the usual rounds' time.
const RARE_PART: u64 = 50;
/// The deepest function with this much of the extra time, in percent, is the cause.
const MOST_OF_IT: u64 = 80;
const LEAST_FAULTS: u64 = 1000;
const MOST_CAUSES: usize = 3;
const CALLERS_NAMED: usize = 2;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Debug)]
pub enum Kind {
    Cpu,
    Faults,
    Lock,
    Io,
    Sleep,
    OtherThread,
    Queued,
}

pub struct Cause<'run> {
    pub kind: Kind,
    /// The function to look at, or a made-up one.
    pub place: Place<'run>,
    /// The rest of a sentence that starts with "they".
    pub text: String,
    /// Usual rounds spend next to no time there.
    pub is_rare: bool,
    /// The longest first.
    pub rounds: Vec<&'run Round>,
}

/// A function's time in some samples, with its callees.
#[derive(Clone)]
struct Spent<'run> {
    ns: u64,
    depth: usize,
    place: Place<'run>,
    callers: Vec<&'run str>,
}

type ByFunction<'run> = BTreeMap<Name<'run>, Spent<'run>>;

/// The rounds of one loop, with what is usual for them.
pub struct Comparison<'run> {
    run: &'run Definitions,
    /// The longest first.
    late: Vec<&'run Round>,
    in_usual: ByFunction<'run>,
    usual_rounds: u64,
    all_usual_ns: u64,
    /// The least extra time that makes a cause.
    least_ns: u64,
    /// A wait is measured, but CPU time is known only to a sample or two.
    chance_ns: u64,
}

fn spent<'run>(doings: impl Iterator<Item = (Doing, u64)>, run: &'run Definitions) -> ByFunction<'run> {
    let mut by_function = ByFunction::new();
    for (doing, ns) in doings {
        let path = doing.spot.path(run);
        let mut seen = BTreeSet::new();
        for (depth, place) in path.own_places().iter().enumerate() {
            // Recursion counts once.
            if place.is_made_up() || !seen.insert(place.name) {
                continue;
            }
            let callers = path.places[..depth].iter().rev().take(CALLERS_NAMED);
            let spent = by_function.entry(place.name).or_insert_with(|| Spent {
                ns: 0,
                depth,
                place: *place,
                callers: callers.map(|caller| caller.name.function).collect(),
            });
            spent.depth = spent.depth.max(depth);
            grow(&mut spent.ns, ns);
        }
    }
    by_function
}

fn doings_of(rounds: &[&Round]) -> impl Iterator<Item = (Doing, u64)> {
    rounds.iter().flat_map(|round| round.doings.iter().copied())
}

impl<'run> Comparison<'run> {
    /// A round is late from `threshold_ns` on. `rounds` is the number of all of them.
    pub fn new(
        found: &'run Loop,
        rounds: u64,
        usual_ns: u64,
        threshold_ns: u64,
        run: &'run Definitions,
    ) -> Self {
        let mut late = Vec::from_iter(
            found.costliest.iter().chain(&found.longest).filter(|round| round.length_ns >= threshold_ns),
        );
        late.sort_by_key(|round| (Reverse(round.length_ns), round.start, round.thread));
        late.dedup_by_key(|round| (round.start, round.thread));
        let are_most_late = usual_ns >= threshold_ns;
        let mut in_usual =
            if are_most_late || late.is_empty() { ByFunction::new() } else { spent(found.all.iter(), run) };
        for (name, in_late) in spent(doings_of(&late), run) {
            if let Some(usual) = in_usual.get_mut(&name) {
                usual.ns = usual.ns.saturating_sub(in_late.ns);
            }
        }
        let period_ns = 1_000_000_000_u64.checked_div(run.run.frequency_hz.into()).unwrap_or(0);
        Self {
            run,
            usual_rounds: rounds.saturating_sub(late.len() as u64).max(1),
            all_usual_ns: found.all.total().saturating_sub(total(doings_of(&late).map(|(_, ns)| ns))),
            late,
            in_usual,
            least_ns: threshold_ns.saturating_sub(usual_ns) / 4,
            chance_ns: 2 * period_ns,
        }
    }

    pub fn late(&self) -> &[&'run Round] {
        &self.late
    }

    fn usual_ns(&self, spent: &Spent) -> u64 {
        self.in_usual.get(&spent.place.name).map_or(0, |usual| usual.ns)
    }

    fn is_rare(&self, spent: &Spent) -> bool {
        self.usual_ns(spent) <= self.all_usual_ns / RARE_PART
    }

    /// The functions that explain most of the time that these rounds have beyond usual ones, the outermost first.
    fn suspects(&self, rounds: &[&'run Round]) -> Vec<Spent<'run>> {
        let count = rounds.len() as u64;
        let mut suspects = Vec::from_iter(spent(doings_of(rounds), self.run).into_values());
        for spent in &mut suspects {
            let extra_ns =
                spent.ns.saturating_sub((self.usual_ns(spent) / self.usual_rounds).saturating_mul(count));
            spent.ns = if extra_ns >= spent.ns / 4 { extra_ns } else { 0 };
        }
        let most_ns = suspects.iter().map(|spent| spent.ns).max().unwrap_or(0);
        let waits_ns = total(doings_of(rounds).filter(|(doing, _)| doing.wait().is_some()).map(|(_, ns)| ns));
        let chance_ns = if waits_ns >= most_ns / 2 { 0 } else { self.chance_ns };
        let least_ns = self.least_ns.saturating_mul(count).max(chance_ns);
        let has_most = |spent: &Spent| spent.ns >= most_ns / 100 * MOST_OF_IT && most_ns > least_ns;
        let has_half = |spent: &Spent| spent.ns > least_ns.max(most_ns / 2);
        // A helper that every round calls is not what sets these apart. A rare function may have only half of the
        // extra time, as when a late round also holds the work with which the loop catches up.
        let is_rare_with_most = |spent: &Spent| self.is_rare(spent) && has_most(spent);
        let is_rare_with_half = |spent: &Spent| self.is_rare(spent) && has_half(spent);
        if suspects.iter().any(is_rare_with_most) {
            suspects.retain(is_rare_with_most);
        } else if suspects.iter().any(is_rare_with_half) {
            suspects.retain(is_rare_with_half);
        } else {
            suspects.retain(has_most);
        }
        suspects.sort_by_key(|spent| spent.depth);
        suspects
    }

    fn chief_suspect(&self, round: &'run Round) -> Option<Spent<'run>> {
        let mut suspects = self.suspects(&[round]);
        let is_rare = self.is_rare(suspects.first()?);
        if is_rare { suspects.into_iter().next() } else { suspects.pop() }
    }

    /// By chance, a round's few samples may accuse no function, or only a caller of the right one. One sample is enough
    /// in a rare function that other rounds have accused, if chance explains the rest.
    fn accused_elsewhere(&self, round: &'run Round, accused: &BTreeSet<Name>) -> Option<Spent<'run>> {
        let sampled_ns = total(round.doings.iter().map(|(_, ns)| *ns));
        spent(doings_of(&[round]), self.run)
            .into_values()
            .filter(|spent| accused.contains(&spent.place.name) && self.is_rare(spent))
            .filter(|spent| sampled_ns.saturating_sub(spent.ns) <= self.chance_ns)
            .max_by_key(|spent| spent.ns)
    }

    /// The late rounds that each function explains, with its time in them.
    fn late_by_suspect(&self) -> BTreeMap<Name<'run>, (u64, Vec<&'run Round>)> {
        let suspects = Vec::from_iter(self.late.iter().map(|round| self.chief_suspect(round)));
        let accused = BTreeSet::from_iter(suspects.iter().flatten().map(|suspect| suspect.place.name));
        let mut groups = BTreeMap::<Name, (u64, Vec<&Round>)>::new();
        for (round, suspect) in self.late.iter().zip(suspects) {
            let rare = suspect.clone().filter(|suspect| self.is_rare(suspect));
            if let Some(suspect) = rare.or_else(|| self.accused_elsewhere(round, &accused)).or(suspect) {
                let (ns, rounds) = groups.entry(suspect.place.name).or_default();
                grow(ns, suspect.ns);
                rounds.push(round);
            }
        }
        groups
    }

    /// Those that recur first, and then the largest. Being queued counts only if no late round has a cause of its own.
    pub fn causes(&self) -> Vec<Cause<'run>> {
        let groups = self.late_by_suspect().into_values();
        let mut causes =
            Vec::from_iter(groups.filter_map(|(ns, rounds)| Some((ns, self.in_function(rounds)?))));
        if let Some((ns, faults)) = self.unsampled_faults() {
            let is_of_same_rounds =
                |cause: &Cause| faults.rounds.iter().any(|round| round.start == cause.rounds[0].start);
            causes.retain(|(sampled_ns, cause)| *sampled_ns > ns || !is_of_same_rounds(cause));
            if !causes.iter().any(|(_, cause)| is_of_same_rounds(cause)) {
                causes.push((ns, faults));
            }
        }
        // One that is far smaller than another is most likely chance, however often it is seen.
        let most_ns = causes.iter().map(|(ns, _)| *ns).max().unwrap_or(0);
        causes.retain(|(ns, _)| *ns >= most_ns / 50);
        causes.sort_by_key(|(ns, cause)| Reverse(((cause.rounds.len() > 1 && *ns >= most_ns / 10), *ns)));
        let own = causes.into_iter().map(|(_, cause)| cause).take(MOST_CAUSES);
        Vec::from_iter(own.chain(self.queued().filter(|_| most_ns == 0)))
    }

    fn in_function(&self, rounds: Vec<&'run Round>) -> Option<Cause<'run>> {
        let suspect = self.suspects(&rounds).pop()?;
        let mut kinds = Tally::default();
        let mut lines = Tally::default();
        for (doing, ns) in doings_of(&rounds) {
            let path = doing.spot.path(self.run);
            let Some(place) = path.places.iter().rfind(|place| place.name == suspect.place.name) else {
                continue;
            };
            lines.add(*place, ns);
            kinds.add((kind_of(doing, path.calling), path.calling.filter(|_| doing.wait().is_some())), ns);
        }
        let (kind, call) = kinds.top()?;
        let own_place = lines.top()?;
        let each_ns = suspect.ns / rounds.len() as u64;
        let each = duration(each_ns);
        let function = match suspect.callers.join(" and ").as_str() {
            "" => own_place.describe(),
            callers => format!("{}, under {callers}", own_place.describe()),
        };
        let call = call.unwrap_or("a call");
        let blame = rounds.iter().filter_map(|round| round.blame).find(|blame| blame.ns >= each_ns / 3);
        let is_rare = self.is_rare(&suspect);
        let mut cause = Cause { kind, place: own_place, text: String::new(), is_rare, rounds };
        cause.text = match (kind, blame) {
            (Kind::Lock | Kind::OtherThread, Some(blame)) => {
                format!("waited {each} in {function}, {}", self.blame(&blame, &mut cause))
            }
            (Kind::Lock, None) => format!("waited {each} for a lock in {function}"),
            (Kind::Faults, _) => format!("spent {each} more on page faults in {function}"),
            (Kind::Cpu, _) => format!("computed for {each} more in {function}"),
            (Kind::Io, _) => format!("waited {each} for a file or a device, in {call} in {function}"),
            _ => {
                cause.kind = Kind::Sleep;
                format!("waited {each} in {call} in {function}")
            }
        };
        Some(cause)
    }

    /// Moves the cause to the other thread, and returns the end of the sentence about it.
    fn blame(&self, blame: &Blame, cause: &mut Cause<'run>) -> String {
        let waker = self.run.path_to_meeting(blame.waker, &View::default()).leaf();
        let busiest = blame.busiest.map(|spot| spot.path(self.run).leaf());
        if blame.reason != Reason::Lock {
            cause.kind = Kind::OtherThread;
            if let Some(busiest) = busiest {
                cause.place = busiest;
            } else if blame.waker != 0 {
                cause.place = waker;
            }
            return format!("while another thread ran {}", cause.place.describe());
        }
        // A function that unlocks as its last act has no frame by then.
        let waker = busiest.filter(|_| waker.name.module.is_empty()).unwrap_or(waker);
        cause.kind = Kind::Lock;
        cause.place = waker;
        let lock = object_name(blame.medium, blame.name, None, self.run);
        let meanwhile = busiest
            .filter(|busiest| busiest.name != waker.name)
            .map(|busiest| format!(" while it ran {}", busiest.name.function));
        format!("for {lock}, which {} held{}", waker.describe(), meanwhile.unwrap_or_default())
    }

    /// The timer takes no samples in page faults, but the kernel counts them.
    fn unsampled_faults(&self) -> Option<(u64, Cause<'run>)> {
        let unsampled_ns = |round: &Round| {
            round
                .length_ns
                .saturating_sub(round.queued_ns)
                .saturating_sub(total(round.doings.iter().map(|(_, ns)| *ns)))
        };
        let has_faulted = |round: &&Round| {
            round.faults >= LEAST_FAULTS
                && unsampled_ns(round) > self.least_ns
                && round.faults.saturating_mul(10 * FAULT_NS) >= unsampled_ns(round)
        };
        let rounds = Vec::from_iter(self.late.iter().copied().filter(has_faulted));
        let faults = grouped(rounds.first()?.faults);
        let rare = spent(doings_of(&rounds), self.run).into_values().filter(|spent| self.is_rare(spent));
        let (place, text) = match rare.max_by_key(|spent| (spent.ns, spent.depth)) {
            Some(spent) => (
                spent.place,
                format!("had about {faults} page faults, most likely in {}", spent.place.describe()),
            ),
            None => (
                Place::named(PAGE_FAULTS),
                format!("had about {faults} page faults, which --sample perf can place"),
            ),
        };
        let ns = total(rounds.iter().map(|round| unsampled_ns(round)));
        Some((ns, Cause { kind: Kind::Faults, place, text, is_rare: true, rounds }))
    }

    fn queued(&self) -> Option<Cause<'run>> {
        let rounds =
            Vec::from_iter(self.late.iter().copied().filter(|round| round.queued_ns > 2 * self.least_ns));
        let longest_ns = rounds.iter().map(|round| round.queued_ns).max()?;
        let text = format!("waited up to {} for a processor", duration(longest_ns));
        let place = Place::named("(queued)");
        Some(Cause { kind: Kind::Queued, place, text, is_rare: true, rounds })
    }
}

fn kind_of(doing: Doing, calling: Option<&str>) -> Kind {
    match doing.wait() {
        None if calling == Some(PAGE_FAULTS) => Kind::Faults,
        None => Kind::Cpu,
        Some(Wait::Lock) => Kind::Lock,
        Some(Wait::Io | Wait::Other) => Kind::Io,
        Some(Wait::Sleep) => Kind::Sleep,
        Some(Wait::Idle) => Kind::OtherThread,
    }
}

/// `41.2 ms at 0.833412 s in thread 1234`, for the first few.
pub fn describe_slowest(rounds: &[&Round], run: &Definitions) -> Vec<String> {
    let describe = |round: &&Round| {
        let tid = run.threads.get(&round.thread).map_or(0, |thread| thread.tid);
        format!("{} at {:.6} s in thread {tid}", duration(round.length_ns), round.start as f64 / 1e9)
    };
    rounds.iter().take(3).map(describe).collect()
}
