//! A device's registers, laid out as virtio-mmio, and its control queue.
//!
//! What a driver writes about its rings is only noted until it says that it is ready; all of it is
//! checked then. Each queue pair has an interrupt of its own, so there is no interrupt status to read.

use alloc::vec::Vec;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};

use lagvisor_abi::{DeviceFault, NetPlan, wire};
use lagvisor_sched::TaskId;
use lagvisor_virtio::mmio::{self, register};
use lagvisor_virtio::net::{self, COMMAND_OK, SET_PAIRS};
use lagvisor_virtio::{Features, Rings, Status};

use super::device::Device;
use super::effects::{Effects, Line, include};
use super::ring::{self, Ring};

/// What the driver has written.
pub struct Registers {
    status: Status,
    features: u64,
    offered_half: u32,
    accepted_half: u32,
    selected: usize,
    /// Each pair's receive and transmit queue; then the control queue, if there are several pairs.
    queues: Vec<Queue>,
    control: Option<Ring>,
}

#[derive(Clone, Copy)]
struct Queue {
    rings: Rings,
    ready: bool,
}

impl Registers {
    pub fn new(plan: &NetPlan) -> Self {
        let rings = Rings { size: plan.queue_size, descriptors: 0, available: 0, used: 0 };
        let count = 2 * usize::from(plan.queues) + usize::from(plan.queues > 1);
        Self {
            status: Status::empty(),
            features: 0,
            offered_half: 0,
            accepted_half: 0,
            selected: 0,
            queues: alloc::vec![Queue { rings, ready: false }; count],
            control: None,
        }
    }

    fn describe_queue(&mut self, offset: u32, value: u32) {
        let Some(Queue { rings, ready }) = self.queues.get_mut(self.selected) else { return };
        let half = offset / 4 % 2;
        match (offset, offset & !4) {
            (register::QUEUE_NUM, _) => rings.size = value.try_into().unwrap_or(0),
            (register::QUEUE_READY, _) => *ready = value == 1,
            (_, register::QUEUE_DESC) => set_half(&mut rings.descriptors, half, value),
            (_, register::QUEUE_DRIVER) => set_half(&mut rings.available, half, value),
            (_, register::QUEUE_DEVICE) => set_half(&mut rings.used, half, value),
            _ => {}
        }
    }
}

fn set_half(word: &mut u64, half: u32, value: u32) {
    if half < 2 {
        *word = *word & !(0xffff_ffff << (32 * half)) | u64::from(value) << (32 * half);
    }
}

impl Device {
    /// Reads a register. One that does not exist reads as 0.
    pub fn read(&self, offset: u32) -> u32 {
        let registers = self.registers.lock();
        let queue = registers.queues.get(registers.selected);
        match offset {
            register::MAGIC => mmio::MAGIC,
            register::VERSION => mmio::VERSION,
            register::DEVICE_ID => net::DEVICE_ID,
            register::DEVICE_FEATURES if registers.offered_half < 2 => {
                (self.plan.driver().features.bits() >> (32 * registers.offered_half)) as u32
            }
            register::QUEUE_NUM_MAX => queue.map_or(0, |_| self.plan.queue_size.into()),
            register::QUEUE_READY => queue.is_some_and(|queue| queue.ready).into(),
            register::STATUS if self.broken.load(SeqCst) => {
                (registers.status | Status::NEEDS_RESET).bits().into()
            }
            register::STATUS => registers.status.bits().into(),
            register::CONFIG.. => {
                let (queues, mtu) = (self.plan.queues.to_le_bytes(), self.plan.mtu.to_le_bytes());
                let space = wire::mac(self.vm).into_iter().chain([0; 2]).chain(queues).chain(mtu);
                let mut bytes = space.skip((offset - register::CONFIG) as usize);
                u32::from_le_bytes(core::array::from_fn(|_| bytes.next().unwrap_or(0)))
            }
            _ => 0,
        }
    }

    /// If writing a register is a kick of a transmit queue, counts it and returns the worker to wake. This
    /// is the one write that is frequent, and it takes no lock.
    pub fn kick(&self, offset: u32, value: u32) -> Option<TaskId> {
        let is_transmit = offset == register::QUEUE_NOTIFY && value % 2 == 1;
        let pair = self.pairs.get(value as usize / 2).filter(|_| is_transmit)?;
        pair.kicks.fetch_add(1, Relaxed);
        Some(pair.worker)
    }

    /// Does any other write. A register that does not exist ignores it.
    pub fn write(&self, offset: u32, value: u32, effects: &mut Effects) {
        if offset == register::QUEUE_NOTIFY
            && let Some(pair) = self.pairs.get(value as usize / 2)
        {
            pair.kicks.fetch_add(1, Relaxed);
            return effects.wake.append(&mut pair.receive.lock().waiters);
        }
        let registers = &mut *self.registers.lock();
        let mut outcome = Ok(());
        match offset {
            register::DEVICE_FEATURES_SEL => registers.offered_half = value,
            register::DRIVER_FEATURES_SEL => registers.accepted_half = value,
            register::DRIVER_FEATURES if !registers.status.contains(Status::FEATURES_OK) => {
                set_half(&mut registers.features, registers.accepted_half, value);
            }
            register::QUEUE_SEL => registers.selected = value as usize,
            register::QUEUE_NOTIFY if !self.is_dead() => outcome = self.obey(registers, effects),
            register::STATUS if value == 0 => self.reset(registers),
            register::STATUS => {
                outcome = self.advance(registers, Status::from_bits_truncate(value as u8), effects)
            }
            _ => registers.describe_queue(offset, value),
        }
        if let Err(fault) = outcome {
            self.fail(fault, effects);
        }
    }

    fn reset(&self, registers: &mut Registers) {
        for pair in &self.pairs {
            let mut transmit = pair.transmit.lock();
            transmit.ring = None;
            transmit.epoch += 1;
            pair.receive.lock().ring = None;
        }
        *registers = Registers::new(&self.plan);
        self.active.store(1, Relaxed);
        self.broken.store(false, SeqCst);
    }

    /// Takes a new status. Only a reset clears a bit.
    fn advance(
        &self,
        registers: &mut Registers,
        status: Status,
        effects: &mut Effects,
    ) -> Result<(), DeviceFault> {
        let features = Features::from_bits_retain(registers.features);
        let mut new = status - registers.status - Status::NEEDS_RESET;
        if !self.plan.driver().features.contains(features) || !features.contains(Features::VERSION_1) {
            new -= Status::FEATURES_OK;
        }
        if !registers.status.contains(Status::FEATURES_OK) {
            new -= Status::DRIVER_OK;
        }
        registers.status |= new;
        if !new.contains(Status::DRIVER_OK) {
            return Ok(());
        }
        let mut rings = registers.queues.iter().map(|queue| {
            queue.ready.then(|| Ring::new(&self.memory, queue.rings, self.plan.queue_size, features))
        });
        let mut next = || rings.next().flatten().transpose();
        for pair in &self.pairs {
            let (receive_ring, transmit_ring) = (next()?, next()?);
            pair.transmit.lock().ring = transmit_ring;
            let mut receive = pair.receive.lock();
            (receive.ring, receive.features) = (receive_ring, features);
        }
        registers.control = next()?;
        self.release_senders(effects);
        Ok(())
    }

    /// Carries out the commands in the control queue, at most a ringful.
    fn obey(&self, registers: &mut Registers, effects: &mut Effects) -> Result<(), DeviceFault> {
        let (Some(control), memory) = (&mut registers.control, &self.memory) else { return Ok(()) };
        for _ in 0..self.plan.queue_size {
            let Some(chain) = control.pop(memory)? else { break };
            let (head, mut list, mut command) = (chain.head_index(), Vec::new(), [0; 4]);
            // No feature on offer has a command of another length.
            ring::segments(chain, memory, &mut list, command.len())?;
            ring::read(memory, &mut list, &mut command)?;
            let pairs = u16::from_le_bytes([command[2], command[3]]);
            let valid = command[..2] == SET_PAIRS && (1..=self.plan.queues).contains(&pairs);
            if valid {
                self.active.store(pairs, Relaxed);
            }
            let answer = list.iter().find(|segment| segment.length > 0).ok_or(DeviceFault::Direction)?;
            memory.slice(*answer)?.copy_from(&[if valid { COMMAND_OK } else { COMMAND_OK + 1 }]);
            control.complete(memory, &[(head, 1)])?;
        }
        control.arm(memory)?;
        if control.wants_interrupt(memory) {
            include(&mut effects.interrupts, Line { vm: self.vm, pair: 0 });
        }
        Ok(())
    }
}
