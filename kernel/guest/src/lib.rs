//! A lagvisor guest: the runtime on vCPUs.
//!
//! It is the same code in the simulator, under QEMU and on KVM, because it makes no hypercall itself:
//! [`Guest::resume`] returns each one to whoever runs it. It takes no interrupts either, and looks at its
//! vCPU's page between polls instead.

#![no_std]

extern crate alloc;

mod host;
mod kicks;
mod net;
mod programs;
mod vcpu;

use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::AtomicBool;

use host::Host;
use kicks::KickBatcher;
use lagvisor_abi::{GuestPlan, Window};
use lagvisor_runtime::{Kernel, Mutex, Workload};
use lagvisor_sched::{Nanos, TaskId};
use net::{Endpoint, Stack};
use programs::Caller;
use vcpu::Pending;

/// On the real clock: reads the time since the run began, without an exit.
pub type Counter = Box<dyn Fn() -> Nanos + Send + Sync>;

/// The names of the programs that a step can call, by number.
pub fn programs() -> impl Iterator<Item = &'static str> {
    programs::PROGRAMS.iter().map(|&(name, _)| name)
}

/// One guest, shared by its vCPUs.
pub struct Guest {
    kernel: Kernel,
    host: Arc<Host>,
    /// The task that each queue pair's interrupt wakes.
    pollers: Vec<TaskId>,
    pending: Vec<Mutex<(Pending, KickBatcher)>>,
    kick_gap: Option<Nanos>,
    /// Whether the host has yet to be told that the threads with a `repeat` have ended.
    done_unreported: AtomicBool,
}

impl Guest {
    /// The guest of `plan`. Without a `counter`, its clock is the one that the host keeps in the window.
    pub fn new(plan: &GuestPlan, window: Window, counter: Option<Counter>) -> Self {
        let stack = Stack::new(plan, &window).map(Arc::new);
        let host = Arc::new(Host::new(window, counter));
        let kernel = Kernel::new(&plan.kernel, host.clone());
        Workload::spawn(&kernel, &plan.kernel, |task| {
            let network = stack.clone().map(|stack| Endpoint::new(stack, task, &plan.kernel));
            Caller { task: task.clone(), host: host.clone(), network }
        });
        let pollers = stack.as_ref().map_or(Vec::new(), |stack| stack.spawn_pollers(&kernel));
        Self {
            pollers,
            pending: plan.kernel.topology.cpus().map(|_| Mutex::default()).collect(),
            kick_gap: plan.net.as_ref().and_then(|net| net.kick_gap),
            done_unreported: AtomicBool::new(kernel.unfinished() > 0),
            kernel,
            host,
        }
    }
}
