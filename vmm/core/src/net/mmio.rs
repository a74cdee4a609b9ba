//! The MMIO transport, by which lagvisor's own guests reach their device: its registers, and its control queue.
//!
//! What a driver writes about a queue is only noted until both the queue and the driver are ready. All of it is
//! checked then.

use alloc::sync::Arc;
use alloc::vec::Vec;

use lagvisor_abi::{DeviceFault, NetPlan, VmId, Window, wire};
use lagvisor_runtime::Mutex;
use lagvisor_sched::TaskId;
use lagvisor_virtio_wire::mmio::{self, register};
use lagvisor_virtio_wire::net::{self, COMMAND_ERROR, COMMAND_OK, SET_PAIRS, config};
use lagvisor_virtio_wire::{Features, QueueLayout, Status};

use super::device::Device;
use super::effects::{Effects, QueueId, include};
use super::memory::GuestMemory;
use super::ring::Ring;
use super::switch::{PortId, Switch};
use super::transmit::Transmitter;

/// One VM's device, with its registers.
pub struct MmioDevice {
    pub device: Arc<Device>,
    pub plan: NetPlan,
    pub window: Window,
    pub memory: GuestMemory,
    offered: Features,
    config: [u8; config::BYTES],
    registers: Mutex<Registers>,
}

/// All that a reset clears.
#[derive(Default)]
struct Registers {
    status: Status,
    features: u64,
    device_features_select: u32,
    driver_features_select: u32,
    queue_select: usize,
    interrupt_status: u32,
    /// Each pair's receive and transmit queue, and one more for control if that is offered.
    queues: Vec<QueueRegisters>,
    control: Option<Ring>,
}

#[derive(Clone, Copy, Default)]
struct QueueRegisters {
    layout: QueueLayout,
    is_ready: bool,
}

impl Registers {
    fn new(plan: &NetPlan) -> Self {
        let layout = QueueLayout { size: plan.queue_size, ..QueueLayout::default() };
        let count = 2 * usize::from(plan.queues) + usize::from(plan.queues > 1);
        Self { queues: alloc::vec![QueueRegisters { layout, is_ready: false }; count], ..Self::default() }
    }

    fn features(&self) -> Features {
        Features::from_bits_retain(self.features)
    }

    fn describe_queue(&mut self, offset: u32, value: u32) {
        let Some(QueueRegisters { layout, is_ready: false }) = self.queues.get_mut(self.queue_select) else {
            return;
        };
        let half = offset / 4 % 2;
        match offset & !4 {
            _ if offset == register::QUEUE_NUM => layout.size = value.try_into().unwrap_or(0),
            register::QUEUE_DESC => set_half(&mut layout.descriptors, half, value),
            register::QUEUE_DRIVER => set_half(&mut layout.driver_area, half, value),
            register::QUEUE_DEVICE => set_half(&mut layout.device_area, half, value),
            _ => {}
        }
    }
}

fn set_half(word: &mut u64, half: u32, value: u32) {
    if half < 2 {
        *word = *word & !(0xffff_ffff << (32 * half)) | u64::from(value) << (32 * half);
    }
}

impl MmioDevice {
    /// The device of `vm`, in reset, with one worker for each queue pair.
    pub fn new(vm: VmId, plan: &NetPlan, window: Window, workers: impl Iterator<Item = TaskId>) -> Self {
        let device = Arc::new(Device::new(PortId(vm.index()), plan.mtu, false, workers));
        let mut config = [0; config::BYTES];
        config[config::MAC..][..6].copy_from_slice(&wire::mac(vm));
        config[config::MAX_PAIRS..][..2].copy_from_slice(&plan.queues.to_le_bytes());
        config[config::MTU..][..2].copy_from_slice(&plan.mtu.to_le_bytes());
        let (offered, registers) = (plan.driver().features, Mutex::new(Registers::new(plan)));
        Self {
            device,
            plan: plan.clone(),
            memory: GuestMemory::of_window(&window),
            window,
            offered,
            config,
            registers,
        }
    }

    /// What the worker of a queue pair moves its frames with.
    pub fn transmitter<'a>(&'a self, switch: &'a Switch, pair: u16) -> Transmitter<'a> {
        Transmitter::new(
            switch,
            self.device.port,
            pair,
            self.plan.batch.into(),
            Some(self.window.backlog(pair)),
        )
    }

    /// Reads a register. One that does not exist reads as 0. A narrow field of the configuration is in the low bits.
    pub fn read(&self, offset: u32) -> u32 {
        let registers = self.registers.lock();
        let queue = registers.queues.get(registers.queue_select);
        match offset {
            register::MAGIC => mmio::MAGIC,
            register::VERSION => mmio::VERSION,
            register::DEVICE_ID => net::DEVICE_ID,
            register::DEVICE_FEATURES if registers.device_features_select < 2 => {
                (self.offered.bits() >> (32 * registers.device_features_select)) as u32
            }
            register::QUEUE_NUM_MAX if queue.is_some() => self.plan.queue_size.into(),
            register::QUEUE_READY => queue.is_some_and(|queue| queue.is_ready).into(),
            register::INTERRUPT_STATUS => registers.interrupt_status,
            register::STATUS if self.device.needs_reset() => {
                (registers.status | Status::NEEDS_RESET).bits().into()
            }
            register::STATUS => registers.status.bits().into(),
            // This is how a device says that it has no shared memory region.
            _ if [register::SHM_LEN, register::SHM_BASE].contains(&(offset & !4)) => u32::MAX,
            register::CONFIG.. => {
                let mut bytes = self.config.into_iter().skip((offset - register::CONFIG) as usize);
                u32::from_le_bytes(core::array::from_fn(|_| bytes.next().unwrap_or(0)))
            }
            _ => 0,
        }
    }

    /// Whether a write is a kick of a queue pair, which [`Device::kick`] takes. It is the one write that is frequent.
    #[inline]
    pub fn is_kick(&self, offset: u32, value: u32) -> bool {
        // Without `MQ`, queue 2 is the control queue.
        offset == register::QUEUE_NOTIFY
            && (value as usize) < 2 * self.device.pairs.len()
            && (value != 2 || self.control_queue(&self.registers.lock()) != Some(2))
    }

    /// Writes a register. One that does not exist ignores it.
    pub fn write(&self, offset: u32, value: u32, effects: &mut Effects) {
        if self.is_kick(offset, value) {
            return self.device.kick(value as usize, |task| effects.wake.push(task));
        }
        let registers = &mut *self.registers.lock();
        let mut outcome = Ok(());
        match offset {
            register::DEVICE_FEATURES_SEL => registers.device_features_select = value,
            register::DRIVER_FEATURES_SEL => registers.driver_features_select = value,
            register::DRIVER_FEATURES if !registers.status.contains(Status::FEATURES_OK) => {
                set_half(&mut registers.features, registers.driver_features_select, value);
            }
            register::QUEUE_SEL => registers.queue_select = value as usize,
            register::QUEUE_READY => outcome = self.set_ready(registers, value == 1, effects),
            register::QUEUE_NOTIFY => outcome = self.run_commands(registers, effects),
            register::INTERRUPT_ACK => registers.interrupt_status &= !value,
            register::STATUS if value == 0 => {
                self.device.reset();
                *registers = Registers::new(&self.plan);
            }
            register::STATUS => {
                outcome = self.set_status(registers, Status::from_bits_truncate(value as u8), effects)
            }
            _ => registers.describe_queue(offset, value),
        }
        if let Err(fault) = outcome {
            self.device.fail(fault, effects);
            self.device.wake_senders(effects);
        }
    }

    /// Notes `cause` in the interrupt status, and calls `raise`. A driver that is not ready, or has since reset the
    /// device, gets no interrupt.
    #[inline]
    pub fn interrupt(&self, cause: u32, raise: impl FnOnce()) {
        let mut registers = self.registers.lock();
        if registers.status.contains(Status::DRIVER_OK) {
            registers.interrupt_status |= cause;
            raise();
        }
    }

    /// Takes a new status. Only a reset clears a bit.
    fn set_status(
        &self,
        registers: &mut Registers,
        status: Status,
        effects: &mut Effects,
    ) -> Result<(), DeviceFault> {
        let mut new = status - registers.status - Status::NEEDS_RESET;
        if !self.offered.contains(registers.features()) || !registers.features().is_valid() {
            new -= Status::FEATURES_OK;
        }
        if !registers.status.contains(Status::FEATURES_OK) {
            new -= Status::DRIVER_OK;
        }
        registers.status |= new;
        if new.contains(Status::DRIVER_OK) {
            (0..registers.queues.len()).try_for_each(|index| self.update_queue(registers, index, effects))?;
        }
        Ok(())
    }

    fn set_ready(
        &self,
        registers: &mut Registers,
        is_ready: bool,
        effects: &mut Effects,
    ) -> Result<(), DeviceFault> {
        let index = registers.queue_select;
        let Some(queue) = registers.queues.get_mut(index) else { return Ok(()) };
        let has_changed = core::mem::replace(&mut queue.is_ready, is_ready) != is_ready;
        if has_changed && registers.status.contains(Status::DRIVER_OK) {
            self.update_queue(registers, index, effects)?;
        }
        Ok(())
    }

    /// Starts a queue from the beginning of its ring, or stops it, as its registers say.
    fn update_queue(
        &self,
        registers: &mut Registers,
        index: usize,
        effects: &mut Effects,
    ) -> Result<(), DeviceFault> {
        let (QueueRegisters { layout, is_ready }, features) = (registers.queues[index], registers.features());
        if is_ready && layout.size > self.plan.queue_size {
            return Err(DeviceFault::Ring);
        }
        let ring = || Ring::new(self.memory.clone(), layout, features);
        if self.control_queue(registers) == Some(index) {
            registers.control = is_ready.then(ring).transpose()?;
        } else if index >= 2 * usize::from(self.pairs(registers)) {
            // The features that the driver took leave this queue out.
        } else if is_ready {
            self.device.start_queue(index, ring()?, features, effects);
        } else {
            self.device.stop_queue(index);
        }
        Ok(())
    }

    /// How many queue pairs there are, with the features that the driver took.
    fn pairs(&self, registers: &Registers) -> u16 {
        if registers.features().contains(Features::MQ) { self.plan.queues } else { 1 }
    }

    fn control_queue(&self, registers: &Registers) -> Option<usize> {
        let index = net::control_queue(self.pairs(registers));
        registers.features().contains(Features::CTRL_VQ).then_some(index.into())
    }

    /// Carries out the commands in the control queue, at most a ringful.
    fn run_commands(&self, registers: &mut Registers, effects: &mut Effects) -> Result<(), DeviceFault> {
        let (has_mq, max_pairs) = (registers.features().contains(Features::MQ), self.plan.queues);
        let Some(ring) = registers.control.as_mut().filter(|_| !self.device.is_dead()) else { return Ok(()) };
        for _ in 0..self.plan.queue_size {
            let Some(buffer) = ring.pop()? else { break };
            if buffer.writable == 0 {
                return Err(DeviceFault::Direction);
            }
            let mut command = [0; 4];
            ring.cursor().read(&mut command[..buffer.readable.min(4)]);
            let pairs = u16::from_le_bytes([command[2], command[3]]);
            let is_valid = has_mq
                && buffer.readable == command.len()
                && command[..2] == SET_PAIRS
                && (1..=max_pairs).contains(&pairs);
            if is_valid {
                self.device.set_receiving(u64::MAX >> (64 - pairs), effects);
            }
            let mut answer = ring.cursor();
            answer.skip(buffer.readable);
            answer.write(&[if is_valid { COMMAND_OK } else { COMMAND_ERROR }]);
            ring.complete(&[(buffer, 1)]);
        }
        ring.enable_kicks();
        if ring.needs_interrupt() {
            include(&mut effects.interrupts, QueueId { port: self.device.port, index: 0 });
        }
        Ok(())
    }
}
