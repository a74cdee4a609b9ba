//! Takes notes on every wait, and keeps the longest on the host and the longest in a guest.

use std::cmp::Reverse;
use std::sync::Arc;

use lagvisor_abi::Source;
use lagvisor_sched::{CpuId, CpuSet, Event, Finding, Nanos, Reason, TaskId};

use super::history::{Entry, History, Occupancy, grown};
use super::words::Candidate;
use super::{Beginning, Notes, Story};
use crate::Focus;
use crate::tracker::{Change, Origin, Wait, WaitEnd, What};

/// Finds the longest waits in one pass and bounded memory.
pub struct StoryFinder {
    /// Which waits are wanted. They are compared by their part within its window.
    pub focus: Focus,
    kernels: Vec<Kernel>,
    history: History,
    /// On the host, and in a guest.
    longest: [Option<Longest>; 2],
}

struct Longest {
    length: Nanos,
    story: Story,
    /// Whether the history has been replayed for it. That is put off, since a longer wait may come.
    replayed: bool,
}

#[derive(Default)]
struct Kernel {
    tasks: Vec<Task>,
    cpus: Vec<Cpu>,
}

#[derive(Default)]
struct Task {
    mask: Option<Arc<CpuSet>>,
    /// On its present wait.
    notes: Option<Notes>,
    /// How many of its CPU's picks it cannot have lost: those before it came, and those that it won.
    picks: u64,
    /// The last idle CPU that its waker has passed over. The first is often its own, where it then stays.
    refused: Option<(CpuId, Finding)>,
    /// Its numbers at its last decision.
    numbers: Option<Candidate>,
}

#[derive(Default)]
struct Cpu {
    /// In a guest: the host's task that is this CPU.
    vcpu: Option<TaskId>,
    picks: u64,
    /// The winner of the pick whose candidates are coming.
    picking: Option<TaskId>,
    /// The last two candidates.
    recent: [Option<Candidate>; 2],
}

impl StoryFinder {
    pub fn new(focus: Focus) -> Self {
        Self { focus, kernels: Vec::new(), history: History::default(), longest: [None, None] }
    }

    /// Says that `cpu` is idle at first, and which task of the host it is.
    pub(super) fn add_cpu(&mut self, source: Source, cpu: CpuId, vcpu: Option<TaskId>) {
        self.cpu(source, cpu).vcpu = vcpu;
        self.history.begin_with(source, cpu, Entry::Idles);
    }

    /// Says which CPUs `task` may use from now on.
    pub(super) fn set_mask(&mut self, source: Source, task: TaskId, mask: Arc<CpuSet>) {
        self.task(source, task).mask = Some(mask);
    }

    /// Takes a change in who runs and waits.
    pub fn follow(&mut self, source: Source, &Change { at, cpu, ref what }: &Change) {
        match *what {
            What::Woken { task, wakeup } => {
                let refused = self.task(source, task).refused.take().filter(|&(refused, _)| refused != cpu);
                self.begin_wait(at, source, cpu, task, Beginning::Woken { wakeup, refused });
            }
            What::Preempted { task, by, reason } => {
                let lost_a_pick = !matches!(reason, Some(Reason::HandOff | Reason::Moved | Reason::Blocked));
                let numbers = self.task(source, task).numbers.filter(|_| lost_a_pick);
                self.begin_wait(at, source, cpu, task, Beginning::Preempted { by, reason, numbers });
            }
            What::Released { task, since, .. } => {
                if let Some(notes) = &mut self.task(source, task).notes {
                    notes.throttled += at - since;
                }
            }
            What::Migrated { task, from, cause } => {
                if let Some(mut notes) = self.leave_queue(at, source, from, task) {
                    (notes.arrived, notes.moves) = (at, (notes.moves.0 + 1, cause));
                    self.join_queue(at, source, cpu, task, notes);
                }
            }
            What::WaitEnded { task, wait, end } => self.end_wait(at, source, cpu, task, wait, end),
            What::TurnBegan { task, found, .. } => self.log_runner(at, source, cpu, Entry::Runs(task), found),
            What::Idle { found } => self.log_runner(at, source, cpu, Entry::Idles, found),
            What::CpuLost => self.log_runner(at, source, cpu, Entry::Unknown, true),
            _ => {}
        }
    }

    /// Takes the numbers that lagvisor's scheduler gives when it is asked to explain itself.
    pub(super) fn note_reasons(&mut self, source: Source, cpu: CpuId, event: Event) {
        // These come between the candidates of a pick.
        if matches!(event, Event::Value { .. }) {
            return;
        }
        let picking = self.cpu(source, cpu).picking.take();
        match event {
            Event::Considered {
                task,
                cpu,
                finding: finding @ (Finding::LooksPreempted | Finding::HostBusy),
            } => {
                self.task(source, task).refused = Some((cpu, finding));
            }
            Event::Picking { winner, .. } => {
                let cpu = self.cpu(source, cpu);
                (cpu.picks, cpu.picking) = (cpu.picks + 1, Some(winner));
                self.task(source, winner).picks += 1;
            }
            Event::Verdict { task, preemption } => {
                if let [Some(wakee), Some(runner)] = self.cpu(source, cpu).recent
                    && let Some(notes) = &mut self.task(source, task).notes
                {
                    notes.verdict = Some((preemption, [wakee, runner]));
                }
            }
            _ => {
                let Some(candidate) = Candidate::of(event) else { return };
                let cpu = self.cpu(source, cpu);
                (cpu.picking, cpu.recent) = (picking, [cpu.recent[1], Some(candidate)]);
                let task = self.task(source, candidate.task);
                task.numbers = Some(candidate);
                let loses = picking.is_some_and(|winner| winner != candidate.task);
                if let Some(notes) = &mut task.notes {
                    notes.ineligible += u64::from(loses && !candidate.eligible);
                }
            }
        }
    }

    /// Takes back every wait so far, as events turn out to have been missing all along.
    pub fn forget_waits(&mut self) {
        self.longest = [None, None];
    }

    /// The longest wait on the host and the longest in a guest, the longer first.
    pub fn finish(mut self) -> Vec<Story> {
        self.replay();
        let mut longest: Vec<_> = self.longest.into_iter().flatten().collect();
        longest.sort_by_key(|longest| Reverse(longest.length));
        longest.into_iter().map(|longest| longest.story).collect()
    }

    fn task(&mut self, source: Source, task: TaskId) -> &mut Task {
        grown(&mut grown(&mut self.kernels, source.index()).tasks, task.index())
    }

    fn cpu(&mut self, source: Source, cpu: CpuId) -> &mut Cpu {
        grown(&mut grown(&mut self.kernels, source.index()).cpus, cpu.index())
    }

    fn begin_wait(&mut self, at: Nanos, source: Source, cpu: CpuId, task: TaskId, beginning: Beginning) {
        let notes = Notes {
            beginning,
            mask: self.task(source, task).mask.clone(),
            arrived: at,
            longest_stay: (cpu, [at; 2]),
            moves: (0, None),
            verdict: None,
            lost: 0,
            ineligible: 0,
            throttled: Nanos::ZERO,
        };
        self.join_queue(at, source, cpu, task, notes);
    }

    fn join_queue(&mut self, at: Nanos, source: Source, cpu: CpuId, id: TaskId, notes: Notes) {
        self.log(at, source, cpu, Entry::Waits(id));
        let picks = self.cpu(source, cpu).picks;
        let task = self.task(source, id);
        (task.picks, task.notes) = (picks, Some(notes));
    }

    /// Returns the notes on the task's wait, if it has one, with the picks that it has lost on `cpu`.
    fn leave_queue(&mut self, at: Nanos, source: Source, cpu: CpuId, id: TaskId) -> Option<Notes> {
        let task = self.task(source, id);
        let (mut notes, not_lost) = (task.notes.take()?, task.picks);
        notes.lost += self.cpu(source, cpu).picks.saturating_sub(not_lost);
        let (_, [from, to]) = notes.longest_stay;
        if at - notes.arrived > to - from {
            notes.longest_stay = (cpu, [notes.arrived, at]);
        }
        Some(notes)
    }

    fn end_wait(&mut self, to: Nanos, source: Source, cpu: CpuId, task: TaskId, wait: Wait, end: WaitEnd) {
        let Some(notes) = self.leave_queue(to, source, cpu, task) else { return };
        if !end.counts() {
            return self.log(to, source, cpu, Entry::Leaves(task));
        }
        let Focus { window, .. } = &self.focus;
        let length = to.min(window.end) - wait.since.max(window.start);
        let longest = &mut self.longest[usize::from(source != Source::Host)];
        if length > longest.as_ref().map_or(Nanos::ZERO, |longest| longest.length)
            && self.focus.has_task(source, task)
            && (self.focus.has_cpu(source, cpu) || self.focus.has_cpu(source, wait.first_cpu))
        {
            let (from, first_cpu, is_start) = (wait.since, wait.first_cpu, wait.origin == Origin::Start);
            let (kernel, host) = <(Occupancy, Occupancy)>::default();
            let story = Story { source, task, cpu, from, to, first_cpu, is_start, notes, end, kernel, host };
            *longest = Some(Longest { length, story, replayed: false });
        }
    }

    #[inline]
    fn log_runner(&mut self, at: Nanos, source: Source, cpu: CpuId, entry: Entry, maybe_first: bool) {
        if maybe_first {
            self.history.begin_with(source, cpu, entry);
        }
        self.log(at, source, cpu, entry);
    }

    #[inline]
    fn log(&mut self, at: Nanos, source: Source, cpu: CpuId, entry: Entry) {
        self.history.push(at, source, cpu, entry);
        if self.history.is_full() {
            self.replay();
            self.history.forget_older_half();
        }
    }

    /// Finds who had the CPUs during the longest waits, while the history still holds that.
    fn replay(&mut self) {
        for Longest { story, replayed, .. } in self.longest.iter_mut().flatten().filter(|it| !it.replayed) {
            story.kernel = self.history.occupancy(story.source, story.task, story.from..story.to);
            let (cpu, [from, to]) = story.notes.longest_stay;
            if let Some(vcpu) = self.kernels[story.source.index()].cpus[cpu.index()].vcpu {
                story.host = self.history.occupancy(Source::Host, vcpu, from..to);
            }
            *replayed = true;
        }
    }
}
