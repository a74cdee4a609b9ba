//! How the driver reaches the guest's device: registers by hypercall, and memory in the window.

use lagvisor_abi::{Hypercall, Window};
use lagvisor_runtime::{Mutex, Task};
use lagvisor_virtio::mmio::{Mmio, Registers};
use lagvisor_virtio::net::{Config, Net};
use lagvisor_virtio::{Dma, Width};

pub struct Hypercalls<'a>(&'a Task);

impl Registers for Hypercalls<'_> {
    async fn read(&self, offset: u32, width: Width) -> u32 {
        // A hypercall has no width. The device answers with a narrow field in the low bits.
        self.0.hypercall(Hypercall::ReadDevice { offset }).await as u32 & u32::MAX >> (32 - 8 * width as u32)
    }

    async fn write(&self, offset: u32, value: u32) {
        self.0.hypercall(Hypercall::WriteDevice { offset, value }).await;
    }
}

/// The device, as `task` reaches it.
pub fn transport(task: &Task) -> Mmio<Hypercalls<'_>> {
    Mmio(Hypercalls(task))
}

/// The device's memory. It must outlive the rings that `open` returns, so the stack holds both.
pub struct Device {
    dma: Mutex<Option<Dma>>,
    pub window: Window,
}

impl Device {
    pub fn new(window: Window) -> Self {
        let area = window.layout().dma.clone();
        // SAFETY: the area is inside the window, which is kept. Nothing else in a guest uses it.
        let dma = unsafe { Dma::new(window.base().add(area.start), area.len(), area.start as u64) };
        Self { dma: Mutex::new(Some(dma)), window }
    }

    /// Brings the device up, once. A guest cannot go on without it.
    pub async fn open(&self, task: &Task, config: &Config) -> Net {
        let dma = self.dma.lock().take().expect("the device is opened once");
        Net::open(&transport(task), config, dma).await.unwrap_or_else(|error| panic!("{error}"))
    }
}
