//! `call_tree`, from each thread's start downwards, and `callers`, from a function upwards.

use super::wall::with_time_columns;
use crate::caps::{MAX_PATHS, OTHER_STACKS};
use crate::path_tree::{PathTree, PathTreeBuilder, ROOT};
use crate::profile::{self, Slice};
use crate::report::Report;
use crate::stacks::{Name, OUTER_FRAMES, Place};
use crate::summary::Summary;
use crate::table::{Columns, Table};
use crate::text::{duration, grouped, percent, printable};
use crate::times::{TimeSplit, Times};
use crate::view::View;
use std::cmp::Reverse;

/// The indented form leaves out branches with a smaller share than this, in percent.
const LEAST_SHOWN: f64 = 0.5;
const DEEPEST_INDENT: usize = 30;

pub const CALL_TREE: Report = Report {
    text: Some(|runs, view| Tree::new(runs, view, Direction::TopDown).indented()),
    usual: false,
    ..Report::new("call_tree", "Call Tree", |runs, view| Tree::new(runs, view, Direction::TopDown).table())
};

pub const CALLERS: Report = Report {
    text: Some(|runs, view| Tree::new(runs, view, Direction::BottomUp).indented()),
    usual: false,
    ..Report::new("callers", "Callers", |runs, view| Tree::new(runs, view, Direction::BottomUp).table())
};

#[derive(Clone, Copy, PartialEq)]
pub enum Direction {
    TopDown,
    /// From the functions in focus with their callees, or else from each function with its own time.
    BottomUp,
}

impl Direction {
    /// The places that a slice adds to the tree, and how much of its time is the own time of their row.
    fn path<'run>(self, Slice { path, times, .. }: Slice<'run>, view: &View) -> (Vec<Place<'run>>, Times) {
        let leaf = path.own_places().len() - 1;
        let mut places = path.places;
        if self == Self::TopDown {
            if path.is_cut {
                places.insert(0, Place::named(OUTER_FRAMES));
            }
            return (places, times);
        }
        let start = places.iter().rposition(|place| view.is_focus(place.name.function)).unwrap_or(leaf);
        places.truncate(start + 1);
        places.reverse();
        (places, if start == leaf { times } else { Times::default() })
    }
}

pub struct PathRow<'run> {
    pub path: Vec<Name<'run>>,
    /// Of the path's last function.
    pub is_inlined: bool,
    pub times: TimeSplit,
}

/// Each row repeats its whole path, so rows are made when they are read.
pub struct Tree<'run> {
    paths: PathTree<Name<'run>>,
    /// By node, as is `is_inlined`.
    times: Vec<TimeSplit>,
    is_inlined: Vec<bool>,
    /// Each node before its children, the busiest first.
    order: Vec<u32>,
    has_folded: bool,
}

impl<'run> Tree<'run> {
    pub fn new(runs: &'run [Summary], view: &View, direction: Direction) -> Self {
        let mut builder = PathTreeBuilder::new(MAX_PATHS, Place::named(OTHER_STACKS).name);
        let mut times = vec![TimeSplit::default()];
        let mut is_inlined = vec![false];
        for slice in profile::longest_slices_first(runs, view) {
            let all = slice.times;
            let (places, own) = direction.path(slice, view);
            let last = builder.insert(places.iter().map(|place| place.name));
            // New nodes are the end of the path.
            let new_nodes = builder.node_count() - times.len();
            let is_folded = builder.has_folded;
            is_inlined.extend(
                places[places.len() - new_nodes..].iter().map(|place| place.is_inlined && !is_folded),
            );
            times.resize(builder.node_count(), TimeSplit::default());
            times[last] += TimeSplit::new(&all, &own);
        }
        let has_folded = builder.has_folded;
        let paths = builder.finish();
        for node in paths.nodes().rev() {
            // Going upwards, every row shows the own time of the function that it starts from.
            let own = if direction == Direction::BottomUp { times[node].own } else { 0 };
            let of_child = TimeSplit { own, ..times[node] };
            times[paths.parent(node)] += of_child;
        }
        let rank = |node: usize| (Reverse((times[node].busy(), times[node].total())), paths.frame(node));
        let order = paths.depth_first(|a, b| rank(a).cmp(&rank(b)));
        Self { paths, times, is_inlined, order, has_folded }
    }

    pub fn row_count(&self) -> usize {
        self.order.len()
    }

    pub fn row(&self, index: usize) -> PathRow<'run> {
        let node = self.order[index] as usize;
        PathRow { path: self.paths.path(node), is_inlined: self.is_inlined[node], times: self.times[node] }
    }

    fn table(self) -> Table<'run> {
        let names = |row: &PathRow| Vec::from_iter(row.path.iter().map(|name| name.function.to_string()));
        let columns =
            with_time_columns(Columns::<PathRow>::new().with("path", "Path", names), |row| row.times);
        Table::computed(columns, self.row_count(), move |index| self.row(index))
    }

    fn indented(&self) -> String {
        let whole = self.times[ROOT];
        let is_shown = |index: &usize| {
            let times = self.times[self.order[*index] as usize];
            percent(times.busy(), whole.busy()).max(percent(times.idle, whole.total())) >= LEAST_SHOWN
        };
        let shown = Vec::from_iter((0..self.row_count()).filter(is_shown));
        let mut text =
            format!(" {:>8} {:>8} {:>8} {:>8} {:>8}  Function\n", "Total", "Self", "CPU", "Wait", "Idle");
        text.extend(shown.iter().map(|index| indented_line(&self.row(*index))));
        if shown.len() < self.row_count() {
            text += &format!(" Branches under {LEAST_SHOWN}% are left out: --format csv has all.\n");
        }
        if self.has_folded {
            let cap = grouped(MAX_PATHS as u64);
            text += &format!(
                " There are over {cap} paths, so those with the least time are added up as {OTHER_STACKS}.\n"
            );
        }
        text
    }
}

fn indented_line(PathRow { path, is_inlined, times }: &PathRow) -> String {
    let cell = |ns| format!(" {:>8}", if ns == 0 { "-".into() } else { duration(ns) });
    let cells = [times.total(), times.own, times.cpu, times.wait, times.idle].map(cell).concat();
    let depth = path.len() - 1;
    let indent = "  ".repeat(depth.min(DEEPEST_INDENT));
    let mark = if *is_inlined { " [inlined]" } else { "" };
    format!("{cells}  {indent}{}{mark}\n", printable(path[depth].function))
}
