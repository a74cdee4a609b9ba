//! A KVM vCPU belongs to one thread, and runs whichever of its VM's vCPUs the scheduler gives that thread.
//!
//! Moving a KVM vCPU to another thread waits for an RCU grace period on Linux 6.12: some 16 ms. So none ever
//! moves. A guest's whole state is its general registers, and those travel in the page that KVM shares with
//! us, which makes a migration as cheap as any other entry.

use std::io;

use kvm_bindings::{KVMIO, kvm_regs, kvm_signal_mask, kvm_sregs};
use kvm_ioctls::{SyncReg, VcpuExit, VcpuFd};
use lagvisor_abi::Fault;
use lagvisor_abi::boot::HYPERCALL;
use lagvisor_hosted::{Cannot, Error, Result, SIGNAL, check};
use lagvisor_sched::CpuId;
use lagvisor_vmm::Exit;
use vmm_sys_util::ioctl::{_IOC_NONE, _IOC_READ, _IOC_WRITE, ioctl_expr, ioctl_with_ref};

use crate::ring0::{self, GENERAL_PROTECTION, HYPERCALL_ENTRY, HYPERCALL_RETURN, PAGE_FAULT, PORT};
use crate::vm::{self, Vm};
use crate::{Device, tsc};

const KVM_SET_SIGNAL_MASK: u64 = ioctl_expr(_IOC_WRITE, KVMIO, 0x8b, size_of::<kvm_signal_mask>() as u32);
/// Those that running a vCPU takes: `KVM_RUN` and `KVM_GET_SREGS`.
pub const IOCTLS: [u64; 2] = [
    ioctl_expr(_IOC_NONE, KVMIO, 0x80, 0),
    ioctl_expr(_IOC_READ, KVMIO, 0x83, size_of::<kvm_sregs>() as u32),
];

pub struct KvmVcpu<'a> {
    fd: VcpuFd,
    vm: &'a Vm,
    cpu: CpuId,
}

impl<'a> KvmVcpu<'a> {
    /// The one for `vm` on the host's `cpu`.
    pub fn new(device: &Device, vm: &'a Vm, cpu: CpuId) -> Result<Self> {
        let mut fd = vm.memory.machine.create_vcpu(cpu.0.into()).or_cannot("create a KVM vCPU")?;
        fd.set_cpuid2(&device.cpuid).or_cannot("set a KVM vCPU's features")?;
        let special = fd.get_sregs().map(|reset| ring0::special_registers(reset, cpu, vm.memory.root));
        special.and_then(|special| fd.set_sregs(&special)).or_cannot("put a KVM vCPU in ring 3")?;
        tsc::share(&fd)?;
        unblock_signal_in_guest(&fd).or_cannot("set a KVM vCPU's signal mask")?;
        fd.set_sync_valid_reg(SyncReg::Register);
        Ok(Self { fd, vm, cpu })
    }

    /// False once its VM has faulted, which leaves a KVM vCPU in ring 0.
    pub fn is_usable(&self) -> bool {
        self.vm.fault.get().is_none()
    }

    /// Makes one hypercall. That shows that guests run here, and a first entry is too slow for a timed run.
    pub fn warm_up(&mut self) -> Result {
        match self.run(&mut vm::at(HYPERCALL_ENTRY))? {
            Exit::Fault(fault) => {
                Err(Error::new(format!("this KVM cannot run a guest in ring 3: {fault:?}")))
            }
            _ => Ok(()),
        }
    }

    /// Runs a vCPU until it makes a hypercall or goes wrong, or until [`SIGNAL`] is pending.
    pub fn enter(&mut self, registers: &mut kvm_regs) -> Result<Exit> {
        if let Some(&fault) = self.vm.fault.get() {
            return Ok(Exit::Fault(fault));
        }
        Ok(match self.run(registers)? {
            Exit::Fault(fault) => Exit::Fault(*self.vm.fault.get_or_init(|| fault)),
            exit => exit,
        })
    }

    /// The same, whatever the VM's other vCPUs have done.
    fn run(&mut self, registers: &mut kvm_regs) -> Result<Exit> {
        self.fd.sync_regs_mut().regs = *registers;
        self.fd.set_sync_dirty_reg(SyncReg::Register);
        let (called, interrupted) = match self.fd.run() {
            Ok(VcpuExit::FailEntry(code, _)) => {
                return Err(host_error("KVM_EXIT_FAIL_ENTRY, hardware reason", code));
            }
            Ok(VcpuExit::InternalError) => {
                // SAFETY: after this exit, that is the member of the union which KVM has filled in.
                let code = unsafe { self.fd.get_kvm_run().__bindgen_anon_1.internal.suberror };
                return Err(host_error("KVM_EXIT_INTERNAL_ERROR, suberror", code.into()));
            }
            Ok(VcpuExit::Unknown) => {
                // SAFETY: likewise.
                let code = unsafe { self.fd.get_kvm_run().__bindgen_anon_1.hw.hardware_exit_reason };
                return Err(host_error("KVM_EXIT_UNKNOWN, hardware reason", code));
            }
            Ok(exit) => (matches!(exit, VcpuExit::IoOut(PORT, _)), false),
            Err(error) if error.errno() == libc::EINTR => (false, true),
            // This includes EAGAIN: at a VM's first entry KVM starts a thread for it, which counts as ours.
            Err(error) => return Err(error).or_cannot("run a KVM vCPU"),
        };
        *registers = self.fd.sync_regs_mut().regs;

        // KVM may stop on an `out` and finish it at the next entry, by stepping over it if that entry is at
        // the same address. So no vCPU may be left there: one that is interrupted there has made its call.
        let pc = registers.rip as usize;
        if pc == HYPERCALL && (called || interrupted) || pc == HYPERCALL_RETURN && called {
            registers.rip = HYPERCALL_RETURN as u64;
            return Ok(Exit::Hypercall([registers.rdi, registers.rsi, registers.rdx, registers.rcx]));
        }
        if interrupted && ring0::exception(registers.rip).is_none() {
            return Ok(Exit::Interrupted);
        }
        self.diagnose(registers.rip).map(Exit::Fault)
    }

    /// What a guest did that stopped it at `pc`.
    fn diagnose(&self, pc: u64) -> Result<Fault> {
        let special = self.fd.get_sregs().or_cannot("read a KVM vCPU's registers")?;
        let saved_pc = self.vm.memory.word(ring0::saved_pc(self.cpu));
        Ok(match ring0::exception(pc) {
            // It has jumped to a handler, and was interrupted before it could fault.
            Some(_) if special.cs.dpl != 0 => Fault::Memory { address: pc, pc },
            Some(PAGE_FAULT) => Fault::Memory { address: special.cr2, pc: saved_pc },
            Some(code) => Fault::Exception { code, pc: saved_pc },
            // It has used the port in some other way. KVM answers an instruction that it cannot emulate
            // in ring 3 with an exception, so that does not come here.
            None => Fault::Exception { code: GENERAL_PROTECTION, pc },
        })
    }
}

/// KVM or the CPU has failed, through no fault of the guest.
fn host_error(exit: &str, code: u64) -> Error {
    Error::new(format!("KVM could not run a vCPU: {exit} {code:#x}"))
        .help("see what `dmesg` says of kvm; --platform qemu runs the same guests without it")
}

/// Has [`SIGNAL`], which the thread keeps blocked, end `KVM_RUN`.
fn unblock_signal_in_guest(fd: &VcpuFd) -> io::Result<()> {
    #[repr(C, packed)]
    struct Mask {
        bytes: u32,
        blocked: u64,
    }
    let mask = Mask { bytes: 8, blocked: !(1 << (SIGNAL - 1)) };
    // SAFETY: the call only reads a length, and as many bytes after it.
    check(unsafe { ioctl_with_ref(fd, KVM_SET_SIGNAL_MASK, &mask) })
}
