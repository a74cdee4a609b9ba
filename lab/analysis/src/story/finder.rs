//! Follows every wait, and keeps the longest on the host and the longest in a guest.
//!
//! Tasks and CPUs are indices that its caller hands out. Events may be missing, so none is trusted to find
//! its task in the expected state.

use std::ops::Range;
use std::sync::Arc;

use lagvisor_abi::Source;
use lagvisor_sched::{Block, CpuId, CpuSet, Event, Finding, Migration, Nanos, Placement, Reason, TaskId};

use super::history::{Change, History, Scene, grown};
use super::words::Standing;
use super::{Account, Beginning, End, Story};

/// Says whether a wait of this task, on this CPU, is of interest.
type Interest<'a> = Box<dyn Fn(Source, TaskId, CpuId) -> bool + 'a>;

/// Watches a scheduler in one pass and bounded memory.
pub struct Witness<'a> {
    kernels: Vec<Kernel>,
    history: History,
    /// Waits are compared by their part within this.
    window: Range<Nanos>,
    interest: Interest<'a>,
    /// On the host, and in a guest.
    longest: [Option<Longest>; 2],
}

struct Longest {
    length: Nanos,
    story: Story,
    /// Whether its scenes have been replayed. That is put off, since a longer wait may come.
    staged: bool,
}

#[derive(Default)]
struct Kernel {
    tasks: Vec<Task>,
    cpus: Vec<Cpu>,
}

#[derive(Default)]
struct Task {
    runnable: bool,
    started: bool,
    mask: Option<Arc<CpuSet>>,
    wait: Option<Account>,
    /// Its CPU's count of picks when it was last accounted for.
    picks: u64,
    throttled: Option<Nanos>,
    refused: Option<(CpuId, Finding)>,
    standing: Option<Standing>,
}

#[derive(Default)]
struct Cpu {
    /// `None` until it is known.
    runner: Option<Option<TaskId>>,
    /// In a guest: the host's task that is this CPU.
    vcpu: Option<TaskId>,
    picks: u64,
    /// The winner of the pick whose candidates are coming.
    picking: Option<TaskId>,
    /// The last two candidates.
    recent: [Option<Standing>; 2],
}

impl Default for Witness<'_> {
    fn default() -> Self {
        Self::new()
    }
}

/// For a trace of one kernel, which records no reasons.
impl Witness<'_> {
    pub fn new() -> Self {
        Self::of(Nanos::ZERO..Nanos::MAX, |_, _, _| true)
    }

    /// Says what `cpu` was running when the trace began. Only the first word on that counts.
    pub fn found(&mut self, cpu: CpuId, task: Option<TaskId>) {
        if self.cpu(Source::Host, cpu).runner.is_none() {
            self.presume(Source::Host, cpu, task, None);
            task.inspect(|&task| self.task(Source::Host, task).runnable = true);
        }
    }

    /// `task` became runnable on `cpu`, unless it was.
    pub fn wake(&mut self, at: Nanos, cpu: CpuId, task: TaskId, by: Option<TaskId>) {
        self.woken(at, Source::Host, cpu, task, by, None);
    }

    /// `task` stopped being runnable. Say so before the switch that takes it off its CPU.
    pub fn block(&mut self, at: Nanos, task: TaskId) {
        self.blocked(at, Source::Host, task);
    }

    /// `cpu` went to `next`, or idle.
    pub fn switch(&mut self, at: Nanos, cpu: CpuId, next: Option<TaskId>) {
        self.switched(at, Source::Host, cpu, next, None);
    }

    /// `task` was moved to `cpu`.
    pub fn migrate(&mut self, at: Nanos, task: TaskId, cpu: CpuId) {
        self.moved(at, Source::Host, cpu, task, None);
    }
}

impl<'a> Witness<'a> {
    pub(super) fn of(window: Range<Nanos>, interest: impl Fn(Source, TaskId, CpuId) -> bool + 'a) -> Self {
        let (kernels, history, longest) = Default::default();
        Self { kernels, history, window, interest: Box::new(interest), longest }
    }

    /// Says what `cpu` runs at first, and which task of the host it is.
    pub(super) fn presume(&mut self, source: Source, cpu: CpuId, task: Option<TaskId>, vcpu: Option<TaskId>) {
        *self.cpu(source, cpu) = Cpu { runner: Some(task), vcpu, ..Cpu::default() };
        self.history.presume(source, cpu, task);
    }

    /// Says which CPUs `task` may use from now on.
    pub(super) fn confine(&mut self, source: Source, task: TaskId, mask: Arc<CpuSet>) {
        self.task(source, task).mask = Some(mask);
    }

    /// Takes what lagvisor's scheduler says of itself.
    pub(super) fn event(&mut self, at: Nanos, source: Source, cpu: CpuId, event: Event) {
        let picking = self.cpu(source, cpu).picking.take();
        match event {
            Event::Wake { task, by, placement } => self.woken(at, source, cpu, task, by, Some(placement)),
            Event::Block { task, cause: Block::Throttle } => self.task(source, task).throttled = Some(at),
            Event::Block { task, .. } => self.blocked(at, source, task),
            Event::Switch { next, reason, .. } => self.switched(at, source, cpu, next, Some(reason)),
            Event::Arrive { task, cause, .. } => self.moved(at, source, cpu, task, Some(cause)),
            Event::Considered {
                task,
                cpu,
                finding: finding @ (Finding::LooksPreempted | Finding::HostBusy),
            } => {
                self.task(source, task).refused.get_or_insert((cpu, finding));
            }
            Event::Picking { winner, .. } => {
                let cpu = self.cpu(source, cpu);
                (cpu.picks, cpu.picking) = (cpu.picks + 1, Some(winner));
                self.task(source, winner).picks += 1;
            }
            Event::Verdict { task, preemption } => {
                if let [Some(wakee), Some(runner)] = self.cpu(source, cpu).recent
                    && let Some(account) = &mut self.task(source, task).wait
                {
                    account.verdict = Some((preemption, [wakee, runner]));
                }
            }
            _ => {
                let Some(standing) = Standing::of(event) else { return };
                let cpu = self.cpu(source, cpu);
                (cpu.picking, cpu.recent) = (picking, [cpu.recent[1], Some(standing)]);
                let task = self.task(source, standing.task);
                task.standing = Some(standing);
                let loses = picking.is_some_and(|winner| winner != standing.task);
                task.wait
                    .iter_mut()
                    .for_each(|wait| wait.ineligible += u64::from(loses && !standing.eligible));
            }
        }
    }

    /// The longest wait on the host and the longest in a guest, the longer first. The run ended `at` this time.
    pub fn finish(mut self, at: Nanos) -> Vec<Story> {
        for index in 0..self.kernels.len() {
            let guest = index.checked_sub(1).map(lagvisor_abi::VmId::from_index);
            for task in (0..self.kernels[index].tasks.len()).map(TaskId::from_index) {
                self.end_wait(at, guest.map_or(Source::Host, Source::Guest), task, End::StillWaiting);
            }
        }
        self.stage();
        let mut longest: Vec<_> = self.longest.into_iter().flatten().collect();
        longest.sort_by_key(|longest| std::cmp::Reverse(longest.length));
        longest.into_iter().map(|longest| longest.story).collect()
    }

    fn task(&mut self, source: Source, task: TaskId) -> &mut Task {
        grown(&mut grown(&mut self.kernels, source.index()).tasks, task.index())
    }

    fn cpu(&mut self, source: Source, cpu: CpuId) -> &mut Cpu {
        grown(&mut grown(&mut self.kernels, source.index()).cpus, cpu.index())
    }

    fn woken(
        &mut self,
        at: Nanos,
        source: Source,
        cpu: CpuId,
        id: TaskId,
        by: Option<TaskId>,
        placement: Option<Placement>,
    ) {
        let task = self.task(source, id);
        let refused = task.refused.take().filter(|&(refused, _)| refused != cpu);
        if let (Some(since), Some(account)) = (task.throttled.take(), &mut task.wait) {
            account.throttled += at - since;
        }
        let first = !std::mem::replace(&mut task.started, true) && placement.is_some();
        if !std::mem::replace(&mut task.runnable, true) {
            self.begin_wait(at, source, cpu, id, Beginning::Woken { by, first, placement, refused });
        }
    }

    fn blocked(&mut self, at: Nanos, source: Source, id: TaskId) {
        let task = self.task(source, id);
        task.runnable = false;
        if let Some(account) = task.wait.take() {
            self.log(at, source, account.cpu, Change::Leaves(id));
        }
    }

    fn switched(
        &mut self,
        at: Nanos,
        source: Source,
        cpu: CpuId,
        next: Option<TaskId>,
        reason: Option<Reason>,
    ) {
        let prev = self.cpu(source, cpu).runner.replace(next);
        if prev == Some(next) {
            return;
        }
        if let Some(prev) = prev.flatten()
            && let Task { runnable: true, standing, .. } = *self.task(source, prev)
        {
            let standing = standing
                .filter(|_| !matches!(reason, Some(Reason::HandOff | Reason::Moved | Reason::Blocked)));
            self.begin_wait(at, source, cpu, prev, Beginning::Displaced { by: next, reason, standing });
        }
        if let Some(next) = next {
            self.task(source, next).runnable = true;
            self.end_wait(at, source, next, End::Ran(reason));
        }
        self.log(at, source, cpu, next.map_or(Change::Idles, Change::Runs));
    }

    fn moved(&mut self, at: Nanos, source: Source, cpu: CpuId, id: TaskId, cause: Option<Migration>) {
        let Some(mut account) = self.take_account(source, id) else { return };
        (account.cpu, account.arrived, account.moves) = (cpu, at, (account.moves.0 + 1, cause));
        self.open(at, source, id, account);
    }

    fn begin_wait(&mut self, at: Nanos, source: Source, cpu: CpuId, id: TaskId, beginning: Beginning) {
        let account = Account {
            from: at,
            beginning,
            mask: self.task(source, id).mask.clone(),
            first: cpu,
            cpu,
            arrived: at,
            moves: (0, None),
            verdict: None,
            lost: 0,
            ineligible: 0,
            throttled: Nanos::ZERO,
        };
        self.open(at, source, id, account);
    }

    /// Has the task wait on the CPU of `account`.
    fn open(&mut self, at: Nanos, source: Source, id: TaskId, account: Account) {
        self.log(at, source, account.cpu, Change::Waits(id));
        let picks = self.cpu(source, account.cpu).picks;
        let task = self.task(source, id);
        (task.picks, task.wait) = (picks, Some(account));
    }

    /// The reverse, with the picks that it has lost there.
    fn take_account(&mut self, source: Source, id: TaskId) -> Option<Account> {
        let task = self.task(source, id);
        let (mut account, counted) = (task.wait.take()?, task.picks);
        account.lost += self.cpu(source, account.cpu).picks.saturating_sub(counted);
        Some(account)
    }

    fn end_wait(&mut self, to: Nanos, source: Source, task: TaskId, end: End) {
        let Some(mut account) = self.take_account(source, task) else { return };
        account.throttled += self.task(source, task).throttled.map_or(Nanos::ZERO, |since| to - since);
        let Account { from, cpu, .. } = account;
        let length = to.min(self.window.end) - from.max(self.window.start);
        let longest = &mut self.longest[usize::from(source != Source::Host)];
        if length > longest.as_ref().map_or(Nanos::ZERO, |longest| longest.length)
            && [account.first, cpu].into_iter().any(|cpu| (self.interest)(source, task, cpu))
        {
            let (scene, below) = <(Scene, Scene)>::default();
            let story = Story { source, task, cpu, from, to, account, end, scene, below };
            *longest = Some(Longest { length, story, staged: false });
        }
    }

    #[inline]
    fn log(&mut self, at: Nanos, source: Source, cpu: CpuId, change: Change) {
        self.history.push(at, source, cpu, change);
        if self.history.is_full() {
            self.stage();
            self.history.forget();
        }
    }

    /// Replays the longest waits, while the history still holds them.
    fn stage(&mut self) {
        for Longest { story, staged, .. } in self.longest.iter_mut().flatten().filter(|it| !it.staged) {
            story.scene = self.history.scene(story.source, story.task, story.from..story.to);
            if let Some(vcpu) = self.kernels[story.source.index()].cpus[story.cpu.index()].vcpu {
                story.below = self.history.scene(Source::Host, vcpu, story.account.arrived..story.to);
            }
            *staged = true;
        }
    }
}
