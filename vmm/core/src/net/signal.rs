//! Deferred interrupts, as Linux's vhost raises them through a kworker.
//!
//! The worker leaves the interrupt with the helper that is bound to its own CPU, wakes it, and goes on
//! polling until the guest has taken the interrupt. So the two compete for one CPU, and how soon the
//! guest hears is up to the scheduler.

use alloc::collections::VecDeque;
use alloc::vec::Vec;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::SeqCst;

use lagvisor_runtime::{Mutex, Task};
use lagvisor_sched::{CpuId, Nanos, TaskId};

use super::Network;
use super::device::Device;
use super::effects::{Effects, Line, include};

/// One CPU's helper.
pub struct Helper {
    task: TaskId,
    lines: Mutex<VecDeque<Line>>,
}

impl Helper {
    pub fn new(task: TaskId) -> Self {
        Self { task, lines: Mutex::default() }
    }
}

impl Network {
    /// The life of the helper of `cpu`.
    pub async fn helper(&self, task: &Task, cpu: CpuId) {
        loop {
            let next = self.helpers[cpu.index()].lines.lock().pop_front();
            let Some(line) = next else {
                task.park(Nanos::MAX).await;
                continue;
            };
            task.charge(task.costs().signal);
            task.pause().await;
            self.deferred(line).store(false, SeqCst);
            self.vms[line.vm.index()].interrupt(task, line.pair);
        }
    }

    /// Leaves a worker's interrupts with its CPU's helper, and offers that its turn. As with a Linux work
    /// item, one that some helper already holds stays where it is.
    pub(super) async fn defer(&self, task: &Task, effects: &mut Effects, awaited: &mut Vec<Line>) {
        let helper = &self.helpers[task.cpu().index()];
        let mut has_work = false;
        for line in effects.interrupts.drain(..) {
            include(awaited, line);
            if !self.deferred(line).swap(true, SeqCst) {
                helper.lines.lock().push_back(line);
                effects.moved.interrupts += 1;
                has_work = true;
            }
        }
        if has_work {
            task.wake(helper.task);
            task.yield_to(helper.task).await;
        }
    }

    /// Whether a live guest has yet to take an interrupt.
    pub(super) fn is_pending(&self, line: Line) -> bool {
        let device = self.device(line);
        let pages = device.memory.window().pages();
        let is_raised = pages[usize::from(line.pair) % pages.len()].is_interrupted(line.pair);
        (self.deferred(line).load(SeqCst) || is_raised) && !device.is_dead()
    }

    fn device(&self, line: Line) -> &Device {
        self.switch.device(line.vm).expect("an interrupt is a device's")
    }

    fn deferred(&self, line: Line) -> &AtomicBool {
        &self.device(line).pairs[usize::from(line.pair)].deferred
    }
}
