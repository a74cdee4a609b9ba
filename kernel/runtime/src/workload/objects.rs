//! The semaphores, mutexes, conditions and barriers of one kernel, and the deadlocks that they can make.
//!
//! What is released goes straight to a waiter: real-time ones by priority, as on Linux, and equals in turn. A spinner
//! that is on no CPU is passed over, as with a test-and-set lock, and tries again when it runs.

use alloc::collections::VecDeque;
use alloc::vec::Vec;
use core::cmp::Reverse;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};

use lagvisor_abi::{BarrierId, ConditionId, Entry, Hypercall, KernelPlan, MutexId, SemaphoreId};
use lagvisor_sched::{Mechanism, Nanos, Presence, Rank, Request, TaskId};

use super::inheritance::Inheritance;
use crate::{Mutex, Task};

/// How long a thread spins on a mutex between two looks at what its holder is doing.
const LOOK: Nanos = Nanos::micros(20);
/// The most threads that are woken without a pause.
const WAKES_AT_ONCE: usize = 64;
const NONE: u32 = u32::MAX;

/// How a thread waits.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Manner {
    Asleep,
    Spinning,
}

/// A semaphore; or a mutex, which is one with a single unit.
#[derive(Default)]
struct Gate {
    units: u64,
    waiters: VecDeque<(TaskId, Manner)>,
}

struct Barrier {
    parties: usize,
    waiters: Vec<TaskId>,
}

struct Thread {
    rank: Rank,
    granted: AtomicBool,
    /// The mutex that it waits for.
    wants: AtomicU32,
}

pub(super) struct Objects {
    semaphores: Vec<Mutex<Gate>>,
    mutexes: Vec<(Mutex<Gate>, AtomicU32)>,
    conditions: Vec<Mutex<VecDeque<TaskId>>>,
    barriers: Vec<Mutex<Barrier>>,
    threads: Vec<Thread>,
    inheritance: Option<Inheritance>,
    /// Of the threads that use any object: those that have neither ended nor are waiting for one.
    free: AtomicUsize,
    /// Those that wait, and those of them whose waiting for ever would keep the run from ending.
    waiting: AtomicUsize,
    ended: AtomicBool,
    awaited: AtomicUsize,
}

impl Objects {
    pub fn new(plan: &KernelPlan, users: usize) -> Self {
        let mutex = || (Mutex::new(Gate { units: 1, ..Gate::default() }), AtomicU32::new(NONE));
        let barrier = |&parties: &u32| Mutex::new(Barrier { parties: parties as usize, waiters: Vec::new() });
        Self {
            semaphores: (0..plan.semaphores).map(|_| Mutex::default()).collect(),
            mutexes: (0..plan.mutexes).map(|_| mutex()).collect(),
            conditions: (0..plan.conditions).map(|_| Mutex::default()).collect(),
            barriers: plan.barriers.iter().map(barrier).collect(),
            threads: plan
                .tasks
                .iter()
                .map(|task| Thread {
                    rank: task.spec.class.rank(),
                    granted: false.into(),
                    wants: NONE.into(),
                })
                .collect(),
            inheritance: plan.config.switches.on(Mechanism::Inheritance).then(|| Inheritance::new(plan)),
            free: users.into(),
            waiting: 0.into(),
            ended: false.into(),
            awaited: 0.into(),
        }
    }

    /// Notes a thread that uses objects and has a `repeat`.
    pub fn expect_end(&self) {
        self.awaited.fetch_add(1, Relaxed);
    }

    /// Notes the end of a thread that uses objects.
    pub fn leave(&self, task: &Task, finite: bool) {
        self.awaited.fetch_sub(finite.into(), SeqCst);
        self.ended.store(true, SeqCst);
        self.stop(task);
    }

    pub async fn post(&self, task: &Task, id: SemaphoreId, count: u32) {
        for posted in 1..=count {
            if !self.release(task, &self.semaphores[id.0 as usize], None, (count - posted).into()) {
                break;
            } else if (posted as usize).is_multiple_of(WAKES_AT_ONCE) {
                task.pause().await;
            }
        }
    }

    pub async fn wait(&self, task: &Task, id: SemaphoreId, manner: Manner) {
        self.acquire(task, &self.semaphores[id.0 as usize], None, manner).await;
    }

    pub async fn lock(&self, task: &Task, id: MutexId, manner: Manner) {
        self.acquire(task, &self.mutexes[id.0 as usize].0, Some(id), manner).await;
    }

    /// Returns whether the thread may be running in a waiter's turn that it must now give back.
    pub fn unlock(&self, task: &Task, id: MutexId) -> bool {
        let (gate, holder) = &self.mutexes[id.0 as usize];
        if holder.load(Relaxed) != task.id().0 {
            return false;
        }
        let first_waiter = gate.lock().waiters.front().map(|&(waiter, _)| waiter);
        self.release(task, gate, Some(id), 0);
        self.update_donors(task);
        first_waiter
            .is_some_and(|waiter| self.inheritance.is_some() || self.rank(waiter) > self.rank(task.id()))
    }

    pub async fn meet(&self, task: &Task, id: BarrierId) {
        let others = {
            let mut barrier = self.barriers[id.0 as usize].lock();
            if barrier.waiters.len() + 1 < barrier.parties {
                barrier.waiters.push(task.id());
                self.begin_wait(task);
                None
            } else {
                let room = Vec::with_capacity(barrier.waiters.len());
                Some(core::mem::replace(&mut barrier.waiters, room))
            }
        };
        match others {
            Some(others) => self.wake_all(task, others).await,
            None => self.sleep_until_granted(task).await,
        }
    }

    /// No signal can come between giving up the mutex and joining the waiters.
    pub async fn await_signal(&self, task: &Task, id: ConditionId, mutex: Option<MutexId>) {
        {
            let mut waiters = self.conditions[id.0 as usize].lock();
            let index = waiters.partition_point(|&other| !self.goes_before(task.id(), other));
            waiters.insert(index, task.id());
            mutex.inspect(|&mutex| _ = self.unlock(task, mutex));
            self.begin_wait(task);
        }
        self.sleep_until_granted(task).await;
        if let Some(mutex) = mutex {
            self.lock(task, mutex, Manner::Asleep).await;
        }
    }

    /// Wakes at most `count` of the threads that await a condition.
    pub async fn signal(&self, task: &Task, id: ConditionId, count: usize) {
        let woken = {
            let mut waiters = self.conditions[id.0 as usize].lock();
            let count = count.min(waiters.len());
            waiters.drain(..count).collect()
        };
        self.wake_all(task, woken).await;
    }

    async fn sleep_until_granted(&self, task: &Task) {
        while !self.take_grant(task) {
            task.park(Nanos::MAX).await;
        }
    }

    async fn wake_all(&self, task: &Task, others: Vec<TaskId>) {
        for (index, other) in others.into_iter().enumerate() {
            if index > 0 && index.is_multiple_of(WAKES_AT_ONCE) {
                task.pause().await;
            }
            self.grant(other);
            task.wake(other);
        }
    }

    async fn acquire(&self, task: &Task, gate: &Mutex<Gate>, mutex: Option<MutexId>, manner: Manner) {
        let mut spun = Nanos::ZERO;
        while !self.try_acquire(task, gate, mutex, manner) {
            if let (Manner::Asleep, Some(_), Some(inheritance)) = (manner, mutex, &self.inheritance) {
                inheritance.add(task.id());
                self.update_donors(task);
                return inheritance.lend_until(task, || self.take_grant(task)).await;
            } else if manner == Manner::Asleep {
                return self.sleep_until_granted(task).await;
            }
            // A spinner is granted only another try.
            while !self.take_grant(task) {
                let looks = match mutex {
                    Some(mutex) => self.help_holder(task, mutex).await,
                    None => false,
                };
                spun += task.timed_spin(if looks { LOOK } else { Nanos::MAX }).await;
            }
            if self.threads[task.id().index()].wants.swap(NONE, Relaxed) == NONE {
                break;
            }
        }
        if spun > Nanos::ZERO {
            task.record(Entry::Spun { task: task.id(), time: spun });
        }
    }

    /// Takes a unit, or joins the waiters.
    fn try_acquire(&self, task: &Task, gate: &Mutex<Gate>, mutex: Option<MutexId>, manner: Manner) -> bool {
        let mut gate = gate.lock();
        if gate.units > 0 {
            gate.units -= 1;
            self.set_holder(mutex, Some(task.id()));
            return true;
        }
        let index = gate.waiters.partition_point(|&(other, _)| !self.goes_before(task.id(), other));
        gate.waiters.insert(index, (task.id(), manner));
        self.threads[task.id().index()].wants.store(mutex.map_or(NONE - 1, |id| id.0), SeqCst);
        self.begin_wait(task);
        // A thread that waits releases nothing, so a ring of holders is for ever.
        let ring = || self.holders(task.id()).position(|holder| holder == task.id());
        // Twice, because a chain that other CPUs change under the first walk can look like a ring.
        if let Some(last) = ring().and_then(|_| ring()) {
            self.holders(task.id()).take(last + 1).for_each(|holder| task.declare_deadlock(Some(holder)));
        }
        false
    }

    /// The holder of the mutex that `thread` waits for, the holder of the one which that waits for, and so on.
    fn holders(&self, thread: TaskId) -> impl Iterator<Item = TaskId> {
        let next = |thread: &TaskId| {
            let (_, holder) = self.mutexes.get(self.threads[thread.index()].wants.load(SeqCst) as usize)?;
            Some(holder.load(SeqCst)).filter(|&holder| holder != NONE).map(TaskId)
        };
        core::iter::successors(next(&thread), next).take(self.mutexes.len())
    }

    fn rank(&self, thread: TaskId) -> Rank {
        self.threads[thread.index()].rank
    }

    /// Whether `thread` goes before one that has waited longer.
    fn goes_before(&self, thread: TaskId, earlier: TaskId) -> bool {
        self.rank(thread) > self.rank(earlier).max(Rank::FAIR)
    }

    fn update_donors(&self, task: &Task) {
        let Some(inheritance) = &self.inheritance else { return };
        // A holder that waits too is in a ring, and a turn would be of no use to it.
        let is_free = |holder: &TaskId| self.holders(*holder).next().is_none();
        inheritance.update(task, |waiter| self.holders(waiter).last().filter(is_free));
    }

    /// Gives one unit to a waiter and returns true, or keeps it and `more` others.
    fn release(&self, task: &Task, gate: &Mutex<Gate>, mutex: Option<MutexId>, more: u64) -> bool {
        let mut gate = gate.lock();
        let ready = |&(other, manner): &(TaskId, Manner)| {
            manner == Manner::Asleep || matches!(task.running_on(other), Some((_, Presence::Running)))
        };
        let mut candidates = gate.waiters.iter().enumerate().filter(|(_, waiter)| ready(waiter));
        let first = match self.inheritance.as_ref().filter(|_| mutex.is_some()) {
            Some(inheritance) => candidates.min_by_key(|&(_, &(thread, _))| {
                let holds_up = |waiter| self.holders(waiter).any(|holder| holder == thread);
                Reverse(inheritance.rank_of(thread, holds_up).max(Rank::FAIR))
            }),
            None => candidates.next(),
        };
        let heir = first.map(|(index, _)| index).and_then(|index| gate.waiters.remove(index));
        let Some((heir, _)) = heir else {
            gate.units = gate.units.saturating_add(1 + more);
            self.set_holder(mutex, None);
            for (spinner, _) in gate.waiters.drain(..) {
                self.threads[spinner.index()].wants.store(NONE - 1, SeqCst);
                self.grant(spinner);
                task.wake(spinner);
            }
            return false;
        };
        self.threads[heir.index()].wants.store(NONE, SeqCst);
        self.set_holder(mutex, Some(heir));
        self.grant(heir);
        drop(gate);
        task.wake(heir);
        true
    }

    /// Offers this thread's turn to the holder of a mutex, or to the holder's vCPU, if that is what keeps
    /// it from running. Returns whether it is worth looking again.
    async fn help_holder(&self, task: &Task, mutex: MutexId) -> bool {
        let (switches, holder) =
            (task.config().switches, TaskId(self.mutexes[mutex.0 as usize].1.load(Relaxed)));
        match (holder.0 != NONE).then(|| task.running_on(holder)) {
            Some(None) if switches.on(Mechanism::HandOff) => _ = task.yield_to(holder).await,
            Some(None) if self.inheritance.is_some() => _ = task.ask(Request::LendToHolder(holder)).await,
            Some(Some((vcpu, Presence::Preempted))) if switches.on(Mechanism::SpinYield) => {
                task.acted(Mechanism::SpinYield);
                task.hypercall(Hypercall::Yield { to: Some(vcpu) }).await;
            }
            _ => {}
        }
        switches.on(Mechanism::HandOff) || switches.on(Mechanism::SpinYield) || self.inheritance.is_some()
    }

    fn set_holder(&self, mutex: Option<MutexId>, holder: Option<TaskId>) {
        mutex.inspect(|id| self.mutexes[id.0 as usize].1.store(holder.map_or(NONE, |task| task.0), SeqCst));
    }

    fn begin_wait(&self, task: &Task) {
        self.waiting.fetch_add(1, SeqCst);
        self.stop(task);
    }

    /// With no thread left to release them, the waiters are deadlocked; unless they serve for ever, and
    /// those that they served have ended.
    fn stop(&self, task: &Task) {
        if self.free.fetch_sub(1, SeqCst) == 1
            && self.waiting.load(SeqCst) > 0
            && (self.awaited.load(SeqCst) > 0 || !self.ended.load(SeqCst))
        {
            task.declare_deadlock(None);
        }
    }

    fn grant(&self, thread: TaskId) {
        self.free.fetch_add(1, SeqCst);
        self.waiting.fetch_sub(1, SeqCst);
        self.threads[thread.index()].granted.store(true, Release);
    }

    fn take_grant(&self, task: &Task) -> bool {
        self.threads[task.id().index()].granted.swap(false, Acquire)
    }
}
