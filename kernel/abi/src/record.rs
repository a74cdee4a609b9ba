//! Trace records: all that the lab ever learns of a run, on every platform.

use lagvisor_sched::{CpuId, Event, Nanos, TaskId};
use serde::{Deserialize, Serialize};

use crate::{NetEvent, VmId};

/// The kernel that made a record. A guest's records are as untrusted as the guest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Source {
    /// The hypervisor.
    Host,
    /// A guest.
    Guest(VmId),
}

impl Source {
    /// Its place in a list of the host and then each guest.
    pub const fn index(self) -> usize {
        match self {
            Self::Host => 0,
            Self::Guest(vm) => vm.index() + 1,
        }
    }
}

/// Something that happened on one CPU of one kernel. Task and CPU ids are that kernel's.
///
/// A kernel's records arrive in causal order. On the real clock, `at` never falls among one CPU's
/// `Sched` entries, but may step back a little otherwise.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Record {
    /// When, since the start of the run.
    pub at: Nanos,
    /// Where.
    pub cpu: CpuId,
    /// What.
    pub entry: Entry,
}

/// What a [`Record`] says.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Entry {
    /// The scheduler acted.
    Sched(Event),
    /// A thread finished a pass through its steps.
    Loop {
        /// The thread.
        task: TaskId,
        /// How long the pass took.
        took: Nanos,
    },
    /// A thread began a step that changes its weight or affinity, that may make it wait for others, or that is its
    /// first after its setup.
    Step {
        /// The thread.
        task: TaskId,
        /// An index into its program's steps.
        index: u32,
    },
    /// A thread stopped spinning on a semaphore or a mutex.
    Spun {
        /// The thread.
        task: TaskId,
        /// The CPU time that it burnt.
        time: Nanos,
    },
    /// This thread is in a cycle of threads that each wait for a mutex of the next. `None` means that every
    /// thread that could release a waiter is waiting too.
    Deadlocked(Option<TaskId>),
    /// A device or a network stack counted something.
    Net {
        /// The task that did.
        task: TaskId,
        /// What.
        event: NetEvent,
    },
    /// On the real clock: a timer, a kick or a poll held up a decision for this long. Only a CPU's worst
    /// yet, and those over a millisecond, are recorded.
    Late(Nanos),
    /// On the real clock, on the host: the run's clock has just stood still.
    Paused {
        /// For how long.
        time: Nanos,
        /// Whether the host stopped it, to let its records be read. Otherwise none of its CPUs was running.
        for_reader: bool,
    },
    /// On the real clock: a task kept the CPU for far too long without an `await`.
    Stuck {
        /// The task.
        task: TaskId,
        /// For how long.
        time: Nanos,
    },
    /// On the host: a vCPU left its guest with a hypercall.
    Exits {
        /// The vCPU.
        task: TaskId,
        /// How many times: 1, but more in the traces of 0.1.0.
        count: u32,
    },
    /// On the host: a guest printed.
    Console {
        /// The VM.
        vm: VmId,
        /// Bytes, padded with zeros.
        text: [u8; 24],
    },
    /// On the host: a VM was stopped. The others go on.
    Fault {
        /// The VM.
        vm: VmId,
        /// The vCPU at fault.
        vcpu: CpuId,
        /// What it did.
        fault: Fault,
    },
    /// Made by the reader of a ring: this many records made no sense, or their guest says that they did not fit.
    Lost(u64),
    /// On the host: the run is over. Records with a later time do not count.
    End(Ending),
    /// A thread that waits for a lock has taken the holder's CPUs for its own, to lend it a turn there.
    CpusOf {
        /// The thread.
        task: TaskId,
        /// The holder, or the thread itself when it goes back to its own CPUs.
        holder: TaskId,
    },
    /// On Linux: what the kernel itself has counted for a task of the host, over the whole run.
    Accounted {
        /// The task.
        task: TaskId,
        /// Its CPU time.
        run: Nanos,
        /// How often it was switched to.
        switches: u64,
    },
}

/// Why a VM was stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Fault {
    /// It touched memory that is not its own.
    Memory {
        /// Where, as far as the CPU tells.
        address: u64,
        /// The instruction.
        pc: u64,
    },
    /// It ran a privileged instruction, or raised another exception.
    Exception {
        /// The architecture's vector or interruption code.
        code: u32,
        /// The instruction.
        pc: u64,
    },
    /// It made a hypercall that does not exist, or with arguments out of range.
    Hypercall {
        /// The call's number.
        number: u64,
    },
    /// It said that it cannot go on.
    Panic,
    /// Its threads are deadlocked, by its own word or over the network. The other kernels go on.
    Deadlock,
    /// It ran for seconds without a hypercall while the clock stood still: at boot, or on the virtual clock.
    Runaway {
        /// Where it was stopped.
        pc: u64,
    },
    /// It stayed in one poll of a guest program for a second or more.
    Stuck {
        /// The guest's thread. The guest wrote this, so it is untrusted.
        task: TaskId,
    },
}

/// Why a run ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Ending {
    /// Its duration passed.
    Duration,
    /// Every thread with a `repeat` ended.
    Done,
    /// Threads wait for each other, or nothing can ever run again. Each thread's last `Step` says for what.
    Deadlock,
    /// The platform was told to stop.
    Interrupted,
}
