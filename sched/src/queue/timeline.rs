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

/// Slots in the order of their keys, and then of themselves.
#[derive(Clone, Default)]
pub(super) struct Timeline {
    nodes: Vec<Node>,
    free: Vec<u32>,
    root: u32,
    /// The number of levels; 0 until the first insertion.
    height: u32,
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
        (self.root, self.height) = (0, 0);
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
            Some(only) if only.entries().is_empty() => only.begin(key, mark, slot),
            _ => self.insert_among_others(key, mark, slot),
        }
    }

    fn insert_among_others(&mut self, key: VirtualTime, mark: VirtualTime, slot: Slot) {
        // An insertion may split a node on every level, and add a root.
        let needed = self.nodes.len() - self.free.len() + self.height as usize + 1;
        if self.node_limit.is_some_and(|limit| needed > limit) {
            self.rebuild();
        }
        if self.height == 0 {
            (self.root, self.height) = (self.allocate(), 1);
        }
        if let Some(right) = self.insert_below(self.root, self.height, Entry::new(key, mark, slot)) {
            let left = self.summary(self.root);
            (self.root, self.height) = (self.allocate(), self.height + 1);
            self.nodes[self.root as usize].insert(0, left);
            self.nodes[self.root as usize].insert(1, right);
        }
    }

    /// Removes `slot`, which was inserted with `key`.
    #[inline]
    pub fn remove(&mut self, key: VirtualTime, slot: Slot) {
        match &mut self.nodes[self.root as usize] {
            only if only.entries().len() == 1 => only.clear(),
            _ => self.remove_from_others(key, slot),
        }
    }

    fn remove_from_others(&mut self, key: VirtualTime, slot: Slot) {
        self.remove_below(self.root, self.height, &Entry::new(key, key, slot));
        while let (2.., [only]) = (self.height, self.nodes[self.root as usize].entries()) {
            self.free.push(self.root);
            (self.root, self.height) = (only.child, self.height - 1);
        }
    }

    #[inline]
    pub fn first(&self) -> Option<Slot> {
        Some(self.nodes.get(self.root as usize)?.entries().first()?.slot)
    }

    /// The first whose mark `now` has reached; failing that, the first of those that it will reach next.
    #[inline]
    pub fn first_eligible(&self, now: VirtualTime) -> Option<Slot> {
        let root = self.nodes.get(self.root as usize).filter(|root| !root.entries().is_empty())?;
        let search = |now: VirtualTime| {
            let reached =
                |node: &Node| node.entries().iter().find(|entry| !now.is_before(entry.mark)).copied();
            (1..self.height).try_fold(reached(root)?, |entry, _| reached(&self.nodes[entry.child as usize]))
        };
        search(now).or_else(|| search(root.summary(self.root).mark)).map(|entry| entry.slot)
    }

    /// Every slot in order.
    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = Slot> + '_ {
        self.entries().map(|entry| entry.slot)
    }

    /// Each leaf costs one descent, and nothing is allocated.
    #[inline]
    fn entries(&self) -> impl Iterator<Item = &Entry> {
        let root = self.nodes.get(self.root as usize).map_or(&[][..], Node::entries);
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
        let (mut entries, mut next) = (self.nodes[self.root as usize].entries(), None);
        for _ in 1..self.height {
            let at = entries.iter().take_while(|entry| !entry.follows(first)).count();
            (entries, next) =
                (self.nodes[entries[at - 1].child as usize].entries(), entries.get(at).or(next));
        }
        (entries, next)
    }

    /// Returns the summary of a new right sibling, if `index` had to split.
    fn insert_below(&mut self, index: u32, level: u32, mut new: Entry) -> Option<Entry> {
        let entries = self.nodes[index as usize].entries();
        let mut at = entries.len() - entries.iter().rev().take_while(|entry| entry.follows(&new)).count();
        if level > 1 {
            at = at.max(1);
            let child = entries[at - 1].child;
            let sibling = self.insert_below(child, level - 1, new);
            let summary = self.summary(child);
            self.nodes[index as usize].set(at - 1, summary);
            new = sibling?;
        }
        if !self.nodes[index as usize].is_full() {
            self.nodes[index as usize].insert(at, new);
            return None;
        }
        let right = self.allocate();
        let [old, sibling] =
            self.nodes.get_disjoint_mut([index as usize, right as usize]).expect("two nodes");
        match old.split(sibling) {
            kept if at <= kept => old.insert(at, new),
            kept => sibling.insert(at - kept, new),
        }
        Some(self.summary(right))
    }

    fn remove_below(&mut self, index: u32, level: u32, old: &Entry) {
        let entries = self.nodes[index as usize].entries();
        let at = entries[1..].iter().take_while(|entry| !entry.follows(old)).count();
        let Entry { child, slot, .. } = entries[at];
        debug_assert!(level > 1 || slot == old.slot, "a task is removed with the key that it came with");
        if level > 1 {
            self.remove_below(child, level - 1, old);
            if !self.nodes[child as usize].entries().is_empty() {
                let summary = self.summary(child);
                return self.nodes[index as usize].set(at, summary);
            }
            self.free.push(child);
        }
        self.nodes[index as usize].remove(at);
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
