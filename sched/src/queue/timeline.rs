//! An ordered set of tasks that can find its first eligible member in O(log n).
//!
//! It is a B+-tree in an arena. Every entry of an inner node holds the first key of its subtree and the
//! least `mark` in it, so a search for a mark never backs up. A node is freed when it empties and is never
//! merged: tasks enter at the back of the line and leave at the front, which empties nodes by itself.

use alloc::vec::Vec;

use super::Slot;
use crate::VirtualTime;

const FANOUT: usize = 16;

/// In a leaf, one task. In an inner node, the summary of `child`.
#[derive(Clone, Copy, Default)]
struct Entry {
    key: VirtualTime,
    /// The virtual time from which the task is eligible.
    mark: VirtualTime,
    slot: Slot,
    child: u32,
}

impl Entry {
    #[inline]
    fn follows(&self, other: &Self) -> bool {
        let distance = self.key.since(other.key);
        distance > 0 || distance == 0 && self.slot > other.slot
    }
}

#[derive(Clone, Default)]
struct Node {
    len: usize,
    entries: [Entry; FANOUT],
}

impl Node {
    #[inline]
    fn entries(&self) -> &[Entry] {
        &self.entries[..self.len]
    }

    #[inline]
    fn least_mark(&self) -> VirtualTime {
        self.entries().iter().fold(self.entries[0].mark, |least, entry| least.earlier(entry.mark))
    }

    #[inline]
    fn insert(&mut self, at: usize, entry: Entry) {
        if at < self.len {
            self.entries.copy_within(at..self.len, at + 1);
        }
        self.entries[at] = entry;
        self.len += 1;
    }

    #[inline]
    fn remove(&mut self, at: usize) {
        self.len -= 1;
        if at < self.len {
            self.entries.copy_within(at + 1..=self.len, at);
        }
    }
}

/// Slots in the order of their keys, and then of themselves.
#[derive(Clone, Default)]
pub(super) struct Timeline {
    nodes: Vec<Node>,
    free: Vec<u32>,
    root: u32,
    /// The number of levels; 0 until the first insertion.
    height: u32,
}

impl Timeline {
    pub fn insert(&mut self, key: VirtualTime, mark: VirtualTime, slot: Slot) {
        if self.height == 0 {
            (self.root, self.height) = (self.allocate(), 1);
        }
        if let Some(right) = self.insert_below(self.root, self.height, Entry { key, mark, slot, child: 0 }) {
            let left = self.summary(self.root);
            (self.root, self.height) = (self.allocate(), self.height + 1);
            self.nodes[self.root as usize].insert(0, left);
            self.nodes[self.root as usize].insert(1, right);
        }
    }

    /// Removes `slot`, which was inserted with `key`.
    pub fn remove(&mut self, key: VirtualTime, slot: Slot) {
        self.remove_below(self.root, self.height, &Entry { key, slot, ..Entry::default() });
        while self.height > 1 && self.nodes[self.root as usize].len == 1 {
            self.free.push(self.root);
            (self.root, self.height) = (self.nodes[self.root as usize].entries[0].child, self.height - 1);
        }
    }

    #[inline]
    pub fn first(&self) -> Option<Slot> {
        Some(self.nodes.get(self.root as usize)?.entries().first()?.slot)
    }

    /// The first whose mark `now` has reached; failing that, the first of those that it will reach next.
    #[inline]
    pub fn first_eligible(&self, now: VirtualTime) -> Option<Slot> {
        let root = self.nodes.get(self.root as usize)?;
        let search = |now: VirtualTime| {
            let reached =
                |node: &Node| node.entries().iter().find(|entry| !now.is_before(entry.mark)).copied();
            (1..self.height).try_fold(reached(root)?, |entry, _| reached(&self.nodes[entry.child as usize]))
        };
        search(now).or_else(|| search(root.least_mark())).map(|entry| entry.slot)
    }

    /// Every slot in order. Each step costs one descent, and none allocates.
    pub fn iter(&self) -> impl Iterator<Item = Slot> + '_ {
        let first = self.nodes.get(self.root as usize).and_then(|root| root.entries().first().copied());
        let mut last = None;
        core::iter::from_fn(move || {
            last = Some(last.map_or(first, |last| self.after(&last))?);
            last.map(|entry| entry.slot)
        })
    }

    fn after(&self, last: &Entry) -> Option<Entry> {
        let (mut node, mut next) = (self.root, None);
        for _ in 0..self.height {
            let entries = self.nodes[node as usize].entries();
            let at = entries.iter().take_while(|entry| !entry.follows(last)).count();
            (node, next) = (entries[at - 1].child, entries.get(at).copied().or(next));
        }
        next
    }

    /// Returns the summary of a new right sibling, if `index` had to split.
    fn insert_below(&mut self, index: u32, level: u32, mut new: Entry) -> Option<Entry> {
        let node = &mut self.nodes[index as usize];
        let mut at = node.len - node.entries().iter().rev().take_while(|entry| entry.follows(&new)).count();
        if level > 1 {
            let summary = &mut node.entries[at.saturating_sub(1)];
            if at == 0 {
                (summary.key, summary.slot, at) = (new.key, new.slot, 1);
            }
            summary.mark = summary.mark.earlier(new.mark);
            let child = summary.child;
            new = self.insert_below(child, level - 1, new)?;
            self.nodes[index as usize].entries[at - 1] = self.summary(child);
        }
        if self.nodes[index as usize].len < FANOUT {
            self.nodes[index as usize].insert(at, new);
            return None;
        }
        let (right, half) = (self.allocate(), FANOUT / 2);
        let [old, sibling] =
            self.nodes.get_disjoint_mut([index as usize, right as usize]).expect("two nodes");
        sibling.entries[..half].copy_from_slice(&old.entries[half..]);
        (old.len, sibling.len) = (half, half);
        if at <= half {
            old.insert(at, new)
        } else {
            sibling.insert(at - half, new)
        }
        Some(self.summary(right))
    }

    /// Returns the mark of the entry that it removed.
    fn remove_below(&mut self, index: u32, level: u32, old: &Entry) -> VirtualTime {
        let node = &mut self.nodes[index as usize];
        let at = node.entries()[1..].iter().take_while(|entry| !entry.follows(old)).count();
        let entry = node.entries[at];
        if level == 1 {
            debug_assert_eq!(entry.slot, old.slot, "a task is removed with the key that it came with");
            node.remove(at);
            return entry.mark;
        }
        let gone = self.remove_below(entry.child, level - 1, old);
        let child = &self.nodes[entry.child as usize];
        if child.len == 0 {
            self.free.push(entry.child);
            self.nodes[index as usize].remove(at);
        } else {
            let mark = if gone == entry.mark { child.least_mark() } else { entry.mark };
            self.nodes[index as usize].entries[at] = Entry { mark, child: entry.child, ..child.entries[0] };
        }
        gone
    }

    fn summary(&self, child: u32) -> Entry {
        let node = &self.nodes[child as usize];
        Entry { mark: node.least_mark(), child, ..node.entries[0] }
    }

    fn allocate(&mut self) -> u32 {
        let index = self.free.pop().unwrap_or_else(|| {
            self.nodes.push(Node::default());
            self.nodes.len() as u32 - 1
        });
        self.nodes[index as usize].len = 0;
        index
    }
}
