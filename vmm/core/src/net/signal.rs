//! Deferred interrupts, as Linux's vhost raises them through a kworker.
//!
//! The worker leaves the interrupt with the helper that is bound to its own CPU, wakes it, and goes on
//! polling until the guest has taken the interrupt. So the two compete for one CPU, and how soon the
//! guest hears is up to the scheduler.

use alloc::collections::VecDeque;
use alloc::vec::Vec;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::SeqCst;

use lagvisor_abi::{Plan, Role};
use lagvisor_runtime::{Mutex, Task};
use lagvisor_sched::{CpuId, Nanos, TaskId};
use lagvisor_virtio_wire::mmio::USED_BUFFER;

use super::Network;
use super::effects::{Effects, QueueId, include};

pub struct Helpers {
    /// Each CPU's helper, and the interrupts that it has yet to raise. None unless some VM defers its interrupts.
    by_cpu: Vec<(TaskId, Mutex<VecDeque<QueueId>>)>,
    /// For each VM, the queue pairs whose interrupt some helper holds, one bit each.
    deferred: Vec<AtomicU64>,
}

impl Helpers {
    pub fn new(plan: &Plan) -> Self {
        let tasks = (0..).map(TaskId).zip(&plan.host.tasks);
        let helpers = tasks.filter(|(_, task)| matches!(task.role, Role::Helper { .. }));
        Self {
            by_cpu: helpers.map(|(task, _)| (task, Mutex::default())).collect(),
            deferred: plan.vms.iter().map(|_| AtomicU64::new(0)).collect(),
        }
    }
}

impl Network {
    /// The task of the helper of `cpu`.
    pub async fn helper(&self, task: &Task, cpu: CpuId) {
        loop {
            let next = self.helpers.by_cpu[cpu.index()].1.lock().pop_front();
            let Some(id) = next else {
                task.park(Nanos::MAX).await;
                continue;
            };
            task.charge(task.costs().signal);
            task.pause().await;
            self.helpers.deferred[id.port.0].fetch_and(!(1 << id.pair()), SeqCst);
            self.interrupt(task, id, USED_BUFFER);
        }
    }

    /// Leaves a worker's interrupts with its CPU's helper, and offers that its turn. As with a Linux work
    /// item, one that some helper already holds stays where it is.
    pub(super) async fn defer(&self, task: &Task, effects: &mut Effects, awaited: &mut Vec<QueueId>) {
        let (helper, queue) = &self.helpers.by_cpu[task.cpu().index()];
        let mut has_work = false;
        for id in effects.interrupts.extract_if(.., |id| self.switch.vm(id.port).is_some()) {
            include(awaited, id);
            if self.helpers.deferred[id.port.0].fetch_or(1 << id.pair(), SeqCst) & 1 << id.pair() == 0 {
                queue.lock().push_back(id);
                effects.moved.interrupts += 1;
                has_work = true;
            }
        }
        if has_work {
            task.wake(*helper);
            task.yield_to(*helper).await;
        }
    }

    /// Whether a live guest has yet to take an interrupt.
    pub(super) fn is_pending(&self, id: QueueId) -> bool {
        let mmio = self.mmio(id);
        let pages = mmio.window.pages();
        let is_raised = pages[usize::from(id.pair()) % pages.len()].is_interrupted(id.pair());
        let is_deferred = self.helpers.deferred[id.port.0].load(SeqCst) & 1 << id.pair() != 0;
        (is_deferred || is_raised) && !mmio.device.is_dead()
    }
}
