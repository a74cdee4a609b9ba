//! A run on the virtual clock: the CPUs take turns, in the order that the simulator's [`EventQueue`] gives.
//!
//! One CPU runs at a time. It steps the VMM and enters guests until it is told to compute or idle. It then parks
//! in the queue, wakes the CPU that is due next by an IPI, and sleeps. Only the queue advances the clock, so
//! waiting for the lab to drain a ring takes no time, and no record is lost.

use alloc::sync::Arc;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU16, AtomicU64};

use lagvisor_abi::{Plan, Record};
use lagvisor_arch::{Cpu, send_ipi};
use lagvisor_runtime::{Mutex, Platform};
use lagvisor_sched::{CpuId, Nanos};
use lagvisor_vmm::{Action, EventQueue, Vmm};

use crate::vm::Vm;
use crate::watchdog::Watchdog;
use crate::{FIRST, lab};

struct Machine {
    /// Only the running CPU takes the lock.
    events: Mutex<EventQueue>,
    /// The queue's time, which is read far more often than it changes.
    now: AtomicU64,
}

impl Platform for Machine {
    fn now(&self) -> Nanos {
        Nanos(self.now.load(Relaxed))
    }

    fn kick(&self, cpu: CpuId) {
        self.events.lock().kick(cpu);
    }

    fn record(&self, record: Record) {
        while !lab::ring().try_push(&record) {
            lab::heartbeat();
        }
    }
}

/// What all CPUs share.
pub struct VirtualRun {
    vmm: Vmm,
    vms: &'static [Vm],
    machine: Arc<Machine>,
    /// The CPU whose turn it is.
    running: AtomicU16,
}

impl VirtualRun {
    pub fn new(plan: &Plan, vms: &'static [Vm]) -> Self {
        let events = EventQueue::new(plan.host.topology.cpu_count(), plan.host.costs.kick);
        let machine = Arc::new(Machine { events: Mutex::new(events), now: 0.into() });
        let vmm = Vmm::new(plan, vms.iter().map(|vm| vm.window.clone()).collect(), machine.clone());
        Self { vmm, vms, machine, running: u16::MAX.into() }
    }

    /// Runs `cpu` until the machine is switched off. The first CPU starts the clock, so it must call this last.
    pub fn serve(&self, mut cpu: Cpu) -> ! {
        let id = cpu.id();
        let mut cpu = Watchdog::new(&mut cpu);
        if id == FIRST {
            self.run_next(id);
        }
        loop {
            while self.running.load(Acquire) != id.0 {
                cpu.wait();
            }
            let until = self.take_turn(id, &mut cpu);
            self.machine.events.lock().park(id, until);
            self.run_next(id);
        }
    }

    /// Does all that takes no time, and says until when the CPU then waits.
    fn take_turn(&self, id: CpuId, cpu: &mut Watchdog<'_>) -> Nanos {
        let mut exit = None;
        loop {
            lab::heartbeat();
            if lab::interrupted() {
                self.vmm.interrupt();
            }
            match self.vmm.step(id, exit.take()) {
                Action::Compute { until } | Action::Idle { until } => return until,
                Action::Stop => lab::finish(),
                Action::Run { vm, vcpu, reply, .. } => {
                    self.make_room(vm.index());
                    exit = Some(cpu.run(self.vms[vm.index()].vcpu(vcpu, reply)));
                }
            }
        }
    }

    /// A guest cannot wait for the lab, so it is entered only with half of its ring free.
    fn make_room(&self, vm: usize) {
        while self.vms[vm].window.ring().needs_reading() {
            lab::heartbeat();
        }
    }

    fn run_next(&self, from: CpuId) {
        let mut events = self.machine.events.lock();
        let next = events.next().expect("no CPU waits past the end of the run");
        self.machine.now.store(events.now().0, Relaxed);
        drop(events);
        self.running.store(next.0, Release);
        if next != from {
            send_ipi(next);
        }
    }
}
