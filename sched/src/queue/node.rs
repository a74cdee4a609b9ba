//! One node of a timeline: a short sorted run of entries that knows its least mark at once.
//!
//! Tasks mostly leave at the front and enter near the back, so the run has room at both ends, and each
//! entry keeps the least mark from itself to the back. Neither operation then touches the other entries.

use super::Slot;
use crate::VirtualTime;

pub(super) const FANOUT: usize = 64;

/// In a leaf, one task. In an inner node, the summary of `child`.
#[derive(Clone, Copy, Default)]
pub(super) struct Entry {
    pub key: VirtualTime,
    /// The virtual time from which the task is eligible.
    pub mark: VirtualTime,
    least: VirtualTime,
    pub slot: Slot,
    pub child: u32,
}

impl Entry {
    #[inline]
    pub fn new(key: VirtualTime, mark: VirtualTime, slot: Slot) -> Self {
        Self { key, mark, least: mark, slot, child: 0 }
    }

    #[inline]
    pub fn follows(&self, other: &Self) -> bool {
        let distance = self.key.since(other.key);
        distance > 0 || distance == 0 && self.slot > other.slot
    }
}

#[derive(Clone)]
pub(super) struct Node {
    start: usize,
    end: usize,
    entries: [Entry; FANOUT],
}

impl Node {
    pub fn new() -> Self {
        Self { start: 0, end: 0, entries: [Entry::default(); FANOUT] }
    }

    #[inline]
    pub fn entries(&self) -> &[Entry] {
        &self.entries[self.start..self.end]
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.end - self.start == FANOUT
    }

    pub fn clear(&mut self) {
        (self.start, self.end) = (0, 0);
    }

    /// Makes this its only entry.
    #[inline]
    pub fn begin(&mut self, key: VirtualTime, mark: VirtualTime, slot: Slot) {
        (self.start, self.end, self.entries[0]) = (0, 1, Entry::new(key, mark, slot));
    }

    /// The first key and the least mark of a node that is not empty, and is called `child`.
    #[inline]
    pub fn summary(&self, child: u32) -> Entry {
        let first = self.entries[self.start];
        Entry { mark: first.least, child, ..first }
    }

    #[inline]
    pub fn insert(&mut self, at: usize, entry: Entry) {
        if self.end == FANOUT {
            self.entries.copy_within(self.start.., 0);
            (self.start, self.end) = (0, self.end - self.start);
        }
        if self.start + at < self.end {
            self.entries.copy_within(self.start + at..self.end, self.start + at + 1);
        }
        self.end += 1;
        self.set(at, entry);
    }

    #[inline]
    pub fn remove(&mut self, at: usize) {
        self.start += 1;
        if self.start == self.end {
            self.clear();
        } else if at > 0 {
            self.entries.copy_within(self.start - 1..self.start + at - 1, self.start);
            self.set(at - 1, self.entries[self.start + at - 1]);
        }
    }

    #[inline]
    pub fn set(&mut self, at: usize, entry: Entry) {
        let run = &mut self.entries[self.start..self.end];
        let mut least = run.get(at + 1).map_or(entry.mark, |next| next.least.earlier(entry.mark));
        run[at] = Entry { least, ..entry };
        for earlier in run[..at].iter_mut().rev() {
            least = least.earlier(earlier.mark);
            if core::mem::replace(&mut earlier.least, least) == least {
                break;
            }
        }
    }

    /// Gives the back half of a full node to `sibling`, and returns how many it keeps.
    pub fn split(&mut self, sibling: &mut Self) -> usize {
        const HALF: usize = FANOUT / 2;
        sibling.entries[..HALF].copy_from_slice(&self.entries[HALF..]);
        (sibling.start, sibling.end, self.end) = (0, HALF, HALF);
        self.set(HALF - 1, self.entries[HALF - 1]);
        HALF
    }
}
