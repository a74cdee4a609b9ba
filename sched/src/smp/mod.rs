//! The scheduler of a whole machine: a locked queue for each CPU, and a board that needs no lock.
//!
//! No CPU holds two queues' locks. A task that moves is taken out under one, travels as a `Parcel`,
//! and is put in under the other.

mod atomics;
mod balance;
mod board;
mod domains;
mod group;
mod local;
mod migration;
mod placement;
mod preemption;
mod turn;

use alloc::collections::BTreeSet;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU32, AtomicU64};

use atomics::AtomicU8;
use balance::Balancer;
use board::Board;
use domains::Domains;
use group::Group;
use local::{Cpu, Local, Resident};
pub use turn::{Decision, Request};

use crate::Mechanism::{TaskSlices, Tickless};
use crate::{
    Config, CpuId, CpuSet, Entity, GroupSpec, Lock, Machine, Mechanism, Policy, Rule, RunQueue, Slot, TaskId,
    TaskSpec, Topology, Weight,
};

/// Runnable, or throttled.
const AWAKE: u8 = 0;
/// Woken while awake: its next attempt to sleep fails, so that no wake-up is lost.
const NOTIFIED: u8 = 1;
const ASLEEP: u8 = 2;

/// What any CPU may need to know of a task. The rest is on its queue.
struct Task {
    state: AtomicU8,
    /// The CPU and the slot that it was last put in.
    home: AtomicU64,
    /// The task that it last woke.
    wakee: AtomicU32,
}

impl Task {
    /// Returns whether the caller must make the task runnable.
    fn notify(&self) -> bool {
        let next = |state| Some(if state == ASLEEP { AWAKE } else { NOTIFIED });
        self.state.fetch_update(AcqRel, Acquire, next) == Ok(ASLEEP)
    }

    /// Returns whether the task is now asleep.
    fn try_sleep(&self) -> bool {
        let next = |state| Some(if state == NOTIFIED { AWAKE } else { ASLEEP });
        self.state.fetch_update(AcqRel, Acquire, next) != Ok(NOTIFIED)
    }

    fn home(&self) -> (CpuId, Slot) {
        let home = self.home.load(Acquire);
        (CpuId((home >> 32) as u16), Slot::from_index(home as u32 as usize))
    }

    fn set_home(&self, cpu: CpuId, slot: Slot) {
        self.home.store(u64::from(cpu.0) << 32 | slot.index() as u64, Release);
    }
}

/// Decides what every CPU of a machine runs. It is shared by reference among them.
///
/// Each CPU calls [`schedule`](Self::schedule) and does as it is told, until the time that it was given
/// is up, it is kicked, or its task has a [`Request`]. Tasks begin asleep, and start when they are woken.
pub struct Scheduler<M: Machine> {
    machine: M,
    config: Config,
    rule: &'static dyn Rule,
    domains: Domains,
    board: Board,
    cpus: Vec<M::Lock<Local>>,
    tasks: Vec<Task>,
    groups: Vec<Group>,
    balancer: Balancer,
}

impl<M: Machine> Scheduler<M> {
    /// A scheduler for `tasks` and `groups`, whose indices are their ids.
    ///
    /// # Panics
    ///
    /// If there is no CPU, or a task names a group that does not exist.
    pub fn new(
        machine: M,
        topology: &Topology,
        policy: &Policy,
        tasks: &[TaskSpec],
        groups: &[GroupSpec],
    ) -> Self {
        assert!(topology.cpu_count() > 0, "a machine needs a CPU");
        let (config, domains) = (policy.config.checked(), Domains::new(topology));
        let slice = |spec: &TaskSpec| {
            Config::bounded(spec.slice.filter(|_| config.switches.on(TaskSlices)).unwrap_or(config.slice))
        };
        let longest = tasks.iter().map(slice).max().unwrap_or(config.slice);
        let limit = if config.switches.on(Tickless) { longest } else { longest.max(config.tick) };
        let origin = machine.now();
        let mut locals: Vec<_> =
            topology.cpus().map(|cpu| Local::new(cpu, RunQueue::new(policy, limit), origin)).collect();

        let mut masks = BTreeSet::new();
        let declare = |(index, spec): (usize, &TaskSpec)| {
            assert!(
                spec.group.is_none_or(|group| group.index() < groups.len()),
                "task {index} has no such group"
            );
            let mask = Arc::new(domains.mask(spec.cpus.as_ref()));
            let mask = masks.get(&mask).cloned().unwrap_or(mask);
            masks.insert(mask.clone());
            let (id, cpu) = (TaskId::from_index(index), mask.cpus.iter().next().expect("a mask has a CPU"));
            let entity = Entity::new(id, spec.weight, slice(spec));
            let slot = locals[cpu.index()].house(entity, Resident::new(spec, mask));
            let task = Task { state: AtomicU8::new(ASLEEP), home: AtomicU64::new(0), wakee: id.0.into() };
            task.set_home(cpu, slot);
            task
        };
        let tasks = tasks.iter().enumerate().map(declare).collect();

        let board = Board::new(topology.cpu_count());
        topology.cpus().for_each(|cpu| _ = board.set_idle(&domains, cpu, true));
        Self {
            machine,
            config,
            rule: policy.rule,
            domains,
            board,
            cpus: locals.into_iter().map(Lock::new).collect(),
            tasks,
            groups: groups.iter().map(Group::new).collect(),
            balancer: Balancer::default(),
        }
    }

    /// The machine that it was given.
    pub fn machine(&self) -> &M {
        &self.machine
    }

    /// Makes `task` runnable. If it is so already, its next [`Request::Sleep`] is refused instead.
    ///
    /// `from` is the calling CPU, and `by` the task that it runs, unless a timer is the cause.
    pub fn wake(&self, from: CpuId, task: TaskId, by: Option<TaskId>) {
        if self.tasks[task.index()].notify() {
            let faithful = by.is_some_and(|by| self.tasks[by.index()].wakee.swap(task.0, Relaxed) == task.0);
            self.make_runnable(from, task, by, faithful);
        }
    }

    /// Changes the weight of `task`. `from` is the calling CPU.
    pub fn set_weight(&self, from: CpuId, task: TaskId, weight: Weight) {
        let parcel = self.with_task(task, |cpu, slot| {
            cpu.set_weight(slot, weight);
            cpu.settle(from)
        });
        self.deliver(from, parcel);
    }

    /// Changes the CPUs that `task` may use. If it runs on another, that one is kicked to move it.
    pub fn set_cpus(&self, from: CpuId, task: TaskId, cpus: &CpuSet) {
        let mask = Arc::new(self.domains.mask(Some(cpus)));
        let parcel = self.with_task(task, |cpu, slot| cpu.set_mask(from, slot, mask.clone()));
        self.deliver(from, parcel);
    }

    #[inline]
    fn on(&self, mechanism: Mechanism) -> bool {
        self.config.switches.on(mechanism)
    }

    /// Locks the queue of `cpu`, and charges its runner up to the present.
    #[inline]
    fn with<R>(&self, cpu: CpuId, f: impl FnOnce(&mut Cpu<'_, M>) -> R) -> R {
        self.cpus[cpu.index()].with(|local| {
            let mut cpu = Cpu { sched: self, local };
            cpu.advance();
            f(&mut cpu)
        })
    }

    /// The same for the queue that holds `task`, waiting for it to arrive if it is between two.
    fn with_task<R>(&self, task: TaskId, mut f: impl FnMut(&mut Cpu<'_, M>, Slot) -> R) -> R {
        loop {
            let (home, slot) = self.tasks[task.index()].home();
            if let Some(result) = self.with(home, |cpu| cpu.holds(slot, task).then(|| f(cpu, slot))) {
                return result;
            }
            core::hint::spin_loop();
        }
    }
}
