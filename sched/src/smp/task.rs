//! A task's state: the little that any CPU may read, and the rest, which its queue's lock guards.

use alloc::boxed::Box;
use alloc::sync::Arc;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use core::sync::atomic::{AtomicU32, AtomicU64};

use super::atomics::AtomicU8;
use super::vain_moves::VainMoves;
use crate::balance::Account;
use crate::cpuset::Mask;
use crate::{CpuId, Entity, GroupId, Migration, Nanos, Slot, TaskId, TaskSpec, Weight};

/// What came of a call to [`wake`](crate::Scheduler::wake).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Wakeup {
    /// The task was asleep, and is now runnable.
    Woken,
    /// It was runnable or throttled already. Its next request to sleep will be refused.
    AlreadyAwake,
    /// It has exited. Nothing was done.
    Exited,
    /// It was never added, or has been removed. Nothing was done.
    NoSuchTask,
}

/// Runnable, or throttled.
const AWAKE: u8 = 0;
/// Woken while awake: its next attempt to sleep fails, so that no wake-up is lost.
const NOTIFIED: u8 = 1;
const ASLEEP: u8 = 2;
const EXITED: u8 = 3;
const UNUSED: u8 = 4;

/// One id's entry in the table of tasks. It needs no lock.
pub(super) struct TaskEntry {
    status: AtomicU8,
    /// The CPU and the slot that the task was last put in.
    location: AtomicU64,
    /// The task that it last woke.
    pub last_wakee: AtomicU32,
}

impl TaskEntry {
    pub fn unused() -> Self {
        Self {
            status: AtomicU8::new(UNUSED),
            location: AtomicU64::new(0),
            last_wakee: AtomicU32::new(u32::MAX),
        }
    }

    /// On `Woken`, the caller must make the task runnable.
    #[inline]
    pub fn notify(&self) -> Wakeup {
        let next = |status| match status {
            ASLEEP => Some(AWAKE),
            AWAKE | NOTIFIED => Some(NOTIFIED),
            _ => None,
        };
        match self.status.fetch_update(AcqRel, Acquire, next) {
            Ok(ASLEEP) => Wakeup::Woken,
            Ok(_) => Wakeup::AlreadyAwake,
            Err(EXITED) => Wakeup::Exited,
            Err(_) => Wakeup::NoSuchTask,
        }
    }

    /// Returns whether the task is now asleep.
    #[inline]
    pub fn try_sleep(&self) -> bool {
        let next = |status| match status {
            AWAKE => Some(ASLEEP),
            NOTIFIED => Some(AWAKE),
            _ => None,
        };
        self.status.fetch_update(AcqRel, Acquire, next) != Ok(NOTIFIED)
    }

    /// Returns whether the task, which is awake, has been woken since it last took a wake-up.
    #[inline]
    pub fn take_notification(&self) -> bool {
        self.status.compare_exchange(NOTIFIED, AWAKE, AcqRel, Acquire).is_ok()
    }

    #[inline]
    pub fn is_awake(&self) -> bool {
        matches!(self.status.load(Acquire), AWAKE | NOTIFIED)
    }

    #[inline]
    pub fn exists(&self) -> bool {
        self.status.load(Acquire) != UNUSED
    }

    pub fn mark_added(&self) {
        self.status.store(ASLEEP, Release);
    }

    /// This and `mark_removed` need the lock of the task's queue.
    pub fn mark_exited(&self) {
        if self.exists() {
            self.status.store(EXITED, Release);
        }
    }

    pub fn mark_removed(&self) {
        // An exchange, because loom does not order a plain store against a waker's update.
        self.status.swap(UNUSED, AcqRel);
    }

    #[inline]
    pub fn location(&self) -> (CpuId, Slot) {
        let location = self.location.load(Acquire);
        (CpuId((location >> 32) as u16), Slot::from_index(location as u32 as usize))
    }

    #[inline]
    pub fn set_location(&self, cpu: CpuId, slot: Slot) {
        self.location.store(u64::from(cpu.0) << 32 | slot.index() as u64, Release);
    }
}

/// What a task has done since the balancer last looked at it.
#[derive(Default)]
pub(super) struct Usage {
    pub service: Nanos,
    /// For how long it was runnable, not counting the time since `runnable_since`.
    pub runnable: Nanos,
    pub runnable_since: Nanos,
    pub vain_moves: VainMoves,
    pub moved: bool,
    pub yielded: bool,
    pub throttled: bool,
}

/// What a task takes from queue to queue, beside its [`Entity`]. It is boxed, so that a move copies none of it.
pub(super) struct TaskState {
    pub mask: Arc<Mask>,
    pub group: Option<GroupId>,
    /// The weight that it asked for.
    pub weight: Weight,
    /// Whether that counts in its group's active weight.
    pub active_in_group: bool,
    /// A hash of its groups' active weights when its own was last worked out.
    pub group_weights_seen: u64,
    /// Whether it has ever been woken.
    pub started: bool,
    pub throttled: bool,
    pub last_waker: Option<TaskId>,
    /// Whether its last wake-up may still end a turn before the minimum. Each may do so once.
    pub may_be_urgent: bool,
    /// Whether its last sleep was too short to make it a sleeper.
    pub barely_slept: bool,
    /// When it last woke, how long it has run since, and how long it had waited in all when it went back to sleep.
    pub woke_at: Nanos,
    pub ran: Nanos,
    pub waited: Nanos,
    /// The longest that it has lately run between two sleeps. It forgets an eighth at each.
    pub burst: Nanos,
    /// Whether it is a *hog*: a fair task that has run for a whole slice since it woke.
    pub is_hog: bool,
    /// Until when it makes no move that may gain nothing: to a less loaded CPU, or for a hand-off.
    pub stays_until: Nanos,
    /// Its place in its CPU's list of tasks for the balancer.
    pub sample_index: Option<usize>,
    /// When the balancer last looked at it.
    pub sampled_at: Nanos,
    pub usage: Usage,
    pub account: Account,
}

impl TaskState {
    pub fn new(spec: &TaskSpec, mask: Arc<Mask>) -> Box<Self> {
        Box::new(Self {
            mask,
            group: spec.group,
            weight: spec.weight,
            active_in_group: false,
            group_weights_seen: 0,
            started: false,
            throttled: false,
            last_waker: None,
            may_be_urgent: false,
            barely_slept: false,
            woke_at: Nanos::ZERO,
            ran: Nanos::ZERO,
            waited: Nanos::ZERO,
            burst: Nanos::ZERO,
            is_hog: false,
            stays_until: Nanos::ZERO,
            sample_index: None,
            sampled_at: Nanos::MAX,
            usage: Usage::default(),
            account: Account::default(),
        })
    }
}

/// A task between two queues.
pub(super) struct Transfer {
    pub entity: Entity,
    pub state: Box<TaskState>,
    pub from: CpuId,
    pub to: CpuId,
    pub cause: Migration,
}
