//! Faults that other virtio-net devices and drivers have had.

use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;

use lagvisor_abi::NetPlan;
use lagvisor_runtime::Mutex;
use lagvisor_sched::{Nanos, TaskId};

use super::bench::{Vm, frame, switch};
use crate::net::effects::Effects;
use crate::net::uplink::Inlet;
use crate::net::{Delivery, Link};

/// Lists the cases, and makes a test of each.
macro_rules! cases {
    ($($case:ident,)*) => {
        /// Each case, and its name.
        pub const FIELD_CASES: &[(&str, fn())] = &[$((stringify!($case), $case)),*];

        #[cfg(test)]
        mod tests {
            $(#[test] fn $case() { super::$case() })*
        }
    };
}

cases![
    every_transmit_buffer_returns_though_nothing_comes_back,
    a_receiver_without_buffers_holds_its_sender_back_and_loses_nothing,
    a_frame_that_the_far_side_refuses_is_delivered_once_and_in_order,
    a_buffer_added_while_notifications_are_turned_on_is_not_missed,
    mergeable_buffers_are_counted_and_filled_exactly,
    ring_indices_are_little_endian_and_wrap,
];

/// Small rings, with and without `EVENT_IDX`.
fn both_ways() -> [NetPlan; 2] {
    [true, false].map(|event_idx| NetPlan { queue_size: 8, event_idx, ..NetPlan::default() })
}

/// Sends `count` frames one way, and checks each.
fn stream(a: &mut Vm<'_>, b: &mut Vm<'_>, count: u32) {
    let (mut sent, mut received) = (0, 0);
    while received < count {
        while sent < count && a.send(&frame(0, 1, sent, 60)) {
            sent += 1;
        }
        a.work();
        let before = received;
        while let Some(got) = b.receive() {
            assert_eq!(got, frame(0, 1, received, 60));
            received += 1;
        }
        assert!(received > before, "the stream stopped at {received}");
    }
}

fn every_transmit_buffer_returns_though_nothing_comes_back() {
    let switch = switch(&[NetPlan::default(), NetPlan::default()]);
    let (mut a, mut b) = (Vm::boot(&switch, 0), Vm::boot(&switch, 1));
    stream(&mut a, &mut b, 10_000);
    a.sender().reclaim(drop).unwrap();
    assert_eq!(a.sender().free(), 256);
}

fn a_receiver_without_buffers_holds_its_sender_back_and_loses_nothing() {
    for plan in both_ways() {
        let switch = switch(&[plan.clone(), plan]);
        let (mut a, mut b) = (Vm::boot(&switch, 0), Vm::boot(&switch, 1));
        let mut sent = 0;
        while a.send(&frame(0, 1, sent, 60)) {
            sent += 1;
            a.work();
        }
        assert_eq!((sent, a.effects.moved.held), (16, 8), "one ringful is delivered, and one waits");
        assert_eq!(a.mover.run(&mut a.effects).frames, 0, "the worker has nothing to do");

        assert_eq!(b.receive(), Some(frame(0, 1, 0, 60)));
        assert_eq!(b.effects.wake, [TaskId(0)], "the first buffer wakes the sender's worker");
        for number in 1..sent {
            a.work();
            assert_eq!(b.receive(), Some(frame(0, 1, number, 60)));
        }
        assert_eq!((b.receive(), a.effects.moved.dropped), (None, 0));
    }
}

/// A link that refuses every second frame that it is offered, and has one frame to give.
struct Reluctant {
    offers: usize,
    sent: Arc<Mutex<Vec<Vec<u8>>>>,
    hello: Option<Vec<u8>>,
}

impl Link for Reluctant {
    fn mtu(&self) -> u16 {
        1500
    }

    fn send(&mut self, frame: &[u8]) -> Delivery {
        self.offers += 1;
        if !self.offers.is_multiple_of(2) {
            return Delivery::Full;
        }
        self.sent.lock().push(frame.to_vec());
        Delivery::Done
    }

    fn receive(&mut self, buffer: &mut [u8]) -> Option<usize> {
        self.hello
            .take()
            .inspect(|hello| buffer[..hello.len()].copy_from_slice(hello))
            .map(|hello| hello.len())
    }
}

fn a_frame_that_the_far_side_refuses_is_delivered_once_and_in_order() {
    let (switch, sent) = (switch(&[NetPlan::default()]), Arc::default());
    switch.uplink.attach(Box::new(Reluctant {
        offers: 0,
        sent: Arc::clone(&sent),
        hello: Some(frame(9, 0, 0, 60)),
    }));
    let (mut a, mut inlet) = (Vm::boot(&switch, 0), Inlet::new(&switch, TaskId(7)));
    inlet.run(Nanos::ZERO, &mut Effects::default());
    assert_eq!(a.receive(), Some(frame(9, 0, 0, 60)), "from which the switch learns where 9 is");

    let frames: Vec<_> = (0..5).map(|number| frame(0, 9, number, 1000)).collect();
    frames.iter().for_each(|frame| assert!(a.send(frame)));
    for _ in &frames {
        a.work();
        let mut effects = Effects::default();
        inlet.run(Nanos::ZERO, &mut effects);
        assert_eq!(effects.wake, [TaskId(0)]);
    }
    a.work();
    assert_eq!(*sent.lock(), frames);
}

fn a_buffer_added_while_notifications_are_turned_on_is_not_missed() {
    for plan in both_ways() {
        let switch = switch(&[plan.clone(), plan]);
        let (mut a, mut b) = (Vm::boot(&switch, 0), Vm::boot(&switch, 1));
        a.send(&frame(0, 1, 0, 60));
        assert!(a.sender().needs_kick());
        a.mover.run(&mut a.effects);
        // The device has seen an empty ring, and has not yet asked for a kick.
        a.send(&frame(0, 1, 1, 60));
        assert!(!a.sender().needs_kick());
        assert!(!a.mover.arm(&mut a.effects), "so the device must look again");
        a.work();
        a.send(&frame(0, 1, 2, 60));
        assert!(a.sender().needs_kick(), "once it has asked, it is kicked");

        // The same, the other way.
        b.pairs[0].0.disarm();
        while b.receive().is_some() {}
        a.effects.interrupts.clear();
        a.work();
        assert!(a.effects.interrupts.is_empty() && !b.pairs[0].0.arm());
        assert!(b.receive().is_some() && b.pairs[0].0.arm());
        a.send(&frame(0, 1, 3, 60));
        a.work();
        assert_eq!(a.effects.interrupts.iter().map(|line| line.vm.index()).collect::<Vec<_>>(), [1]);
    }
}

fn mergeable_buffers_are_counted_and_filled_exactly() {
    for (length, buffers, last) in [(4084, 1, 4096), (4085, 2, 1), (30720, 8, 2060)] {
        let plan = NetPlan { mtu: 32768, rx_buffer: 4096, ..NetPlan::default() };
        let switch = switch(&[plan.clone(), plan]);
        let (mut a, mut b) = (Vm::boot(&switch, 0), Vm::boot(&switch, 1));
        a.send(&frame(0, 1, 0, length));
        a.work();
        let (used, first) = (b.rings[0].used, u64::from_le_bytes(b.peek(b.rings[0].descriptors)));
        assert_eq!([b.peek(first + 10), b.peek(used + 2)], [u16::to_le_bytes(buffers); 2]);
        assert_eq!(b.peek(used + 8 * u64::from(buffers)), u32::to_le_bytes(last));
        assert_eq!(b.receive(), Some(frame(0, 1, 0, length)));
    }
}

fn ring_indices_are_little_endian_and_wrap() {
    for (frames, index) in [(258, [0x02, 0x01]), (200_000, 3392u16.to_le_bytes())] {
        let switch = switch(&[NetPlan::default(), NetPlan::default()]);
        let (mut a, mut b) = (Vm::boot(&switch, 0), Vm::boot(&switch, 1));
        stream(&mut a, &mut b, frames);
        let indices =
            [a.peek(a.rings[1].available + 2), a.peek(a.rings[1].used + 2), b.peek(b.rings[0].used + 2)];
        assert_eq!(indices, [index; 3]);
    }
}
