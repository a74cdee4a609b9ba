//! The descriptors through which the outside wakes tasks, all in one epoll set that the CPUs share.
//!
//! An idle CPU sleeps in that set, and Linux wakes one sleeper for each event. So no thread stands between a guest's
//! kick and its worker. Events are edge-triggered, so an eventfd need never be read.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use lagvisor_vmm::Interrupt;
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};

pub struct Interrupts(OwnedFd);

impl Interrupts {
    pub fn new() -> io::Result<Self> {
        Ok(Self(epoll::create(CreateFlags::CLOEXEC)?))
    }

    /// Raises `interrupt` whenever more can be read from `source`.
    pub fn add(&self, source: impl AsFd, interrupt: Interrupt) -> io::Result<()> {
        Ok(epoll::add(
            &self.0,
            source,
            EventData::new_u64(encode(interrupt)),
            EventFlags::IN | EventFlags::ET,
        )?)
    }

    /// Closing a descriptor does not do this if another process has the same file open.
    pub fn remove(&self, source: impl AsFd) {
        _ = epoll::delete(&self.0, source);
    }
}

impl AsFd for Interrupts {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

fn encode(interrupt: Interrupt) -> u64 {
    let (kind, port, queue) = match interrupt {
        Interrupt::Socket(port) => (0, port, 0),
        Interrupt::Kick { port, queue } => (1, port, queue),
        Interrupt::Link => (2, 0, 0),
    };
    kind << 32 | u64::from(port) << 16 | u64::from(queue)
}

/// The interrupt that an event's data stands for.
pub fn decode(data: u64) -> Interrupt {
    let (port, queue) = ((data >> 16) as u16, data as u16);
    match data >> 32 {
        0 => Interrupt::Socket(port),
        1 => Interrupt::Kick { port, queue },
        _ => Interrupt::Link,
    }
}
