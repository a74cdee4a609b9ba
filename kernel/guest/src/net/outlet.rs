//! The way out of a queue pair, shared so that a peer that stops receiving holds up only its own frames.
//!
//! The switch keeps a frame's slot until its receiver has room. So a peer gets another slot only while
//! it holds fewer than are free (Choudhury and Hahne's dynamic threshold): one peer can fill half the
//! ring, two a third each, and some is always left for the next.

use alloc::collections::VecDeque;
use alloc::vec::Vec;

use lagvisor_abi::VmId;
use lagvisor_abi::wire::{self, Mac};
use lagvisor_sched::Nanos;
use lagvisor_virtio::net::{Checksum, ETHERNET_HEADER, Sender};

use super::doorbell::{Doorbell, PATIENCE};
use super::ethernet::{self, Host};

/// A peer's line is served only while this many times its slots are free, so that there is room for a burst.
const BURST: usize = 2;

/// A connection of one queue pair.
pub type ConnectionId = usize;

/// A VM, or all of the outside: an index into an outlet's table.
#[derive(Clone, Copy)]
pub struct Peer(usize);

struct Share {
    vm: Option<VmId>,
    slots: usize,
    /// Until when its room is left to a thread that has been woken, unless that comes sooner.
    promised: Nanos,
    /// Connections that have more to send, in the order of their turns.
    waiting: VecDeque<ConnectionId>,
}

/// Work done, which a modelled clock must be told of.
#[derive(Clone, Copy, Default)]
pub struct Work {
    pub frames: usize,
    /// Bytes copied, made or compared.
    pub bytes: usize,
}

pub struct Outlet {
    pub sender: Sender,
    pub me: Host,
    pub mtu: usize,
    offload: bool,
    shares: Vec<Share>,
    /// The peer that each slot's frame is for.
    holders: Vec<Peer>,
    pub work: Work,
    pub doorbell: Doorbell,
}

impl Outlet {
    pub fn new(sender: Sender, me: Host, mtu: u16, offload: bool) -> Self {
        let holders = alloc::vec![Peer(0); sender.slots()];
        let (shares, work, doorbell) = Default::default();
        Self { sender, me, mtu: mtu.into(), offload, shares, holders, work, doorbell }
    }

    /// The peer with this address.
    pub fn peer(&mut self, mac: Mac) -> Peer {
        /// The outside can invent addresses that look like a VM's. Past this many, they share an entry.
        const MOST: usize = 1024;
        let vm = wire::owner(mac);
        Peer(self.shares.iter().position(|share| share.vm == vm).unwrap_or_else(|| {
            if self.shares.len() < MOST {
                self.shares.push(Share { vm, slots: 0, promised: Nanos::ZERO, waiting: VecDeque::new() });
            }
            self.shares.len() - 1
        }))
    }

    /// Frees the slots that the device has finished with.
    pub fn reclaim(&mut self) {
        let freed = self.sender.reclaim(|slot| self.shares[self.holders[slot].0].slots -= 1);
        freed.unwrap_or_else(|error| panic!("{error}"));
    }

    /// Whether `peer` may have another slot.
    pub fn has_room(&self, peer: Peer) -> bool {
        self.shares[peer.0].slots < self.sender.free()
    }

    /// Whether it may have one for a reply that cannot wait, for which a little is kept back.
    pub fn has_room_to_reply(&self, peer: Peer) -> bool {
        self.shares[peer.0].slots < 2 * self.sender.free()
    }

    /// Sends a frame whose payload `fill` writes. There must be room.
    pub fn send(&mut self, peer: Peer, to: Mac, kind: u16, length: usize, fill: impl FnOnce(&mut [u8])) {
        let slot = self.sender.send(ETHERNET_HEADER + length, |frame| {
            let (header, payload) = frame.split_at_mut(ETHERNET_HEADER);
            header[..6].copy_from_slice(&to);
            header[6..12].copy_from_slice(&self.me.mac);
            header[12..].copy_from_slice(&kind.to_be_bytes());
            fill(payload);
            if kind == wire::IPV4 { ethernet::seal(payload, self.offload) } else { Checksum::Complete }
        });
        self.holders[slot] = peer;
        self.shares[peer.0].slots += 1;
        self.doorbell.frames += 1;
        self.work.frames += 1;
        self.work.bytes += length;
    }

    /// Whether to kick the device now.
    pub fn needs_kick(&mut self, now: Nanos) -> bool {
        self.doorbell.is_due(self.sender.slots() / 4, now) && self.sender.needs_kick()
    }

    /// Whether connections are waiting for their turn at `peer`.
    pub fn has_line(&self, peer: Peer) -> bool {
        !self.shares[peer.0].waiting.is_empty()
    }

    /// If any are, asks for an interrupt no sooner than one could have its turn. False if that may be now.
    pub fn arm(&mut self) -> bool {
        let free = self.sender.free();
        let wanted = self.shares.iter().filter(|share| !share.waiting.is_empty());
        // A slot that comes back is one more that is free, and at best one fewer that the peer holds.
        let slots = wanted.map(|share| (BURST * share.slots).saturating_sub(free) / (BURST + 1) + 1).min();
        slots.is_none_or(|slots| self.sender.arm_for(slots))
    }

    /// Puts a connection at the end of the line for `peer`, or at its head if it still `has_turn`.
    pub fn line_up(&mut self, peer: Peer, id: ConnectionId, has_turn: bool) {
        let line = &mut self.shares[peer.0].waiting;
        line.insert(if has_turn { 0 } else { line.len() }, id);
    }

    /// Serves nobody else in the line for `peer` for a while, or until `redeem`.
    pub fn promise(&mut self, peer: Peer, now: Nanos) {
        self.shares[peer.0].promised = now + PATIENCE;
    }

    /// The thread that was promised the room for `peer` has come.
    pub fn redeem(&mut self, peer: Peer) {
        self.shares[peer.0].promised = Nanos::ZERO;
    }

    /// The next connection that has room for a burst. The peer that holds the fewest slots goes first.
    pub fn next_in_line(&mut self, now: Nanos) -> Option<ConnectionId> {
        let free = self.sender.free();
        let is_ready = |share: &&mut Share| {
            BURST * share.slots < free && share.promised <= now && !share.waiting.is_empty()
        };
        let ready = self.shares.iter_mut().filter(is_ready);
        ready.min_by_key(|share| share.slots)?.waiting.pop_front()
    }
}
