//! Tells a tracker what Linux's events mean, and hands its changes to the statistics, the stories and the timeline.

use lagvisor_abi::Source;
use lagvisor_analysis::story::StoryFinder;
use lagvisor_analysis::tracker::{CpuState, Origin, TaskState, Tracker, Waker, Wakeup};
use lagvisor_analysis::{Focus, Statistics};
use lagvisor_base::error::Result;
use lagvisor_report::{Precision, Stats};
use lagvisor_sched::{Block, CpuId, Nanos, TaskId};
use lagvisor_views::timeline::{Lane, TaskLabel, Timeline};

use super::event::{Event, Stage, Thread, What};
use super::fields::State;
use super::ids::Ids;
use super::scanner::TraceInfo;

pub struct LinuxAnalysis<'a> {
    tracker: Tracker,
    pub statistics: Statistics,
    pub stories: StoryFinder,
    pub timeline: Option<Timeline<'a>>,
    pub ids: Ids,
    pub tasks: Vec<Task>,
    /// The numbers of the CPUs that are wanted; `None` for all.
    wanted_cpus: Option<Vec<u32>>,
    /// The time of the trace's first event.
    pub start: Nanos,
    /// The time of the latest event that was followed.
    now: Nanos,
    /// The CPUs whose first events were overwritten and whose others have yet to begin, and when the last began.
    overwritten: Vec<CpuId>,
    pub whole_from: Option<Nanos>,
}

#[derive(Default)]
pub struct Task {
    /// Who has begun to wake it, and for which CPU.
    waking: Option<(Waker, CpuId)>,
    /// Whether it may be asleep, though the tracker has it waiting. Only its next turn shows that it was not.
    maybe_asleep: bool,
    /// Whether it has entered or left a guest.
    pub runs_guest: bool,
}

impl<'a> LinuxAnalysis<'a> {
    /// Nothing counts before `from`.
    pub fn new(from: Nanos, wanted_cpus: Option<Vec<u32>>, mut timeline: Option<Timeline<'a>>) -> Self {
        if let Some(timeline) = &mut timeline {
            timeline.start = from;
        }
        let focus = Focus { tasks: vec![vec![]], cpus: vec![vec![]], window: from..Nanos::MAX };
        let (statistics, stories) = (Statistics::new(from, Precision::for_tasks(1)), StoryFinder::new(focus));
        let (tracker, ids, tasks, start, now, overwritten, whole_from) = Default::default();
        Self {
            tracker,
            statistics,
            stories,
            timeline,
            ids,
            tasks,
            wanted_cpus,
            start,
            now,
            overwritten,
            whole_from,
        }
    }

    /// Takes the next event. `info` has seen further.
    pub fn follow(&mut self, Event { at, cpu, head, what }: Event, info: &TraceInfo) -> Result<()> {
        let cpu = self.cpu(cpu, info)?;
        match what {
            What::Other | What::Runtime(_) => return Ok(()),
            What::Switch { prev, state, next } => {
                let (prev, next) = (self.task(prev, false, info)?, self.task(next, false, info)?);
                self.switch(at, cpu, prev, state, next, info);
            }
            What::Wake { stage, task, target, last, in_interrupt } => {
                let Some(task) = self.task(task, stage == Stage::New, info)? else { return Ok(()) };
                if let Some(last) = last {
                    let last = self.cpu(last, info)?;
                    self.tracker.locate(task, last);
                }
                let (target, waker) = (self.cpu(target, info)?, self.waker(cpu, head, in_interrupt, info));
                let is_running = matches!(self.tracker.task(task), TaskState::Running { .. });
                if stage == Stage::Waking && (info.has_wakeup || is_running) {
                    self.tasks[task.index()].waking = Some((waker, target));
                } else {
                    let waker = self.tasks[task.index()].waking.take().map_or(waker, |(first, _)| first);
                    self.wake(at, target, task, waker);
                }
            }
            What::Migrate { task, from, to } => {
                let (from, to) = (self.cpu(from, info)?, self.cpu(to, info)?);
                let Some(task) = self.task(task, false, info)? else { return Ok(()) };
                self.tracker.locate(task, from);
                self.tracker.migrate(at, to, task, None);
            }
            What::Guest { is_exit } => {
                if let Some(task) = self.tracker.runner(cpu) {
                    self.tasks[task.index()].runs_guest = true;
                    self.statistics.add_exits(at, cpu, task, is_exit.into());
                }
            }
            What::Lost => {
                if at == Nanos::ZERO {
                    self.lose_beginning(cpu);
                }
                self.tracker.lose_cpu_events(at, cpu);
            }
            What::MissingSwitch => self.tracker.lose_cpu(at, cpu),
            What::Found(task) => {
                let task = self.task(task, false, info)?;
                self.tracker.find(at, cpu, task);
                if let Some(index) = self.overwritten.iter().position(|&other| other == cpu) {
                    self.overwritten.swap_remove(index);
                    self.whole_from = self.whole_from.max(Some(at));
                }
            }
        }
        self.now = self.now.max(at);
        self.pass_on_changes();
        Ok(())
    }

    /// The ring of `cpu` has overwritten its first events. A long trace may say so only after many waits.
    fn lose_beginning(&mut self, cpu: CpuId) {
        if !self.overwritten.contains(&cpu) {
            self.overwritten.push(cpu);
        }
        if self.now > self.start {
            self.statistics.forget_waits();
            self.stories.forget_waits();
            self.timeline.iter_mut().for_each(|timeline| timeline.forget_waits(self.now));
        }
    }

    /// Ends the trace. A wait that is open counts only if some task is known to hold its CPU.
    pub fn finish(&mut self, at: Nanos) {
        for task in (0..self.tasks.len()).map(TaskId::from_index) {
            if let (TaskState::Waiting { .. }, Some(cpu)) =
                (self.tracker.task(task), self.tracker.cpu_of(task))
            {
                if self.tasks[task.index()].maybe_asleep {
                    self.tracker.block(at, cpu, task, Block::Sleep);
                } else if self.tracker.runner(cpu).is_none() {
                    self.tracker.lose_task(at, task);
                }
            }
        }
        if !self.overwritten.is_empty() {
            self.whole_from = Some(at);
        }
        self.tracker.finish(at);
        self.pass_on_changes();
    }

    fn switch(
        &mut self,
        at: Nanos,
        cpu: CpuId,
        prev: Option<TaskId>,
        state: State,
        next: Option<TaskId>,
        info: &TraceInfo,
    ) {
        if prev == next {
            return;
        }
        let (mut woken_early, mut ambiguous) = (None, false);
        let cause = match (state, info.has_shifted_states()) {
            (State::Runnable, false) | (State::Interruptible, true) => None,
            // With shifted states, this is both a preemption and the sleep of an idle kernel thread.
            (State::Runnable, true) if next.is_some() && (info.has_waking || info.has_wakeup) => {
                ambiguous = true;
                None
            }
            (State::Dead, _) => Some(Block::Exit),
            _ => Some(Block::Sleep),
        };
        if let Some(prev) = prev {
            let task = &mut self.tasks[prev.index()];
            if !info.has_wakeup {
                woken_early = task.waking.take().filter(|_| cause == Some(Block::Sleep)).map(|it| (prev, it));
            }
            task.maybe_asleep = ambiguous;
            if let Some(cause) = cause {
                self.tracker.block(at, cpu, prev, cause);
            }
            if cause == Some(Block::Exit) {
                self.ids.retire(prev);
            }
        }
        self.tracker.switch(at, cpu, prev, next, None, None);
        if let Some(next) = next {
            self.tasks[next.index()].waking = None;
        }
        // A `sched_waking` came while it ran. That either wakes it now, or kept it from an earlier sleep.
        if let Some((task, (waker, target))) = woken_early {
            self.wake(at, target, task, waker);
            self.tasks[task.index()].maybe_asleep = true;
        }
    }

    fn wake(&mut self, at: Nanos, cpu: CpuId, task: TaskId, waker: Waker) {
        let maybe_asleep = std::mem::take(&mut self.tasks[task.index()].maybe_asleep);
        match self.tracker.task(task) {
            TaskState::Waiting { .. } if maybe_asleep => self.tracker.block(at, cpu, task, Block::Sleep),
            // It was preempted on its way to sleep, and now need not sleep.
            TaskState::Waiting { wait, .. }
                if wait.origin == Origin::Turn && self.tracker.is_wait_whole(task) =>
            {
                return;
            }
            _ => {}
        }
        self.tracker.wake(at, cpu, task, Wakeup { waker, placement: None });
    }

    /// Who made a wake-up on `cpu`.
    fn waker(&self, cpu: CpuId, head: Option<Thread>, in_interrupt: Option<bool>, info: &TraceInfo) -> Waker {
        let running = match (self.tracker.cpu(cpu), head) {
            _ if in_interrupt == Some(true) => return Waker::Interrupt,
            (_, Some(Thread { pid: 0, .. })) if !info.has_other_ids => return Waker::Interrupt,
            (CpuState::Idle, _) => return Waker::Interrupt,
            (CpuState::Running { task, .. }, _) => Some(task),
            (CpuState::Unknown, head) => {
                head.filter(|_| !info.has_other_ids).and_then(|it| self.ids.known(it.pid))
            }
        };
        running
            .map_or(Waker::Unknown, if in_interrupt.is_some() { Waker::Task } else { Waker::TaskOrInterrupt })
    }

    #[inline]
    fn pass_on_changes(&mut self) {
        for change in self.tracker.changes() {
            self.statistics.follow(change);
            self.stories.follow(Source::Host, change);
            if let Some(timeline) = &mut self.timeline {
                // A trace tells no weights, and so no lag.
                timeline.follow(Source::Host, change, |_| None);
            }
        }
        self.tracker.clear_changes();
    }

    /// The task that `thread` is, or `None` for idle. It `is_new` if the trace holds its start.
    fn task(&mut self, thread: Thread, is_new: bool, info: &TraceInfo) -> Result<Option<TaskId>> {
        let Some(task) = self.ids.task(thread)? else { return Ok(None) };
        if task.index() == self.tasks.len() {
            self.tasks.push(Task::default());
            self.tracker.add_task(if is_new { TaskState::New } else { TaskState::Asleep });
            self.statistics.add_task(Stats::default());
            // A trace's tasks wait for more different times than a scenario's, and each is pooled alone.
            let tasks = self.tasks.len();
            self.statistics.coarsen(if tasks > 8192 {
                Precision::COARSEST
            } else {
                Precision::for_tasks(8 * tasks)
            });
            self.stories.focus.tasks[0].push(info.patterns.is_empty());
            if let Some(timeline) = &mut self.timeline {
                timeline.layout.tasks.push(TaskLabel::default());
            }
        }
        if !info.patterns.is_empty() {
            self.stories.focus.tasks[0][task.index()] = info.selected.contains(&thread.pid);
        }
        if let Some(timeline) = &mut self.timeline {
            self.ids.comm(task, &info.names).clone_into(&mut timeline.layout.tasks[task.index()].name);
        }
        Ok(Some(task))
    }

    /// The CPU that has this number.
    pub fn cpu(&mut self, number: u16, info: &TraceInfo) -> Result<CpuId> {
        let cpu = self.ids.cpu(number)?;
        if cpu.index() == self.stories.focus.cpus[0].len() {
            let is_wanted = self.wanted_cpus.as_ref().is_none_or(|wanted| wanted.contains(&number.into()));
            self.stories.focus.cpus[0].push(is_wanted);
            self.statistics.add_cpu(number.into(), is_wanted);
            self.tracker.add_cpu(self.start, CpuState::Unknown);
            if !info.is_traced(number) {
                self.tracker.lose_cpu(self.start, cpu);
            }
            if let Some(timeline) = &mut self.timeline {
                timeline.layout.lanes.push(Lane::of_trace(number.into()));
            }
        }
        Ok(cpu)
    }
}
