//! A driver that breaks the rules breaks its own device, and nothing else.

use alloc::vec::Vec;

use lagvisor_abi::{DeviceFault, NetPlan};
use lagvisor_virtio::Status;
use lagvisor_virtio::mmio::register;
use lagvisor_virtio::net::Checksum;

use crate::net::checks::bench::{Vm, frame, switch};

const NEXT: u16 = 1;
const WRITE: u16 = 2;
const INDIRECT: u16 = 4;

fn descriptor(address: u64, length: u32, flags: u16, next: u16) -> Vec<u8> {
    [&address.to_le_bytes()[..], &length.to_le_bytes(), &flags.to_le_bytes(), &next.to_le_bytes()].concat()
}

/// Ways to spoil the first buffer of one of `vm`'s queues: where to write what, and the fault.
fn offences(vm: &Vm<'_>, queue: usize) -> Vec<(u64, Vec<u8>, DeviceFault)> {
    let (rings, area) = (vm.rings[queue], vm.device.memory.window().layout().dma.clone());
    let (table, start, end) = (rings.descriptors, area.start as u64, area.end as u64);
    let right = if queue == 0 { WRITE } else { 0 };
    let buffer = end - 4096;
    let nested = [descriptor(table + 16, 16, INDIRECT, 0), descriptor(table + 32, 16, INDIRECT, 0)].concat();
    let long = (1..=200).flat_map(|next| descriptor(buffer, 0, right | NEXT, next)).collect();
    let short_loop =
        [descriptor(table + 16, 16, INDIRECT, 0), descriptor(buffer, 1, right | NEXT, 0)].concat();
    alloc::vec![
        (table, descriptor(buffer, 1, right | NEXT, 0), DeviceFault::Fragmented),
        (table, long, DeviceFault::Fragmented),
        (table, short_loop, DeviceFault::Chain),
        (table, descriptor(buffer, 1, right | NEXT, 256), DeviceFault::Chain),
        (table, nested, DeviceFault::Chain),
        (table, descriptor(table + 16, 17, INDIRECT, 0), DeviceFault::Chain),
        (table, descriptor(end, 16, INDIRECT, 0), DeviceFault::Chain),
        (table, descriptor(start - 1, 100, right, 0), DeviceFault::Address),
        (table, descriptor(end - 99, 100, right, 0), DeviceFault::Address),
        (table, descriptor(u64::MAX - 9, 100, right, 0), DeviceFault::Address),
        (table, descriptor(buffer, u32::MAX, right, 0), DeviceFault::Address),
        (table, descriptor(buffer, 100, right ^ WRITE, 0), DeviceFault::Direction),
        (rings.available + 4, 256u16.to_le_bytes().into(), DeviceFault::Chain),
        (rings.available + 2, 257u16.to_le_bytes().into(), DeviceFault::Index),
    ]
}

#[test]
fn a_bad_ring_breaks_its_own_device_until_a_reset() {
    // VM 0 sends to VM 1: the first spoils its transmit ring, or the second its receive ring.
    for (offender, queue) in [(0, 1), (1, 0)] {
        let switch = switch(&[NetPlan::default(), NetPlan::default()]);
        let mut vms = [Vm::boot(&switch, 0), Vm::boot(&switch, 1)];
        for (address, bytes, fault) in offences(&vms[offender], queue) {
            vms.iter_mut().for_each(Vm::reset);
            vms[0].effects.events.clear();
            vms[0].send(&frame(0, 1, 0, 60));
            vms[offender].poke(address, &bytes);
            vms[0].work();
            assert_eq!(vms[0].faults(), [(offender, fault)], "{bytes:x?}");
            assert_eq!([vms[0].needs_reset(), vms[1].needs_reset()], [offender == 0, offender == 1]);

            vms[offender].reset();
            vms[0].send(&frame(0, 1, 1, 60));
            vms[0].work();
            assert_eq!(vms[1].receive(), Some(frame(0, 1, 1, 60)));
        }
    }
}

#[test]
fn a_ring_outside_memory_or_of_a_wrong_size_is_refused() {
    let switch = switch(&[NetPlan::default()]);
    let mut a = Vm::boot(&switch, 0);
    let rings = a.rings[0];
    for wrong in [
        (register::QUEUE_NUM, 3),
        (register::QUEUE_NUM, 512),
        (register::QUEUE_NUM, 1 << 16 | 256),
        (register::QUEUE_DESC, rings.descriptors as u32 + 8),
        (register::QUEUE_DRIVER, 64),
        (register::QUEUE_DEVICE + 4, u32::MAX),
    ] {
        a.effects.events.clear();
        for (offset, value) in [
            (register::STATUS, 0),
            (register::DRIVER_FEATURES_SEL, 1),
            (register::DRIVER_FEATURES, 1),
            (register::STATUS, Status::FEATURES_OK.bits().into()),
            (register::QUEUE_DESC, rings.descriptors as u32),
            (register::QUEUE_DRIVER, rings.available as u32),
            (register::QUEUE_DEVICE, rings.used as u32),
            wrong,
            (register::QUEUE_READY, 1),
            (register::STATUS, Status::DRIVER_OK.bits().into()),
        ] {
            assert!(!a.needs_reset() || offset == register::STATUS);
            a.device.write(offset, value, &mut a.effects);
        }
        assert_eq!(a.faults(), [(0, DeviceFault::Ring)], "{wrong:x?}");
    }
}

#[test]
fn a_forged_source_reaches_nobody() {
    let switch = switch(&[NetPlan::default(), NetPlan::default(), NetPlan::default()]);
    let [mut a, mut b, mut c] = [0, 1, 2].map(|index| Vm::boot(&switch, index));
    a.send(&frame(2, 1, 0, 60));
    a.work();
    assert_eq!((a.faults(), b.receive()), ([(0, DeviceFault::Forged)].into(), None));
    b.send(&frame(1, 2, 0, 60));
    b.work();
    assert_eq!(c.receive(), Some(frame(1, 2, 0, 60)));
}

#[test]
fn a_frame_that_makes_no_sense_is_dropped_and_the_next_goes_on() {
    let switch = switch(&[NetPlan { mtu: 9000, ..NetPlan::default() }, NetPlan::default()]);
    let (mut a, mut b) = (Vm::boot(&switch, 0), Vm::boot(&switch, 1));
    a.send(&frame(0, 1, 0, 60)[..13]);
    a.send(&frame(0, 1, 0, 1515));
    a.send_with(&frame(0, 1, 0, 60), Checksum::Partial { start: 34, offset: 25 });
    a.send_with(&frame(0, 1, 0, 60), Checksum::Partial { start: 0, offset: 10 });
    a.send_with(&frame(0, 1, 1, 1514), Checksum::Valid);
    a.work();
    assert_eq!(a.effects.moved.dropped, 4);
    assert_eq!([b.receive_on(0), b.receive_on(0)], [Some((Checksum::Complete, frame(0, 1, 1, 1514))), None]);
}

#[test]
fn a_reset_voids_the_frames_that_wait() {
    let plan = NetPlan { queue_size: 8, ..NetPlan::default() };
    let switch = switch(&[plan.clone(), plan]);
    let (mut a, mut b) = (Vm::boot(&switch, 0), Vm::boot(&switch, 1));
    while a.send(&frame(0, 1, 0, 60)) {
        a.work();
    }
    a.reset();
    assert_eq!(core::iter::from_fn(|| b.receive()).count(), 8);
    a.send(&frame(0, 1, 1, 60));
    a.work();
    assert_eq!([b.receive(), b.receive()], [Some(frame(0, 1, 1, 60)), None]);
    a.sender().reclaim(drop).expect("no buffer from before the reset comes back");
}

#[test]
fn a_buffer_cannot_be_offered_again_and_again_while_it_waits() {
    let switch = switch(&[NetPlan::default(), NetPlan::default()]);
    let mut a = Vm::boot(&switch, 0);
    a.send(&frame(0, 1, 0, 60));
    for index in [200u16, 400] {
        a.poke(a.rings[1].available + 2, &index.to_le_bytes());
        a.work();
    }
    assert_eq!((a.effects.moved.held, a.faults()), (256, [(0, DeviceFault::Index)].into()));
}
