//! One task, as its runqueue knows it.

use super::fluid::{Point, Service, service};
use crate::data::Data;
use crate::{Class, Nanos, Rank, TaskId, VirtualTime, Weight};

/// A task's place in one [`RunQueue`](super::RunQueue), from when it is added until it is removed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Slot(pub(super) u32);

impl Slot {
    pub(crate) fn from_index(index: usize) -> Self {
        Self(index as u32)
    }

    #[inline]
    pub(crate) fn index(self) -> usize {
        self.0 as usize
    }
}

/// Unless it is `Removed` or `Asleep`, a fair task is a member: it counts in the queue's weight, and its lag moves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    /// The slot is free.
    Removed,
    Asleep,
    /// Asleep, with a debt to repay.
    Indebted,
    /// Waiting, and has not run since it woke.
    Woken,
    Waiting,
    /// Its turn is being used, by itself or by a borrower.
    Running,
    /// On the CPU, in another's turn.
    Borrowing,
}

/// A task on a runqueue: what a [`Rule`](crate::Rule) decides by.
#[derive(Clone, Debug)]
pub struct Entity {
    pub(super) task: TaskId,
    pub(super) slot: Slot,
    pub(super) state: State,
    pub(super) class: Class,
    pub(super) weight: Weight,
    pub(super) slice: Nanos,
    pub(super) left: Nanos,
    pub(super) vruntime: Point,
    pub(super) deadline: VirtualTime,
    pub(super) ticket: VirtualTime,
    /// Its key in the timeline that holds it.
    pub(super) key: VirtualTime,
    /// The lag that it left with, while it is no member.
    pub(super) carried: Service,
    /// Whether it has never been on a queue.
    pub(super) is_new: bool,
    /// Whether the rule chose the virtual runtime at which it joined.
    pub(super) is_placed: bool,
    pub(super) data: Data,
}

impl Entity {
    /// A task that has not yet run. Its slice is brought within [`Config`](crate::Config)'s limits.
    pub fn new(task: TaskId, weight: Weight, slice: Nanos) -> Self {
        let (slice, origin) = (crate::Config::bounded(slice), VirtualTime::default());
        Self {
            task,
            slot: Slot::default(),
            state: State::Asleep,
            class: Class::Normal,
            weight,
            slice,
            left: slice,
            vruntime: Point::default(),
            deadline: origin,
            ticket: origin,
            key: origin,
            carried: 0,
            is_new: true,
            is_placed: false,
            data: Data::default(),
        }
    }

    /// The same task, in another class than the normal one.
    #[must_use]
    pub fn in_class(self, class: Class) -> Self {
        Self { class, ..self }
    }

    /// Its class.
    #[inline]
    pub fn class(&self) -> Class {
        self.class
    }

    /// Which task it is.
    #[inline]
    pub fn task(&self) -> TaskId {
        self.task
    }

    /// Its place in its queue.
    #[inline]
    pub fn slot(&self) -> Slot {
        self.slot
    }

    /// The weight with which it competes.
    #[inline]
    pub fn weight(&self) -> Weight {
        self.weight
    }

    /// The CPU time that it asks for at once.
    #[inline]
    pub fn slice(&self) -> Nanos {
        self.slice
    }

    /// What is left of its slice.
    #[inline]
    pub fn slice_left(&self) -> Nanos {
        self.left
    }

    /// Its service divided by its weight.
    #[inline]
    pub fn vruntime(&self) -> VirtualTime {
        self.vruntime.at
    }

    /// The virtual runtime at which its slice will be used up.
    #[inline]
    pub fn deadline(&self) -> VirtualTime {
        self.deadline
    }

    /// Its place in the order in which tasks began to wait.
    #[inline]
    pub fn ticket(&self) -> VirtualTime {
        self.ticket
    }

    #[inline]
    pub(crate) fn rank(&self) -> Rank {
        self.class.rank()
    }

    /// What [`Rule::order`](crate::Rule::order) gave for it, while it waits.
    pub fn order(&self) -> VirtualTime {
        self.key
    }

    /// Whether it is runnable, and not on a CPU.
    #[inline]
    pub fn is_waiting(&self) -> bool {
        matches!(self.state, State::Woken | State::Waiting)
    }

    #[inline]
    pub(crate) fn is_runnable(&self) -> bool {
        !matches!(self.state, State::Removed | State::Asleep | State::Indebted)
    }

    #[inline]
    pub(crate) fn is_member(&self) -> bool {
        !matches!(self.state, State::Removed | State::Asleep) && self.class.is_fair()
    }

    /// The lag that it has left a queue with, in millionths of a nanosecond, unless that is none.
    #[inline]
    pub(crate) fn carried_femtos(&self) -> Option<i64> {
        if self.carried == 0 {
            return None;
        }
        let femtos = (self.carried * 1_000_000) >> VirtualTime::SHIFT;
        femtos.try_into().ok().filter(|&femtos| femtos != 0)
    }

    /// Forgives the debt that it has left a queue with, and returns whether there was one.
    pub(crate) fn drop_debt(&mut self) -> bool {
        let had_debt = self.carried < 0;
        self.carried = self.carried.max(0);
        had_debt
    }

    /// Asks for `time` more: `deadline = vruntime + time / weight`.
    #[inline]
    pub(super) fn request(&mut self, time: Nanos) {
        let mut end = self.vruntime;
        end.advance(service(time), self.weight.raw());
        (self.left, self.deadline) = (time, end.at);
    }
}
