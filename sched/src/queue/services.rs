//! What a runqueue gives its [`Rule`](super::Rule): state, a clock, a timer, a random stream, and a way to print.
//!
//! A rule sees a queue through a shared reference, so all of these are cells.

use alloc::string::String;
use core::cell::Cell;
use core::fmt::{self, Write};

use super::{Entity, RunQueue, Slot, State};
use crate::data::Data;
use crate::{Config, CpuId, Nanos, Random};

/// What a rule has printed and nobody has taken yet.
#[derive(Clone, Default)]
pub(crate) struct Output {
    pub printed: String,
    pub error: Option<String>,
}

#[derive(Clone)]
pub(super) struct Services {
    pub cpu: CpuId,
    pub now: Nanos,
    timer: Cell<Nanos>,
    random: Random,
    data: Data,
    has_output: Cell<bool>,
    output: core::cell::RefCell<Output>,
}

impl Services {
    pub fn new(cpu: CpuId, seed: u64) -> Self {
        let (now, data, has_output, output) = Default::default();
        Self {
            cpu,
            now,
            timer: Nanos::MAX.into(),
            random: Random::new(seed, &cpu.0.to_le_bytes()),
            data,
            has_output,
            output,
        }
    }
}

impl Entity {
    /// The rule's state for this task, which moves with it. It starts as the type's default.
    ///
    /// # Panics
    ///
    /// If it has been asked for as another type.
    #[track_caller]
    pub fn data<T: Clone + Default + Send + 'static>(&self) -> &Cell<T> {
        self.data.get()
    }
}

impl RunQueue {
    /// The rule's state for this CPU, as [`Entity::data`] is for a task.
    #[track_caller]
    pub fn data<T: Clone + Default + Send + 'static>(&self) -> &Cell<T> {
        self.services.data.get()
    }

    /// The policy's switches and times.
    #[inline]
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// The CPU whose queue it is.
    pub fn cpu(&self) -> CpuId {
        self.services.cpu
    }

    /// The time since its [`Scheduler`](crate::Scheduler) was made. A queue that has none has no clock and no timer.
    pub fn now(&self) -> Nanos {
        self.services.now
    }

    /// Has [`Rule::timer`](super::Rule::timer) called once, after `delay` and not when an earlier call said.
    /// [`Nanos::MAX`] is never.
    pub fn set_timer(&self, delay: Nanos) {
        self.services.timer.set(self.now() + delay.max(Config::SHORTEST));
    }

    /// This CPU's random stream.
    pub fn random(&self) -> &Random {
        &self.services.random
    }

    /// Records a line of text, as [`Event::Text`](crate::Event::Text).
    pub fn print(&self, line: fmt::Arguments<'_>) {
        _ = writeln!(self.services.output.borrow_mut().printed, "{line}");
        self.services.has_output.set(true);
    }

    /// Reports that the rule cannot go on, as [`PolicyFault::Failed`](super::PolicyFault::Failed).
    pub fn fail(&self, message: fmt::Arguments<'_>) {
        self.services.output.borrow_mut().error.get_or_insert_with(|| alloc::fmt::format(message));
        self.services.has_output.set(true);
    }

    #[inline]
    pub(crate) fn take_output(&mut self) -> Option<Output> {
        core::mem::take(self.services.has_output.get_mut()).then(|| self.services.output.take())
    }

    #[inline]
    pub(crate) fn time_until_timer(&self) -> Nanos {
        match self.services.timer.get() {
            Nanos::MAX => Nanos::MAX,
            due => due - self.now(),
        }
    }

    /// Tells the rule that its timer has fired, and puts the waiters in its new order. There is no runner.
    #[cold]
    pub(crate) fn fire_timer(&mut self) {
        self.services.timer.set(Nanos::MAX);
        self.rule.timer(self);
        for slot in (0..self.entities.len()).map(Slot::from_index) {
            if self.entity(slot).is_waiting() && self.entity(slot).class.is_fair() {
                let state = self.unlink(slot, State::Asleep);
                self.link(slot, state, 0);
            }
        }
    }
}
