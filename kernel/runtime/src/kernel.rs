//! A kernel as a value: its scheduler, its tasks and its CPUs.

use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicUsize};

use lagvisor_abi::{Clock, Costs, KernelPlan, Role};
use lagvisor_sched::{Config, CpuId, Machine, Nanos, Policy, Random, Scheduler, TaskId, Topology};

use crate::executor::{Coroutine, CpuState};
use crate::mailbox::Mailbox;
use crate::platform::SchedMachine;
use crate::speed::Speeds;
use crate::timers::Timers;
use crate::{Mutex, Platform, Task};

/// Stands for the calling CPU where that is not known, so that every kick is sent.
pub(crate) const UNKNOWN_CPU: CpuId = CpuId(u16::MAX);

/// The part of a kernel that its tasks hold on to.
pub(crate) struct Shared {
    pub sched: Scheduler<SchedMachine>,
    pub mailboxes: Vec<Mailbox>,
    pub config: Config,
    pub costs: Costs,
    pub modelled: bool,
    pub deadlocked: AtomicBool,
}

impl Shared {
    #[inline]
    pub fn platform(&self) -> &dyn Platform {
        &*self.sched.machine().platform
    }

    #[inline(never)]
    pub fn wake(&self, from: CpuId, task: TaskId, by: Option<TaskId>) {
        let mailbox = &self.mailboxes[task.index()];
        // A task sets `spinning` and then reads `woken`, so one of the two sees the other.
        mailbox.woken.store(true, SeqCst);
        if mailbox.spinning.load(SeqCst) {
            self.sched.machine().kick(from, mailbox.cpu());
        }
        self.sched.wake(from, task, by);
        self.wake_donor(from, task);
    }

    /// If `task` holds a lock and may be waiting for a CPU, wakes the waiter that is to lend it a turn. Returns whether
    /// it did.
    #[inline(always)]
    pub fn wake_donor(&self, from: CpuId, task: TaskId) -> bool {
        let donor = self.mailboxes[task.index()].donor().filter(|_| self.sched.is_awake(task));
        donor.inspect(|&donor| self.wake(from, donor, None)).is_some()
    }
}

/// One kernel: the hypervisor's, or a guest's.
pub struct Kernel {
    pub(crate) shared: Arc<Shared>,
    pub(crate) topology: Topology,
    pub(crate) speeds: Option<Speeds>,
    pub(crate) coroutines: Vec<Mutex<Coroutine>>,
    pub(crate) cpus: Vec<Mutex<CpuState>>,
    pub(crate) timers: Vec<Timers>,
    /// The threads with a `repeat` that have not ended.
    pub(crate) unfinished: AtomicUsize,
}

impl Kernel {
    /// The kernel of `plan`, whose tasks do nothing until they are spawned.
    ///
    /// # Panics
    ///
    /// If the plan names a policy that does not exist.
    pub fn new(plan: &KernelPlan, platform: Arc<dyn Platform>) -> Self {
        let rule = plan.script.0.or_else(|| Some(lagvisor_policies::named(&plan.policy)?.rule));
        let mut policy = Policy::new("", "", rule.expect("the plan names a policy"), plan.config);
        // Its first task's name tells this kernel's streams from the others'.
        let name = plan.tasks.first().map_or("", |task| &task.name);
        policy.seed = Random::new(!plan.seed, name.as_bytes()).up_to(u64::MAX);
        let specs: Vec<_> = plan.tasks.iter().map(|task| task.spec.clone()).collect();
        let groups: Vec<_> = plan.groups.iter().map(|group| group.spec).collect();
        let mut topology = plan.topology.clone();
        if plan.clock == Clock::Modelled {
            topology.set_refills(plan.costs.cold_core, plan.costs.cold_cache);
        } else {
            topology = topology.at_usual_speeds();
        }
        let machine = SchedMachine::new(platform, plan);
        let shared = Shared {
            sched: Scheduler::new(machine, &topology, &policy, &specs, &groups),
            mailboxes: specs.iter().map(|_| Mailbox::default()).collect(),
            config: plan.config,
            costs: plan.costs,
            modelled: plan.clock == Clock::Modelled,
            deadlocked: AtomicBool::new(false),
        };
        let finite = |role| matches!(role, Role::Thread { repeat: Some(_), .. });
        Self {
            shared: Arc::new(shared),
            speeds: Speeds::new(&topology),
            topology,
            coroutines: plan.tasks.iter().map(|task| Mutex::new(Coroutine::new(finite(task.role)))).collect(),
            cpus: plan.topology.cpus().map(|_| Mutex::default()).collect(),
            timers: plan.topology.cpus().map(|_| Timers::new()).collect(),
            unfinished: plan.finite_threads().into(),
        }
    }

    /// Gives a task its program, and starts it at `start`. Call this before any CPU's first step.
    pub fn spawn<F>(&self, id: TaskId, start: Nanos, program: impl FnOnce(Task) -> F)
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let task = Task::new(self.shared.clone(), id);
        let waker = Arc::new(task.clone()).into();
        self.coroutines[id.index()].lock().program = Some((Box::pin(program(task)), waker));
        self.timers[0].arm(start, id);
    }

    /// Wakes `task` from outside any task, as an interrupt does. `cpu` is the calling CPU.
    pub fn wake(&self, cpu: CpuId, task: TaskId) {
        self.shared.sched.machine().enter();
        self.shared.wake(cpu, task, None);
    }

    /// The time since the run began.
    #[inline]
    pub fn now(&self) -> Nanos {
        self.shared.sched.machine().now()
    }

    /// The number of threads with a `repeat` that have not ended.
    #[inline]
    pub fn unfinished(&self) -> usize {
        self.unfinished.load(Acquire)
    }

    /// Whether threads have been found waiting for each other.
    #[inline]
    pub fn is_deadlocked(&self) -> bool {
        self.shared.deadlocked.load(Relaxed)
    }

    /// Whether every CPU is idle with no timer, so that only the outside can change anything.
    pub fn is_at_rest(&self) -> bool {
        self.shared.sched.machine().all_resting()
    }
}
