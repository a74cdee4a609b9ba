//! What the scheduler needs from the kernel around it: a clock, a lock, and a way to reach another CPU.

use core::cell::RefCell;

use crate::{CpuId, Event, Nanos};

/// The machine that a [`Scheduler`](crate::Scheduler) decides for.
///
/// Its methods are called with a queue locked, and must not call the scheduler.
pub trait Machine {
    /// The lock around each CPU's queue. `RefCell` will do where one thread plays every CPU.
    type Lock<T>: Lock<T>;

    /// A clock that all CPUs share. It may start anywhere, and wrap.
    fn now(&self) -> Nanos;

    /// Makes `cpu` call [`schedule`](crate::Scheduler::schedule) soon, after any call that it is in now.
    /// `from` is the calling CPU, and may be the same.
    fn kick(&self, from: CpuId, cpu: CpuId);

    /// Makes `cpu`, which is the calling CPU, call `schedule` within `time`. A kernel that can bring its timer forward
    /// spares it the decision that would only have said so.
    fn decide_within(&self, cpu: CpuId, _time: Nanos) {
        self.kick(cpu, cpu);
    }

    /// Takes note of what happened on the queue of `cpu`.
    fn record(&self, _at: Nanos, _cpu: CpuId, _event: Event) {}

    /// Whether to record the numbers behind each decision too.
    fn explains(&self) -> bool {
        false
    }

    /// In a guest: the time that `cpu` has spent waiting for a host CPU, all told.
    fn stolen(&self, _cpu: CpuId, _now: Nanos) -> Nanos {
        Nanos::ZERO
    }

    /// In a guest: what the host says of `cpu`.
    fn presence(&self, _cpu: CpuId) -> Presence {
        Presence::Running
    }
}

/// Mutual exclusion. The scheduler holds one queue's lock at a time, and briefly.
pub trait Lock<T> {
    /// A lock around `value`.
    fn new(value: T) -> Self;
    /// Calls `f` with the lock held.
    fn with<R>(&self, f: impl FnOnce(&mut T) -> R) -> R;
}

impl<T> Lock<T> for RefCell<T> {
    fn new(value: T) -> Self {
        Self::new(value)
    }

    fn with<R>(&self, f: impl FnOnce(&mut T) -> R) -> R {
        f(&mut self.borrow_mut())
    }
}

/// What a vCPU is doing, as far as a waker in the guest should care.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Presence {
    /// It wants a host CPU and has none.
    Preempted,
    /// It is on a host CPU.
    Running,
    /// It is halted, and its host CPU is free.
    Halted,
    /// It is halted, and its host CPU is running something else.
    HaltedBusy,
}
