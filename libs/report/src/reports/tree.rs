//! `call_tree`, from each thread's start downwards, and `callers`, from a function upwards.

use super::wall::{TIME_COLUMNS, time_cells};
use crate::profile;
use crate::stacks::{Name, Place};
use crate::table::{Cell, Table};
use crate::text::{duration, percent, printable};
use crate::times::Times;
use crate::{Report, Summary, View};
use std::cmp::Reverse;
use std::collections::BTreeMap;

/// The indented form leaves out branches with a smaller share than this, in percent.
const LEAST_SHOWN: f64 = 0.5;

pub const CALL_TREE: Report = Report {
    text: Some(|runs, view| Tree::top_down(runs, view).indented()),
    usual: false,
    ..Report::new("call_tree", "Call Tree", |runs, view| Tree::top_down(runs, view).table())
};

pub const CALLERS: Report = Report {
    text: Some(|runs, view| Tree::bottom_up(runs, view).indented()),
    usual: false,
    ..Report::new("callers", "Callers", |runs, view| Tree::bottom_up(runs, view).table())
};

#[derive(Default)]
struct Node<'run> {
    place: Place<'run>,
    all: Times,
    own: Times,
    children: BTreeMap<Name<'run>, usize>,
}

/// Node 0 is the root, which stands for no function.
struct Tree<'run>(Vec<Node<'run>>);

impl<'run> Tree<'run> {
    fn top_down(runs: &'run [Summary], view: &View) -> Self {
        let mut tree = Self(vec![Node::default()]);
        for slice in profile::slices(runs, view) {
            let unknown = slice.path.is_cut.then_some(Place::named("(outer frames unknown)"));
            let last = tree.add(unknown.iter().chain(&slice.path.places), slice.times, Times::default());
            tree.0[last].own += slice.times;
        }
        tree
    }

    /// From the functions in focus with their callees, or else from each function with its own time.
    fn bottom_up(runs: &'run [Summary], view: &View) -> Self {
        let mut tree = Self(vec![Node::default()]);
        for slice in profile::slices(runs, view) {
            let places = &slice.path.places;
            let start =
                places.iter().rposition(|place| view.is_focus(place.name)).unwrap_or(places.len() - 1);
            let own = if start + 1 == places.len() { slice.times } else { Times::default() };
            tree.add(places[..=start].iter().rev(), slice.times, own);
        }
        tree
    }

    /// Returns the path's last node.
    fn add<'path>(&mut self, path: impl Iterator<Item = &'path Place<'run>>, all: Times, own: Times) -> usize
    where
        'run: 'path,
    {
        self.0[0].all += all;
        path.fold(0, |parent, place| {
            let new = self.0.len();
            let node = *self.0[parent].children.entry(place.name).or_insert(new);
            if node == new {
                self.0.push(Node { place: *place, ..Node::default() });
            }
            self.0[node].all += all;
            self.0[node].own += own;
            node
        })
    }

    /// Each node with its depth from 0, before its children, the busiest first.
    fn walk(&self) -> impl Iterator<Item = (usize, &Node<'run>)> {
        let mut pending = vec![(0, &self.0[0])];
        let all = std::iter::from_fn(move || {
            let (depth, node) = pending.pop()?;
            let mut children: Vec<_> =
                node.children.values().map(|child| (depth + 1, &self.0[*child])).collect();
            children.sort_by_key(|(_, child)| Reverse((child.all.busy(), child.all.total())));
            pending.extend(children.into_iter().rev());
            Some((depth, node))
        });
        all.skip(1).map(|(depth, node)| (depth - 1, node))
    }

    fn table(&self) -> Table {
        let mut path = Vec::new();
        let row = |(depth, node): (usize, &Node)| {
            path.truncate(depth);
            path.push(node.place.name.function.to_string());
            [Cell::List(path.clone())].into_iter().chain(time_cells(&node.all, &node.own)).collect()
        };
        Table::new(&[&[("path", "Path")][..], &TIME_COLUMNS].concat(), self.walk().map(row))
    }

    fn indented(&self) -> String {
        let whole = self.0[0].all;
        let is_shown = |node: &Node| {
            percent(node.all.busy(), whole.busy()).max(percent(node.all.idle(), whole.total())) >= LEAST_SHOWN
        };
        let mut text =
            format!(" {:>8} {:>8} {:>8} {:>8} {:>8}  Function\n", "Total", "Self", "CPU", "Wait", "Idle");
        for (depth, node) in self.walk().filter(|(_, node)| is_shown(node)) {
            let times = [node.all.total(), node.own.total(), node.all.cpu, node.all.wait(), node.all.idle()];
            text.extend(times.map(|ns| format!(" {:>8}", if ns == 0 { "-".into() } else { duration(ns) })));
            let inlined = if node.place.is_inlined { " [inlined]" } else { "" };
            text += &format!(
                "  {:indent$}{}{inlined}\n",
                "",
                printable(node.place.name.function),
                indent = depth.min(30) * 2
            );
        }
        if self.walk().any(|(_, node)| !is_shown(node)) {
            text += &format!(" Branches under {LEAST_SHOWN}% are left out: --format csv has all.\n");
        }
        text
    }
}
