//! Any bytes, read as what a hostile vhost-user front end sends, and does to its rings, while frames pass.

use alloc::boxed::Box;
use alloc::collections::VecDeque;
use alloc::sync::Arc;
use alloc::vec::Vec;

use lagvisor_abi::{NetEvent, NetPlan, PortEvent, RingFormat, Window, wire};
use lagvisor_runtime::Mutex;
use lagvisor_virtio_wire::QueueLayout;

use super::fuzz::{Script, misbehave};
use super::harness::{Harness, Vm, frame, large_frame};
use crate::net::effects::Effects;
use crate::net::memory::Region;
use crate::net::transmit::Transmitter;
use crate::net::vhost_user::{Connection, Control, Descriptor, Listener, Received};

/// The front end's frames come from the address that this VM would have.
const OUTSIDER: u16 = 9;

/// A socket that always has a connection waiting, unless one is open.
#[derive(Clone, Default)]
struct Socket(Arc<Mutex<Pending>>);

#[derive(Default)]
struct Pending {
    is_open: bool,
    /// Each byte, with the descriptors that come with it.
    bytes: VecDeque<(u8, Vec<Box<dyn Descriptor>>)>,
}

struct Open(Socket);

/// Any descriptor that the front end sends. As a file, it holds the DMA area of a window.
struct File(Window);

impl Socket {
    fn write(&self, bytes: &[u8], window: &Window, files: usize) {
        let mut files: Vec<_> = (0..files).map(|_| Box::new(File(window.clone())) as _).collect();
        self.0.lock().bytes.extend(bytes.iter().map(|&byte| (byte, core::mem::take(&mut files))));
    }
}

impl Listener for Socket {
    fn accept(&mut self) -> Option<Box<dyn Connection>> {
        let was_open = core::mem::replace(&mut self.0.lock().is_open, true);
        (!was_open).then(|| Box::new(Open(self.clone())) as _)
    }
}

impl Drop for Open {
    fn drop(&mut self) {
        *self.0.0.lock() = Pending::default();
    }
}

impl Connection for Open {
    fn receive(&mut self, buffer: &mut [u8], descriptors: &mut Vec<Box<dyn Descriptor>>) -> Received {
        let Some((byte, files)) = self.0.0.lock().bytes.pop_front() else { return Received::Nothing };
        buffer[0] = byte;
        descriptors.extend(files);
        Received::Bytes(1)
    }

    fn send(&mut self, _: &[u8]) -> bool {
        true
    }

    fn has_lost_memory(&self) -> bool {
        false
    }
}

impl Descriptor for File {
    #[allow(unsafe_code)]
    fn map(&self, offset: u64, length: u64) -> Option<Region> {
        let area = &self.0.layout().dma;
        offset.checked_add(length).filter(|&end| end <= area.len() as u64)?;
        // SAFETY: the range is inside the area, which a clone of the window keeps.
        Some(unsafe {
            Region::new(
                self.0.base().add(area.start + offset as usize),
                length as usize,
                Arc::new(self.0.clone()),
            )
        })
    }

    fn watch(&mut self, _: u16) -> bool {
        true
    }

    fn prepare(&mut self) -> bool {
        true
    }

    fn signal(&self) {}
}

/// The messages that start the rings of `vm`'s driver, each with its number of descriptors.
fn handshake(vm: &Vm<'_>) -> Vec<(Vec<u8>, usize)> {
    let message = |request: u32, words: &[u64], files| {
        let header = [request, 1, 8 * words.len() as u32].into_iter().flat_map(u32::to_ne_bytes);
        (header.chain(words.iter().flat_map(|word| word.to_ne_bytes())).collect(), files)
    };
    let state = |queue: u32, number: u32| {
        u64::from_ne_bytes([queue, number].map(u32::to_ne_bytes).as_flattened().try_into().unwrap())
    };
    let area = &vm.mmio.window.layout().dma;
    let (start, length) = (area.start as u64, area.len() as u64);
    let mut messages = alloc::vec![
        message(2, &[vm.mmio.plan.driver().features.bits() | 1 << 30], 0),
        message(5, &[state(1, 0), start, length, start, 0], 1),
    ];
    for (queue, &QueueLayout { size, descriptors, driver_area, device_area }) in (0..4).zip(&vm.rings) {
        messages.extend([
            message(11, &[state(queue, 0)], 0),
            message(8, &[state(queue, size.into())], 0),
            message(10, &[state(queue, 0)], 0),
            message(9, &[state(queue, 0), descriptors, device_area, driver_area, 0], 0),
            message(12, &[queue.into()], 1),
            message(13, &[queue.into()], 1),
            message(18, &[state(queue, 1)], 0),
        ]);
    }
    messages
}

/// Has a front end follow `script`. Returns how many of its frames arrived, and how often its port was closed.
///
/// # Panics
///
/// If it harms a VM on the same switch: breaks its device, reaches it under a VM's address, or keeps a frame from it.
pub fn vhost_user(script: &[u8]) -> (usize, usize) {
    let mut script = Script(script);
    let [features] = script.bytes();
    let [mergeable, event_idx, indirect, is_packed] = [1, 2, 4, 8].map(|bit| features & bit != 0);
    let ring = if is_packed { RingFormat::Packed } else { RingFormat::Split };
    let plain = NetPlan { queues: 2, queue_size: 8, mtu: 4000, rx_buffer: 1024, ..NetPlan::default() };
    let plan = NetPlan { mergeable, event_idx, indirect, ring, ..plain };
    let harness =
        Harness::with_ports(&[plan, plain.clone(), NetPlan { checksum_offload: false, ..plain }], 1);
    // The first VM only lends the front end its driver and its memory.
    let [mut driver, mut peer, mut third] = harness.boot();
    let (port, socket, mut effects) = (&harness.ports[0], Socket::default(), Effects::default());
    driver.mmio.device.remove(&mut effects);
    let mut control = Control::new(&harness.switch, port, Box::new(socket.clone()), &mut effects);
    let mut workers = [0, 1].map(|pair| Transmitter::new(&harness.switch, port.device.port, pair, 4, None));
    let (messages, window, mut arrived) = (handshake(&driver), driver.mmio.window.clone(), 0);

    while !script.0.is_empty() {
        match script.below(12) {
            // Our driver trusts its rings, so it is used only while they are new.
            0 | 1 => {
                driver.mmio.device.insert();
                driver.reset();
                driver.mmio.device.remove(&mut effects);
                for _ in 0..script.below(9) {
                    let (header, bytes) = match script.below(2) {
                        0 => (Default::default(), frame(OUTSIDER, 1, 0, script.length())),
                        _ => large_frame(OUTSIDER, 2, script.length() - 22, 1 + script.below(2000) as u16),
                    };
                    driver.send_with(header, &bytes[..bytes.len().min(4000)]);
                }
                messages.iter().for_each(|(bytes, files)| socket.write(bytes, &window, *files));
            }
            2 => _ = peer.send(&frame(1, OUTSIDER, 0, script.length())),
            action @ 4..=6 => misbehave(&mut driver, action, &mut script),
            action @ 7..=9 => {
                let (mut bytes, files) = messages[script.below(messages.len())].clone();
                for _ in 7..action {
                    let at = script.below(bytes.len());
                    [bytes[at]] = script.bytes();
                }
                socket.write(&bytes, &window, files);
            }
            10 => socket.write(&script.bytes::<20>()[..script.below(21)], &window, script.below(10)),
            _ => {
                while control.run(&mut effects) {}
                for worker in &mut workers {
                    effects.work = Default::default();
                    worker.run(&mut effects);
                    worker.enable_kicks();
                }
                peer.run_batch();
            }
        }
        for victim in [&mut peer, &mut third] {
            while let Some((_, got)) = victim.receive_on(0).or_else(|| victim.receive_on(1)) {
                let owner = wire::owner(got[6..12].try_into().unwrap()).map(|vm| vm.0);
                let is_the_peers = owner == Some(1) && got == frame(1, OUTSIDER, 0, got.len());
                assert!(is_the_peers || owner.is_none_or(|vm| vm > 2), "a frame came under a VM's address");
                arrived += usize::from(!is_the_peers);
            }
        }
    }

    assert!(!peer.needs_reset() && !third.needs_reset(), "a VM's device was broken");
    peer.work();
    while third.receive().is_some() {}
    assert!(peer.send(&frame(1, 2, 0, 3000)));
    peer.work();
    assert_eq!(third.receive(), Some(frame(1, 2, 0, 3000)));
    let is_closed = |event: &&NetEvent| matches!(event, NetEvent::Port { event: PortEvent::Closed(_), .. });
    (arrived, effects.events.iter().filter(is_closed).count())
}

#[cfg(test)]
#[test]
fn random_front_ends_harm_nobody_else() {
    let outcomes: Vec<_> =
        super::fuzz::random_scripts().take(500).map(|script| vhost_user(&script)).collect();
    let heard = outcomes.iter().filter(|(arrived, _)| *arrived > 0).count();
    let closed = outcomes.iter().filter(|(_, closed)| *closed > 0).count();
    assert!(heard.min(closed) > outcomes.len() / 5, "{heard} were heard, and {closed} closed");
}
