//! The MUSTs of virtio 1.2 for what the device offers and the driver takes. Each test names its sections.
//!
//! Those about byte order, merged buffers and notifications are in `checks::field`, and those about checksums and
//! segmentation in `offload`.

use alloc::vec::Vec;

use lagvisor_abi::{DeviceFault, NetPlan, RingFormat};
use lagvisor_virtio::net::Config;
use lagvisor_virtio::{Error, Width};
use lagvisor_virtio_wire::mmio::{CONFIG_CHANGE, USED_BUFFER, register};
use lagvisor_virtio_wire::net::{COMMAND_ERROR, COMMAND_OK};
use lagvisor_virtio_wire::{Features, INDIRECT, NEXT, QueueLayout, Status, WRITE};

use super::{descriptor, small};
use crate::net::checks::harness::{Access, Harness, Vm, both_formats, frame};

fn multiqueue() -> NetPlan {
    NetPlan { queues: 2, ..small() }
}

/// Resets the device, and asks for `features`.
fn negotiate(vm: &mut Vm<'_>, features: Features) {
    vm.write(register::STATUS, 0);
    for half in 0..2 {
        vm.write(register::DRIVER_FEATURES_SEL, half);
        vm.write(register::DRIVER_FEATURES, (features.bits() >> (32 * half)) as u32);
    }
    vm.write(register::STATUS, Status::FEATURES_OK.bits().into());
}

/// Gives queue `index` the ring at `layout`, as it is.
fn enable(vm: &mut Vm<'_>, index: u32, layout: QueueLayout) {
    vm.write(register::QUEUE_SEL, index);
    vm.write(register::QUEUE_NUM, layout.size.into());
    vm.write(register::QUEUE_DESC, layout.descriptors as u32);
    vm.write(register::QUEUE_DRIVER, layout.driver_area as u32);
    vm.write(register::QUEUE_DEVICE, layout.device_area as u32);
    vm.write(register::QUEUE_READY, 1);
}

/// An address with 4 KiB after it that the driver has not yet used.
fn spare_memory(vm: &Vm<'_>) -> u64 {
    vm.mmio.window.layout().dma.end as u64 - 16384
}

/// Offers descriptor 0 of a split ring once more, and kicks.
fn offer_first(vm: &mut Vm<'_>, index: u32, ring: QueueLayout) {
    let offered = u16::from_le_bytes(vm.peek(ring.driver_area + 2));
    vm.poke(ring.driver_area + 4 + 2 * u64::from(offered % ring.size), &[0, 0]);
    vm.poke(ring.driver_area + 2, &(offered + 1).to_le_bytes());
    vm.write(register::QUEUE_NOTIFY, index);
}

/// Sends `command` on a split control queue, a byte in its first descriptor. Returns the answer.
fn command(vm: &mut Vm<'_>, index: u32, ring: QueueLayout, command: &[u8]) -> u8 {
    let (at, length) = (spare_memory(vm), command.len() as u32);
    vm.poke(at, &[command, &[0xee]].concat());
    let chain =
        [(at, 1, [NEXT, 1]), (at + 1, length - 1, [NEXT, 2]), (at + u64::from(length), 1, [WRITE, 0])];
    vm.poke(
        ring.descriptors,
        &chain.map(|(address, length, words)| descriptor(address, length, words)).concat(),
    );
    offer_first(vm, index, ring);
    let memory = vm.peek::<64>(at);
    assert_eq!(&memory[..command.len()], command, "the device wrote to a readable buffer");
    memory[command.len()]
}

/// 2.1.2, 4.2.2.1.
#[test]
fn a_queue_is_used_only_while_both_it_and_the_driver_are_ready() {
    for plan in both_formats(small()) {
        let harness = Harness::new(&[plan.clone(), small()]);
        let [mut a, mut b] = harness.boot();
        a.send(&frame(0, 1, 0, 60));
        let (ring, features) = (a.rings[1], plan.driver().features);
        let mut is_sent = |a: &mut Vm<'_>| {
            a.work();
            b.receive().is_some()
        };
        a.write(register::QUEUE_SEL, 1);
        a.write(register::QUEUE_READY, 0);
        assert!(a.mmio.read(register::QUEUE_READY) == 0 && !is_sent(&mut a));
        negotiate(&mut a, features);
        enable(&mut a, 1, ring);
        assert!(a.mmio.read(register::QUEUE_READY) == 1 && !is_sent(&mut a));
        a.write(register::QUEUE_READY, 0);
        a.write(register::STATUS, Status::DRIVER_OK.bits().into());
        assert!(!is_sent(&mut a));
        a.write(register::QUEUE_READY, 1);
        assert!(is_sent(&mut a));
    }
}

/// 2.1.2, 2.4.1, 4.2.2.1.
#[test]
fn an_event_shows_in_the_interrupt_status_until_it_is_acknowledged_and_a_reset_clears_all() {
    let harness = Harness::new(&[small()]);
    let [mut a] = harness.boot();
    let mut raised = 0;
    a.mmio.interrupt(USED_BUFFER, || raised += 1);
    a.mmio.interrupt(CONFIG_CHANGE, || raised += 1);
    assert_eq!(a.mmio.read(register::INTERRUPT_STATUS), 3);
    a.write(register::INTERRUPT_ACK, USED_BUFFER);
    assert_eq!(a.mmio.read(register::INTERRUPT_STATUS), CONFIG_CHANGE);

    a.send(&frame(1, 0, 0, 60));
    a.work();
    assert!(a.needs_reset());
    a.write(register::STATUS, 0);
    a.mmio.interrupt(USED_BUFFER, || raised += 1);
    let cleared =
        [register::STATUS, register::INTERRUPT_STATUS, register::QUEUE_READY].map(|it| a.mmio.read(it));
    assert_eq!(
        (cleared, raised),
        ([0; 3], 2),
        "nor does an interrupt come that was decided before the reset"
    );
}

/// 2.2.2, 5.1.3.1, 6.2.
#[test]
fn the_device_offers_and_accepts_only_features_that_go_together() {
    for bits in 0..8 {
        let [checksum_offload, segmentation, is_multiqueue] = [1, 2, 4].map(|bit| bits & bit != 0);
        let plan =
            NetPlan { checksum_offload, segmentation, queues: 1 + u16::from(is_multiqueue), ..small() };
        assert!(plan.driver().features.is_valid());
    }
    let harness = Harness::new(&[NetPlan { queue_size: 16, ..multiqueue() }]);
    let (mut a, offered) = (harness.vm(0), harness.vm(0).mmio.plan.driver().features);
    for (features, is_accepted) in [
        (offered, true),
        (Features::VERSION_1, true),
        (offered | Features::RING_PACKED, false),
        (offered - Features::VERSION_1, false),
        (offered - Features::CSUM, false),
        (offered - Features::GUEST_CSUM, false),
        (offered - Features::CTRL_VQ, false),
    ] {
        negotiate(&mut a, features);
        a.write(register::STATUS, Status::DRIVER_OK.bits().into());
        assert_eq!(a.status().is_empty(), !is_accepted, "{features:?}");
    }
}

/// 2.5.2, 4.2.2, 5.1.4.1.
#[test]
fn the_registers_and_the_configuration_can_be_read_before_any_feature_is_agreed() {
    let harness = Harness::new(&[small(), NetPlan { mtu: 9000, ..multiqueue() }]);
    let b = harness.vm(1);
    assert_eq!([0x00, 0x04, 0x08, 0xb0, 0xb4].map(|offset| b.mmio.read(offset)), [0x7472_6976, 2, 1, !0, !0]);
    assert_eq!(
        [0, 1, 2, 3, 4, 5].map(|offset| b.mmio.read(0x100 + offset) as u8),
        [2, 0x4c, 0x41, 0x47, 0, 1]
    );
    assert_eq!([8, 10].map(|offset| b.mmio.read(0x100 + offset) as u16), [2, 9000]);
}

/// 2.1.1, 2.4.2, 3.1.1, 4.2.2.2.
#[test]
fn the_driver_sets_a_device_up_in_order_and_reads_each_field_at_its_width() {
    let harness = Harness::new(&[multiqueue()]);
    let [a] = harness.boot();
    let statuses = a.accesses.iter().filter_map(|access| match *access {
        Access::Write(register::STATUS, status) => Some(status),
        Access::Write(register::DRIVER_FEATURES, _) => Some(100),
        Access::Write(register::QUEUE_NOTIFY, queue) => Some(200 + queue),
        _ => None,
    });
    assert_eq!(statuses.collect::<Vec<_>>(), [0, 1, 3, 100, 100, 11, 15, 204, 200, 202]);
    assert_eq!(a.accesses[1], Access::Read(register::STATUS, Width::U32), "it sees the reset complete");
    let narrow = a.accesses.iter().filter_map(|access| match *access {
        Access::Read(offset, width) if offset >= 0x100 || width != Width::U32 => Some((offset, width as u8)),
        _ => None,
    });
    assert!(narrow.eq((0x100..0x106).map(|offset| (offset, 1)).chain([(0x108, 2)])));
}

/// 2.2.1, 4.2.2.2, 5.1.6.5.6.1.
#[test]
fn the_driver_asks_for_no_more_than_is_offered_and_says_when_it_gives_up() {
    let harness = Harness::new(&[NetPlan { mergeable: false, ..multiqueue() }]);
    let (mut a, offered) = (harness.vm(0), harness.vm(0).mmio.plan.driver());
    let modest = Config { features: Features::VERSION_1 | Features::MQ | Features::CTRL_VQ, ..offered };
    for (config, error) in [
        (
            Config { features: modest.features | Features::MRG_RXBUF, ..modest },
            Error::Missing(Features::MRG_RXBUF),
        ),
        (Config { queue_size: 16, ..modest }, Error::Queue(0)),
        (Config { pairs: 3, ..modest }, Error::Queue(4)),
    ] {
        assert_eq!(a.open(&config), Err(error));
        assert!(a.status().contains(Status::FAILED) && !a.status().contains(Status::DRIVER_OK));
    }
}

/// 2.7.4.1, 2.7.5.3.2, 2.8.19, 5.1.6.2.2.
#[test]
fn a_frame_may_be_spread_over_descriptors_in_any_way_and_unknown_flags_are_ignored() {
    const AVAILABLE: u16 = 1 << 7;
    for plan in both_formats(small()) {
        let harness = Harness::new(&[plan.clone(), small()]);
        let [mut a, mut b] = harness.boot();
        let (at, ring) = (spare_memory(&a), a.rings[1]);
        // Without NEEDS_CSUM, the checksum's place means nothing.
        a.poke(
            at,
            &[&[0xf8, 0, 9, 9, 0, 0, 0xff, 0xff, 0xff, 0xff, 0, 0], &frame(0, 1, 0, 300)[..]].concat(),
        );
        if plan.ring == RingFormat::Split {
            // A chain that ends in a misaligned table, whose own WRITE flag is ignored.
            let table = [
                descriptor(at + 5, 0, [NEXT, 2]),
                descriptor(at + 20, 292, [0, 0]),
                descriptor(at + 5, 15, [NEXT, 1]),
            ];
            a.poke(at + 1001, &table.concat());
            a.poke(
                ring.descriptors,
                &[descriptor(at, 5, [NEXT, 1]), descriptor(at + 1001, 48, [INDIRECT | WRITE, 0])].concat(),
            );
            offer_first(&mut a, 1, ring);
        } else {
            let chain = [(at, 5, NEXT), (at + 5, 15, NEXT), (at + 20, 292, 0)];
            let chain = chain.map(|(address, length, flags)| {
                descriptor(address, length, [length as u16, flags | AVAILABLE])
            });
            a.poke(ring.descriptors, &chain.concat());
        }
        let table = a.peek::<32>(ring.descriptors);
        a.work();
        assert_eq!(b.receive(), Some(frame(0, 1, 0, 300)));
        if plan.ring == RingFormat::Split {
            assert_eq!(a.peek(ring.descriptors), table, "the device does not write the table");
        } else {
            // One used descriptor, with the id of the chain's last. The next buffer is after all three.
            assert_eq!(a.peek(ring.descriptors + 12), [0x24, 0x01, 0x80, 0x80]);
            a.poke(ring.descriptors + 48, &descriptor(at, 312, [7, AVAILABLE]));
            a.work();
            assert_eq!((a.peek(ring.descriptors + 60), b.receive().is_some()), ([7, 0, 0x80, 0x80], true));
        }
    }
}

/// 2.7.7.2.
#[test]
fn the_device_heeds_only_the_kind_of_suppression_that_was_negotiated() {
    for event_idx in [false, true] {
        let harness = Harness::new(&[small(), NetPlan { event_idx, ..small() }]);
        let [mut a, b] = harness.boot();
        let area = b.rings[0].driver_area;
        for (flag, event, is_wanted) in [(1u16, 0u16, event_idx), (0, 5, !event_idx)] {
            b.poke(area, &flag.to_le_bytes());
            b.poke(area + 4 + 2 * 8, &event.to_le_bytes());
            a.send(&frame(0, 1, 0, 60));
            a.work();
            assert_eq!(a.take_interrupts().contains(&1), is_wanted);
        }
    }
}

/// 5.1.6.3.2, 5.1.6.4.1.
#[test]
fn without_merging_a_frame_takes_one_buffer_or_none() {
    let harness = Harness::new(&[small(), NetPlan { mergeable: false, ..small() }]);
    let [mut a, mut b] = harness.boot();
    b.poke(b.rings[0].descriptors + 8, &100u32.to_le_bytes());
    a.send(&frame(0, 1, 0, 89));
    a.send(&frame(0, 1, 1, 88));
    a.work();
    let (header, received) = b.receive_on(0).unwrap();
    assert_eq!((header.buffers, received, a.effects.moved.dropped), (1, frame(0, 1, 1, 88), 1));
}

/// 2.7.5.1, 5.1.6.5, 5.1.6.5.6.2.
#[test]
fn commands_are_answered_in_a_writable_buffer_and_take_effect_first() {
    let harness = Harness::new(&[small(), multiqueue()]);
    let [mut a, mut b] = harness.boot();
    let control = b.rings[4];
    let mut odd_flow = frame(0, 1, 0, 60);
    odd_flow[15] = 1;
    for (bytes, answer, pair) in [
        (&[4, 0, 1, 0][..], COMMAND_OK, 0),
        (&[4, 0, 0, 0], COMMAND_ERROR, 0),
        (&[4, 0, 3, 0], COMMAND_ERROR, 0),
        (&[4, 0, 2], COMMAND_ERROR, 0),
        (&[4, 0, 2, 0, 5, 5, 5, 5], COMMAND_ERROR, 0),
        (&[4, 0, 2, 0], COMMAND_OK, 1),
        (&[1, 1, 1, 0], COMMAND_ERROR, 1),
    ] {
        assert_eq!(command(&mut b, 4, control, bytes), answer, "{bytes:?}");
        a.send(&odd_flow);
        a.work();
        assert!(b.receive_on(pair).is_some(), "{bytes:?}");
    }
    b.poke(control.descriptors, &descriptor(spare_memory(&b), 5, [0, 0]));
    offer_first(&mut b, 4, control);
    assert_eq!(b.faults(), [(1, DeviceFault::Direction)]);
}

/// 5.1.2.
#[test]
fn without_multiqueue_the_control_queue_is_the_third() {
    let harness = Harness::new(&[multiqueue()]);
    let [mut a] = harness.boot();
    let control = a.rings[4];
    a.poke(control.driver_area + 2, &[0, 0]);
    negotiate(&mut a, Features::VERSION_1 | Features::CTRL_VQ);
    enable(&mut a, 2, control);
    a.write(register::STATUS, Status::DRIVER_OK.bits().into());
    assert_eq!(command(&mut a, 2, control, &[4, 0, 1, 0]), COMMAND_ERROR);
}

/// 2.7.8, 2.8.9: a device may use buffers in any order.
#[test]
fn the_driver_takes_transmit_buffers_back_in_any_order_but_only_once() {
    let harness = Harness::new(&[small()]);
    let [mut a] = harness.boot();
    (0..3).for_each(|number| assert!(a.send(&frame(0, 1, number, 60))));
    let used = a.rings[1].device_area;
    for (index, (id, outcome)) in (0u16..).zip([(1u32, Ok(3)), (0, Ok(1)), (0, Err(Error::Used))]) {
        a.poke(used + 4 + 8 * u64::from(index), &id.to_le_bytes());
        a.poke(used + 2, &(index + 1).to_le_bytes());
        assert_eq!(a.sender().reclaim().map(|()| a.sender().frames_in_flight()), outcome);
    }
}
