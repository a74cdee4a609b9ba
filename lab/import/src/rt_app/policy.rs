//! Linux's scheduling policies as a scenario's classes, nice levels and slices.

use lagvisor_base::error::Result;
use lagvisor_scenario::values;
use lagvisor_sched::Nanos;

use super::super::json::Json;
use super::super::write::quoted;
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

/// rt-app's priority for a real-time task that gives none.
const DEFAULT_PRIORITY: i32 = 10;

#[derive(Clone, Copy, Default, PartialEq)]
enum Policy {
    #[default]
    Other,
    Batch,
    Idle,
    Fifo,
    RoundRobin,
    Deadline,
}

/// A policy, with its nice level or its real-time priority.
#[derive(Clone, Copy, Default)]
pub struct Scheduling {
    policy: Policy,
    priority: i32,
}

impl Scheduling {
    /// The policy that a value names, at its default priority.
    pub fn named(value: &Json<'_>) -> Result<Self> {
        let names = [
            ("SCHED_OTHER", Policy::Other),
            ("SCHED_NORMAL", Policy::Other),
            ("SCHED_BATCH", Policy::Batch),
            ("SCHED_IDLE", Policy::Idle),
            ("SCHED_FIFO", Policy::Fifo),
            ("SCHED_RR", Policy::RoundRobin),
            ("SCHED_DEADLINE", Policy::Deadline),
        ];
        let policy =
            values::choice("policy", &names)(value.text()?.trim()).map_err(|it| value.at.locate(it))?;
        if policy == Policy::Deadline {
            value.at.approximate(
                "SCHED_DEADLINE is not modelled: its threads become fifo at priority 99, with no budget",
            );
        }
        let is_real_time = matches!(policy, Policy::Fifo | Policy::RoundRobin);
        Ok(Self { policy, priority: if is_real_time { DEFAULT_PRIORITY } else { 0 } })
    }

    /// This, after the policy and the priority that a task or a phase sets.
    pub fn after(self, object: &Json<'_>) -> Result<Self> {
        let is_set = |value: &&Json<'_>| !matches!(value.text(), Ok("" | "-1"));
        for (key, default) in [("util_min", "0"), ("util_max", "1024")] {
            if let Some(value) = object.get(key).filter(is_set).filter(|it| it.text().ok() != Some(default)) {
                value.at.approximate(format!("`{key}` is not modelled, and is left out"));
            }
        }
        if let Some(value) = object.get("nodes_membind").filter(is_set) {
            value.at.note("`nodes_membind` is left out: where memory lies is not modelled");
        }
        let mut new = object.read("policy", Self::named)?.unwrap_or(self);
        let range = match new.policy {
            Policy::Other | Policy::Batch => -20..=19,
            Policy::Fifo | Policy::RoundRobin => 1..=99,
            Policy::Idle | Policy::Deadline => return Ok(new),
        };
        new.priority = object.read("priority", |it| it.integer(range))?.unwrap_or(new.priority);
        Ok(new)
    }

    /// The keys of a thread that no step can change.
    pub fn class_keys(self) -> Vec<(&'static str, String)> {
        let (class, priority) = match self.policy {
            Policy::Other => return Vec::new(),
            Policy::Batch => ("batch", None),
            Policy::Idle => ("idle", None),
            Policy::Fifo => ("fifo", Some(self.priority)),
            Policy::RoundRobin => ("rr", Some(self.priority)),
            Policy::Deadline => ("fifo", Some(99)),
        };
        [("class", quoted(class))]
            .into_iter()
            .chain(priority.map(|it| ("priority", it.to_string())))
            .collect()
    }

    /// Its nice level, if its policy has one.
    pub fn nice(self) -> Option<i32> {
        matches!(self.policy, Policy::Other | Policy::Batch).then_some(self.priority)
    }

    /// The slice that a task asks for, within Linux's bounds. With phases, `runtime` is an older name for it.
    pub fn slice(self, task: &Json<'_>) -> Result<Option<Nanos>> {
        let older = || task.get("phases").and_then(|_| task.get("runtime"));
        let Some(value) = task.get("dl-runtime").or_else(older) else { return Ok(None) };
        let asked = micros(value)?;
        if asked == Nanos::ZERO || self.nice().is_none() {
            return Ok(None);
        }
        let slice = asked.clamp(Nanos::micros(100), Nanos::millis(100));
        if slice != asked {
            value.at.note(format!("a slice of {asked} becomes {slice}, within the bounds that Linux sets"));
        }
        Ok(Some(slice))
    }
}
