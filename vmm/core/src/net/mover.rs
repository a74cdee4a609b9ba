//! Moves frames from one transmit ring through the switch, a batch at a time.
//!
//! A frame whose receiver is full stays in the sender's buffer, which is not given back: that is the
//! back-pressure. It waits in a lane with the later frames for the same queue, so their order is kept,
//! while frames for other queues pass.

use alloc::collections::VecDeque;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::Relaxed;

use lagvisor_abi::DeviceFault;

use super::device::{Device, Pair};
use super::effects::{Effects, Line, include};
use super::frame::Frame;
use super::ring::{Chain, Ring};
use super::switch::{Exit, Port, Switch};

/// A batch also ends after this many bytes, which take some 50 µs.
const BATCH_BYTES: usize = 192 << 10;

/// What a batch came to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Work {
    /// Buffers that were taken from the ring or given back.
    pub frames: usize,
    /// Bytes copied.
    pub bytes: usize,
    /// Whether it ended at its limit, rather than for want of frames or room.
    pub is_full: bool,
}

struct Lane<'a> {
    exit: Exit,
    chains: VecDeque<Chain<'a>>,
}

pub struct Mover<'a> {
    switch: &'a Switch,
    device: &'a Device,
    pair: &'a Pair,
    line: Line,
    frame: Frame<'a>,
    lanes: Vec<Lane<'a>>,
    /// The reset that the lanes' buffers were offered after.
    epoch: u64,
}

impl<'a> Mover<'a> {
    pub fn new(switch: &'a Switch, line: Line) -> Self {
        let device = switch.device(line.vm).expect("a worker's VM has a device");
        let (pair, frame) = (&device.pairs[usize::from(line.pair)], Frame::new(device.plan.mtu));
        Self { switch, device, pair, line, frame, lanes: Vec::new(), epoch: 0 }
    }

    /// Moves a batch, with kicks turned off.
    pub fn run(&mut self, effects: &mut Effects) -> Work {
        if self.pair.kicks.load(Relaxed) > 0 {
            effects.moved.kicks = effects.moved.kicks.saturating_add(self.pair.kicks.swap(0, Relaxed));
        }
        self.with_ring(effects, Self::batch).unwrap_or_default()
    }

    /// Turns kicks on. False if there are new frames already, and no kick may come for them.
    pub fn arm(&mut self, effects: &mut Effects) -> bool {
        self.with_ring(effects, |mover, ring, _| ring.arm(&mover.device.memory)).unwrap_or(true)
    }

    fn with_ring<T>(
        &mut self,
        effects: &mut Effects,
        work: impl FnOnce(&mut Self, &mut Ring, &mut Effects) -> Result<T, DeviceFault>,
    ) -> Option<T> {
        let mut transmit = self.pair.transmit.lock();
        if core::mem::replace(&mut self.epoch, transmit.epoch) != transmit.epoch {
            self.lanes.clear();
        }
        let ring = transmit.ring.as_mut().filter(|_| !self.device.is_dead())?;
        work(self, ring, effects).map_err(|fault| self.device.fail(fault, effects)).ok()
    }

    fn batch(&mut self, ring: &mut Ring, effects: &mut Effects) -> Result<Work, DeviceFault> {
        let (memory, limit) = (&self.device.memory, usize::from(self.device.plan.batch));
        let before = effects.moved.bytes;
        let bytes = |effects: &Effects| (effects.moved.bytes - before) as usize;
        let mut frames = 0;
        ring.disarm(memory)?;
        for lane in 0..self.lanes.len() {
            while frames < limit
                && bytes(effects) < BATCH_BYTES
                && let Some(chain) = self.lanes[lane].chains.front().cloned()
                && self.send(&chain, false, effects)?.is_none()
            {
                self.lanes[lane].chains.pop_front();
                ring.complete(memory, &[(chain.head_index(), 0)])?;
                frames += 1;
            }
        }
        // The lanes take turns at being first.
        if self.lanes.len() > 1 {
            self.lanes.rotate_left(1);
        }
        while frames < limit
            && bytes(effects) < BATCH_BYTES
            && let Some(chain) = ring.pop(memory)?
        {
            match self.send(&chain, true, effects)? {
                None => ring.complete(memory, &[(chain.head_index(), 0)])?,
                Some(exit) => {
                    self.hold(exit, chain);
                    effects.moved.held += 1;
                }
            }
            frames += 1;
        }
        if ring.wants_interrupt(memory) {
            include(&mut effects.interrupts, self.line);
        }
        Ok(Work { frames, bytes: bytes(effects), is_full: frames == limit || bytes(effects) >= BATCH_BYTES })
    }

    /// Sends the frame in `chain`, or says what it must wait for. A new one waits behind older ones.
    fn send(
        &mut self,
        chain: &Chain<'a>,
        is_new: bool,
        effects: &mut Effects,
    ) -> Result<Option<Exit>, DeviceFault> {
        let (port, frame) = (Port::Vm(self.line.vm), &mut self.frame);
        if !frame.load(chain.clone(), &self.device.memory)? {
            effects.moved.dropped += 1;
            return Ok(None);
        }
        if !self.switch.learn(port, frame.source()) {
            effects.moved.dropped += 1;
            return Err(DeviceFault::Forged);
        }
        let Some(exit) = self.switch.route(frame) else {
            self.switch.flood(port, frame, effects);
            return Ok(None);
        };
        let is_behind = is_new && self.lanes.iter().any(|lane| lane.exit == exit && !lane.chains.is_empty());
        Ok((is_behind || !self.switch.forward(exit, frame, self.pair.worker, effects)).then_some(exit))
    }

    fn hold(&mut self, exit: Exit, chain: Chain<'a>) {
        match self.lanes.iter_mut().find(|lane| lane.exit == exit) {
            Some(lane) => lane.chains.push_back(chain),
            None => self.lanes.push(Lane { exit, chains: [chain].into() }),
        }
    }
}
