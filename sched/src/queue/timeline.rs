//! An ordered set of tasks that can find its first eligible member in O(log n).
//!
//! It is a B+-tree in an arena. Every entry of an inner node holds the first key of its subtree and the
//! least `mark` in it, so a search for a mark never backs up. A node is freed when it empties and is never
//! merged: tasks enter at the back of the line and leave at the front, which empties nodes by itself.
//!
//! Most queues have one waiter or none, so those cases come first. A root of one entry is always a leaf.

use alloc::vec::Vec;

use super::Slot;
use super::node::{Entry, FANOUT, Node};
use crate::VirtualTime;

/// Each level takes 32 times as many insertions to fill as the one below, so a thirteenth would take 2⁶⁰.
const MAX_HEIGHT: usize = 12;

/// Slots in the order of their keys, and then of themselves.
#[derive(Clone, Default)]
pub(super) struct Timeline {
    nodes: Vec<Node>,
    free: Vec<u32>,
    root: u32,
    /// The number of levels; 0 until the first insertion.
    height: u32,
    first: Option<Slot>,
    /// After `reserve`: the most nodes that may be in use, and room for every entry during a rebuild.
    node_limit: Option<usize>,
    scratch: Vec<Entry>,
}

impl Timeline {
    /// Makes room for `tasks` entries. Nodes are never merged, so many can be nearly empty, and the tree is rebuilt
    /// if they run out. A rebuilt tree's nodes are half full, and take about half of this room.
    pub fn reserve(&mut self, tasks: usize) {
        let nodes = if tasks <= FANOUT { 1 } else { 4 * tasks / FANOUT + 8 };
        self.nodes.reserve_exact(nodes.saturating_sub(self.nodes.len()));
        if nodes > 1 {
            self.free.reserve(nodes);
            self.scratch.reserve(tasks);
            self.node_limit = Some(nodes);
        }
    }

    #[cold]
    fn rebuild(&mut self) {
        let mut entries = core::mem::take(&mut self.scratch);
        entries.extend(self.entries());
        self.nodes.clear();
        self.free.clear();
        (self.root, self.height, self.first) = (0, 0, None);
        let limit = self.node_limit.take();
        for entry in entries.drain(..) {
            self.insert(entry.key, entry.mark, entry.slot);
        }
        // If it has outgrown its reservation, it grows as usual from now on.
        self.node_limit = limit.filter(|&limit| self.nodes.len() <= limit * 3 / 4);
        self.scratch = entries;
    }

    #[inline]
    pub fn insert(&mut self, key: VirtualTime, mark: VirtualTime, slot: Slot) {
        match self.nodes.get_mut(self.root as usize) {
            Some(only) if self.first.is_none() => {
                only.begin(Entry::new(key, mark, slot));
                self.first = Some(slot);
            }
            _ => self.insert_among_others(key, mark, slot),
        }
    }

    /// One descent, which splits the full nodes on its way.
    fn insert_among_others(&mut self, key: VirtualTime, mark: VirtualTime, slot: Slot) {
        // An insertion may split a node on every level, and add a root.
        let needed = || self.nodes.len() - self.free.len() + self.height as usize + 1;
        if self.node_limit.is_some_and(|limit| needed() > limit) {
            self.rebuild();
        }
        if self.nodes.get(self.root as usize).is_none_or(Node::is_full) {
            self.add_level();
        }
        let (new, mut index, mut level) = (Entry::new(key, mark, slot), self.root, self.height);
        loop {
            let at = self.nodes[index as usize].place_from_back(&new);
            if level == 1 {
                // Any other leaf begins before `new`.
                if at == 0 {
                    self.first = Some(slot);
                }
                return self.nodes[index as usize].insert(at, new);
            }
            let child = self.nodes[index as usize].entry(at.max(1) - 1).child;
            if self.nodes[child as usize].is_full() {
                self.split(index, at.max(1) - 1);
            } else {
                self.nodes[index as usize].include(at, &new);
                (index, level) = (child, level - 1);
            }
        }
    }

    #[cold]
    fn add_level(&mut self) {
        let below = (self.height > 0).then(|| self.summary(self.root));
        (self.root, self.height) = (self.allocate(), self.height + 1);
        below.inspect(|&below| self.nodes[self.root as usize].begin(below));
    }

    /// Splits the child `at` of `parent`, which has room for another.
    #[cold]
    fn split(&mut self, parent: u32, at: usize) {
        let (left, right) = (self.nodes[parent as usize].entry(at).child, self.allocate());
        let [old, new] = self.nodes.get_disjoint_mut([left as usize, right as usize]).expect("two nodes");
        old.split(new);
        let (left, right) = (self.summary(left), self.summary(right));
        self.nodes[parent as usize].set(at, left);
        self.nodes[parent as usize].insert(at + 1, right);
    }

    /// Removes `slot`, which was inserted with `key`.
    #[inline]
    pub fn remove(&mut self, key: VirtualTime, slot: Slot) {
        match &mut self.nodes[self.root as usize] {
            only if only.len() == 1 => {
                only.clear();
                self.first = None;
            }
            _ => self.remove_from_others(key, slot),
        }
    }

    fn remove_from_others(&mut self, key: VirtualTime, slot: Slot) {
        let (old, mut index, mut path) = (Entry::new(key, key, slot), self.root, [(0, 0); MAX_HEIGHT]);
        let path = &mut path[..self.height as usize - 1];
        for step in path.iter_mut() {
            let at = self.nodes[index as usize].find_from_front(&old);
            (*step, index) = ((index, at as u32), self.nodes[index as usize].entry(at).child);
        }
        let mut node = &mut self.nodes[index as usize];
        let at = node.entries().iter().position(|entry| entry.slot == slot);
        node.remove(at.expect("a task is removed with the key that it came with"));
        for &(parent, at) in path.iter().rev() {
            let (summary, is_empty) = (node.summary(index), node.len() == 0);
            node = &mut self.nodes[parent as usize];
            if is_empty {
                self.free.push(index);
                node.remove(at as usize);
            } else {
                node.set(at as usize, summary);
            }
            index = parent;
        }
        self.first = Some(node.entry(0).slot);
        while node.len() == 1 && self.height > 1 {
            self.free.push(self.root);
            (self.root, self.height) = (node.entry(0).child, self.height - 1);
            node = &mut self.nodes[self.root as usize];
        }
    }

    #[inline]
    pub fn first(&self) -> Option<Slot> {
        self.first
    }

    /// The first whose mark `now` has reached; failing that, the first of those that it will reach next.
    #[inline]
    pub fn first_eligible(&self, now: VirtualTime) -> Option<Slot> {
        self.first?;
        let mut node = &self.nodes[self.root as usize];
        let least = node.summary(self.root).mark;
        let now = if now.is_before(least) { least } else { now };
        for _ in 1..self.height {
            node = &self.nodes[node.first_reached(now).child as usize];
        }
        Some(node.first_reached(now).slot)
    }

    /// Every slot in order.
    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = Slot> + '_ {
        self.entries().map(|entry| entry.slot)
    }

    /// Each leaf costs one descent, and nothing is allocated.
    #[inline]
    fn entries(&self) -> impl Iterator<Item = &Entry> {
        let root = self.first.map_or(&[][..], |_| self.nodes[self.root as usize].entries());
        let (mut leaf, mut next) = if self.height > 1 { (&[][..], root.first()) } else { (root, None) };
        core::iter::from_fn(move || {
            if leaf.is_empty() {
                (leaf, next) = self.leaf_of(next?);
            }
            leaf.split_off_first()
        })
    }

    /// The leaf that begins with `first`, and what the next one begins with.
    fn leaf_of(&self, first: &Entry) -> (&[Entry], Option<&Entry>) {
        let (mut node, mut next) = (&self.nodes[self.root as usize], None);
        for _ in 1..self.height {
            let at = node.find_from_front(first);
            (node, next) = (&self.nodes[node.entry(at).child as usize], node.entries().get(at + 1).or(next));
        }
        (node.entries(), next)
    }

    #[inline]
    fn summary(&self, child: u32) -> Entry {
        self.nodes[child as usize].summary(child)
    }

    /// An empty node.
    fn allocate(&mut self) -> u32 {
        let index = self.free.pop().unwrap_or_else(|| {
            self.nodes.push(Node::new());
            self.nodes.len() as u32 - 1
        });
        self.nodes[index as usize].clear();
        index
    }
}
