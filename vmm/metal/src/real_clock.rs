//! A run on the real clock: every CPU steps the VMM at its own pace, and timers and IPIs end its waits.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::ops::ControlFlow;
use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::{AtomicBool, AtomicUsize};

use lagvisor_abi::{Plan, Ring};
use lagvisor_arch::{Cpu, Interrupt, Trap, counter, send_ipi};
use lagvisor_runtime::Platform;
use lagvisor_sched::{CpuId, Nanos};
use lagvisor_vmm::{Action, Doorbell, Exit, Hardware, RealTime, Vmm};

use crate::vm::{Vcpu, Vm};
use crate::{FIRST, lab};

/// How often the first CPU looks at the mailbox.
const MAILBOX_INTERVAL: Nanos = Nanos::millis(20);
/// QEMU's TLB starts with 256 entries, and doubles only when it is found well used at a flush. So a CPU,
/// which may never change guests, flushes it after an eighth of the time that has passed, within these limits.
const TLB_FLUSH: [Nanos; 2] = [Nanos::millis(20), Nanos::millis(500)];
/// A wait shorter than this is spun: QEMU's timers are about this late.
const SHORTEST_SLEEP: Nanos = Nanos::micros(30);
/// About what a guest's kick takes under QEMU: an exit, the worker's wake-up, and a switch to it and back.
const KICK_COST: Nanos = Nanos::micros(25);

struct Machine;

impl Hardware for Machine {
    #[inline]
    fn counter(&self) -> u64 {
        counter()
    }

    fn send_ipi(&self, cpu: CpuId) {
        send_ipi(cpu);
    }

    #[inline]
    fn ring(&self) -> Ring<'_> {
        lab::ring()
    }

    fn wait_for_reader(&self) -> ControlFlow<()> {
        lab::heartbeat();
        ControlFlow::Continue(())
    }
}

/// What all CPUs share.
pub struct RealRun {
    vmm: Vmm,
    vms: &'static [Vm],
    machine: Arc<RealTime<Machine>>,
    scale: u64,
    started: AtomicBool,
    serving: AtomicUsize,
}

impl RealRun {
    /// A run whose clock has yet to start. `scale` is the counter's.
    pub fn new(plan: &Plan, vms: &'static [Vm], scale: u64) -> Self {
        let cpus = plan.host.topology.cpu_count();
        let windows: Vec<_> = vms.iter().map(|vm| vm.window.clone()).collect();
        windows.iter().for_each(|window| window.exit_cost().store(KICK_COST.0, SeqCst));
        let machine = Arc::new(RealTime::new(Machine, cpus, windows.clone()));
        let vmm = Vmm::new(plan, windows, machine.clone());
        if !plan.switch.published.is_empty() {
            vmm.attach(crate::uplink::open(plan.has_packed_rings()));
        }
        Self { vmm, vms, machine, scale, started: false.into(), serving: cpus.into() }
    }

    /// Runs `cpu` until the machine is switched off. The first CPU starts the clock, so it must call this last.
    pub fn serve(&self, mut cpu: Cpu) -> ! {
        let id = cpu.id();
        if id == FIRST {
            self.start();
        }
        while !self.started.load(SeqCst) {
            cpu.wait();
        }

        let mut cpu_loop = CpuLoop {
            run: self,
            cpu,
            doorbell: self.machine.doorbell(id),
            alarm: Nanos::MAX,
            mailbox_due: if id == FIRST { Nanos::ZERO } else { Nanos::MAX },
            flush_due: Nanos::ZERO,
        };
        cpu_loop.serve();
        if self.serving.fetch_sub(1, SeqCst) == 1 {
            lab::finish();
        }
        loop {
            cpu_loop.cpu.wait();
        }
    }

    fn start(&self) {
        let cpus = self.serving.load(SeqCst);
        self.machine.start(self.scale);
        self.started.store(true, SeqCst);
        (1..cpus).map(CpuId::from_index).for_each(send_ipi);
    }
}

/// One CPU's part in the run.
struct CpuLoop<'a> {
    run: &'a RealRun,
    cpu: Cpu,
    doorbell: &'a Doorbell,
    /// When the timer will fire.
    alarm: Nanos,
    /// When to look at the mailbox.
    mailbox_due: Nanos,
    /// When to flush the TLB.
    flush_due: Nanos,
}

impl CpuLoop<'_> {
    fn serve(&mut self) {
        let mut exit = None;
        loop {
            // The step handles all earlier kicks. A later one ends the wait that follows.
            self.doorbell.reset();
            match self.run.vmm.step(self.cpu.id(), exit.take()) {
                Action::Compute { until } => while self.time_before(until).is_some() {},
                Action::Idle { until } => self.idle(until),
                Action::Run { vm, vcpu, reply, until } => {
                    self.run.machine.make_room(vm);
                    exit = Some(self.run_guest(self.run.vms[vm.index()].vcpu(vcpu, reply), until));
                }
                Action::Stop => return,
            }
        }
    }

    fn idle(&mut self, until: Nanos) {
        while let Some(now) = self.time_before(until) {
            if until - now > SHORTEST_SLEEP && self.listen(now, until) {
                let interrupt = self.cpu.wait();
                self.note(interrupt);
            }
        }
    }

    fn run_guest(&mut self, mut vcpu: Vcpu, until: Nanos) -> Exit {
        while self.time_before(until).is_some_and(|now| self.listen(now, until)) {
            match vcpu.enter(&mut self.cpu) {
                Trap::Interrupt(interrupt) => self.note(interrupt),
                Trap::Hypercall(registers) => return Exit::Hypercall(registers),
                Trap::Fault(fault) => return Exit::Fault(fault),
            }
        }
        Exit::Interrupted
    }

    /// The time, unless `until` or a kick has come. Every wait asks, so periodic work is done here too.
    fn time_before(&mut self, until: Nanos) -> Option<Nanos> {
        let now = self.run.machine.now();
        if now >= self.mailbox_due {
            self.mailbox_due = now + MAILBOX_INTERVAL;
            lab::heartbeat();
            if lab::interrupted() {
                self.run.vmm.interrupt();
            }
        }
        if now >= self.flush_due {
            self.flush_due = now + (now / 8).clamp(TLB_FLUSH[0], TLB_FLUSH[1]);
            self.cpu.flush_tlb();
        }
        (now < until && !self.doorbell.has_rung()).then_some(now)
    }

    /// Arranges for an interrupt by `until`, or at the next kick. False if one has come already.
    fn listen(&mut self, now: Nanos, until: Nanos) -> bool {
        let until = self.run.machine.next_reading(now, until);
        // Setting the timer wakes a thread of QEMU's, so one that will fire too soon is left to do so.
        if until < self.alarm {
            self.alarm = until;
            self.cpu.set_timer(until - now);
        }
        self.doorbell.listen()
    }

    fn note(&mut self, interrupt: Interrupt) {
        if interrupt == Interrupt::Timer {
            self.alarm = Nanos::MAX;
        }
    }
}
