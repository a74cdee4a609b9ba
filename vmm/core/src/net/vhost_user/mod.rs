//! The vhost-user transport, by which a virtio-net driver in another process reaches a port of the switch.
//!
//! The platform supplies the socket and what comes over it, as the three traits here. None of their methods waits.
//! A port has one front end at a time. One that breaks a rule is disconnected, and the port listens again.

mod message;
mod session;

use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::AtomicU16;
use core::sync::atomic::Ordering::SeqCst;

use lagvisor_abi::{NetEvent, PortEvent, PortFault, PortPlan};
use lagvisor_runtime::Mutex;
use lagvisor_sched::TaskId;

use self::session::{Ending, Session};
use super::device::Device;
use super::effects::Effects;
use super::memory::Region;
use super::switch::{PortId, Switch};

/// A port's listening socket. The platform raises `Interrupt::Socket` when it, or a connection, becomes readable.
pub trait Listener: Send {
    /// The next connection, if there is one.
    fn accept(&mut self) -> Option<Box<dyn Connection>>;
}

/// A connection from a front end. Dropping it closes it.
pub trait Connection: Send {
    /// Reads into `buffer`, which is not empty, and adds the descriptors that came with those bytes.
    fn receive(&mut self, buffer: &mut [u8], descriptors: &mut Vec<Box<dyn Descriptor>>) -> Received;
    /// Sends a reply. False if there is no room for it. A front end that has gone is not an error.
    fn send(&mut self, bytes: &[u8]) -> bool;
    /// Whether a region that it shared has been found to lack a page. All of that region then reads as zeros.
    fn has_lost_memory(&self) -> bool;
}

/// What came of reading a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Received {
    /// This many bytes, at least one.
    Bytes(usize),
    /// Nothing yet.
    Nothing,
    /// The front end has gone.
    Closed,
}

/// A file descriptor that a front end has sent. It may be of any kind.
pub trait Descriptor: Send + Sync {
    /// Maps `length` bytes from `offset` on, if the file has them.
    fn map(&self, offset: u64, length: u64) -> Option<Region>;
    /// Has each write to it raise `Interrupt::Kick` for `queue`, until it is dropped. False if that cannot be done.
    fn watch(&mut self, queue: u16) -> bool;
    /// Makes it ready for `signal`. False if that cannot be done.
    fn prepare(&mut self) -> bool;
    /// Writes to it, which interrupts the guest.
    fn signal(&self);
}

/// What the tasks of one port share.
pub struct VhostPort {
    /// Its index in the plan.
    pub number: u16,
    pub plan: PortPlan,
    pub device: Arc<Device>,
    /// The task that answers its messages.
    pub control: TaskId,
    /// Its socket, until that task takes it.
    pub listener: Mutex<Option<Box<dyn Listener>>>,
    /// By queue: the descriptor that interrupts its driver, while its ring runs.
    calls: Vec<Mutex<Option<Arc<dyn Descriptor>>>>,
    pairs_ever_used: AtomicU16,
}

impl VhostPort {
    /// A port without a front end. `workers` take turns at its queue pairs.
    pub fn new(id: PortId, number: u16, plan: &PortPlan, control: TaskId, workers: &[TaskId]) -> Self {
        let pairs = usize::from(PortPlan::MAX_PAIRS);
        // A frame's length is a matter for the guests at both ends.
        let device = Device::new(id, u16::MAX, true, workers.iter().copied().cycle().take(pairs));
        device.remove(&mut Effects::default());
        Self {
            number,
            plan: plan.clone(),
            device: Arc::new(device),
            control,
            listener: Mutex::default(),
            calls: (0..2 * pairs).map(|_| Mutex::default()).collect(),
            pairs_ever_used: 0.into(),
        }
    }

    /// No queue pair from this one on has ever had a ring.
    #[inline]
    pub fn pairs_ever_used(&self) -> u16 {
        self.pairs_ever_used.load(SeqCst)
    }

    /// Interrupts the driver of a queue, unless its ring has stopped.
    pub fn interrupt(&self, queue: u16) {
        self.calls[usize::from(queue)].lock().iter().for_each(|call| call.signal());
    }

    fn record(&self, event: PortEvent, effects: &mut Effects) {
        effects.events.push(NetEvent::Port { port: self.number, event });
    }
}

/// Takes a port's connections, one after another.
pub struct Control<'a> {
    switch: &'a Switch,
    port: &'a VhostPort,
    listener: Box<dyn Listener>,
    session: Option<Session<'a>>,
    /// A connection that waits until all that the present one has sent is handled.
    next: Option<Box<dyn Connection>>,
}

impl<'a> Control<'a> {
    pub fn new(
        switch: &'a Switch,
        port: &'a VhostPort,
        listener: Box<dyn Listener>,
        effects: &mut Effects,
    ) -> Self {
        port.record(PortEvent::Listening, effects);
        Self { switch, port, listener, session: None, next: None }
    }

    /// Handles one message or one connection. False if there was none.
    pub fn run(&mut self, effects: &mut Effects) -> bool {
        // The last front end may have gone just before the next one came, which shows only to a look after that.
        self.next = self.next.take().or_else(|| self.listener.accept());
        if self.serve(effects) {
            return true;
        }
        let Some(connection) = self.next.take() else { return false };
        if self.session.is_some() {
            self.port.record(PortEvent::TurnedAway, effects);
        } else {
            self.port.record(PortEvent::Connected, effects);
            self.session = Some(Session::new(self.port, connection));
        }
        true
    }

    fn serve(&mut self, effects: &mut Effects) -> bool {
        let Some(session) = &mut self.session else { return false };
        let event = match session.run(effects) {
            Ok(has_more) => return has_more,
            // Memory that has turned to zeros breaks other rules too.
            Err(_) if session.has_lost_memory() => PortEvent::Closed(PortFault::Shrunk),
            Err(Ending::Fault(fault)) => PortEvent::Closed(fault),
            Err(Ending::HungUp) => PortEvent::Disconnected,
        };
        self.port.device.remove(effects);
        self.port.device.reset();
        self.port.calls.iter().for_each(|call| *call.lock() = None);
        self.switch.forget(self.port.device.port);
        self.port.record(event, effects);
        self.session = None;
        true
    }
}
