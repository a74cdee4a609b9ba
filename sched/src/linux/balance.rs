//! Linux's periodic load balancing. In each domain, each group now and then takes tasks from the busiest other.
//!
//! An attempt that finds an imbalance and no task small enough counts as failed, and each failure doubles the size of
//! task that the next may take. That is why nine hogs on eight CPUs take turns at sharing one.

use alloc::vec::Vec;

use super::domains::{Domain, Level};
use super::load::{Load, Loads, WHOLE};
use crate::Mechanism::Rotation;
use crate::{CpuId, Nanos, Overview};

/// An idle CPU looks once in as many milliseconds as the domain has CPUs, and a busy one this many times less often.
const BUSY_FACTOR: u64 = 16;

/// One group's attempts in one domain.
#[derive(Clone, Copy, Default)]
struct Attempts {
    last: Nanos,
    /// Whether the last one found nothing to do, which doubles the interval.
    found_balance: bool,
    failures: u32,
}

#[derive(Clone, Default)]
struct Balancer {
    domains: Vec<(Domain, Vec<Attempts>)>,
    loads: Loads,
}

/// How full a group is.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fullness {
    HasSpare,
    Full,
    Overloaded,
}

/// What is to be evened out.
#[derive(Clone, Copy)]
enum Measure {
    Tasks,
    Used,
    Weighted,
}

/// Returns false if the machine is to be left to lagvisor's balancer.
pub fn at_tick(machine: &Overview<'_>) -> bool {
    if machine.config.switches.on(Rotation) {
        return false;
    }
    let mut balancer: Balancer = machine.data().take();
    let Balancer { domains, loads } = &mut balancer;
    if domains.is_empty() {
        let with_attempts = |domain: Domain| (alloc::vec![Attempts::default(); domain.groups.len()], domain);
        domains.extend(
            Domain::all(machine.topology).into_iter().map(with_attempts).map(|(a, domain)| (domain, a)),
        );
    }
    loads.update(machine);
    for (domain, attempts) in domains {
        if domain.level == Level::Cache {
            let hint = hint(domain, sum(domain.cpus(), loads));
            domain.cpus().for_each(|cpu| machine.set_hint(cpu, hint));
        }
        let size = domain.cpus().count() as u64;
        for (group, attempts) in domain.groups.iter().zip(attempts) {
            // The group's first idle CPU acts for it, or else its first.
            let idle = group.iter().copied().find(|cpu| loads.cpus[cpu.index()].idle > 0);
            if attempts.is_due(machine, Nanos::millis(size), idle.is_some()) {
                attempts.make(machine, loads, domain, group, idle.unwrap_or(group[0]));
            }
        }
    }
    machine.data().set(balancer);
    true
}

/// One more than the number of CPUs that a wakee's search looks at. That falls with the square of the domain's use,
/// to none at 85%.
fn hint(domain: &Domain, load: Load) -> u32 {
    let used = (load.used / load.cpus * domain.margin() / 100).min(WHOLE);
    1 + ((WHOLE - used * used / WHOLE) * load.cpus / WHOLE) as u32
}

/// The number of CPUs that a CPU's `hint` stands for, if it has one.
pub fn search_limit(hint: u32) -> Option<usize> {
    (hint as usize).checked_sub(1)
}

fn sum(cpus: impl Iterator<Item = CpuId>, loads: &Loads) -> Load {
    let mut sum = Load::default();
    cpus.for_each(|cpu| sum += loads.cpus[cpu.index()]);
    sum
}

impl Attempts {
    fn is_due(&mut self, machine: &Overview<'_>, least: Nanos, is_idle: bool) -> bool {
        let tick = machine.config.tick;
        let time = least * if self.found_balance { 2 } else { 1 } * if is_idle { 1 } else { BUSY_FACTOR };
        // Linux counts whole ticks, and takes one off so that the domains do not keep step.
        let interval =
            (time.0.div_ceil(tick.0) - u64::from(!is_idle)).clamp(1, (100_000_000 / tick.0).max(1));
        let is_due = machine.now.0 / tick.0 >= self.last.0 / tick.0 + interval;
        if is_due {
            self.last = machine.now;
        }
        is_due
    }

    /// Tries to bring tasks to `to`, for its `group`. If the busiest CPU has none that may come, it tries without such CPUs.
    fn make(
        &mut self,
        machine: &Overview<'_>,
        loads: &mut Loads,
        domain: &Domain,
        group: &[CpuId],
        to: CpuId,
    ) {
        let tasks_of = |cpu| {
            let first = machine.tasks().partition_point(|task| task.cpu < cpu);
            machine.tasks()[first..]
                .iter()
                .take_while(move |task| task.cpu == cpu)
                .filter(|task| task.runnable)
        };
        let is_stuck =
            |cpu: CpuId| loads.cpus[cpu.index()].tasks > 1 && !tasks_of(cpu).any(|it| it.cpus().contains(to));
        let found = match find_imbalance(domain, group, to, loads, |_| true) {
            Some((from, ..)) if is_stuck(from) => {
                find_imbalance(domain, group, to, loads, |cpu| group.contains(&cpu) || !is_stuck(cpu))
            }
            found => found,
        };
        let Some((from, measure, mut imbalance)) = found else {
            return (self.found_balance, self.failures) = (true, 0);
        };
        let mut has_moved = false;
        for task in tasks_of(from).filter(|task| task.waiting && task.cpus().contains(to)) {
            let load = loads.of_task(task.id);
            let size = match measure {
                Measure::Tasks => 1,
                Measure::Used => load.used,
                Measure::Weighted => load.weighted.max(1),
            };
            if imbalance > 0
                && size >> self.failures.min(63) <= imbalance
                && loads.cpu_of(task.id) == Some(from)
            {
                machine.move_task(task.id, to);
                loads.move_task(task.id, to);
                (imbalance, has_moved) = (imbalance.saturating_sub(size), true);
            }
        }
        (self.found_balance, self.failures) = (false, if has_moved { 0 } else { self.failures + 1 });
    }
}

fn fullness(load: Load, margin: u64) -> Fullness {
    let is_used_up = load.capacity * 100 < load.used * margin || load.capacity * margin < load.runnable * 100;
    match load.tasks.cmp(&load.cpus) {
        core::cmp::Ordering::Greater if is_used_up => Fullness::Overloaded,
        core::cmp::Ordering::Equal if is_used_up => Fullness::Full,
        _ => Fullness::HasSpare,
    }
}

/// The CPU that `to` should take tasks from, and how much of what. Only the CPUs for which `counts` holds are compared,
/// but as in Linux the capacity of the others still lowers the mean.
fn find_imbalance(
    domain: &Domain,
    group: &[CpuId],
    to: CpuId,
    loads: &Loads,
    counts: impl Fn(CpuId) -> bool,
) -> Option<(CpuId, Measure, u64)> {
    let (margin, is_idle) = (domain.margin(), loads.cpus[to.index()].idle > 0);
    let load_of = |group: &[CpuId]| sum(group.iter().copied().filter(|&cpu| counts(cpu)), loads);
    let mean = |load: Load| load.weighted * WHOLE / load.capacity.max(1);
    // Of equals, the busiest is the next one after this group.
    let (before, from_own) =
        domain.groups.split_at(domain.groups.iter().position(|other| other[0] == group[0])?);
    let others = from_own[1..].iter().chain(before).map(|other| (other, load_of(other)));
    let (busiest_group, busiest) =
        others.filter(|(_, load)| load.tasks > 0).rev().max_by_key(|&(_, load)| {
            let fullness = fullness(load, margin);
            (
                fullness,
                if fullness == Fullness::Overloaded { mean(load) } else { 0 },
                u64::MAX - load.idle,
                load.tasks,
            )
        })?;
    let local = load_of(group);

    let (measure, imbalance) = match (fullness(local, margin), fullness(busiest, margin)) {
        (Fullness::HasSpare, Fullness::Overloaded) if domain.level > Level::Cache => {
            let spare = local.capacity.saturating_sub(local.used);
            if spare == 0 && is_idle { (Measure::Tasks, 1) } else { (Measure::Used, spare) }
        }
        // Between nodes a few tasks may stay together. Below that, they are spread by their number.
        (Fullness::HasSpare, other) if domain.level == Level::Machine => {
            let gap = local.idle.saturating_sub(busiest.idle);
            let is_tolerated =
                gap <= 2 && local.tasks < (local.cpus / 4).max(1) && other != Fullness::Overloaded;
            (Measure::Tasks, if is_idle && !is_tolerated { gap / 2 } else { 0 })
        }
        (Fullness::HasSpare, _) => (Measure::Tasks, busiest.tasks.saturating_sub(local.tasks) / 2),
        (own, Fullness::Overloaded)
            if own == Fullness::Full || mean(busiest) * 100 > mean(local) * margin =>
        {
            let capacity = sum(domain.cpus(), loads).capacity;
            let all = mean(Load { capacity, ..sum(domain.cpus().filter(|&cpu| counts(cpu)), loads) });
            let (surplus, lack) = (mean(busiest).saturating_sub(all), all.saturating_sub(mean(local)));
            (Measure::Weighted, (surplus * busiest.capacity).min(lack * local.capacity) / WHOLE)
        }
        _ => return None,
    };
    let size = |cpu: &CpuId| match (measure, loads.cpus[cpu.index()]) {
        (Measure::Tasks, load) => load.tasks,
        (Measure::Used, load) => load.used,
        (Measure::Weighted, load) => mean(load),
    };
    let sources =
        busiest_group.iter().copied().filter(|&cpu| counts(cpu) && loads.cpus[cpu.index()].tasks > 1);
    Some((sources.rev().max_by_key(size).filter(|_| imbalance > 0)?, measure, imbalance))
}
