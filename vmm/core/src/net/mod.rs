//! The host's side of the network: a virtio-net device for each VM, and the switch between them.
//!
//! The worker of a sender's queue pair copies each frame straight into the receiver's buffers. So a
//! frame is copied once, and its sender's VM pays. Everything that a guest can write is hostile.
//!
//! There are three layers, and each knows only those below it:
//!
//! - This file, `worker` and `signal` are the kernel's tasks, and raise the VMs' interrupts.
//! - `mmio` is the transport of lagvisor's own guests, and `vhost_user` that of guests in other processes.
//! - The rest is the data path. It is synchronous, and says what it needs done in an [`Effects`].

#[cfg(any(test, feature = "checks"))]
pub mod checks;
mod device;
mod effects;
mod frame;
mod headers;
mod ingress;
#[allow(unsafe_code)]
mod memory;
mod mmio;
mod offload;
mod ring;
mod signal;
mod switch;
#[cfg(test)]
mod tests;
mod transmit;
mod uplink;
pub mod vhost_user;
mod worker;

use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;

pub use device::Delivery;
use lagvisor_abi::{Entry, NetEvent, Plan, Role, VmId};
use lagvisor_runtime::Task;
use lagvisor_sched::{Nanos, TaskId};
use lagvisor_virtio_wire::mmio::{CONFIG_CHANGE, USED_BUFFER};
use lagvisor_virtio_wire::net::transmit_queue;
pub use memory::Region;
pub use uplink::Link;

use self::effects::{Effects, QueueId};
use self::mmio::MmioDevice;
use self::signal::Helpers;
use self::switch::{Port, PortId, Switch};
use self::uplink::Uplink;
use self::vhost_user::{Control, Listener, VhostPort};
use crate::vm::Vm;

pub(crate) struct Network {
    switch: Switch,
    vms: Vec<Arc<Vm>>,
    /// By VM.
    devices: Vec<Option<MmioDevice>>,
    uplink: Arc<Uplink>,
    /// The uplink's task, if the platform says when its link has frames, so that it need not poll.
    sleeping_uplink: Option<TaskId>,
    ports: Vec<VhostPort>,
    helpers: Helpers,
}

/// What a platform can hear from outside its process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Interrupt {
    /// The socket of this vhost-user port has a connection or a message, or its memory has gone.
    Socket(u16),
    /// A front end has kicked a queue.
    Kick {
        /// Its port.
        port: u16,
        /// The queue's index.
        queue: u16,
    },
    /// The uplink's [`Link`] has a frame. Only a plan with vhost-user ports waits for this.
    Link,
}

/// A switch with a port for each of `devices`, one for `uplink`, and then the `external` ones.
fn connect(
    devices: &[Option<MmioDevice>],
    uplink: &Arc<Uplink>,
    external: &[VhostPort],
    snap_length: usize,
) -> Switch {
    let ports = devices
        .iter()
        .map(|mmio| mmio.as_ref().map_or(Port::Empty, |mmio| Port::Device(mmio.device.clone())));
    let external = external.iter().map(|port| Port::Device(port.device.clone()));
    Switch::new(
        ports.chain([Port::Uplink(uplink.clone())]).chain(external).collect(),
        devices.len(),
        snap_length,
    )
}

impl Network {
    /// The devices that `plan` asks for, in reset.
    pub fn new(plan: &Plan, vms: &[Arc<Vm>]) -> Self {
        let tasks = || (0..).map(TaskId).zip(&plan.host.tasks);
        let devices = plan.vms.iter().zip(vms).map(|(plan, vm)| {
            let id = vm.id;
            let workers =
                tasks().filter(|(_, task)| matches!(task.role, Role::Worker { vm, .. } if vm == id));
            Some(MmioDevice::new(
                id,
                plan.guest.net.as_ref()?,
                vm.window.clone(),
                workers.map(|(task, _)| task),
            ))
        });
        let (devices, uplink): (Vec<_>, _) = (devices.collect(), Arc::default());
        let with_role = |role| tasks().filter(move |(_, task)| task.role == role).map(|(id, _)| id);
        let ports = (0..).zip(&plan.switch.ports).map(|(number, port)| {
            let control = with_role(Role::PortControl { port: number }).next().expect("a port has one");
            let workers: Vec<_> = with_role(Role::PortWorker { port: port.served_by }).collect();
            VhostPort::new(PortId(vms.len() + 1 + usize::from(number)), number, port, control, &workers)
        });
        let ports: Vec<_> = ports.collect();
        let switch = connect(&devices, &uplink, &ports, plan.switch.capture as usize);
        let sleeping_uplink = with_role(Role::Uplink).next().filter(|_| plan.has_ports());
        Self {
            switch,
            vms: vms.to_vec(),
            devices,
            uplink,
            sleeping_uplink,
            ports,
            helpers: Helpers::new(plan),
        }
    }

    /// Puts `link` behind the switch's uplink, for the plan's `Role::Uplink` task to poll.
    pub fn attach(&self, link: Box<dyn Link>) {
        self.uplink.attach(link, self.sleeping_uplink);
    }

    /// Gives a vhost-user port its socket.
    pub fn listen(&self, port: u16, listener: Box<dyn Listener>) {
        *self.ports[usize::from(port)].listener.lock() = Some(listener);
    }

    /// Passes `wake` the tasks that `interrupt` is for.
    pub fn raise(&self, interrupt: Interrupt, mut wake: impl FnMut(TaskId)) {
        match interrupt {
            Interrupt::Socket(port) => wake(self.ports[usize::from(port)].control),
            Interrupt::Kick { port, queue } => self.ports[usize::from(port)].device.kick(queue.into(), wake),
            Interrupt::Link => self.sleeping_uplink.into_iter().for_each(wake),
        }
    }

    /// The task that answers the messages of a vhost-user port.
    pub async fn port_control(&self, task: &Task, port: u16) {
        let (port, mut effects) = (&self.ports[usize::from(port)], Effects::default());
        let Some(listener) = port.listener.lock().take() else { return };
        let mut control = Control::new(&self.switch, port, listener, &mut effects);
        loop {
            let has_more = control.run(&mut effects);
            self.apply(task, &mut effects);
            if has_more { task.pause().await } else { task.park(Nanos::MAX).await }
        }
    }

    /// A guest reads a register of its device. `None` if it has no device.
    pub fn read(&self, vm: VmId, offset: u32) -> Option<u32> {
        Some(self.devices[vm.index()].as_ref()?.read(offset))
    }

    /// A guest writes one, in the task of one of its vCPUs. `None` if it has no device.
    pub fn write(&self, task: &Task, vm: VmId, offset: u32, value: u32) -> Option<()> {
        let mmio = self.devices[vm.index()].as_ref()?;
        if mmio.is_kick(offset, value) {
            mmio.device.kick(value as usize, |worker| task.wake(worker));
        } else {
            let mut effects = Effects::default();
            mmio.write(offset, value, &mut effects);
            self.apply(task, &mut effects);
        }
        Some(())
    }

    /// Kicks the transmit queues of `pairs`, one bit each, and passes `wake` their workers.
    pub fn kick_pairs(&self, vm: VmId, mut pairs: u64, mut wake: impl FnMut(TaskId)) {
        while pairs != 0
            && let Some(mmio) = &self.devices[vm.index()]
        {
            mmio.device.kick(transmit_queue(pairs.trailing_zeros() as u16).into(), &mut wake);
            pairs &= pairs - 1;
        }
    }

    /// Takes a stopped VM off the switch. Frames for it are dropped from now on.
    pub fn stop(&self, task: &Task, vm: VmId) {
        if let Some(mmio) = &self.devices[vm.index()] {
            let mut effects = Effects::default();
            mmio.device.remove(&mut effects);
            self.apply(task, &mut effects);
        }
    }

    /// Does all that `effects` asks, but record its counters.
    fn apply(&self, task: &Task, effects: &mut Effects) {
        effects.moved.interrupts += effects.interrupts.len() as u32;
        effects.interrupts.drain(..).for_each(|id| self.interrupt(task, id, USED_BUFFER));
        for (port, fault) in effects.faults.drain(..) {
            if let Some(port) = self.vhost(port) {
                task.wake(port.control);
                continue;
            }
            effects.events.push(NetEvent::Broken { vm: VmId::from_index(port.0), fault });
            self.interrupt(task, QueueId { port, index: 0 }, CONFIG_CHANGE);
        }
        effects.wake.drain(..).for_each(|other| task.wake(other));
        record_events(task, effects);
    }

    fn interrupt(&self, task: &Task, id: QueueId, cause: u32) {
        match self.vhost(id.port) {
            Some(port) => port.interrupt(id.index),
            None => self.mmio(id).interrupt(cause, || self.vms[id.port.0].interrupt(task, id.pair())),
        }
    }

    fn vhost(&self, port: PortId) -> Option<&VhostPort> {
        self.ports.get(port.0.checked_sub(self.vms.len() + 1)?)
    }

    fn mmio(&self, id: QueueId) -> &MmioDevice {
        self.devices[id.port.0].as_ref().expect("a queue pair is a device's")
    }
}

fn record_events(task: &Task, effects: &mut Effects) {
    effects.events.drain(..).for_each(|event| task.record(Entry::Net { task: task.id(), event }));
}
