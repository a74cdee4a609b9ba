//! The network: what a VM's device is like, and what devices and stacks count.

use alloc::string::String;
use alloc::vec::Vec;

use lagvisor_sched::Nanos;
use lagvisor_virtio::net::Config;
use lagvisor_virtio_wire::Features;
use lagvisor_virtio_wire::net::MAX_FRAME;
use serde::{Deserialize, Serialize};

use crate::{KernelPlan, PortEvent, PortPlan, Role, Step, VmId};

/// One virtio-net device on the switch. Each field but `written` is the `[vm.net]` key of that name.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NetPlan {
    /// Its queue pairs. Pair `q` interrupts vCPU `q % vcpus`.
    pub queues: u16,
    /// The largest IP packet.
    pub mtu: u16,
    /// How much of the payload its receivers check.
    pub verify: Verify,
    /// How much of it its senders write: all that any receiver on the switch may check.
    pub written: Verify,
    /// The descriptors in each ring.
    pub queue_size: u16,
    /// The most frames that a worker or a poller handles before it tells the other side.
    pub batch: u16,
    /// How long a worker polls an empty ring before it sleeps.
    pub poll: Nanos,
    /// How long after one kick a vCPU delays the next, rather than exit for it. `None` for the default.
    pub kick_gap: Option<Nanos>,
    /// How its workers interrupt a guest.
    pub signal: Signal,
    /// How long a worker that deferred an interrupt polls for the guest to take it.
    pub signal_wait: Nanos,
    /// Whether a frame may span receive buffers.
    pub mergeable: bool,
    /// Whether notifications are suppressed by index rather than by flag.
    pub event_idx: bool,
    /// Whether a frame is sent as an indirect table of two descriptors, rather than as one descriptor.
    pub indirect: bool,
    /// Whether TCP and UDP checksums are left to the device.
    pub checksum_offload: bool,
    /// Whether TCP passes frames of up to 64 KiB, whatever the MTU. It takes `checksum_offload`.
    pub segmentation: bool,
    /// The layout of its rings.
    pub ring: RingFormat,
    /// The most bytes in a mergeable receive buffer.
    pub rx_buffer: u32,
    /// The bytes that a connection may have on their way in each direction.
    pub socket_buffer: u32,
}

/// How much of the payload a receiver checks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Verify {
    /// Every byte.
    All,
    /// The first 64 bytes of every 16 KiB of a connection.
    Sample,
}

/// The layout of a virtqueue.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum RingFormat {
    /// A table of descriptors, and a ring for each direction.
    Split,
    /// One ring of descriptors.
    Packed,
}

/// The buffers of one thread's connections, in bytes.
#[derive(Clone, Copy, Debug)]
pub struct SocketBuffers {
    /// How much may be on its way in each direction.
    pub window: usize,
    /// Whether that payload is stored, as `echo` needs. Otherwise it is made and checked in the device's buffers.
    pub is_stored: bool,
    /// How much is kept of segments that arrive out of order.
    pub reassembly: usize,
}

impl SocketBuffers {
    /// The largest window whose bytes are, or may have to be, stored.
    pub const MAX_STORED: usize = 128 << 10;
}

/// How a worker interrupts a guest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Signal {
    /// By itself.
    Direct,
    /// Through the helper of its CPU.
    Deferred,
}

impl Default for NetPlan {
    fn default() -> Self {
        Self {
            queues: 1,
            mtu: 1500,
            verify: Verify::All,
            written: Verify::All,
            queue_size: 256,
            batch: 64,
            poll: Nanos::ZERO,
            kick_gap: None,
            signal: Signal::Direct,
            signal_wait: Nanos::millis(100),
            mergeable: true,
            event_idx: true,
            indirect: false,
            checksum_offload: true,
            segmentation: true,
            ring: RingFormat::Split,
            rx_buffer: 16 << 10,
            socket_buffer: 4 << 20,
        }
    }
}

impl NetPlan {
    /// The first key that is out of range, and what it must be.
    pub fn check(&self) -> Result<(), (&'static str, &'static str)> {
        let ring_bytes = u64::from(self.queue_size) * u64::from(self.rx_buffer);
        let rules = [
            ((1..=64).contains(&self.queues), "queues", "must be from 1 to 64"),
            (self.mtu >= 1500, "mtu", "must be from 1500 to 65535"),
            (
                (8..=4096).contains(&self.queue_size) && self.queue_size.is_power_of_two(),
                "queue_size",
                "must be a power of two from 8 to 4096",
            ),
            (self.batch > 0, "batch", "must be at least 1"),
            ((1 << 10..=128 << 10).contains(&self.rx_buffer), "rx_buffer", "must be from 1k to 128k"),
            (
                !self.mergeable || ring_bytes >= 2 * u64::from(self.mtu),
                "rx_buffer",
                "times queue_size must be at least twice the MTU",
            ),
            ((4 << 10..=16 << 20).contains(&self.socket_buffer), "socket_buffer", "must be from 4k to 16m"),
        ];
        rules.into_iter().find(|rule| !rule.0).map_or(Ok(()), |(_, key, rule)| Err((key, rule)))
    }

    /// The memory that its rings and buffers take.
    pub fn dma_bytes(&self) -> usize {
        self.driver().dma_bytes()
    }

    /// How the guest drives it. The device offers the same features.
    pub fn driver(&self) -> Config {
        let mut features = Features::VERSION_1 | Features::MAC | Features::MTU;
        features.set(Features::MQ | Features::CTRL_VQ, self.queues > 1);
        features.set(Features::MRG_RXBUF, self.mergeable);
        features.set(Features::EVENT_IDX, self.event_idx);
        features.set(Features::INDIRECT_DESC, self.indirect);
        features.set(Features::CSUM | Features::GUEST_CSUM, self.checksum_offload);
        features.set(Features::RING_PACKED, self.ring == RingFormat::Packed);
        let (pairs, rx_buffer) = (self.queues, self.rx_buffer as usize);
        if self.segmentation && self.checksum_offload {
            features |= Features::HOST_TSO4;
            // For a receiver with a smaller ring, the switch makes segments.
            let holds_two = !self.mergeable || usize::from(self.queue_size) * rx_buffer >= 2 * MAX_FRAME;
            features.set(Features::GUEST_TSO4, holds_two);
        }
        Config { pairs, queue_size: self.queue_size, mtu: self.mtu, rx_buffer, features }
    }

    /// The buffers of a thread with these `steps`.
    pub fn socket_buffers(&self, steps: &[Step]) -> SocketBuffers {
        let is_stored = steps.contains(&Step::Echo);
        let receives = is_stored || steps.iter().any(|step| matches!(step, Step::Recv(_)));
        let stored = SocketBuffers::MAX_STORED.min(self.socket_buffer as usize);
        let window = if is_stored { stored } else { self.socket_buffer as usize };
        SocketBuffers { window, is_stored, reassembly: if receives { stored } else { 0 } }
    }

    /// The heap that the guest's stack takes.
    pub fn heap_bytes(&self, kernel: &KernelPlan) -> usize {
        let sockets = kernel.tasks.iter().map(|task| {
            let Role::Thread { program, .. } = task.role else { return 0 };
            let program = &kernel.programs[program as usize];
            let opens = |steps: &[Step]| {
                steps.iter().filter(|step| matches!(step, Step::Connect { .. } | Step::Accept { .. })).count()
            };
            let named = program.steps.iter().map(|step| if let Step::Connection(n) = step { *n } else { 0 });
            let connections = usize::from(named.max().unwrap_or(0)) + 1;
            // A closed connection lingers while the thread uses its next one.
            let at_once = (opens(&program.steps) + opens(&program.steps[program.setup as usize..]))
                .min(2 * connections);
            let SocketBuffers { window, is_stored, reassembly } = self.socket_buffers(&program.steps);
            at_once * (2 * window * usize::from(is_stored) + reassembly + (4 << 10))
        });
        // An eighth more, for what an allocator loses to rounding.
        sockets.sum::<usize>() / 8 * 9 + usize::from(self.queues) * (256 << 10) + (1 << 20)
    }
}

/// The switch that joins the devices.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SwitchPlan {
    /// How many bytes of each frame are recorded as [`NetEvent::Captured`]; 0 for no capture.
    pub capture: u32,
    /// The guests' ports that the outside can reach through the uplink.
    pub published: Vec<Published>,
    /// On KVM: the tap device behind the uplink.
    pub tap: Option<String>,
    /// Its vhost-user ports.
    pub ports: Vec<PortPlan>,
}

/// A guest's TCP port, as it appears on the loopback address of the user's machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Published {
    /// The port there.
    pub outside: u16,
    /// The guest.
    pub vm: VmId,
    /// Its own port.
    pub port: u16,
}

/// Something to count. A record's task is the one that did it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum NetEvent {
    /// In a guest: the payload that a thread has taken since it began. These are totals, so that a lost
    /// record loses no bytes.
    Received {
        /// How much.
        bytes: u64,
        /// How much of it was compared with what was sent.
        verified: u64,
        /// How many pieces of it differed.
        corrupt: u32,
    },
    /// On the host: what a worker did since it last said so.
    Moved(Moved),
    /// On the host: a device needs a reset, and moves nothing until it gets one.
    Broken {
        /// Its VM.
        vm: VmId,
        /// What its driver did.
        fault: DeviceFault,
    },
    /// On the host: a frame crossed the switch. The same task records its pieces next, in order.
    Crossed {
        /// Higher than that of any frame that it answers.
        number: u64,
        /// Its length.
        length: u32,
    },
    /// On the host: a piece of such a frame.
    Captured {
        /// The low bits of the frame's number.
        of: u16,
        /// Which piece this is, from 0.
        piece: u16,
        /// The piece, padded with zeros.
        bytes: [u8; NetEvent::PIECE],
    },
    /// On the host: something happened at a vhost-user port.
    Port {
        /// An index into [`SwitchPlan::ports`].
        port: u16,
        /// What.
        event: PortEvent,
    },
}

impl NetEvent {
    /// The bytes of a captured frame that fit in one record.
    pub const PIECE: usize = 30;
}

/// A worker's counters.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Moved {
    /// Frames delivered.
    pub frames: u32,
    /// Their bytes, from the Ethernet header on.
    pub bytes: u32,
    /// Frames lost: malformed, forged, too long, for a device that has stopped, or from the outside for a full one.
    pub dropped: u32,
    /// Copies of flooded frames that skipped a full port.
    pub skipped: u32,
    /// Frames that had to wait for room at their receiver.
    pub held: u32,
    /// Notifications from the driver.
    pub kicks: u32,
    /// Interrupts raised.
    pub interrupts: u32,
}

/// Why a device needs a reset.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum DeviceFault {
    /// A ring has an impossible size, is misaligned, or leaves the guest's memory.
    Ring,
    /// The driver offered more buffers than its ring holds.
    Index,
    /// A chain of descriptors loops, leaves its table, or nests indirect tables.
    Chain,
    /// A frame or a command is spread over too many descriptors.
    Fragmented,
    /// A buffer leaves the guest's memory.
    Address,
    /// A buffer is writable where it should be readable, or the reverse.
    Direction,
    /// A frame claims another's source address.
    Forged,
}

impl core::fmt::Display for DeviceFault {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        f.write_str(match self {
            Self::Ring => "a ring has an impossible size, is misaligned, or leaves the guest's memory",
            Self::Index => "the driver offered more buffers than its ring holds",
            Self::Chain => "a chain of descriptors loops, leaves its table, or nests indirect tables",
            Self::Fragmented => "a frame is spread over too many descriptors",
            Self::Address => "a buffer leaves the guest's memory",
            Self::Direction => "a buffer is writable where it should be readable, or the reverse",
            Self::Forged => "a frame claims another's source address",
        })
    }
}
