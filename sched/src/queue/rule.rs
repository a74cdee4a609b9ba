//! The one interface of a policy: the events that it hears of, and the questions that it answers.

use core::fmt;

use super::{Entity, RunQueue};
use crate::{Config, CpuId, Nanos, Overview, Presence, TaskId, Topology, VirtualTime, Weight};

/// How a policy treats its fair tasks. No method is needed: the defaults are those of [`base`](Self::base), and without
/// one they make round robin on each CPU.
///
/// One value serves every CPU of every kernel, so a rule keeps its state in [`Entity::data`] and [`RunQueue::data`].
/// Every method but `balance` is called with that queue locked. The queue also has a [clock](RunQueue::now), a
/// [timer](RunQueue::set_timer) and a [random stream](RunQueue::random).
pub trait Rule: Sync {
    /// The rule that does whatever this one leaves out, such as `Policy::LAGVISOR.rule`.
    fn base(&self) -> Option<&dyn Rule> {
        None
    }

    /// A CPU starts.
    fn init(&self, queue: &RunQueue) {
        self.base().inspect(|base| base.init(queue));
    }

    /// A task is new, and still asleep.
    fn added(&self, task: &Entity, queue: &RunQueue) {
        self.base().inspect(|base| base.added(task, queue));
    }

    /// A task has become runnable, and is about to get its place in line.
    fn woke(&self, task: &Entity, queue: &RunQueue) {
        self.base().inspect(|base| base.woke(task, queue));
    }

    /// A task's turn is over, for any reason, and lasted for `time`.
    fn ran(&self, task: &Entity, time: Nanos, queue: &RunQueue) {
        self.base().inspect(|base| base.ran(task, time, queue));
    }

    /// A task has gone to sleep, or is out of quota.
    fn blocked(&self, task: &Entity, queue: &RunQueue) {
        self.base().inspect(|base| base.blocked(task, queue));
    }

    /// A task will never run again.
    fn ended(&self, task: &Entity, queue: &RunQueue) {
        self.base().inspect(|base| base.ended(task, queue));
    }

    /// The queue's timer has fired. The runner is back in line; afterwards every waiter is asked for its `order` again,
    /// and the CPU picks.
    fn timer(&self, queue: &RunQueue) {
        self.base().inspect(|base| base.timer(queue));
    }

    /// A task's place in line, earliest first. It is asked as the task begins to wait, and after a timer.
    fn order(&self, task: &Entity) -> VirtualTime {
        self.base().map_or(task.ticket(), |base| base.order(task))
    }

    /// The same, for a rule that needs the queue to answer. It is never left to `base`.
    fn order_on(&self, task: &Entity, _queue: &RunQueue) -> VirtualTime {
        self.order(task)
    }

    /// Which waiter runs next. There is at least one, and the last runner is among them if it is runnable.
    fn pick<'q>(&self, queue: &'q RunQueue) -> Option<&'q Entity> {
        self.base().map_or_else(|| queue.first_to_arrive(), |base| base.pick(queue))
    }

    /// How much longer the runner may go on while others wait.
    fn turn(&self, runner: &Entity, queue: &RunQueue) -> Nanos {
        self.base().map_or(runner.slice_left(), |base| base.turn(runner, queue))
    }

    /// Whether it is EEVDF's pick. Only then do the switches `adaptive_slice` and `sleep_credit` apply. It is asked once.
    fn picks_by_deadline(&self) -> bool {
        self.base().is_some_and(Rule::picks_by_deadline)
    }

    /// Whether a wakee should end the runner's turn: at once, after the runner has run this much longer,
    /// or not at all.
    fn preempts(&self, wakee: &Entity, runner: &Entity, queue: &RunQueue) -> Option<Nanos> {
        self.base()?.preempts(wakee, runner, queue)
    }

    /// The virtual runtime at which a task joins, if not the one that its lag gives it. A new weight then leaves its
    /// virtual runtime as it is, and not its lag.
    fn place(&self, task: &Entity, queue: &RunQueue) -> Option<VirtualTime> {
        self.base()?.place(task, queue)
    }

    /// The virtual runtime at which a runner that yields goes on, if it is not to give up whatever it is owed.
    fn yields(&self, task: &Entity, queue: &RunQueue) -> Option<VirtualTime> {
        self.base()?.yields(task, queue)
    }

    /// What a task of this weight counts for when CPUs are compared.
    fn load(&self, weight: Weight) -> Weight {
        self.base().map_or(weight, |base| base.load(weight))
    }

    /// The CPU for a task that wakes, if not the one that the switches would find. `queue` is where it last was.
    fn select_cpu(&self, task: &Entity, waking: Waking, queue: &RunQueue, cpus: &dyn Cpus) -> Option<CpuId> {
        self.base()?.select_cpu(task, waking, queue, cpus)
    }

    /// Which waiter of `victim` the CPU `thief` takes, if any, instead of going idle. It is asked of each queue that
    /// has a waiter for the thief, the nearest first, until one is taken. This needs the switch `pull`.
    fn steal<'q>(&self, victim: &'q RunQueue, thief: CpuId, cpus: &dyn Cpus) -> Option<&'q Entity> {
        match self.base() {
            Some(base) => base.steal(victim, thief, cpus),
            None => victim.waiters().find(|waiter| cpus.allows(waiter, thief)),
        }
    }

    /// Sees the whole machine, once in each balance interval in which a task waits, and may move tasks. It returns
    /// false to leave that to the switches. This needs the switch `rotation` or `periodic_balance`.
    fn balance(&self, machine: &Overview<'_>) -> bool {
        self.base().is_some_and(|base| base.balance(machine))
    }

    /// Gives `show` the rule's own numbers for a task, such as its level, to be recorded with each decision about it.
    /// How often it is called depends on what is recorded, so it must change nothing.
    fn values(&self, task: &Entity, queue: &RunQueue, show: &mut dyn FnMut(&str, i64)) {
        self.base().inspect(|base| base.values(task, queue, show));
    }

    /// Why the task that `pick` returns wins, for those who ask to have a run explained.
    fn criterion(&self) -> &'static str {
        self.base().map_or("it is first in line", Rule::criterion)
    }

    /// Likewise, why `preempts` says no.
    fn why_no_preemption(&self) -> &'static str {
        self.base().map_or("the policy lets the runner finish its turn", Rule::why_no_preemption)
    }
}

/// The circumstances of a wake-up.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Waking {
    /// Whether it is the task's start.
    pub is_first: bool,
    /// The task that wakes it and that task's CPU, unless a timer does.
    pub by: Option<(TaskId, CpuId)>,
}

/// What a rule may know of other CPUs without their locks. It may be a moment out of date.
pub trait Cpus {
    /// Which CPUs there are, and what they share.
    fn topology(&self) -> &Topology;

    /// What `cpu` has last told the others.
    fn status(&self, cpu: CpuId) -> CpuStatus;

    /// Whether a task of the locked queue may use `cpu`.
    fn allows(&self, task: &Entity, cpu: CpuId) -> bool;
}

/// One CPU, as others see it.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct CpuStatus {
    /// Whether it has no task, and none is on its way.
    pub is_idle: bool,
    /// The number of its tasks that run or wait.
    pub runnable: usize,
    /// The sum of their [loads](Rule::load), in units of weight.
    pub load: u64,
    /// In a guest: what the host says of this vCPU.
    pub presence: Presence,
    /// What the rule last gave [`Overview::set_hint`] for it; at first 0.
    pub hint: u32,
}

/// A wrong answer from a [`Rule`]. The scheduler reports it, and goes on as if the rule had given the usual one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub enum PolicyFault {
    /// It picked no task, though one is waiting.
    PickedNothing,
    /// It picked or stole a task that is not waiting.
    PickedNotRunnable(TaskId),
    /// It sent a task to a CPU that is not in its mask.
    OutsideMask(TaskId, CpuId),
    /// It called [`RunQueue::fail`]. The message has come before, as [`Event::Text`](crate::Event::Text).
    Failed,
}

impl fmt::Display for PolicyFault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::PickedNothing => f.write_str("picked no task, though one is waiting"),
            Self::PickedNotRunnable(task) => write!(f, "picked task#{}, which is not runnable", task.0),
            Self::OutsideMask(task, cpu) => {
                write!(f, "sent task#{} to CPU {}, which it may not use", task.0, cpu.0)
            }
            Self::Failed => f.write_str("failed"),
        }
    }
}

/// A way to schedule, known by name.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct Policy {
    /// What users call it.
    pub name: &'static str,
    /// What it is, in a line.
    pub summary: &'static str,
    /// Its preset.
    pub config: Config,
    /// How it treats its fair tasks.
    pub rule: &'static dyn Rule,
    /// The seed of its random streams.
    pub seed: u64,
    /// Whether its slice is that of eight CPUs or more, and [is shorter](Self::config_on) on fewer, as Linux's is.
    pub scales_slice: bool,
}
