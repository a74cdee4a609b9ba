//! Our TCP against itself and against smoltcp's, over a modelled link that queues, loses and reorders.

use alloc::collections::VecDeque;
use alloc::vec::Vec;
use core::net::Ipv4Addr;

use smoltcp::iface::{self, Interface, SocketHandle, SocketSet};
use smoltcp::phy::{ChecksumCapabilities, Device, Loopback, Medium, RxToken, TxToken};
use smoltcp::socket::tcp;
use smoltcp::time::Instant;
use smoltcp::wire::{HardwareAddress, IpCidr, IpProtocol, Ipv4Packet, Ipv4Repr, TcpControl, TcpPacket};

use super::*;

const MSS: u64 = 1460;
const ADDRESSES: [Ipv4Addr; 2] = [Ipv4Addr::new(10, 0, 0, 1), Ipv4Addr::new(10, 0, 0, 2)];
const STEP: Nanos = Nanos::micros(100);

fn byte(offset: u64) -> u8 {
    (offset % 251) as u8
}

fn random(state: &mut u64) -> u64 {
    *state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
    *state >> 33
}

/// The settings of end 0 or 1. Its sequence numbers wrap after a few segments.
fn config(end: u16) -> Config {
    Config {
        local_port: 1 + end,
        remote_port: 2 - end,
        initial_sequence: TcpSeqNumber(-5000),
        mss: MSS,
        window: 128 << 10,
        reassembly: 128 << 10,
        is_peer_vm: false,
    }
}

/// One end, which sends `byte(0)`, `byte(1)` and so on, checks that it gets the same, and then closes.
trait End {
    fn input(&mut self, packet: &[u8], now: Nanos);
    fn poll(&mut self, now: Nanos) -> Vec<Vec<u8>>;
    fn is_done(&self) -> bool;
}

struct Ours {
    end: u16,
    tcp: Option<Tcp>,
    /// The bytes to send, and to receive.
    totals: [u64; 2],
    received: u64,
    is_reading: bool,
    packets: Vec<Vec<u8>>,
}

impl Ours {
    /// End 0 connects, and end 1 accepts.
    fn new(end: u16, totals: [u64; 2]) -> Self {
        let tcp = (end == 0).then(|| Tcp::connect(config(0), Nanos::ZERO));
        Self { end, tcp, totals, received: 0, is_reading: true, packets: Vec::new() }
    }

    fn state(&self) -> State {
        self.tcp.as_ref().unwrap().state()
    }

    fn flush(&mut self, now: Nanos) {
        let (src_addr, dst_addr) = (ADDRESSES[usize::from(self.end)], ADDRESSES[usize::from(1 - self.end)]);
        let Some(tcp) = &mut self.tcp else { return };
        while let Some(segment) = tcp.next_segment(MSS, false, now) {
            let payload: Vec<_> = segment.payload.map(byte).collect();
            let (segment, checksums) =
                (TcpRepr { payload: &payload, ..segment.header }, ChecksumCapabilities::default());
            let payload_len = segment.buffer_len();
            let mut packet = Ipv4Packet::new_unchecked(alloc::vec![0; 20 + payload_len]);
            Ipv4Repr { src_addr, dst_addr, next_header: IpProtocol::Tcp, payload_len, hop_limit: 64 }
                .emit(&mut packet, &checksums);
            segment.emit(
                &mut TcpPacket::new_unchecked(packet.payload_mut()),
                &src_addr.into(),
                &dst_addr.into(),
                &checksums,
            );
            self.packets.push(packet.into_inner());
        }
        assert!(!tcp.has_output(), "a connection that has nothing to send would be served for ever");
    }
}

impl End for Ours {
    fn input(&mut self, packet: &[u8], now: Nanos) {
        let (segment, address) = (TcpPacket::new_checked(&packet[20..]).unwrap(), ADDRESSES[0].into());
        let segment = TcpRepr::parse(&segment, &address, &address, &ChecksumCapabilities::ignored()).unwrap();
        let Some(tcp) = &mut self.tcp else {
            return self.tcp = Some(Tcp::accept(config(1), &segment, now));
        };
        let check = |bytes: &[u8]| {
            assert!(bytes.iter().copied().eq((self.received..).map(byte).take(bytes.len())));
            self.received += bytes.len() as u64;
        };
        if tcp.input(&segment, now, check) {
            self.flush(now);
        }
    }

    fn poll(&mut self, now: Nanos) -> Vec<Vec<u8>> {
        if let Some(tcp) = &mut self.tcp {
            if tcp.deadline() <= now {
                tcp.on_timer(now);
            }
            tcp.read(if self.is_reading { tcp.readable() } else { 0 });
            match self.totals[0] - tcp.send.written {
                _ if !tcp.may_send() => {}
                0 if self.received == self.totals[1] => tcp.close(now),
                0 => {}
                left => tcp.write(left.min(tcp.writable()), now),
            }
        }
        self.flush(now);
        core::mem::take(&mut self.packets)
    }

    fn is_done(&self) -> bool {
        self.tcp
            .as_ref()
            .is_some_and(|tcp| tcp.state() == State::Established && tcp.is_finished() && !tcp.may_receive())
    }
}

struct Smoltcp {
    interface: Interface,
    device: Loopback,
    sockets: SocketSet<'static>,
    handle: SocketHandle,
    total: u64,
    /// The bytes sent, and received.
    counts: [u64; 2],
    packets: Vec<Vec<u8>>,
}

impl Smoltcp {
    fn new(end: usize, total: u64) -> Self {
        let mut device = Loopback::new(Medium::Ip);
        let mut interface =
            Interface::new(iface::Config::new(HardwareAddress::Ip), &mut device, Instant::ZERO);
        interface.update_ip_addrs(|addresses| addresses.extend([IpCidr::new(ADDRESSES[end].into(), 24)]));
        let buffer = || tcp::SocketBuffer::new(alloc::vec![0; 100_000]);
        let mut socket = tcp::Socket::new(buffer(), buffer());
        match end {
            0 => socket.connect(interface.context(), (ADDRESSES[1], 2), 1).unwrap(),
            _ => socket.listen(2).unwrap(),
        }
        let mut sockets = SocketSet::new(Vec::new());
        Self {
            interface,
            device,
            handle: sockets.add(socket),
            sockets,
            total,
            counts: [0; 2],
            packets: Vec::new(),
        }
    }

    fn collect(&mut self) {
        while let Some((packet, _)) = self.device.receive(Instant::ZERO) {
            self.packets.push(packet.consume(<[u8]>::to_vec));
        }
    }
}

impl End for Smoltcp {
    fn input(&mut self, packet: &[u8], now: Nanos) {
        let now = Instant::from_micros(now.0 as i64 / 1000);
        self.device.transmit(now).unwrap().consume(packet.len(), |bytes| bytes.copy_from_slice(packet));
        self.interface.poll_ingress_single(now, &mut self.device, &mut self.sockets);
        self.collect();
    }

    fn poll(&mut self, now: Nanos) -> Vec<Vec<u8>> {
        let (socket, [sent, received]) = (self.sockets.get_mut::<tcp::Socket>(self.handle), &mut self.counts);
        while socket.can_recv() {
            let bytes = socket.recv(|bytes| (bytes.len(), bytes.to_vec())).unwrap();
            assert!(bytes.iter().copied().eq((*received..).map(byte).take(bytes.len())));
            *received += bytes.len() as u64;
        }
        let write = |room: &mut [u8]| {
            (room.iter_mut().zip(*sent..self.total).map(|(to, at)| *to = byte(at)).count(), ())
        };
        let queued = socket.send_queue();
        if socket.send(write).is_ok() {
            *sent += (socket.send_queue() - queued) as u64;
        }
        if self.counts == [self.total; 2] {
            socket.close();
        }
        let now = Instant::from_micros(now.0 as i64 / 1000);
        while self.interface.poll_egress(now, &mut self.device, &mut self.sockets) != iface::PollResult::None
        {
        }
        self.collect();
        core::mem::take(&mut self.packets)
    }

    fn is_done(&self) -> bool {
        self.counts == [self.total; 2] && !self.sockets.get::<tcp::Socket>(self.handle).is_open()
    }
}

/// Both directions of a link of 100 Mb/s, each with a queue of 48 KB that drops what it cannot hold.
#[derive(Default)]
struct Link {
    now: Nanos,
    /// The packets on their way to each end, and when they arrive.
    queues: [VecDeque<(Nanos, Vec<u8>)>; 2],
    /// How many packets in a thousand are lost, how many come twice, and how many are overtaken.
    faults: u64,
    seed: u64,
    is_cut: bool,
}

impl Link {
    /// Runs until both ends are done, which it returns, or until `limit`.
    fn run(&mut self, mut ends: [&mut dyn End; 2], limit: Nanos) -> bool {
        while self.now < limit && !ends.iter().all(|end| end.is_done()) {
            for (index, end) in ends.iter_mut().enumerate() {
                while let Some((_, packet)) = self.queues[index].pop_front_if(|(at, _)| *at <= self.now) {
                    end.input(&packet, self.now);
                }
                end.poll(self.now).into_iter().for_each(|packet| self.send(1 - index, packet));
            }
            self.now += if self.queues.iter().all(VecDeque::is_empty) { STEP * 10 } else { STEP };
        }
        self.now < limit
    }

    fn send(&mut self, to: usize, packet: Vec<u8>) {
        let (queue, fate) = (&mut self.queues[to], random(&mut self.seed) % 1000);
        if self.is_cut
            || fate < self.faults
            || queue.iter().map(|(_, packet)| packet.len()).sum::<usize>() > 48_000
        {
            return;
        }
        let at = queue.back().map_or(self.now, |(at, _)| *at).max(self.now)
            + Nanos(80 * (packet.len() as u64 + 14));
        if fate < 2 * self.faults {
            queue.push_back((at, packet.clone()));
        }
        queue.insert(queue.len().saturating_sub(usize::from(fate >= 1000 - self.faults)), (at, packet));
    }
}

#[test]
fn a_sender_fills_a_slow_link_with_a_short_queue() {
    const BYTES: u64 = 10_000_000;
    let (mut sender, mut receiver, mut link) =
        (Ours::new(0, [BYTES, 0]), Ours::new(1, [0, BYTES]), Link::default());
    assert!(link.run([&mut sender, &mut receiver], Nanos::secs(10)));
    // The headers leave 96 Mb/s.
    let megabits = BYTES * 8000 / link.now.0;
    assert!(megabits >= 90, "{megabits} Mb/s");
}

#[test]
fn every_byte_arrives_once_and_in_order_whatever_the_link_does() {
    const BYTES: u64 = 200_000;
    for seed in 0..30 {
        let (mut a, mut b) = (Ours::new(0, [BYTES; 2]), Ours::new(1, [BYTES; 2]));
        assert!(
            Link { faults: seed, seed, ..Link::default() }.run([&mut a, &mut b], Nanos::secs(60)),
            "{seed}"
        );
    }
}

#[test]
fn it_talks_to_another_implementation_from_either_end() {
    const BYTES: u64 = 150_000;
    for seed in 0..10 {
        let link = || Link { faults: 2 * seed, seed, ..Link::default() };
        assert!(
            link().run([&mut Ours::new(0, [BYTES; 2]), &mut Smoltcp::new(1, BYTES)], Nanos::secs(120)),
            "{seed}"
        );
        assert!(
            link().run([&mut Smoltcp::new(0, BYTES), &mut Ours::new(1, [BYTES; 2])], Nanos::secs(120)),
            "{seed}"
        );
    }
}

#[test]
fn a_peer_that_goes_away_is_given_up_whatever_it_was_doing() {
    let cases = [
        (Nanos(1), [0, 1], HANDSHAKE_TIMEOUT),
        (Nanos::millis(5), [0, 1], STALL_TIMEOUT),
        (Nanos::millis(5), [1 << 30, 0], STALL_TIMEOUT),
    ];
    for (goes_at, totals, timeout) in cases {
        let (mut client, mut server, mut link) =
            (Ours::new(0, [0, 1 << 30]), Ours::new(1, totals), Link::default());
        link.run([&mut client, &mut server], goes_at);
        link.is_cut = true;
        link.run([&mut client, &mut server], timeout - Nanos::millis(10));
        assert_ne!(server.state(), State::Reset);
        link.run([&mut client, &mut server], timeout + Nanos::millis(20));
        assert_eq!(server.state(), State::Reset);
    }
}

#[test]
fn a_peer_that_is_quiet_or_slow_to_read_is_kept() {
    for sent in [0, 1 << 30] {
        let (mut client, mut server) =
            (Ours { is_reading: false, ..Ours::new(0, [0, 1 << 31]) }, Ours::new(1, [sent, 1]));
        Link::default().run([&mut client, &mut server], STALL_TIMEOUT * 5);
        assert_eq!([client.state(), server.state()], [State::Established; 2]);
    }
}

#[test]
fn two_ends_that_each_wait_for_the_other_to_read_are_reset() {
    let [mut client, mut server] =
        [0, 1].map(|end| Ours { is_reading: false, ..Ours::new(end, [1 << 30; 2]) });
    Link::default().run([&mut client, &mut server], STALL_TIMEOUT + Nanos::secs(1));
    assert_eq!([client.state(), server.state()], [State::Reset; 2]);
}

#[test]
fn a_probe_finds_a_window_whose_opening_was_lost() {
    let (mut client, mut server) =
        (Ours { is_reading: false, ..Ours::new(0, [0, 500_000]) }, Ours::new(1, [500_000, 0]));
    let mut link = Link::default();
    link.run([&mut client, &mut server], Nanos::secs(1));
    (client.is_reading, link.is_cut) = (true, true);
    link.run([&mut client, &mut server], Nanos::millis(1010));
    link.is_cut = false;
    assert!(link.run([&mut client, &mut server], Nanos::secs(5)));
}

#[test]
fn no_segment_makes_it_panic_deliver_past_its_window_or_keep_too_much() {
    let (mut seed, payload, mut resets) = (1, [0; 3000], 0);
    for _ in 0..300 {
        let config = Config { window: 4096, reassembly: 4096, ..config(1) };
        let mut segment =
            Tcp::connect(config, Nanos::ZERO).next_segment(0, false, Nanos::ZERO).unwrap().header;
        let (mut tcp, mut delivered) = (Tcp::accept(config, &segment, Nanos::ZERO), 0);
        for step in 0..200 {
            let now = Nanos::millis(10 * step);
            let mut below = |limit: u64| random(&mut seed) % limit;
            let mut near = |number: TcpSeqNumber| {
                let error =
                    [0, 0, below(12_000) as i32 - 6000, below(1 << 31) as i32 * (below(2) as i32 * 2 - 1)];
                TcpSeqNumber(number.0.wrapping_add(error[below(4) as usize]))
            };
            segment.seq_number = near(tcp.receive.base + tcp.receive.next as usize);
            segment.ack_number = Some(near(tcp.sequence(tcp.send.acknowledged)));
            segment.window_len = below(3000) as u16;
            let controls = [TcpControl::Syn, TcpControl::Fin, TcpControl::Rst];
            segment.control = controls.get(below(150) as usize).copied().unwrap_or(TcpControl::None);
            let segment = TcpRepr { payload: &payload[..(below(2) * below(3000)) as usize], ..segment };
            tcp.input(&segment, now, |bytes| delivered += bytes.len() as u64);
            assert!(
                delivered == tcp.receive.next && tcp.readable() <= 4096 && tcp.receive.early_bytes <= 4096
            );

            tcp.read(below(tcp.readable() + 1));
            if below(300) == 0 {
                tcp.close(now);
            } else if tcp.may_send() {
                tcp.write(below(tcp.writable() + 1), now);
            }
            tcp.on_timer(now);
            while let Some(Segment { payload, .. }) = tcp.next_segment(65_000, true, now) {
                assert!(
                    payload.is_empty()
                        || tcp.acknowledged() <= payload.start && payload.end <= tcp.send.written
                );
            }
            assert!(!tcp.has_output());
        }
        resets += u32::from(tcp.state() == State::Reset);
    }
    assert!((30..270).contains(&resets), "{resets}");
}
