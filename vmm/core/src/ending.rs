//! When a run ends, and why.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use core::sync::atomic::{AtomicBool, AtomicUsize};

use lagvisor_abi::{Ending, Entry, Fault, KernelPlan, Plan, Record, Role, Source, VmId};
use lagvisor_runtime::{Kernel, Platform};
use lagvisor_sched::{CpuId, Nanos};

pub(crate) struct Finish {
    platform: Arc<dyn Platform>,
    pub duration: Nanos,
    cpus: usize,
    /// Whether there are threads with a `repeat`, and whether the run ends with them.
    finite: bool,
    until_done: bool,
    /// For the host and then each guest, whether it has threads of any kind.
    threads: Vec<bool>,
    /// The VMs that still have threads with a `repeat`.
    unfinished_vms: AtomicUsize,
    /// Whether frames from outside may wake a thread at any time.
    has_ports: bool,
    faulted: AtomicBool,
    over: AtomicBool,
}

impl Finish {
    pub fn new(plan: &Plan, platform: Arc<dyn Platform>) -> Self {
        let guests = || plan.vms.iter().map(|vm| &vm.guest.kernel);
        let unfinished_vms = guests().filter(|guest| guest.finite_threads() > 0).count();
        let finite = unfinished_vms + plan.host.finite_threads() > 0;
        let threads =
            |kernel: &KernelPlan| kernel.tasks.iter().any(|task| matches!(task.role, Role::Thread { .. }));
        Self {
            platform,
            duration: plan.duration,
            cpus: plan.host.topology.cpu_count(),
            finite,
            until_done: plan.until_done && finite,
            threads: [&plan.host].into_iter().chain(guests()).map(threads).collect(),
            unfinished_vms: unfinished_vms.into(),
            has_ports: plan.has_ports(),
            faulted: false.into(),
            over: false.into(),
        }
    }

    #[inline]
    pub fn now(&self) -> Nanos {
        self.platform.now()
    }

    pub fn vm_finished(&self) {
        self.unfinished_vms.fetch_sub(1, AcqRel);
    }

    /// Whether no kernel but `vm`'s has threads, so that ending the run at its word harms nobody.
    pub fn is_alone(&self, vm: VmId) -> bool {
        self.threads.iter().enumerate().all(|(kernel, &has)| !has || kernel == Source::Guest(vm).index())
    }

    /// Records that a VM was stopped, and gets its other vCPUs out of the guest.
    pub fn vm_faulted(&self, cpu: CpuId, entry: Entry) {
        // Whoever then waits for a deadlocked VM is deadlocked too.
        self.faulted.fetch_or(!matches!(entry, Entry::Fault { fault: Fault::Deadlock, .. }), Relaxed);
        self.platform.record(Record { at: self.now(), cpu, entry });
        self.kick_all();
    }

    #[inline]
    fn all_finished(&self, kernel: &Kernel) -> bool {
        kernel.unfinished() == 0 && self.unfinished_vms.load(Acquire) == 0
    }

    /// Whether `check` would end the run.
    #[inline]
    pub fn is_due(&self, kernel: &Kernel, now: Nanos) -> bool {
        self.over.load(Relaxed) || self.cause(kernel, now).is_some()
    }

    #[inline]
    fn cause(&self, kernel: &Kernel, now: Nanos) -> Option<Ending> {
        match () {
            () if now >= self.duration => Some(Ending::Duration),
            () if self.until_done && self.all_finished(kernel) => Some(Ending::Done),
            () => kernel.is_deadlocked().then_some(Ending::Deadlock),
        }
    }

    /// Ends the run if its time has come, and returns whether it is over. `resting` says that the calling
    /// CPU has nothing to wait for.
    #[inline]
    pub fn check(&self, kernel: &Kernel, now: Nanos, resting: bool) -> bool {
        // Threads that nothing will ever wake are deadlocked, unless all that were meant to end have.
        let stranded = || {
            let is_over = || self.finite && self.all_finished(kernel) || self.faulted.load(Relaxed);
            self.threads.contains(&true) && !self.has_ports && !is_over()
        };
        let stuck = || (resting && kernel.is_at_rest() && stranded()).then_some(Ending::Deadlock);
        if let Some(ending) = self.cause(kernel, now).or_else(stuck) {
            self.end(ending, now);
        }
        self.over.load(Relaxed)
    }

    #[cold]
    pub fn end(&self, ending: Ending, now: Nanos) {
        if !self.over.swap(true, AcqRel) {
            self.platform.record(Record {
                at: now.min(self.duration),
                cpu: CpuId(0),
                entry: Entry::End(ending),
            });
            self.kick_all();
        }
    }

    fn kick_all(&self) {
        (0..self.cpus).for_each(|cpu| self.platform.kick(CpuId::from_index(cpu)));
    }
}
