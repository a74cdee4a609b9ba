//! The balancer of the other policies. It moves waiters to even out the queues' loads, with no memory of who lost.

use alloc::vec::Vec;

use crate::balance::{Move, Snapshot, TaskSample};
use crate::{CpuId, Rule};

/// The most destinations that are tried for one task, lightest first.
const MAX_TRIED: usize = 8;
/// The load of a CPU that real-time tasks fill: more than any other can have.
const CLOSED: u64 = 1 << 56;

/// Buffers, so that a call need not allocate.
#[derive(Default)]
pub(super) struct PeriodicBalancer {
    /// Each CPU's load, or `None` once a move involves it.
    loads: Vec<Option<u64>>,
    lightest_first: Vec<CpuId>,
}

impl PeriodicBalancer {
    pub fn reserve(&mut self, cpus: usize) {
        self.loads.reserve(cpus);
        self.lightest_first.reserve(cpus);
    }

    /// Overwrites `moves`. The snapshot's tasks must be in the order of their CPUs.
    pub fn balance(&mut self, snapshot: &Snapshot, rule: &dyn Rule, moves: &mut Vec<Move>) {
        let Self { loads, lightest_first } = self;
        let load_of = |task: &TaskSample| rule.load(task.fair_weight).raw();
        loads.clear();
        loads.extend(snapshot.cpus.iter().map(|cpu| Some(if cpu.is_closed { CLOSED } else { 0 })));
        for task in snapshot.tasks.iter().filter(|task| task.runnable) {
            loads[task.cpu.index()] = loads[task.cpu.index()].map(|load| load + load_of(task));
        }
        lightest_first.clear();
        lightest_first.extend((0..loads.len()).map(CpuId::from_index));
        lightest_first.sort_unstable_by_key(|&cpu| (loads[cpu.index()], cpu));

        moves.clear();
        for (rank, &from) in lightest_first.iter().enumerate().rev() {
            let Some(source) = loads[from.index()] else { continue };
            let first = snapshot.tasks.partition_point(|task| task.cpu < from);
            let tasks = snapshot.tasks[first..].iter().take_while(|task| task.cpu == from);
            let mut best = None;
            for task in tasks.filter(|task| task.waiting) {
                let (own, stays) = (load_of(task), source - load_of(task));
                let open = lightest_first[..rank].iter().filter_map(|&to| Some((to, loads[to.index()]?)));
                // A move must leave the source heavier than the target was, by a quarter of the task or by three times.
                let lighter = open.take_while(|&(_, target)| stays > (target + own / 4).min(3 * target));
                for (to, target) in lighter.filter(|&(to, _)| task.mask.contains(to)).take(MAX_TRIED) {
                    // The sum of the squares of the loads falls by this much. Within a cache domain it counts twice.
                    let gain = u128::from(own) * u128::from(stays - target);
                    let is_near = snapshot.cpus[to.index()].cache == snapshot.cpus[from.index()].cache;
                    best = best.max(Some((if is_near { 2 * gain } else { gain }, task.id, to)));
                }
            }
            if let Some((_, task, to)) = best {
                moves.push(Move { task, from, to, after: None });
                (loads[from.index()], loads[to.index()]) = (None, None);
            }
        }
    }
}
