//! Where frames go, and in what shape they arrive.

use alloc::boxed::Box;
use alloc::vec::Vec;

use lagvisor_abi::NetPlan;
use lagvisor_sched::{Nanos, TaskId};
use lagvisor_virtio::net::Checksum;

use crate::net::checks::bench::{Vm, frame, switch};
use crate::net::effects::Effects;
use crate::net::uplink::Inlet;
use crate::net::{Delivery, Link};

fn small() -> NetPlan {
    NetPlan { queue_size: 8, ..NetPlan::default() }
}

#[test]
fn frames_of_every_size_arrive_whole_under_every_set_of_features() {
    for bits in 0..16 {
        let [mergeable, event_idx, indirect, is_large] = [1, 2, 4, 8].map(|bit| bits & bit != 0);
        let (mtu, rx_buffer) = if is_large { (65535, 5000) } else { (1500, 1024) };
        let plan = NetPlan { mtu, rx_buffer, mergeable, event_idx, indirect, queue_size: 32, ..small() };
        let switch = switch(&[plan.clone(), plan]);
        let (mut a, mut b) = (Vm::boot(&switch, 0), Vm::boot(&switch, 1));
        let longest = usize::from(mtu) + 14;
        for (length, number) in
            (22..140).chain((140..longest).step_by(longest / 50)).chain([longest]).zip(0..)
        {
            a.send(&frame(0, 1, number, length));
            a.work();
            assert_eq!(b.receive(), Some(frame(0, 1, number, length)));
        }
    }
}

#[test]
fn a_stalled_receiver_does_not_hold_up_frames_for_another() {
    let switch = switch(&[NetPlan::default(), small(), small()]);
    let [mut a, _stalled, mut c] = [0, 1, 2].map(|index| Vm::boot(&switch, index));
    for number in 0..100 {
        assert!(a.send(&frame(0, 1, number, 60)) && a.send(&frame(0, 2, number, 60)));
        a.work();
        assert_eq!(c.receive(), Some(frame(0, 2, number, 60)));
    }
    assert_eq!((a.effects.moved.held, a.effects.moved.dropped), (92, 0));
}

#[test]
fn frames_wait_for_a_vm_that_has_not_started_and_not_for_one_that_has_stopped() {
    let switch = switch(&[small(), small()]);
    let mut a = Vm::boot(&switch, 0);
    a.send(&frame(0, 1, 0, 60));
    a.work();
    let mut b = Vm::boot(&switch, 1);
    while a.send(&frame(0, 1, 1, 60)) {
        a.work();
    }
    assert_eq!(b.peek(b.rings[0].used + 2), 8u16.to_le_bytes());
    b.device.stop(&mut b.effects);
    assert_eq!(b.effects.wake, [TaskId(0)]);
    a.work();
    assert_eq!((a.effects.moved.dropped, b.receive()), (8, Some(frame(0, 1, 0, 60))));
}

#[test]
fn a_flooded_frame_skips_a_full_port() {
    let switch = switch(&[small(), small(), small()]);
    let [mut a, _full, mut c] = [0, 1, 2].map(|index| Vm::boot(&switch, index));
    for number in 0..10 {
        let mut broadcast = frame(0, 0, number, 60);
        broadcast[..6].fill(0xff);
        a.send(&broadcast);
        a.work();
        assert_eq!((a.receive(), c.receive()), (None, Some(broadcast)));
    }
    assert_eq!((a.effects.moved.skipped, a.effects.moved.dropped, a.effects.moved.held), (2, 0, 0));
}

#[test]
fn both_directions_of_a_flow_use_one_pair_and_flows_spread_over_all() {
    let switch = switch(&[small(), NetPlan { queues: 3, ..small() }]);
    let (mut a, mut b) = (Vm::boot(&switch, 0), Vm::boot(&switch, 1));
    for port in 0..6u16 {
        for ports in [[port, 5001], [5001, port]] {
            let mut frame = frame(0, 1, 0, 60);
            frame[14..18].copy_from_slice(ports.map(u16::to_be_bytes).as_flattened());
            a.send(&frame);
            a.work();
            assert_eq!(b.receive_on(port % 3), Some((Checksum::Complete, frame)));
        }
    }
}

#[test]
fn a_partial_checksum_is_completed_only_for_a_receiver_that_needs_it() {
    let switch = switch(&[small(), small(), NetPlan { checksum_offload: false, ..small() }]);
    let [mut a, mut b, mut c] = [0, 1, 2].map(|index| Vm::boot(&switch, index));
    // The example of RFC 1071, whose sum is ddf2, after enough zeros that it is not in the frame's head.
    let example = [0x00, 0x01, 0xf2, 0x03, 0xf4, 0xf5, 0xf6, 0xf7];
    let to = |vm, field: [u8; 2]| [&frame(0, vm, 0, 34)[..], &field, &[0; 200], &example].concat();
    let partial = Checksum::Partial { start: 34, offset: 0 };
    a.send_with(&to(1, [0, 1]), partial);
    a.send_with(&to(2, [0, 1]), partial);
    a.work();
    assert_eq!(b.receive_on(0), Some((partial, to(1, [0, 1]))));
    assert_eq!(c.receive_on(0), Some((Checksum::Complete, to(2, (!0xddf3u16).to_be_bytes()))));
}

/// A link that has these frames to give, and takes none.
struct Script(alloc::vec::IntoIter<Vec<u8>>);

impl Link for Script {
    fn mtu(&self) -> u16 {
        1500
    }

    fn send(&mut self, _: &[u8]) -> Delivery {
        Delivery::Full
    }

    fn receive(&mut self, buffer: &mut [u8]) -> Option<usize> {
        self.0.next().inspect(|frame| buffer[..frame.len()].copy_from_slice(frame)).map(|frame| frame.len())
    }
}

#[test]
fn the_outside_waits_for_a_full_vm_only_so_long_and_cannot_pose_as_one() {
    let switch = switch(&[small(), small()]);
    let (_stalled, mut b) = (Vm::boot(&switch, 0), Vm::boot(&switch, 1));
    let frames =
        (0..12).map(|number| frame(9, 0, number, 60)).chain([frame(0, 1, 0, 60), frame(9, 1, 1, 60)]);
    switch.uplink.attach(Box::new(Script(frames.collect::<Vec<_>>().into_iter())));
    let (mut inlet, mut effects) = (Inlet::new(&switch, TaskId(7)), Effects::default());
    inlet.run(Nanos::ZERO, &mut effects);
    inlet.run(Nanos::millis(499), &mut effects);
    assert_eq!((b.receive(), effects.moved.dropped), (None, 0));
    inlet.run(Nanos::millis(500), &mut effects);
    assert_eq!((b.receive(), effects.moved.dropped), (Some(frame(9, 1, 1, 60)), 5));
}

#[test]
fn a_sender_that_asks_for_several_slots_is_interrupted_once_they_are_back() {
    let plan = NetPlan { queue_size: 8, batch: 1, ..NetPlan::default() };
    let switch = switch(&[plan.clone(), plan]);
    let (mut a, _b) = (Vm::boot(&switch, 0), Vm::boot(&switch, 1));
    (0..5).for_each(|number| assert!(a.send(&frame(0, 1, number, 60))));
    let is_interrupted = |a: &mut Vm<'_>| {
        a.mover.run(&mut a.effects);
        a.effects.interrupts.drain(..).any(|line| line.vm.index() == 0)
    };
    assert!(a.sender().arm_for(3));
    assert_eq!([(); 3].map(|()| is_interrupted(&mut a)), [false, false, true]);
    assert!(!a.sender().arm_for(3), "they are there already");
    a.sender().reclaim(drop).unwrap();
    assert!(a.sender().arm_for(8), "no more than two can come back");
    assert_eq!([(); 2].map(|()| is_interrupted(&mut a)), [false, true]);
}
