//! Finds VMs that wait for each other over the network, while the rest of the machine goes on.
//!
//! A guest sees a deadlock of its own locks, but cannot know whether a frame is still to come. The host can: if
//! every vCPU and worker of some VMs that talk only to each other sleeps with no timer, none will ever wake.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use lagvisor_abi::{Fault, KernelPlan, Plan, Role, Step, VmId};
use lagvisor_runtime::Kernel;
use lagvisor_sched::{CpuId, Nanos, TaskId};

use crate::ending::Finish;
use crate::vm::Vm;

/// The least time between two checks. They wake no CPU, as that would change the run; the last is at its end.
const INTERVAL: Nanos = Nanos::millis(10);

pub(crate) struct DeadlockDetector {
    groups: Vec<Group>,
    next_check: AtomicU64,
}

/// VMs that connect to each other, and to no other.
#[derive(Default)]
struct Group {
    /// The host's tasks that run them or move their frames.
    tasks: Vec<TaskId>,
    /// The VMs that have threads with a `repeat`, and those that have threads without one.
    finite: Vec<VmId>,
    endless: Vec<VmId>,
    has_client: bool,
}

impl DeadlockDetector {
    pub fn new(plan: &Plan) -> Self {
        let groups = groups(plan);
        let next_check = if groups.is_empty() { Nanos::MAX } else { INTERVAL.min(plan.duration) };
        Self { groups, next_check: next_check.0.into() }
    }

    #[inline]
    pub fn next_check(&self) -> Nanos {
        Nanos(self.next_check.load(Relaxed))
    }

    /// Stops each VM that has a thread in a deadlock. `cpu` is the calling CPU.
    #[cold]
    pub fn check(&self, cpu: CpuId, kernel: &Kernel, vms: &[Arc<Vm>], finish: &Finish) {
        self.next_check.store((finish.now() + INTERVAL).min(finish.duration).0, Relaxed);
        for group in &self.groups {
            let unfinished = || group.finite.iter().filter(|vm| vms[vm.index()].is_awaited());
            // Servers may wait for ever, once the threads that were meant to end have.
            let has_finished = !group.finite.is_empty() && unfinished().next().is_none();
            if !has_finished && group.sleeps_for_good(kernel) {
                for vm in unfinished().chain(&group.endless) {
                    vms[vm.index()]
                        .stop(finish, cpu, CpuId(0), Fault::Deadlock, |task| kernel.wake(cpu, task));
                }
            }
        }
    }
}

impl Group {
    fn sleeps_for_good(&self, kernel: &Kernel) -> bool {
        let scan = || {
            let mut times = self.tasks.iter().map(|&task| kernel.parked_since(task));
            times.try_fold(0u64, |sum, time| Some(sum.wrapping_add(time?.0)))
        };
        // Twice, because a task on another CPU may wake one that has been looked at, and then fall asleep itself.
        scan().is_some_and(|first| scan() == Some(first))
    }
}

fn groups(plan: &Plan) -> Vec<Group> {
    // Through an uplink or a vhost-user port, a frame may come at any time.
    if plan.has_ports() || plan.host.tasks.iter().any(|task| task.role == Role::Uplink) {
        return Vec::new();
    }
    let networked = || plan.vms.iter().map(|vm| &vm.guest).filter(|guest| guest.net.is_some());
    // Each VM's group is named by one of its members. A guest program may connect to any VM.
    let has_calls = plan.has_calls();
    let mut leaders: Vec<usize> = (0..plan.vms.len()).map(|vm| if has_calls { 0 } else { vm }).collect();
    for guest in networked() {
        for peer in peers(&guest.kernel) {
            let (own, other) = (leaders[guest.id.index()], leaders[peer.index()]);
            leaders.iter_mut().filter(|leader| **leader == own).for_each(|leader| *leader = other);
        }
    }

    let mut groups: Vec<Group> = plan.vms.iter().map(|_| Group::default()).collect();
    for guest in networked() {
        let group = &mut groups[leaders[guest.id.index()]];
        group.has_client |= peers(&guest.kernel).next().is_some();
        if guest.kernel.finite_threads() > 0 {
            group.finite.push(guest.id);
        }
        if guest.kernel.tasks.iter().any(|task| matches!(task.role, Role::Thread { repeat: None, .. })) {
            group.endless.push(guest.id);
        }
    }
    for (id, task) in (0..).map(TaskId).zip(&plan.host.tasks) {
        match task.role {
            Role::Vcpu { vm, .. } | Role::Worker { vm, .. } if plan.vms[vm.index()].guest.net.is_some() => {
                groups[leaders[vm.index()]].tasks.push(id);
            }
            // A helper may hold an interrupt for any VM.
            Role::Helper { .. } => groups.iter_mut().for_each(|group| group.tasks.push(id)),
            _ => {}
        }
    }
    // A server that nobody connects to is idle, not deadlocked.
    groups.retain(|group| group.has_client);
    groups
}

/// The VMs that the threads of a guest connect to.
fn peers(guest: &KernelPlan) -> impl Iterator<Item = VmId> {
    guest.programs.iter().flat_map(|program| &program.steps).filter_map(|step| match step {
        Step::Connect { vm, .. } => Some(*vm),
        _ => None,
    })
}
