//! Follows who runs and who waits in one kernel. The statistics, the promises, the stories and the timeline all
//! read the [`Change`]s that it makes of a scheduler's events, lagvisor's or Linux's.
//!
//! Events may be missing or forged. The tracker then says that it does not know, and invents nothing: a turn ends
//! where it was last known to go on, and a wait that overlaps a gap does not count.

mod change;
mod gaps;
#[cfg(test)]
mod tests;

use lagvisor_sched::{Block, CpuId, Event, Migration, Nanos, Placement, Reason, TaskId};

pub use self::change::{Change, Origin, TurnEnd, Wait, WaitEnd, Waker, Wakeup, What};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TaskState {
    /// It has yet to start.
    New,
    /// As far as is known.
    Asleep,
    /// It `arrived` on its CPU's queue at this time, and may have been `throttled` since another.
    Waiting { wait: Wait, arrived: Nanos, throttled: Option<Nanos> },
    /// It is `stopping` between a block and the switch that takes it off its CPU.
    Running { stopping: Option<Block> },
    /// It was running or waiting when its events broke off.
    Unknown { since: Nanos },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CpuState {
    Idle,
    Running { task: TaskId, donor: Option<TaskId> },
    Unknown,
}

struct Task {
    state: TaskState,
    /// Where it runs or waits, or last did.
    cpu: Option<CpuId>,
    /// The time of its last change.
    latest: Nanos,
}

struct Cpu {
    state: CpuState,
    since: Nanos,
    /// Since when none of its events has been missing. `Nanos::MAX` during a gap.
    whole_since: Nanos,
    /// Whether its present gap could hide any task, and not only those on its queue.
    hides_all: bool,
}

/// One kernel's tasks and CPUs. Its caller numbers them in the order in which it adds them.
#[derive(Default)]
pub struct Tracker {
    tasks: Vec<Task>,
    cpus: Vec<Cpu>,
    /// How many CPUs have a gap that could hide any task, and when the last such gap closed.
    open_gaps: usize,
    whole_since: Nanos,
    changes: Vec<Change>,
}

impl Tracker {
    pub fn add_task(&mut self, state: TaskState) {
        self.tasks.push(Task { state, cpu: None, latest: Nanos::ZERO });
    }

    pub fn add_cpu(&mut self, since: Nanos, state: CpuState) {
        self.cpus.push(Cpu { state, since, whole_since: Nanos::ZERO, hides_all: false });
    }

    pub fn task(&self, task: TaskId) -> TaskState {
        self.tasks[task.index()].state
    }

    /// Where the task runs or waits, or last did.
    pub fn cpu_of(&self, task: TaskId) -> Option<CpuId> {
        self.tasks[task.index()].cpu
    }

    pub fn cpu(&self, cpu: CpuId) -> CpuState {
        self.cpus[cpu.index()].state
    }

    /// The task that `cpu` is known to be running.
    #[inline]
    pub fn runner(&self, cpu: CpuId) -> Option<TaskId> {
        match self.cpu(cpu) {
            CpuState::Running { task, .. } => Some(task),
            CpuState::Idle | CpuState::Unknown => None,
        }
    }

    /// What has changed since [`Self::clear_changes`].
    #[inline]
    pub fn changes(&self) -> &[Change] {
        &self.changes
    }

    #[inline]
    pub fn clear_changes(&mut self) {
        self.changes.clear();
    }

    /// Takes an event of lagvisor's scheduler.
    #[inline(always)]
    pub fn event(&mut self, at: Nanos, cpu: CpuId, event: &Event) {
        match *event {
            Event::Wake { task, by, placement } => {
                let waker = by.map_or(Waker::Interrupt, Waker::Task);
                let placement = Some(placement).filter(|&it| it != Placement::Unknown);
                self.wake(at, cpu, task, Wakeup { waker, placement });
            }
            Event::Block { task, cause } => self.block(at, cpu, task, cause),
            Event::Switch { prev, next, donor, reason } => {
                self.switch(at, cpu, prev, next, donor, Some(reason).filter(|&it| it != Reason::Unknown))
            }
            Event::Arrive { task, cause, .. } => {
                self.migrate(at, cpu, task, Some(cause).filter(|&it| it != Migration::Unknown))
            }
            _ => {}
        }
    }

    /// `task` became runnable on `cpu`, or was released from its throttle.
    pub fn wake(&mut self, at: Nanos, cpu: CpuId, task: TaskId, wakeup: Wakeup) {
        let at = self.advance(at, task);
        let origin = match &mut self.tasks[task.index()].state {
            TaskState::Running { stopping } => return *stopping = None,
            TaskState::Waiting { throttled: Some(_), .. } => return self.release(at, task, wakeup.placement),
            TaskState::New => Origin::Start,
            _ => Origin::Sleep,
        };
        // If it seems to be waiting, it has run and slept unseen.
        self.lose_task(at, task);
        self.migrate(at, cpu, task, None);
        self.begin_wait(at, cpu, task, origin);
        self.push(at, cpu, What::Woken { task, wakeup });
    }

    /// `task` stopped being runnable. If it is running, the switch that takes it off its CPU follows.
    pub fn block(&mut self, at: Nanos, cpu: CpuId, task: TaskId, cause: Block) {
        let at = self.advance(at, task);
        match &mut self.tasks[task.index()].state {
            TaskState::Running { stopping } => *stopping = Some(cause),
            _ if cause == Block::Throttle => self.throttle(at, task),
            _ => {
                self.end_wait(at, task, WaitEnd::Cancelled);
                self.set(at, task, TaskState::Asleep);
            }
        }
        if cause == Block::Exit {
            self.push(at, cpu, What::Exited { task });
        }
    }

    /// `cpu` went from `prev` to `next`. `None` is idle.
    pub fn switch(
        &mut self,
        at: Nanos,
        cpu: CpuId,
        prev: Option<TaskId>,
        next: Option<TaskId>,
        donor: Option<TaskId>,
        reason: Option<Reason>,
    ) {
        let latest = |task: Option<TaskId>| task.map_or(at, |task| self.tasks[task.index()].latest);
        let at = at
            .max(self.cpus[cpu.index()].since)
            .max(latest(prev))
            .max(latest(next))
            .max(latest(self.runner(cpu)));
        match self.cpu(cpu) {
            CpuState::Idle if prev.is_none() && next.is_none() => return,
            CpuState::Idle if prev.is_none() => {}
            CpuState::Running { task, .. } if prev == Some(task) && next == prev => {
                self.advance(at, task);
                self.cpus[cpu.index()].state = CpuState::Running { task, donor };
                return self.push(at, cpu, What::DonorChanged { task, donor, reason });
            }
            CpuState::Running { task, .. } if prev == Some(task) => {
                self.switch_out(at, cpu, task, next, reason)
            }
            state => {
                // The switch to `prev` is missing, and nothing tells when it was.
                if state != CpuState::Unknown {
                    self.lose_cpu(Nanos::ZERO, cpu);
                }
                if let Some(prev) = prev {
                    self.lose_task(at, prev);
                }
            }
        }
        if let Some(next) = next {
            self.migrate(at, cpu, next, None);
            self.end_wait(at, next, WaitEnd::Ran(reason));
        }
        self.begin_turn(at, cpu, next, donor, reason, false);
    }

    /// `task` is on `cpu`, and does not run. If it was elsewhere, it has migrated.
    #[inline(always)]
    pub fn migrate(&mut self, at: Nanos, cpu: CpuId, task: TaskId, cause: Option<Migration>) {
        if matches!(self.task(task), TaskState::Running { .. }) {
            self.lose_task(at, task);
        }
        let at = self.advance(at, task);
        let Some(from) = self.cpu_of(task).filter(|&from| from != cpu && self.task(task) != TaskState::New)
        else {
            return self.tasks[task.index()].cpu = Some(cpu);
        };
        if !self.is_wait_whole(task) {
            self.lose_task(at, task);
        }
        let moved = &mut self.tasks[task.index()];
        moved.cpu = Some(cpu);
        if let TaskState::Waiting { arrived, .. } = &mut moved.state {
            *arrived = at;
        }
        self.push(at, cpu, What::Migrated { task, from, cause });
    }

    /// Says where `task` last ran, if that is not known.
    pub fn locate(&mut self, task: TaskId, cpu: CpuId) {
        self.tasks[task.index()].cpu.get_or_insert(cpu);
    }

    /// Ends every turn and wait. A wait counts with its length so far, or a starved task would show none.
    pub fn finish(&mut self, at: Nanos) {
        for task in (0..self.tasks.len()).map(TaskId::from_index) {
            let at = self.advance(at, task);
            if let (TaskState::Running { .. }, Some(cpu)) = (self.task(task), self.cpu_of(task)) {
                self.end_turn(at, cpu, task, TurnEnd::StillRunning);
            }
            self.end_wait(at, task, WaitEnd::StillWaiting);
            self.set(at, task, TaskState::Asleep);
        }
        for cpu in (0..self.cpus.len()).map(CpuId::from_index) {
            self.set_cpu(at.max(self.cpus[cpu.index()].since), cpu, CpuState::Idle);
        }
    }

    #[inline]
    fn push(&mut self, at: Nanos, cpu: CpuId, what: What) {
        self.changes.push(Change { at, cpu, what });
    }

    /// The time of a change to `task`. Clocks differ a little between CPUs, and a guest's may say anything.
    #[inline]
    fn advance(&mut self, at: Nanos, task: TaskId) -> Nanos {
        let latest = &mut self.tasks[task.index()].latest;
        *latest = at.max(*latest);
        *latest
    }

    #[inline]
    fn set(&mut self, at: Nanos, task: TaskId, state: TaskState) {
        let before = std::mem::replace(&mut self.tasks[task.index()].state, state);
        if let (TaskState::Unknown { since }, Some(cpu)) = (before, self.cpu_of(task)) {
            self.push(at, cpu, What::TaskUnknown { task, since });
        }
    }

    #[inline]
    fn set_cpu(&mut self, at: Nanos, id: CpuId, state: CpuState) {
        let cpu = &mut self.cpus[id.index()];
        let (before, since) = (cpu.state, cpu.since);
        (cpu.state, cpu.since) = (state, at);
        if before == CpuState::Unknown {
            cpu.whole_since = cpu.whole_since.min(at);
            if std::mem::take(&mut cpu.hides_all) {
                (self.open_gaps, self.whole_since) = (self.open_gaps - 1, self.whole_since.max(at));
            }
            self.push(at, id, What::CpuUnknown { since });
        }
    }

    #[inline]
    fn begin_turn(
        &mut self,
        at: Nanos,
        cpu: CpuId,
        task: Option<TaskId>,
        donor: Option<TaskId>,
        reason: Option<Reason>,
        found: bool,
    ) {
        let Some(task) = task else {
            self.set_cpu(at, cpu, CpuState::Idle);
            return self.push(at, cpu, What::Idle { found });
        };
        self.set_cpu(at, cpu, CpuState::Running { task, donor });
        self.set(at, task, TaskState::Running { stopping: None });
        self.push(at, cpu, What::TurnBegan { task, donor, reason, found });
    }

    #[inline]
    fn end_turn(&mut self, at: Nanos, cpu: CpuId, task: TaskId, end: TurnEnd) {
        let ended = &mut self.tasks[task.index()];
        (ended.state, ended.latest) = (TaskState::Asleep, at);
        self.push(at, cpu, What::TurnEnded { task, since: self.cpus[cpu.index()].since, end });
    }

    #[inline]
    fn switch_out(
        &mut self,
        at: Nanos,
        cpu: CpuId,
        task: TaskId,
        by: Option<TaskId>,
        reason: Option<Reason>,
    ) {
        let TaskState::Running { stopping } = self.task(task) else { return };
        self.end_turn(at, cpu, task, stopping.map_or(TurnEnd::Preempted(reason), TurnEnd::Blocked));
        if matches!(stopping, None | Some(Block::Throttle)) {
            self.begin_wait(at, cpu, task, Origin::Turn);
            self.push(at, cpu, What::Preempted { task, by, reason });
        }
        match stopping {
            Some(Block::Throttle) => self.throttle(at, task),
            Some(Block::Exit) => self.tasks[task.index()].cpu = None,
            _ => {}
        }
    }

    #[inline]
    fn begin_wait(&mut self, at: Nanos, cpu: CpuId, task: TaskId, origin: Origin) {
        let wait = Wait { since: at, first_cpu: cpu, origin };
        self.set(at, task, TaskState::Waiting { wait, arrived: at, throttled: None });
    }

    #[inline(always)]
    fn end_wait(&mut self, at: Nanos, task: TaskId, end: WaitEnd) {
        let (TaskState::Waiting { wait, .. }, Some(cpu)) = (self.task(task), self.cpu_of(task)) else {
            return;
        };
        let at = self.advance(at, task);
        let end = if end.counts() && !self.is_wait_whole(task) { WaitEnd::Unknown } else { end };
        self.release(at, task, None);
        self.push(at, cpu, What::WaitEnded { task, wait, end });
        self.tasks[task.index()].state = if end == WaitEnd::Unknown {
            TaskState::Unknown { since: wait.since }
        } else {
            TaskState::Asleep
        };
    }

    fn throttle(&mut self, at: Nanos, task: TaskId) {
        let Task { state, cpu, .. } = &mut self.tasks[task.index()];
        if let (TaskState::Waiting { throttled: throttled @ None, .. }, Some(cpu)) = (state, *cpu) {
            *throttled = Some(at);
            self.push(at, cpu, What::Throttled { task });
        }
    }

    #[inline]
    fn release(&mut self, at: Nanos, task: TaskId, placement: Option<Placement>) {
        let Task { state, cpu, .. } = &mut self.tasks[task.index()];
        if let (TaskState::Waiting { throttled, .. }, Some(cpu)) = (state, *cpu)
            && let Some(since) = throttled.take()
        {
            self.push(at, cpu, What::Released { task, since, placement });
        }
    }
}
