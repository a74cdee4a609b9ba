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
}

/// Its bounds come first, in the cache line of a lone entry.
#[derive(Clone)]
#[repr(C)]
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

    /// The remainder changes nothing but that the index needs no check.
    #[inline]
    pub fn entry(&self, at: usize) -> &Entry {
        &self.entries[(self.start + at) % FANOUT]
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.end - self.start
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.len() == FANOUT
    }

    pub fn clear(&mut self) {
        (self.start, self.end) = (0, 0);
    }

    /// Makes this its only entry.
    #[inline]
    pub fn begin(&mut self, entry: Entry) {
        (self.start, self.end, self.entries[0]) = (0, 1, Entry { least: entry.mark, ..entry });
    }

    /// How many entries come before `new`.
    #[inline]
    pub fn place_from_back(&self, new: &Entry) -> usize {
        let mut before = self.entries();
        // Four at a time, then one at a time.
        while let [rest @ .., fourth, _, _, _] = before
            && new.key.is_before(fourth.key)
        {
            before = rest;
        }
        while let [rest @ .., last] = before
            && (new.key.is_before(last.key) || new.key == last.key && new.slot < last.slot)
        {
            before = rest;
        }
        before.len()
    }

    /// The last entry that does not come after `old`. There is one.
    #[inline]
    pub fn find_from_front(&self, old: &Entry) -> usize {
        let is_reached = |it: &&Entry| it.key.is_before(old.key) || it.key == old.key && it.slot <= old.slot;
        self.entries()[1..].iter().take_while(is_reached).count()
    }

    /// The first entry whose mark `now` has reached. There is one.
    #[inline]
    pub fn first_reached(&self, now: VirtualTime) -> &Entry {
        self.entries().iter().find(|entry| !now.is_before(entry.mark)).expect("the least mark is reached")
    }

    /// The first key and the least mark of a node that is not empty, and is called `child`.
    #[inline]
    pub fn summary(&self, child: u32) -> Entry {
        let first = *self.entry(0);
        Entry { mark: first.least, child, ..first }
    }

    #[inline(always)]
    pub fn insert(&mut self, at: usize, entry: Entry) {
        if self.end == FANOUT {
            self.entries.copy_within(self.start.., 0);
            (self.start, self.end) = (0, self.len());
        }
        self.end += 1;
        let (before, rest) = self.entries[self.start..self.end].split_at_mut(at);
        let mut least = entry.mark;
        if let [next, _, ..] = rest {
            least = least.earlier(next.least);
            rest.copy_within(..rest.len() - 1, 1);
        }
        rest[0] = Entry { least, ..entry };
        lower(before, entry.mark);
    }

    /// Takes note that `new`, which has `at` entries before it here, is entering a child.
    #[inline]
    pub fn include(&mut self, at: usize, new: &Entry) {
        let run = &mut self.entries[self.start..self.start + at.max(1)];
        let last = &mut run[at.max(1) - 1];
        last.mark = last.mark.earlier(new.mark);
        if at == 0 {
            (last.key, last.slot) = (new.key, new.slot);
        }
        lower(run, new.mark);
    }

    #[inline(always)]
    pub fn remove(&mut self, at: usize) {
        if self.len() <= 2 {
            // What is left goes back to the front, or two tasks that take turns would wander through every cache line.
            let left = self.len() - 1;
            self.begin(*self.entry(at ^ 1));
            self.end = left;
            return;
        }
        self.start += 1;
        if at > 0 {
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

    /// Gives the back half of a full node to `sibling`.
    pub fn split(&mut self, sibling: &mut Self) {
        const HALF: usize = FANOUT / 2;
        sibling.entries[..HALF].copy_from_slice(&self.entries[HALF..]);
        (sibling.start, sibling.end, self.end) = (0, HALF, HALF);
        self.set(HALF - 1, self.entries[HALF - 1]);
    }
}

/// Takes note of a new `mark` behind `run`.
#[inline]
fn lower(run: &mut [Entry], mark: VirtualTime) {
    run.iter_mut().rev().take_while(|entry| mark.is_before(entry.least)).for_each(|entry| entry.least = mark);
}
