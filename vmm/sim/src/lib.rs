//! The simulator: the real hypervisor and the real guests, on a machine that is an event queue.
//!
//! It is a platform, not a second implementation. Only `run` steps and the plan's stated costs take time,
//! and it uses no threads, so a run is a pure function of its plan.

use std::cell::Cell;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use lagvisor_abi::{Plan, Record, RingReader, Source, Window};
use lagvisor_guest::Guest;
use lagvisor_runtime::{Mutex, Platform};
use lagvisor_sched::{CpuId, Nanos};
pub use lagvisor_vmm::Watchdog;
use lagvisor_vmm::{Action, Agenda, Exit, Vmm};

/// Takes each record. `Break` interrupts the run.
pub type Sink<'a> = dyn FnMut(Source, Record) -> ControlFlow<()> + 'a;

/// What the hypervisor has asked of the machine during one step.
#[derive(Default)]
struct Outbox {
    kicks: Vec<CpuId>,
    records: Vec<Record>,
}

#[derive(Default)]
struct Machine {
    now: AtomicU64,
    outbox: Mutex<Outbox>,
}

impl Platform for Machine {
    fn now(&self) -> Nanos {
        Nanos(self.now.load(Relaxed))
    }

    fn kick(&self, cpu: CpuId) {
        self.outbox.lock().kicks.push(cpu);
    }

    fn record(&self, record: Record) {
        self.outbox.lock().records.push(record);
    }
}

/// Runs `plan`, whose clock must be modelled, and gives `sink` every record in the order of events.
///
/// Each VM has one of `windows`. After a panic, `inside` says which kernel was running.
pub fn run(plan: &Plan, windows: &[Window], inside: &Cell<Source>, sink: &mut Sink<'_>) {
    let machine = Arc::new(Machine::default());
    let boot = |(vm, window): (&lagvisor_abi::VmPlan, &Window)| Guest::new(&vm.guest, window.clone(), None);
    let guests: Vec<_> = plan.vms.iter().zip(windows).map(boot).collect();
    let mut readers: Vec<_> = guests.iter().map(|_| RingReader::default()).collect();
    let vmm = Vmm::new(plan, windows.to_vec(), machine.clone());
    let mut agenda = Agenda::new(plan.host.topology.cpu_count(), plan.host.costs.kick);

    let mut interrupted = false;
    while let Some(cpu) = agenda.next() {
        machine.now.store(agenda.now().0, Relaxed);
        let mut exit = None;
        let until = loop {
            if interrupted {
                vmm.interrupt();
            }
            let action = vmm.step(cpu, exit);
            let Outbox { kicks, records } = &mut *machine.outbox.lock();
            kicks.drain(..).for_each(|cpu| agenda.kick(cpu));
            records.drain(..).for_each(|record| interrupted |= sink(Source::Host, record).is_break());
            match action {
                Action::Compute { until } | Action::Idle { until } => break until,
                Action::Stop => return,
                Action::Run { vm, vcpu, reply, .. } => {
                    inside.set(Source::Guest(vm));
                    exit =
                        Some(Exit::Hypercall(guests[vm.index()].resume(vcpu, reply.unwrap_or(0)).encode()));
                    inside.set(Source::Host);
                    let take = |record| interrupted |= sink(Source::Guest(vm), record).is_break();
                    readers[vm.index()].drain(windows[vm.index()].ring(), take);
                }
            }
        };
        agenda.park(cpu, until);
    }
}
