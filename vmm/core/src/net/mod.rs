//! The host's side of the network: a virtio-net device for each VM, and the switch between them.
//!
//! The worker of a sender's queue pair copies each frame straight into the receiver's buffers. So a
//! frame is copied once, and its sender's VM pays. Everything that a guest can write is hostile.
//!
//! Only this file, `worker` and `signal` know the kernel. The rest is synchronous, and says what it
//! needs done in an [`Effects`].

#[cfg(any(test, feature = "checks"))]
pub mod checks;
mod device;
mod effects;
mod frame;
#[allow(unsafe_code)]
mod memory;
mod mover;
mod registers;
mod ring;
mod signal;
mod switch;
#[cfg(test)]
mod tests;
mod uplink;
mod worker;

use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;

pub use device::Delivery;
use lagvisor_abi::{Entry, Plan, Role, VmId};
use lagvisor_runtime::Task;
use lagvisor_sched::TaskId;
use lagvisor_virtio::mmio::register::QUEUE_NOTIFY;
use lagvisor_virtio::net::transmit_queue;
pub use uplink::Link;

use self::device::Device;
use self::effects::Effects;
use self::signal::Helper;
use self::switch::Switch;
use crate::vm::Vm;

pub(crate) struct Network {
    switch: Switch,
    vms: Vec<Arc<Vm>>,
    /// By CPU; none unless some VM defers its interrupts.
    helpers: Vec<Helper>,
}

impl Network {
    /// The devices that `plan` asks for, in reset.
    pub fn new(plan: &Plan, vms: &[Arc<Vm>]) -> Self {
        let tasks = || (0..).map(TaskId).zip(&plan.host.tasks);
        let devices = plan.vms.iter().zip(vms).map(|(plan, vm)| {
            let id = vm.id;
            let workers =
                tasks().filter(|(_, task)| matches!(task.role, Role::Worker { vm, .. } if vm == id));
            Some(Device::new(id, plan.guest.net.as_ref()?, vm.window.clone(), workers.map(|(task, _)| task)))
        });
        let helpers = tasks().filter(|(_, task)| matches!(task.role, Role::Helper { .. }));
        Self {
            switch: Switch::new(devices.collect(), plan.switch.capture as usize),
            vms: vms.to_vec(),
            helpers: helpers.map(|(task, _)| Helper::new(task)).collect(),
        }
    }

    /// Puts `link` behind the switch's uplink, for the plan's `Role::Uplink` task to poll.
    pub fn attach(&self, link: Box<dyn Link>) {
        self.switch.uplink.attach(link);
    }

    /// A guest reads a register of its device. `None` if it has no device.
    pub fn read(&self, vm: VmId, offset: u32) -> Option<u32> {
        Some(self.switch.device(vm)?.read(offset))
    }

    /// A guest writes one, in the task of one of its vCPUs. `None` if it has no device.
    pub fn write(&self, task: &Task, vm: VmId, offset: u32, value: u32) -> Option<()> {
        let device = self.switch.device(vm)?;
        if let Some(worker) = device.kick(offset, value) {
            task.wake(worker);
            return Some(());
        }
        let mut effects = Effects::default();
        device.write(offset, value, &mut effects);
        self.apply(task, &mut effects);
        Some(())
    }

    /// The workers of the queue pairs whose kicks a vCPU has `posted`, one bit each.
    pub fn posted(&self, vm: VmId, posted: u64) -> impl Iterator<Item = TaskId> {
        let pairs = (0..u64::BITS - posted.leading_zeros()).filter(move |pair| posted & 1 << pair != 0);
        pairs.filter_map(move |pair| {
            self.switch.device(vm)?.kick(QUEUE_NOTIFY, transmit_queue(pair as u16).into())
        })
    }

    /// Takes a stopped VM off the switch. Frames for it are dropped from now on.
    pub fn stop(&self, task: &Task, vm: VmId) {
        let mut effects = Effects::default();
        self.switch.device(vm).inspect(|device| device.stop(&mut effects));
        self.apply(task, &mut effects);
    }

    /// Does all that `effects` asks, but record its counters.
    fn apply(&self, task: &Task, effects: &mut Effects) {
        effects.moved.interrupts += effects.interrupts.len() as u32;
        effects.interrupts.drain(..).for_each(|line| self.vms[line.vm.index()].interrupt(task, line.pair));
        effects.wake.drain(..).for_each(|other| task.wake(other));
        effects.events.drain(..).for_each(|event| task.record(Entry::Net { task: task.id(), event }));
    }
}
