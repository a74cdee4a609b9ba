//! What a thread does, as a flat list of steps.

use alloc::vec::Vec;

use lagvisor_sched::{CpuSet, Nanos, Weight};
use serde::{Deserialize, Serialize};

use crate::VmId;

/// A counting semaphore of one kernel, numbered from 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SemaphoreId(pub u32);

/// A mutex of one kernel, numbered from 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MutexId(pub u32);

/// A barrier of one kernel, numbered from 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BarrierId(pub u32);

/// A condition of one kernel, numbered from 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ConditionId(pub u32);

/// A periodic timer that threads of one kernel share, numbered from 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TimerId(pub u32);

/// What a timer does when a thread comes to it late.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Overrun {
    /// It counts its next period from now.
    Restart,
    /// It keeps its times, so the thread does not sleep until it has caught up.
    CatchUp,
}

/// A time drawn uniformly from `min..=max`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Span {
    /// The shortest.
    pub min: Nanos,
    /// The longest.
    pub max: Nanos,
}

/// A thread's steps.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Program {
    /// Its setup, and then one pass.
    pub steps: Vec<Step>,
    /// How many of them are setup.
    pub setup: u32,
}

/// One step.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Step {
    /// Use this much CPU time; `Nanos::MAX` for ever.
    Run(Span),
    /// Burn CPU until this much time has passed, however little of it the thread gets.
    Busy(Span),
    /// Sleep for this long.
    Sleep(Span),
    /// Sleep until the next multiple of this.
    Every(Span),
    /// Move a timer, or else the thread's own, on by a period, and sleep until then.
    Timer(Nanos, Option<TimerId>, Overrun),
    /// Give up the rest of the slice.
    Yield,
    /// Add to a semaphore.
    Post(SemaphoreId, u32),
    /// Take one from a semaphore, asleep.
    Wait(SemaphoreId),
    /// Take one from a semaphore, burning CPU.
    Spin(SemaphoreId),
    /// Take a mutex, asleep.
    Lock(MutexId),
    /// Take a mutex, burning CPU.
    Spinlock(MutexId),
    /// Release a mutex that this thread holds.
    Unlock(MutexId),
    /// Sleep until the condition is signalled, without the mutex meanwhile.
    Await(ConditionId, Option<MutexId>),
    /// Wake the thread that has awaited the condition longest, if there is one.
    Signal(ConditionId),
    /// Wake every thread that awaits the condition.
    Broadcast(ConditionId),
    /// Wait for every thread that names the barrier.
    Barrier(BarrierId),
    /// Change the thread's weight.
    Weight(Weight),
    /// Change the thread's affinity.
    Cpus(CpuSet),
    /// Do the steps up to the matching `End` this many times, at least once.
    Repeat(u64),
    /// Repeat the steps up to the matching `End` until this much time has passed, or the peer has closed.
    /// No `For` and no step on a mutex is among them.
    For(Nanos),
    /// The end of a `Repeat` or a `For`.
    End,
    /// Open a connection, once the other side accepts.
    Connect {
        /// The peer.
        vm: VmId,
        /// Its port.
        port: u16,
        /// What carries it.
        protocol: Protocol,
    },
    /// Take the next connection to a port.
    Accept {
        /// The port.
        port: u16,
        /// What carries it.
        protocol: Protocol,
    },
    /// Make this one of the thread's connections the one that later steps use. It starts with 0.
    Connection(u8),
    /// Close the thread's connection.
    Close,
    /// Send exactly this many bytes.
    Send(u64),
    /// Receive exactly this many bytes.
    Recv(u64),
    /// Send back whatever arrives over TCP, until the peer closes.
    Echo,
    /// In a guest: run the program with this number, until it returns.
    Call(u16),
}

/// What carries a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Protocol {
    /// TCP.
    Tcp,
    /// UDP: a `Send` is one datagram, or as many as the MTU makes it.
    Udp,
    /// As UDP, in bare Ethernet frames.
    Raw,
}

impl Program {
    /// Whether it uses a semaphore, a mutex, a condition or a barrier.
    pub fn uses_objects(&self) -> bool {
        use Step::*;
        self.steps.iter().any(|step| {
            matches!(step, Post(..) | Wait(_) | Spin(_) | Lock(_) | Spinlock(_) | Unlock(_) | Barrier(_))
                || matches!(step, Await(..) | Signal(_) | Broadcast(_))
        })
    }
}
