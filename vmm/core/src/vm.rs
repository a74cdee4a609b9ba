//! One VM, as all of its vCPUs and workers share it.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};

use lagvisor_abi::{Entry, Fault, Plan, Role, VcpuPage, VmId, VmPlan, Window};
use lagvisor_runtime::Task;
use lagvisor_sched::{CpuId, TaskId};

use crate::ending::Finish;

pub(crate) struct Vm {
    pub id: VmId,
    pub window: Window,
    /// The host's task for each vCPU.
    pub vcpus: Vec<TaskId>,
    /// For each vCPU, whether it is waiting for a host CPU. The guest's page says so too, but is the guest's.
    pub preempted: Vec<AtomicBool>,
    /// Whether the run still waits for its threads to end.
    awaited: AtomicBool,
    stopped: AtomicBool,
}

impl Vm {
    pub fn new(plan: &Plan, vm: &VmPlan, window: Window) -> Arc<Self> {
        let id = vm.guest.id;
        let own = |role| matches!(role, Role::Vcpu { vm, .. } if vm == id);
        let vcpus = plan.host.tasks.iter().enumerate().filter(|(_, task)| own(task.role));
        let vcpus: Vec<_> = vcpus.map(|(index, _)| TaskId::from_index(index)).collect();
        Arc::new(Self {
            id,
            window,
            preempted: vcpus.iter().map(|_| AtomicBool::new(true)).collect(),
            vcpus,
            awaited: AtomicBool::new(vm.guest.kernel.finite_threads() > 0),
            stopped: AtomicBool::new(false),
        })
    }

    #[inline]
    pub fn page(&self, vcpu: CpuId) -> &VcpuPage {
        &self.window.pages()[vcpu.index()]
    }

    /// Raises the interrupt of a queue pair.
    pub fn interrupt(&self, by: &Task, queue: u16) {
        let vcpu = usize::from(queue) % self.vcpus.len();
        self.window.pages()[vcpu].interrupt(queue);
        by.wake(self.vcpus[vcpu]);
    }

    #[inline]
    pub fn is_stopped(&self) -> bool {
        self.stopped.load(SeqCst)
    }

    pub fn is_awaited(&self) -> bool {
        self.awaited.load(Relaxed)
    }

    /// The run need not wait for this VM any longer.
    pub fn finish(&self, finish: &Finish) {
        if self.awaited.swap(false, Relaxed) {
            finish.vm_finished();
        }
    }

    /// Stops the VM for good, because of what `vcpu` did on `cpu`.
    pub fn stop(&self, finish: &Finish, cpu: CpuId, vcpu: CpuId, fault: Fault, wake: impl Fn(TaskId)) {
        if !self.stopped.swap(true, SeqCst) {
            let fault = match (fault, self.page(vcpu).poll()) {
                (Fault::Runaway { .. }, Some(poll)) => Fault::Stuck { task: poll.task },
                _ => fault,
            };
            finish.vm_faulted(cpu, Entry::Fault { vm: self.id, vcpu, fault });
            self.vcpus.iter().copied().for_each(wake);
            self.finish(finish);
        }
    }
}
