//! Making a scheduler, and adding, changing and removing its tasks. Unlike waking and picking, these may allocate.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::Relaxed;

use super::board::Board;
use super::cpu::{Balancing, Cpu, Registry, Scheduler};
use super::domains::Domains;
use super::group::Group;
use super::queue_state::{Eviction, QueueState};
use super::task::{TaskEntry, TaskState};
use crate::Mechanism::*;
use crate::balance::{CpuSample, Snapshot};
use crate::cpuset::Mask;
use crate::{
    Class, Config, CpuId, CpuSet, Entity, Error, GroupId, GroupSpec, Lock, Machine, Nanos, Policy, RunQueue,
    Slot, TaskId, TaskSpec, Topology, Weight,
};

/// What came of a call to [`remove_task`](Scheduler::remove_task).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Removal {
    /// The task is gone, and its id may be given to the next one.
    Done,
    /// The task is on this CPU, which has been kicked. It is gone when that CPU next calls `schedule`.
    Pending(CpuId),
}

impl<M: Machine> Scheduler<M> {
    /// A scheduler for just these `tasks` and `groups`, whose indices are their ids.
    ///
    /// # Panics
    ///
    /// As [`with_capacity`](Self::with_capacity) does, or if [`add_task`](Self::add_task) refuses a task.
    pub fn new(
        machine: M,
        topology: &Topology,
        policy: &Policy,
        tasks: &[TaskSpec],
        groups: &[GroupSpec],
    ) -> Self {
        let sched = Self::with_capacity(machine, topology, policy, tasks.len(), groups);
        for (index, spec) in tasks.iter().enumerate() {
            if let Err(error) = sched.add_task(spec) {
                panic!("task {index}: {error}");
            }
        }
        sched
    }

    /// A scheduler with no tasks yet, for up to `capacity` at a time. The indices of `groups` are their ids.
    ///
    /// # Panics
    ///
    /// If there is no CPU, or a group does not come after its parent.
    pub fn with_capacity(
        machine: M,
        topology: &Topology,
        policy: &Policy,
        capacity: usize,
        groups: &[GroupSpec],
    ) -> Self {
        assert!(topology.cpu_count() > 0, "a machine needs a CPU");
        let mut depths = Vec::with_capacity(groups.len());
        for group in groups {
            let above = group.parent.map_or(Some(&0), |parent| depths.get(parent.index()));
            depths.push(above.expect("a group comes after its parent") + 1);
        }
        let (mut config, depth) = (policy.config.checked(), depths.into_iter().max().unwrap_or(0));
        if !policy.rule.picks_by_deadline() {
            config.switches = config.switches.with(AdaptiveSlice, false).with(SleepCredit, false);
        }
        let on = |mechanism| config.switches.on(mechanism);
        let domains = Domains::new(topology, on(IdleCore));
        let board = Board::new(topology.cpu_count());
        topology.cpus().for_each(|cpu| _ = board.set_idle(&domains, cpu, true));
        let clock = machine.now();
        let queue =
            |cpu| Lock::new(QueueState::new(cpu, RunQueue::of_cpu(cpu, policy, Nanos::ZERO), clock, depth));
        let sample = |cpu| CpuSample { cache: topology.position(cpu).cache, ..CpuSample::default() };
        let snapshot = Snapshot {
            cpus: topology.cpus().map(sample).collect(),
            groups: groups
                .iter()
                .map(|&it| GroupSpec { quota: it.quota.filter(|_| on(Quota)), ..it })
                .collect(),
            may_lower: on(CatchUp),
            ..Snapshot::default()
        };
        let free_ids = (0..capacity).rev().map(TaskId::from_index).collect();
        Self {
            machine,
            config,
            rule: policy.rule,
            topology: topology.clone(),
            domains,
            board,
            cpus: topology.cpus().map(queue).collect(),
            tasks: (0..capacity).map(|_| TaskEntry::unused()).collect(),
            groups: groups.iter().map(Group::new).collect(),
            registry: Lock::new(Registry { free_ids, ..Registry::default() }),
            balances: on(CatchUp) || topology.cpu_count() > 1 && (on(Rotation) || on(PeriodicBalance)),
            has_classes: false.into(),
            next_balance: config.balance_interval.0.into(),
            balancing: Lock::new(Balancing { snapshot, ..Balancing::default() }),
        }
    }

    /// Makes room for every task on every CPU, so that `wake` and `schedule` never allocate. That takes about 700 bytes
    /// for each task on each CPU. Without it, they allocate only when a queue is longer than it has been before.
    /// A rule's own [state](Entity::data) is allocated when it is first used.
    pub fn reserve(&self) {
        let (tasks, cpus) = (self.tasks.len(), self.cpus.len());
        for cpu in &self.cpus {
            cpu.with(|local| local.reserve(tasks, &self.domains.all));
        }
        self.balancing.with(|balancing| {
            balancing.snapshot.tasks.reserve(tasks);
            balancing.plan.accounts.reserve(tasks);
            balancing.plan.moves.reserve(cpus);
            balancing.balancer.reserve(tasks + self.groups.len(), cpus);
            balancing.periodic.reserve(cpus);
        });
    }

    /// Adds a task, asleep. It starts when it is woken.
    pub fn add_task(&self, spec: &TaskSpec) -> Result<TaskId, Error> {
        self.check_group(spec.group)?;
        let mask = self.intern_mask(spec.cpus.as_ref().unwrap_or(&self.domains.all))?;
        let id = self.registry.with(|registry| registry.free_ids.pop()).ok_or(Error::Full)?;
        let (cpu, entry) = (mask.list[0], &self.tasks[id.index()]);
        let entity =
            Entity::new(id, spec.weight, self.admit_slice(spec.class, spec.slice)).in_class(spec.class);
        let state = TaskState::new(spec, mask);
        self.ancestry(spec.group).for_each(|(_, group)| _ = group.size.fetch_add(1, Relaxed));
        if !spec.class.is_fair() && !self.has_classes.swap(true, Relaxed) {
            self.cpus.iter().for_each(|cpu| cpu.with(|local| local.publish_ranks(&self.board, &self.config)));
        }
        self.cpus[cpu.index()].with(|local| {
            entry.set_location(cpu, local.insert(entity, state));
            entry.mark_added();
        });
        Ok(id)
    }

    /// Removes a task, whatever it is doing. From now on its id names no task, until `add_task` returns it again.
    /// `from` is the calling CPU, here and in the methods below.
    pub fn remove_task(&self, from: CpuId, task: TaskId) -> Result<Removal, Error> {
        self.change(from, task, |cpu, slot| {
            self.tasks[task.index()].mark_removed();
            let entity = cpu.local.queue.entity(slot);
            if entity.is_runnable() && !entity.is_waiting() {
                cpu.request_eviction(task, Eviction::Removed);
                Removal::Pending(cpu.local.id)
            } else {
                cpu.destroy(slot);
                Removal::Done
            }
        })
    }

    /// Changes the weight of `task`.
    pub fn set_weight(&self, from: CpuId, task: TaskId, weight: Weight) -> Result<(), Error> {
        self.change(from, task, |cpu, slot| {
            let active = cpu.local.task(slot).active_in_group;
            cpu.set_active_in_group(slot, false);
            cpu.local.task_mut(slot).weight = weight;
            cpu.set_active_in_group(slot, active);
            cpu.update_weight(slot, None);
        })
    }

    /// Changes the slice of `task`; `None` for the usual one.
    pub fn set_slice(&self, from: CpuId, task: TaskId, slice: Option<Nanos>) -> Result<(), Error> {
        let class = self.with_task(task, |cpu, slot| cpu.local.queue.entity(slot).class());
        let slice = self.admit_slice(class.ok_or(Error::NoSuchTask(task))?, slice);
        self.change(from, task, |cpu, slot| cpu.local.queue.set_slice(slot, slice))
    }

    /// The CPUs that `task` may use.
    pub fn cpus_of(&self, task: TaskId) -> Result<CpuSet, Error> {
        self.with_task(task, |cpu, slot| cpu.local.task(slot).mask.cpus.clone())
            .ok_or(Error::NoSuchTask(task))
    }

    /// Changes the CPUs that `task` may use. If it is runnable on another, that one is kicked to move it.
    pub fn set_cpus(&self, from: CpuId, task: TaskId, cpus: &CpuSet) -> Result<(), Error> {
        let mask = self.intern_mask(cpus)?;
        self.change(from, task, |cpu, slot| {
            cpu.recount(slot, |state| state.mask = mask.clone());
            if !mask.contains(cpu.local.id) {
                cpu.request_eviction(task, Eviction::Affinity);
            }
        })
    }

    /// Moves `task` to another group, or to none. If its old group had throttled it, it is released.
    pub fn set_group(&self, from: CpuId, task: TaskId, group: Option<GroupId>) -> Result<(), Error> {
        self.check_group(group)?;
        self.change(from, task, |cpu, slot| {
            self.ancestry(cpu.local.task(slot).group).for_each(|(_, old)| _ = old.size.fetch_sub(1, Relaxed));
            self.ancestry(group).for_each(|(_, new)| _ = new.size.fetch_add(1, Relaxed));
            cpu.set_active_in_group(slot, false);
            cpu.recount(slot, |state| state.group = group);
            cpu.set_active_in_group(slot, cpu.local.queue.entity(slot).is_member());
            cpu.update_weight(slot, None);
            for (_, until) in cpu.local.throttled.iter_mut().filter(|(other, _)| *other == slot) {
                *until = Nanos::ZERO;
            }
            // If it is running, it must do so on its new group's quota.
            cpu.kick(from);
        })
    }

    /// Calls `f` with the task's queue locked, and then sees to whatever the change has made necessary.
    fn change<R>(
        &self,
        from: CpuId,
        task: TaskId,
        mut f: impl FnMut(&mut Cpu<'_, M>, Slot) -> R,
    ) -> Result<R, Error> {
        let changed = self.with_task(task, |cpu, slot| (f(cpu, slot), cpu.push_and_kick(from)));
        let (result, pushed) = changed.ok_or(Error::NoSuchTask(task))?;
        self.deliver(from, pushed);
        Ok(result)
    }

    fn check_group(&self, group: Option<GroupId>) -> Result<(), Error> {
        match group {
            Some(group) if group.index() >= self.groups.len() => Err(Error::NoSuchGroup(group)),
            _ => Ok(()),
        }
    }

    /// The one copy of the mask of these CPUs.
    fn intern_mask(&self, cpus: &CpuSet) -> Result<Arc<Mask>, Error> {
        if let Some(mask) = self.registry.with(|registry| registry.masks.get(cpus).cloned()) {
            return Ok(mask);
        }
        if let Some(cpu) = cpus.iter().find(|&cpu| !self.domains.all.contains(cpu)) {
            return Err(Error::NoSuchCpu(cpu));
        }
        if cpus.is_empty() {
            return Err(Error::NoCpus);
        }
        Ok(self.registry.with(|registry| {
            // Each task has one mask, and each CPU may remember one more. Past twice that, half or more are unused.
            if registry.masks.len() > 2 * (self.tasks.len() + self.cpus.len()) {
                registry.masks.retain(|_, mask| Arc::strong_count(mask) > 1);
            }
            registry.masks_made += 1;
            let mask = Arc::new(Mask::new(registry.masks_made, cpus.clone()));
            registry.masks.entry(cpus.clone()).or_insert(mask).clone()
        }))
    }

    /// The slice that a task gets if it asks for this one. The longest of a fair task is the limit on lag. With a
    /// tick that is Linux's limit: two slices, or a tick if that is more.
    fn admit_slice(&self, class: Class, wanted: Option<Nanos>) -> Nanos {
        if !class.is_fair() {
            let usual = if class == Class::Idle { self.config.slice } else { Config::ROUND_ROBIN_SLICE };
            return Config::bounded(wanted.unwrap_or(usual));
        }
        let slice = Config::bounded(wanted.filter(|_| self.on(TaskSlices)).unwrap_or(self.config.slice));
        let turn = if self.on(Tickless) { slice } else { (slice * 2).max(self.config.tick) };
        if turn > self.registry.with(|registry| registry.longest_slice) {
            for cpu in &self.cpus {
                cpu.with(|local| {
                    local.longest_slice = local.longest_slice.max(turn);
                    local.queue.set_longest_slice(local.longest_slice);
                });
            }
            self.registry.with(|registry| registry.longest_slice = registry.longest_slice.max(turn));
        }
        slice
    }
}

impl<M: Machine> Cpu<'_, M> {
    /// Changes a task's mask or group, by which the runnable tasks are counted.
    fn recount(&mut self, slot: Slot, change: impl FnOnce(&mut TaskState)) {
        let runnable = self.local.queue.entity(slot).is_runnable();
        if runnable {
            self.count_runnable(slot, false);
        }
        change(self.local.task_mut(slot));
        if runnable {
            self.count_runnable(slot, true);
        }
    }
}
