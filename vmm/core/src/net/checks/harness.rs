//! Devices on a switch with our driver in front of each, and no kernel: the test is the worker.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::cell::RefCell;
use core::pin::pin;
use core::task::{Context, Poll, Waker};

use lagvisor_abi::{DeviceFault, Layout, NetPlan, PortPlan, RingFormat, VmId, Window, wire};
use lagvisor_sched::{Nanos, TaskId};
use lagvisor_virtio::mmio::{Mmio, Registers};
use lagvisor_virtio::net::{Config, Net, Receiver, Sender};
use lagvisor_virtio::{Dma, Error, Width};
use lagvisor_virtio_wire::mmio::register;
use lagvisor_virtio_wire::net::{Checksum, Header, Segmentation, receive_queue};
use lagvisor_virtio_wire::{QueueLayout, Status};
use smoltcp::wire::{IpProtocol, checksum};

use crate::net::effects::Effects;
use crate::net::memory::ScatterList;
use crate::net::mmio::MmioDevice;
use crate::net::switch::{PortId, Switch};
use crate::net::transmit::Transmitter;
use crate::net::uplink::Uplink;
use crate::net::vhost_user::VhostPort;

/// A switch with a VM for each plan. VM `n`'s workers are tasks `100 n` and up.
pub struct Harness {
    pub switch: Switch,
    pub devices: Vec<Option<MmioDevice>>,
    #[cfg_attr(not(test), expect(dead_code))]
    pub uplink: Arc<Uplink>,
    pub ports: Vec<VhostPort>,
}

impl Harness {
    pub fn new(plans: &[NetPlan]) -> Self {
        Self::with_ports(plans, 0)
    }

    /// Likewise, with some vhost-user ports too.
    pub fn with_ports(plans: &[NetPlan], ports: u16) -> Self {
        let plan = PortPlan { name: "".into(), socket: "".into(), served_by: 0, batch: 1, poll: Nanos::ZERO };
        let port = |number: u16| {
            let id = PortId(plans.len() + 1 + usize::from(number));
            VhostPort::new(id, number, &plan, TaskId(98), &[TaskId(99)])
        };
        let ports: Vec<_> = (0..ports).map(port).collect();
        let device = |(index, plan): (usize, &NetPlan)| {
            let window = Window::allocate(Layout::new(1, 1, Some(plan)));
            let workers = (0..plan.queues.into()).map(|pair: usize| TaskId::from_index(100 * index + pair));
            Some(MmioDevice::new(VmId::from_index(index), plan, window, workers))
        };
        let (devices, uplink): (Vec<_>, _) = (plans.iter().enumerate().map(device).collect(), Arc::default());
        Self { switch: crate::net::connect(&devices, &uplink, &ports, 0), devices, uplink, ports }
    }

    /// VM `index`, whose driver has not started.
    pub fn vm(&self, index: usize) -> Vm<'_> {
        let mmio = self.devices[index].as_ref().unwrap();
        let (pairs, rings, accesses, effects) = Default::default();
        Vm { mmio, pairs, rings, accesses, worker: mmio.transmitter(&self.switch, 0), effects }
    }

    /// The first `N` VMs, with their drivers started.
    pub fn boot<const N: usize>(&self) -> [Vm<'_>; N] {
        core::array::from_fn(|index| {
            let mut vm = self.vm(index);
            vm.reset();
            vm
        })
    }
}

/// `plan` with each format of ring.
pub fn both_formats(plan: NetPlan) -> [NetPlan; 2] {
    [RingFormat::Split, RingFormat::Packed].map(|ring| NetPlan { ring, ..plan.clone() })
}

/// A raw frame of `length` bytes, at least 22, whose other bytes follow from `number`.
pub fn frame(from: u16, to: u16, number: u32, length: usize) -> Vec<u8> {
    let [to, from] = [to, from].map(|vm| wire::mac(VmId::from_index(vm.into())));
    let mut frame = [&to[..], &from, &wire::RAW.to_be_bytes(), &[0; 4], &number.to_be_bytes()].concat();
    frame.extend((frame.len()..length).map(|at| (at % 251) as u8 ^ number as u8));
    frame
}

/// A TCP frame with `payload` bytes, and the header that asks for segments of `mss`. It has the flags CWR, ACK, PSH
/// and FIN, the IP identification 7, and a sequence number that is about to wrap.
pub fn large_frame(from: u16, to: u16, payload: usize, mss: u16) -> (Header, Vec<u8>) {
    let mut frame = frame(from, to, 0, 54 + payload);
    let ([high, low], [from, to]) =
        ((40 + payload as u16).to_be_bytes(), [from, to].map(|vm| wire::ip(VmId::from_index(vm.into()))));
    let pseudo = checksum::pseudo_header_v4(&from, &to, IpProtocol::Tcp, 20 + payload as u32).to_be_bytes();
    let ip =
        [&[0x08, 0x00, 0x45, 0, high, low, 0, 7, 0x40, 0, 64, 6, 0, 0][..], &from.octets(), &to.octets()];
    let tcp = [&[0, 1, 0, 2, 0xff, 0xff, 0xff, 0x00, 0, 0, 0, 9, 0x50, 0x99, 1, 0][..], &pseudo, &[0, 0]];
    frame[12..54].copy_from_slice(&[ip.concat(), tcp.concat()].concat());
    let segmentation = Some(Segmentation { mss: mss.try_into().unwrap(), header_bytes: 54, is_ipv6: false });
    (Header { checksum: Checksum::Partial { start: 34, offset: 16 }, segmentation, buffers: 0 }, frame)
}

/// What a driver did to a register.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Read(u32, Width),
    Write(u32, u32),
}

struct Bus<'a>(&'a MmioDevice, &'a RefCell<Vec<Access>>);

impl Registers for Bus<'_> {
    async fn read(&self, offset: u32, width: Width) -> u32 {
        self.1.borrow_mut().push(Access::Read(offset, width));
        self.0.read(offset) & u32::MAX >> (32 - 8 * width as u32)
    }

    async fn write(&self, offset: u32, value: u32) {
        self.1.borrow_mut().push(Access::Write(offset, value));
        self.0.write(offset, value, &mut Effects::default());
    }
}

/// One VM: its driver, and the worker of its first queue pair.
pub struct Vm<'a> {
    pub mmio: &'a MmioDevice,
    pub pairs: Vec<(Receiver, Sender)>,
    /// By queue.
    pub rings: Vec<QueueLayout>,
    /// What the driver did while it last set the device up.
    pub accesses: Vec<Access>,
    pub worker: Transmitter<'a>,
    pub effects: Effects,
}

impl Vm<'_> {
    /// Resets the device and sets it up again.
    pub fn reset(&mut self) {
        self.open(&self.mmio.plan.driver()).unwrap();
    }

    /// Likewise, with a driver that asks for `config`.
    #[allow(unsafe_code)]
    pub fn open(&mut self, config: &Config) -> Result<(), Error> {
        self.pairs.clear();
        let (window, accesses) = (&self.mmio.window, RefCell::default());
        let area = window.layout().dma.clone();
        // SAFETY: the window outlives `self`, and the previous driver is gone.
        let dma = unsafe { Dma::new(window.base().add(area.start), area.len(), area.start as u64) };
        let bus = Mmio(Bus(self.mmio, &accesses));
        let Poll::Ready(net) =
            pin!(Net::open(&bus, config, dma)).poll(&mut Context::from_waker(Waker::noop()))
        else {
            unreachable!("these registers never wait")
        };
        self.accesses = accesses.take();
        self.rings.clear();
        for access in &self.accesses {
            match (*access, self.rings.last_mut()) {
                (Access::Write(register::QUEUE_NUM, size), _) => {
                    self.rings.push(QueueLayout { size: size as u16, ..QueueLayout::default() });
                }
                (Access::Write(register::QUEUE_DESC, at), Some(ring)) => ring.descriptors = at.into(),
                (Access::Write(register::QUEUE_DRIVER, at), Some(ring)) => ring.driver_area = at.into(),
                (Access::Write(register::QUEUE_DEVICE, at), Some(ring)) => ring.device_area = at.into(),
                _ => {}
            }
        }
        let net = net?;
        assert_eq!(net.mac, wire::mac(VmId::from_index(self.mmio.device.port.0)));
        self.pairs = net.pairs;
        Ok(())
    }

    pub fn write(&mut self, offset: u32, value: u32) {
        self.mmio.write(offset, value, &mut self.effects);
    }

    pub fn sender(&mut self) -> &mut Sender {
        &mut self.pairs[0].1
    }

    /// Offers a frame, if there is room.
    pub fn send_with(&mut self, header: Header, frame: &[u8]) -> bool {
        let sender = self.sender();
        sender.reclaim().unwrap();
        let has_room = sender.has_room(frame.len());
        if has_room {
            sender.send(frame.len(), |buffer| {
                buffer.copy_from_slice(frame);
                header
            });
        }
        has_room
    }

    pub fn send(&mut self, frame: &[u8]) -> bool {
        self.send_with(Header::default(), frame)
    }

    /// Runs the worker for one batch. True if it has more to do.
    pub fn run_batch(&mut self) -> bool {
        self.effects.work = Default::default();
        self.worker.run(&mut self.effects)
    }

    /// Runs the worker until it would sleep.
    pub fn work(&mut self) {
        while self.run_batch() || !self.worker.enable_kicks() {}
    }

    /// Takes a frame from a queue pair, and kicks if the device asks for it.
    pub fn receive_on(&mut self, pair: u16) -> Option<(Header, Vec<u8>)> {
        let receiver = &mut self.pairs[usize::from(pair)].0;
        let frame = receiver.receive(|header, frame| (header, frame.to_vec())).unwrap();
        if receiver.needs_kick() {
            self.write(register::QUEUE_NOTIFY, receive_queue(pair).into());
        }
        frame
    }

    pub fn receive(&mut self) -> Option<Vec<u8>> {
        Some(self.receive_on(0)?.1)
    }

    /// Bytes of its memory.
    pub fn peek<const N: usize>(&self, address: u64) -> [u8; N] {
        self.mmio.memory.read(address).unwrap()
    }

    /// Writes its memory, as a hostile guest may.
    pub fn poke(&self, address: u64, bytes: &[u8]) {
        let mut list = ScatterList::new(self.mmio.memory.clone());
        list.push(address, bytes.len()).unwrap();
        list.cursor().write(bytes);
    }

    pub fn status(&self) -> Status {
        Status::from_bits_retain(self.mmio.read(register::STATUS) as u8)
    }

    pub fn needs_reset(&self) -> bool {
        self.status().contains(Status::NEEDS_RESET)
    }

    /// The devices that its worker or its vCPU have found broken.
    pub fn faults(&self) -> Vec<(usize, DeviceFault)> {
        self.effects.faults.iter().map(|&(port, fault)| (port.0, fault)).collect()
    }

    /// The VMs that its worker has asked to interrupt since the last call.
    pub fn take_interrupts(&mut self) -> Vec<usize> {
        self.effects.interrupts.drain(..).map(|id| id.port.0).collect()
    }
}
