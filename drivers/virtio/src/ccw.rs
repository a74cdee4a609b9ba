//! The channel I/O transport of s390x, revision 2, over any means of running a channel command.
//!
//! Command blocks are big-endian, except for feature bits. The rings and the device's configuration
//! are little-endian, as on every transport.

use lagvisor_virtio_wire::{Features, QueueLayout, Status};

use crate::{Transport, Width};

const WRITE_FEATURES: u8 = 0x11;
const READ_FEATURES: u8 = 0x12;
const SET_QUEUE: u8 = 0x13;
const READ_CONFIG: u8 = 0x22;
const WRITE_STATUS: u8 = 0x31;
const READ_QUEUE_SIZE: u8 = 0x32;
const RESET: u8 = 0x33;
const READ_STATUS: u8 = 0x72;
const SET_REVISION: u8 = 0x83;
const SENSE_ID: u8 = 0xe4;

/// The type of a virtio device's control unit, whose model is the device's type.
const CONTROL_UNIT: u16 = 0x3832;
/// The first in which the status can be read.
const REVISION: u16 = 2;

/// A subchannel that is enabled.
pub trait Subchannel {
    /// Runs one command to its end; it reads `data`, writes it, or both. False if the device rejects it.
    fn run(&self, command: u8, data: &mut [u8]) -> bool;
    /// Notifies a queue, which is no channel command.
    fn notify(&self, queue: u16);
}

/// The transport. A command that the device rejects shows in what is read back: the status, or zeros.
pub struct Ccw<S>(S);

impl<S: Subchannel> Ccw<S> {
    /// The device on `subchannel`, if it is a virtio 1.x device of type `id`.
    pub fn probe(subchannel: S, id: u32) -> Option<Self> {
        let mut sense = [0; 7];
        let is_device = subchannel.run(SENSE_ID, &mut sense)
            && sense[1..3] == CONTROL_UNIT.to_be_bytes()
            && u32::from(sense[3]) == id;
        let [high, low] = REVISION.to_be_bytes();
        (is_device && subchannel.run(SET_REVISION, &mut [high, low, 0, 0])).then_some(Self(subchannel))
    }

    fn exchange<const N: usize>(&self, command: u8, mut data: [u8; N]) -> [u8; N] {
        if self.0.run(command, &mut data) { data } else { [0; N] }
    }
}

impl<S: Subchannel> Transport for Ccw<S> {
    async fn status(&self) -> Status {
        Status::from_bits_retain(self.exchange(READ_STATUS, [0])[0])
    }

    async fn set_status(&self, status: Status) {
        if status.is_empty() {
            self.exchange(RESET, []);
        } else {
            self.exchange(WRITE_STATUS, [status.bits()]);
        }
    }

    async fn offered(&self) -> Features {
        let half = |index| {
            let [bits @ .., _] = self.exchange(READ_FEATURES, [0, 0, 0, 0, index]);
            u64::from(u32::from_le_bytes(bits)) << (32 * index)
        };
        Features::from_bits_truncate(half(0) | half(1))
    }

    async fn accept(&self, features: Features) {
        for (&[a, b, c, d], index) in features.bits().to_le_bytes().as_chunks().0.iter().zip(0..) {
            self.exchange(WRITE_FEATURES, [a, b, c, d, index]);
        }
    }

    async fn read_config(&self, offset: usize, width: Width) -> u32 {
        // The command always reads from the start of the configuration.
        let mut space = [0; 256];
        self.0.run(READ_CONFIG, &mut space[..offset + width as usize]);
        u32::from_le_bytes(core::array::from_fn(|index| space[offset + index]))
    }

    async fn queue_limit(&self, queue: u16) -> u16 {
        let [high, low] = queue.to_be_bytes();
        let [_, _, size @ ..] = self.exchange(READ_QUEUE_SIZE, [high, low, 0, 0]);
        u16::from_be_bytes(size)
    }

    async fn set_queue(&self, queue: u16, layout: QueueLayout) {
        let which = u64::from(queue) << 16 | u64::from(layout.size);
        let mut block =
            [layout.descriptors, which, layout.driver_area, layout.device_area].map(u64::to_be_bytes);
        self.0.run(SET_QUEUE, block.as_flattened_mut());
    }

    async fn notify(&self, queue: u16) {
        self.0.notify(queue);
    }
}
