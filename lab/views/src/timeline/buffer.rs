//! The marks that a page holds. A run with too many keeps its start, its longest wait and its end.

use std::collections::BTreeMap;
use std::ops::Range;

use lagvisor_sched::Nanos;

use super::Mark;

/// At most this many marks: 115 MiB here, and about 30 MB of page.
const CAPACITY: usize = if cfg!(test) { 1000 } else { 1_500_000 };
/// At most this many bytes of their decisions.
const DECISIONS_CAPACITY: usize = if cfg!(test) { 10_000 } else { 24 << 20 };
/// At most about this many stretches of unknown time are told apart.
const UNKNOWN_CAPACITY: usize = 20_000;

/// Marks in the order in which they ended, in bounded memory.
#[derive(Default)]
pub struct MarkBuffer {
    marks: Vec<Mark>,
    /// The size of their decisions.
    decisions: usize,
    /// The times whose marks were dropped, in order.
    gaps: Vec<[Nanos; 2]>,
    /// Each lane and time of which the events say nothing.
    pub unknown: Vec<(u32, [Nanos; 2])>,
    /// The length of the longest wait, and its index.
    longest: (Nanos, usize),
    /// The waits that turned out not to count, by their task and their beginning, with their end.
    taken_back: BTreeMap<(u32, Nanos), Nanos>,
    /// Nor do any that ended by this time.
    pub(super) waits_after: Option<Nanos>,
}

impl MarkBuffer {
    pub(super) fn push(&mut self, mark: Mark) {
        if self.marks.len() == CAPACITY || self.decisions > DECISIONS_CAPACITY {
            self.drop_middle();
        }
        self.decisions += mark.decision.len();
        if mark.kind.is_wait() && mark.to - mark.from > self.longest.0 {
            self.longest = (mark.to - mark.from, self.marks.len());
        }
        self.marks.push(mark);
    }

    pub(super) fn add_unknown(&mut self, lane: u32, times: [Nanos; 2]) {
        if self.unknown.len() >= UNKNOWN_CAPACITY
            && let Some(last) = self.unknown.iter_mut().rfind(|(other, _)| *other == lane)
        {
            // From here on, none of this lane's time without a turn is called idle.
            last.1[1] = times[1];
        } else {
            self.unknown.push((lane, times));
        }
    }

    /// Drops the marks that `task` has from a wait between these times.
    pub(super) fn take_back_wait(&mut self, task: u32, [from, to]: [Nanos; 2]) {
        if self.taken_back.len() < CAPACITY {
            self.taken_back.insert((task, from), to);
        }
    }

    /// Frees about a third. The latest marks stay because they may lead up to a longer wait.
    fn drop_middle(&mut self) {
        let (all, longest) = (self.marks.len(), self.longest.1);
        let around = longest.saturating_sub(all / 5)..(longest + all / 20).min(all);
        let (start, end) = (all / 5, all - all / 5);
        let dropped = [start..around.start.min(end), around.end.max(start)..end];
        let times = |range: &Range<usize>| [self.marks[range.start - 1].to, self.marks[range.end].to];
        let dropped: Vec<_> =
            dropped.iter().filter(|it| !it.is_empty()).map(|it| (it.clone(), times(it))).collect();

        // A mark that began before its gap is still seen there. Each task has at most one, unless times are forged.
        let (mut indices, mut kept, mut spare) = (0.., 0, all / 10);
        self.marks.retain(|mark| {
            let index = indices.next().unwrap_or(0);
            if let Some((_, [from, _])) = dropped.iter().find(|(range, _)| range.contains(&index)) {
                if mark.from >= *from || spare == 0 {
                    return false;
                }
                spare -= 1;
            }
            if index == longest {
                self.longest.1 = kept;
            }
            kept += 1;
            true
        });

        self.decisions = self.marks.iter().map(|mark| mark.decision.len()).sum();
        self.gaps.extend(dropped.into_iter().map(|(_, [from, to])| [from, to.max(from)]));
        self.gaps.sort_unstable();
        self.gaps.dedup_by(|later, earlier| {
            let touches = later[0] <= earlier[1];
            earlier[1] = if touches { earlier[1].max(later[1]) } else { earlier[1] };
            touches
        });
    }

    /// The marks in the order in which they began, and the gaps.
    pub fn into_parts(mut self) -> (Vec<Mark>, Vec<[Nanos; 2]>) {
        self.marks.retain(|mark| {
            let void = self.taken_back.range((mark.task, Nanos::ZERO)..=(mark.task, mark.from)).next_back();
            let counts = Some(mark.to) > self.waits_after && void.is_none_or(|(_, &to)| mark.from >= to);
            counts || !mark.kind.is_wait()
        });
        self.marks.sort_unstable_by_key(|mark| (mark.from, mark.to, mark.kind, mark.lane, mark.task));
        (self.marks, self.gaps)
    }
}

#[cfg(test)]
mod tests {
    use super::super::{Kind, Why};
    use super::*;

    #[test]
    fn a_long_run_keeps_its_start_its_longest_wait_and_its_end_and_says_what_is_missing() {
        let mut buffer = MarkBuffer::default();
        for end in 10..50_000 {
            let from = Nanos(end - if end == 31_000 { 9 } else { 1 });
            buffer.push(Mark { to: Nanos(end), ..Mark::new(Kind::Wait, from, 0, 0, Why::Unknown) });
        }
        let (marks, gaps) = buffer.into_parts();
        assert!(marks.len() <= 1000 && gaps.len() == 2, "{gaps:?}");
        for end in (10..50_000).map(Nanos) {
            let in_gap = gaps.iter().any(|&[from, to]| from < end && end <= to);
            assert!(in_gap || marks.iter().any(|mark| mark.to == end), "{end}");
            assert!(!(in_gap && matches!(end.0, ..200 | 30_850..31_040 | 49_850..)), "{end}");
        }
    }

    #[test]
    fn long_queues_count_against_the_room() {
        let mut buffer = MarkBuffer::default();
        for at in (0..900).map(Nanos) {
            buffer.push(Mark { decision: [0; 100].into(), ..Mark::new(Kind::Turn, at, 0, 0, Why::Unknown) });
        }
        let (marks, gaps) = buffer.into_parts();
        assert!(marks.len() <= 101 && gaps.len() == 1, "{gaps:?}");
    }
}
