//! The page through which a host tells a guest about one of its vCPUs.
//!
//! The guest can write all of it. The host keeps its own copy of whatever it publishes, and reads back
//! only `kicked`, `delayed_kicks` and `poll`, with which a guest can do no more than wake itself and its own workers,
//! or have itself stopped.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicU32, AtomicU64};

use lagvisor_sched::{Nanos, Presence, TaskId};

/// One vCPU's shared state. All zeros is a vCPU that has not yet run.
#[derive(Debug, Default)]
#[repr(C, align(64))]
pub struct VcpuPage {
    state: AtomicU32,
    kicked: AtomicU32,
    interrupts: AtomicU64,
    /// The steal time. While the vCPU waits, it is instead `WAITING` and the time that was not stolen, which then
    /// stands still. Both fit one word, so a reader never sees half of an update.
    steal: AtomicU64,
    /// The queue pairs that the vCPU has kicked without an exit, one bit each.
    delayed_kicks: AtomicU64,
    /// A [`Poll`]: its number above its task plus one. Zero for none.
    poll: AtomicU64,
}

/// One poll of a guest program.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Poll {
    /// The thread that runs the program.
    pub task: TaskId,
    /// Tells this poll from the thread's next.
    pub number: u32,
}

const WAITING: u64 = 1 << 63;

impl VcpuPage {
    /// What the host last published.
    pub fn state(&self) -> Presence {
        match self.state.load(Acquire) {
            1 => Presence::Running,
            2 => Presence::Halted,
            3 => Presence::HaltedBusy,
            _ => Presence::Preempted,
        }
    }

    /// Publishes the state.
    pub fn set_state(&self, state: Presence) {
        self.state.store(state as u32, Release);
    }

    /// How long the vCPU has waited for a host CPU, in total, including a wait that goes on at `now`.
    pub fn stolen(&self, now: Nanos) -> Nanos {
        match self.steal.load(Relaxed) {
            word if word & WAITING == 0 => Nanos(word),
            word => now - Nanos(word & !WAITING),
        }
    }

    /// Publishes the steal time so far, and since when it has been growing, if it is.
    pub fn set_stolen(&self, total: Nanos, waiting_since: Option<Nanos>) {
        self.steal.store(waiting_since.map_or(total.0, |since| (since - total).0 | WAITING), Relaxed);
    }

    /// The poll that the guest says the vCPU is in.
    pub fn poll(&self) -> Option<Poll> {
        let word = self.poll.load(Relaxed);
        Some(Poll { task: TaskId((word as u32).checked_sub(1)?), number: (word >> 32) as u32 })
    }

    /// Says that a poll begins, or that it has ended.
    pub fn set_poll(&self, poll: Option<Poll>) {
        let word = |Poll { task, number }| u64::from(number) << 32 | u64::from(task.0 + 1);
        self.poll.store(poll.map_or(0, word), Relaxed);
    }

    /// Asks the vCPU to take a new decision.
    pub fn kick(&self) {
        self.kicked.store(1, SeqCst);
    }

    /// Whether a kick is pending. A halt does not sleep while one is.
    pub fn is_kicked(&self) -> bool {
        self.kicked.load(SeqCst) != 0
    }

    /// Raises the interrupt of a queue pair, below 64, and kicks.
    pub fn interrupt(&self, queue: u16) {
        self.interrupts.fetch_or(1 << queue, SeqCst);
        self.kick();
    }

    /// Whether the interrupt of a queue pair has been raised, and not yet taken.
    pub fn is_interrupted(&self, queue: u16) -> bool {
        self.interrupts.load(SeqCst) & 1 << queue != 0
    }

    /// Has the host kick the worker of a queue pair, below 64, at this vCPU's next exit.
    pub fn delay_kick(&self, queue: u16) {
        self.delayed_kicks.fetch_or(1 << queue, Relaxed);
    }

    /// Whether any kick is delayed.
    #[inline]
    pub fn has_delayed_kicks(&self) -> bool {
        self.delayed_kicks.load(Relaxed) != 0
    }

    /// Takes the delayed kicks, one bit a queue pair.
    #[inline]
    pub fn take_delayed_kicks(&self) -> u64 {
        if self.has_delayed_kicks() { self.delayed_kicks.swap(0, Relaxed) } else { 0 }
    }

    /// Takes the pending kick, and returns the interrupts raised, one bit a queue pair.
    pub fn acknowledge(&self) -> u64 {
        if !self.is_kicked() {
            return 0;
        }
        self.kicked.store(0, SeqCst);
        self.interrupts.swap(0, SeqCst)
    }
}
