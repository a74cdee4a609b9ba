//! A VM as KVM sees it: memory, and registers for each vCPU.

use std::sync::OnceLock;

use kvm_bindings::kvm_regs;
use lagvisor_abi::boot::{self, IMAGE};
use lagvisor_abi::{Fault, Plan, Role, VmPlan};
use lagvisor_hosted::{Cannot, Result};
use lagvisor_runtime::Mutex;
use lagvisor_sched::{CpuId, CpuSet};

use crate::Device;
use crate::memory::Memory;

pub struct Vm {
    pub memory: Memory,
    /// A vCPU runs on one CPU at a time, so these locks are never contended.
    pub vcpus: Vec<Mutex<kvm_regs>>,
    /// The host CPUs that may run any of them.
    pub cpus: CpuSet,
    /// The first fault of any vCPU. After one, the VM is never entered again.
    pub fault: OnceLock<Fault>,
}

impl Vm {
    pub fn new(device: &Device, plan: &Plan, vm: &VmPlan, image: &[u8]) -> Result<Self> {
        let (host, ram) = (&plan.host.topology, boot::Memory::new(&vm.guest));
        let machine = device.kvm.create_vm().or_cannot(format_args!("create the VM `{}`", vm.name))?;
        let memory = Memory::new(machine, &vm.guest, &ram, image, host.cpu_count())?;

        // As just after a call: the stack has a return address on it.
        let start =
            |vcpu: CpuId| kvm_regs { rdi: vcpu.0.into(), rsp: ram.stack_top(vcpu) as u64 - 8, ..at(IMAGE) };
        let vcpus = vm.guest.kernel.topology.cpus().map(start).map(Mutex::new).collect();

        let tasks = plan.host.tasks.iter();
        let masks = tasks.filter(|task| matches!(task.role, Role::Vcpu { vm: id, .. } if id == vm.guest.id));
        let masks: Vec<_> = masks.map(|task| task.spec.cpus.as_ref()).collect();
        let allowed = |&cpu: &CpuId| masks.iter().any(|mask| mask.is_none_or(|mask| mask.contains(cpu)));
        Ok(Self { memory, vcpus, cpus: host.cpus().filter(allowed).collect(), fault: OnceLock::new() })
    }
}

/// Registers that are about to run the instruction at `pc`.
pub fn at(pc: usize) -> kvm_regs {
    const INTERRUPTS_ON: u64 = 0x202;
    kvm_regs { rip: pc as u64, rflags: INTERRUPTS_ON, ..kvm_regs::default() }
}
