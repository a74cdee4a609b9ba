//! Turns wake-ups, switches and migrations into marks, and hands each on as it ends.
//!
//! Events may be missing or forged, so none is trusted to find its task in the expected state. Whatever
//! comes, the turns of one lane never overlap, and neither do the turns and waits of one task.

use std::io::Write;

use lagvisor_analysis::promises::Standing;
use lagvisor_base::error::Result;
use lagvisor_sched::{Block, Migration, Nanos, Reason};

use super::{Kind, Layout, Mark, MarkBuffer, Perfetto, Recording, Trends, Why};

/// Says where a task stands now, if that is known.
pub type Standings<'a> = &'a dyn Fn(u32) -> Option<Standing>;

/// One run's timeline, as it grows.
pub struct Timeline<'a> {
    /// It may grow too, but holds each task and lane before an event names it.
    pub layout: Layout,
    pub trends: Trends,
    /// Kept only for a page.
    buffer: Option<MarkBuffer>,
    perfetto: Option<&'a mut Perfetto<dyn Write + 'a>>,
    tasks: Vec<Task>,
    lanes: Vec<Lane>,
}

#[derive(Clone, Default)]
struct Task {
    /// The turn or the wait that it is in.
    open: Option<Mark>,
    /// Why it is about to leave its CPU, if it no longer wants it.
    stopping: Option<Block>,
    /// The end of its last mark.
    latest: Nanos,
}

#[derive(Clone, Default)]
struct Lane {
    runner: Option<u32>,
    waiters: u32,
    /// The end of its last turn.
    latest: Nanos,
}

impl<'a> Timeline<'a> {
    pub fn new(
        layout: Layout,
        buffer: Option<MarkBuffer>,
        perfetto: Option<&'a mut Perfetto<dyn Write + 'a>>,
    ) -> Self {
        Self { layout, trends: Trends::default(), buffer, perfetto, tasks: Vec::new(), lanes: Vec::new() }
    }

    /// `task` became runnable on `lane`, unless it was. `by` is its waker.
    pub fn wake(&mut self, at: Nanos, lane: u32, task: u32, by: Option<u32>, why: Why, lags: Standings<'_>) {
        self.fit();
        self.tasks[task as usize].stopping = None;
        match self.tasks[task as usize].open {
            None => {
                let turn = by.and_then(|by| self.tasks[by as usize].open).filter(|it| it.kind == Kind::Turn);
                let mark = self.open(Kind::Wakeup, at, lane, task, why, lags);
                (mark.other, mark.other_lane) = (by, turn.map(|turn| turn.lane));
                mark.waker_just_began = turn.is_some_and(|turn| turn.from >= mark.from);
            }
            Some(Mark { why: Why::Stopped(Block::Throttle), .. }) => {
                self.close(at, task, Why::Unknown, lags);
                self.open(Kind::Wait, at, lane, task, why, lags);
            }
            Some(_) => {}
        }
    }

    /// `task` stopped being runnable. Say so before the switch that takes it off its CPU.
    pub fn block(&mut self, at: Nanos, task: u32, cause: Block, lags: Standings<'_>) {
        self.fit();
        match self.tasks[task as usize].open {
            Some(Mark { kind: Kind::Turn, .. }) => self.tasks[task as usize].stopping = Some(cause),
            Some(Mark { lane, .. }) => {
                self.close(at, task, Why::Stopped(cause), lags);
                if cause == Block::Throttle {
                    self.open(Kind::Wait, at, lane, task, Why::Stopped(cause), lags);
                }
            }
            None => {}
        }
    }

    /// Events were lost, so nothing is known of `task` from `at` on. A wait that it was in never was.
    pub fn forget(&mut self, at: Nanos, task: u32) {
        self.fit();
        match self.tasks[task as usize].open {
            Some(Mark { kind: Kind::Turn, .. }) => self.close(at, task, Why::Unknown, &|_| None),
            Some(wait) => {
                self.tasks[task as usize].open = None;
                self.lanes[wait.lane as usize].waiters -= 1;
            }
            None => {}
        }
    }

    /// `lane` went to `next` or idle. `next` is a task, and the one that pays for its turn if that is another.
    pub fn switch(
        &mut self,
        at: Nanos,
        lane: u32,
        next: Option<(u32, Option<u32>)>,
        reason: Option<Reason>,
        lags: Standings<'_>,
    ) {
        self.fit();
        let why = reason.map_or(Why::Unknown, Why::Picked);
        if let Some(prev) = self.lanes[lane as usize].runner {
            let stopping = self.tasks[prev as usize].stopping;
            let end = stopping.map_or(reason.map_or(Why::Preempted, Why::Picked), Why::Stopped);
            self.close(at, prev, end, lags);
            // As in the report, a throttled task counts as waiting.
            if matches!(stopping, None | Some(Block::Throttle)) && next.is_none_or(|(next, _)| next != prev) {
                self.open(Kind::Wait, at, lane, prev, end, lags);
            }
        }
        let Some((next, donor)) = next else { return };
        let waited = self.tasks[next as usize].open.is_some_and(|mark| mark.kind != Kind::Turn);
        self.close(at, next, if waited { Why::Served } else { Why::Unknown }, lags);
        let Lane { waiters, latest, .. } = self.lanes[lane as usize];
        let turn = self.open(Kind::Turn, at.max(latest), lane, next, why, lags);
        (turn.other, turn.contested) = (donor, waiters > 0);
    }

    /// `task` was moved from one lane to another.
    pub fn migrate(
        &mut self,
        at: Nanos,
        task: u32,
        lanes: [u32; 2],
        cause: Option<Migration>,
        lags: Standings<'_>,
    ) {
        self.fit();
        let ([from, to], why) = (lanes, Why::Moved(cause));
        self.hand_on(Mark { other_lane: Some(from), ..Mark::new(Kind::Move, at, to, task, why) });
        if self.tasks[task as usize].open.is_some_and(|mark| mark.kind != Kind::Turn) {
            self.close(at, task, why, lags);
            self.open(Kind::Wait, at, to, task, why, lags);
        }
    }

    /// Fails if the export can no longer be written.
    pub fn check(&mut self) -> Result<()> {
        self.perfetto.as_mut().map_or(Ok(()), |perfetto| perfetto.check())
    }

    /// Ends the run, which an export calls `name`, `at` this time.
    pub fn finish(mut self, at: Nanos, name: &str) -> Option<Recording> {
        (0..self.tasks.len() as u32).for_each(|task| self.close(at, task, Why::Unknown, &|_| None));
        if let Some(perfetto) = self.perfetto {
            perfetto.end_run(name, &self.layout, &self.trends);
        }
        Some(Recording { layout: self.layout, buffer: self.buffer?, trends: self.trends })
    }

    #[inline]
    fn fit(&mut self) {
        if self.tasks.len() < self.layout.tasks.len() || self.lanes.len() < self.layout.lanes.len() {
            self.tasks.resize(self.layout.tasks.len(), Task::default());
            self.lanes.resize(self.layout.lanes.len(), Lane::default());
        }
    }

    fn open(
        &mut self,
        kind: Kind,
        at: Nanos,
        lane: u32,
        task: u32,
        why: Why,
        lags: Standings<'_>,
    ) -> &mut Mark {
        match kind {
            Kind::Turn => self.lanes[lane as usize].runner = Some(task),
            _ => self.lanes[lane as usize].waiters += 1,
        }
        let state = &mut self.tasks[task as usize];
        let mut mark = Mark::new(kind, at.max(state.latest), lane, task, why);
        if let Some(Standing { lag, lower, upper }) = lags(task) {
            mark.lag = [lag, f64::NAN, lower, upper].map(|nanos| nanos as f32);
        }
        state.stopping = None;
        state.open.insert(mark)
    }

    fn close(&mut self, at: Nanos, task: u32, end: Why, lags: Standings<'_>) {
        let state = &mut self.tasks[task as usize];
        let Some(mut mark) = state.open.take() else { return };
        (mark.to, mark.end) = (at.max(mark.from), end);
        state.latest = mark.to;
        if let Some(Standing { lag, lower, upper }) = lags(task) {
            let [first, _, least, most] = mark.lag;
            mark.lag = [first, lag as f32, least.min(lower as f32), most.max(upper as f32)];
        }
        let lane = &mut self.lanes[mark.lane as usize];
        match mark.kind {
            Kind::Turn => (lane.runner, lane.latest) = (None, mark.to),
            _ => lane.waiters -= 1,
        }
        // A wake-up that was served at once still has its arrow.
        if mark.kind != Kind::Wait || mark.to > mark.from {
            self.hand_on(mark);
        }
    }

    fn hand_on(&mut self, mark: Mark) {
        if mark.kind == Kind::Turn && self.layout.lanes[mark.lane as usize].vcpu.is_none() {
            self.trends.busy.spread(mark.from, mark.to);
            self.trends.switches.add(mark.from, 1.0);
        }
        self.perfetto.iter_mut().for_each(|perfetto| perfetto.mark(&mark, &self.layout));
        self.buffer.iter_mut().for_each(|buffer| buffer.push(mark));
    }
}

impl Mark {
    /// One that takes no time yet, and of which nothing else is known.
    pub(super) fn new(kind: Kind, at: Nanos, lane: u32, task: u32, why: Why) -> Self {
        let (end, other, other_lane, contested, lag) = (Why::Unknown, None, None, false, [f32::NAN; 4]);
        Self {
            kind,
            from: at,
            to: at,
            lane,
            task,
            why,
            end,
            other,
            other_lane,
            waker_just_began: false,
            contested,
            lag,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::{Lane, TaskLabel};
    use super::*;

    const NONE: Standings<'static> = &|_| None;

    fn timeline() -> Timeline<'static> {
        let mut layout = Layout::flat();
        layout.tasks = vec![TaskLabel { name: String::new(), pool: String::new() }; 3];
        layout.lanes =
            vec![Lane { name: String::new(), group: 0, core: 0, number: 0, vcpu: None, traced: true }; 2];
        Timeline::new(layout, Some(MarkBuffer::default()), None)
    }

    fn marks(timeline: Timeline<'_>, end: u64) -> Vec<Mark> {
        timeline.finish(Nanos(end), "").unwrap().buffer.into_parts().0
    }

    #[test]
    fn a_wait_that_moves_is_a_mark_on_each_lane() {
        let mut timeline = timeline();
        timeline.switch(Nanos(0), 0, Some((0, None)), None, NONE);
        timeline.wake(Nanos(2), 0, 1, Some(0), Why::Unknown, NONE);
        timeline.migrate(Nanos(5), 1, [0, 1], None, NONE);
        timeline.switch(Nanos(6), 1, Some((1, None)), None, NONE);
        timeline.block(Nanos(8), 1, Block::Sleep, NONE);
        timeline.switch(Nanos(8), 1, None, None, NONE);
        let seen = marks(timeline, 9).into_iter().map(|it| (it.kind, it.task, it.lane, it.from.0, it.to.0));
        let expected = [
            (Kind::Turn, 0, 0, 0, 9),
            (Kind::Wakeup, 1, 0, 2, 5),
            (Kind::Move, 1, 1, 5, 5),
            (Kind::Wait, 1, 1, 5, 6),
            (Kind::Turn, 1, 1, 6, 8),
        ];
        assert_eq!(seen.collect::<Vec<_>>(), expected);
    }

    #[test]
    fn no_order_of_events_makes_marks_overlap() {
        let mut timeline = timeline();
        for step in 0..20_000u64 {
            let draw = |salt: u64, below: u64| {
                ((step * 8 + salt).pow(2).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40) % below
            };
            let (at, lane, task) = (Nanos(step + draw(0, 9)), draw(1, 2) as u32, draw(2, 3) as u32);
            match draw(3, 7) {
                0 => timeline.wake(at, lane, task, Some(0), Why::Unknown, NONE),
                1 => timeline.block(at, task, [Block::Sleep, Block::Throttle][lane as usize], NONE),
                2 => timeline.migrate(at, task, [1 - lane, lane], None, NONE),
                3 => timeline.forget(at, task),
                4 => timeline.switch(at, lane, None, None, NONE),
                _ => timeline.switch(at, lane, Some((task, None)), None, NONE),
            }
        }
        let (mut tasks, mut lanes) = ([Nanos::ZERO; 3], [Nanos::ZERO; 2]);
        for mark in marks(timeline, 20_010).into_iter().filter(|mark| mark.kind != Kind::Move) {
            assert!(std::mem::replace(&mut tasks[mark.task as usize], mark.to) <= mark.from);
            if mark.kind == Kind::Turn {
                assert!(std::mem::replace(&mut lanes[mark.lane as usize], mark.to) <= mark.from);
            }
        }
        assert!(lanes[0] > Nanos(19_000));
    }
}
