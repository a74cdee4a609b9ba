//! What one CPU's lock guards: its runqueue, and what the scheduler keeps beside it.

use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::cell::Cell;

use super::group::Grant;
use super::task::{TaskState, Transfer};
use crate::balance::{Account, Move};
use crate::cpuset::Mask;
use crate::{CpuId, CpuSet, Entity, Migration, Nanos, RunQueue, Slot, TaskId};

/// Why a task must leave a CPU. Only that CPU can take a task off it, so others ask, and kick it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Eviction {
    To(CpuId, Migration),
    /// For fairness. If that CPU was spare when the move was planned, the task goes only to one that still is.
    Rotate {
        to: CpuId,
        was_spare: bool,
    },
    /// Its mask no longer has this CPU.
    Affinity,
    Removed,
}

/// A CPU that the search for a chain has reached.
pub(super) struct Link {
    pub cpu: CpuId,
    /// Unless the chain starts here: the task that would come, and the index of its CPU's link.
    pub via: Option<(TaskId, usize)>,
}

#[derive(Default)]
pub(super) struct Reached {
    set: CpuSet,
    pub order: Vec<Link>,
    /// The CPUs from which the search has yet to start, the next one last, each with the urgency of its waiter.
    pub starts: Vec<(Option<i64>, CpuId)>,
    /// Whether it has passed over a task that has moved in vain too often.
    pub has_passed_over: bool,
    /// Whether any CPU was idle when it began.
    pub has_idle: bool,
    /// The urgency of the waiter that it is now for.
    pub urgency: Option<i64>,
}

impl Reached {
    /// How many queues a search goes through, so that its cost does not grow with the machine. The balancer finds any longer chain.
    pub const MAX_QUEUES: usize = 32;

    pub fn clear(&mut self) {
        self.set.clear();
        self.order.clear();
        self.starts.clear();
        self.has_passed_over = false;
    }

    /// Adds a CPU on which a chain may start.
    pub fn add(&mut self, cpu: CpuId) {
        if !self.set.contains(cpu) {
            self.set.insert(cpu);
            self.order.push(Link { cpu, via: None });
        }
    }

    pub fn add_all(&mut self, mask: &Mask, via: Option<(TaskId, usize)>) {
        let known = self.order.len();
        self.order.extend(mask.iter_from(CpuId(0), |word| !self.set.word(word)).map(|cpu| Link { cpu, via }));
        self.order[known..].iter().for_each(|link| self.set.insert(link.cpu));
    }
}

/// One CPU's state. Its times count from when the scheduler was made.
#[repr(align(64))]
pub(super) struct QueueState {
    pub id: CpuId,
    pub queue: RunQueue,
    /// By slot.
    pub tasks: Vec<Option<Box<TaskState>>>,
    pub longest_slice: Nanos,

    pub now: Nanos,
    /// The machine's clock, and its total of stolen time, at `now`.
    pub clock: Nanos,
    pub stolen: Nanos,
    /// When the CPU will next call `schedule` by itself.
    pub next_decision: Nanos,
    /// When the tick will see that the turn is over, where `tickless` is off.
    pub tick: Option<Nanos>,
    /// The first tick since it last had no fair task.
    pub busy_tick: Option<Nanos>,
    /// The length of turn after which a wakee preempts.
    pub preempt_at: Option<Nanos>,
    /// The task on the CPU and its donor, as last recorded.
    pub current: (Option<TaskId>, Option<TaskId>),
    pub polling: bool,
    /// Whether the board may still show it as idle or polling.
    pub is_offered: bool,

    /// Since when a task has been waiting here that could run elsewhere, and when a move that was put off will be worth
    /// its price.
    pub contested_since: Option<Nanos>,
    pub push_at: Cell<Nanos>,
    /// When a task that last ran here last woke, and the usual time between two such wake-ups.
    pub last_wakeup: Nanos,
    pub wakeup_gap: Nanos,
    /// How many of its runnable tasks are hogs.
    pub hogs: usize,

    /// How many runnable tasks are pinned, and how many of the others have each mask.
    pub pinned: usize,
    pub masks: Vec<(Arc<Mask>, usize)>,
    /// The members that count in their group's active weight.
    pub grouped: Vec<Slot>,
    /// The number of runnable tasks of each group, by its number modulo 64.
    pub group_counts: [u32; 64],
    /// What this CPU has reserved for its runner, from each quota that the runner draws on.
    pub grants: Vec<Grant>,
    /// Tasks that are out of quota, and until when, in the order in which they are to run again.
    pub throttled: Vec<(Slot, Nanos)>,

    /// What real-time tasks have used in the period that ends then.
    pub rt_used: Nanos,
    pub rt_period_end: Nanos,

    pub evictions: Vec<(TaskId, Eviction)>,
    /// Tasks that have been detached, and are delivered once the lock is released.
    pub outgoing: Vec<Transfer>,
    /// Tasks that were fetched for a hand-off, and the CPU that each goes back to.
    pub visitors: Vec<(TaskId, CpuId)>,
    /// A move in a chain, which waits for another task to arrive.
    pub next_move: Option<Move>,
    /// A task that the balancer has brought since the last decision. Until the next, no other CPU may take it.
    pub newcomer: Option<TaskId>,
    /// The last waiter to come from another CPU, until it runs or leaves. It has no cache here to lose.
    pub cold_waiter: Option<TaskId>,
    /// The most urgent of its waiters that trail and can move, and since when that has been so.
    pub trailing: Option<(Slot, Nanos)>,
    /// Whether a task that trails has come or gone since the busy tasks' weights were set.
    pub weights_are_stale: bool,
    /// Whether it may look for a chain for its waiter. After a search in vain, it waits until a task leaves it or the balancer runs.
    pub may_search: bool,
    /// The same for a recall while it is busy, and while it idles. Each waits for no longer than the board's `crowdings` stay at this.
    pub vain_recalls: [Option<usize>; 2],
    /// When a task last stopped here.
    pub last_stop: Nanos,
    /// When it is to repeat a recall that may have brought nothing.
    pub recall_at: Nanos,
    pub reached: Reached,

    /// For the balancer: the tasks that it must look at, and how the CPU's time has gone since it last did.
    pub to_sample: Vec<Slot>,
    pub busy_time: Nanos,
    pub idle_time: Nanos,
    pub real_time: Nanos,
}

impl QueueState {
    pub fn new(id: CpuId, queue: RunQueue, clock: Nanos, most_quotas: usize) -> Self {
        Self {
            id,
            queue,
            tasks: Vec::new(),
            longest_slice: Nanos::ZERO,
            now: Nanos::ZERO,
            clock,
            stolen: Nanos::ZERO,
            next_decision: Nanos::MAX,
            tick: None,
            busy_tick: None,
            preempt_at: None,
            current: (None, None),
            polling: false,
            is_offered: true,
            contested_since: None,
            push_at: Nanos::MAX.into(),
            last_wakeup: Nanos::ZERO,
            wakeup_gap: Nanos::ZERO,
            hogs: 0,
            pinned: 0,
            masks: Vec::new(),
            grouped: Vec::new(),
            group_counts: [0; 64],
            grants: Vec::with_capacity(most_quotas),
            throttled: Vec::new(),
            rt_used: Nanos::ZERO,
            rt_period_end: Nanos::ZERO,
            evictions: Vec::new(),
            outgoing: Vec::new(),
            visitors: Vec::new(),
            next_move: None,
            newcomer: None,
            cold_waiter: None,
            trailing: None,
            weights_are_stale: false,
            may_search: false,
            vain_recalls: [None; 2],
            last_stop: Nanos::ZERO,
            recall_at: Nanos::MAX,
            reached: Reached::default(),
            to_sample: Vec::new(),
            busy_time: Nanos::ZERO,
            idle_time: Nanos::ZERO,
            real_time: Nanos::ZERO,
        }
    }

    pub fn reserve(&mut self, tasks: usize, cpus: &CpuSet) {
        cpus.iter().for_each(|cpu| self.reached.add(cpu));
        self.reached.starts.reserve(cpus.len().min(Reached::MAX_QUEUES));
        self.queue.reserve(tasks);
        self.tasks.reserve(tasks);
        self.masks.reserve(tasks);
        self.grouped.reserve(tasks);
        self.throttled.reserve(tasks);
        self.evictions.reserve(tasks);
        self.outgoing.reserve(tasks);
        self.visitors.reserve(tasks);
        self.to_sample.reserve(tasks);
    }

    #[inline]
    pub fn task(&self, slot: Slot) -> &TaskState {
        self.tasks[slot.index()].as_ref().expect("the slot holds a task")
    }

    #[inline]
    pub fn task_mut(&mut self, slot: Slot) -> &mut TaskState {
        self.tasks[slot.index()].as_mut().expect("the slot holds a task")
    }

    #[inline]
    pub fn runners_account(&self) -> Option<&Account> {
        self.queue.runner().map(|runner| &self.task(runner.slot()).account)
    }

    #[inline]
    pub fn holds(&self, slot: Slot, task: TaskId) -> bool {
        matches!(self.tasks.get(slot.index()), Some(Some(_))) && self.queue.entity(slot).task() == task
    }

    /// Puts a task in the queue, and in the lists that it was in where it came from.
    #[inline(always)]
    pub fn insert(&mut self, entity: Entity, mut state: Box<TaskState>) -> Slot {
        let slot = self.queue.add(entity);
        if state.active_in_group {
            self.grouped.push(slot);
        }
        if let Some(index) = &mut state.sample_index {
            *index = self.to_sample.len();
            self.to_sample.push(slot);
        }
        match self.tasks.get_mut(slot.index()) {
            Some(vacant) => *vacant = Some(state),
            None => self.tasks.push(Some(state)),
        }
        slot
    }

    /// The reverse.
    #[inline(always)]
    pub fn remove(&mut self, slot: Slot) -> (Entity, Box<TaskState>) {
        let state = self.tasks[slot.index()].take().expect("the slot holds a task");
        if state.active_in_group {
            self.grouped.retain(|&other| other != slot);
        }
        if let Some(index) = state.sample_index {
            self.remove_sample(index);
        }
        let entity = self.queue.remove(slot).expect("the slot holds a task");
        self.evictions.retain(|&(task, _)| task != entity.task());
        self.cold_waiter.take_if(|task| *task == entity.task());
        self.trailing.take_if(|(other, _)| *other == slot);
        (entity, state)
    }

    #[inline]
    pub fn start_sampling(&mut self, slot: Slot) {
        if self.task(slot).sample_index.is_none() {
            self.task_mut(slot).sample_index = Some(self.to_sample.len());
            self.to_sample.push(slot);
        }
    }

    pub fn stop_sampling(&mut self, slot: Slot) {
        if let Some(index) = self.task_mut(slot).sample_index.take() {
            self.remove_sample(index);
        }
    }

    #[inline]
    fn remove_sample(&mut self, index: usize) {
        self.to_sample.swap_remove(index);
        if let Some(&moved) = self.to_sample.get(index) {
            self.task_mut(moved).sample_index = Some(index);
        }
    }

    /// Whether a waiter could run elsewhere. One that is about to take an evicted runner's place does not count.
    #[inline(always)]
    pub fn is_overloaded(&self) -> bool {
        let runnable = self.queue.len();
        let is_runner = |&(task, _): &(TaskId, Eviction)| self.current.0 == Some(task);
        if runnable <= 1 || runnable == 2 && self.evictions.iter().any(is_runner) {
            false
        } else if self.pinned == 0 {
            runnable > 1 + usize::from(self.queue.borrower().is_some())
        } else {
            self.waiting_masks().next().is_some()
        }
    }

    /// Whether `thief` may take this waiter.
    #[inline]
    pub fn may_give(&self, waiter: &Entity, thief: CpuId) -> bool {
        self.task(waiter.slot()).mask.contains(thief) && self.newcomer != Some(waiter.task())
    }

    /// The masks of the waiters that are not pinned.
    #[inline]
    pub fn waiting_masks(&self) -> impl Iterator<Item = &Mask> {
        let mask_of = |task: Option<&Entity>| task.map(|task| self.task(task.slot()).mask.id);
        let on_cpu = [mask_of(self.queue.runner()), mask_of(self.queue.borrower())];
        let has_waiter = move |(mask, runnable): &&(Arc<Mask>, usize)| {
            *runnable > on_cpu.iter().filter(|&&id| id == Some(mask.id)).count()
        };
        self.masks.iter().filter(has_waiter).map(|(mask, _)| &**mask)
    }
}
