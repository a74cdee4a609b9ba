//! The hypervisor, on any platform: a kernel whose tasks are vCPUs, I/O workers and the host's threads.
//!
//! A platform calls [`Vmm::step`] on each CPU, does the [`Action`] that it gets, and calls again.

#![no_std]

extern crate alloc;

mod deadlock;
mod doorbell;
mod ending;
mod event_queue;
mod net;
mod real_time;
mod vcpu;
mod vcpu_state;
mod vm;
mod watchdog;

use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::Relaxed;

use deadlock::DeadlockDetector;
pub use doorbell::Doorbell;
use ending::Finish;
pub use event_queue::EventQueue;
use lagvisor_abi::{Clock, Ending, Fault, Plan, Role, VmId, Window};
use lagvisor_runtime::{Kernel, Mutex, Next, Outcome, Platform, Workload};
use lagvisor_sched::{CpuId, Nanos, TaskId};
use net::Network;
#[cfg(any(test, feature = "checks"))]
pub use net::checks;
pub use net::vhost_user::{Connection, Descriptor, Listener, Received};
pub use net::{Delivery, Interrupt, Link, Region};
pub use real_time::{Hardware, RealTime};
use vcpu::Vcpu;
use vcpu_state::Publisher;
use vm::Vm;
pub use watchdog::Watchdog;

/// What a platform is to do with a CPU. A kick ends it early, even one that came before it began.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Action {
    /// Be busy.
    Compute {
        /// Until this.
        until: Nanos,
    },
    /// Enter a guest. On a modelled clock it runs to its next hypercall, and no time passes.
    Run {
        /// The VM.
        vm: VmId,
        /// Its vCPU.
        vcpu: CpuId,
        /// The answer to its last exit, if that was a hypercall.
        reply: Option<u64>,
        /// When to interrupt it.
        until: Nanos,
    },
    /// Wait.
    Idle {
        /// Until this.
        until: Nanos,
    },
    /// The run is over.
    Stop,
}

/// Why a guest came back from [`Action::Run`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    /// The timer, or a kick.
    Interrupted,
    /// It made a hypercall, with these registers.
    Hypercall([u64; 4]),
    /// It raised an exception, or broke another rule.
    Fault(Fault),
}

/// The hypervisor of one run, shared by all CPUs.
pub struct Vmm {
    kernel: Kernel,
    vms: Vec<Arc<Vm>>,
    network: Arc<Network>,
    finish: Arc<Finish>,
    deadlocks: DeadlockDetector,
    /// For each CPU, the vCPU that it last entered.
    entered: Vec<Mutex<(VmId, CpuId)>>,
    modelled: bool,
    /// Whether guests are interrupted regularly, so that the [`Watchdog`] can sample them.
    watched: bool,
}

impl Vmm {
    /// The hypervisor of `plan`, with the window of each of its VMs.
    pub fn new(plan: &Plan, windows: Vec<Window>, platform: Arc<dyn Platform>) -> Self {
        let finish = Arc::new(Finish::new(plan, platform.clone()));
        let vms: Vec<_> =
            windows.into_iter().zip(&plan.vms).map(|(window, vm)| Vm::new(plan, vm, window)).collect();
        let kernel = Kernel::new(&plan.host, Publisher::wrap(platform, plan, &vms));

        let network = Arc::new(Network::new(plan, &vms));

        Workload::spawn(&kernel, &plan.host, |_| ());
        for (id, task) in
            plan.host.tasks.iter().enumerate().map(|(index, task)| (TaskId::from_index(index), task))
        {
            let (network, start) = (network.clone(), Nanos::ZERO);
            match task.role {
                Role::Vcpu { vm, index } => {
                    let (vm, finish) = (vms[vm.index()].clone(), finish.clone());
                    kernel.spawn(id, start, |task| Vcpu::new(task, vm, index, network, finish).run());
                }
                Role::Worker { vm, queue } => {
                    kernel.spawn(id, start, async move |task| network.worker(&task, vm, queue).await)
                }
                Role::Helper { cpu } => {
                    kernel.spawn(id, start, async move |task| network.helper(&task, cpu).await)
                }
                Role::Uplink => kernel.spawn(id, start, async move |task| network.uplink(&task).await),
                Role::PortControl { port } => {
                    kernel.spawn(id, start, async move |task| network.port_control(&task, port).await)
                }
                Role::PortWorker { port } => {
                    kernel.spawn(id, start, async move |task| network.port_worker(&task, port).await)
                }
                Role::Thread { .. } | Role::Poller { .. } => {}
            }
        }
        let entered = plan.host.topology.cpus().map(|_| Mutex::default()).collect();
        let modelled = plan.host.clock == Clock::Modelled;
        let (deadlocks, watched) = (DeadlockDetector::new(plan), plan.has_calls() && !modelled);
        Self { kernel, vms, network, finish, deadlocks, entered, modelled, watched }
    }

    /// Says what `cpu`, the calling CPU, does next. `exit` is how its last [`Action::Run`] ended.
    #[inline(always)]
    pub fn step(&self, cpu: CpuId, exit: Option<Exit>) -> Action {
        self.step_until(cpu, exit, Nanos::MAX)
    }

    /// Likewise, but it returns soon after `limit` even if tasks have more to do.
    #[inline(always)]
    pub fn step_until(&self, cpu: CpuId, exit: Option<Exit>, limit: Nanos) -> Action {
        let (finish, kernel) = (&*self.finish, &self.kernel);
        let outcome = exit.map_or(Outcome::Plain, |exit| self.leave_guest(cpu, exit));
        let next = kernel.step(cpu, outcome, |now| now >= limit || finish.is_due(kernel, now));
        let (now, end) = (kernel.now(), finish.duration);
        if now >= self.deadlocks.next_check() {
            self.deadlocks.check(cpu, kernel, &self.vms, finish);
        }
        if finish.check(kernel, now, matches!(next, Next::Idle { until: Nanos::MAX })) {
            return Action::Stop;
        }
        match next {
            Next::Again => Action::Compute { until: now },
            Next::Compute { budget, until } => Action::Compute { until: until.min(now + budget).min(end) },
            Next::Idle { until } => Action::Idle { until: until.min(end) },
            Next::Call { words, until, .. } => self.enter_guest(cpu, words, now, until.min(end)),
        }
    }

    #[inline(never)]
    fn enter_guest(&self, cpu: CpuId, words: [u64; 4], now: Nanos, until: Nanos) -> Action {
        let (vm, vcpu, reply) = vcpu::decode_entry(words);
        *self.entered[cpu.index()].lock() = (vm, vcpu);
        if self.modelled {
            self.vms[vm.index()].window.clock().store(now.0, Relaxed);
        }
        let next_sample = if self.watched { now.next_multiple(Watchdog::INTERVAL) } else { Nanos::MAX };
        Action::Run { vm, vcpu, reply, until: until.min(next_sample) }
    }

    #[inline(never)]
    fn leave_guest(&self, cpu: CpuId, exit: Exit) -> Outcome {
        let ((vm, vcpu), wake) = (*self.entered[cpu.index()].lock(), |task| self.kernel.wake(cpu, task));
        self.network.kick_pairs(vm, self.vms[vm.index()].page(vcpu).take_delayed_kicks(), wake);
        match exit {
            Exit::Hypercall(words) => return Outcome::Answered(words),
            Exit::Fault(fault) => self.vms[vm.index()].stop(&self.finish, cpu, vcpu, fault, wake),
            Exit::Interrupted => {}
        }
        Outcome::Plain
    }

    /// Joins the switch to the outside through `link`, which the plan's `Role::Uplink` task polls.
    pub fn attach(&self, link: Box<dyn Link>) {
        self.network.attach(link);
    }

    /// Gives the plan's vhost-user port number `port` its socket. Call this before any CPU's first step.
    pub fn listen(&self, port: u16, listener: Box<dyn Listener>) {
        self.network.listen(port, listener);
    }

    /// Wakes the tasks that wait for `interrupt`. `cpu` is the calling CPU.
    pub fn raise(&self, cpu: CpuId, interrupt: Interrupt) {
        self.network.raise(interrupt, |task| self.kernel.wake(cpu, task));
    }

    /// Ends the run now, unless it has ended.
    pub fn interrupt(&self) {
        self.finish.end(Ending::Interrupted, self.finish.now());
    }
}
