//! The network: what a VM's device is like, and what devices and stacks count.

use serde::{Deserialize, Serialize};

use crate::KernelPlan;

/// One virtio-net device on the switch.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NetPlan {
    /// Its queue pairs, at most 64. Pair `q` interrupts vCPU `q % vcpus`.
    pub queues: u16,
    /// The largest IP packet.
    pub mtu: u16,
    /// Whether receivers check every byte of payload, or a sample.
    pub verify_all: bool,
}

impl NetPlan {
    /// The memory that its rings and buffers take.
    pub fn dma_bytes(&self) -> usize {
        usize::from(self.queues) * 128 * (usize::from(self.mtu) + 64)
    }

    /// The heap that the guest's sockets take.
    pub fn heap_bytes(&self, kernel: &KernelPlan) -> usize {
        kernel.tasks.len() * (256 << 10)
    }
}

/// Something to count.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum NetEvent {
    /// In a guest: a thread took payload.
    Received {
        /// How much.
        bytes: u32,
        /// How much of it was compared with what was sent.
        verified: u32,
        /// How many pieces of it differed.
        corrupt: u32,
    },
    /// On the host: a worker finished a batch.
    Moved {
        /// Frames delivered.
        frames: u32,
        /// Frames lost.
        dropped: u32,
    },
}
