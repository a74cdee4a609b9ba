//! Tricks with the network device. One that should break it ends when the device says that it has.

use lagvisor_abi::wire::{self, Mac};
use lagvisor_abi::{Hypercall, VmId};
use lagvisor_sched::Nanos;
use lagvisor_virtio_wire::Features;
use lagvisor_virtio_wire::mmio::register;

use crate::device::{self, Device, INDIRECT, NEXT, RECEIVE, SIZE, TRANSMIT, WRITE};
use crate::noise::random;
use crate::{Rogue, Trick, call, persist};

/// The tests make the first two VMs a well-behaved pair.
const PAIR: [VmId; 2] = [VmId::from_index(0), VmId::from_index(1)];
const EVERYONE: Mac = [0xff; 6];
const LONGEST_FRAME: u32 = 1514;

pub const TRICKS: &[Trick] = &[
    ("chain-loop", |rogue| send(rogue, |device| (device.buffer(), 1, NEXT, 0))),
    ("chain-past-table", |rogue| send(rogue, |device| (device.buffer(), 1, NEXT, SIZE))),
    ("indirect-loop", |rogue| send_indirect(rogue, 2, |device, index| (device.buffer(), 1, NEXT, 1 - index))),
    ("indirect-long", |rogue| {
        send_indirect(rogue, 200, |device, index| (device.buffer(), 1, NEXT, index + 1))
    }),
    ("indirect-nested", |rogue| send_indirect(rogue, 1, |device, _| (device.indirect(), 16, INDIRECT, 0))),
    ("indirect-outside", |rogue| send(rogue, |device| (device.end(), 16, INDIRECT, 0))),
    ("buffer-wraps", |rogue| send(rogue, |_| (u64::MAX - 9, 100, 0, 0))),
    ("buffer-below", |rogue| send(rogue, |_| (0, 100, 0, 0))),
    ("buffer-past-end", |rogue| send(rogue, |device| (device.end() - 99, 100, 0, 0))),
    ("buffer-huge", |rogue| send(rogue, |device| (device.buffer(), u32::MAX, 0, 0))),
    ("buffer-backwards", |rogue| send(rogue, |device| (device.buffer(), 100, WRITE, 0))),
    ("receive-past-end", |rogue| {
        let mut device = Device::start(rogue);
        device.describe(device.table(RECEIVE), 0, (device.end(), 2048, WRITE, 0));
        device.offer(RECEIVE, 1);
        device.frame(rogue.id, wire::mac(rogue.id), 60);
        offer_until_broken(device, 1);
    }),
    ("ring-outside", |rogue| {
        offer_until_broken(
            Device::start_with(rogue, Features::empty(), |_| device::write(register::QUEUE_DEVICE + 4, 1)),
            0,
        );
    }),
    ("index-jump", |rogue| offer_until_broken(Device::start(rogue), SIZE + 1)),
    ("forge-address", |rogue| {
        let device = Device::start(rogue);
        device.frame(PAIR[0], wire::mac(PAIR[1]), 60);
        offer_until_broken(device, 1);
    }),
    ("packed-endless", |rogue| send_packed(rogue, |device| (device.buffer(), 1, NEXT))),
    ("packed-past-end", |rogue| send_packed(rogue, |device| (device.end() - 99, 100, 0))),
    ("packed-backwards", |rogue| send_packed(rogue, |device| (device.buffer(), 100, WRITE))),
    ("packed-indirect-outside", |rogue| send_packed(rogue, |device| (device.end(), 16, INDIRECT))),
    ("shift-segments", shift_segments),
    ("shift-rings", shift_rings),
    ("reset-in-traffic", |rogue| {
        persist(|| {
            let mut device = talking_to(rogue, wire::mac([rogue.id, PAIR[1]][random() as usize % 2]));
            device.fill(TRANSMIT);
            rogue.sleep(Nanos::micros(random() % 200));
        });
    }),
    ("never-receive", |rogue| {
        // An empty datagram to port 9 opens a connection, once the other side listens.
        let mut device = Device::start(rogue);
        device.frame(rogue.id, wire::mac(PAIR[0]), 60);
        device.poke(device.payload(), [9u16, 9, 8, 0].map(u16::to_be));
        persist(|| {
            device.offer(TRANSMIT, 1);
            rogue.sleep(Nanos::millis(5));
        });
    }),
    ("storm-notify", |rogue| {
        Device::start(rogue);
        persist(|| device::write(register::QUEUE_NOTIFY, random() as u32 % 2));
    }),
    ("storm-frames", |rogue| storm(rogue, wire::mac(rogue.id))),
    ("storm-broadcast", |rogue| storm(rogue, EVERYONE)),
];

type Descriptor = (u64, u32, u16, u16);

fn send(rogue: &Rogue, descriptor: impl Fn(&Device<'_>) -> Descriptor) {
    let device = Device::start(rogue);
    device.describe(device.table(TRANSMIT), 0, descriptor(&device));
    offer_until_broken(device, 1);
}

fn send_indirect(rogue: &Rogue, entries: u16, entry: impl Fn(&Device<'_>, u16) -> Descriptor) {
    send(rogue, |device| {
        (0..entries).for_each(|index| device.describe(device.indirect(), index, entry(device, index)));
        (device.indirect(), 16 * u32::from(entries), INDIRECT, 0)
    });
}

/// Fills a packed transmit ring with one descriptor: its address, length and flags.
fn send_packed(rogue: &Rogue, descriptor: impl Fn(&Device<'_>) -> (u64, u32, u16)) {
    const AVAILABLE: u16 = 1 << 7;
    let device = Device::start_with(rogue, Features::RING_PACKED, |_| ());
    let (address, length, flags) = descriptor(&device);
    // A packed descriptor has its id where a split one has its flags, and its flags after that.
    (0..SIZE).for_each(|index| {
        device.describe(device.table(TRANSMIT), index, (address, length, 0, flags | AVAILABLE))
    });
    offer_until_broken(device, 0);
}

fn offer_until_broken(mut device: Device<'_>, times: u16) {
    device.offer(TRANSMIT, times);
    while !device.needs_reset() {
        device.rogue.sleep(Nanos::micros(100));
    }
}

/// A device with a frame for `to` ready to be offered, and with every receive buffer offered.
fn talking_to(rogue: &Rogue, to: Mac) -> Device<'_> {
    let mut device = Device::start_with(rogue, Features::CSUM | Features::HOST_TSO4, |_| ());
    device.frame(rogue.id, to, LONGEST_FRAME);
    device.describe(device.table(RECEIVE), 0, (device.buffer() + 2048, 2048, WRITE, 0));
    device.fill(RECEIVE);
    device
}

/// Keeps its worker as busy as it can, for little CPU time of its own.
fn storm(rogue: &Rogue, to: Mac) {
    let mut device = talking_to(rogue, to);
    persist(|| {
        device.fill(RECEIVE);
        device.fill(TRANSMIT);
        rogue.sleep(Nanos::micros(100));
    });
}

/// Asks for a TCP frame to itself to be cut into segments, and changes its headers while its worker does that.
fn shift_segments(rogue: &Rogue) {
    persist(|| {
        let mut device = talking_to(rogue, wire::mac(rogue.id));
        let (header, ip) = (device.buffer(), device.payload());
        device.poke(header, [1u8, 1, 54, 0, 200, 0, 34, 0, 16, 0]);
        device.poke(ip - 2, [0x08u8, 0x00, 0x45, 0, 0, 0, 0, 0, 0, 0, 64, 6]);
        device.poke(ip + 32, 0x50u8);
        device.fill(TRANSMIT);
        for _ in 0..16 {
            call(Hypercall::Compute { budget: Nanos::micros(10), until: Nanos::MAX });
            device.poke([header + random() % 12, ip + random() % 40][random() as usize % 2], random() as u8);
            device.fill(RECEIVE);
        }
    });
}

/// Sends to itself, and flips descriptors between valid and invalid while its worker reads them.
fn shift_rings(rogue: &Rogue) {
    persist(|| {
        let mut device = talking_to(rogue, wire::mac(rogue.id));
        device.fill(TRANSMIT);
        for _ in 0..64 {
            for (queue, flags) in [(TRANSMIT, 0), (RECEIVE, WRITE)] {
                let nonsense = (random(), random() as u32, random() as u16 % 8, random() as u16);
                device.describe(device.table(queue), 0, nonsense);
                device.describe(device.table(queue), 0, (device.buffer(), 1024, flags, 0));
            }
            call(Hypercall::Compute { budget: Nanos::micros(2), until: Nanos::MAX });
        }
    });
}
