//! Tells each guest what its vCPUs are doing, by listening to the host's scheduler.
//!
//! Events come with their queue locked, so a vCPU's page changes at the very instant that its state does.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::Relaxed;

use lagvisor_abi::{Entry, Plan, Record, Role};
use lagvisor_runtime::{Mutex, Platform};
use lagvisor_sched::{Block, CpuId, Event, Nanos, Presence, TaskId};

use crate::vm::Vm;

#[derive(Default)]
struct Steal {
    total: Nanos,
    /// When the vCPU's current wait began.
    waiting_since: Option<Nanos>,
}

struct VcpuState {
    vm: Arc<Vm>,
    index: CpuId,
    steal: Mutex<Steal>,
}

impl VcpuState {
    fn publish(&self, state: Presence, now: Nanos) {
        let (page, waits) = (self.vm.page(self.index), state == Presence::Preempted);
        let mut steal = self.steal.lock();
        if let Some(since) = steal.waiting_since {
            steal.total += now - since;
        }
        steal.waiting_since = waits.then_some(now);
        page.set_stolen(steal.total, steal.waiting_since);
        page.set_state(state);
        self.vm.preempted[self.index.index()].store(waits, Relaxed);
    }
}

#[derive(Default)]
#[repr(align(64))]
struct HostCpu {
    busy: bool,
    /// The vCPUs that halted here, oldest first.
    halted: Vec<TaskId>,
}

impl HostCpu {
    fn halted_state(&self) -> Presence {
        if self.busy { Presence::HaltedBusy } else { Presence::Halted }
    }
}

/// A platform that publishes the vCPUs' states, and passes every call on to the real one.
pub(crate) struct Publisher {
    platform: Arc<dyn Platform>,
    /// By task.
    vcpus: Vec<Option<VcpuState>>,
    cpus: Vec<Mutex<HostCpu>>,
}

impl Publisher {
    /// Wraps `platform`, unless there is no guest to tell.
    pub fn wrap(platform: Arc<dyn Platform>, plan: &Plan, vms: &[Arc<Vm>]) -> Arc<dyn Platform> {
        if vms.is_empty() {
            return platform;
        }
        let state = |role| match role {
            Role::Vcpu { vm, index } => {
                Some(VcpuState { vm: vms[vm.index()].clone(), index, steal: Mutex::default() })
            }
            _ => None,
        };
        Arc::new(Self {
            platform,
            vcpus: plan.host.tasks.iter().map(|task| state(task.role)).collect(),
            cpus: plan.host.topology.cpus().map(|_| Mutex::default()).collect(),
        })
    }

    fn vcpu(&self, task: TaskId) -> Option<&VcpuState> {
        self.vcpus[task.index()].as_ref()
    }

    fn observe(&self, cpu: CpuId, now: Nanos, event: Event) {
        let cpu = &self.cpus[cpu.index()];
        match event {
            Event::Wake { task, .. } | Event::Depart { task } => {
                let Some(vcpu) = self.vcpu(task) else { return };
                cpu.lock().halted.retain(|&other| other != task);
                vcpu.publish(Presence::Preempted, now);
            }
            Event::Block { task, cause: Block::Sleep | Block::Exit } => {
                let Some(vcpu) = self.vcpu(task) else { return };
                let mut cpu = cpu.lock();
                cpu.halted.push(task);
                vcpu.publish(cpu.halted_state(), now);
            }
            Event::Switch { prev, next, .. } if prev != next => self.switch(&mut cpu.lock(), now, prev, next),
            _ => {}
        }
    }

    fn switch(&self, cpu: &mut HostCpu, now: Nanos, prev: Option<TaskId>, next: Option<TaskId>) {
        let prev_has_halted = cpu.halted.last().copied() == prev;
        if !prev_has_halted && let Some(vcpu) = prev.and_then(|prev| self.vcpu(prev)) {
            vcpu.publish(Presence::Preempted, now);
        }
        if let Some(vcpu) = next.and_then(|next| self.vcpu(next)) {
            vcpu.publish(Presence::Running, now);
        }
        if cpu.busy != next.is_some() {
            cpu.busy = next.is_some();
            for vcpu in cpu.halted.iter().filter_map(|&task| self.vcpu(task)) {
                vcpu.vm.page(vcpu.index).set_state(cpu.halted_state());
            }
        }
    }
}

impl Platform for Publisher {
    fn now(&self) -> Nanos {
        self.platform.now()
    }

    fn kick(&self, cpu: CpuId) {
        self.platform.kick(cpu);
    }

    fn stolen(&self, cpu: CpuId, now: Nanos) -> Nanos {
        self.platform.stolen(cpu, now)
    }

    fn record(&self, record: Record) {
        if let Entry::Sched(event) = record.entry {
            self.observe(record.cpu, record.at, event);
        }
        self.platform.record(record);
    }
}
