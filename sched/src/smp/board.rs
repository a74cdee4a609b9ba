//! What each CPU tells the others, to be read without a lock.
//!
//! `idle` and `overloaded` keep any CPU from idling while a task waits. A CPU sets its own bit in one, and
//! then reads the other; with a fence between, of two that race at least one sees the other's bit.
//! Where tasks differ in class, each CPU's `rank` and `waiting` do the same for a CPU that runs less urgent work.
//! Everything else here is a hint, and may be stale.

use alloc::vec::Vec;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicI64, AtomicU8, AtomicU32, AtomicU64, AtomicUsize};

use super::atomics;
use super::domains::Domains;
use crate::cpuset::{Mask, locate};
use crate::{CpuId, CpuSet, Rank};

/// A set of CPUs that all of them may change.
pub(super) struct AtomicCpuSet(Vec<atomics::AtomicU64>);

impl AtomicCpuSet {
    fn new(cpus: usize) -> Self {
        Self((0..cpus.div_ceil(64)).map(|_| atomics::AtomicU64::new(0)).collect())
    }

    #[inline]
    pub fn get(&self, cpu: CpuId) -> bool {
        let (word, bit) = locate(cpu);
        self.0[word].load(Relaxed) & bit != 0
    }

    /// Returns whether this call changed the flag. It writes only if so, to spare the cache line.
    #[inline]
    pub fn set(&self, cpu: CpuId, on: bool) -> bool {
        let (word, bit) = locate(cpu);
        match on {
            _ if self.get(cpu) == on => false,
            true => self.0[word].fetch_or(bit, SeqCst) & bit == 0,
            false => self.0[word].fetch_and(!bit, SeqCst) & bit != 0,
        }
    }

    #[inline]
    pub fn any(&self) -> bool {
        self.0.iter().any(|word| word.load(Relaxed) != 0)
    }

    /// The flagged CPUs of `ring`, from `start` upwards, wrapping around.
    #[inline]
    pub fn in_ring(&self, ring: &CpuSet, start: CpuId) -> impl Iterator<Item = CpuId> {
        ring.iter_from(start, |word| self.0[word].load(Relaxed))
    }

    /// The flagged CPUs other than `cpu`, the nearest to it first.
    #[inline]
    pub fn others(&self, domains: &Domains, cpu: CpuId) -> impl Iterator<Item = CpuId> {
        domains
            .rings(cpu)
            .iter()
            .flat_map(move |ring| self.in_ring(ring, cpu))
            .filter(move |&other| other != cpu)
    }

    /// The flagged CPUs that are in both `mask` and `ring`, from `start` upwards, wrapping around.
    #[inline]
    pub fn in_mask(&self, mask: &Mask, ring: &CpuSet, start: CpuId) -> impl Iterator<Item = CpuId> {
        mask.iter_from(start, |word| ring.word(word) & self.0[word].load(Relaxed))
    }
}

#[derive(Default)]
pub(super) struct AtomicRank(atomics::AtomicU8);

impl AtomicRank {
    #[inline]
    pub fn get(&self) -> Rank {
        Rank(self.0.load(Relaxed))
    }

    #[inline]
    pub fn set(&self, rank: Rank) {
        self.0.store(rank.0, Relaxed);
    }
}

/// What other CPUs may read of one queue, in a cache line of its own.
#[derive(Default)]
#[repr(align(64))]
pub(super) struct QueueHints {
    /// The weight of its runnable tasks.
    pub load: AtomicU64,
    /// Their number, and that of the hogs among them.
    pub runnable: AtomicU32,
    pub hogs: AtomicU32,
    /// The groups with a runnable task there, one bit for each number modulo 64.
    pub groups: AtomicU64,
    /// While it is idle: since when, less how long it usually stays so.
    pub idle_from: AtomicI64,
    /// The rule's own.
    pub hint: AtomicU32,
    /// The ticket of its first waiter, where `global_queue` is on.
    pub oldest: AtomicI64,
    /// Where tasks differ in class: the rank that a task must exceed to run there at once, and the highest rank
    /// of a waiter that could run elsewhere.
    pub rank: AtomicRank,
    pub waiting: AtomicRank,
    /// When its reserve begins or ends, after which `rank` is stale. The CPU then decides, and pulls what it can.
    pub rank_expires: AtomicU64,
    /// The urgency of its runner if that is busy, or else the largest number; and that runner's level.
    pub urgency: AtomicI64,
    pub level: AtomicU8,
}

#[cfg(not(loom))]
const _: () = assert!(size_of::<QueueHints>() == 64);

pub(super) struct Board {
    /// Idle, and claimed by nobody. Whoever clears a bit must bring that CPU a task.
    pub idle: AtomicCpuSet,
    /// Idle, as is every thread of its core. Not kept on a machine without such threads.
    pub idle_cores: AtomicCpuSet,
    /// Running a task that only polls, and will sleep when another comes.
    pub polling: AtomicCpuSet,
    /// Has a waiter that could run elsewhere.
    pub overloaded: AtomicCpuSet,
    /// Has had a waiter, other than of the idle class, ever since a task was moved there for fairness or for a hand-off, or
    /// a waiter there was found to trail, or to be unable to use every CPU.
    pub crowded: AtomicCpuSet,
    /// How many tasks have been moved to a crowded CPU. Each may make a recall possible.
    pub crowdings: AtomicUsize,
    pub queues: Vec<QueueHints>,
}

impl Board {
    pub fn new(cpus: usize) -> Self {
        let flags = || AtomicCpuSet::new(cpus);
        let hints = |_| QueueHints {
            rank_expires: u64::MAX.into(),
            urgency: i64::MAX.into(),
            idle_from: (i64::MIN / 2).into(),
            ..QueueHints::default()
        };
        let queues = (0..cpus).map(hints).collect();
        Self {
            idle: flags(),
            idle_cores: flags(),
            polling: flags(),
            overloaded: flags(),
            crowded: flags(),
            crowdings: 0.into(),
            queues,
        }
    }

    /// Whether `cpu` is idle as the balancer sees it: the idle class only fills time that no other task wants.
    pub fn is_spare(&self, cpu: CpuId) -> bool {
        self.idle.get(cpu) || self.queues[cpu.index()].rank.get() == Rank::IDLE
    }

    /// Returns whether this call changed it: clearing the flag is how an idle CPU is claimed.
    #[inline]
    pub fn set_idle(&self, domains: &Domains, cpu: CpuId, idle: bool) -> bool {
        let changed = self.idle.set(cpu, idle);
        if changed && domains.has_threads {
            self.update_core(domains.core(cpu), idle);
        }
        changed
    }

    fn update_core(&self, core: &[CpuId], idle: bool) {
        let whole = idle && core.iter().all(|&thread| self.idle.get(thread));
        core.iter().for_each(|&thread| _ = self.idle_cores.set(thread, whole));
    }

    /// Stands between setting one's own flag and reading the others'.
    #[inline]
    pub fn fence(&self) {
        atomics::fence(SeqCst);
    }
}
