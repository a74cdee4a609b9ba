//! Where frames go, and what becomes of their offloads between ports that differ.

use lagvisor_virtio_wire::Features;
use lagvisor_virtio_wire::net::{Checksum, Header, Segmentation};

use super::front_end::{frame, mac};
use super::{Server, USUAL, exchange};
use crate::support::{named, number};

#[test]
fn a_frame_is_flooded_until_its_receiver_is_known_and_follows_an_address_that_moves() {
    let server = Server::start();
    let [mut a, mut b, mut c] = ['a', 'b', 'c'].map(|port| server.attach(port, USUAL[0]));
    exchange(&mut a, &mut b, 0..3);
    let broadcast = [&[0xff; 6], &frame('a', 'b', 9, 60)[6..]].concat();
    a.send(&broadcast);
    assert_eq!(
        [c.receive(), c.receive(), b.receive()],
        [frame('a', 'b', 0, 100), broadcast.clone(), broadcast]
    );

    c.send(&frame('b', 'a', 1, 60));
    assert_eq!(a.receive(), frame('b', 'a', 1, 60));
    a.send(&frame('a', 'b', 2, 60));
    assert_eq!((c.receive(), b.try_receive().is_none()), (frame('a', 'b', 2, 60), true));
}

#[test]
fn a_port_that_sends_from_countless_addresses_makes_the_switch_forget_only_its_own() {
    let mut server = Server::start();
    let [mut a, mut b] = server.pair(USUAL[0]);
    let mut c = server.attach('c', USUAL[0]);
    // These stay at their own port.
    for number in 0..5000u32 {
        let address = [&[2, 0], &number.to_be_bytes()[..]].concat();
        c.send(&[&address[..], &address, &[0; 48]].concat());
    }
    c.send(&[&mac('a')[..], &[0xff; 54]].concat());
    c.flush();
    exchange(&mut a, &mut b, 0..3);
    assert!(c.try_receive().is_none(), "a frame was flooded");
    let report = server.stop();
    assert_eq!(
        (&report["net"]["dropped"], &report["warnings"][0]),
        (&1.into(), &().into()),
        "a group's address"
    );
}

#[test]
fn a_port_that_stops_receiving_holds_up_nobody() {
    let mut server = Server::start();
    let [mut a, mut b] = server.pair(USUAL[0]);
    let mut c = server.attach('c', USUAL[0]);
    c.send(&frame('c', 'a', 0, 60));
    a.receive();
    for number in 0..2000 {
        a.send(&frame('a', 'c', number, 4000));
        exchange(&mut a, &mut b, number..number + 1);
    }
    // What it does get is the oldest, in order.
    (0..400).for_each(|number| assert_eq!(c.receive(), frame('a', 'c', number, 4000)));
    let report = server.stop();
    let missed = |port| number(&named(&report["net"]["ports"], port)["missed"]);
    assert!(missed("c") > 1000.0 && missed("a") + missed("b") == 0.0, "{}", report["net"]);
    assert_eq!(number(&report["net"]["dropped"]), missed("c"));
}

/// The Internet checksum of `parts`, each but the last of even length, before it is inverted.
fn sum(parts: &[&[u8]]) -> u16 {
    let words = parts.iter().flat_map(|part| part.chunks(2));
    let total: u64 = words.map(|word| u64::from(word[0]) << 8 | u64::from(*word.get(1).unwrap_or(&0))).sum();
    ((total - 1) % 0xffff + 1) as u16
}

/// A TCP frame with `payload`, whose sequence number is `sequence`, and where its TCP header starts. Its checksum is
/// partial, unless it `is_complete`.
fn tcp(is_ipv6: bool, tags: usize, sequence: u32, payload: &[u8], is_complete: bool) -> (Vec<u8>, u16) {
    let length = 20 + payload.len() as u16;
    let addresses: Vec<u8> = (1..=if is_ipv6 { 32 } else { 8 }).collect();
    let ip = if is_ipv6 {
        // It has 8 bytes of destination options.
        [
            &[0x86, 0xdd, 0x60, 0, 0, 0][..],
            &(length + 8).to_be_bytes(),
            &[60, 64],
            &addresses,
            &[6, 0, 1, 4, 0, 0, 0, 0],
        ]
        .concat()
    } else {
        let front =
            [&[0x45, 0][..], &(length + 20).to_be_bytes(), &[0, (sequence / 1400) as u8, 0x40, 0, 64, 6]]
                .concat();
        [&[8, 0][..], &front, &(!sum(&[&front, &addresses])).to_be_bytes(), &addresses].concat()
    };
    let front = [&[0, 1, 0, 2][..], &sequence.to_be_bytes(), &[0, 0, 0, 9, 0x50, 0x10, 1, 0]].concat();
    let pseudo = sum(&[&addresses, &[0, 6], &length.to_be_bytes()]).to_be_bytes();
    let checksum = if is_complete { (!sum(&[&pseudo, &front, payload])).to_be_bytes() } else { pseudo };
    let headers = [&mac('b')[..], &mac('a'), &[0x81, 0, 0, 7].repeat(tags), &ip].concat();
    ([&headers[..], &front, &checksum, &[0, 0], payload].concat(), headers.len() as u16)
}

#[test]
fn a_large_frame_reaches_one_receiver_as_it_is_and_another_as_segments_with_checksums() {
    let server = Server::start();
    let mut a = server.attach('a', USUAL[0]);
    let [mut capable, mut plain] =
        [('b', USUAL[1]), ('c', Features::VERSION_1)].map(|(port, it)| server.attach(port, it));
    let payload = frame('x', 'y', 0, 60_001);
    for (is_ipv6, tags) in [(false, 0), (false, 1), (true, 0), (true, 2)] {
        for payload in [&payload[..], &payload[..999]] {
            let (large, start) = tcp(is_ipv6, tags, 0, payload, false);
            let segmentation =
                Segmentation { mss: 1400.try_into().unwrap(), header_bytes: start + 20, is_ipv6 };
            let segmentation = Some(segmentation).filter(|_| payload.len() > 1400);
            let header =
                Header { checksum: Checksum::Partial { start, offset: 16 }, segmentation, buffers: 0 };
            a.send_on(0, header, &large);

            let (_, got, bytes) = capable.receive_any();
            assert!(Header { buffers: 0, ..got } == header && bytes == large, "{got:?}");
            for (sequence, part) in (0..).step_by(1400).zip(payload.chunks(1400)) {
                let expected = (
                    0,
                    Header { buffers: 1, ..Header::default() },
                    tcp(is_ipv6, tags, sequence, part, true).0,
                );
                assert_eq!(plain.receive_any(), expected, "IPv6: {is_ipv6}, {tags} tags");
            }
        }
    }
}
