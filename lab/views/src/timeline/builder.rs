//! Turns a tracker's changes into marks, and passes each to the outputs as it ends.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;

use lagvisor_abi::Source;
use lagvisor_analysis::promises::Standing;
use lagvisor_analysis::tracker::{Change, TurnEnd, WaitEnd, Waker, What};
use lagvisor_base::error::Result;
use lagvisor_sched::{Block, CpuId, Nanos, Reason, TaskId};

use super::{Kind, Layout, Mark, MarkBuffer, Perfetto, Rates, Recording, Values, Why};

/// One run's timeline, as it grows.
pub struct Timeline<'a> {
    /// It may grow too, but holds each task and lane before a change names it.
    pub layout: Layout,
    pub rates: Rates,
    pub values: Values,
    pub slowest_loops: BTreeMap<u32, [Nanos; 2]>,
    /// Nothing before this time is drawn.
    pub start: Nanos,
    /// Kept only for a page.
    buffer: Option<MarkBuffer>,
    perfetto: Option<&'a mut Perfetto<dyn Write + 'a>>,
    /// The turn or the wait that each task is in.
    open: Vec<Option<Mark>>,
    /// The tasks that wait on each lane.
    waiters: Vec<BTreeSet<u32>>,
}

impl<'a> Timeline<'a> {
    pub fn new(
        layout: Layout,
        buffer: Option<MarkBuffer>,
        perfetto: Option<&'a mut Perfetto<dyn Write + 'a>>,
    ) -> Self {
        let (rates, values, slowest_loops, start, open, waiters) = Default::default();
        Self { layout, rates, values, slowest_loops, start, buffer, perfetto, open, waiters }
    }

    /// Takes a change in the kernel `source`. `lags` gives a task's lag just after it, if that is known.
    pub fn follow(&mut self, source: Source, change: &Change, lags: impl Fn(TaskId) -> Option<Standing>) {
        self.open.resize_with(self.layout.tasks.len(), || None);
        self.waiters.resize_with(self.layout.lanes.len(), BTreeSet::new);
        let (first_task, first_lane) = self.layout.firsts[source.index()];
        let (number, lane_of) =
            (|task: TaskId| first_task + task.0, |cpu: CpuId| first_lane + u32::from(cpu.0));
        let (at, lane) = (change.at, lane_of(change.cpu));
        let mark = |kind, task, why| Mark::new(kind, at, lane, number(task), why);
        let picked = |reason: Option<Reason>, otherwise| reason.map_or(otherwise, Why::Picked);
        match change.what {
            What::Woken { task, wakeup } => {
                let other = wakeup.waker.task().map(number);
                let turn = other
                    .and_then(|waker| self.open[waker as usize].as_ref())
                    .filter(|it| it.kind == Kind::Turn);
                let wait = Mark {
                    other,
                    other_lane: turn.map(|turn| turn.lane),
                    waker_just_began: turn.is_some_and(|turn| turn.from >= at),
                    waker_unsure: matches!(wakeup.waker, Waker::TaskOrInterrupt(_) | Waker::Unknown),
                    ..mark(Kind::Wakeup, task, wakeup.placement.map_or(Why::Unknown, Why::Placed))
                };
                self.open(wait, lags(task));
            }
            What::Preempted { task, reason, .. } => {
                self.open(mark(Kind::Wait, task, picked(reason, Why::Preempted)), lags(task));
            }
            What::Throttled { task } => {
                let why = Why::Stopped(Block::Throttle);
                self.split(why, mark(Kind::Wait, task, why), lags(task));
                // Like a sleeper it is on no queue, and so has no lag to draw.
                self.mark_of(number(task)).into_iter().for_each(|wait| wait.lag = [f32::NAN; 4]);
            }
            What::Released { task, placement: Some(placement), .. } => {
                self.split(Why::Unknown, mark(Kind::Wait, task, Why::Placed(placement)), lags(task));
            }
            What::Migrated { task, from, cause } => {
                let why = Why::Moved(cause);
                self.emit(Mark { other_lane: Some(lane_of(from)), ..mark(Kind::Move, task, why) });
                self.split(why, mark(Kind::Wait, task, why), lags(task));
            }
            What::WaitEnded { task, end: WaitEnd::Ran(_), .. } => {
                self.close(at, number(task), Why::Served, lags(task));
            }
            What::WaitEnded { task, end: WaitEnd::StillWaiting, .. } => {
                self.close(at, number(task), Why::Unknown, None)
            }
            What::WaitEnded { task, wait, .. } => {
                if let Some((last, buffer)) = self.take(number(task)).zip(self.buffer.as_mut())
                    && last.from > wait.since
                {
                    buffer.take_back_wait(last.task, [wait.since, last.from]);
                }
            }
            What::TurnBegan { task, donor, reason, .. } | What::DonorChanged { task, donor, reason } => {
                let why = picked(reason, Why::Unknown);
                self.close(at, number(task), why, lags(task));
                self.open(Mark { other: donor.map(number), ..mark(Kind::Turn, task, why) }, lags(task));
                if matches!(change.what, What::TurnBegan { found: false, .. })
                    && source == Source::Host
                    && at >= self.start
                {
                    self.rates.switches.add(at, 1.0);
                }
            }
            What::TurnEnded { task, end, .. } => {
                let (why, lag) = match end {
                    TurnEnd::Preempted(reason) => (picked(reason, Why::Preempted), lags(task)),
                    TurnEnd::Blocked(cause) => (Why::Stopped(cause), lags(task)),
                    TurnEnd::StillRunning | TurnEnd::Unknown => (Why::Unknown, None),
                };
                self.close(at, number(task), why, lag);
            }
            What::CpuUnknown { since } if at > since.max(self.start) => {
                if let Some(buffer) = &mut self.buffer {
                    buffer.add_unknown(lane, [since.max(self.start), at]);
                }
            }
            _ => {}
        }
    }

    /// Linux took `time` from the host's `cpu`, at some point before `at`.
    pub(super) fn steal(&mut self, at: Nanos, cpu: CpuId, task: TaskId, time: Nanos) {
        let Some(turn) = self.open[task.index()].as_ref() else { return };
        let from = (at - time).max(turn.from);
        self.emit(Mark { to: at, ..Mark::new(Kind::Stolen, from, cpu.0.into(), task.0, Why::Unknown) });
    }

    /// Takes back every wait so far, as events turn out to have been missing all along.
    pub fn forget_waits(&mut self, at: Nanos) {
        self.buffer.iter_mut().for_each(|buffer| buffer.waits_after = Some(at));
    }

    /// Whether it is for a page.
    pub(super) fn is_kept(&self) -> bool {
        self.buffer.is_some()
    }

    /// The turn or the wait that `task` is in.
    pub(super) fn mark_of(&mut self, task: u32) -> Option<&mut Mark> {
        self.open.get_mut(task as usize)?.as_mut()
    }

    /// The waiters of `lane` that it could pick.
    pub(super) fn queue(&self, lane: u32) -> impl Iterator<Item = u32> {
        let is_throttled = |mark: &Mark| mark.why == Why::Stopped(Block::Throttle);
        let waiters = self.waiters[lane as usize].iter().copied();
        waiters.filter(move |&task| !self.open[task as usize].as_ref().is_some_and(is_throttled))
    }

    /// Fails if the export can no longer be written.
    pub fn check(&mut self) -> Result<()> {
        self.perfetto.as_mut().map_or(Ok(()), |perfetto| perfetto.check())
    }

    /// Ends the run, which an export calls `name`.
    pub fn finish(mut self, name: &str) -> Option<Recording> {
        if let Some(perfetto) = &mut self.perfetto {
            perfetto.end_run(name, &self.layout, &self.rates);
        }
        let Self { layout, buffer, rates, values, slowest_loops, .. } = self;
        Some(Recording { layout, buffer: buffer?, rates, values, slowest_loops })
    }

    fn open(&mut self, mut mark: Mark, lag: Option<Standing>) {
        if let Some(Standing { lag, judged, lower, upper, .. }) = lag {
            // A move ends one mark with the lag that the task had, and begins the next with what it has kept.
            let lag = if matches!(mark.why, Why::Moved(_)) { lag } else { judged };
            mark.lag = [lag, f64::NAN, lower, upper].map(|nanos| nanos as f32);
        }
        let task = mark.task;
        if mark.kind != Kind::Turn {
            self.waiters[mark.lane as usize].insert(task);
        }
        self.open[task as usize] = Some(mark);
    }

    fn take(&mut self, task: u32) -> Option<Mark> {
        let mark = self.open[task as usize].take()?;
        self.waiters[mark.lane as usize].remove(&task);
        Some(mark)
    }

    fn close(&mut self, at: Nanos, task: u32, end: Why, lag: Option<Standing>) {
        let Some(mut mark) = self.take(task) else { return };
        (mark.to, mark.end) = (at, end);
        if let Some(Standing { judged, lower, upper, .. }) = lag {
            let [first, _, least, most] = mark.lag;
            mark.lag = [first, judged as f32, least.min(lower as f32), most.max(upper as f32)];
        }
        // A wake-up that was served at once still has its arrow.
        if mark.kind != Kind::Wait || mark.to > mark.from {
            self.emit(mark);
        }
    }

    /// If the task of `next` is waiting, ends that mark and goes on with `next`.
    fn split(&mut self, end: Why, next: Mark, lag: Option<Standing>) {
        if self.open[next.task as usize].is_some() {
            self.close(next.from, next.task, end, lag);
            self.open(next, lag);
        }
    }

    fn emit(&mut self, mut mark: Mark) {
        if mark.to < self.start {
            return;
        }
        mark.from = mark.from.max(self.start);
        match mark.kind {
            Kind::Turn if self.layout.lanes[mark.lane as usize].vcpu.is_none() => {
                self.rates.busy.spread(mark.from, mark.to, 1.0);
            }
            Kind::Stolen => {
                self.rates.busy.spread(mark.from, mark.to, -1.0);
                self.rates.stolen.spread(mark.from, mark.to, 1.0);
            }
            _ => {}
        }
        if let Some(perfetto) = &mut self.perfetto {
            perfetto.mark(&mark, &self.layout);
        }
        if let Some(buffer) = &mut self.buffer {
            buffer.push(mark);
        }
    }
}

impl Mark {
    /// One that takes no time yet, and of which nothing else is known.
    pub(super) fn new(kind: Kind, at: Nanos, lane: u32, task: u32, why: Why) -> Self {
        Self { kind, from: at, to: at, lane, task, why, lag: [f32::NAN; 4], ..Self::default() }
    }
}

#[cfg(test)]
mod tests {
    use lagvisor_analysis::tracker::{CpuState, TaskState, Tracker, Wakeup};

    use super::super::{Lane, TaskLabel};
    use super::*;

    #[test]
    fn a_wait_that_moves_is_a_mark_on_each_lane() {
        let (mut tracker, mut layout) = (Tracker::default(), Layout::flat());
        for number in 0..2 {
            tracker.add_task(TaskState::Asleep);
            tracker.add_cpu(Nanos::ZERO, CpuState::Idle);
            layout.tasks.push(TaskLabel::default());
            layout.lanes.push(Lane::of_trace(number));
        }
        let ([a, b], [first, second]) = ([0, 1].map(TaskId), [0, 1].map(CpuId));
        tracker.switch(Nanos(0), first, None, Some(a), None, None);
        tracker.wake(Nanos(2), first, b, Wakeup { waker: Waker::Task(a), placement: None });
        tracker.migrate(Nanos(5), second, b, None);
        tracker.switch(Nanos(6), second, None, Some(b), None, None);
        tracker.block(Nanos(8), second, b, Block::Sleep);
        tracker.switch(Nanos(8), second, Some(b), None, None, None);
        tracker.finish(Nanos(9));

        let mut timeline = Timeline::new(layout, Some(MarkBuffer::default()), None);
        tracker.changes().iter().for_each(|change| timeline.follow(Source::Host, change, |_| None));
        let marks = timeline.finish("").unwrap().buffer.into_parts().0;
        let seen = marks.into_iter().map(|it| (it.kind, it.task, it.lane, it.from.0, it.to.0));
        let expected = [
            (Kind::Turn, 0, 0, 0, 9),
            (Kind::Wakeup, 1, 0, 2, 5),
            (Kind::Move, 1, 1, 5, 5),
            (Kind::Wait, 1, 1, 5, 6),
            (Kind::Turn, 1, 1, 6, 8),
        ];
        assert_eq!(seen.collect::<Vec<_>>(), expected);
    }
}
