//! The tasks that move frames: a worker for each queue pair, and the uplink's.

use alloc::vec::Vec;

use lagvisor_abi::{Entry, Moved, NetEvent, Signal, VmId};
use lagvisor_runtime::Task;
use lagvisor_sched::Nanos;

use super::Network;
use super::effects::{Effects, Line};
use super::mover::{Mover, Work};
use super::uplink::{Inlet, PATIENCE};

/// How often a polling worker looks at its ring. A guest's writes to memory wake nobody.
const LOOK: Nanos = Nanos::micros(5);
/// A worker that never sleeps still records its counters this often.
const REPORT: Nanos = Nanos::millis(1);
/// The uplink is polled at an eighth of the time for which it has been quiet, within these limits.
const UPLINK_POLL: [Nanos; 2] = [Nanos::micros(100), Nanos::millis(2)];

impl Network {
    /// The life of the worker of one queue pair.
    pub async fn worker(&self, task: &Task, vm: VmId, pair: u16) {
        let plan = &self.switch.device(vm).expect("a worker's VM has a device").plan;
        let (mut mover, mut effects) = (Mover::new(&self.switch, Line { vm, pair }), Effects::default());
        // Deferred interrupts that their guests have not yet taken.
        let mut awaited = Vec::new();
        let (mut poll_until, mut await_until, mut reported) = (Nanos::ZERO, Nanos::ZERO, Nanos::ZERO);
        loop {
            let work = mover.run(&mut effects);
            // A frame may be answered, and the run may end, before this task has its next turn.
            effects.events.drain(..).for_each(|event| task.record(Entry::Net { task: task.id(), event }));
            if work.frames > 0 {
                pay(task, work).await;
            }
            let now = task.resumed_at();
            if work.frames > 0 {
                poll_until = now + plan.poll;
            }
            if plan.signal == Signal::Deferred && !effects.interrupts.is_empty() {
                await_until = now + plan.signal_wait;
                self.defer(task, &mut effects, &mut awaited).await;
            }
            awaited.retain(|&line| now < await_until && self.is_pending(line));

            let polls = now < poll_until || !awaited.is_empty();
            let sleeps = !polls && !work.is_full && mover.arm(&mut effects);
            self.apply(task, &mut effects);
            if sleeps || now >= reported + REPORT {
                reported = now;
                report(task, &mut effects);
            }
            if sleeps {
                task.park(Nanos::MAX).await;
            } else if work.frames == 0 {
                task.spin(LOOK).await;
            }
        }
    }

    /// The life of the task that polls the uplink.
    pub async fn uplink(&self, task: &Task) {
        let (mut inlet, mut effects) = (Inlet::new(&self.switch, task.id()), Effects::default());
        // A broadcast skips a VM that has not started, and the outside may take seconds to ask again.
        while !self.switch.is_up() && task.now() < PATIENCE {
            task.sleep(UPLINK_POLL[1]).await;
        }
        let mut active = task.now();
        loop {
            let now = task.now();
            let work = inlet.run(now, &mut effects);
            if work.frames > 0 || !effects.wake.is_empty() {
                active = now;
            }
            self.apply(task, &mut effects);
            report(task, &mut effects);
            pay(task, work).await;
            if !work.is_full {
                task.park(now + ((now - active) / 8).clamp(UPLINK_POLL[0], UPLINK_POLL[1])).await;
            }
        }
    }
}

/// Lets the time of `work` pass on a modelled clock, and another task have the CPU on any.
async fn pay(task: &Task, work: Work) {
    task.charge(task.costs().frame * work.frames as u64 + task.costs().copy(work.bytes));
    task.pause().await;
}

fn report(task: &Task, effects: &mut Effects) {
    if effects.moved != Moved::default() {
        task.record(Entry::Net {
            task: task.id(),
            event: NetEvent::Moved(core::mem::take(&mut effects.moved)),
        });
    }
}
