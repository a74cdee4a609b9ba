//! Linux's scheduling policies as weights and slices, which are all that lagvisor's scheduler has.

use lagvisor_base::error::Result;
use lagvisor_scenario::values;
use lagvisor_sched::Nanos;

use super::super::json::Json;
use super::micros;

/// The keys that this reads, in a task or a phase.
pub const KEYS: [&str; 10] = [
    "policy",
    "priority",
    "dl-runtime",
    "dl-period",
    "dl-deadline",
    "deadline",
    "util_min",
    "util_max",
    "taskgroup",
    "nodes_membind",
];

#[derive(Clone, Copy, PartialEq)]
pub enum Policy {
    Other,
    Batch,
    Idle,
    Fifo,
    RoundRobin,
    Deadline,
}

/// `nice` or `weight`, and its value. Either is both a key of a thread's table and a step.
pub type Priority = (&'static str, i32);

impl Policy {
    /// The policy that a value names, with a warning for each but the one that is modelled.
    pub fn read(value: &Json<'_>) -> Result<Self> {
        let names = [
            ("SCHED_OTHER", Self::Other),
            ("SCHED_NORMAL", Self::Other),
            ("SCHED_BATCH", Self::Batch),
            ("SCHED_IDLE", Self::Idle),
            ("SCHED_FIFO", Self::Fifo),
            ("SCHED_RR", Self::RoundRobin),
            ("SCHED_DEADLINE", Self::Deadline),
        ];
        let name = value.text()?.trim();
        let policy = values::choice("policy", &names)(name).map_err(|error| value.at.locate(error))?;
        let instead = match policy {
            Self::Other => return Ok(policy),
            Self::Batch => "its threads keep their nice level, but may preempt when they wake",
            Self::Idle => "its threads get the weight of 3 that Linux gives them",
            Self::Fifo | Self::RoundRobin => "its threads get nice -20, whatever their priority",
            Self::Deadline => "its threads get nice -20, with their runtime as their slice and no budget",
        };
        value.at.warn(format!("{} is not modelled: {instead}", name.to_uppercase()));
        Ok(policy)
    }

    /// The priority of a task or phase under this policy.
    pub fn priority(self, object: &Json<'_>) -> Result<Priority> {
        for key in ["util_min", "util_max", "taskgroup", "nodes_membind"] {
            if let Some(value) = object.get(key).filter(|value| !matches!(value.text(), Ok("" | "-1"))) {
                value.at.warn(format!("`{key}` is not modelled, and is left out"));
            }
        }
        Ok(match self {
            Self::Other | Self::Batch => {
                ("nice", object.read("priority", |it| it.integer(-20..=19))?.unwrap_or(0))
            }
            Self::Idle => ("weight", 3),
            Self::Fifo | Self::RoundRobin | Self::Deadline => ("nice", -20),
        })
    }

    /// The slice that a task asks for, within Linux's bounds. With phases, `runtime` is an older name for it.
    pub fn slice(self, task: &Json<'_>) -> Result<Option<Nanos>> {
        let older = || task.get("phases").and_then(|_| task.get("runtime"));
        let Some(value) = task.get("dl-runtime").or_else(older) else { return Ok(None) };
        let asked = micros(value)?;
        if asked == Nanos::ZERO || matches!(self, Self::Idle | Self::Fifo | Self::RoundRobin) {
            return Ok(None);
        }
        let slice = asked.clamp(Nanos::micros(100), Nanos::millis(100));
        if slice != asked {
            value.at.warn(format!("a slice of {asked} becomes {slice}, within the bounds that Linux sets"));
        }
        Ok(Some(slice))
    }
}
