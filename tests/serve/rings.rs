//! Rings as they are started, stopped and moved, and as front ends and back ends come and go.

use std::os::unix::fs::FileExt;

use lagvisor_virtio_wire::Features;
use lagvisor_virtio_wire::net::Header;

use super::front_end::*;
use super::{Server, USUAL, eventually, exchange};
use crate::support::named;

#[test]
fn a_pause_gives_the_true_index_and_loses_nothing() {
    for (features, base) in USUAL.into_iter().zip([70, 0x0006_0006]) {
        let mut server = Server::start();
        let [mut a, mut b] = server.pair(features);
        exchange(&mut a, &mut b, 1..70);
        b.stop();
        assert_eq!([b.vrings[0].base, b.vrings[1].base], [base; 2]);
        (0..200).for_each(|number| a.send(&frame('a', 'b', number, 100)));
        b.send(&frame('b', 'a', 7, 100));
        a.flush();
        assert!(b.try_receive().is_none() && a.try_receive().is_none(), "a ring that is stopped was used");
        b.describe();
        (0..200).for_each(|number| assert_eq!(b.receive(), frame('a', 'b', number, 100)));
        assert_eq!(a.receive(), frame('b', 'a', 7, 100));
        assert_eq!(server.stop()["net"]["dropped"], 0);
    }
}

#[test]
fn a_driver_that_is_loaded_again_starts_from_its_own_rings() {
    for features in USUAL {
        let server = Server::start();
        let [mut a, mut b] = server.pair(features);
        exchange(&mut a, &mut b, 1..10);
        b.stop();
        b.load_driver();
        b.describe();
        exchange(&mut a, &mut b, 0..100);
    }
}

#[test]
fn a_kick_before_the_ring_is_enabled_is_not_lost() {
    let server = Server::start();
    let (mut a, mut b) = (FrontEnd::new(USUAL[0], 1, 8), server.attach('b', USUAL[0]));
    a.connect(&server.socket('a'));
    a.describe();
    a.send(&frame('a', 'b', 0, 60));
    a.sync();
    assert!(b.try_receive().is_none());
    a.enable(0, true);
    assert_eq!(b.receive(), frame('a', 'b', 0, 60));
}

#[test]
fn rings_are_enabled_from_the_start_without_protocol_features_or_by_a_message_before_the_features() {
    let server = Server::start();
    let [mut a, mut b] = [8, 1024].map(|size| FrontEnd::new(USUAL[0], 1, size));
    a.features &= !PROTOCOL_FEATURES;
    a.connect(&server.socket('a'));
    a.describe();
    // This is QEMU's order.
    b.dial(&server.socket('b'));
    b.enable(0, true);
    b.tell(SET_FEATURES, &words(&[b.features]), &[]);
    b.share(&b.file);
    b.describe();
    exchange(&mut a, &mut b, 0..20);
    // Nor does saying it all again disable a ring.
    b.tell(SET_FEATURES, &words(&[b.features]), &[]);
    b.describe();
    exchange(&mut a, &mut b, 0..1100);
}

#[test]
fn the_memory_table_changes_while_frames_pass() {
    for features in USUAL {
        let server = Server::start();
        let [mut a, mut b] = server.pair(features);
        for round in 0..50 {
            (0..40).for_each(|number| a.send(&frame('a', 'b', round * 40 + number, 3000)));
            [&a, &b].iter().for_each(|it| it.share(&it.file));
            (0..40).for_each(|number| assert_eq!(b.receive(), frame('a', 'b', round * 40 + number, 3000)));
        }
        // Once the table names a copy, the old memory is left alone.
        let (copy, mut bytes) = (new_file(b.length()), vec![0; b.length() as usize]);
        b.file.read_exact_at(&mut bytes, 0).unwrap();
        copy.write_all_at(&bytes, 0).unwrap();
        b.share(&copy);
        b.sync();
        let last = frame('a', 'b', 9999, 60);
        a.send(&last);
        a.flush();
        copy.read_exact_at(&mut bytes, 0).unwrap();
        assert!(bytes.windows(last.len()).any(|bytes| bytes == last) && b.try_receive().is_none());
    }
}

#[test]
fn a_new_back_end_goes_on_where_one_that_crashed_left_off_without_a_kick() {
    for features in USUAL {
        let mut server = Server::start();
        let [mut a, mut b] = server.pair(features);
        // A ring is left in each of its two laps.
        for laps in [40, 70] {
            exchange(&mut a, &mut b, 0..laps);
            [&mut a, &mut b].into_iter().for_each(FrontEnd::flush);
            server.crash();
            (0..5).for_each(|number| a.send(&frame('a', 'b', number, 5000)));
            server.restart();
            // The front ends could not ask where the rings stood, so they give the bases of long ago.
            for (front_end, port) in [(&mut b, 'b'), (&mut a, 'a')] {
                front_end.forget_kicks();
                front_end.connect(&server.socket(port));
                front_end.start();
            }
            (0..5).for_each(|number| assert_eq!(b.receive(), frame('a', 'b', number, 5000)));
        }
        exchange(&mut a, &mut b, 0..100);
    }
}

/// TCP over IPv6, in a VLAN.
fn flow(port: u16) -> Vec<u8> {
    let ip = [&[0x81, 0, 0, 7, 0x86, 0xdd, 0x60, 0, 0, 0, 0, 20, 6, 64][..], &[1; 32]].concat();
    [&frame('a', 'b', 0, 60)[..12], &ip, &port.to_be_bytes(), &[0; 18]].concat()
}

#[test]
fn frames_go_only_to_enabled_queues_and_a_disconnection_forgets_which_those_were() {
    let mut server = Server::with("port = { name = 'b', workers = 2 }", "");
    let (mut a, mut b) = (server.attach('a', USUAL[0]), FrontEnd::new(USUAL[0], 4, 64));
    let mut pairs_used = |b: &mut FrontEnd| {
        (0..12).for_each(|port| a.send(&flow(port)));
        let mut pairs: Vec<_> = (0..12).map(|_| b.receive_any().0).collect();
        pairs.sort_unstable();
        pairs.dedup();
        pairs
    };
    b.connect(&server.socket('b'));
    b.start();
    assert_eq!(pairs_used(&mut b), [0, 1, 2, 3]);
    [0, 2].into_iter().for_each(|pair| b.enable(pair, false));
    assert_eq!(pairs_used(&mut b), [1, 3]);
    b.socket().shutdown(std::net::Shutdown::Both).unwrap();
    b.connect(&server.socket('b'));
    b.describe();
    b.enable(2, true);
    assert_eq!(pairs_used(&mut b), [2]);

    b.start();
    for pair in 0..4 {
        b.send_on(pair, Header::default(), &frame('b', 'a', pair as u32, 60));
        assert_eq!(a.receive(), frame('b', 'a', pair as u32, 60));
    }
    let report = server.stop();
    let port = named(&report["net"]["ports"], "b");
    assert_eq!([&port["connections"], &port["queue_pairs"], &port["sent_frames"]], [2, 4, 4]);
}

#[test]
fn every_mix_of_ring_features_carries_more_than_a_ring_holds() {
    let server = Server::start();
    let optional = [Features::RING_PACKED, Features::EVENT_IDX, Features::INDIRECT_DESC, Features::MRG_RXBUF];
    let mix = |bits: usize| {
        (0..4).filter(|bit| bits >> bit & 1 == 1).map(|bit| optional[bit]).collect::<Features>()
    };
    for bits in 0..16 {
        let [mut a, mut b] = [('a', bits), ('b', 15 - bits)]
            .map(|(port, bits)| server.attach(port, Features::VERSION_1 | mix(bits)));
        // The sender waits for interrupts about its transmit ring, and the back end for kicks of the receive ring.
        let length = |number| 60 + number as usize * 29;
        (0..300).for_each(|number| a.send(&frame('a', 'b', number, length(number))));
        (0..300)
            .for_each(|number| assert_eq!(b.receive(), frame('a', 'b', number, length(number)), "{bits}"));
    }
}

#[test]
fn front_ends_that_come_and_go_leave_nothing_behind_and_disturb_nobody() {
    let mut server = Server::start();
    let [mut a, mut b] = server.pair(USUAL[0]);
    let process = format!("/proc/{}", server.child.id());
    let held = || {
        let maps = std::fs::read_to_string(format!("{process}/maps")).unwrap();
        (std::fs::read_dir(format!("{process}/fd")).unwrap().count(), maps.matches("memfd:guest").count())
    };
    let before = held();
    for round in 0..30 {
        let mut c = server.attach('c', USUAL[round % 2]);
        c.send(&frame('c', 'a', 0, 60));
        assert_eq!(a.receive(), frame('c', 'a', 0, 60));
        exchange(&mut a, &mut b, 0..5);
    }
    eventually(|| held() == before);
    let mut second = FrontEnd::new(USUAL[0], 1, 8);
    second.connect(&server.socket('a'));
    server.says("a: turned a second front end away", 1);
    exchange(&mut a, &mut b, 0..5);
    assert_eq!(server.stop()["net"]["dropped"], 0);
}
