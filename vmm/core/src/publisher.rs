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

/// One vCPU's steal time, and since when it has been growing.
type Steal = (Nanos, Option<Nanos>);

struct Watched {
    vm: Arc<Vm>,
    index: CpuId,
    steal: Mutex<Steal>,
}

impl Watched {
    fn publish(&self, state: Presence, now: Nanos) {
        let (total, since) = &mut *self.steal.lock();
        let (page, waits) = (self.vm.page(self.index), state == Presence::Preempted);
        *total += now - since.unwrap_or(now);
        *since = waits.then_some(now);
        page.set_stolen(*total, *since);
        page.set_state(state);
        self.vm.preempted[self.index.index()].store(waits, Relaxed);
    }
}

/// One host CPU.
#[derive(Default)]
#[repr(align(64))]
struct Berth {
    busy: bool,
    /// The vCPUs that halted here.
    halted: Vec<TaskId>,
}

/// A platform that passes everything on to the real one.
pub(crate) struct Publisher {
    platform: Arc<dyn Platform>,
    /// By task.
    vcpus: Vec<Option<Watched>>,
    berths: Vec<Mutex<Berth>>,
}

impl Publisher {
    /// Puts one in front of `platform`, if there is any guest to tell.
    pub fn before(platform: Arc<dyn Platform>, plan: &Plan, vms: &[Arc<Vm>]) -> Arc<dyn Platform> {
        if vms.is_empty() {
            return platform;
        }
        let watch = |role| match role {
            Role::Vcpu { vm, index } => {
                Some(Watched { vm: vms[vm.index()].clone(), index, steal: Mutex::default() })
            }
            _ => None,
        };
        Arc::new(Self {
            platform,
            vcpus: plan.host.tasks.iter().map(|task| watch(task.role)).collect(),
            berths: plan.host.topology.cpus().map(|_| Mutex::default()).collect(),
        })
    }

    fn vcpu(&self, task: TaskId) -> Option<&Watched> {
        self.vcpus[task.index()].as_ref()
    }

    fn observe(&self, cpu: CpuId, now: Nanos, event: Event) -> Option<()> {
        let berth = &self.berths[cpu.index()];
        let halted = |busy| if busy { Presence::HaltedBusy } else { Presence::Halted };
        match event {
            Event::Wake { task, .. } | Event::Depart { task } => {
                let vcpu = self.vcpu(task)?;
                berth.lock().halted.retain(|&other| other != task);
                vcpu.publish(Presence::Preempted, now);
            }
            Event::Block { task, cause: Block::Sleep | Block::Exit } => {
                let (vcpu, mut berth) = (self.vcpu(task)?, berth.lock());
                berth.halted.push(task);
                vcpu.publish(halted(berth.busy), now);
            }
            Event::Switch { prev, next, .. } if prev != next => {
                let mut berth = berth.lock();
                // One that has just halted is the last in the list.
                let preempted = prev.filter(|prev| berth.halted.last() != Some(prev));
                preempted
                    .and_then(|prev| self.vcpu(prev))
                    .inspect(|vcpu| vcpu.publish(Presence::Preempted, now));
                next.and_then(|next| self.vcpu(next)).inspect(|vcpu| vcpu.publish(Presence::Running, now));
                if core::mem::replace(&mut berth.busy, next.is_some()) != berth.busy {
                    for vcpu in berth.halted.iter().filter_map(|&task| self.vcpu(task)) {
                        vcpu.vm.page(vcpu.index).set_state(halted(berth.busy));
                    }
                }
            }
            _ => {}
        }
        Some(())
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
