//! The task behind each queue pair's interrupt. It works with the interrupt off until nothing is left.

use alloc::sync::Arc;
use alloc::vec::Vec;

use lagvisor_abi::wire;
use lagvisor_runtime::{Kernel, Mutex, Task};
use lagvisor_sched::{Nanos, TaskId};
use lagvisor_virtio::Transport;
use lagvisor_virtio::net::{Net, Receiver, receive_queue};

use super::ethernet::Host;
use super::outlet::Outlet;
use super::pair::Pair;
use super::{Queue, Remainder, Stack, device};

/// Each half of a round, in and out, also ends after this many bytes.
const BATCH_BYTES: usize = 192 << 10;

impl Stack {
    /// Starts a poller for each queue pair, and returns them.
    pub fn spawn_pollers(self: &Arc<Self>, kernel: &Kernel) -> Vec<TaskId> {
        for (&id, index) in self.pollers.iter().zip(0..) {
            let stack = self.clone();
            kernel.spawn(id, Nanos::ZERO, async move |task| stack.poller(&task, index).await);
        }
        self.pollers.clone()
    }

    async fn poller(&self, task: &Task, index: u16) {
        if index == 0 {
            self.start(task).await;
        }
        let queue = &self.queues(task).await[usize::from(index)];
        let mut receiver = queue.receiver.lock().take().expect("a queue pair has one poller");
        let mut wake = Vec::new();
        loop {
            let (remainder, sleep) = {
                let pair = &mut *queue.pair.lock();
                let now = task.resumed_at();
                let sleep = self.round(pair, &mut receiver, now, &mut wake);
                pair.outlet.doorbell.is_polling = sleep.is_none();
                (Remainder { wake_poller: false, ..Remainder::of(pair, true, now) }, sleep)
            };
            self.finish(task, index, remainder).await;
            if receiver.needs_kick() {
                device::transport(task).notify(receive_queue(index)).await;
            }
            wake.drain(..).for_each(|thread| task.wake(thread));
            match sleep {
                Some(until) => task.park(until).await,
                None => task.pause().await,
            }
        }
    }

    async fn start(&self, task: &Task) {
        let Net { mac, pairs } = self.device.open(task, &self.plan.driver()).await;
        let me = Host { mac, ip: wire::ip(self.vm) };
        let queues = pairs.into_iter().zip(0..).map(|((receiver, sender), index)| {
            let outlet = Outlet::new(sender, me, self.plan.mtu, self.plan.checksum_offload);
            let pair = Pair::new(outlet, self.plan.clone(), u64::from(self.vm.0) << 16 | index);
            Queue { pair: Mutex::new(pair), receiver: Mutex::new(Some(receiver)) }
        });
        self.queues.call_once(|| queues.collect());
        let early = core::mem::take(&mut *self.early.lock());
        early.into_iter().for_each(|other| task.wake(other));
    }

    /// Does a batch of each kind of work. If none is left, turns interrupts on and says how long to sleep.
    fn round(
        &self,
        pair: &mut Pair,
        receiver: &mut Receiver,
        now: Nanos,
        wake: &mut Vec<TaskId>,
    ) -> Option<Nanos> {
        receiver.disarm();
        pair.outlet.sender.disarm();
        pair.outlet.reclaim();
        let (mut frames, mut has_more) = (0, true);
        while has_more && frames < self.plan.batch && pair.outlet.work.bytes < BATCH_BYTES {
            let input = |checksum, frame: &[u8]| pair.input(frame, checksum, &self.listeners, now, wake);
            has_more = receiver.receive(input).unwrap_or_else(|error| panic!("{error}")).is_some();
            frames += 1;
        }
        pair.settle(has_more, now, wake);
        pair.tick(now);
        let limit = pair.outlet.work.bytes + BATCH_BYTES;
        let is_served =
            (0..self.plan.batch).any(|_| pair.outlet.work.bytes < limit && !pair.serve(now, wake));
        let is_idle = !has_more && is_served && pair.outlet.arm() && receiver.arm();
        is_idle.then(|| pair.next_tick.min(pair.outlet.doorbell.deadline(now)))
    }
}
