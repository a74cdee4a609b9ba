//! The order in which a thread takes its steps: setup, passes and blocks. What a step does is up to the platform.

use alloc::vec::Vec;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use lagvisor_sched::{Nanos, Random};

use crate::{Overrun, Program, Span, Step};

/// What a thread has come to.
pub enum Next<'a> {
    /// The step at this index. Call [`Cursor::finish_step`] after it.
    Step(usize, &'a Step),
    /// The end of its setup, and the index of the first step after that.
    SetupDone(usize),
    /// The end of a pass, which took this long, and whether a pass has no steps.
    PassDone(Nanos, bool),
    /// The start or the end of a block, and whether it goes round one that has no steps.
    Block(bool),
}

/// Where a thread goes when the time of the `For` that it is inside is up.
#[derive(Clone, Copy)]
struct Deadline {
    at: Nanos,
    next: usize,
    /// How many blocks are around the `For`.
    depth: usize,
}

/// One thread's place in its program.
pub struct Cursor<'a> {
    program: &'a Program,
    repeat: Option<u64>,
    passes: u64,
    index: usize,
    /// When the present pass began.
    began: Option<Nanos>,
    /// For each block that it is inside: where its body begins, and how many times are left.
    blocks: Vec<(usize, u64)>,
    deadline: Option<Deadline>,
    /// The last step that it said it had begun.
    announced: Option<usize>,
}

impl<'a> Cursor<'a> {
    /// The start of `program`, for `repeat` passes or for ever.
    pub fn new(program: &'a Program, repeat: Option<u64>) -> Self {
        let (began, deadline, announced) = Default::default();
        Self { program, repeat, passes: 0, index: 0, began, blocks: Vec::new(), deadline, announced }
    }

    /// What comes next, unless the thread has made its last pass.
    #[inline]
    pub fn advance(&mut self, now: impl Fn() -> Nanos) -> Option<Next<'a>> {
        let (steps, setup, index) = (&self.program.steps, self.program.setup as usize, self.index);
        if index == setup && self.began.is_none() {
            if self.repeat.is_some_and(|repeat| self.passes >= repeat) {
                return None;
            }
            self.began = Some(now());
            if setup > 0 && self.passes == 0 {
                self.announced = Some(index);
                return Some(Next::SetupDone(index));
            }
        }
        self.index += 1;
        match steps.get(index) {
            None => {
                (self.passes, self.index) = (self.passes + 1, setup);
                return Some(Next::PassDone(now() - self.began.take().unwrap_or_default(), setup == index));
            }
            Some(&Step::Repeat(times)) => self.blocks.push((index + 1, times)),
            Some(&Step::For(time)) => {
                let (at, next) = (now() + time, after_block(steps, index));
                self.deadline = Some(Deadline { at, next, depth: self.blocks.len() });
                self.blocks.push((index + 1, u64::MAX));
            }
            Some(Step::End) => {
                if let Some((body, left @ 2..)) = self.blocks.pop() {
                    self.blocks.push((body, left - 1));
                    self.index = body;
                }
            }
            Some(step) => return Some(Next::Step(index, step)),
        }
        Some(Next::Block(self.index == index))
    }

    /// Whether the thread must record that it begins this step, as [`Entry::Step`](crate::Entry::Step).
    #[inline]
    pub fn announces(&mut self, index: usize, step: &Step) -> bool {
        use Step::*;
        match step {
            Run(_) | Sleep(_) | Busy(_) | Every(_) | Timer(..) | Yield | Connection(_) => false,
            Signal(_) | Broadcast(_) | Post(..) | Unlock(_) => false,
            _ => self.announced.replace(index) != Some(index) || matches!(step, Weight(_) | Cpus(_)),
        }
    }

    /// When the `For` that it is inside is over.
    #[inline]
    pub fn deadline(&self) -> Nanos {
        self.deadline.map_or(Nanos::MAX, |deadline| deadline.at)
    }

    /// Leaves the `For` that it is inside, if its time is up or the step `broke_off`. Returns whether the thread goes on.
    #[inline]
    pub fn finish_step(&mut self, broke_off: bool, now: impl Fn() -> Nanos) -> bool {
        let Some(deadline) = self.deadline.take_if(|deadline| broke_off || now() >= deadline.at) else {
            return !broke_off;
        };
        self.blocks.truncate(deadline.depth);
        self.index = deadline.next;
        true
    }
}

/// The index of the step after the block that starts at `start`.
fn after_block(steps: &[Step], start: usize) -> usize {
    let mut depth = 0;
    let closes = |step: &Step| {
        depth += i32::from(matches!(step, Step::Repeat(_) | Step::For(_))) - i32::from(*step == Step::End);
        depth == 0
    };
    steps[start..].iter().position(closes).map_or(steps.len(), |length| start + length + 1)
}

impl Span {
    /// A time of the span.
    #[inline]
    pub fn draw(self, random: &Random) -> Nanos {
        if self.max > self.min { self.min + Nanos(random.up_to((self.max - self.min).0)) } else { self.min }
    }
}

/// A periodic timer, as rt-app has them. It holds when it last expired; 0 before its first use.
#[derive(Default)]
pub struct Timer(AtomicU64);

impl Timer {
    /// Moves it on, and returns when it expires. It counts from the `start` of the first thread to use it.
    pub fn advance(&self, start: Nanos, period: Nanos, overrun: Overrun, now: Nanos) -> Nanos {
        let next = |last| {
            let due = period + if last == 0 { start } else { Nanos(last) };
            if overrun == Overrun::Restart { due.max(now) } else { due }
        };
        next(self.0.update(Relaxed, Relaxed, |last| next(last).0))
    }
}
