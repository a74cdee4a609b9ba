//! Turns a tracker's changes into marks, and passes each to the outputs as it ends.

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
    /// Nothing before this time is drawn.
    pub start: Nanos,
    /// Kept only for a page.
    buffer: Option<MarkBuffer>,
    perfetto: Option<&'a mut Perfetto<dyn Write + 'a>>,
    /// The turn or the wait that each task is in.
    open: Vec<Option<Mark>>,
    /// How many tasks wait on each lane.
    waiters: Vec<u32>,
}

impl<'a> Timeline<'a> {
    pub fn new(
        layout: Layout,
        buffer: Option<MarkBuffer>,
        perfetto: Option<&'a mut Perfetto<dyn Write + 'a>>,
    ) -> Self {
        let (rates, values, start, open, waiters) = Default::default();
        Self { layout, rates, values, start, buffer, perfetto, open, waiters }
    }

    /// Takes a change in the kernel `source`. `lags` gives a task's lag just after it, if that is known.
    pub fn follow(&mut self, source: Source, change: &Change, lags: impl Fn(TaskId) -> Option<Standing>) {
        self.open.resize(self.layout.tasks.len(), None);
        self.waiters.resize(self.layout.lanes.len(), 0);
        let (first_task, first_lane) = self.layout.firsts[source.index()];
        let (number, lane_of) =
            (|task: TaskId| first_task + task.0, |cpu: CpuId| first_lane + u32::from(cpu.0));
        let (at, lane) = (change.at, lane_of(change.cpu));
        let mark = |kind, task, why| Mark::new(kind, at, lane, number(task), why);
        let picked = |reason: Option<Reason>, otherwise| reason.map_or(otherwise, Why::Picked);
        match change.what {
            What::Woken { task, wakeup } => {
                let other = wakeup.waker.task().map(number);
                let turn =
                    other.and_then(|waker| self.open[waker as usize]).filter(|it| it.kind == Kind::Turn);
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
            What::WaitEnded { task, .. } => _ = self.take(number(task)),
            What::TurnBegan { task, donor, reason, .. } | What::DonorChanged { task, donor, reason } => {
                let why = picked(reason, Why::Unknown);
                self.close(at, number(task), why, lags(task));
                let contested = self.waiters[lane as usize] > 0;
                self.open(
                    Mark { other: donor.map(number), contested, ..mark(Kind::Turn, task, why) },
                    lags(task),
                );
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

    /// Fails if the export can no longer be written.
    pub fn check(&mut self) -> Result<()> {
        self.perfetto.as_mut().map_or(Ok(()), |perfetto| perfetto.check())
    }

    /// Ends the run, which an export calls `name`.
    pub fn finish(self, name: &str) -> Option<Recording> {
        if let Some(perfetto) = self.perfetto {
            perfetto.end_run(name, &self.layout, &self.rates);
        }
        Some(Recording { layout: self.layout, buffer: self.buffer?, rates: self.rates, values: self.values })
    }

    fn open(&mut self, mut mark: Mark, lag: Option<Standing>) {
        if let Some(Standing { lag, lower, upper }) = lag {
            mark.lag = [lag, f64::NAN, lower, upper].map(|nanos| nanos as f32);
        }
        self.waiters[mark.lane as usize] += u32::from(mark.kind != Kind::Turn);
        self.open[mark.task as usize] = Some(mark);
    }

    fn take(&mut self, task: u32) -> Option<Mark> {
        let mark = self.open[task as usize].take()?;
        self.waiters[mark.lane as usize] -= u32::from(mark.kind != Kind::Turn);
        Some(mark)
    }

    fn close(&mut self, at: Nanos, task: u32, end: Why, lag: Option<Standing>) {
        let Some(mut mark) = self.take(task) else { return };
        (mark.to, mark.end) = (at, end);
        if let Some(Standing { lag, lower, upper }) = lag {
            let [first, _, least, most] = mark.lag;
            mark.lag = [first, lag as f32, least.min(lower as f32), most.max(upper as f32)];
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
        if mark.kind == Kind::Turn && self.layout.lanes[mark.lane as usize].vcpu.is_none() {
            self.rates.busy.spread(mark.from, mark.to);
            self.rates.switches.add(mark.from, 1.0);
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
