//! Where frames go, in what order, and what happens when a receiver is full.

use alloc::vec::Vec;

use lagvisor_abi::{BacklogCounters, NetPlan, VmId};
use lagvisor_sched::TaskId;
use lagvisor_virtio::net::Sender;

use super::{Outside, small};
use crate::net::checks::harness::{Harness, both_formats, frame};

#[test]
fn frames_of_every_size_arrive_whole_under_every_set_of_features() {
    for bits in 0..16 {
        let [mergeable, event_idx, indirect, is_large] = [1, 2, 4, 8].map(|bit| bits & bit != 0);
        let (mtu, rx_buffer) = if is_large { (65535, 5000) } else { (1500, 1024) };
        let plan = NetPlan { mtu, rx_buffer, mergeable, event_idx, indirect, queue_size: 32, ..small() };
        let harness = Harness::new(&both_formats(plan));
        let mut vms = harness.boot::<2>();
        let longest = usize::from(mtu) + 14;
        let lengths = (22..220).chain((220..longest).step_by(longest / 50)).chain([longest]);
        for (length, number) in lengths.zip(0..) {
            for (from, to) in [(0, 1), (1, 0)] {
                let frame = frame(from, to, number, length);
                vms[usize::from(from)].send(&frame);
                vms[usize::from(from)].work();
                assert_eq!(vms[usize::from(to)].receive(), Some(frame));
            }
        }
    }
}

#[test]
fn a_stalled_receiver_holds_up_neither_the_ring_nor_frames_for_another() {
    let harness = Harness::new(&[small(), small(), small()]);
    let [mut a, mut stalled, mut c] = harness.boot();
    let is_paused = |vm| harness.vm(0).mmio.window.backlog(0).is_paused(Some(VmId::from_index(vm)));
    for number in 0..100 {
        assert!(a.send(&frame(0, 1, number, 60)) && a.send(&frame(0, 2, number, 60)));
        a.work();
        assert_eq!(c.receive(), Some(frame(0, 2, number, 60)));
        assert_eq!([is_paused(1), is_paused(2)], [number >= 8, false]);
    }
    assert_eq!((a.effects.moved.held, a.effects.moved.dropped), (92, 0));
    let used = (0..8).map(|slot| u32::from_le_bytes(a.peek(a.rings[1].device_area + 4 + 8 * slot)));
    assert!(used.eq(0..8), "buffers are completed in order");

    a.take_interrupts();
    a.mmio.window.backlog(0).enable_interrupt();
    for number in 0..100 {
        assert_eq!(stalled.receive(), Some(frame(0, 1, number, 60)));
        a.work();
        assert_eq!(is_paused(1), number < 91);
        assert_eq!(
            a.take_interrupts().contains(&0),
            number == 91,
            "the end of the pause interrupts the sender"
        );
    }
}

#[test]
fn a_guest_that_follows_the_counters_gets_past_several_stalled_receivers() {
    const LENGTH: usize = 60_000;
    let plan = NetPlan { mtu: 65535, ..small() };
    let harness =
        Harness::new(&[&[NetPlan { queue_size: 256, ..plan }][..], &[(); 6].map(|()| plan.clone())].concat());
    let [mut a, .., mut last] = harness.boot::<7>();
    let counters = a.mmio.window.backlog(0);
    let is_allowed = |sender: &mut Sender| {
        sender.reclaim().unwrap();
        let frames = sender.frames_in_flight();
        frames == 0
            || BacklogCounters::cost(frames + 1, sender.bytes_in_flight() + LENGTH) <= counters.ring_limit()
    };
    for to in 1..=5 {
        while !counters.is_paused(Some(VmId::from_index(to.into()))) {
            while is_allowed(a.sender()) && a.send(&frame(0, to, 0, LENGTH)) {}
            a.work();
        }
        a.send(&frame(0, 6, to.into(), LENGTH));
        a.work();
        assert_eq!(last.receive(), Some(frame(0, 6, to.into(), LENGTH)));
    }
}

#[test]
fn frames_wait_for_a_vm_that_has_not_started_and_not_for_one_that_has_stopped() {
    let harness = Harness::new(&[small(), small()]);
    let ([mut a], mut b) = (harness.boot(), harness.vm(1));
    for number in 0..12 {
        a.send(&frame(0, 1, number, 60));
        a.work();
    }
    b.reset();
    a.work();
    b.mmio.device.remove(&mut b.effects);
    assert_eq!(b.effects.wake, [TaskId(0)]);
    a.work();
    assert_eq!((a.effects.moved.dropped, b.receive()), (4, Some(frame(0, 1, 0, 60))));
}

#[test]
fn a_flooded_frame_skips_a_full_port() {
    let harness = Harness::new(&[small(), small(), small()]);
    let [mut a, _full, mut c] = harness.boot();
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
    for plan in both_formats(NetPlan { queues: 3, ..small() }) {
        let harness = Harness::new(&[small(), plan]);
        let [mut a, mut b] = harness.boot();
        for port in 0..6u16 {
            for ports in [[port, 5001], [5001, port]] {
                let mut frame = frame(0, 1, 0, 60);
                frame[14..18].copy_from_slice(ports.map(u16::to_be_bytes).as_flattened());
                a.send(&frame);
                a.work();
                assert_eq!(b.receive_on(port % 3).unwrap().1, frame);
            }
        }
    }
}

#[test]
fn a_frame_that_the_far_side_refuses_is_delivered_once_and_in_order() {
    let harness = Harness::new(&[NetPlan::default()]);
    let ([mut a], mut outside) = (harness.boot(), Outside::attach(&harness));
    outside.poll([frame(9, 0, 0, 60)]);
    assert_eq!(a.receive(), Some(frame(9, 0, 0, 60)), "from which the switch learns where 9 is");

    let frames: Vec<_> = (0..5).map(|number| frame(0, 9, number, 1000)).collect();
    frames.iter().for_each(|frame| assert!(a.send(frame)));
    for _ in &frames {
        a.run_batch();
        outside.poll([]);
        assert_eq!(core::mem::take(&mut outside.effects.wake), [TaskId(0)]);
    }
    a.work();
    assert_eq!(outside.wire.lock().sent, frames);
}

#[test]
fn the_outside_loses_only_frames_for_a_vm_that_stays_full_and_cannot_pose_as_one() {
    let harness = Harness::new(&[small(), small()]);
    let ([mut stalled, mut b], mut outside) = (harness.boot(), Outside::attach(&harness));
    outside.poll((0..2000).map(|number| frame(9, 0, number, 1500)));
    let kept = 8 + outside.effects.moved.held;
    assert_eq!(kept + outside.effects.moved.dropped, 2000);
    assert_eq!(kept as usize - 8, BacklogCounters::CAPACITY / 2 / BacklogCounters::cost(1, 1500));

    outside.poll([frame(0, 1, 0, 60)].into_iter().chain((0..100).map(|number| frame(9, 1, number, 1500))));
    for (vm, index, frames) in [(&mut b, 1, 100), (&mut stalled, 0, kept)] {
        for number in 0..frames {
            assert_eq!(vm.receive(), Some(frame(9, index, number, 1500)));
            outside.poll([]);
        }
    }
}

#[test]
fn a_sender_that_waits_for_room_is_interrupted_once_half_of_its_frames_are_back() {
    for plan in both_formats(NetPlan { batch: 1, ..small() }) {
        let harness = Harness::new(&[plan, NetPlan::default()]);
        let [mut a, _b] = harness.boot();
        // The ring wraps meanwhile.
        for _ in 0..6 {
            (0..6).for_each(|number| assert!(a.send(&frame(0, 1, number, 60))));
            assert!(a.sender().enable_interrupts());
            let is_interrupted = [(); 6].map(|()| a.run_batch() && a.take_interrupts().contains(&0));
            assert_eq!(is_interrupted, [false, false, true, false, false, false]);
            assert!(!a.sender().enable_interrupts(), "they are there already");
        }
    }
}
