//! One decision of the scheduler, and its text.

use lagvisor_abi::Source;
use lagvisor_analysis::Focus;
use lagvisor_analysis::story::Names;
use lagvisor_analysis::story::words::{self, Candidate, instant, virtual_ms};
use lagvisor_base::table::Table;
use lagvisor_base::terminal::bold;
use lagvisor_base::text::one_line;
use lagvisor_base::units::significant;
use lagvisor_scenario::Setup;
use lagvisor_sched::{
    Block, Class, CpuId, CpuSet, Finding, Label, Mechanism, Migration, Nanos, Placement, Preemption, Reason,
    TaskId, VirtualTime, Weight,
};

/// The most candidates that the scheduler records for one pick: the winner, and the first in line.
const MOST_CANDIDATES: usize = 33;
/// The most values of a policy's that are shown for one task.
const MOST_VALUES: usize = 8;
/// The width of the column of times.
const MARGIN: usize = 12;

/// What was decided.
pub enum Action {
    Wake {
        task: TaskId,
        by: Option<TaskId>,
        /// Whether this is its start.
        first: bool,
        placement: Placement,
        /// Its last CPU, if that is another.
        from: Option<CpuId>,
        considered: Vec<(CpuId, Finding)>,
    },
    Move {
        task: TaskId,
        from: CpuId,
        cause: Migration,
        considered: Vec<(CpuId, Finding)>,
    },
    Stop {
        task: TaskId,
        cause: Block,
    },
    Pick {
        now: VirtualTime,
        winner: TaskId,
        reason: Reason,
    },
    Idle {
        prev: TaskId,
    },
    Lend {
        next: TaskId,
        donor: TaskId,
    },
    Return {
        prev: TaskId,
        next: TaskId,
    },
    /// A line that the policy has printed.
    Print(String),
}

pub struct Row {
    pub numbers: Candidate,
    pub weight: Weight,
    /// The policy's own.
    pub values: Vec<(Label, i64)>,
}

pub struct Decision {
    pub at: Nanos,
    source: Source,
    cpu: CpuId,
    action: Action,
    /// A pick's, with the winner first; or a newcomer and then the runner.
    candidates: Vec<Row>,
    pub verdict: Option<Preemption>,
    lag_note: Option<Mechanism>,
}

impl Decision {
    pub fn new(at: Nanos, source: Source, cpu: CpuId, action: Action) -> Self {
        Self { at, source, cpu, action, candidates: Vec::new(), verdict: None, lag_note: None }
    }

    pub fn add(&mut self, candidate: Row) {
        if self.candidates.len() < MOST_CANDIDATES {
            self.candidates.push(candidate);
        }
    }

    /// Adds one of the policy's values to the last candidate, if that is `task`.
    pub fn add_value(&mut self, task: TaskId, name: Label, value: i64) {
        if let Some(row) = self
            .candidates
            .last_mut()
            .filter(|row| row.numbers.task == task && row.values.len() < MOST_VALUES)
        {
            row.values.push((name, value));
        }
    }

    /// Notes that `mechanism` acted on `task`, if this decision is that task's going to sleep.
    pub fn note_lag(&mut self, task: TaskId, mechanism: Mechanism) {
        if matches!(self.action, Action::Stop { task: sleeper, cause: Block::Sleep } if sleeper == task) {
            self.lag_note.get_or_insert(mechanism);
        }
    }

    /// Whether it concerns a task and a CPU that are wanted.
    pub fn is_in(&self, focus: &Focus) -> bool {
        let (tasks, from) = match self.action {
            Action::Wake { task, from, .. } => ([task, task], from),
            Action::Move { task, from, .. } => ([task, task], Some(from)),
            Action::Stop { task, .. } | Action::Pick { winner: task, .. } | Action::Idle { prev: task } => {
                ([task, task], None)
            }
            Action::Lend { next, donor: other } | Action::Return { next, prev: other } => {
                ([next, other], None)
            }
            Action::Print(_) => return focus.has_cpu(self.source, self.cpu),
        };
        let mut tasks = tasks.into_iter().chain(self.candidates.iter().map(|it| it.numbers.task));
        from.into_iter().chain([self.cpu]).any(|cpu| focus.has_cpu(self.source, cpu))
            && tasks.any(|task| focus.has_task(self.source, task))
    }

    /// A line that says what happened, and under it the reasons.
    pub fn text(&self, setup: &Setup) -> String {
        let (at, cpu) = (instant(self.at), setup.cpu(self.source, self.cpu));
        let (what, reasons) = self.words(setup);
        let first = format!("{at:>MARGIN$}  {cpu}  {}\n", bold(&one_line(&what)));
        let lines = reasons.iter().flat_map(|reason| reason.lines());
        lines.fold(first, |text, line| format!("{text}{:MARGIN$}    {line}\n", ""))
    }

    fn words(&self, setup: &Setup) -> (String, Vec<String>) {
        let (name, cpu_name) = (|task| setup.task(self.source, task), |cpu| setup.cpu(self.source, cpu));
        let mut reasons = Vec::new();
        let what = match self.action {
            Action::Wake { task, by, first, placement, from, ref considered } => {
                let how = match by {
                    _ if first => "starts".into(),
                    Some(by) => format!("is woken by {}", name(by)),
                    None => "wakes".into(),
                };
                reasons.extend(self.search(setup, considered));
                let moved = from.map_or(String::new(), |from| format!(", not on {}", cpu_name(from)));
                format!("{} {how}, and is queued here{moved}: {placement}", name(task))
            }
            Action::Move { task, from, cause, ref considered } => {
                reasons.extend(self.search(setup, considered));
                format!("{} comes from {}: {cause}", name(task), cpu_name(from))
            }
            Action::Stop { task, cause } => {
                reasons.extend(self.lag_note.map(|mechanism| match mechanism {
                    Mechanism::SleepDebt => {
                        "it is in debt, so it counts on the queue until that is repaid".into()
                    }
                    _ => "the lag that it takes along is clamped".into(),
                }));
                format!("{} stops: {cause}", name(task))
            }
            Action::Pick { now, winner, reason } => {
                let why = words::winner(setup.kernel(self.source).0, self.candidates.len());
                let contested = self.candidates.first().filter(|_| self.candidates.len() > 1);
                let why =
                    contested.and_then(|it| words::winner_by_class(it.numbers.class)).unwrap_or(why.into());
                reasons.push(format!("picked because {reason}; virtual time is {} ms", virtual_ms(now)));
                format!("{} runs: {why}", name(winner))
            }
            Action::Idle { .. } => "idle: nothing is left to run".into(),
            Action::Lend { next, donor } => {
                format!("{} runs in the turn of {}, which pays", name(next), name(donor))
            }
            Action::Return { prev, next } => {
                format!("{} runs: {} hands the turn back", name(next), name(prev))
            }
            Action::Print(ref line) => format!("the policy prints: {line}"),
        };
        if self.candidates.len() > 1 {
            reasons.push(self.table(setup).to_string());
        } else if let Some(Row { values, .. }) = self.candidates.first().filter(|row| !row.values.is_empty())
        {
            let values: Vec<_> = values.iter().map(|(name, value)| format!("{name} {value}")).collect();
            reasons.push(format!("it has {}", values.join(", ")));
        }
        if self.candidates.len() == MOST_CANDIDATES {
            reasons.push("any further waiters were not recorded".into());
        }
        reasons.extend(self.verdict.map(|verdict| words::verdict(verdict, setup.plan(self.source))));
        (what, reasons)
    }

    /// The CPUs that were considered, by what was found there.
    fn search(&self, setup: &Setup, considered: &[(CpuId, Finding)]) -> Option<String> {
        let mut found: Vec<(Finding, CpuSet)> = Vec::new();
        for &(cpu, finding) in considered {
            let number = CpuId(setup.kernel(self.source).1.cpus[cpu.index()] as u16);
            match found.iter_mut().find(|(known, _)| *known == finding) {
                Some((_, cpus)) => cpus.insert(number),
                None => found.push((finding, CpuSet::from_iter([number]))),
            }
        }
        let kind = if self.source == Source::Host { "CPU" } else { "vCPU" };
        let found = found.iter().map(|(finding, cpus)| format!("{kind} {cpus} ({finding})"));
        (!considered.is_empty()).then(|| format!("considered {}", found.collect::<Vec<_>>().join("; ")))
    }

    fn table(&self, setup: &Setup) -> Table {
        let mut names = Vec::new();
        for &(name, _) in self.candidates.iter().flat_map(|row| &row.values) {
            if !names.contains(&name) && names.len() < MOST_VALUES {
                names.push(name);
            }
        }
        let usual =
            ["<task", "<class", "weight", "vruntime", "lag", "<eligible", "deadline"].map(String::from);
        let mut table =
            Table::new(usual.into_iter().chain(names.iter().map(Label::to_string)).chain(["<".into()]));
        for (index, Row { numbers, weight, values }) in self.candidates.iter().enumerate() {
            let role = match (&self.action, index) {
                (Action::Pick { .. }, 0) => "<- wins",
                (Action::Wake { .. } | Action::Move { .. }, 1) => "<- running",
                _ => "",
            };
            let if_fair = |text: String| if numbers.class.is_fair() { text } else { String::new() };
            let usual = [
                setup.task(self.source, numbers.task),
                if numbers.class == Class::Normal { String::new() } else { numbers.class.to_string() },
                if_fair(significant(weight.to_f64(), 2).replace(',', "")),
                if_fair(virtual_ms(numbers.vruntime)),
                if_fair(words::lag(numbers.lag)),
                if_fair(if numbers.eligible { "yes" } else { "no" }.into()),
                if_fair(virtual_ms(numbers.deadline)),
            ];
            let value = |name: &Label| {
                values.iter().find(|it| it.0 == *name).map_or(String::new(), |it| it.1.to_string())
            };
            table.row(usual.into_iter().chain(names.iter().map(value)).chain([role.into()]));
        }
        table
    }
}
