//! Follows Linux's scheduler through its events, of which any may be missing.
//!
//! A wait that the trace cannot vouch for is dropped, since it would otherwise be the longest: one on a CPU
//! whose events are missing, or of a task that turns out to have run unseen.

use lagvisor_base::error::Result;
use lagvisor_sched::{Block, CpuId, Nanos, TaskId};

use super::audience::Audience;
use super::fields::State;
use super::ids::Roster;
use super::scanner::{Event, Stage, Survey, What, Who};

pub struct Follower<'a> {
    pub audience: Audience<'a>,
    pub roster: Roster,
    pub tasks: Vec<Task>,
    cpus: Vec<Cpu>,
    /// The times of the first event and the latest.
    pub span: Option<[Nanos; 2]>,
    /// Events that came too late to be sorted.
    pub late: u64,
    /// Switches away from another task than the one that last came.
    pub mismatches: u64,
}

#[derive(Default)]
pub struct Task {
    doing: Doing,
    /// Where it runs or waits, or last did.
    cpu: Option<CpuId>,
    /// Who has begun to wake it, if anyone has: a task, or else an interrupt.
    waker: Option<Option<TaskId>>,
    /// Whether the trace holds its start.
    pub born: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Doing {
    /// Asleep, for all that is known.
    #[default]
    Nothing,
    Woken,
    Preempted,
    Running,
}

#[derive(Default)]
struct Cpu {
    runner: Option<TaskId>,
    /// Whether its events are missing now.
    blind: bool,
}

impl<'a> Follower<'a> {
    pub fn new(audience: Audience<'a>) -> Self {
        let (roster, tasks, cpus, span, late, mismatches) = Default::default();
        Self { audience, roster, tasks, cpus, span, late, mismatches }
    }

    /// Takes the next event. `survey` has seen further.
    pub fn follow(&mut self, Event { at, cpu, what }: Event, survey: &Survey) -> Result<()> {
        let (cpu, now) = (self.cpu(cpu, survey)?, self.span.map_or(at, |[_, now]| now));
        if at < now && !matches!(what, What::Begin(_) | What::Loss) {
            self.late += 1;
            return Ok(());
        }
        let at = at.max(now);
        if !matches!(what, What::Loss) {
            self.span.get_or_insert([at; 2])[1] = at;
        }
        match what {
            What::Begin(who) => {
                self.cpus[cpu.index()].blind = false;
                if let Some(who) = who {
                    let task = self.task(who, survey)?;
                    self.find(at, cpu, task);
                }
            }
            What::Loss => self.lose(at, cpu),
            What::Switch { prev, state, next } => {
                let (prev, next) = (self.task(prev, survey)?, self.task(next, survey)?);
                self.switch(at, cpu, prev.map(|prev| (prev, state)), next);
            }
            What::Wake { stage, task, cpu: target, by } => {
                let by = self.roster.known(by);
                let Some(task) = self.task(task, survey)? else { return Ok(()) };
                let state = &mut self.tasks[task.index()];
                state.born |= stage == Stage::New && state.cpu.is_none();
                if stage == Stage::Waking && survey.has_wakeup {
                    state.waker = Some(by);
                } else {
                    let by = state.waker.take().unwrap_or(by);
                    let target = self.cpu(target, survey)?;
                    self.wake(at, target, task, by);
                }
            }
            What::Migrate { task, cpus: [from, to] } => {
                let (from, to) = (self.cpu(from, survey)?, self.cpu(to, survey)?);
                let Some(task) = self.task(task, survey)? else { return Ok(()) };
                self.leave_cpu(at, task);
                self.tasks[task.index()].cpu = Some(from);
                self.settle(at, task, to);
            }
        }
        Ok(())
    }

    /// Drops the waits that are open at the end on a CPU that nothing is known to hold.
    pub fn end(&mut self, at: Nanos) {
        self.forget_waiters(at, |this, cpu| this.cpus[cpu.index()].runner.is_none());
    }

    fn switch(&mut self, at: Nanos, cpu: CpuId, prev: Option<(TaskId, State)>, next: Option<TaskId>) {
        let leaver = prev.map(|(prev, _)| prev);
        if self.cpus[cpu.index()].runner != leaver {
            self.mismatches += 1;
            self.find(at, cpu, leaver);
        }
        if leaver == next {
            return;
        }
        if let Some((prev, state)) = prev {
            self.tasks[prev.index()].doing =
                if state == State::Runnable { Doing::Preempted } else { Doing::Nothing };
            match state {
                State::Runnable => {}
                State::Asleep => self.audience.block(at, prev, Block::Sleep),
                State::Dead => {
                    self.audience.block(at, prev, Block::Exit);
                    self.tasks[prev.index()].cpu = None;
                    self.roster.retire(prev);
                }
            }
        }
        if let Some(next) = next {
            self.leave_cpu(at, next);
            self.settle(at, next, cpu);
            (self.tasks[next.index()].doing, self.tasks[next.index()].waker) = (Doing::Running, None);
        }
        self.cpus[cpu.index()].runner = next;
        self.audience.switch(at, cpu, next);
    }

    fn wake(&mut self, at: Nanos, cpu: CpuId, task: TaskId, by: Option<TaskId>) {
        match self.tasks[task.index()].doing {
            // It was about to sleep, and now need not.
            Doing::Running | Doing::Preempted => return,
            // It must have run and slept since.
            Doing::Woken => self.forget(at, task),
            Doing::Nothing => {}
        }
        self.settle(at, task, cpu);
        if !self.cpus[cpu.index()].blind {
            self.tasks[task.index()].doing = Doing::Woken;
            self.audience.wake(at, cpu, task, by);
        }
    }

    /// `task` is on `cpu`. If it was elsewhere it has migrated, whether or not the trace has such events.
    fn settle(&mut self, at: Nanos, task: TaskId, cpu: CpuId) {
        if let Some(from) = self.tasks[task.index()].cpu.replace(cpu).filter(|&from| from != cpu) {
            self.audience.migrate(at, task, [from, cpu]);
            if self.cpus[cpu.index()].blind {
                self.forget(at, task);
            }
        }
    }

    /// `cpu` turns out to be running `task`.
    fn find(&mut self, at: Nanos, cpu: CpuId, task: Option<TaskId>) {
        self.cpus[cpu.index()].runner.inspect(|&runner| self.leave_cpu(at, runner));
        if let Some(task) = task {
            self.leave_cpu(at, task);
            self.forget(at, task);
            let state = &mut self.tasks[task.index()];
            (state.doing, state.cpu) = (Doing::Running, Some(cpu));
        }
        self.cpus[cpu.index()].runner = task;
        self.audience.find(at, cpu, task);
    }

    /// If `task` seems to be running, the switch that stopped it is missing.
    fn leave_cpu(&mut self, at: Nanos, task: TaskId) {
        if let Task { doing: Doing::Running, cpu: Some(cpu), .. } = self.tasks[task.index()] {
            self.forget(at, task);
            self.cpus[cpu.index()].runner = None;
            self.audience.switch(at, cpu, None);
        }
    }

    fn lose(&mut self, at: Nanos, cpu: CpuId) {
        if !std::mem::replace(&mut self.cpus[cpu.index()].blind, true) {
            self.cpus[cpu.index()].runner.inspect(|&runner| self.leave_cpu(at, runner));
            self.forget_waiters(at, |_, other| other == cpu);
        }
    }

    fn forget_waiters(&mut self, at: Nanos, on: impl Fn(&Self, CpuId) -> bool) {
        for index in 0..self.tasks.len() {
            if let Task { doing: Doing::Woken | Doing::Preempted, cpu: Some(cpu), .. } = self.tasks[index]
                && on(self, cpu)
            {
                self.forget(at, TaskId::from_index(index));
            }
        }
    }

    fn forget(&mut self, at: Nanos, task: TaskId) {
        self.tasks[task.index()].doing = Doing::Nothing;
        self.audience.forget(at, task);
    }

    fn task(&mut self, who: Who, survey: &Survey) -> Result<Option<TaskId>> {
        let Some(task) = self.roster.task(who)? else { return Ok(None) };
        if task.index() == self.tasks.len() {
            self.tasks.push(Task::default());
            self.audience.add_task();
        }
        self.audience.call(task, self.roster.comm(task, &survey.names));
        Ok(Some(task))
    }

    fn cpu(&mut self, number: u16, survey: &Survey) -> Result<CpuId> {
        let cpu = self.roster.cpu(number)?;
        if cpu.index() == self.cpus.len() {
            let blind = survey.cpus.get(usize::from(number)).is_none_or(Option::is_none);
            self.cpus.push(Cpu { runner: None, blind });
            self.audience.add_cpu(number);
        }
        Ok(cpu)
    }
}
