//! A line of Linux's trace, reduced to what the analysis needs.

use lagvisor_sched::Nanos;

use super::fields::State;

/// A task, and its name as an index into the trace's names. Name 0 is unknown, and pid 0 is idle.
#[derive(Clone, Copy)]
pub struct Thread {
    pub pid: u32,
    pub name: u32,
}

#[derive(Clone, Copy)]
pub struct Event {
    pub at: Nanos,
    pub cpu: u16,
    /// The task at the head of the line. In a container, perf gives it another pid there than in the fields.
    pub head: Option<Thread>,
    pub what: What,
}

#[derive(Clone, Copy)]
pub enum What {
    Switch {
        prev: Thread,
        state: State,
        next: Thread,
    },
    /// The task was woken for the CPU `target`. `last` is the CPU that it last ran on, if the event says.
    Wake {
        stage: Stage,
        task: Thread,
        target: u16,
        last: Option<u16>,
        in_interrupt: Option<bool>,
    },
    Migrate {
        task: Thread,
        from: u16,
        to: u16,
    },
    /// The task at the head of the line has run for at least this long.
    Runtime(Nanos),
    /// It enters a guest, or has left one.
    Guest {
        is_exit: bool,
    },
    /// Any other event. It still shows who was running.
    Other,
    /// The trace says that some of the CPU's next events are missing.
    Lost,
    /// Not in the trace: a switch of this CPU is missing, at this time or later.
    MissingSwitch,
    /// Not in the trace: this task is known to run from now on, though no switch said so.
    Found(Thread),
}

/// Which of Linux's three events tells of a wake-up.
#[derive(Clone, Copy, PartialEq)]
pub enum Stage {
    /// `sched_waking`: on the waker's CPU, before the wakee's is chosen, and maybe before it has left its own.
    Waking,
    /// `sched_wakeup`: when the wakee is queued, which its own CPU may do.
    Queued,
    /// `sched_wakeup_new`: likewise, for a new task.
    New,
}
