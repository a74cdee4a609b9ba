//! How a run divided the host's CPUs, beside how it should have: what shows that a lead came from unfairness.
//!
//! This is coarser than the promises, which a model of Linux often breaks in ways that gain it nothing. It takes the
//! whole run as one interval, and the machine as one pool of CPU time.

use std::collections::{HashMap, HashSet};

use lagvisor_abi::Source;
use lagvisor_report::Report;
use lagvisor_scenario::Setup;
use serde::Serialize;

use crate::suite::Measure;

/// What a VM, a top-level group, or a table of the host's other threads got. Times are in CPUs.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Share {
    pub name: String,
    pub cpus: f64,
    /// Its weighted max-min share, if each task demands the time for which it was runnable. `None` where masks,
    /// quotas or classes also decide that.
    pub due: Option<f64>,
    /// The time of its least served task, over their mean.
    pub evenness: Option<f64>,
    /// Whether none of its tasks ever slept, and its work is no part of the throughput.
    pub is_hog: bool,
}

/// What competes at the top level: a group, or a task that is in none.
struct Claim {
    share: usize,
    weight: f64,
    demand: f64,
}

impl Share {
    /// Those of the run of `setup` that gave `report`.
    pub fn all(setup: &Setup, report: &Report) -> Vec<Self> {
        let (host, measured) = (&setup.plan.host, report.measured().0.max(1) as f64);
        let (mut shares, mut times, mut claims) = (Vec::new(), Vec::<Vec<f64>>::new(), Vec::new());
        let mut indices = HashMap::new();
        let figure =
            Measure::Throughput.figure(setup).map(|(_, it)| it).filter(|it| !it.metric.is_of_network());
        let counts = |task, pool, on_host| figure.is_some_and(|figure| figure.covers(task, pool, on_host));
        let guests_tasks =
            setup.tasks().filter(|&(task, pool, source)| source != Source::Host && counts(task, pool, false));
        let counted_guests = HashSet::<Source>::from_iter(guests_tasks.map(|(.., source)| source));
        for (planned, task) in host.tasks.iter().zip(&report.tasks) {
            let group = host.ancestry(planned.spec.group).last().map(|id| &host.groups[id.index()]);
            let name = group.map_or(&task.pool, |group| &group.name);
            let (share, first_claim) = *indices.entry((group.is_some(), name)).or_insert_with(|| {
                shares.push(Self { name: name.clone(), is_hog: true, ..Self::default() });
                times.push(Vec::new());
                (shares.len() - 1, claims.len())
            });
            if group.is_none() || first_claim == claims.len() {
                let weight = group.map_or(planned.spec.weight, |group| group.spec.shares).to_f64();
                claims.push(Claim { share, weight, demand: 0.0 });
            }
            let claim = if group.is_some() { first_claim } else { claims.len() - 1 };
            claims[claim].demand +=
                ((task.stats.run_ns + task.stats.wait_ns.sum()).0 as f64 / measured).min(1.0);
            times[share].push(task.stats.run_ns.0 as f64 / measured);
            // A task's start counts as a wake-up.
            let has_stopped = task.stats.wakeup_ns.count() > 1 || task.stats.finished_ns.is_some();
            let is_counted = counts(planned, &task.pool, true)
                || planned.role.vm().is_some_and(|vm| counted_guests.contains(&Source::Guest(vm)));
            shares[share].is_hog &= !has_stopped && !is_counted;
        }
        for (share, times) in shares.iter_mut().zip(times) {
            share.cpus = times.iter().sum();
            let least = times.iter().copied().fold(f64::INFINITY, f64::min);
            share.evenness = (share.cpus > 0.0).then(|| least * times.len() as f64 / share.cpus);
        }
        let cpus = host.topology.cpu_count();
        let is_plain = host.groups.iter().all(|group| group.spec.quota.is_none())
            && host.tasks.iter().all(|task| {
                task.spec.class.is_fair() && task.spec.cpus.as_ref().is_none_or(|mask| mask.len() == cpus)
            });
        if is_plain {
            divide(claims, cpus as f64, &mut shares);
        }
        shares
    }
}

/// Serves the claims that demand least for their weight first. What one leaves goes to the rest.
fn divide(mut claims: Vec<Claim>, mut cpus: f64, shares: &mut [Share]) {
    claims.sort_by(|a, b| (a.demand / a.weight).total_cmp(&(b.demand / b.weight)));
    let mut weight: f64 = claims.iter().map(|claim| claim.weight).sum();
    for claim in claims {
        let due = claim.demand.min(cpus * claim.weight / weight);
        *shares[claim.share].due.get_or_insert(0.0) += due;
        (cpus, weight) = (cpus - due, weight - claim.weight);
    }
}
