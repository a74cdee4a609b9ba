//! What a hook may use while it runs, and what it leaves behind. One thread simulates a whole run, so this is that
//! thread's, and a script's functions need no argument to reach it.

use std::cell::RefCell;

use lagvisor_sched::{CpuId, Nanos, Random, TaskId};

/// Its buffers are emptied and never freed, as the script would be charged for each new one.
#[derive(Default)]
pub struct Call {
    /// The hook that is running, if any is.
    pub hook: &'static str,
    /// The clock, in the hooks that have one.
    pub now: Option<Nanos>,
    /// A copy of the queue's random stream, in the hooks that may change a queue.
    pub random: Option<Random>,
    pub timer: Option<Nanos>,
    /// In `balance`: the moves so far.
    pub moves: Vec<(TaskId, CpuId)>,
    /// From `load` and `balance`, these wait for the next hook, which has a queue to give them to.
    pub printed: String,
    pub error: Option<Failure>,
    /// After an error, no hook is called again in that run.
    pub has_failed: bool,
}

/// A cause, and the lines that show where.
pub struct Failure {
    pub cause: String,
    pub snippet: String,
}

thread_local! {
    pub static CALL: RefCell<Call> = RefCell::default();
}

impl Call {
    /// The error for a `function` that the running hook may not use.
    pub fn refuse(&self, function: &str) -> String {
        match self.hook {
            "" => format!("`{function}` cannot be used outside a function"),
            hook => format!("`{function}` cannot be used in `{hook}`"),
        }
    }
}
