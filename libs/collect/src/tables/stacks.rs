//! Gives each distinct stack an id, as a tree in which a node is a location and its caller's node.
//!
//! Recursive code has no end of stacks. Once the tree is full, a new stack keeps only its innermost frames, under
//! one made-up root. So the time in each function itself stays right, and what is lost is the far callers.

use super::{Definitions, Notes, lock};
use crate::emitted::Emitted;
use jtrace_trace::{Frame, Location, LocationId, Stack, StackId};
use rustc_hash::FxHashMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

const MOST_NODES: usize = 700_000;
/// Room that is kept for shortened stacks. The two together fill a hash table of 2^20 entries.
const SPARE_NODES: usize = 200_000;
/// Enough to get out of libc and the standard library, as a rule.
const FRAMES_KEPT: usize = 6;
/// Code that is generated again and again has no end of addresses.
const MOST_GENERATED: u32 = 200_000;
const FOLDED: &str = "(other stacks)";

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Node {
    caller: StackId,
    location: LocationId,
    is_cut: bool,
}

#[derive(Default)]
struct Tree {
    ids: FxHashMap<Node, StackId>,
    /// The stack that was looked up last, outermost first. The next usually shares most of it, and this is quicker to search.
    latest: Vec<(Node, StackId)>,
}

impl Tree {
    /// `depth` is the number of the node's callers in the stack that is being looked up.
    fn find(&mut self, depth: usize, node: Node) -> Option<StackId> {
        if let Some(&(latest, id)) = self.latest.get(depth)
            && latest == node
        {
            return Some(id);
        }
        let id = *self.ids.get(&node)?;
        self.set_latest(depth, node, id);
        Some(id)
    }

    fn add(&mut self, depth: usize, node: Node) -> StackId {
        let id = StackId(self.ids.len() as u32 + 1);
        self.ids.insert(node, id);
        self.set_latest(depth, node, id);
        id
    }

    fn set_latest(&mut self, depth: usize, node: Node, id: StackId) {
        self.latest.truncate(depth);
        self.latest.push((node, id));
    }
}

pub struct Stacks {
    definitions: Definitions,
    notes: Notes,
    most_nodes: usize,
    tree: Mutex<Tree>,
    last_location: AtomicU32,
    generated_locations: AtomicU32,
    made_up: Mutex<FxHashMap<&'static str, LocationId>>,
}

impl Stacks {
    pub(super) fn new(definitions: Definitions, notes: Notes) -> Self {
        Self {
            definitions,
            notes,
            most_nodes: MOST_NODES,
            tree: Mutex::default(),
            last_location: AtomicU32::new(0),
            generated_locations: AtomicU32::new(0),
            made_up: Mutex::default(),
        }
    }

    /// The caller must see that a `Location` is sent for it.
    pub fn new_location(&self) -> LocationId {
        LocationId(self.last_location.fetch_add(1, Relaxed) + 1)
    }

    /// The same for code that is in no file, unless there has been too much of that.
    pub fn new_generated_location(&self) -> Option<LocationId> {
        let count_one = |count| (count < MOST_GENERATED).then_some(count + 1);
        #[allow(deprecated, reason = "its successor needs Rust 1.95")]
        let counted = self.generated_locations.fetch_update(Relaxed, Relaxed, count_one);
        if counted == Ok(MOST_GENERATED - 1) {
            self.notes
                .say("generated code has too many addresses to keep apart, so later ones have no names.");
        }
        counted.ok().map(|_| self.new_location())
    }

    /// A frame that stands for no address.
    pub fn made_up_location(&self, name: &'static str) -> LocationId {
        *lock(&self.made_up).entry(name).or_insert_with(|| {
            let id = self.new_location();
            let frames = vec![Frame { function: name.into(), ..Frame::default() }];
            self.definitions.send(Location { id: id.0, frames, ..Location::default() });
            id
        })
    }

    /// `locations` are innermost first. A cut stack is not known to reach its thread's start.
    pub fn id(&self, locations: &[LocationId], is_cut: bool) -> StackId {
        let tree = &mut lock(&self.tree);
        if let Some(id) = self.find_or_add(tree, StackId::NONE, locations, is_cut, self.most_nodes) {
            return id;
        }
        let root = [self.made_up_location(FOLDED)];
        let known = tree.ids.len();
        let root = self.find_or_add(tree, StackId::NONE, &root, true, usize::MAX).unwrap_or_default();
        if tree.ids.len() != known {
            self.notes.say(format!("there are too many different stacks to keep apart, so later ones keep only their innermost {FRAMES_KEPT} frames, under {FOLDED}."));
        }
        let limit = self.most_nodes + SPARE_NODES;
        let mut innermost = |frames: usize, limit| {
            self.find_or_add(tree, root, &locations[..frames.min(locations.len())], true, limit)
        };
        // The last quarter of the spare room is kept for stacks of one frame.
        innermost(FRAMES_KEPT, limit - SPARE_NODES / 4).or_else(|| innermost(1, limit)).unwrap_or(root)
    }

    /// `None` if the tree would have to grow past `limit`.
    fn find_or_add(
        &self,
        tree: &mut Tree,
        root: StackId,
        locations: &[LocationId],
        is_cut: bool,
        limit: usize,
    ) -> Option<StackId> {
        let mut caller = root;
        for (depth, &location) in locations.iter().rev().enumerate() {
            let node = Node { caller, location, is_cut };
            let inner_frames = locations.len() - 1 - depth;
            caller = match tree.find(depth, node) {
                Some(known) => known,
                None if tree.ids.len() + inner_frames >= limit => return None,
                None => {
                    let id = tree.add(depth, node);
                    let stack = Stack { id: id.0, caller: caller.0, location: location.0, cut: is_cut };
                    self.definitions.send_bare(Emitted::Stack(stack));
                    id
                }
            };
        }
        Some(caller)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tables::{Tables, testing};
    use jtrace_trace::Event;

    #[test]
    fn a_full_tree_keeps_the_innermost_frames_of_new_stacks_and_says_so() {
        let (mut tables, definitions) = Tables::new();
        tables.stacks.most_nodes = 25;
        let stack = |outermost: u32| {
            let locations: Vec<_> = (100..119).chain([outermost]).map(LocationId).collect();
            tables.stacks.id(&locations, false)
        };
        let [first, second, third] = [200, 201, 202].map(stack);
        assert_eq!((stack(200), second), (first, third));
        let events = testing::events(&definitions);
        let stacks: Vec<&Stack> = events
            .iter()
            .filter_map(|event| if let Event::Stack(stack) = event { Some(stack) } else { None })
            .collect();
        assert_eq!(stacks.len(), 20 + 1 + FRAMES_KEPT);
        let folded = stacks[second.0 as usize - 1];
        assert_eq!((folded.location, folded.cut), (100, true));
        assert!(events.iter().any(|event| matches!(event, Event::Note(note) if note.text.contains(FOLDED))));
    }
}
