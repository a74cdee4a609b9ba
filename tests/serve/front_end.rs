//! A vhost-user front end: our guests' driver in a memfd, and the messages that describe it.
//!
//! It looks at its rings again only after an interrupt, and kicks only when it is asked to. So a notification that the
//! back end loses fails the test.

use std::cell::{Cell, RefCell};
use std::fs::File;
use std::io::{IoSlice, Read};
use std::mem::MaybeUninit;
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::pin::pin;
use std::ptr::NonNull;
use std::task::{Context, Poll, Waker};

use lagvisor_virtio::net::{Config, Net, Receiver, Sender};
use lagvisor_virtio::{Dma, Transport, Width};
use lagvisor_virtio_wire::net::Header;
use lagvisor_virtio_wire::{Features, QueueLayout, Status};
use memmap2::MmapRaw;
use rustix::event::{EventfdFlags, PollFd, PollFlags, eventfd, poll};
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};

use super::PATIENCE;

pub const GET_FEATURES: u32 = 1;
pub const SET_FEATURES: u32 = 2;
pub const SET_OWNER: u32 = 3;
pub const SET_MEM_TABLE: u32 = 5;
pub const SET_VRING_NUM: u32 = 8;
pub const SET_VRING_ADDR: u32 = 9;
pub const SET_VRING_BASE: u32 = 10;
pub const GET_VRING_BASE: u32 = 11;
pub const SET_VRING_KICK: u32 = 12;
pub const SET_VRING_CALL: u32 = 13;
pub const SET_PROTOCOL_FEATURES: u32 = 16;
pub const SET_VRING_ENABLE: u32 = 18;
pub const PROTOCOL_FEATURES: u64 = 1 << 30;

/// Where its memory is for the guest, and where it says that it has it mapped.
pub const GUEST_BASE: u64 = 1 << 32;
pub const USER_BASE: u64 = 7 << 40;

/// The Ethernet address of a port's guest.
pub fn mac(port: char) -> [u8; 6] {
    [0x52, 0x54, 0, 0, 0, port as u8]
}

/// A frame of `length` bytes, which follow from its `number`.
pub fn frame(from: char, to: char, number: u32, length: usize) -> Vec<u8> {
    let mut frame = [&mac(to)[..], &mac(from), &[0x88, 0xb6], &number.to_be_bytes()].concat();
    frame.extend((frame.len()..length).map(|at| (at % 251) as u8 ^ number as u8));
    frame
}

/// The payload that names a queue and a number.
pub fn state(queue: usize, number: u32) -> Vec<u8> {
    [queue as u32, number].map(u32::to_ne_bytes).concat()
}

pub fn words(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_ne_bytes()).collect()
}

/// A memory table of these regions: guest address, length, user address and offset.
pub fn table(regions: &[[u64; 4]]) -> Vec<u8> {
    [state(regions.len(), 0), words(regions.as_flattened())].concat()
}

pub fn message(request: u32, payload: &[u8]) -> Vec<u8> {
    [&[request, 1, payload.len() as u32].map(u32::to_ne_bytes).concat(), payload].concat()
}

pub fn new_file(length: u64) -> File {
    let file = File::from(memfd_create("guest", MemfdFlags::CLOEXEC).unwrap());
    file.set_len(length).unwrap();
    file
}

pub struct Vring {
    pub layout: QueueLayout,
    pub base: u32,
    kick: OwnedFd,
    call: OwnedFd,
}

pub struct FrontEnd {
    pub pairs: Vec<(Receiver, Sender)>,
    pub vrings: Vec<Vring>,
    pub features: u64,
    pub file: File,
    config: Config,
    memory: MmapRaw,
    socket: Option<UnixStream>,
}

impl FrontEnd {
    /// One whose driver is ready, with `pairs` queue pairs of `queue_size`.
    pub fn new(features: Features, pairs: usize, queue_size: u16) -> Self {
        let config = Config { pairs: 1, queue_size, mtu: 9000, rx_buffer: 2048, features };
        let file = new_file((pairs * config.dma_bytes().next_multiple_of(4096)) as u64);
        let (memory, features) = (MmapRaw::map_raw(&file).unwrap(), features.bits() | PROTOCOL_FEATURES);
        let event = || eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK).unwrap();
        let vring = |_| Vring { layout: QueueLayout::default(), base: 0, kick: event(), call: event() };
        let vrings = (0..2 * pairs).map(vring).collect();
        let mut front_end = Self { pairs: Vec::new(), vrings, features, file, config, memory, socket: None };
        front_end.load_driver();
        front_end
    }

    /// Makes new rings, as a guest does when it boots. None may be running.
    pub fn load_driver(&mut self) {
        self.pairs.clear();
        let share = self.memory.len() / (self.vrings.len() / 2);
        for (pair, vrings) in self.vrings.chunks_mut(2).enumerate() {
            let start = NonNull::new(self.memory.as_mut_ptr().wrapping_add(pair * share)).unwrap();
            // SAFETY: the range is inside the mapping, which outlives the driver, and no other driver has it.
            let dma = unsafe { Dma::new(start, share, GUEST_BASE + (pair * share) as u64) };
            let (bus, mut context) = (Bus::default(), Context::from_waker(Waker::noop()));
            let Poll::Ready(net) = pin!(Net::open(&bus, &self.config, dma)).poll(&mut context) else {
                unreachable!()
            };
            self.pairs.extend(net.unwrap().pairs);
            vrings.iter_mut().zip(bus.layouts.take()).for_each(|(vring, layout)| vring.layout = layout);
        }
    }

    /// Connects, and says nothing.
    pub fn dial(&mut self, path: &Path) {
        let socket = UnixStream::connect(path).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        self.socket = Some(socket);
    }

    /// Connects, and sets the features and the memory.
    pub fn connect(&mut self, path: &Path) {
        self.dial(path);
        self.tell(SET_OWNER, &[], &[]);
        self.tell(SET_FEATURES, &words(&[self.features]), &[]);
        self.share(&self.file);
    }

    pub fn length(&self) -> u64 {
        self.memory.len() as u64
    }

    /// Makes `file` its memory, as two regions that meet in the middle of a page.
    pub fn share(&self, file: &File) {
        let (length, first) = (self.length(), self.length() - 30_000);
        let regions =
            [[GUEST_BASE + first, length - first, 1 << 20, first], [GUEST_BASE, first, USER_BASE, 0]];
        self.tell(SET_MEM_TABLE, &table(&regions), &[file.as_fd(), file.as_fd()]);
    }

    /// Describes every ring in the order in which QEMU does, without enabling any.
    pub fn describe(&self) {
        for (queue, Vring { layout, base, kick, call }) in self.vrings.iter().enumerate() {
            let addresses = [layout.descriptors, layout.device_area, layout.driver_area];
            let addresses = words(&addresses.map(|address| address - GUEST_BASE + USER_BASE));
            self.tell(SET_VRING_NUM, &state(queue, layout.size.into()), &[]);
            self.tell(SET_VRING_BASE, &state(queue, *base), &[]);
            self.tell(SET_VRING_ADDR, &[state(queue, 0), addresses, words(&[0])].concat(), &[]);
            self.tell(SET_VRING_KICK, &words(&[queue as u64]), &[kick.as_fd()]);
            self.tell(SET_VRING_CALL, &words(&[queue as u64]), &[call.as_fd()]);
        }
        self.sync();
    }

    pub fn enable(&self, pair: usize, is_enabled: bool) {
        (2 * pair..2 * pair + 2)
            .for_each(|queue| self.tell(SET_VRING_ENABLE, &state(queue, is_enabled.into()), &[]));
        self.sync();
    }

    pub fn start(&self) {
        self.describe();
        (0..self.pairs.len()).for_each(|pair| self.enable(pair, true));
    }

    /// Stops every ring, and keeps where it stood.
    pub fn stop(&mut self) {
        for queue in 0..self.vrings.len() {
            let answer = self.ask(GET_VRING_BASE, &state(queue, 0));
            assert_eq!(answer[..4], (queue as u32).to_ne_bytes());
            self.vrings[queue].base = u32::from_ne_bytes(answer[4..].try_into().unwrap());
        }
    }

    /// Forgets the kicks that it has sent, as if a back end had read them.
    pub fn forget_kicks(&self) {
        self.vrings.iter().for_each(|vring| _ = rustix::io::read(&vring.kick, &mut [0; 8]));
    }

    /// Sends any bytes. A back end that has hung up is no error.
    pub fn write(&self, bytes: &[u8], fds: &[BorrowedFd<'_>]) {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(20))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        assert!(fds.is_empty() || control.push(SendAncillaryMessage::ScmRights(fds)));
        _ = sendmsg(self.socket(), &[IoSlice::new(bytes)], &mut control, SendFlags::NOSIGNAL);
    }

    pub fn tell(&self, request: u32, payload: &[u8], fds: &[BorrowedFd<'_>]) {
        self.write(&message(request, payload), fds);
    }

    #[track_caller]
    pub fn ask(&self, request: u32, payload: &[u8]) -> [u8; 8] {
        self.tell(request, payload, &[]);
        self.reply(request)
    }

    #[track_caller]
    pub fn reply(&self, request: u32) -> [u8; 8] {
        let mut reply = [0; 20];
        self.socket().read_exact(&mut reply).expect("the back end answers");
        assert_eq!(reply[..12], [request, 5, 8].map(u32::to_ne_bytes).concat());
        reply[12..].try_into().unwrap()
    }

    /// Waits until the back end has handled every message.
    #[track_caller]
    pub fn sync(&self) {
        self.ask(GET_FEATURES, &[]);
    }

    pub fn socket(&self) -> &UnixStream {
        self.socket.as_ref().unwrap()
    }

    pub fn kick(&self, queue: usize) {
        rustix::io::write(&self.vrings[queue].kick, &1u64.to_ne_bytes()).unwrap();
    }

    /// Waits for an interrupt of any of `queues`.
    #[track_caller]
    fn wait(&self, queues: impl Iterator<Item = usize> + Clone) {
        let calls = queues.map(|queue| &self.vrings[queue].call);
        let mut fds: Vec<_> = calls.clone().map(|call| PollFd::new(call, PollFlags::IN)).collect();
        assert!(poll(&mut fds, Some(&PATIENCE.try_into().unwrap())).unwrap() > 0, "no interrupt came");
        calls.for_each(|call| _ = rustix::io::read(call, &mut [0; 8]));
    }

    /// Takes back the frames of a pair, until that `is_enough`.
    #[track_caller]
    fn reclaim(&mut self, pair: usize, is_enough: impl Fn(&Sender) -> bool) {
        loop {
            let sender = &mut self.pairs[pair].1;
            sender.reclaim().unwrap();
            if is_enough(sender) {
                return;
            }
            if sender.enable_interrupts() {
                self.wait([2 * pair + 1].into_iter());
            }
        }
    }

    /// Waits until the back end has taken every frame.
    #[track_caller]
    pub fn flush(&mut self) {
        (0..self.pairs.len()).for_each(|pair| self.reclaim(pair, |sender| sender.frames_in_flight() == 0));
    }

    #[track_caller]
    pub fn send_on(&mut self, pair: usize, header: Header, frame: &[u8]) {
        self.reclaim(pair, |sender| sender.has_room(frame.len()));
        let sender = &mut self.pairs[pair].1;
        sender.send(frame.len(), |buffer| {
            buffer.copy_from_slice(frame);
            header
        });
        if sender.needs_kick() {
            self.kick(2 * pair + 1);
        }
    }

    #[track_caller]
    pub fn send(&mut self, frame: &[u8]) {
        self.send_on(0, Header::default(), frame);
    }

    /// A frame that has come, and its pair.
    pub fn try_receive(&mut self) -> Option<(usize, Header, Vec<u8>)> {
        (0..self.pairs.len()).find_map(|pair| {
            let receiver = &mut self.pairs[pair].0;
            let got = receiver.receive(|header, frame| (pair, header, frame.to_vec())).unwrap();
            if receiver.needs_kick() {
                self.kick(2 * pair);
            }
            got
        })
    }

    #[track_caller]
    pub fn receive_any(&mut self) -> (usize, Header, Vec<u8>) {
        loop {
            if let Some(got) = self.try_receive() {
                return got;
            }
            if self.pairs.iter_mut().all(|(receiver, _)| receiver.enable_interrupts()) {
                self.wait((0..self.vrings.len()).step_by(2));
            }
        }
    }

    #[track_caller]
    pub fn receive(&mut self) -> Vec<u8> {
        self.receive_any().2
    }
}

/// A device that agrees to everything, and notes where the driver puts its rings.
#[derive(Default)]
struct Bus {
    status: Cell<Status>,
    layouts: RefCell<Vec<QueueLayout>>,
}

impl Transport for Bus {
    async fn status(&self) -> Status {
        self.status.get()
    }

    async fn set_status(&self, status: Status) {
        self.status.set(status);
    }

    async fn offered(&self) -> Features {
        Features::all()
    }

    async fn accept(&self, _: Features) {}

    async fn read_config(&self, _: usize, _: Width) -> u32 {
        0
    }

    async fn queue_limit(&self, _: u16) -> u16 {
        u16::MAX
    }

    async fn set_queue(&self, _: u16, layout: QueueLayout) {
        self.layouts.borrow_mut().push(layout);
    }

    async fn notify(&self, _: u16) {}
}

impl Drop for FrontEnd {
    /// Closing is not enough: a process that another test is starting holds a copy of the socket until its `exec`.
    fn drop(&mut self) {
        self.socket.iter().for_each(|socket| _ = socket.shutdown(Shutdown::Both));
    }
}
