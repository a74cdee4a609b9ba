//! Devices on a switch with our driver in front of each, and no kernel: the test is the worker.

use alloc::vec::Vec;
use core::pin::pin;
use core::task::{Context, Poll, Waker};

use lagvisor_abi::{DeviceFault, Layout, NetEvent, NetPlan, VmId, Window, wire};
use lagvisor_sched::TaskId;
use lagvisor_virtio::mmio::{Mmio, Registers, register};
use lagvisor_virtio::net::{Checksum, Net, Receiver, Sender, receive_queue};
use lagvisor_virtio::{Dma, Rings, Status};

use crate::net::device::Device;
use crate::net::effects::{Effects, Line};
use crate::net::memory::Segment;
use crate::net::mover::Mover;
use crate::net::switch::Switch;

/// A switch with a VM for each plan. VM `n`'s workers are tasks `100 n` and up.
pub fn switch(plans: &[NetPlan]) -> Switch {
    let device = |(index, plan): (usize, &NetPlan)| {
        let window = Window::allocate(Layout::new(1, 1, plan.dma_bytes()));
        let workers = (0..plan.queues.into()).map(|pair: usize| TaskId::from_index(100 * index + pair));
        Some(Device::new(VmId::from_index(index), plan, window, workers))
    };
    Switch::new(plans.iter().enumerate().map(device).collect(), 0)
}

/// A raw frame of `length` bytes, at least 22, whose other bytes follow from `number`.
pub fn frame(from: u16, to: u16, number: u32, length: usize) -> Vec<u8> {
    let [to, from] = [to, from].map(|vm| wire::mac(VmId::from_index(vm.into())));
    let mut frame = [&to[..], &from, &wire::RAW.to_be_bytes(), &[0; 4], &number.to_be_bytes()].concat();
    frame.extend((frame.len()..length).map(|at| (at % 251) as u8 ^ number as u8));
    frame
}

/// A device's registers, which note the rings that the driver describes.
struct Bus<'a>(&'a Device, &'a core::cell::RefCell<Vec<u32>>);

impl Registers for Bus<'_> {
    async fn read(&self, offset: u32) -> u32 {
        self.0.read(offset)
    }

    async fn write(&self, offset: u32, value: u32) {
        if [register::QUEUE_DESC, register::QUEUE_DRIVER, register::QUEUE_DEVICE].contains(&offset) {
            self.1.borrow_mut().push(value);
        }
        self.0.write(offset, value, &mut Effects::default());
    }
}

/// One VM: its driver, and the worker of its first queue pair.
pub struct Vm<'a> {
    pub device: &'a Device,
    pub pairs: Vec<(Receiver, Sender)>,
    /// By queue.
    pub rings: Vec<Rings>,
    pub mover: Mover<'a>,
    pub effects: Effects,
}

impl<'a> Vm<'a> {
    pub fn boot(switch: &'a Switch, index: usize) -> Self {
        let vm = VmId::from_index(index);
        let (device, mover) = (switch.device(vm).unwrap(), Mover::new(switch, Line { vm, pair: 0 }));
        let mut vm =
            Self { device, pairs: Vec::new(), rings: Vec::new(), mover, effects: Effects::default() };
        vm.reset();
        vm
    }

    /// Resets the device and sets it up again.
    #[allow(unsafe_code)]
    pub fn reset(&mut self) {
        self.pairs.clear();
        let (window, addresses) = (self.device.memory.window(), core::cell::RefCell::default());
        let area = window.layout().dma.clone();
        // SAFETY: the window outlives `self`, and the previous driver is gone.
        let dma = unsafe { Dma::new(window.base().add(area.start), area.len(), area.start as u64) };
        let (bus, config) = (Mmio(Bus(self.device, &addresses)), self.device.plan.driver());
        let Poll::Ready(net) =
            pin!(Net::open(&bus, &config, dma)).poll(&mut Context::from_waker(Waker::noop()))
        else {
            unreachable!("these registers never wait")
        };
        let net = net.unwrap();
        assert_eq!(net.mac, wire::mac(self.device.vm));
        self.pairs = net.pairs;
        let rings = |at: &[u32]| Rings {
            size: config.queue_size,
            descriptors: at[0].into(),
            available: at[1].into(),
            used: at[2].into(),
        };
        self.rings = addresses.borrow().chunks(3).map(rings).collect();
    }

    pub fn sender(&mut self) -> &mut Sender {
        &mut self.pairs[0].1
    }

    /// Offers a frame, if a slot is free.
    pub fn send_with(&mut self, frame: &[u8], checksum: Checksum) -> bool {
        self.sender().reclaim(drop).unwrap();
        let fill = |buffer: &mut [u8]| {
            buffer.copy_from_slice(frame);
            checksum
        };
        (self.sender().free() > 0).then(|| self.sender().send(frame.len(), fill)).is_some()
    }

    pub fn send(&mut self, frame: &[u8]) -> bool {
        self.send_with(frame, Checksum::Complete)
    }

    /// Runs the worker until it would sleep.
    pub fn work(&mut self) {
        while self.mover.run(&mut self.effects).is_full || !self.mover.arm(&mut self.effects) {}
    }

    /// Takes a frame from a queue pair, and kicks if the device asks for it.
    pub fn receive_on(&mut self, pair: u16) -> Option<(Checksum, Vec<u8>)> {
        let receiver = &mut self.pairs[usize::from(pair)].0;
        let frame = receiver.receive(|checksum, frame| (checksum, frame.to_vec())).unwrap();
        if receiver.needs_kick() {
            self.device.write(register::QUEUE_NOTIFY, receive_queue(pair).into(), &mut self.effects);
        }
        frame
    }

    pub fn receive(&mut self) -> Option<Vec<u8>> {
        Some(self.receive_on(0)?.1)
    }

    /// Bytes of its memory.
    pub fn peek<const N: usize>(&self, address: u64) -> [u8; N] {
        let mut bytes = [0; N];
        self.device.memory.slice(Segment { address, length: N }).unwrap().copy_to(&mut bytes);
        bytes
    }

    /// Writes its memory, as a hostile guest may.
    pub fn poke(&self, address: u64, bytes: &[u8]) {
        self.device.memory.slice(Segment { address, length: bytes.len() }).unwrap().copy_from(bytes);
    }

    pub fn needs_reset(&self) -> bool {
        Status::from_bits_retain(self.device.read(register::STATUS) as u8).contains(Status::NEEDS_RESET)
    }

    /// The devices that its worker has found broken.
    pub fn faults(&self) -> Vec<(usize, DeviceFault)> {
        let fault = |event: &NetEvent| match *event {
            NetEvent::Broken { vm, fault } => Some((vm.index(), fault)),
            _ => None,
        };
        self.effects.events.iter().filter_map(fault).collect()
    }
}
