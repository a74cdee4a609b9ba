//! The tasks that move frames: a worker for each queue pair, and the uplink's.

use alloc::vec::Vec;

use lagvisor_abi::{Entry, Moved, NetEvent, Signal, VmId};
use lagvisor_runtime::Task;
use lagvisor_sched::Nanos;

use super::effects::{Effects, PairId, Work};
use super::switch::PortId;
use super::uplink::UplinkPoller;
use super::{Network, record_events};

/// How often a polling worker looks at its ring. A guest's writes to memory wake nobody.
const LOOK: Nanos = Nanos::micros(5);
/// A worker that never sleeps still records its counters this often.
const REPORT: Nanos = Nanos::millis(1);
/// The uplink is polled at an eighth of the time for which it has been quiet, within these limits.
const UPLINK_POLL: [Nanos; 2] = [Nanos::micros(100), Nanos::millis(2)];
/// The longest that the uplink waits for the guests' drivers to start.
const BOOT_WAIT: Nanos = Nanos::millis(500);

impl Network {
    /// The task of the worker of one queue pair.
    pub async fn worker(&self, task: &Task, vm: VmId, pair: u16) {
        let mmio = self.mmio(PairId { port: PortId(vm.index()), pair });
        let (plan, mut transmitter, mut effects) =
            (&mmio.plan, mmio.transmitter(&self.switch, pair), Effects::default());
        // Deferred interrupts that their guests have not yet taken.
        let mut awaited = Vec::new();
        let (mut poll_until, mut await_until, mut reported) = (Nanos::ZERO, Nanos::ZERO, Nanos::ZERO);
        loop {
            let has_more = transmitter.run(&mut effects);
            let work = core::mem::take(&mut effects.work);
            // A frame may be answered, and the run may end, before this task has its next turn.
            record_events(task, &mut effects);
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
            awaited.retain(|&id| now < await_until && self.is_pending(id));

            let polls = now < poll_until || !awaited.is_empty();
            let sleeps = !polls && !has_more && transmitter.enable_kicks();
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

    /// The task that polls the uplink.
    pub async fn uplink(&self, task: &Task) {
        let mut poller = UplinkPoller::new(&self.switch, PortId(self.vms.len()), &self.uplink, task.id());
        let mut effects = Effects::default();
        // A broadcast skips a VM that has not started, and the outside may take seconds to ask again.
        while task.now() < BOOT_WAIT && !self.devices.iter().flatten().all(|mmio| mmio.device.is_up()) {
            task.sleep(UPLINK_POLL[1]).await;
        }
        let mut active = task.now();
        loop {
            let now = task.now();
            let has_more = poller.run(&mut effects);
            let work = core::mem::take(&mut effects.work);
            if work.frames > 0 || !effects.wake.is_empty() {
                active = now;
            }
            self.apply(task, &mut effects);
            report(task, &mut effects);
            pay(task, work).await;
            if !has_more {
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
