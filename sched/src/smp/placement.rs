//! Where a wakee goes.
//!
//! An idle core, then an idle thread, nearest cache first; then a CPU that only polls; in a guest, then
//! a vCPU that would have to wait for its host. With none of those, the least loaded CPU nearby.

use core::cell::Cell;
use core::sync::atomic::Ordering::Relaxed;

use super::board::Flags;
use super::domains::Mask;
use super::local::Cpu;
use crate::Mechanism::*;
use crate::{CpuId, CpuSet, Event, Finding, Machine, Placement, Presence, Slot, TaskId};

/// The most CPUs whose loads are compared for a task that has run before.
const COMPARED: usize = 16;

/// How soon an idle CPU would run a task, best first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Grade {
    Ready,
    HostBusy,
    Preempted,
    /// Taken for busy.
    Refused,
}

/// One search for an idle CPU.
struct Search<'a, M: Machine> {
    cpu: &'a Cpu<'a, M>,
    mask: &'a CpuSet,
    /// The wakee, if the search is to be recorded.
    wakee: Option<TaskId>,
    /// Whether the task has no cache to lose, and goes anywhere whatever the switches say.
    new: bool,
    /// The best grade that was passed over.
    second: Cell<Grade>,
}

impl<M: Machine> Search<'_, M> {
    fn note(&self, cpu: CpuId, finding: Finding) {
        if let Some(task) = self.wakee.filter(|_| self.cpu.sched.machine.explains()) {
            self.cpu.record(Event::Considered { task, cpu, finding });
        }
    }

    /// Takes an idle CPU unless it is worse than `grade`, or another waker is quicker.
    #[inline]
    fn take(&self, cpu: CpuId, grade: Grade, finding: Finding) -> bool {
        let sched = self.cpu.sched;
        let (found, finding) = match sched.machine.presence(cpu) {
            Presence::Running => (Grade::Ready, finding),
            _ if self.new => (Grade::Ready, finding),
            _ if !sched.on(HaltAware) => (Grade::Refused, Finding::LooksPreempted),
            Presence::HaltedBusy if sched.on(BusyHalt) => (Grade::HostBusy, Finding::HostBusy),
            Presence::Halted | Presence::HaltedBusy => (Grade::Ready, finding),
            Presence::Preempted => (Grade::Preempted, Finding::LooksPreempted),
        };
        self.note(cpu, finding);
        if found > grade {
            self.second.set(self.second.get().min(found));
            return false;
        }
        let claims = sched.on(IdleClaim) || self.new || self.wakee.is_none();
        !claims || sched.board.set_idle(&sched.domains, cpu, false)
    }

    #[inline]
    fn among(&self, flags: &Flags, ring: &CpuSet, start: CpuId, finding: Finding) -> Option<CpuId> {
        flags.find([ring, self.mask], start, |cpu| self.take(cpu, Grade::Ready, finding))
    }

    /// The nearest idle CPU in `rings`, which are seen from `start`.
    #[inline]
    fn nearest(&self, start: CpuId, rings: &[CpuSet]) -> Option<(CpuId, Placement)> {
        let (sched, board) = (self.cpu.sched, &self.cpu.sched.board);
        let cores = board.idle.any().then(|| sched.on(IdleCore) && sched.domains.has_threads)?;
        rings.iter().enumerate().find_map(|(distance, ring)| {
            let core = cores.then(|| self.among(&board.idle_cores, ring, start, Finding::IdleCore)).flatten();
            let cpu = core.or_else(|| self.among(&board.idle, ring, start, Finding::Idle))?;
            Some(match core {
                _ if distance > 0 => (cpu, Placement::IdleFar),
                None if sched.domains.has_threads => (cpu, Placement::IdleThread),
                _ => (cpu, Placement::IdleCore),
            })
        })
    }

    /// A CPU that is as good as idle, or will be when its host lets it run.
    fn second_best(&self, start: CpuId, rings: &[CpuSet]) -> Option<(CpuId, Placement)> {
        let board = &self.cpu.sched.board;
        let search = |flags: &Flags, take: &dyn Fn(CpuId) -> bool| {
            rings
                .iter()
                .take_while(|_| flags.any())
                .find_map(|ring| flags.find([ring, self.mask], start, take))
        };
        if let Some(cpu) = search(&board.polling, &|cpu| board.polling.set(cpu, false)) {
            return Some((cpu, Placement::Polling));
        }
        let grade = Some(self.second.get()).filter(|&grade| grade < Grade::Refused)?;
        Some((search(&board.idle, &|cpu| self.take(cpu, grade, Finding::Idle))?, Placement::LastResort))
    }
}

impl<M: Machine> Cpu<'_, M> {
    fn search<'a>(&'a self, mask: &'a Mask, wakee: Option<TaskId>, new: bool) -> Search<'a, M> {
        Search { cpu: self, mask: &mask.cpus, wakee, new, second: Cell::new(Grade::Refused) }
    }

    /// Claims the nearest idle CPU in `mask`, for a waiter.
    pub fn claim_idle(&self, mask: &Mask) -> Option<CpuId> {
        let (search, id) = (self.search(mask, None, false), self.local.id);
        let rings = self.sched.domains.rings(id);
        search.nearest(id, rings).or_else(|| search.second_best(id, rings)).map(|(cpu, _)| cpu)
    }

    /// Chooses the CPU for the task in `slot`. `waker` is the CPU of the task that woke it, and `partner`
    /// says that the two did the same last time.
    pub fn place(&self, slot: Slot, waker: Option<CpuId>, partner: bool) -> (CpuId, Placement) {
        let (sched, home, resident) = (self.sched, self.local.id, self.local.resident(slot));
        let (task, mask) = (self.local.queue.entity(slot).task(), &resident.mask);
        let allowed = mask.cpus.contains(home);
        let start = if allowed { home } else { mask.cpus.iter().next().expect("a mask has a CPU") };
        if mask.pinned {
            return (start, Placement::Pinned);
        }
        let new = resident.slept_at.is_none() || !allowed;
        let search = self.search(mask, Some(task), new);
        if new {
            let (all, board) = (&sched.domains.all, &sched.board);
            let cores = sched.on(IdleCore) && sched.domains.has_threads;
            let core =
                cores.then(|| search.among(&board.idle_cores, all, start, Finding::IdleCore)).flatten();
            return (core.map(|cpu| (cpu, Placement::IdleCore)))
                .or_else(|| search.nearest(start, sched.domains.rings(start)))
                .unwrap_or_else(|| (self.least_loaded(&search, slot, start, all).0, Placement::LeastLoaded));
        }

        let distant =
            waker.filter(|&waker| partner && sched.on(WakeAffine) && !sched.domains.share_cache(waker, home));
        let drawn = distant.and_then(|waker| search.nearest(waker, &sched.domains.rings(waker)[..1]));
        if drawn.is_some() {
            self.acted(WakeAffine, task);
        }
        if let Some((cpu, placement)) = drawn.or_else(|| self.idle_near_home(&search)) {
            self.credit(&search, task, cpu, placement);
            return (
                cpu,
                if cpu == home && placement != Placement::Polling { Placement::Previous } else { placement },
            );
        }
        search.note(home, Finding::Busy);
        match self.least_loaded(&search, slot, home, &sched.domains.rings(home)[0]) {
            (cpu, _) if cpu == home => (home, Placement::Stayed),
            (cpu, sibling) => {
                self.acted(if sibling { AvoidSiblings } else { LeastLoaded }, task);
                (cpu, Placement::LeastLoaded)
            }
        }
    }

    #[inline]
    fn idle_near_home(&self, search: &Search<'_, M>) -> Option<(CpuId, Placement)> {
        let (sched, home) = (self.sched, self.local.id);
        let rings = sched.domains.rings(home);
        let rings = if sched.on(WideSearch) { rings } else { &rings[..1] };
        if !sched.on(IdleSearch) {
            let idle = sched.board.idle.get(home) && search.take(home, Grade::Ready, Finding::Idle);
            let far = || search.nearest(home, &rings[1..]).map(|(cpu, _)| (cpu, Placement::IdleFar));
            return idle.then_some((home, Placement::Previous)).or_else(far);
        }
        search.nearest(home, rings).or_else(|| search.second_best(home, rings))
    }

    /// Counts the mechanisms that had a part in finding an idle CPU.
    fn credit(&self, search: &Search<'_, M>, task: TaskId, cpu: CpuId, placement: Placement) {
        let (sched, moved) = (self.sched, cpu != self.local.id);
        let halted = matches!(sched.machine.presence(cpu), Presence::Halted | Presence::HaltedBusy);
        let parts = [
            (IdleSearch, moved && placement != Placement::IdleFar),
            (IdleCore, moved && placement == Placement::IdleCore && sched.domains.has_threads),
            (WideSearch, placement == Placement::IdleFar),
            (IdleClaim, true),
            (HaltAware, halted),
            (BusyHalt, search.second.get() == Grade::HostBusy && placement != Placement::LastResort),
        ];
        for (mechanism, _) in parts.into_iter().filter(|&(mechanism, acted)| acted && sched.on(mechanism)) {
            self.acted(mechanism, task);
        }
    }

    /// The lightest CPU of `domain` if it is clearly lighter than `start`, and whether `start` has a sibling.
    fn least_loaded(
        &self,
        search: &Search<'_, M>,
        slot: Slot,
        start: CpuId,
        domain: &CpuSet,
    ) -> (CpuId, bool) {
        let sched = self.sched;
        let own = sched.rule.load(self.fair_weight(slot)).raw();
        let group = self.local.resident(slot).group.filter(|_| sched.on(AvoidSiblings));
        let (weighs, gauges) = (search.new || sched.on(LeastLoaded), &sched.board.gauges[..]);
        let kin = group.map_or(0, |group| 1 << (group.index() % 64));
        let cost = |cpu: CpuId| {
            let gauge = &gauges[cpu.index()];
            let sibling = kin != 0 && gauge.groups.load(Relaxed) & kin != 0;
            let load = if weighs { gauge.load.load(Relaxed) } else { 0 };
            (if sibling { load + own } else { load }, sibling)
        };
        // A move costs a cache, so it must gain a quarter of what the task would share its CPU with.
        let (here, sibling) = cost(start);
        let mut best = (if search.new { here } else { here - ((here + own) / 4).min(here) }, start);
        let most = if search.new { usize::MAX } else { COMPARED };
        let compared = || domain.round(start, |word| search.mask.word(word)).take(most);
        for cpu in compared() {
            let (there, _) = cost(cpu);
            best = if there < best.0 { (there, cpu) } else { best };
        }
        if sched.machine.explains() {
            for cpu in compared().filter(|&cpu| cpu != start) {
                search.note(cpu, if cost(cpu).1 { Finding::Sibling } else { Finding::Busy });
            }
        }
        (best.1, sibling)
    }
}
