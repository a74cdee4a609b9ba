//! The interface between the lab and the init of a real Linux under QEMU.
//!
//! The two share the memory of a PCI device. The lab puts a [`Job`] there. The init's threads put [`Message`]s in one
//! ring, and the init copies the kernel's perf samples to another. The init never waits for the lab, since virtual time
//! would pass meanwhile: the lab stops QEMU whenever it is not reading.

use alloc::string::String;
use alloc::vec::Vec;
use core::ops::Range;

use lagvisor_sched::{Nanos, TaskId, TaskSpec, Weight};
use serde::{Deserialize, Serialize};

use crate::{Plan, Record, Source};

/// The most CPUs of a machine.
pub const MAX_CPUS: usize = 48;
/// The most threads of a job.
pub const MAX_THREADS: usize = 4096;

/// The size of the shared memory. It and the ranges below count words of 8 bytes.
pub const WORDS: usize = 8 << 20;
/// The job, in `postcard`.
pub const JOB: Range<usize> = 512..2 << 20;
/// A ring of slots. Each has its message's number plus one, which is written last, and then the message in `postcard`.
pub const MESSAGES: Range<usize> = JOB.end..4 << 20;
/// The size of such a slot.
pub const SLOT: usize = 8;
/// A ring of perf records, of all CPUs. Each sample has its time, its CPU and its tracepoint's raw data.
pub const SAMPLES: Range<usize> = MESSAGES.end..WORDS;

/// The first words of the shared memory. Each starts as 0.
#[derive(Clone, Copy)]
pub enum Word {
    /// From the init: 1 once it waits for a job.
    Ready,
    /// From the lab: the length of the job in bytes.
    JobBytes,
    /// From the lab: 1 asks for the run to be interrupted.
    Interrupt,
    /// From the init: how many slots have been taken.
    Messages,
    /// From the init: how many words of samples have been written.
    Samples,
    /// From the init: changes whenever a thread computes.
    Heartbeat,
}

/// What the init prints on the console before the reason why it cannot go on.
pub const FAILED: &str = "lagvisor: ";

/// One run.
#[derive(Serialize, Deserialize)]
pub struct Job {
    /// What its threads do.
    pub plan: Plan,
    /// Each comes after its parent.
    pub cgroups: Vec<Cgroup>,
    /// In the order in which they start.
    pub threads: Vec<Thread>,
}

/// A feature or a tunable of Linux's scheduler.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Setting {
    /// A name in `sched/features` of debugfs, and whether it is on.
    Feature(String, bool),
    /// A file in `sched` of debugfs, or else a sysctl without its `kernel.sched_`; and what to write to it.
    Tunable(String, String),
}

/// A cgroup of version 2.
#[derive(Serialize, Deserialize)]
pub struct Cgroup {
    /// An index into [`Job::cgroups`].
    pub parent: Option<usize>,
    /// Its shares, which [`WeightSetting::of_cgroup`] can set.
    pub shares: Weight,
    /// Its quota and its period.
    pub quota: Option<(Nanos, Nanos)>,
}

/// A Linux thread, which follows the steps of one of the plan's threads.
#[derive(Serialize, Deserialize)]
pub struct Thread {
    /// That thread's kernel.
    pub source: Source,
    /// And its number there.
    pub task: TaskId,
    /// The host's task that it is reported as: the same thread, or a vCPU that has no other.
    pub host_task: TaskId,
    /// When it is made.
    pub start: Nanos,
    /// What that task asks of the scheduler. Its `group` is an index into [`Job::cgroups`].
    pub spec: TaskSpec,
    /// Whether it has that cgroup to itself, for a weight that is no nice level's.
    pub owns_cgroup: bool,
}

/// How Linux is given a weight.
pub enum WeightSetting {
    /// As a nice level.
    Nice(i32),
    /// As a cgroup's `cpu.weight`, in which 100 stands for 1024.
    CpuWeight(u32),
}

impl WeightSetting {
    /// The nice level of exactly this weight.
    pub fn nice(weight: Weight) -> Option<i32> {
        (-20..20).find(|&nice| Weight::from_nice(nice) == Some(weight))
    }

    /// What gives a cgroup this weight, to within 3%.
    pub fn of_cgroup(weight: Weight) -> Option<Self> {
        let hundredths = weight.to_f64() * 100.0 / 1024.0;
        let rounded = ((hundredths + 0.5) as u32).min(10_000);
        let is_near = (0.97..=1.03).contains(&(f64::from(rounded) / hundredths));
        Self::nice(weight).map(Self::Nice).or(is_near.then_some(Self::CpuWeight(rounded)))
    }
}

/// The scheduler's tracepoints that are sampled.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Tracepoint {
    /// A CPU changes hands.
    Switch,
    /// A wake-up begins, where the waker runs.
    Waking,
    /// It is complete.
    Wakeup,
    /// A new thread is runnable.
    WakeupNew,
    /// A thread changes CPUs.
    Migrate,
}

impl Tracepoint {
    /// Each one, with its name in tracefs and the fields that are read.
    pub const ALL: [(Self, &str, [&str; 3]); 5] = [
        (Self::Switch, "sched_switch", ["prev_pid", "next_pid", "prev_state"]),
        (Self::Waking, "sched_waking", ["pid", "common_pid", "common_flags"]),
        (Self::Wakeup, "sched_wakeup", ["pid", "target_cpu", "pid"]),
        (Self::WakeupNew, "sched_wakeup_new", ["pid", "target_cpu", "pid"]),
        (Self::Migrate, "sched_migrate_task", ["pid", "dest_cpu", "pid"]),
    ];
}

/// What the init and its threads say.
#[derive(Serialize, Deserialize)]
pub enum Message {
    /// A tracepoint's id in this kernel, and the offsets of those fields.
    Format(Tracepoint, u16, [u16; 3]),
    /// The run begins at this time of the samples' clock. Other messages count from it.
    Began(Nanos),
    /// The thread at this index of [`Job::threads`] has this thread id.
    Made(u32, u32),
    /// That thread has taken its last step, at this time. What it does to exit is no part of the run.
    Ended(u32, Nanos),
    /// A record, as other platforms make them.
    Record(Source, Record),
    /// Every sample from before this time has been copied.
    Copied(Nanos),
    /// There is no more.
    Finished,
}
