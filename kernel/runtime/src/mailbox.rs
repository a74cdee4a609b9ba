//! What a task and its kernel tell each other: what it waits for, how that ended, and whether it was woken.

use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicU16, AtomicU32, AtomicU64};

use lagvisor_sched::{CpuId, Nanos, Request, TaskId};

use crate::Mutex;

/// What a suspended task waits for.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) enum Wait {
    /// Nothing: it can be polled.
    #[default]
    Ready,
    /// Work, which is CPU time at speed 1, until either limit or, if it is `ends_on_wake`, a wake-up.
    Compute {
        budget: Nanos,
        until: Nanos,
        ends_on_wake: bool,
    },
    /// A wake-up or `until`, polling for the first `poll` of it.
    Park {
        until: Nanos,
        poll: Nanos,
    },
    /// The scheduler's answer to a request about the turn.
    Turn(Request),
    /// The platform's answer to the mailbox's `call`.
    Call,
    Exit,
}

/// How a wait ended.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Reply {
    /// The work that it did, and the CPU time that this took.
    pub used: Nanos,
    pub time: Nanos,
    pub woken: bool,
    /// Whether the task left the CPU meanwhile.
    pub switched: bool,
    /// Whether the mailbox's `call` now holds the answer.
    pub answered: bool,
}

/// The tags of the waits that are kept as words. Nearly every poll ends in one of the first two.
const RUN: u64 = 0;
const PARK: u64 = 1;
const OTHER: u64 = 2;

#[derive(Default)]
pub(crate) struct Mailbox {
    pub woken: AtomicBool,
    /// Whether it is burning CPU until it is woken.
    pub spinning: AtomicBool,
    pub on_cpu: AtomicBool,
    /// Where it runs, or last ran.
    pub cpu: AtomicU16,
    /// When this poll began.
    pub polled_at: AtomicU64,
    /// Costs that it has run up in this poll.
    pub charged: AtomicU64,
    /// One more than the id of the task that lends it turns while it holds a lock, or 0.
    pub donor: AtomicU32,
    /// Only the CPU that polls the task uses these three, so they are plain words wherever a lock's cost would show.
    wait: [AtomicU64; 3],
    other_wait: Mutex<Wait>,
    reply: ([AtomicU64; 2], [AtomicBool; 3]),
    pub call: Mutex<[u64; 4]>,
}

impl Mailbox {
    #[inline]
    pub fn cpu(&self) -> CpuId {
        CpuId(self.cpu.load(Relaxed))
    }

    #[inline]
    pub fn donor(&self) -> Option<TaskId> {
        self.donor.load(SeqCst).checked_sub(1).map(TaskId)
    }

    #[inline]
    pub fn set_wait(&self, wait: Wait) {
        let words = match wait {
            Wait::Compute { budget, until, ends_on_wake: false } => [RUN, budget.0, until.0],
            Wait::Park { until, poll } => [PARK, poll.0, until.0],
            _ => {
                *self.other_wait.lock() = wait;
                [OTHER, 0, 0]
            }
        };
        self.wait.iter().zip(words).for_each(|(cell, word)| cell.store(word, Relaxed));
    }

    #[inline]
    pub fn wait(&self) -> Wait {
        let [tag, time, until] = self.wait.each_ref().map(|cell| cell.load(Relaxed));
        match tag {
            RUN => Wait::Compute { budget: Nanos(time), until: Nanos(until), ends_on_wake: false },
            PARK => Wait::Park { until: Nanos(until), poll: Nanos(time) },
            _ => *self.other_wait.lock(),
        }
    }

    #[inline]
    pub fn set_reply(&self, Reply { used, time, woken, switched, answered }: Reply) {
        let (times, flags) = &self.reply;
        times.iter().zip([used, time]).for_each(|(cell, time)| cell.store(time.0, Relaxed));
        flags.iter().zip([woken, switched, answered]).for_each(|(cell, flag)| cell.store(flag, Relaxed));
    }

    #[inline]
    pub fn reply(&self) -> Reply {
        let [used, time] = self.reply.0.each_ref().map(|cell| Nanos(cell.load(Relaxed)));
        let [woken, switched, answered] = self.reply.1.each_ref().map(|cell| cell.load(Relaxed));
        Reply { used, time, woken, switched, answered }
    }

    #[inline]
    pub fn take_wake(&self) -> bool {
        self.woken.load(SeqCst) && self.woken.swap(false, SeqCst)
    }
}
