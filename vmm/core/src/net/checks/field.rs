//! Faults that other virtio-net devices and drivers have had.

use lagvisor_abi::{NetPlan, RingFormat};
use lagvisor_sched::TaskId;

use super::harness::{Harness, Vm, both_formats, frame, large_frame};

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
    a_buffer_added_while_notifications_are_turned_on_is_not_missed,
    mergeable_buffers_are_counted_and_filled_exactly,
    ring_indices_are_little_endian_and_wrap,
    offload_headers_and_packed_descriptors_are_little_endian,
];

/// Small rings of each format, with and without `EVENT_IDX`.
fn small_rings() -> impl Iterator<Item = NetPlan> {
    let plan = |event_idx| NetPlan { queue_size: 8, event_idx, segmentation: false, ..NetPlan::default() };
    [true, false].into_iter().flat_map(move |event_idx| both_formats(plan(event_idx)))
}

fn pair_of(plan: NetPlan) -> Harness {
    Harness::new(&[plan.clone(), plan])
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
    for plan in both_formats(NetPlan { segmentation: false, ..NetPlan::default() }) {
        let harness = pair_of(plan);
        let [mut a, mut b] = harness.boot();
        stream(&mut a, &mut b, 10_000);
        a.sender().reclaim().unwrap();
        assert_eq!((a.sender().frames_in_flight(), a.sender().bytes_in_flight()), (0, 0));
    }
}

fn a_receiver_without_buffers_holds_its_sender_back_and_loses_nothing() {
    for plan in small_rings() {
        let harness = pair_of(plan);
        let [mut a, mut b] = harness.boot();
        let mut sent = 0;
        while a.send(&frame(0, 1, sent, 1500)) {
            sent += 1;
            a.work();
        }
        assert_eq!(
            sent,
            8 + a.effects.moved.held + 8,
            "a ringful is delivered, and one is behind the backlog"
        );
        assert!(!a.run_batch() && a.effects.work.frames == 0, "the worker has nothing to do");

        assert_eq!(b.receive(), Some(frame(0, 1, 0, 1500)));
        assert_eq!(b.effects.wake, [TaskId(0)], "the first buffer wakes the sender's worker");
        for number in 1..sent {
            a.work();
            assert_eq!(b.receive(), Some(frame(0, 1, number, 1500)));
        }
        assert_eq!((b.receive(), a.effects.moved.dropped), (None, 0));
    }
}

fn a_buffer_added_while_notifications_are_turned_on_is_not_missed() {
    for plan in small_rings() {
        let harness = pair_of(plan);
        let [mut a, mut b] = harness.boot();
        a.send(&frame(0, 1, 0, 60));
        assert!(a.sender().needs_kick());
        a.run_batch();
        // The device has seen an empty ring, and has not yet asked for a kick.
        a.send(&frame(0, 1, 1, 60));
        assert!(!a.sender().needs_kick());
        assert!(!a.worker.enable_kicks(), "so the device must look again");
        a.work();
        a.send(&frame(0, 1, 2, 60));
        assert!(a.sender().needs_kick(), "once it has asked, it is kicked");

        // The same, the other way.
        b.pairs[0].0.disable_interrupts();
        while b.receive().is_some() {}
        a.take_interrupts();
        a.work();
        assert!(a.take_interrupts().is_empty() && !b.pairs[0].0.enable_interrupts());
        assert!(b.receive().is_some() && b.pairs[0].0.enable_interrupts());
        a.send(&frame(0, 1, 3, 60));
        a.work();
        assert_eq!(a.take_interrupts(), [1]);
    }
}

fn mergeable_buffers_are_counted_and_filled_exactly() {
    for (length, buffers, last) in [(4084, 1, 4096), (4085, 2, 1), (30720, 8, 2060)] {
        let harness = pair_of(NetPlan { mtu: 32768, rx_buffer: 4096, ..NetPlan::default() });
        let [mut a, mut b] = harness.boot();
        a.send(&frame(0, 1, 0, length));
        a.work();
        let (used, first) = (b.rings[0].device_area, u64::from_le_bytes(b.peek(b.rings[0].descriptors)));
        assert_eq!([b.peek(first + 10), b.peek(used + 2)], [u16::to_le_bytes(buffers); 2]);
        assert_eq!(b.peek(used + 8 * u64::from(buffers)), u32::to_le_bytes(last));
        assert_eq!(b.receive(), Some(frame(0, 1, 0, length)));
    }
}

fn ring_indices_are_little_endian_and_wrap() {
    for (frames, index) in [(258, [0x02, 0x01]), (200_000, 3392u16.to_le_bytes())] {
        let harness = pair_of(NetPlan { segmentation: false, ..NetPlan::default() });
        let [mut a, mut b] = harness.boot();
        stream(&mut a, &mut b, frames);
        let areas = [
            a.peek(a.rings[1].driver_area + 2),
            a.peek(a.rings[1].device_area + 2),
            b.peek(b.rings[0].device_area + 2),
        ];
        assert_eq!(areas, [index; 3]);
    }
}

fn offload_headers_and_packed_descriptors_are_little_endian() {
    let harness = pair_of(NetPlan { ring: RingFormat::Packed, ..NetPlan::default() });
    let [mut a, b] = harness.boot();
    let (header, frame) = large_frame(0, 1, 3000, 1460);
    a.send_with(header, &frame);
    // After the address: a length of 3066, id 0, and AVAIL.
    assert_eq!(a.peek(a.rings[1].descriptors + 8), [0xfa, 0x0b, 0, 0, 0, 0, 0x80, 0x00]);
    a.work();
    // The same, with AVAIL, USED and WRITE.
    assert_eq!(b.peek(b.rings[0].descriptors + 8), [0xfa, 0x0b, 0, 0, 0, 0, 0x82, 0x80]);
    let buffer = u64::from_le_bytes(b.peek(b.rings[0].descriptors));
    assert_eq!(b.peek(buffer), [1, 1, 54, 0, 0xb4, 0x05, 34, 0, 16, 0, 1, 0]);
}
