//! The simulator: the real hypervisor and the real guests, on a machine that is an event queue.
//!
//! It is a platform, not a second implementation. Only `run` steps and the plan's stated costs take time,
//! and it uses no threads, so a run is a pure function of its plan.

use std::cell::RefCell;
use std::mem;
use std::ops::{ControlFlow, Range};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use lagvisor_abi::{Plan, Record, RingReader, Source, VmId, Window};
use lagvisor_guest::Guest;
use lagvisor_runtime::Platform;
use lagvisor_sched::{CpuId, Nanos};
pub use lagvisor_vmm::Watchdog;
use lagvisor_vmm::{Action, EventQueue, Exit, Vmm};

/// Records in the order of events.
#[derive(Default)]
pub struct Batch {
    records: Vec<Record>,
    /// Where the records of a guest are. The rest are the host's.
    guests: Vec<(VmId, Range<usize>)>,
}

impl Batch {
    /// Gives `sink` every record, as many at a time as are one kernel's. Returns `Break` if it ever did.
    pub fn deliver(&self, mut sink: impl FnMut(Source, &[Record]) -> ControlFlow<()>) -> ControlFlow<()> {
        let (mut next, mut stops) = (0, false);
        let mut give = |source, end| {
            let records = &self.records[mem::replace(&mut next, end)..end];
            stops |= !records.is_empty() && sink(source, records).is_break();
        };
        for (vm, range) in &self.guests {
            give(Source::Host, range.start);
            give(Source::Guest(*vm), range.end);
        }
        give(Source::Host, self.records.len());
        if stops { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }
}

/// How far a run has come. Another thread may watch it, and stop it.
#[derive(Default)]
#[repr(align(128))]
pub struct Progress {
    steps: AtomicU64,
    now: AtomicU64,
    kernel: AtomicUsize,
    is_stopping: AtomicBool,
}

impl Progress {
    /// How often a CPU has stepped. This stands still while a policy or a guest program does not return.
    pub fn steps(&self) -> u64 {
        self.steps.load(Relaxed)
    }

    /// The simulated time.
    pub fn now(&self) -> Nanos {
        Nanos(self.now.load(Relaxed))
    }

    /// The kernel that is running, or was at a panic.
    pub fn kernel(&self) -> Source {
        self.kernel
            .load(Relaxed)
            .checked_sub(1)
            .map_or(Source::Host, |vm| Source::Guest(VmId::from_index(vm)))
    }

    /// Interrupts the run at its next step.
    pub fn stop(&self) {
        self.is_stopping.store(true, Relaxed);
    }

    fn enter(&self, kernel: Source) {
        self.kernel.store(kernel.index(), Relaxed);
    }
}

/// What the hypervisor has asked of the machine.
#[derive(Default)]
struct Outbox {
    kicks: Vec<CpuId>,
    records: Vec<Record>,
}

thread_local! {
    /// A run never leaves its thread, so a record need not take a lock.
    static OUTBOX: RefCell<Outbox> = RefCell::default();
}

/// Records leave the outbox this many at a time. A batch's memory was last in another core's cache, and if each were
/// written there by itself, the next lock would wait for it.
const RECORDS_PER_COPY: usize = 128;

#[derive(Default)]
struct Machine {
    now: AtomicU64,
}

impl Platform for Machine {
    fn now(&self) -> Nanos {
        Nanos(self.now.load(Relaxed))
    }

    fn kick(&self, cpu: CpuId) {
        OUTBOX.with_borrow_mut(|outbox| outbox.kicks.push(cpu));
    }

    fn record(&self, record: Record) {
        OUTBOX.with_borrow_mut(|outbox| outbox.records.push(record));
    }
}

/// Hands over the last records when the run ends, even by a panic.
struct Delivery<'a> {
    batch: Batch,
    sink: &'a mut dyn FnMut(Batch) -> ControlFlow<()>,
}

impl Drop for Delivery<'_> {
    fn drop(&mut self) {
        self.batch.records.append(&mut OUTBOX.take().records);
        _ = (self.sink)(mem::take(&mut self.batch));
    }
}

/// Runs `plan`, whose clock must be modelled, and gives `sink` every record, about `size` at a time. In a quiet
/// spell it gets fewer, or none, so that it can always interrupt the run with `Break`.
///
/// Each VM has one of `windows`.
pub fn run(
    plan: &Plan,
    windows: &[Window],
    progress: &Progress,
    size: usize,
    sink: &mut dyn FnMut(Batch) -> ControlFlow<()>,
) {
    let machine = Arc::new(Machine::default());
    let Delivery { batch, sink, .. } = &mut Delivery { batch: Batch::default(), sink };
    let boot = |vm: usize| {
        progress.enter(Source::Guest(VmId::from_index(vm)));
        Guest::new(&plan.vms[vm].guest, windows[vm].clone(), None)
    };
    let guests: Vec<_> = (0..plan.vms.len()).map(boot).collect();
    progress.enter(Source::Host);
    let mut readers: Vec<_> = guests.iter().map(|_| RingReader::default()).collect();
    let vmm = Vmm::new(plan, windows.to_vec(), machine.clone());
    let mut events = EventQueue::new(plan.host.topology.cpu_count(), plan.host.costs.kick);

    let (mut interrupted, mut steps) = (false, 0u64);
    while let Some(cpu) = events.next() {
        machine.now.store(events.now().0, Relaxed);
        progress.now.store(events.now().0, Relaxed);
        let mut exit = None;
        let until = loop {
            if interrupted || progress.is_stopping.load(Relaxed) {
                vmm.interrupt();
            }
            let action = vmm.step(cpu, exit);
            steps += 1;
            progress.steps.store(steps, Relaxed);
            let is_due = OUTBOX.with_borrow_mut(|Outbox { kicks, records }| {
                while let Some(cpu) = kicks.pop() {
                    events.kick(cpu);
                }
                let is_due = batch.records.len() + records.len() >= size || steps.is_multiple_of(1 << 16);
                if is_due || records.len() >= RECORDS_PER_COPY || matches!(action, Action::Run { .. }) {
                    batch.records.append(records);
                }
                is_due
            });
            if is_due {
                // The last step takes it a little past its size.
                let next = Batch { records: Vec::with_capacity(size + size / 8), guests: Vec::new() };
                interrupted |= sink(mem::replace(batch, next)).is_break();
            }
            match action {
                Action::Compute { until } | Action::Idle { until } => break until,
                Action::Stop => return,
                Action::Run { vm, vcpu, reply, .. } => {
                    progress.enter(Source::Guest(vm));
                    exit =
                        Some(Exit::Hypercall(guests[vm.index()].resume(vcpu, reply.unwrap_or(0)).encode()));
                    progress.enter(Source::Host);
                    let start = batch.records.len();
                    readers[vm.index()]
                        .drain(windows[vm.index()].ring(), |record| batch.records.push(record));
                    if batch.records.len() > start {
                        batch.guests.push((vm, start..batch.records.len()));
                    }
                }
            }
        };
        events.park(cpu, until);
    }
}
