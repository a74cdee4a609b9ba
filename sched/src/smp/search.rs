//! Searches of the board: for an idle CPU, for the one with the least urgent work, and for the least loaded one.

use core::cell::Cell;
use core::cmp::Reverse;
use core::sync::atomic::Ordering::Relaxed;

use super::board::AtomicCpuSet;
use super::cpu::Cpu;
use crate::Mechanism::*;
use crate::cpuset::Mask;
use crate::{
    Config, CpuId, CpuSet, Event, Finding, Machine, Nanos, Placement, Presence, Rank, Slot, Speed, TaskId,
};

/// The most CPUs whose loads are compared for a task that has run before.
const MAX_COMPARED: usize = 16;

/// How soon an idle CPU would run a task, best first. Only a guest's CPUs can be anything but ready.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Readiness {
    Ready,
    HostBusy,
    Preempted,
    /// Taken for busy.
    Refused,
}

/// Whom a search is for.
#[derive(Clone, Copy)]
pub(super) enum Seeker {
    Wakee(TaskId),
    /// A task with no cache to lose, which goes anywhere whatever the switches say.
    Newcomer(TaskId),
    /// A waiter that is being pushed. This search is not recorded.
    Waiter,
}

/// One search, by the CPU that holds the task. An idle CPU that it returns has been claimed.
pub(super) struct Search<'a, M: Machine> {
    cpu: &'a Cpu<'a, M>,
    mask: &'a Mask,
    seeker: Seeker,
    /// The best of the idle CPUs that were passed over.
    passed_over: Cell<Readiness>,
}

impl<M: Machine> Cpu<'_, M> {
    #[inline]
    pub fn search<'a>(&'a self, mask: &'a Mask, seeker: Seeker) -> Search<'a, M> {
        Search { cpu: self, mask, seeker, passed_over: Cell::new(Readiness::Refused) }
    }

    /// A CPU for a task that has never run, or may no longer run where it did: the fastest idle CPU, an idle
    /// core anywhere, the nearest idle CPU, one with less urgent work, or the least loaded.
    pub fn select_first_cpu(&self, slot: Slot) -> (CpuId, Placement) {
        let (sched, mask) = (self.sched, &self.local.task(slot).mask);
        let start = if mask.contains(self.local.id) { self.local.id } else { mask.list[0] };
        if mask.is_pinned() {
            return (start, Placement::Pinned);
        }
        let (task, rings) = (self.local.queue.entity(slot), sched.domains.rings(start));
        let search = self.search(mask, Seeker::Newcomer(task.task()));
        if let Some(found) = search.fastest_idle(start, rings) {
            return found;
        }
        if search.prefers_cores()
            && let Some(cpu) =
                search.first_of(&sched.board.idle_cores, &sched.domains.all, start, Finding::IdleCore)
        {
            return (cpu, Placement::IdleCore);
        }
        search.nearest_idle(start, rings).or_else(|| search.lowest_rank(start, task.rank())).unwrap_or_else(
            || (search.least_loaded(slot, start, &sched.domains.all, false).0, Placement::LeastLoaded),
        )
    }
}

impl<M: Machine> Search<'_, M> {
    #[inline]
    pub fn record(&self, cpu: CpuId, finding: Finding) {
        if let Seeker::Wakee(task) | Seeker::Newcomer(task) = self.seeker
            && self.cpu.sched.machine.explains()
        {
            self.cpu.record(Event::Considered { task, cpu, finding });
        }
    }

    /// Claims `cpu` if it is idle and ready.
    pub fn claim_if_idle(&self, cpu: CpuId) -> bool {
        self.cpu.sched.board.idle.get(cpu) && self.claim(cpu, Readiness::Ready, Finding::Idle)
    }

    /// Where CPUs are unequal: the nearest of the fastest idle ones in `rings`, which are seen from `start`.
    #[inline]
    pub fn fastest_idle(&self, start: CpuId, rings: &[CpuSet]) -> Option<(CpuId, Placement)> {
        let sched = self.cpu.sched;
        if sched.domains.speed_levels.is_empty() || !sched.on(FastestIdle) {
            return None;
        }
        Some((self.idle_and_faster_than(Speed(0), start, rings)?, Placement::Fastest))
    }

    /// The same, among those that are faster than `speed`.
    pub fn idle_and_faster_than(&self, speed: Speed, start: CpuId, rings: &[CpuSet]) -> Option<CpuId> {
        let (board, levels) = (&self.cpu.sched.board, &self.cpu.sched.domains.speed_levels);
        levels.iter().take_while(|level| level.speed > speed).find_map(|level| {
            let (idle, finding) = if level.needs_idle_core {
                (&board.idle_cores, Finding::IdleCore)
            } else {
                (&board.idle, Finding::Idle)
            };
            let claim = |cpu| level.cpus.contains(cpu) && self.claim(cpu, Readiness::Ready, finding);
            rings.iter().find_map(|ring| idle.in_mask(self.mask, ring, start).find(|&cpu| claim(cpu)))
        })
    }

    /// Where tasks differ in class: the nearest of the CPUs with the least urgent work, if that is below `rank`.
    #[inline]
    pub fn lowest_rank(&self, start: CpuId, rank: Rank) -> Option<(CpuId, Placement)> {
        let sched = self.cpu.sched;
        if !sched.has_classes() {
            return None;
        }
        let rings = sched.domains.rings(start).iter();
        let cpus = rings.flat_map(|ring| self.mask.iter_from(start, |word| ring.word(word)));
        // CPUs often begin their reserves together or nearly so, and a task would be sent on from each to the next.
        let hints = |cpu: CpuId| &sched.board.queues[cpu.index()];
        let lasts =
            |cpu| (Nanos(hints(cpu).rank_expires.load(Relaxed)) - self.cpu.local.now).min(Config::SHORTEST);
        let ranks = cpus.filter(|&cpu| lasts(cpu) > Nanos::ZERO).map(|cpu| (cpu, hints(cpu).rank.get()));
        // Only a real-time task may have an idle CPU that the switches keep from the search for one.
        let lower = ranks.filter(|&(_, other)| other < rank && (other > Rank::NONE || rank > Rank::FAIR));
        // A task that polls may be woken before this one arrives, so its CPU comes last.
        let order =
            |&(cpu, other): &(CpuId, Rank)| (sched.board.polling.get(cpu), other, Reverse(lasts(cpu)));
        lower.min_by_key(order).map(|(cpu, _)| (cpu, Placement::LowestRank))
    }

    /// The nearest idle CPU in `rings`, which are seen from `start`. In each ring an idle core comes first.
    #[inline]
    pub fn nearest_idle(&self, start: CpuId, rings: &[CpuSet]) -> Option<(CpuId, Placement)> {
        let (board, has_threads) = (&self.cpu.sched.board, self.cpu.sched.domains.has_threads);
        if !board.idle.any() {
            return None;
        }
        if let Some(found) = self.fastest_idle(start, rings) {
            return Some(found);
        }
        for (distance, ring) in rings.iter().enumerate() {
            let unless_far = |placement| if distance > 0 { Placement::IdleFar } else { placement };
            if self.prefers_cores()
                && let Some(cpu) = self.first_of(&board.idle_cores, ring, start, Finding::IdleCore)
            {
                return Some((cpu, unless_far(Placement::IdleCore)));
            }
            if let Some(cpu) = self.first_of(&board.idle, ring, start, Finding::Idle) {
                return Some((
                    cpu,
                    unless_far(if has_threads { Placement::IdleThread } else { Placement::IdleCore }),
                ));
            }
        }
        None
    }

    /// After `nearest_idle` has failed: a CPU that only polls, or else an idle vCPU that must wait for its host.
    #[inline]
    pub fn nearly_idle(&self, start: CpuId, rings: &[CpuSet]) -> Option<(CpuId, Placement)> {
        let board = &self.cpu.sched.board;
        let nearest = |cpus: &AtomicCpuSet, claim: &dyn Fn(CpuId) -> bool| {
            rings.iter().find_map(|ring| cpus.in_mask(self.mask, ring, start).find(|&cpu| claim(cpu)))
        };
        if board.polling.any()
            && let Some(cpu) = nearest(&board.polling, &|cpu| board.polling.set(cpu, false))
        {
            return Some((cpu, Placement::Polling));
        }
        let best = self.passed_over.get();
        if best == Readiness::Refused {
            return None;
        }
        let cpu = nearest(&board.idle, &|cpu| self.claim(cpu, best, Finding::Idle))?;
        Some((cpu, Placement::LastResort))
    }

    /// The lightest CPU of `domain` for the task in `slot`, and whether `start` has a task of the same group.
    /// If the task `passes_hogs`, only the other tasks count.
    pub fn least_loaded(
        &self,
        slot: Slot,
        start: CpuId,
        domain: &CpuSet,
        passes_hogs: bool,
    ) -> (CpuId, bool) {
        let (sched, is_new) = (self.cpu.sched, matches!(self.seeker, Seeker::Newcomer(_)));
        let own = sched.rule.load(self.cpu.fair_weight(slot)).raw();
        let group = self.cpu.local.task(slot).group.filter(|_| sched.on(AvoidSiblings));
        let group_bit = group.map_or(0, |group| 1 << (group.index() % 64));
        let has_sibling = |cpu: CpuId| sched.board.queues[cpu.index()].groups.load(Relaxed) & group_bit != 0;
        // Behind a real-time task it would wait however light the rest are.
        let runs_real_time = |cpu: CpuId| {
            let rank = || sched.board.queues[cpu.index()].rank.get();
            sched.has_classes() && !is_new && rank() > Rank::FAIR && rank() != Rank::RESERVED
        };
        let counts_load = is_new || sched.on(LeastLoaded);
        let cost = |cpu: CpuId| {
            let hints = &sched.board.queues[cpu.index()];
            let load = match counts_load {
                true if passes_hogs => {
                    own * u64::from(hints.runnable.load(Relaxed).saturating_sub(hints.hogs.load(Relaxed)))
                }
                true => hints.load.load(Relaxed),
                false => 0,
            };
            // A sibling counts as one more task like this one.
            load + own * u64::from(has_sibling(cpu))
        };
        // A move costs a cache, so it must gain a quarter of what the task would share its CPU with.
        let margin = if is_new { 0 } else { (cost(start) + own) / 4 };
        let mut best = (cost(start).saturating_sub(margin), start);
        let most = if is_new { usize::MAX } else { MAX_COMPARED };
        for cpu in self.mask.iter_from(start, |word| domain.word(word)).take(most).filter(|&cpu| cpu != start)
        {
            self.record(cpu, if has_sibling(cpu) { Finding::Sibling } else { Finding::Busy });
            if cost(cpu) < best.0 && !runs_real_time(cpu) {
                best = (cost(cpu), cpu);
            }
        }
        (best.1, has_sibling(start))
    }

    /// Counts the mechanisms that had a part in finding the idle `cpu` for `task`.
    #[inline]
    pub fn record_mechanisms(&self, task: TaskId, cpu: CpuId, placement: Placement) {
        let (sched, moved) = (self.cpu.sched, cpu != self.cpu.local.id);
        let count = |mechanism, acted: bool| {
            if acted && sched.on(mechanism) {
                self.cpu.acted(mechanism, task);
            }
        };
        count(IdleSearch, moved && placement != Placement::IdleFar);
        count(IdleCore, moved && placement == Placement::IdleCore && sched.domains.has_threads);
        count(WideSearch, placement == Placement::IdleFar);
        count(FastestIdle, placement == Placement::Fastest);
        count(IdleClaim, true);
        count(HaltAware, matches!(sched.machine.presence(cpu), Presence::Halted | Presence::HaltedBusy));
        count(BusyHalt, self.passed_over.get() == Readiness::HostBusy && placement != Placement::LastResort);
    }

    #[inline]
    fn prefers_cores(&self) -> bool {
        self.cpu.sched.on(IdleCore) && self.cpu.sched.domains.has_threads
    }

    #[inline]
    fn first_of(&self, idle: &AtomicCpuSet, ring: &CpuSet, start: CpuId, finding: Finding) -> Option<CpuId> {
        idle.in_mask(self.mask, ring, start).find(|&cpu| self.claim(cpu, Readiness::Ready, finding))
    }

    /// Claims an idle CPU, unless it is less ready than `needed` or another waker is quicker.
    #[inline]
    fn claim(&self, cpu: CpuId, needed: Readiness, finding: Finding) -> bool {
        let sched = self.cpu.sched;
        let (readiness, finding) = match sched.machine.presence(cpu) {
            Presence::Running => (Readiness::Ready, finding),
            _ if matches!(self.seeker, Seeker::Newcomer(_)) => (Readiness::Ready, finding),
            _ if !sched.on(HaltAware) => (Readiness::Refused, Finding::LooksPreempted),
            Presence::HaltedBusy if sched.on(BusyHalt) => (Readiness::HostBusy, Finding::HostBusy),
            Presence::Halted | Presence::HaltedBusy => (Readiness::Ready, finding),
            Presence::Preempted => (Readiness::Preempted, Finding::LooksPreempted),
        };
        let is_too_dear = match self.seeker {
            Seeker::Wakee(task) => self.cpu.puts_off_move(Some(task), cpu),
            Seeker::Waiter => self.cpu.puts_off_move(None, cpu),
            Seeker::Newcomer(_) => false,
        };
        if is_too_dear {
            self.record(cpu, Finding::TooDear);
            return false;
        }
        self.record(cpu, finding);
        if readiness > needed {
            self.passed_over.set(self.passed_over.get().min(readiness));
            return false;
        }
        if matches!(self.seeker, Seeker::Wakee(_)) && !sched.on(IdleClaim) {
            return true;
        }
        sched.board.set_idle(&sched.domains, cpu, false)
    }
}
