//! A driver that breaks the rules breaks its own device, and nothing else.

use alloc::vec::Vec;

use lagvisor_abi::{DeviceFault, NetPlan, RingFormat};
use lagvisor_virtio_wire::mmio::register;
use lagvisor_virtio_wire::net::{Checksum, Header};
use lagvisor_virtio_wire::{INDIRECT, NEXT, Status, WRITE};

use super::{descriptor, small};
use crate::net::checks::harness::{Harness, Vm, both_formats, frame};

/// Ways to spoil the first buffer of one of `vm`'s queues: where to write what, and the fault.
fn offences(vm: &Vm<'_>, queue: usize) -> Vec<(u64, Vec<u8>, DeviceFault)> {
    const AVAILABLE: u16 = 1 << 7;
    let (ring, area) = (vm.rings[queue], vm.mmio.window.layout().dma.clone());
    let (table, start, end) = (ring.descriptors, area.start as u64, area.end as u64);
    let (right, buffer) = (if queue == 0 { WRITE } else { 0 }, end - 4096);
    let is_packed = vm.mmio.plan.ring == RingFormat::Packed;
    let entry = |address, length, flags, next| {
        descriptor(address, length, if is_packed { [0, flags | AVAILABLE] } else { [flags, next] })
    };
    let chain: Vec<_> = (1..=200).flat_map(|next| entry(buffer, 0, right | NEXT, next)).collect();
    let mut offences = alloc::vec![
        (table, chain.clone(), DeviceFault::Fragmented),
        (table, [entry(table + 16, 200 * 16, INDIRECT, 0), chain].concat(), DeviceFault::Fragmented),
        (table, entry(table + 16, 17, INDIRECT, 0), DeviceFault::Chain),
        (table, entry(table + 16, 0, INDIRECT, 0), DeviceFault::Chain),
        (table, entry(end - 8, 16, INDIRECT, 0), DeviceFault::Chain),
        (table, entry(u64::MAX, 32, INDIRECT, 0), DeviceFault::Chain),
        (table, entry(start - 1, 100, right, 0), DeviceFault::Address),
        (table, entry(end - 99, 100, right, 0), DeviceFault::Address),
        (table, entry(u64::MAX - 9, 100, right, 0), DeviceFault::Address),
        (table, entry(buffer, u32::MAX, right, 0), DeviceFault::Address),
        (table, entry(buffer, 100, right ^ WRITE, 0), DeviceFault::Direction),
        (
            table,
            [entry(buffer, 100, WRITE | NEXT, 1), entry(buffer, 100, 0, 0)].concat(),
            DeviceFault::Direction
        ),
    ];
    if !is_packed {
        let indirect = |inner| [entry(table + 16, 16, INDIRECT, 0), inner].concat();
        offences.extend([
            (table, entry(buffer, 1, right | NEXT, 0), DeviceFault::Fragmented),
            (table, entry(buffer, 1, right | NEXT, 256), DeviceFault::Chain),
            (table, indirect(entry(buffer, 1, right | NEXT, 0)), DeviceFault::Chain),
            (table, indirect(entry(table + 32, 16, INDIRECT, 0)), DeviceFault::Chain),
            (ring.driver_area + 4, 256u16.to_le_bytes().into(), DeviceFault::Chain),
            (ring.driver_area + 2, 257u16.to_le_bytes().into(), DeviceFault::Index),
        ]);
    }
    offences
}

#[test]
fn a_bad_ring_breaks_its_own_device_until_a_reset() {
    // VM 0 sends to VM 1: the first spoils its transmit ring, or the second its receive ring.
    for (offender, queue) in [(0, 1), (1, 0)] {
        for plan in both_formats(NetPlan::default()) {
            let harness = Harness::new(&[plan.clone(), plan]);
            let mut vms = harness.boot::<2>();
            for (address, bytes, fault) in offences(&vms[offender], queue) {
                vms.iter_mut().for_each(Vm::reset);
                vms[0].effects.faults.clear();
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
}

#[test]
fn a_packed_chain_that_goes_round_the_ring_is_refused() {
    let harness = Harness::new(&[NetPlan { ring: RingFormat::Packed, ..small() }]);
    let [mut a] = harness.boot();
    let table = a.rings[1].descriptors;
    a.poke(table, &descriptor(table, 1, [0, 1 << 7 | NEXT]).repeat(8));
    a.work();
    assert_eq!(a.faults(), [(0, DeviceFault::Chain)]);
}

#[test]
fn a_ring_outside_memory_or_of_a_wrong_size_is_refused() {
    for (plan, features) in both_formats(NetPlan::default()).into_iter().zip([1, 5]) {
        let harness = Harness::new(&[plan]);
        let [mut a] = harness.boot();
        let ring = a.rings[0];
        for wrong in [
            // Only a split ring's size is a power of two.
            (register::QUEUE_NUM, if features == 1 { 3 } else { 0 }),
            (register::QUEUE_NUM, 512),
            (register::QUEUE_NUM, 1 << 16 | 256),
            (register::QUEUE_DESC, ring.descriptors as u32 + 8),
            (register::QUEUE_DRIVER, 64),
            (register::QUEUE_DRIVER, ring.driver_area as u32 + 1),
            (register::QUEUE_DEVICE, ring.device_area as u32 + 2),
            (register::QUEUE_DEVICE + 4, u32::MAX),
        ] {
            a.effects.faults.clear();
            for (offset, value) in [
                (register::STATUS, 0),
                (register::DRIVER_FEATURES_SEL, 1),
                (register::DRIVER_FEATURES, features),
                (register::STATUS, Status::FEATURES_OK.bits().into()),
                (register::QUEUE_DESC, ring.descriptors as u32),
                (register::QUEUE_DRIVER, ring.driver_area as u32),
                (register::QUEUE_DEVICE, ring.device_area as u32),
                wrong,
                (register::QUEUE_READY, 1),
                (register::STATUS, Status::DRIVER_OK.bits().into()),
            ] {
                assert!(!a.needs_reset() || offset == register::STATUS);
                a.write(offset, value);
            }
            assert_eq!(a.faults(), [(0, DeviceFault::Ring)], "{wrong:x?}");
        }
    }
}

#[test]
fn a_forged_source_reaches_nobody() {
    for forged in [2, 9] {
        let harness = Harness::new(&[small(), small(), small()]);
        let [mut a, mut b, mut c] = harness.boot();
        a.send(&frame(forged, 1, 0, 60));
        a.work();
        assert_eq!((a.faults(), b.receive()), ([(0, DeviceFault::Forged)].into(), None));
        b.send(&frame(1, 2, 0, 60));
        b.work();
        assert_eq!(c.receive(), Some(frame(1, 2, 0, 60)));
    }
}

#[test]
fn a_frame_that_makes_no_sense_is_dropped_and_the_next_goes_on() {
    let harness = Harness::new(&[NetPlan { mtu: 9000, ..NetPlan::default() }, NetPlan::default()]);
    let [mut a, mut b] = harness.boot();
    let with = |checksum| Header { checksum, ..Header::default() };
    a.send(&frame(0, 1, 0, 60)[..13]);
    a.send(&frame(0, 1, 0, 1515));
    a.send_with(with(Checksum::Partial { start: 34, offset: 25 }), &frame(0, 1, 0, 60));
    a.send_with(with(Checksum::Partial { start: 0, offset: 10 }), &frame(0, 1, 0, 60));
    a.send_with(with(Checksum::Valid), &frame(0, 1, 1, 1514));
    a.work();
    assert_eq!(a.effects.moved.dropped, 4);
    let plain = Header { buffers: 1, ..Header::default() };
    assert_eq!([b.receive_on(0), b.receive_on(0)], [Some((plain, frame(0, 1, 1, 1514))), None]);
}

#[test]
fn a_sender_that_ignores_its_backlog_stops_only_its_own_ring_and_a_reset_empties_that() {
    let harness =
        Harness::new(&[NetPlan { mtu: 65535, ..small() }, NetPlan { mtu: 65535, ..small() }, small()]);
    let [mut a, mut b, mut c] = harness.boot();
    while a.send(&frame(0, 1, 0, 60_000)) {
        a.work();
    }
    assert_eq!((a.effects.moved.held, a.effects.moved.dropped), (69, 0), "that is 4 MiB");
    c.send(&frame(2, 0, 0, 60));
    c.work();
    assert_eq!(a.receive(), Some(frame(2, 0, 0, 60)));

    a.reset();
    let receive = || b.receive().inspect(|_| a.work());
    assert_eq!(core::iter::from_fn(receive).count(), 2 + 69, "only frames that were completed arrive");
    a.sender().reclaim().expect("no buffer from before the reset comes back");
}
