//! The task behind each queue pair's interrupt. It works with the interrupt off until nothing is left.

use alloc::sync::Arc;
use alloc::vec::Vec;

use lagvisor_abi::wire;
use lagvisor_runtime::{Kernel, Mutex, Task};
use lagvisor_sched::{Nanos, TaskId};
use lagvisor_virtio::Transport;
use lagvisor_virtio::net::{Net, Receiver};
use lagvisor_virtio_wire::net::{Header, receive_queue};

use super::ethernet::Host;
use super::queue_pair::{BATCH_BYTES, QueuePair};
use super::tx_queue::TxQueue;
use super::{AfterUnlock, Queue, Stack, device};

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
            let (after, sleep_until) = {
                let pair = &mut *queue.pair.lock();
                let sleep_until = self.round(pair, &mut receiver, task.resumed_at(), &mut wake);
                pair.needs_poller = false;
                (AfterUnlock::take(pair), sleep_until)
            };
            self.finish(task, index, after).await;
            if receiver.needs_kick() {
                device::transport(task).notify(receive_queue(index)).await;
            }
            wake.drain(..).for_each(|thread| task.wake(thread));
            match sleep_until {
                Some(until) => task.park(until).await,
                None => task.pause().await,
            }
        }
    }

    async fn start(&self, task: &Task) {
        let Net { mac, pairs } = self.device.open(task, &self.plan.driver()).await;
        let me = Host { mac, ip: wire::ip(self.vm) };
        let queues = pairs.into_iter().zip(0..).map(|((receiver, sender), index)| {
            let tx = TxQueue::new(sender, me, &self.plan, self.device.window.clone(), index);
            Queue {
                pair: Mutex::new(QueuePair::new(tx, self.plan.clone())),
                receiver: Mutex::new(Some(receiver)),
            }
        });
        self.queues.call_once(|| queues.collect());
        let early = core::mem::take(&mut *self.early.lock());
        early.into_iter().for_each(|other| task.wake(other));
    }

    /// Does a batch of each kind of work. If none is left, turns interrupts on and says how long to sleep.
    fn round(
        &self,
        pair: &mut QueuePair,
        receiver: &mut Receiver,
        now: Nanos,
        wake: &mut Vec<TaskId>,
    ) -> Option<Nanos> {
        receiver.disable_interrupts();
        pair.tx.sender.disable_interrupts();
        pair.tx.reclaim();
        let (mut frames, mut has_more) = (0, true);
        while has_more && frames < self.plan.batch && pair.tx.work.bytes < BATCH_BYTES {
            let input =
                |header: Header, frame: &[u8]| pair.input(frame, header.checksum, &self.listeners, now, wake);
            has_more = receiver.receive(input).unwrap_or_else(|error| panic!("{error}")).is_some();
            frames += 1;
        }
        pair.finish_batch(has_more, now, wake);
        pair.run_timers(now, wake);
        let (frames, bytes) =
            (pair.tx.work.frames + usize::from(self.plan.batch), pair.tx.work.bytes + BATCH_BYTES);
        while pair.tx.work.frames < frames && pair.tx.work.bytes < bytes && pair.serve(now, wake) {}
        let is_idle = !has_more && pair.tx.enable_interrupts() && receiver.enable_interrupts();
        is_idle.then_some(pair.next_timer)
    }
}
