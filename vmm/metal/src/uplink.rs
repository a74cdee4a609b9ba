//! The switch's link to the outside: QEMU's own virtio-net, through the driver that the guests use.

use alloc::boxed::Box;
use core::pin::pin;
use core::ptr::NonNull;
use core::task::{Context, Poll, Waker};

use lagvisor_arch::{Bus, device_address, find_device};
use lagvisor_virtio::net::{Config, Net, Receiver, Sender};
use lagvisor_virtio::{Dma, Transport};
use lagvisor_virtio_wire::Features;
use lagvisor_virtio_wire::net::{DEVICE_ID, Header, receive_queue, transmit_queue};
use lagvisor_vmm::{Delivery, Link};

/// A full frame takes two receive buffers, so that QEMU's merging is put to use.
const CONFIG: Config = Config {
    pairs: 1,
    queue_size: 256,
    mtu: 1500,
    rx_buffer: 1024,
    features: Features::VERSION_1
        .union(Features::MAC)
        .union(Features::MRG_RXBUF)
        .union(Features::EVENT_IDX)
        .union(Features::INDIRECT_DESC),
};

struct Uplink {
    bus: Bus,
    receiver: Receiver,
    sender: Sender,
}

/// Brings the machine's network device up.
///
/// # Panics
///
/// If it has none, or that one breaks the rules. It is QEMU's, and trusted as QEMU is.
pub fn open(is_packed: bool) -> Box<dyn Link> {
    let bus = block_on(find_device(DEVICE_ID)).expect("the machine has a virtio-net device");
    let packed = if is_packed { Features::RING_PACKED } else { Features::empty() };
    let config = Config { features: CONFIG.features | packed, ..CONFIG };
    let memory = alloc::vec![0u8; config.dma_bytes()].leak();
    let base = NonNull::from(memory).cast();
    // SAFETY: the memory is initialised, is never freed, and has no other user.
    let dma = unsafe { Dma::new(base, config.dma_bytes(), device_address(base)) };
    let mut net = or_panic(block_on(Net::open(&bus, &config, dma)));
    let (mut receiver, sender) = net.pairs.remove(0);
    receiver.disable_interrupts();
    Box::new(Uplink { bus, receiver, sender })
}

impl Link for Uplink {
    fn mtu(&self) -> u16 {
        CONFIG.mtu
    }

    fn send(&mut self, frame: &[u8]) -> Delivery {
        or_panic(self.sender.reclaim());
        if !self.sender.has_room(frame.len()) {
            return Delivery::Full;
        }
        self.sender.send(frame.len(), |buffer| {
            buffer.copy_from_slice(frame);
            Header::default()
        });
        if self.sender.needs_kick() {
            block_on(self.bus.notify(transmit_queue(0)));
        }
        Delivery::Done
    }

    fn receive(&mut self, buffer: &mut [u8]) -> Option<usize> {
        let length = or_panic(self.receiver.receive(|_, frame| {
            let length = frame.len().min(buffer.len());
            buffer[..length].copy_from_slice(&frame[..length]);
            length
        }));
        if self.receiver.needs_kick() {
            block_on(self.bus.notify(receive_queue(0)));
        }
        length
    }
}

fn or_panic<T>(result: Result<T, lagvisor_virtio::Error>) -> T {
    result.unwrap_or_else(|error| panic!("cannot drive QEMU's virtio-net: {error}"))
}

/// The machine's bus answers without suspending.
fn block_on<T>(future: impl Future<Output = T>) -> T {
    match pin!(future).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(value) => value,
        Poll::Pending => unreachable!("the bus never waits"),
    }
}
