//! The guest's network: our virtio driver, TCP and datagrams, and the steps that threads take over them.
//!
//! Each queue pair has its own connections, its own lock and its own poller, and a flow stays on one
//! pair. Work on a pair is synchronous, under its lock. What needs the kernel or the host (a kick, a
//! wake-up, paying for modelled work) is done afterwards, by [`Stack::finish`].

mod connection;
mod datagram;
#[allow(unsafe_code)]
mod device;
mod endpoint;
mod ethernet;
mod listeners;
mod payload;
mod poller;
mod queue_pair;
mod tcp;
mod tcp_socket;
mod tx_queue;

use alloc::vec::Vec;
use core::sync::atomic::AtomicU16;

pub use endpoint::Endpoint;
use lagvisor_abi::{GuestPlan, NetPlan, Role, VmId, Window};
use lagvisor_runtime::{Mutex, Task};
use lagvisor_sched::{Nanos, TaskId};
use lagvisor_virtio::Transport;
use lagvisor_virtio::net::Receiver;
use lagvisor_virtio_wire::net::transmit_queue;
use spin::Once;

use self::device::Device;
use self::listeners::Listeners;
use self::queue_pair::QueuePair;
use self::tx_queue::Work;

pub struct Stack {
    vm: VmId,
    plan: NetPlan,
    pollers: Vec<TaskId>,
    /// Set once the first poller has brought the device up.
    queues: Once<Vec<Queue>>,
    /// Tasks that wait for that.
    early: Mutex<Vec<TaskId>>,
    listeners: Mutex<Listeners>,
    /// Counts the connections that this guest has opened, to give each a port.
    opened: AtomicU16,
    device: Device,
}

struct Queue {
    pair: Mutex<QueuePair>,
    /// Until its poller takes it.
    receiver: Mutex<Option<Receiver>>,
}

/// What is left to do once a pair's lock is released.
#[must_use]
struct AfterUnlock {
    work: Work,
    kick: bool,
    wake_poller: bool,
}

impl AfterUnlock {
    #[inline]
    fn take(pair: &mut QueuePair) -> Self {
        let (work, wake_poller) =
            (core::mem::take(&mut pair.tx.work), core::mem::take(&mut pair.needs_poller));
        Self { work, kick: pair.tx.sender.needs_kick(), wake_poller }
    }
}

impl Stack {
    /// The stack of a guest, if it has a device.
    pub fn new(guest: &GuestPlan, window: &Window) -> Option<Self> {
        let tasks = guest.kernel.tasks.iter().enumerate();
        let pollers = tasks.filter(|(_, task)| matches!(task.role, Role::Poller { .. }));
        Some(Self {
            vm: guest.id,
            plan: guest.net.clone()?,
            pollers: pollers.map(|(index, _)| TaskId::from_index(index)).collect(),
            queues: Once::new(),
            early: Mutex::default(),
            listeners: Mutex::new(Listeners::new(&guest.kernel)),
            opened: AtomicU16::new(0),
            device: Device::new(window.clone()),
        })
    }

    /// The queue pairs, once the device is up.
    async fn queues(&self, task: &Task) -> &[Queue] {
        if !self.queues.is_completed() {
            self.early.lock().push(task.id());
        }
        loop {
            match self.queues.get() {
                Some(queues) => return queues,
                None => task.park(Nanos::MAX).await,
            }
        }
    }

    async fn pair(&self, task: &Task, index: u16) -> &Mutex<QueuePair> {
        &self.queues(task).await[usize::from(index)].pair
    }

    async fn finish(&self, task: &Task, pair: u16, after: AfterUnlock) {
        let (costs, Work { frames, bytes }) = (task.costs(), after.work);
        task.charge(costs.frame * frames as u64 + costs.copy(bytes));
        if after.kick {
            device::transport(task).notify(transmit_queue(pair)).await;
        }
        if after.wake_poller {
            task.wake(self.pollers[usize::from(pair)]);
        }
    }
}
