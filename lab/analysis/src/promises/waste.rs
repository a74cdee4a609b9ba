//! Promise 3: no CPU idles for longer than two kicks while a task that may use it waits.
//!
//! [`Ranks`](super::ranks::Ranks) says who waits and which CPUs count as idle. An overlap of an idle period and a
//! wait ends when either does, and is measured then.

use lagvisor_sched::{CpuId, Nanos};

use super::breach::{Breach, Breaches, Kind, Party};
use super::state::State;

/// Numbered items in several lists, each oldest first. A list is a doubly linked ring with a head.
struct Lists {
    /// For each item and then each head: what comes before it and after it.
    links: Vec<(usize, usize)>,
    /// When each item joined its list, if it is in one.
    since: Vec<Option<Nanos>>,
}

impl Lists {
    fn new(items: usize) -> Self {
        Self { links: vec![(0, 0); items], since: vec![None; items] }
    }

    /// Adds empty lists until there are `lists`.
    fn grow(&mut self, lists: usize) {
        let heads = self.links.len()..self.since.len() + lists;
        self.links.extend(heads.map(|head| (head, head)));
    }

    /// Appends `item`, unless it is in a list already.
    #[inline]
    fn push(&mut self, list: usize, item: usize, now: Nanos) {
        if self.since[item].is_none() {
            let head = self.since.len() + list;
            let last = std::mem::replace(&mut self.links[head].0, item);
            (self.links[last].1, self.links[item], self.since[item]) = (item, (last, head), Some(now));
        }
    }

    /// Returns since when it was in its list.
    #[inline]
    fn remove(&mut self, item: usize) -> Option<Nanos> {
        let (since, (before, after)) = (self.since[item].take()?, self.links[item]);
        (self.links[before].1, self.links[after].0) = (after, before);
        Some(since)
    }

    #[inline]
    fn iter(&self, list: usize) -> impl Iterator<Item = (usize, Nanos)> {
        let items =
            std::iter::successors(Some(self.since.len() + list), |&at| Some(self.links[at].1)).skip(1);
        items.map_while(|item| Some((item, (*self.since.get(item)?)?)))
    }
}

pub(super) struct Waste {
    kind: Kind,
    bound: Nanos,
    /// One list, of the idle CPUs.
    idle: Lists,
    /// A list of waiters for each mask.
    waiting: Lists,
}

impl Waste {
    pub fn new(state: &State, kind: Kind, bound: Nanos) -> Self {
        let (mut idle, waiting) = (Lists::new(state.cpus.len()), Lists::new(state.tasks.len()));
        idle.grow(1);
        (0..state.cpus.len()).for_each(|cpu| idle.push(0, cpu, Nanos::ZERO));
        let mut waste = Self { kind, bound, idle, waiting };
        waste.add_masks(state);
        waste
    }

    /// Makes room for the masks that are new in `state`.
    pub fn add_masks(&mut self, state: &State) {
        self.waiting.grow(state.masks.len());
    }

    /// The idle CPUs, the one that has idled longest first.
    pub fn idle_cpus(&self) -> impl Iterator<Item = usize> {
        self.idle.iter(0).map(|(cpu, _)| cpu)
    }

    /// The task that has waited longest, of those with this mask.
    pub fn first_waiter(&self, mask: usize) -> Option<usize> {
        self.waiting.iter(mask).next().map(|(task, _)| task)
    }

    #[inline]
    pub fn begin_idle(&mut self, at: Nanos, cpu: usize) {
        self.idle.push(0, cpu, at);
    }

    #[inline]
    pub fn begin_wait(&mut self, at: Nanos, task: usize, state: &State) {
        self.waiting.push(state.tasks[task].mask, task, at);
    }

    #[inline]
    pub fn end_wait(&mut self, at: Nanos, task: usize, state: &State, breaches: &mut Breaches) {
        let is_long = |since: &Nanos| at - *since > self.bound;
        let Some(waiting) = self.waiting.remove(task).filter(is_long) else { return };
        let mut idle = self.idle.iter(0).take_while(|(_, since)| is_long(since));
        if let Some((cpu, since)) =
            idle.find(|&(cpu, _)| state.mask_of(task).set.contains(CpuId::from_index(cpu)))
        {
            self.test(at, task, cpu, since.max(waiting), breaches);
        }
    }

    #[inline]
    pub fn end_idle(&mut self, at: Nanos, cpu: usize, state: &State, breaches: &mut Breaches) {
        let Some(idle) = self.idle.remove(cpu).filter(|&since| at - since > self.bound) else { return };
        for &mask in &state.masks_with[cpu] {
            if let Some((task, waiting)) = self.waiting.iter(mask).next() {
                self.test(at, task, cpu, idle.max(waiting), breaches);
            }
        }
    }

    fn test(&self, at: Nanos, task: usize, cpu: usize, since: Nanos, breaches: &mut Breaches) {
        let breach = Breach::new(self.kind, at, (at - since).0 as f64, self.bound.0 as f64);
        breaches.test(Party::Task(task), Breach { cpu: CpuId::from_index(cpu), per_lateness: 3.0, ..breach });
    }
}
