//! One VM's virtio-net device: its rings, its state, and putting a frame into it.
//!
//! Locks are taken in this order: registers, a transmit ring, a receive ring. The last two may belong to
//! different devices. A ring is used only under its lock, so once a reset returns, the device has let go
//! of the guest's buffers.

use alloc::vec::Vec;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicU16, AtomicU32};

use lagvisor_abi::{DeviceFault, NetEvent, NetPlan, VmId, Window};
use lagvisor_runtime::Mutex;
use lagvisor_sched::TaskId;
use lagvisor_virtio::Features;
use lagvisor_virtio::net::{ETHERNET_HEADER, Header};

use super::effects::{Effects, Line, include};
use super::frame::Frame;
use super::memory::{Memory, Segment};
use super::registers::Registers;
use super::ring::{self, Ring};

pub struct Device {
    pub vm: VmId,
    pub plan: NetPlan,
    pub memory: Memory,
    pub registers: Mutex<Registers>,
    pub pairs: Vec<Pair>,
    /// How many of them the driver uses.
    pub active: AtomicU16,
    /// Whether it needs a reset.
    pub broken: AtomicBool,
    /// Whether its VM is gone.
    stopped: AtomicBool,
}

pub struct Pair {
    pub worker: TaskId,
    pub receive: Mutex<Receive>,
    pub transmit: Mutex<Transmit>,
    /// Notifications that the worker has yet to report.
    pub kicks: AtomicU32,
    /// Whether a helper has yet to raise its interrupt.
    pub deferred: AtomicBool,
}

#[derive(Default)]
pub struct Transmit {
    pub ring: Option<Ring>,
    /// The number of resets, by which a worker knows that the buffers it holds are void.
    pub epoch: u64,
}

#[derive(Default)]
pub struct Receive {
    pub ring: Option<Ring>,
    pub features: Features,
    /// Senders that found no room, and are woken when there may be some.
    pub waiters: Vec<TaskId>,
    /// The segments, and the heads and used lengths, of the buffers for the frame at hand.
    room: Vec<Segment>,
    buffers: Vec<(u16, u32)>,
}

/// What became of a frame at a port.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Delivery {
    /// It has gone out.
    Done,
    /// There is no room now.
    Full,
    /// There never will be.
    Refused,
}

impl Device {
    /// A device in reset, with one worker for each queue pair.
    pub fn new(vm: VmId, plan: &NetPlan, window: Window, workers: impl Iterator<Item = TaskId>) -> Self {
        let pair = |worker| Pair {
            worker,
            receive: Mutex::default(),
            transmit: Mutex::default(),
            kicks: AtomicU32::new(0),
            deferred: AtomicBool::new(false),
        };
        Self {
            vm,
            plan: plan.clone(),
            memory: Memory::new(window),
            registers: Mutex::new(Registers::new(plan)),
            pairs: workers.map(pair).collect(),
            active: AtomicU16::new(1),
            broken: AtomicBool::new(false),
            stopped: AtomicBool::new(false),
        }
    }

    /// Whether it neither sends nor receives.
    pub fn is_dead(&self) -> bool {
        self.broken.load(SeqCst) || self.stopped.load(SeqCst)
    }

    /// Marks it as needing a reset, and says why. The caller holds no receive ring.
    pub fn fail(&self, fault: DeviceFault, effects: &mut Effects) {
        if !self.broken.swap(true, SeqCst) {
            effects.events.push(NetEvent::Broken { vm: self.vm, fault });
            include(&mut effects.interrupts, Line { vm: self.vm, pair: 0 });
            self.release_senders(effects);
        }
    }

    /// Takes it off the switch for good.
    pub fn stop(&self, effects: &mut Effects) {
        self.stopped.store(true, SeqCst);
        self.release_senders(effects);
    }

    /// Has every sender that waits for room try again.
    pub fn release_senders(&self, effects: &mut Effects) {
        self.pairs.iter().for_each(|pair| effects.wake.append(&mut pair.receive.lock().waiters));
    }

    /// The queue pair that receives `frame`.
    pub fn steer(&self, frame: &Frame<'_>) -> u16 {
        frame.flow().map_or(0, |flow| flow.pair(self.active.load(Relaxed)))
    }

    /// Copies `frame` into a pair's receive buffers. If they are too few, `waiter` is woken at the next.
    pub fn deliver(
        &self,
        pair: u16,
        frame: &mut Frame<'_>,
        waiter: Option<TaskId>,
        effects: &mut Effects,
    ) -> Delivery {
        let mut receive = self.pairs[usize::from(pair)].receive.lock();
        if self.is_dead() || frame.length() > ETHERNET_HEADER + usize::from(self.plan.mtu) {
            return Delivery::Refused;
        }
        match receive.fill(&self.memory, frame) {
            Ok(delivery) => {
                if let (Delivery::Full, Some(waiter)) = (delivery, waiter) {
                    include(&mut receive.waiters, waiter);
                }
                if receive.ring.as_mut().is_some_and(|ring| ring.wants_interrupt(&self.memory)) {
                    include(&mut effects.interrupts, Line { vm: self.vm, pair });
                }
                delivery
            }
            Err(fault) => {
                drop(receive);
                self.fail(fault, effects);
                Delivery::Refused
            }
        }
    }
}

impl Receive {
    fn fill(&mut self, memory: &Memory, frame: &mut Frame<'_>) -> Result<Delivery, DeviceFault> {
        // A driver that has not yet started is waited for, like one that is slow.
        let Some(ring) = &mut self.ring else { return Ok(Delivery::Full) };
        self.room.clear();
        self.buffers.clear();
        let mut missing = Header::BYTES + frame.length();
        let mut armed = false;
        while missing > 0 {
            let can_merge = self.features.contains(Features::MRG_RXBUF) && !ring.is_exhausted();
            if !self.buffers.is_empty() && !can_merge {
                ring.put_back();
                return Ok(Delivery::Refused);
            }
            let Some(chain) = ring.pop(memory)? else {
                // Only a driver that moves its index backwards can fail to have the buffer that `arm` saw.
                if core::mem::replace(&mut armed, true) {
                    return Err(DeviceFault::Index);
                }
                if ring.arm(memory)? {
                    ring.put_back();
                    return Ok(Delivery::Full);
                }
                continue;
            };
            armed = false;
            let head = chain.head_index();
            let used = ring::segments(chain, memory, &mut self.room, 0)?.min(missing);
            self.buffers.push((head, used as u32));
            missing -= used;
        }
        if !self.features.contains(Features::GUEST_CSUM) {
            frame.complete_checksum();
        }
        frame.store(self.buffers.len() as u16, memory, &mut self.room)?;
        ring.complete(memory, &self.buffers)?;
        if self.waiters.is_empty() {
            ring.disarm(memory)?;
        }
        Ok(Delivery::Done)
    }
}
