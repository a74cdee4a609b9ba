//! rt-app's events as steps.

use std::collections::{HashMap, HashSet};

use lagvisor_base::error::Result;
use lagvisor_scenario::limits;
use lagvisor_sched::Nanos;

use super::super::draft::{Names, Step};
use super::super::json::{Json, Value};
use super::super::source::At;
use super::micros;

/// A key is an event if it starts with one of these, so that `run1` and `run2` can stand in one object.
const EVENTS: [&str; 20] = [
    "lock", "unlock", "wait", "signal", "broad", "sync", "sleep", "runtime", "run", "timer", "suspend",
    "resume", "memrun", "mem", "iorun", "yield", "barrier", "fork", "sem_post", "sem_wait",
];

/// The event that `key` is.
pub fn kind(key: &str) -> Option<&'static str> {
    EVENTS
        .into_iter()
        .find(|event| key.get(..event.len()).is_some_and(|start| start.eq_ignore_ascii_case(event)))
}

/// What the tasks of one file share.
pub struct Shared<'n> {
    names: &'n mut Names,
    given: HashMap<String, String>,
    /// What any `resume` names, and any `lock`.
    resumed: HashSet<String>,
    locked: HashSet<String>,
    /// The steps so far that the file implies, without spelling each out.
    implied: usize,
}

impl<'n> Shared<'n> {
    pub fn new(tasks: &Json<'_>, names: &'n mut Names) -> Self {
        let mut shared = Self {
            names,
            given: HashMap::new(),
            resumed: HashSet::new(),
            locked: HashSet::new(),
            implied: 0,
        };
        shared.collect_names(tasks);
        shared
    }

    fn collect_names(&mut self, object: &Json<'_>) {
        let Value::Object(members) = &object.value else { return };
        for (key, member) in members {
            match (kind(key), &member.value) {
                (Some("resume"), Value::Text(name)) => _ = self.resumed.insert(name.clone()),
                (Some("lock"), Value::Text(name)) => _ = self.locked.insert(name.clone()),
                _ => self.collect_names(member),
            }
        }
    }

    /// Counts steps that are implied `at` some place, so that a small file cannot make a vast scenario.
    pub fn imply(&mut self, steps: usize, at: At<'_>) -> Result<()> {
        limits::add_to(&mut self.implied, steps, limits::STEPS, "steps").map_err(|error| at.locate(error))
    }

    /// The scenario's name for one of the file's.
    pub fn name(&mut self, name: &str) -> String {
        self.given.entry(name.to_owned()).or_insert_with(|| self.names.fresh(name)).clone()
    }
}

/// The semaphore at which the threads that may be forked from `task` wait.
pub fn fork_semaphore(task: &str) -> String {
    format!("fork-{task}")
}

/// Follows one task through its events.
pub struct Events<'s, 'n, 'a> {
    pub shared: &'s mut Shared<'n>,
    /// The task's name in the file, and in the scenario.
    task: [&'s str; 2],
    held: HashSet<String>,
    barriers: HashSet<String>,
    /// The first of the task's `unique` timers, which is its threads' own.
    own_timer: Option<String>,
    /// The tasks that it has forked since this was last emptied.
    pub forks: Vec<(String, At<'a>)>,
    pub steps: Vec<Step<'a>>,
}

impl<'s, 'n, 'a> Events<'s, 'n, 'a> {
    pub fn new(shared: &'s mut Shared<'n>, task: [&'s str; 2]) -> Self {
        let (held, barriers, own_timer, forks, steps) = Default::default();
        Self { shared, task, held, barriers, own_timer, forks, steps }
    }

    /// Adds a step that takes `time`, unless that is none.
    pub fn timed(&mut self, word: &str, time: Nanos) {
        if time > Nanos::ZERO {
            self.steps.push(Step::Plain(format!("{word} {time}")));
        }
    }

    /// Adds a step on the objects that the file has these `names` for.
    pub fn on(&mut self, word: &str, names: &[&str]) {
        let names: Vec<_> = names.iter().map(|name| self.shared.name(name)).collect();
        self.steps.push(Step::Plain(format!("{word} {}", names.join(" "))));
    }

    pub fn add(&mut self, event: &str, value: &Json<'a>) -> Result<()> {
        let at = value.at;
        match event {
            "run" | "sleep" => self.timed(event, micros(value)?),
            "runtime" => self.timed("busy", micros(value)?),
            "mem" | "iorun" | "memrun" => {
                let count = value.get("count").unwrap_or(value).integer(0..=u32::MAX)?;
                at.approximate(format!(
                    "`{event}` is not modelled: each byte or access becomes 1ns of CPU time"
                ));
                self.timed("run", Nanos(count.into()));
            }
            "yield" => self.steps.push(Step::Plain("yield".into())),
            "timer" => self.timer(value)?,
            "lock" => {
                self.held.insert(value.text()?.to_owned());
                self.on("lock", &[value.text()?]);
            }
            "unlock" if self.held.remove(value.text()?) => self.on("unlock", &[value.text()?]),
            "unlock" => at.assume("the thread does not hold this mutex, so the unlock is left out"),
            "signal" => self.on("signal", &[value.text()?]),
            "broad" => self.on("broadcast", &[value.text()?]),
            "wait" | "sync" => {
                value.members()?;
                let [condition, mutex] = ["ref", "mutex"].map(|key| value.read(key, Json::text));
                let (condition, mutex) = (condition?.unwrap_or("unknown"), mutex?.unwrap_or("unknown"));
                if event == "wait" && !self.held.contains(mutex) {
                    at.assume("the thread does not hold this mutex, so it takes it for the wait");
                }
                self.holding(mutex, |events| {
                    if event == "sync" {
                        events.on("signal", &[condition]);
                    }
                    events.on("await", &[condition, mutex]);
                });
            }
            // These two use a condition and a mutex of the same name. The mutex matters if others take it.
            "suspend" => match self.suspends_on(value)? {
                name if self.shared.locked.contains(&name) => {
                    self.holding(&name, |it| it.on("await", &[&name, &name]))
                }
                name => self.on("await", &[&name]),
            },
            "resume" => match value.text()? {
                name if self.shared.locked.contains(name) => {
                    self.holding(name, |it| it.on("broadcast", &[name]))
                }
                name => self.on("broadcast", &[name]),
            },
            "barrier" => {
                if !self.barriers.insert(value.text()?.to_owned()) {
                    at.approximate(
                        "rt-app would count this thread twice at this barrier: it is counted once",
                    );
                }
                self.on("barrier", &[value.text()?]);
            }
            "sem_post" => self.on("post", &[value.text()?]),
            "sem_wait" => self.on("wait", &[value.text()?]),
            _ => {
                self.forks.push((value.text()?.to_owned(), at));
                self.on("post", &[&fork_semaphore(value.text()?)]);
            }
        }
        Ok(())
    }

    /// Adds steps under a mutex, which the thread may hold already.
    fn holding(&mut self, mutex: &str, add: impl FnOnce(&mut Self)) {
        if self.held.contains(mutex) {
            return add(self);
        }
        self.on("lock", &[mutex]);
        add(self);
        self.on("unlock", &[mutex]);
    }

    /// rt-app once suspended on the name given, and now does on the task's own. Files rely on either.
    fn suspends_on(&self, value: &Json<'_>) -> Result<String> {
        let (given, own) = (value.text()?, self.task[0]);
        if given == own || !self.shared.resumed.contains(given) {
            return Ok(own.to_owned());
        }
        value.at.assume(
            "a current rt-app ignores the name after `suspend`, but a `resume` uses this one, so it is kept",
        );
        Ok(given.to_owned())
    }

    fn timer(&mut self, timer: &Json<'_>) -> Result<()> {
        timer.members()?;
        let name = timer.read("ref", Json::text)?.unwrap_or("unknown");
        let period = timer.read("period", micros)?.unwrap_or(Nanos::ZERO);
        let mode = timer.read("mode", Json::text)?.unwrap_or_default().to_lowercase();
        let name = if !name.to_lowercase().starts_with("unique") {
            format!(" {}", self.shared.name(name))
        } else if self.own_timer.get_or_insert_with(|| name.to_owned()) == name {
            String::new()
        } else {
            format!(" {}.{{i}}", self.shared.name(&format!("{}.{name}", self.task[1])))
        };
        let mode = if mode.starts_with("absolute") { " absolute" } else { "" };
        self.steps.push(Step::Plain(format!("timer {period}{name}{mode}")));
        Ok(())
    }
}
