//! Sets of CPUs, one bit each and only as long as their highest member needs.

use alloc::vec::Vec;
use core::fmt;

use crate::CpuId;

/// A set of CPUs.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct CpuSet {
    words: Vec<u64>,
}

impl CpuSet {
    /// CPUs 0 to `count - 1`.
    pub fn first(count: usize) -> Self {
        (0..count).map(CpuId::from_index).collect()
    }

    /// Adds `cpu`.
    pub fn insert(&mut self, cpu: CpuId) {
        let (word, bit) = locate(cpu);
        if self.words.len() <= word {
            self.words.resize(word + 1, 0);
        }
        self.words[word] |= bit;
    }

    pub(crate) fn clear(&mut self) {
        self.words.clear();
    }

    /// Whether `cpu` is a member.
    #[inline]
    pub fn contains(&self, cpu: CpuId) -> bool {
        let (word, bit) = locate(cpu);
        self.word(word) & bit != 0
    }

    /// The number of members.
    pub fn len(&self) -> usize {
        self.words.iter().map(|word| word.count_ones() as usize).sum()
    }

    /// Whether there are no members.
    pub fn is_empty(&self) -> bool {
        self.words.iter().all(|&word| word == 0)
    }

    /// The members, lowest first.
    pub fn iter(&self) -> impl Iterator<Item = CpuId> + '_ {
        self.iter_from(CpuId(0), |_| !0)
    }

    /// The members that `filter` has a bit for too, word by word, from `start` upwards, wrapping around.
    #[inline]
    pub(crate) fn iter_from(
        &self,
        start: CpuId,
        filter: impl Fn(usize) -> u64,
    ) -> impl Iterator<Item = CpuId> {
        self.iter_words(0, start, filter)
    }

    /// The same, without looking at the words below the `lowest`.
    #[inline]
    fn iter_words(
        &self,
        lowest: usize,
        start: CpuId,
        filter: impl Fn(usize) -> u64,
    ) -> impl Iterator<Item = CpuId> {
        let (end, (first, bit)) = (self.words.len(), locate(start));
        let (mut index, upper) =
            if (lowest..end).contains(&first) { (first, !(bit - 1)) } else { (lowest, !0) };
        let wanted = move |index, part| match self.word(index) & part {
            0 => 0,
            word => word & filter(index),
        };
        // The first word comes twice: its upper part now, and the rest at the end.
        let (mut word, mut left) = (wanted(index, upper), end - lowest);
        core::iter::from_fn(move || {
            while word == 0 {
                (left, index) = (left.checked_sub(1)?, if index + 1 < end { index + 1 } else { lowest });
                word = wanted(index, if left == 0 { !upper } else { !0 });
            }
            let bit = word.trailing_zeros() as usize;
            word &= word - 1;
            Some(CpuId::from_index(index * 64 + bit))
        })
    }

    #[inline]
    pub(crate) fn word(&self, index: usize) -> u64 {
        self.words.get(index).copied().unwrap_or(0)
    }
}

/// The word that holds `cpu`, and its bit there.
#[inline]
pub(crate) fn locate(cpu: CpuId) -> (usize, u64) {
    (cpu.index() / 64, 1 << (cpu.index() % 64))
}

impl FromIterator<CpuId> for CpuSet {
    fn from_iter<I: IntoIterator<Item = CpuId>>(cpus: I) -> Self {
        let mut set = Self::default();
        cpus.into_iter().for_each(|cpu| set.insert(cpu));
        set
    }
}

/// Linux's list format: `0-3,8`.
impl fmt::Display for CpuSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (mut cpus, mut comma) = (self.iter().map(|cpu| cpu.0).peekable(), "");
        while let Some(first) = cpus.next() {
            let mut last = first;
            while let Some(next) = cpus.next_if(|&next| next == last + 1) {
                last = next;
            }
            write!(f, "{comma}{first}")?;
            if last != first {
                write!(f, "-{last}")?;
            }
            comma = ",";
        }
        Ok(())
    }
}

/// The CPUs that a task may use, never none. A scheduler keeps one copy of each mask.
#[derive(Debug)]
pub(crate) struct Mask {
    /// No two masks of a scheduler have the same id.
    pub id: u64,
    pub cpus: CpuSet,
    /// The same CPUs, lowest first. On a large machine a short list is quicker to go through than a bitmap.
    pub list: Vec<CpuId>,
    /// The lowest word of the bitmap that is not empty.
    lowest_word: usize,
}

impl Mask {
    pub fn new(id: u64, cpus: CpuSet) -> Self {
        let lowest_word = cpus.words.iter().take_while(|&&word| word == 0).count();
        Self { id, list: cpus.iter().collect(), lowest_word, cpus }
    }

    /// As [`CpuSet::iter_from`], in a time that depends on how far apart its CPUs are, and not on the size of the machine.
    #[inline]
    pub fn iter_from(&self, start: CpuId, filter: impl Fn(usize) -> u64) -> impl Iterator<Item = CpuId> {
        self.cpus.iter_words(self.lowest_word, start, filter)
    }

    #[inline]
    pub fn contains(&self, cpu: CpuId) -> bool {
        self.cpus.contains(cpu)
    }

    #[inline]
    pub fn is_pinned(&self) -> bool {
        self.list.len() == 1
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    #[test]
    fn a_search_of_a_mask_wraps_around_from_any_start() {
        let cpus = [130, 131, 191, 200, 320].map(CpuId);
        let mask = Mask::new(0, cpus.into_iter().collect());
        for start in (0..500).map(CpuId) {
            let (before, after) = cpus.split_at(cpus.partition_point(|&cpu| cpu < start));
            let expected = after.iter().chain(before).copied().filter(|&cpu| cpu != CpuId(131));
            assert!(mask.iter_from(start, |word| if word == 2 { !(1 << 3) } else { !0 }).eq(expected));
        }
    }
}
