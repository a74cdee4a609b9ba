//! Checksums and segmentation: each receiver gets a frame in the form that it has asked for.

use alloc::vec::Vec;

use lagvisor_abi::NetPlan;
use lagvisor_virtio_wire::net::{Checksum, Header, Segmentation};
use smoltcp::wire::{Ipv4Packet, TcpPacket};

use super::{Outside, small};
use crate::net::checks::harness::{Harness, frame, large_frame};

/// Checks that `segments` are what `large_frame` stands for, as they would be on a wire.
fn assert_segments(segments: &[Vec<u8>], large: &[u8], mss: usize) {
    let payloads: Vec<_> = large[54..].chunks(mss).collect();
    assert_eq!(segments.len(), payloads.len());
    for (index, (segment, payload)) in segments.iter().zip(&payloads).enumerate() {
        let ip = Ipv4Packet::new_checked(&segment[14..]).unwrap();
        let tcp = TcpPacket::new_checked(ip.payload()).unwrap();
        assert!(ip.verify_checksum() && tcp.verify_checksum(&ip.src_addr().into(), &ip.dst_addr().into()));
        assert_eq!((&segment[..14], tcp.payload()), (&large[..14], *payload));
        assert_eq!((usize::from(ip.ident()), tcp.seq_number().0), (7 + index, -256 + (index * mss) as i32));
        let is_last = index + 1 == payloads.len();
        assert_eq!([tcp.cwr(), tcp.ack(), tcp.psh(), tcp.fin()], [index == 0, true, is_last, is_last]);
    }
}

#[test]
fn a_partial_checksum_is_completed_only_for_a_receiver_that_needs_it() {
    let harness = Harness::new(&[small(), small(), NetPlan { checksum_offload: false, ..small() }]);
    let [mut a, mut b, mut c] = harness.boot();
    // The example of RFC 1071, whose sum is ddf2, after enough zeros that it is not in the frame's head.
    let example = [0x00, 0x01, 0xf2, 0x03, 0xf4, 0xf5, 0xf6, 0xf7];
    let to = |vm, field: [u8; 2]| [&frame(0, vm, 0, 34)[..], &field, &[0; 200], &example].concat();
    let complete = Header { buffers: 1, ..Header::default() };
    let partial = Header { checksum: Checksum::Partial { start: 34, offset: 0 }, ..complete };
    a.send_with(partial, &to(1, [0, 1]));
    a.send_with(partial, &to(2, [0, 1]));
    a.work();
    assert_eq!(b.receive_on(0), Some((partial, to(1, [0, 1]))));
    assert_eq!(c.receive_on(0), Some((complete, to(2, (!0xddf3u16).to_be_bytes()))));
}

#[test]
fn a_large_frame_passes_whole_to_a_receiver_that_takes_it_whatever_its_hint_says() {
    for (mergeable, buffers) in [(true, 5), (false, 1)] {
        let harness = Harness::new(&[small(), NetPlan { mergeable, queue_size: 16, ..small() }]);
        let [mut a, mut b] = harness.boot();
        let (header, frame) = large_frame(0, 1, 65535 - 40, 1460);
        let segmentation = header.segmentation.map(|it| Segmentation { header_bytes: 9999, ..it });
        a.send_with(Header { segmentation, ..header }, &frame);
        a.work();
        assert_eq!(b.receive_on(0), Some((Header { buffers, ..header }, frame)));
    }
}

#[test]
fn any_other_receiver_gets_each_segment_once_though_its_ring_fills_up_on_the_way() {
    for (payload, mss) in [(65535 - 40, 1460), (2920, 1460), (1461, 1460), (1000, 48)] {
        let harness = Harness::new(&[small(), NetPlan { segmentation: false, ..small() }]);
        let ([mut a, mut b], mut outside) = (harness.boot(), Outside::attach(&harness));
        outside.poll([frame(9, 0, 0, 60)]);
        let [(header, for_vm), (_, for_link)] = [1, 9].map(|to| large_frame(0, to, payload, mss));
        assert!(a.send_with(header, &for_vm) && a.send_with(header, &for_link));
        let mut segments = Vec::new();
        for _ in 0..50 {
            a.work();
            segments.extend(b.receive_on(0).map(|(header, segment)| {
                assert_eq!(header, Header { buffers: 1, ..Header::default() });
                segment
            }));
        }
        assert_segments(&segments, &for_vm, mss.into());
        assert_segments(&outside.wire.lock().sent, &for_link, mss.into());
    }
}

#[test]
fn a_large_frame_that_makes_no_sense_is_dropped_and_the_next_goes_on() {
    let harness = Harness::new(&[NetPlan { mtu: 9000, ..small() }, NetPlan::default()]);
    let [mut a, mut b] = harness.boot();
    let (header, frame) = large_frame(0, 1, 20_000, 1460);
    let changes: [(&str, usize, &[u8]); 13] = [
        ("no partial checksum", 0, &[0]),
        ("an unknown kind of segmentation", 1, &[3]),
        ("ECN, which is not offered", 1, &[0x81]),
        ("empty segments", 4, &[0, 0]),
        ("tiny segments", 4, &[47, 0]),
        ("segments over the receiver's MTU", 4, &1461u16.to_le_bytes()),
        ("a checksum that starts elsewhere", 6, &[38]),
        ("a checksum that is not TCP's", 8, &[6]),
        ("another EtherType", 12 + 12, &[0x86, 0xdd]),
        ("an IP header of no length", 12 + 14, &[0x40]),
        ("a fragment", 12 + 20, &[0x20]),
        ("UDP", 12 + 23, &[17]),
        ("a TCP header of no length", 12 + 46, &[0]),
    ];
    for (count, (what, at, bytes)) in (1..).zip(changes) {
        a.reset();
        a.send_with(header, &frame);
        a.poke(u64::from_le_bytes(a.peek(a.rings[1].descriptors)) + at as u64, bytes);
        a.send_with(header, &frame);
        a.work();
        assert_eq!([b.receive(), b.receive()], [Some(frame.clone()), None], "{what}");
        assert_eq!(a.effects.moved.dropped, count, "{what}");
    }
    a.send_with(header, &frame[..53]);
    a.work();
    assert_eq!((b.receive(), a.needs_reset()), (None, false));
}

#[test]
fn a_driver_that_has_not_negotiated_segmentation_cannot_ask_for_it() {
    let harness = Harness::new(&[NetPlan { segmentation: false, ..small() }, NetPlan::default()]);
    let [mut a, mut b] = harness.boot();
    let (header, frame) = large_frame(0, 1, 1000, 100);
    a.send_with(header, &frame);
    a.work();
    assert_eq!((b.receive(), a.effects.moved.dropped), (None, 1));
}
