//! A policy's own numbers for each task, such as its level, as they change over a run.

use std::collections::BTreeMap;

use lagvisor_sched::{Label, Nanos};

/// The most changes that are kept: about 5 MB of page.
const CAPACITY: usize = 200_000;

#[derive(Default)]
pub struct Values {
    /// For each task and name: when it changed, and to what.
    pub changes: BTreeMap<(u32, Label), Vec<(Nanos, i64)>>,
    count: usize,
    /// The time of the first change that there was no room for.
    pub known_until: Option<Nanos>,
}

impl Values {
    pub(super) fn note(&mut self, at: Nanos, task: u32, name: Label, value: i64) {
        if self.count == CAPACITY {
            self.known_until.get_or_insert(at);
            return;
        }
        let changes = self.changes.entry((task, name)).or_default();
        if changes.last().is_none_or(|&(_, last)| last != value) {
            changes.push((at, value));
            self.count += 1;
        }
    }
}
