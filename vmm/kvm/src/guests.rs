//! The VMs of one run, and each CPU's KVM vCPUs for them.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::thread as threads;

use lagvisor_abi::{Fault, Plan, VmId, Window};
use lagvisor_hosted::{Counter, GuestRunner, Guests, Result, Thread};
use lagvisor_sched::{CpuId, Nanos};
use lagvisor_vmm::Exit;

use crate::kvm_vcpu::{self, KvmVcpu};
use crate::vm::Vm;
use crate::{Device, tsc};

/// Closing a VM is mostly a wait of some milliseconds, so this many are closed at once.
const CLOSING_THREADS: usize = 32;
/// A booting guest is stopped after this many ticks. If Linux keeps the thread off its CPU, however long,
/// that is one tick: so they measure the time that the guest really had.
const TICK_LIMIT: u32 = 1000;
const TICK: Nanos = Nanos::millis(3);

/// The VMs of a plan, on KVM.
pub struct KvmGuests {
    vms: Vec<Vm>,
    device: Device,
    /// The least time that any CPU has measured for an exit, in counts.
    exit_cost: AtomicU64,
}

impl KvmGuests {
    /// Loads each VM of `plan` with its guest image.
    pub fn new(device: Device, plan: &Plan, images: &[&[u8]]) -> Result<Self> {
        // Each VM takes a file, and another for each CPU. If that is too many, opening one will say so.
        let _ = lagvisor_hosted::allow_many_files();
        let vms = plan.vms.iter().zip(images).map(|(vm, image)| Vm::new(&device, plan, vm, image));
        Ok(Self { vms: vms.collect::<Result<_>>()?, device, exit_cost: u64::MAX.into() })
    }
}

impl Guests for KvmGuests {
    fn windows(&self) -> Vec<Window> {
        self.vms.iter().map(|vm| vm.memory.window.clone()).collect()
    }

    fn counter(&self) -> Counter {
        Counter { read: tsc::read, scale: (Nanos::millis(1).0 << 32) / u64::from(self.device.counter_khz) }
    }

    fn ioctls(&self) -> &[u64] {
        &kvm_vcpu::IOCTLS
    }

    fn runner(&self, cpu: CpuId) -> Result<Box<dyn GuestRunner + '_>> {
        let kvm_vcpus =
            self.vms.iter().map(|vm| vm.cpus.contains(cpu).then(|| KvmVcpu::new(&self.device, vm, cpu)));
        Ok(Box::new(Runner {
            guests: self,
            cpu,
            kvm_vcpus: kvm_vcpus.map(Option::transpose).collect::<Result<_>>()?,
        }))
    }

    fn start(&self) {
        let exit_cost = self.exit_cost.load(SeqCst).saturating_mul(self.counter().scale) >> 32;
        self.vms.iter().for_each(|vm| vm.memory.window.exit_cost().store(exit_cost, SeqCst));
    }

    fn finish(&self) -> Result {
        self.device.check_counter()
    }
}

impl Drop for KvmGuests {
    fn drop(&mut self) {
        let share = self.vms.len().div_ceil(CLOSING_THREADS);
        threads::scope(|scope| {
            while self.vms.len() > share {
                let some = self.vms.split_off(self.vms.len() - share);
                // If there is no thread to be had, they are closed here.
                let _ = threads::Builder::new().spawn_scoped(scope, || drop(some));
            }
            self.vms.clear();
        });
    }
}

struct Runner<'a> {
    guests: &'a KvmGuests,
    cpu: CpuId,
    /// By VM, for those that may run here.
    kvm_vcpus: Vec<Option<KvmVcpu<'a>>>,
}

impl GuestRunner for Runner<'_> {
    fn boot(&mut self, thread: &mut Thread, is_cancelled: &dyn Fn() -> bool) -> Result {
        (0..self.kvm_vcpus.len()).try_for_each(|vm| self.prepare(vm, thread, is_cancelled))?;
        self.time_exit(thread)
    }

    fn reply(&mut self, vm: VmId, vcpu: CpuId, reply: u64) {
        self.guests.vms[vm.index()].vcpus[vcpu.index()].lock().rax = reply;
    }

    fn enter(&mut self, vm: VmId, vcpu: CpuId) -> Result<Exit> {
        let kvm_vcpu = self.kvm_vcpus[vm.index()].as_mut().expect("a vCPU runs only where its mask allows");
        kvm_vcpu.enter(&mut self.guests.vms[vm.index()].vcpus[vcpu.index()].lock())
    }
}

impl Runner<'_> {
    /// Warms up the KVM vCPU of one VM. One of a VM's CPUs also runs it up to the hypercall that ends its boot.
    fn prepare(&mut self, index: usize, thread: &mut Thread, is_cancelled: &dyn Fn() -> bool) -> Result {
        let (vm, Some(kvm_vcpu)) = (&self.guests.vms[index], &mut self.kvm_vcpus[index]) else {
            return Ok(());
        };
        if vm.cpus.iter().nth(index % vm.cpus.len()) != Some(self.cpu) {
            return kvm_vcpu.warm_up();
        }
        let (registers, mut ticks) = (&mut *vm.vcpus[0].lock(), 0);
        while !is_cancelled() {
            thread.set_alarm(Nanos::ZERO, TICK);
            if kvm_vcpu.enter(registers)? != Exit::Interrupted {
                break;
            }
            thread.acknowledge();
            ticks += 1;
            if ticks == TICK_LIMIT {
                vm.fault.get_or_init(|| Fault::Runaway { pc: registers.rip });
            }
        }
        Ok(())
    }

    /// Measures what an exit and an entry take, if any guest may run here.
    fn time_exit(&mut self, thread: &mut Thread) -> Result {
        const TRIES: usize = 9;
        let Some(kvm_vcpu) = self.kvm_vcpus.iter_mut().flatten().find(|kvm_vcpu| kvm_vcpu.is_usable()) else {
            return Ok(());
        };
        let mut times = [0; TRIES];
        for time in &mut times {
            // A pending interrupt would end the entry before it began.
            thread.acknowledge();
            let start = tsc::read();
            kvm_vcpu.warm_up()?;
            *time = tsc::read() - start;
        }
        times.sort_unstable();
        self.guests.exit_cost.fetch_min(times[TRIES / 2], SeqCst);
        Ok(())
    }
}
