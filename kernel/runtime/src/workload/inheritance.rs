//! Priority inheritance, by hand-off: a lock's holder runs in the turn of its most urgent waiter, its *donor*.
//!
//! A holder may itself wait for a lock, so a donor serves the holder at the end of that chain. The donor sleeps while
//! that holder runs or sleeps, and the kernel wakes it whenever the holder begins to wait for a CPU.

use alloc::vec::Vec;
use core::cmp::Reverse;

use lagvisor_abi::{Entry, KernelPlan};
use lagvisor_sched::{CpuSet, Nanos, Rank, Request, TaskId, Weight};

use crate::{Mutex, Task};

/// How soon a donor tries again if the holder could not take its turn, as when it is out of quota.
const RETRY: Nanos = Nanos::micros(500);

pub(super) struct Inheritance {
    /// By task.
    urgency: Vec<(Rank, Weight)>,
    /// The threads that sleep on a mutex, the most urgent first, each with the holder whose donor it is.
    waiters: Mutex<Vec<(TaskId, Option<TaskId>)>>,
}

impl Inheritance {
    pub fn new(plan: &KernelPlan) -> Self {
        let urgency = plan.tasks.iter().map(|task| (task.spec.class.rank(), task.spec.weight)).collect();
        Self { urgency, waiters: Mutex::default() }
    }

    /// Adds a thread that has begun to wait for a mutex.
    pub fn add(&self, thread: TaskId) {
        let (mut waiters, key) =
            (self.waiters.lock(), |thread: TaskId| Reverse(self.urgency[thread.index()]));
        let index = waiters.partition_point(|&(other, _)| key(other) <= key(thread));
        waiters.insert(index, (thread, None));
    }

    /// The rank with which `thread` waits: its own, or that of a waiter that it `holds_up`.
    pub fn rank_of(&self, thread: TaskId, holds_up: impl Fn(TaskId) -> bool) -> Rank {
        let (waiters, rank) = (self.waiters.lock(), |thread: TaskId| self.urgency[thread.index()].0);
        let mut higher = waiters.iter().map(|&(waiter, _)| waiter).take_while(|&it| rank(it) > rank(thread));
        rank(higher.find(|&waiter| holds_up(waiter)).unwrap_or(thread))
    }

    /// Gives each holder its donor, after a lock has changed hands or gained a waiter. `last_holder` follows a
    /// thread's chain to its end, and gives `None` for one that waits no more.
    pub fn update(&self, task: &Task, last_holder: impl Fn(TaskId) -> Option<TaskId>) {
        let mut waiters = self.waiters.lock();
        waiters.iter().filter_map(|&(_, served)| served).for_each(|holder| task.set_donor(holder, None));
        waiters.retain_mut(|(waiter, served)| {
            let Some(holder) = last_holder(*waiter) else { return false };
            *served = task.donor_of(holder).is_none().then_some(holder);
            if served.is_some() {
                task.set_donor(holder, Some(*waiter));
                if *waiter != task.id() && task.sees_waiting(holder) {
                    task.wake(*waiter);
                }
            }
            true
        });
    }

    /// Waits until the lock `is_granted`, and lends its turns for as long as it is a donor.
    pub async fn lend_until(&self, task: &Task, is_granted: impl Fn() -> bool) {
        let mut own_cpus = None;
        while !is_granted() {
            let served =
                self.waiters.lock().iter().find(|(waiter, _)| *waiter == task.id()).and_then(|it| it.1);
            let Some(holder) = served.filter(|&holder| task.sees_waiting(holder)) else {
                task.park(Nanos::MAX).await;
                continue;
            };
            // A turn can be lent only on a CPU that the holder may use, so the donor goes there.
            let cpus = task.cpus_of(holder);
            if !cpus.contains(task.cpu()) {
                own_cpus.get_or_insert_with(|| task.cpus_of(task.id()));
                use_cpus(task, holder, &cpus).await;
            } else if !task.ask(Request::LendToHolder(holder)).await {
                task.park(task.now() + RETRY).await;
            }
        }
        if let Some(cpus) = own_cpus {
            use_cpus(task, task.id(), &cpus).await;
        }
    }
}

async fn use_cpus(task: &Task, holder: TaskId, cpus: &CpuSet) {
    task.record(Entry::CpusOf { task: task.id(), holder });
    task.set_cpus(cpus).expect("they are a task's CPUs");
    task.pause().await;
}
