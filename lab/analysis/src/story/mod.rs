//! Decisions in words, and the story of the longest wait: what `explain`, `report` and the page all tell.
//!
//! A story needs only wake-ups and switches, so Linux's traces have one too. Where the scheduler recorded
//! its reasons they are quoted; where it did not, none is guessed.

mod finder;
mod history;
mod run;
mod text;
pub mod words;

use std::sync::Arc;

use lagvisor_abi::{KernelPlan, Source};
use lagvisor_sched::{CpuId, CpuSet, Finding, Migration, Nanos, Preemption, Reason, TaskId};

pub use self::finder::StoryFinder;
use self::history::Occupancy;
pub use self::run::LongestWaits;
use self::words::Candidate;
use crate::tracker::{WaitEnd, Wakeup};

/// What users call the tasks and CPUs of each kernel.
pub trait Names {
    /// As in `db/query/3`.
    fn task(&self, source: Source, task: TaskId) -> String;
    /// As in `CPU 3`, or `db/vcpu0`.
    fn cpu(&self, source: Source, cpu: CpuId) -> String;
    /// The plan of a kernel, unless that is Linux.
    fn plan(&self, _source: Source) -> Option<&KernelPlan> {
        None
    }
    /// As in `1200.035 ms`.
    fn instant(&self, at: Nanos) -> String {
        words::instant(at)
    }
}

/// One wait, from runnable to running.
#[derive(Clone, Debug)]
pub struct Story {
    pub source: Source,
    pub task: TaskId,
    /// Where it waited last.
    pub cpu: CpuId,
    pub from: Nanos,
    pub to: Nanos,
    /// Where it waited first.
    first_cpu: CpuId,
    /// Whether it was the task's first.
    is_start: bool,
    notes: Notes,
    end: WaitEnd,
    /// Who had the CPUs of its own kernel meanwhile.
    kernel: Occupancy,
    /// For a guest's task: who had the host's, while the task's vCPU waited too.
    host: Occupancy,
}

/// What is noted of a wait while it lasts.
#[derive(Clone, Debug)]
struct Notes {
    beginning: Beginning,
    /// The CPUs that the task may use, if that is known.
    mask: Option<Arc<CpuSet>>,
    /// When it came to its present CPU.
    arrived: Nanos,
    /// The CPU on which it has stayed longest, and when.
    longest_stay: (CpuId, [Nanos; 2]),
    /// How often it was moved, and why last.
    moves: (u64, Option<Migration>),
    /// The answer when it last asked to preempt, with its own numbers and the runner's.
    verdict: Option<(Preemption, [Candidate; 2])>,
    /// The picks that it lost, and those of them in which it was not eligible.
    lost: u64,
    ineligible: u64,
    throttled: Nanos,
}

#[derive(Clone, Copy, Debug)]
enum Beginning {
    /// `refused` is an idle CPU that its waker passed over.
    Woken {
        wakeup: Wakeup,
        refused: Option<(CpuId, Finding)>,
    },
    Preempted {
        by: Option<TaskId>,
        reason: Option<Reason>,
        numbers: Option<Candidate>,
    },
}
