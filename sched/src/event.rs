//! What the scheduler says of its own decisions, as it makes them.
//!
//! Each event belongs to one CPU's queue and is given while that queue is locked, so the events of one
//! queue, and of one task, arrive in the order in which they happened.

use crate::{Class, CpuId, Lag, Mechanism, Nanos, PolicyFault, TaskId, VirtualTime, Weight};

/// Something that happened on one CPU's queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub enum Event {
    /// A task became runnable on this queue: it started, woke, or was released from its throttle.
    Wake {
        /// The wakee.
        task: TaskId,
        /// The task that woke it; `None` for a timer.
        by: Option<TaskId>,
        /// Why here.
        placement: Placement,
    },
    /// The running task stopped being runnable. A `Switch` follows.
    Block {
        /// The task. A throttle can also stop one that waits, and then no `Switch` need follow.
        task: TaskId,
        /// For what.
        cause: Block,
    },
    /// The running task gave up the rest of its slice, and whatever it was owed.
    Yield {
        /// The task.
        task: TaskId,
    },
    /// The CPU changed hands.
    Switch {
        /// Who had it; `None` for idle. It still waits unless a `Block` came first.
        prev: Option<TaskId>,
        /// Who has it now.
        next: Option<TaskId>,
        /// Who is charged for the turn, if that is not `next`: a hand-off. When only this changes,
        /// `prev` and `next` are the same task.
        donor: Option<TaskId>,
        /// Why the choice was made now.
        reason: Reason,
    },
    /// A task, waiting or asleep, left this queue for another.
    Depart {
        /// The task.
        task: TaskId,
    },
    /// A task came to this queue after a `Depart`. If it is asleep, its `Wake` follows.
    Arrive {
        /// The task.
        task: TaskId,
        /// Where from.
        from: CpuId,
        /// Why.
        cause: Migration,
    },
    /// The weight with which a task competes on its queue changed. Until the first of these, it is
    /// the weight that the task was declared with.
    Reweight {
        /// The task.
        task: TaskId,
        /// Its weight, after its group's shares and any catching up.
        weight: Weight,
    },
    /// This much of the time since the queue's last event was taken by a hypervisor, and not charged.
    Stolen {
        /// How much.
        time: Nanos,
    },
    /// A mechanism acted. Counting these gives its counter.
    Acted {
        /// Which.
        mechanism: Mechanism,
        /// On whom.
        task: TaskId,
    },
    /// When explaining: a pick is being made. Its `Candidate`s follow, then a `Switch` if another wins.
    Picking {
        /// The queue's virtual time.
        now: VirtualTime,
        /// The winner.
        winner: TaskId,
        /// Why the choice is made now.
        reason: Reason,
    },
    /// When explaining: one task of a pick, or the wakee and then the runner before a `Verdict`.
    Candidate {
        /// The task.
        task: TaskId,
        /// Its class. The numbers that follow mean something only if that is fair.
        class: Class,
        /// The service that it has had, in virtual time.
        vruntime: VirtualTime,
        /// Its virtual deadline.
        deadline: VirtualTime,
        /// What it is owed.
        lag: Lag,
        /// Whether virtual time has reached its `vruntime`.
        eligible: bool,
    },
    /// When explaining: a CPU that was looked at for the `Wake` that follows.
    Considered {
        /// The wakee.
        task: TaskId,
        /// The CPU.
        cpu: CpuId,
        /// What was found there.
        finding: Finding,
    },
    /// When explaining: whether a task that joined a busy queue preempts its runner.
    Verdict {
        /// The newcomer.
        task: TaskId,
        /// The answer.
        preemption: Preemption,
    },
    /// After a `Block` or a `Depart`: the task has left its queue, and takes lag along. A model of the queues
    /// needs this only to undo its own rounding, which every move would multiply.
    Carry {
        /// The task.
        task: TaskId,
        /// The lag, in millionths of a nanosecond.
        femtos: i64,
    },
    /// A task that is far ahead of its share of the machine gave up what its queue owed it.
    Forfeit {
        /// The task.
        task: TaskId,
    },
    /// The policy gave a wrong answer.
    PolicyFault(PolicyFault),
    /// One of the policy's own numbers for a task: for the winner of each pick, and after each `Candidate`.
    Value {
        /// The task.
        task: TaskId,
        /// What the policy calls it.
        name: Label,
        /// The number.
        value: i64,
    },
    /// Before a `Wake`: the sleeper is owed this much, for what it has fallen behind in its sleep. After a `Depart`,
    /// with no lag: the balancer has moved a task that is far behind, and its debt does not go along.
    Credit {
        /// The task.
        task: TaskId,
        /// Its lag.
        lag: Nanos,
    },
    /// A part of what the policy has printed.
    Text {
        /// Bytes of UTF-8, padded with zeros.
        bytes: [u8; 24],
        /// Whether it is of the message of a [`PolicyFault::Failed`].
        is_error: bool,
    },
}

/// The name of a policy's value: up to 16 letters, digits and underscores.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Label([u8; 16]);

impl Label {
    /// As much of `name` as fits.
    pub fn new(name: &str) -> Self {
        let mut bytes = name.bytes();
        Self(core::array::from_fn(|_| bytes.next().unwrap_or(0)))
    }
}

/// Any other character shows as an underscore.
impl core::fmt::Display for Label {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        let mut bytes = self.0.into_iter().take_while(|&byte| byte != 0);
        bytes.try_for_each(|byte| {
            write!(f, "{}", if byte.is_ascii_alphanumeric() { byte.into() } else { '_' })
        })
    }
}

macro_rules! reasons {
    ($(#[$doc:meta])* $name:ident { $($variant:ident $text:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
        #[non_exhaustive]
        pub enum $name {
            $(#[doc = $text] $variant,)*
        }

        impl core::fmt::Display for $name {
            fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
                f.write_str(match self { $(Self::$variant => $text,)* })
            }
        }
    };
}

reasons! {
    /// Why a task stopped being runnable.
    Block {
        Sleep "it went to sleep",
        Throttle "its VM or group has used its quota",
        Exit "it ended",
    }
}

reasons! {
    /// Why a CPU picks.
    Reason {
        Arrival "work came to an idle CPU",
        Blocked "the running task stopped",
        SliceEnd "the running task's slice was over",
        Preempted "a wakee preempted the running task",
        Deferred "a waiter's deferred preemption came due",
        Yielded "the running task yielded",
        HandOff "a turn was handed off, or handed back",
        Moved "the running task had to change CPUs",
        Outranked "a task of a higher class or priority was runnable",
        Reserve "real-time tasks had used their time in this period",
        Timer "the policy's timer fired",
        Unknown "the scheduler does not say",
    }
}

reasons! {
    /// Why a wakee went to its CPU.
    Placement {
        Pinned "it may use no other CPU",
        Previous "its last CPU was idle",
        IdleCore "an idle core in its cache domain",
        IdleThread "an idle thread in its cache domain",
        IdleFar "the nearest idle CPU was beyond its cache domain",
        LastResort "the only idle vCPUs were waiting for a host CPU",
        Polling "the CPU was only polling for a halted vCPU",
        LeastLoaded "no CPU was idle, and this was the least loaded",
        Stayed "no better CPU was found, so it stayed",
        Fastest "the fastest idle CPU",
        LowestRank "no CPU was idle, and this ran the least urgent work",
        Policy "the policy chose it",
        Unknown "the scheduler does not say",
    }
}

reasons! {
    /// What a waker found on a CPU.
    Finding {
        IdleCore "idle, with its whole core",
        Idle "idle",
        Busy "busy",
        Sibling "busy with a task of the same VM",
        LooksPreempted "idle, but its vCPU looks preempted",
        HostBusy "idle, but its host CPU is busy",
        TooDear "idle, but moving there would cost more than it saves",
    }
}

reasons! {
    /// Why a task changed CPUs.
    Migration {
        Wake "placed at wake-up",
        Pull "pulled by a CPU about to idle",
        Push "pushed to an idle CPU",
        Rotation "behind its machine-wide share",
        Balance "moved to even out the queues",
        GlobalQueue "the longest waiter of the machine",
        HandOff "brought over to be handed a turn",
        Affinity "its affinity changed",
        Rank "sent to a CPU with less urgent work",
        MoveUp "a faster CPU was idle",
        Policy "moved by the policy",
        Unknown "the scheduler does not say",
    }
}

/// Whether a task that joins a busy queue takes the CPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub enum Preemption {
    /// At once.
    Now,
    /// Once the runner has run this much longer.
    After(Nanos),
    /// No: it would win but is not yet eligible, and nothing looks again until the runner's turn ends.
    Ineligible,
    /// No: the runner comes first.
    No,
    /// No: the switch `wake_preemption` is off.
    Off,
    /// At once, because its class or priority is higher.
    Outranks,
    /// No: its class or priority is not higher, it is of the batch class, or the CPU is reserved.
    NotByClass,
}
