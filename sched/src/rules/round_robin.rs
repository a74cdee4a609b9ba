//! First come, first served, with and without a slice. Neither knows of weights.

use crate::{Entity, Nanos, Rule, RunQueue, VirtualTime, Weight};

pub(crate) struct RoundRobin;

impl Rule for RoundRobin {
    fn order(&self, task: &Entity) -> VirtualTime {
        task.ticket()
    }

    fn load(&self, _: Weight) -> Weight {
        Weight::NORMAL
    }
}

pub(crate) struct Fifo;

impl Rule for Fifo {
    fn order(&self, task: &Entity) -> VirtualTime {
        task.ticket()
    }

    fn turn(&self, _: &Entity, _: &RunQueue) -> Nanos {
        Nanos::MAX
    }

    fn load(&self, _: Weight) -> Weight {
        Weight::NORMAL
    }
}
