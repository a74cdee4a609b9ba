//! Front ends that break the rules. Each has its port closed with the reason, while two others go on.

use std::io::Read;
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;

use lagvisor_virtio_wire::Features;

use super::front_end::*;
use super::{Server, USUAL, exchange};
use crate::support::named;

/// Overwrites guest memory.
fn poke(c: &FrontEnd, address: u64, bytes: &[u8]) {
    c.file.write_all_at(bytes, address - GUEST_BASE).unwrap();
}

/// Offers a transmit buffer, whose descriptor has these `flags`.
fn offer(c: &FrontEnd, address: u64, flags: u16) {
    let layout = c.vrings[1].layout;
    poke(c, layout.descriptors, &[address, 100 | u64::from(flags) << 32].map(u64::to_le_bytes).concat());
    poke(c, layout.driver_area + 2, &[1, 0]);
    c.kick(1);
}

fn set_table(c: &FrontEnd, regions: &[[u64; 4]]) {
    c.tell(SET_MEM_TABLE, &table(regions), &vec![c.file.as_fd(); regions.len()]);
}

type Trick = fn(&FrontEnd);

const TRICKS: &[(&str, Trick)] = &[
    ("not a request of vhost-user version 1", |c| {
        c.write(b"GET / HTTP/1.1\r\n".map(|it| it & !1).as_slice(), &[])
    }),
    ("request 99 is unknown", |c| c.tell(99, &[], &[])),
    ("request 2 has the wrong size", |c| c.tell(SET_FEATURES, &[0; 4], &[])),
    ("request 5 has the wrong size", |c| c.write(&[5, 1, u32::MAX].map(u32::to_ne_bytes).concat(), &[])),
    ("request 5 has the wrong size", |c| c.tell(SET_MEM_TABLE, &state(9, 0), &[])),
    ("request 12 has too few or too many", |c| c.tell(SET_VRING_KICK, &words(&[1]), &[])),
    ("request 3 has too few or too many", |c| c.tell(SET_OWNER, &[], &[c.file.as_fd(); 20])),
    ("request 5 has too few or too many", |c| c.tell(SET_MEM_TABLE, &table(&[[0, 1, 0, 0]]), &[])),
    ("there is no queue 128", |c| c.tell(GET_VRING_BASE, &state(128, 0), &[])),
    ("request 8 has a value that is out", |c| c.tell(SET_VRING_NUM, &state(0, 1 << 16), &[])),
    ("request 18 has a value that is out", |c| c.tell(SET_VRING_ENABLE, &state(0, 2), &[])),
    ("the features 0x4000000 were not offered", |c| {
        c.tell(SET_FEATURES, &words(&[c.features | 1 << 26]), &[])
    }),
    ("a legacy one", |c| c.tell(SET_FEATURES, &words(&[c.features & !Features::VERSION_1.bits()]), &[])),
    ("in the middle of a message", |c| {
        c.write(&message(SET_FEATURES, &[0; 8])[..15], &[]);
        c.socket().shutdown(Shutdown::Write).unwrap();
    }),
    ("does not read its replies", |c| c.write(&message(GET_FEATURES, &[]).repeat(20_000), &[])),
    ("not an eventfd", |c| c.tell(SET_VRING_KICK, &words(&[1]), &[c.file.as_fd()])),
    ("not an eventfd", |c| c.tell(SET_VRING_CALL, &words(&[1]), &[c.file.as_fd()])),
    ("overlaps another", |c| set_table(c, &[[0, 8192, 0, 0], [4096, 4096, 1 << 20, 0]])),
    ("overlaps another", |c| set_table(c, &[[u64::MAX, 4096, 0, 0]])),
    ("overlaps another", |c| set_table(c, &[[0, 1 << 50, 0, 0]])),
    ("not inside a file", |c| set_table(c, &[[0, c.length(), 0, 1]])),
    ("not inside a file", |c| set_table(c, &[[0, 4096, 0, u64::MAX]])),
    ("not inside a file", |c| {
        c.tell(SET_MEM_TABLE, &table(&[[0, 1, 0, 0]]), &[std::io::pipe().unwrap().0.as_fd()])
    }),
    ("leaves the guest's memory", |c| set_table(c, &[[GUEST_BASE, 512, USER_BASE, 0]])),
    ("an impossible size", |c| c.tell(SET_VRING_NUM, &state(0, 48), &[])),
    ("a buffer leaves the guest's memory", |c| offer(c, GUEST_BASE + c.length() - 50, 0)),
    ("loops", |c| offer(c, GUEST_BASE, 1)),
    ("writable where it should be readable", |c| offer(c, GUEST_BASE, 2)),
    ("more buffers than its ring holds", |c| {
        poke(c, c.vrings[1].layout.driver_area + 2, &[0, 9]);
        c.kick(1);
    }),
    ("a memory file has shrunk", |c| {
        c.file.set_len(0).unwrap();
        c.kick(1);
    }),
];

#[test]
fn a_bad_message_ring_or_region_closes_its_port_and_no_other() {
    let mut server = Server::start();
    let [mut a, mut b] = server.pair(USUAL[0]);
    for (index, (reason, trick)) in TRICKS.iter().enumerate() {
        let c = server.attach('c', USUAL[0]);
        trick(&c);
        server.says("c: closed: ", index + 1);
        let said = server.scratch.read("err");
        assert!(said.lines().last().unwrap().contains(reason), "{reason}:\n{said}");
        let hung_up = c.socket().read_to_end(&mut Vec::new());
        assert!(
            hung_up.is_ok()
                || hung_up.is_err_and(|error| error.kind() == std::io::ErrorKind::ConnectionReset)
        );
        exchange(&mut a, &mut b, 0..2);
    }
    let report = server.stop();
    let port = named(&report["net"]["ports"], "c");
    assert_eq!(port["faults"], TRICKS.len());
    assert!(report["warnings"].to_string().contains(port["fault"].as_str().unwrap()));
}

#[test]
fn memory_that_shrinks_under_another_ports_worker_closes_only_its_own_port() {
    let server = Server::start();
    let [mut a, mut b] = server.pair(USUAL[0]);
    let c = server.attach('c', USUAL[0]);
    // Its receive ring is left, but not the buffers.
    c.file.set_len(4096).unwrap();
    (0..10).for_each(|number| a.send(&frame('a', 'c', number, 2000)));
    server.says("c: closed: a memory file has shrunk", 1);
    (0..10).for_each(|number| assert_eq!(b.receive(), frame('a', 'c', number, 2000)));
    exchange(&mut a, &mut b, 0..2);
}

#[test]
fn half_a_message_and_a_full_call_descriptor_hold_up_nobody() {
    let server = Server::start();
    let [mut a, mut b] = server.pair(USUAL[0]);
    let c = server.attach('c', USUAL[0]);
    let full = rustix::event::eventfd(0, rustix::event::EventfdFlags::CLOEXEC).unwrap();
    rustix::io::write(&full, &(u64::MAX - 1).to_ne_bytes()).unwrap();
    c.tell(SET_VRING_CALL, &words(&[0]), &[full.as_fd()]);
    for byte in message(GET_VRING_BASE, &state(1, 0)) {
        exchange(&mut a, &mut b, 0..1);
        c.write(&[byte], &[]);
    }
    assert_eq!(c.reply(GET_VRING_BASE)[..], state(1, 0));
}

#[test]
fn a_request_that_asks_for_it_is_acknowledged_with_how_it_went() {
    let server = Server::start();
    let c = server.attach('c', USUAL[0]);
    c.tell(SET_PROTOCOL_FEATURES, &words(&[1 << 3]), &[]);
    for (size, status) in [(64, 0), (63, 1)] {
        c.write(
            &[[SET_VRING_NUM, 1 | 1 << 3, 8].map(u32::to_ne_bytes).concat(), state(0, size)].concat(),
            &[],
        );
        assert_eq!(u64::from_ne_bytes(c.reply(SET_VRING_NUM)), status);
    }
}
