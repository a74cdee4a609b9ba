//! One host CPU's thread: it applies the seccomp filter, boots its share of the guests, and then steps the VMM.

use std::hint::spin_loop;
use std::sync::atomic::Ordering::SeqCst;

use lagvisor_abi::Fault;
use lagvisor_runtime::Platform;
use lagvisor_sched::{CpuId, Nanos};
use lagvisor_vmm::{Action, Doorbell, Exit};

use crate::Machine;
use crate::error::Result;
use crate::kvm_vcpu::KvmVcpu;
use crate::steal::Meter;
use crate::thread::{Thread, counter};

/// A wait shorter than this is spun: Linux takes about as long to wake a thread.
const SHORTEST_SLEEP: Nanos = Nanos::micros(50);
/// A guest's turn is at least this long, or on a slow host it might end before its first instruction.
const SHORTEST_TURN: Nanos = Nanos::micros(30);
/// A booting guest is stopped after this many ticks. If Linux keeps the thread off its CPU, however long,
/// that is one tick: so they measure the time that the guest really had.
const TICK_LIMIT: u32 = 1000;
const TICK: Nanos = Nanos::millis(3);

pub struct Cpu<'a> {
    machine: &'a Machine,
    id: CpuId,
    thread: Thread,
    doorbell: &'a Doorbell,
    /// By VM, for those that may run here.
    kvm_vcpus: Vec<Option<KvmVcpu<'a>>>,
}

impl<'a> Cpu<'a> {
    /// Makes the calling thread the CPU `id`, on Linux's CPU `pin`, until the run is over.
    pub fn run(machine: &'a Machine, id: CpuId, pin: u32) -> Result {
        let thread = Thread::pin(pin)?;
        machine.host.hardware.thread_ids[id.index()].get_or_init(|| thread.id);
        let kvm_vcpus =
            machine.vms.iter().map(|vm| vm.cpus.contains(id).then(|| KvmVcpu::new(&machine.device, vm, id)));
        let kvm_vcpus = kvm_vcpus.map(Option::transpose).collect::<Result<_>>()?;
        machine.filter.apply()?;

        let mut cpu = Self { machine, id, thread, doorbell: machine.host.doorbell(id), kvm_vcpus };
        (0..machine.vms.len()).try_for_each(|vm| cpu.prepare(vm))?;
        machine.arrive(cpu.time_exit()?);
        cpu.await_start();
        cpu.serve()
    }

    /// Warms up the KVM vCPU of one VM. One of a VM's CPUs also runs it up to the hypercall that ends its boot.
    fn prepare(&mut self, index: usize) -> Result {
        let (machine, Some(kvm_vcpu)) = (self.machine, &mut self.kvm_vcpus[index]) else { return Ok(()) };
        let vm = &machine.vms[index];
        if vm.cpus.iter().nth(index % vm.cpus.len()) != Some(self.id) {
            return kvm_vcpu.warm_up();
        }
        let (registers, mut ticks) = (&mut *vm.vcpus[0].lock(), 0);
        while !machine.is_interrupted() && !machine.is_abandoned() {
            self.thread.set_alarm(Nanos::ZERO, TICK);
            if kvm_vcpu.enter(registers)? != Exit::Interrupted {
                break;
            }
            self.thread.acknowledge();
            ticks += 1;
            if ticks == TICK_LIMIT {
                vm.fault.get_or_init(|| Fault::Runaway { pc: registers.rip });
            }
        }
        Ok(())
    }

    /// The counts that an exit and an entry take, if any guest may run here.
    fn time_exit(&mut self) -> Result<Option<u64>> {
        const TRIES: usize = 9;
        let Some(kvm_vcpu) = self.kvm_vcpus.iter_mut().flatten().find(|kvm_vcpu| kvm_vcpu.is_usable()) else {
            return Ok(None);
        };
        let mut times = [0; TRIES];
        for time in &mut times {
            // A pending interrupt would end the entry before it began.
            self.thread.acknowledge();
            let start = counter();
            kvm_vcpu.warm_up()?;
            *time = counter() - start;
        }
        times.sort_unstable();
        Ok(Some(times[TRIES / 2]))
    }

    fn await_start(&mut self) {
        // The last tick must not be taken for an alarm of the run, whose clock starts at 0 too.
        self.thread.forget_alarm();
        loop {
            self.doorbell.reset();
            if self.machine.has_started() || self.machine.is_abandoned() {
                return;
            }
            if self.doorbell.listen() {
                self.thread.wait();
            }
        }
    }

    fn serve(&mut self) -> Result {
        let host = &*self.machine.host;
        let (mut exit, mut meter) = (None, Meter::start(host.now()));
        loop {
            if let Some(lost) = meter.lost(host.now()) {
                host.hardware.stolen[self.id.index()].fetch_add(lost.0, SeqCst);
            }
            // The step handles all earlier kicks. A later one ends the wait that follows.
            self.doorbell.reset();
            if self.machine.is_abandoned() {
                return Ok(());
            }
            if self.machine.is_interrupted() {
                self.machine.vmm.interrupt();
            }
            match self.machine.vmm.step(self.id, exit.take()) {
                Action::Compute { until } => {
                    while self.time_before(until).is_some() {
                        spin_loop();
                    }
                }
                Action::Idle { until } => {
                    self.idle(until);
                    meter = Meter::start(host.now());
                }
                Action::Run { vm, vcpu, reply, until } => {
                    host.make_room(vm);
                    exit = Some(self.run_guest(vm.index(), vcpu, reply, until)?);
                }
                Action::Stop => return Ok(()),
            }
        }
    }

    fn idle(&mut self, until: Nanos) {
        while let Some(now) = self.time_before(until) {
            if until - now > SHORTEST_SLEEP && self.doorbell.listen() {
                self.thread.set_alarm(now, self.machine.host.next_reading(now, until));
                self.thread.wait();
            }
        }
    }

    fn run_guest(&mut self, vm: usize, vcpu: CpuId, reply: Option<u64>, until: Nanos) -> Result<Exit> {
        let registers = &mut *self.machine.vms[vm].vcpus[vcpu.index()].lock();
        registers.rax = reply.unwrap_or(registers.rax);
        while let Some(now) = self.time_before(until).filter(|_| self.doorbell.listen()) {
            self.thread.set_alarm(now, self.machine.host.next_reading(now, until).max(now + SHORTEST_TURN));
            let kvm_vcpu = self.kvm_vcpus[vm].as_mut().expect("a vCPU runs only where its mask allows");
            match kvm_vcpu.enter(registers)? {
                Exit::Interrupted => self.thread.acknowledge(),
                exit => return Ok(exit),
            }
        }
        Ok(Exit::Interrupted)
    }

    /// The time, unless `until` or a kick has come.
    fn time_before(&self, until: Nanos) -> Option<Nanos> {
        Some(self.machine.host.now()).filter(|&now| now < until && !self.doorbell.has_rung())
    }
}
