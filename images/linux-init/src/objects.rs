//! The semaphores, mutexes, conditions and barriers of one kernel's threads, on futexes.
//!
//! They behave as on the other platforms: what is released goes straight to the first sleeper, and real-time threads
//! go first. With `inheritance`, a mutex is a priority-inheriting futex.

use alloc::collections::VecDeque;
use alloc::vec::Vec;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use lagvisor_abi::{BarrierId, ConditionId, KernelPlan, MutexId, Role, SemaphoreId, Timer};
use lagvisor_sched::{Mechanism, Nanos, Rank, TaskId};
use spin::mutex::{SpinMutex, SpinMutexGuard};

use crate::cpu;
use crate::sys::{self, Futex};

/// What a thread waits for.
#[derive(Clone, Copy, PartialEq)]
pub enum Wanted {
    Semaphore(SemaphoreId),
    Mutex(MutexId),
    /// A signal, or the others at a barrier.
    Others,
}

/// A semaphore; a mutex, which is one with a single unit; a condition or a barrier, which have none.
#[derive(Clone, Default)]
struct Gate {
    units: u64,
    holder: Option<TaskId>,
    sleepers: VecDeque<TaskId>,
}

struct Thread {
    rank: Rank,
    /// Whether it uses any object and has not ended, and whether it will end.
    is_user: bool,
    is_finite: bool,
    wants: Option<Wanted>,
}

struct State {
    semaphores: Vec<Gate>,
    mutexes: Vec<Gate>,
    conditions: Vec<Gate>,
    barriers: Vec<Gate>,
    threads: Vec<Thread>,
    has_any_ended: bool,
}

pub struct Objects {
    state: SpinMutex<State>,
    /// For each thread: 1 once it has been given what it sleeps for.
    grants: Vec<AtomicU32>,
    /// For each barrier: how many threads it takes, and how often they have met.
    meetings: Vec<(usize, AtomicU32)>,
    /// With `inheritance`, the futex of each mutex. It holds its holder's id.
    inheriting: Vec<AtomicU32>,
    pub timers: Vec<Timer>,
}

impl Objects {
    pub fn new(plan: &KernelPlan) -> Self {
        let gates = |count, units| alloc::vec![Gate { units, ..Gate::default() }; count as usize];
        let words = |count| (0..count).map(|_| AtomicU32::new(0)).collect();
        let threads = plan.tasks.iter().map(|task| Thread {
            rank: task.spec.class.rank().max(Rank::FAIR),
            is_user: matches!(task.role, Role::Thread { program, .. } if plan.programs[program as usize].uses_objects()),
            is_finite: matches!(task.role, Role::Thread { repeat: Some(_), .. }),
            wants: None,
        });
        let state = State {
            semaphores: gates(plan.semaphores, 0),
            mutexes: gates(plan.mutexes, 1),
            conditions: gates(plan.conditions, 0),
            barriers: gates(plan.barriers.len() as u32, 0),
            threads: threads.collect(),
            has_any_ended: false,
        };
        Self {
            state: SpinMutex::new(state),
            grants: words(plan.tasks.len() as u32),
            meetings: plan.barriers.iter().map(|&parties| (parties as usize, 0.into())).collect(),
            inheriting: words(if plan.config.switches.on(Mechanism::Inheritance) { plan.mutexes } else { 0 }),
            timers: (0..plan.timers).map(|_| Timer::default()).collect(),
        }
    }

    /// It is held for a few dozen instructions. If one lap does not free it, its holder has been preempted.
    fn lock(&self) -> SpinMutexGuard<'_, State> {
        loop {
            if let Some(state) = self.state.try_lock() {
                return state;
            }
            cpu::lap(1);
            if self.state.is_locked() {
                sys::sleep(Nanos::micros(10));
            }
        }
    }

    fn inheriting(&self, wanted: Wanted) -> Option<&AtomicU32> {
        if let Wanted::Mutex(id) = wanted { self.inheriting.get(id.0 as usize) } else { None }
    }

    /// Takes a unit if there is one. Otherwise the thread counts as waiting.
    pub fn try_take(&self, task: TaskId, wanted: Wanted) -> bool {
        let mut state = self.lock();
        let is_free = match self.inheriting(wanted) {
            Some(word) => word.compare_exchange(0, sys::thread_id(), Acquire, Relaxed).is_ok(),
            None => state.gate(wanted).units > 0,
        };
        state.want(task, wanted, is_free)
    }

    pub fn take_asleep(&self, task: TaskId, wanted: Wanted) {
        if let Some(word) = self.inheriting(wanted) {
            if !self.try_take(task, wanted) {
                // It fails if waiting would close a ring, which the init then finds.
                while sys::futex(word, Futex::LockInheriting, 0).is_err() {
                    sys::sleep(Nanos::secs(1));
                }
                self.lock().want(task, wanted, true);
            }
            return;
        }
        let mut state = self.lock();
        let is_free = state.gate(wanted).units > 0;
        if !state.want(task, wanted, is_free) {
            state.line_up(task, |state| state.gate(wanted));
            drop(state);
            self.sleep_until_granted(task);
        }
    }

    pub fn post(&self, id: SemaphoreId, count: u32) {
        (0..count).rev().all(|more| self.release(Wanted::Semaphore(id), more.into()));
    }

    pub fn unlock(&self, task: TaskId, id: MutexId) {
        if self.lock().mutexes[id.0 as usize].holder.take_if(|holder| *holder == task).is_none() {
            return;
        }
        match self.inheriting(Wanted::Mutex(id)) {
            Some(word) => _ = sys::futex(word, Futex::UnlockInheriting, 0),
            None => _ = self.release(Wanted::Mutex(id), 0),
        }
    }

    /// Gives one unit to a sleeper and returns true, or keeps it and `more` others.
    fn release(&self, wanted: Wanted, more: u64) -> bool {
        let mut state = self.lock();
        let gate = state.gate(wanted);
        let Some(heir) = gate.sleepers.pop_front() else {
            gate.units = gate.units.saturating_add(1 + more);
            return false;
        };
        state.want(heir, wanted, true);
        drop(state);
        self.grant(heir);
        true
    }

    /// It is in line before it gives up the mutex, so no signal can come between.
    pub fn await_signal(&self, task: TaskId, id: ConditionId, mutex: Option<MutexId>) {
        self.lock().line_up(task, |state| &mut state.conditions[id.0 as usize]);
        mutex.inspect(|&mutex| self.unlock(task, mutex));
        {
            let mut state = self.lock();
            let is_in_line = state.conditions[id.0 as usize].sleepers.contains(&task);
            state.threads[task.index()].wants = is_in_line.then_some(Wanted::Others);
        }
        self.sleep_until_granted(task);
        mutex.inspect(|&mutex| self.take_asleep(task, Wanted::Mutex(mutex)));
    }

    /// Wakes at most `count` of the threads that await a condition.
    pub fn signal(&self, id: ConditionId, count: usize) {
        let count = count.min(self.lock().conditions[id.0 as usize].sleepers.len());
        for _ in 0..count {
            let mut state = self.lock();
            let Some(sleeper) = state.conditions[id.0 as usize].sleepers.pop_front() else { return };
            state.threads[sleeper.index()].wants = None;
            drop(state);
            self.grant(sleeper);
        }
    }

    pub fn meet(&self, task: TaskId, id: BarrierId) {
        let ((parties, meetings), mut state) = (&self.meetings[id.0 as usize], self.lock());
        let (State { barriers, threads, .. }, before) = (&mut *state, meetings.load(Relaxed));
        let sleepers = &mut barriers[id.0 as usize].sleepers;
        if sleepers.len() + 1 >= *parties {
            sleepers.drain(..).for_each(|other| threads[other.index()].wants = None);
            meetings.fetch_add(1, Release);
            drop(state);
            _ = sys::futex(meetings, Futex::Wake, i32::MAX as u32);
            return;
        }
        sleepers.push_back(task);
        threads[task.index()].wants = Some(Wanted::Others);
        drop(state);
        while meetings.load(Acquire) == before {
            _ = sys::futex(meetings, Futex::Wait, before);
        }
    }

    fn grant(&self, task: TaskId) {
        self.grants[task.index()].store(1, Release);
        _ = sys::futex(&self.grants[task.index()], Futex::Wake, 1);
    }

    fn sleep_until_granted(&self, task: TaskId) {
        while self.grants[task.index()].swap(0, Acquire) == 0 {
            _ = sys::futex(&self.grants[task.index()], Futex::Wait, 0);
        }
    }

    /// Notes the end of a thread.
    pub fn leave(&self, task: TaskId) {
        let mut state = self.lock();
        state.has_any_ended |= core::mem::take(&mut state.threads[task.index()].is_user);
    }

    /// Gives `found` each thread in a ring of holders, or else `None` if every thread that could release a waiter waits
    /// too. That is no deadlock if they serve for ever, and those that they served have ended.
    pub fn find_deadlock(&self, found: impl Fn(Option<TaskId>)) -> bool {
        let Some(state) = self.state.try_lock() else { return false };
        let next = |task: &TaskId| match state.threads[task.index()].wants {
            Some(Wanted::Mutex(id)) => state.mutexes[id.0 as usize].holder,
            _ => None,
        };
        let is_in_ring = |task: &TaskId| {
            core::iter::successors(next(task), next).take(state.mutexes.len()).any(|it| it == *task)
        };
        let in_rings = (0..state.threads.len()).map(TaskId::from_index).filter(is_in_ring);
        if in_rings.inspect(|&task| found(Some(task))).count() > 0 {
            return true;
        }
        let mut users = state.threads.iter().filter(|thread| thread.is_user);
        let is_stuck = |thread: &Thread| match thread.wants {
            Some(Wanted::Semaphore(id)) => state.semaphores[id.0 as usize].units == 0,
            Some(Wanted::Mutex(id)) => state.mutexes[id.0 as usize].holder.is_some(),
            other => other.is_some(),
        };
        let are_stuck = users.clone().all(is_stuck) && users.any(|it| it.is_finite || !state.has_any_ended);
        are_stuck.then(|| found(None)).is_some()
    }
}

impl State {
    fn gate(&mut self, wanted: Wanted) -> &mut Gate {
        match wanted {
            Wanted::Semaphore(id) => &mut self.semaphores[id.0 as usize],
            Wanted::Mutex(id) => &mut self.mutexes[id.0 as usize],
            Wanted::Others => unreachable!("that has no units"),
        }
    }

    /// Notes that `task` `has` what it wanted, or waits for it. Returns `has`.
    fn want(&mut self, task: TaskId, wanted: Wanted, has: bool) -> bool {
        self.threads[task.index()].wants = (!has).then_some(wanted);
        if has {
            let gate = self.gate(wanted);
            (gate.units, gate.holder) = (gate.units.saturating_sub(1), Some(task));
        }
        has
    }

    fn line_up(&mut self, task: TaskId, gate: impl Fn(&mut Self) -> &mut Gate) {
        let mut sleepers = core::mem::take(&mut gate(self).sleepers);
        let rank = |task: TaskId| self.threads[task.index()].rank;
        sleepers.insert(sleepers.partition_point(|&other| rank(other) >= rank(task)), task);
        gate(self).sleepers = sleepers;
    }
}
