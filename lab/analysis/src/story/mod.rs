//! Decisions in words, and the story of the longest wait: what `explain`, `report` and the page all tell.
//!
//! A story needs only wake-ups and switches, so Linux's traces have one too. Where the scheduler recorded
//! its reasons they are quoted; where it did not, none is guessed.

mod finder;
mod history;
mod run;
mod telling;
pub mod words;

use std::sync::Arc;

use lagvisor_abi::Source;
use lagvisor_sched::{CpuId, CpuSet, Finding, Migration, Nanos, Placement, Preemption, Reason, TaskId};

pub use self::finder::Witness;
use self::history::Scene;
pub use self::run::RunWitness;
use self::words::Standing;

/// What users call the tasks and CPUs of each kernel.
pub trait Names {
    /// As in `db/query/3`.
    fn task(&self, source: Source, task: TaskId) -> String;
    /// As in `CPU 3`, or `db/vcpu0`.
    fn cpu(&self, source: Source, cpu: CpuId) -> String;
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
    account: Account,
    end: End,
    /// Its own kernel, meanwhile.
    scene: Scene,
    /// For a guest's task: the host, while the task's vCPU waited too.
    below: Scene,
}

/// What is noted of a wait while it lasts.
#[derive(Clone, Debug)]
struct Account {
    from: Nanos,
    beginning: Beginning,
    /// The CPUs that the task may use, if that is known.
    mask: Option<Arc<CpuSet>>,
    /// Where it began, where it is, and since when it has been there.
    first: CpuId,
    cpu: CpuId,
    arrived: Nanos,
    /// How often it was moved, and why last.
    moves: (u64, Option<Migration>),
    /// The answer when it last asked to preempt, with its own numbers and the runner's.
    verdict: Option<(Preemption, [Standing; 2])>,
    /// The picks that it lost, and those of them in which it was not eligible.
    lost: u64,
    ineligible: u64,
    throttled: Nanos,
}

#[derive(Clone, Copy, Debug)]
enum Beginning {
    Woken {
        by: Option<TaskId>,
        /// Whether this was its start.
        first: bool,
        placement: Option<Placement>,
        /// An idle CPU that its waker passed over.
        refused: Option<(CpuId, Finding)>,
    },
    /// It lost the CPU while it was runnable.
    Displaced { by: Option<TaskId>, reason: Option<Reason>, standing: Option<Standing> },
}

#[derive(Clone, Copy, Debug)]
enum End {
    Ran(Option<Reason>),
    StillWaiting,
}
