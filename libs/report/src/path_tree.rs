//! Call paths as a tree, in which paths share the frames that they start with.

use crate::interner::Interner;
use std::cmp::Ordering;
use std::hash::Hash;

/// The node that stands for no frame. Every other node has a larger number than its parent.
pub const ROOT: usize = 0;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Node {
    parent: u32,
    frame: u32,
}

/// A tree that still takes paths.
pub struct PathTreeBuilder<Frame> {
    frames: Interner<Frame>,
    nodes: Interner<Node>,
    max_nodes: usize,
    /// The one frame of the paths that find no room.
    overflow: Frame,
    pub has_folded: bool,
}

impl<Frame: Copy + Hash + Eq> PathTreeBuilder<Frame> {
    pub fn new(max_nodes: usize, overflow: Frame) -> Self {
        let mut nodes = Interner::default();
        nodes.index(Node { parent: u32::MAX, frame: u32::MAX });
        Self { frames: Interner::default(), nodes, max_nodes, overflow, has_folded: false }
    }

    pub fn node_count(&self) -> usize {
        self.nodes.keys().len()
    }

    /// Returns the path's last node.
    pub fn insert(&mut self, path: impl Iterator<Item = Frame>) -> usize {
        if self.node_count() < self.max_nodes {
            return path.fold(ROOT, |parent, frame| self.child(parent, frame));
        }
        self.find(path).unwrap_or_else(|| self.overflow_node())
    }

    pub fn overflow_node(&mut self) -> usize {
        self.has_folded = true;
        self.child(ROOT, self.overflow)
    }

    fn child(&mut self, parent: usize, frame: Frame) -> usize {
        let frame = self.frames.index(frame) as u32;
        self.nodes.index(Node { parent: parent as u32, frame })
    }

    fn find(&self, mut path: impl Iterator<Item = Frame>) -> Option<usize> {
        path.try_fold(ROOT, |parent, frame| {
            let frame = self.frames.find(&frame)? as u32;
            self.nodes.find(&Node { parent: parent as u32, frame })
        })
    }

    pub fn finish(self) -> PathTree<Frame> {
        PathTree { frames: self.frames.into_keys(), nodes: self.nodes.into_keys() }
    }
}

pub struct PathTree<Frame> {
    /// Each frame once.
    pub frames: Vec<Frame>,
    nodes: Vec<Node>,
}

impl<Frame: Copy> PathTree<Frame> {
    /// Every node but the root, which has neither a parent nor a frame.
    pub fn nodes(&self) -> std::ops::Range<usize> {
        ROOT + 1..self.nodes.len()
    }

    pub fn parent(&self, node: usize) -> usize {
        self.nodes[node].parent as usize
    }

    pub fn frame_index(&self, node: usize) -> usize {
        self.nodes[node].frame as usize
    }

    pub fn frame(&self, node: usize) -> Frame {
        self.frames[self.frame_index(node)]
    }

    /// The frames from the root down to a node.
    pub fn path(&self, mut node: usize) -> Vec<Frame> {
        let mut path = Vec::new();
        while node != ROOT {
            path.push(self.frame(node));
            node = self.parent(node);
        }
        path.reverse();
        path
    }

    /// Each node before its children, with the children of one node in the given order.
    pub fn depth_first(&self, order: impl Fn(usize, usize) -> Ordering) -> Vec<u32> {
        let parent = |node: &u32| self.nodes[*node as usize].parent;
        let mut by_parent = Vec::from_iter(self.nodes().map(|node| node as u32));
        by_parent
            .sort_unstable_by(|a, b| parent(a).cmp(&parent(b)).then_with(|| order(*a as usize, *b as usize)));
        let children = |node: u32| {
            let from_first = &by_parent[by_parent.partition_point(|other| parent(other) < node)..];
            &from_first[..from_first.iter().take_while(|other| parent(other) == node).count()]
        };
        let mut walk = Vec::with_capacity(by_parent.len());
        let mut pending = Vec::from_iter(children(ROOT as u32).iter().rev().copied());
        while let Some(node) = pending.pop() {
            walk.push(node);
            pending.extend(children(node).iter().rev());
        }
        walk
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_tree_finds_the_paths_that_it_has_and_folds_new_ones() {
        let mut builder = PathTreeBuilder::new(5, '?');
        let ends = ["acd", "ab", "ax", "ac", "y"].map(|path| builder.insert(path.chars()));
        let tree = builder.finish();
        let spelled = |node| String::from_iter(tree.path(node));
        assert_eq!(ends.map(spelled), ["acd", "ab", "?", "ac", "?"]);
        let walk = tree.depth_first(|a, b| tree.frame(a).cmp(&tree.frame(b)));
        let paths = Vec::from_iter(walk.into_iter().map(|node| spelled(node as usize)));
        assert_eq!(paths, ["?", "a", "ab", "ac", "acd"]);
    }
}
