//! The tasks that move frames: a worker for each queue pair of a VM, the workers of vhost-user ports, and the uplink's.

use alloc::vec::Vec;

use lagvisor_abi::{Moved, NetEvent, PortEvent, Signal, VmId};
use lagvisor_runtime::Task;
use lagvisor_sched::Nanos;

use super::effects::{Effects, QueueId, Work};
use super::switch::PortId;
use super::transmit::Transmitter;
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
        let mmio = self.mmio(QueueId { port: PortId(vm.index()), index: 0 });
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
                self.report(task, &mut effects);
            }
            if sleeps {
                task.park(Nanos::MAX).await;
            } else if work.frames == 0 {
                task.spin(LOOK).await;
            }
        }
    }

    /// The task of a worker of the vhost-user port `owner`. It serves every queue pair that names it, of any port.
    pub async fn port_worker(&self, task: &Task, owner: u16) {
        let plan = &self.ports[usize::from(owner)].plan;
        // Each port that it serves, with how many of its pairs have been looked at.
        let mut ports: Vec<_> =
            self.ports.iter().filter(|port| port.plan.served_by == owner).map(|port| (port, 0)).collect();
        let (mut transmitters, mut effects) = (Vec::new(), Effects::default());
        let (mut poll_until, mut reported) = (Nanos::ZERO, Nanos::ZERO);
        loop {
            for (port, seen) in &mut ports {
                let new = core::mem::replace(seen, port.pairs_ever_used())..*seen;
                let own = new.filter(|&pair| port.device.pairs[usize::from(pair)].worker == task.id());
                let batch = plan.batch.into();
                transmitters.extend(
                    own.map(|pair| Transmitter::new(&self.switch, port.device.port, pair, batch, None)),
                );
            }
            let mut has_more = false;
            for transmitter in &mut transmitters {
                let is_batch_full = transmitter.run(&mut effects);
                self.apply(task, &mut effects);
                if is_batch_full {
                    (has_more, effects.work) = (true, Work::default());
                    task.pause().await;
                }
            }
            let now = task.resumed_at();
            if core::mem::take(&mut effects.work).frames > 0 || has_more {
                poll_until = now + plan.poll;
            }
            let sleeps =
                now >= poll_until && !has_more && transmitters.iter_mut().all(Transmitter::enable_kicks);
            if sleeps || now >= reported + REPORT {
                reported = now;
                self.report(task, &mut effects);
            }
            if sleeps {
                task.park(Nanos::MAX).await;
            } else if !has_more {
                task.pause().await;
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
            self.report(task, &mut effects);
            pay(task, work).await;
            if has_more {
                continue;
            }
            let sleeps = self.sleeping_uplink.is_some() && !self.uplink.has_waiters();
            let next_poll = now + ((now - active) / 8).clamp(UPLINK_POLL[0], UPLINK_POLL[1]);
            task.park(if sleeps { Nanos::MAX } else { next_poll }).await;
        }
    }

    fn report(&self, task: &Task, effects: &mut Effects) {
        if effects.moved != Moved::default() {
            effects.events.push(NetEvent::Moved(core::mem::take(&mut effects.moved)));
        }
        for (port, traffic) in effects.traffic.drain(..) {
            let port = self.vhost(port).expect("only those are counted").number;
            effects.events.push(NetEvent::Port { port, event: PortEvent::Traffic(traffic) });
        }
        record_events(task, effects);
    }
}

/// Lets the time of `work` pass on a modelled clock, and another task have the CPU on any.
async fn pay(task: &Task, work: Work) {
    task.charge(task.costs().frame * work.frames as u64 + task.costs().copy(work.bytes));
    task.pause().await;
}
