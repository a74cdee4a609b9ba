//! A VM as the hardware sees it: an address space, and registers for each vCPU.

use alloc::vec::Vec;

use lagvisor_abi::boot::{HYPERCALL, IMAGE, INFO, Info, Memory, PLAN, RAM};
use lagvisor_abi::machine::Placement;
use lagvisor_abi::{Fault, GuestPlan, Window};
use lagvisor_arch::{Access, AddressSpace, Context, Cpu, Trap, hypercall_page, ram};
use lagvisor_runtime::{Mutex, MutexGuard};
use lagvisor_sched::CpuId;
use lagvisor_vmm::Exit;
use spin::Once;

use crate::watchdog::Watchdog;

pub struct Vm {
    space: AddressSpace,
    /// A vCPU runs on one CPU at a time, so these locks are never contended.
    vcpus: Vec<Mutex<Context>>,
    /// How the guest went wrong while it booted. The VMM hears of it when it first runs the guest.
    failed_boot: Once<Fault>,
    pub window: Window,
}

/// A vCPU that one CPU is about to run.
pub struct Vcpu {
    vm: &'static Vm,
    context: MutexGuard<'static, Context>,
}

impl Vm {
    /// Fills in the memory that the lab has set aside, as [`lagvisor_abi::boot`] asks.
    pub fn load(guest: &GuestPlan, placement: Placement) -> Self {
        let memory = Memory::new(guest);
        let host = |address| ram(placement.ram + (address - RAM));
        let mut space = AddressSpace::empty();
        // SAFETY: the lab has given this guest alone `memory.bytes()` of zeroed RAM, to which the host keeps
        // no reference but to atomics. The image and the hypercall page hold code alone.
        let window = unsafe {
            space.map(HYPERCALL..IMAGE, hypercall_page(), Access::Execute);
            space.map(IMAGE..RAM, ram(placement.image), Access::Execute);
            memory.regions().for_each(|region| space.map(region.clone(), host(region.start), Access::Write));

            host(INFO).cast::<Info>().write(memory.info());
            host(PLAN).as_ptr().copy_from(memory.plan().as_ptr(), memory.plan().len());
            Window::new(host(memory.window()), guest.layout(), None)
        };
        let vcpus = (0..guest.kernel.topology.cpu_count()).map(CpuId::from_index);
        let vcpus = vcpus
            .map(|vcpu| Context::new(IMAGE, memory.stack_top(vcpu), vcpu.0.into()))
            .map(Mutex::new)
            .collect();
        Self { space, vcpus, failed_boot: Once::new(), window }
    }

    /// Runs vCPU 0 up to its first hypercall, which says that the guest is set up.
    pub fn boot(&'static self, cpu: &mut Cpu) {
        if let Exit::Fault(fault) = Watchdog::new(cpu).run(self.vcpu(CpuId(0), None)) {
            self.failed_boot.call_once(|| fault);
        }
    }

    /// Takes hold of a vCPU, and answers its last hypercall with `reply`.
    pub fn vcpu(&'static self, index: CpuId, reply: Option<u64>) -> Vcpu {
        let mut context = self.vcpus[index.index()].lock();
        if let Some(reply) = reply {
            context.reply(reply);
        }
        Vcpu { vm: self, context }
    }
}

impl Vcpu {
    /// Runs it on `cpu` until it traps.
    pub fn enter(&mut self, cpu: &mut Cpu) -> Trap {
        match self.vm.failed_boot.get() {
            Some(&fault) => Trap::Fault(fault),
            None => cpu.enter(&self.vm.space, &mut self.context),
        }
    }

    /// The address of its next instruction.
    pub fn pc(&self) -> u64 {
        self.context.pc()
    }
}
