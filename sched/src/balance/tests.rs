//! The balancer alone, on a fluid machine: each CPU is shared exactly by weight, and moves are free.

extern crate std;

use alloc::sync::Arc;
use alloc::vec;
use alloc::vec::Vec;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::{Account, Balancer, CpuSample, Plan, Snapshot, TaskSample};
use crate::cpuset::Mask;
use crate::{CpuId, GroupId, Lag, Nanos, TaskId, Weight};

const PERIOD: Nanos = Nanos::millis(10);

struct Fluid {
    snapshot: Snapshot,
    balancer: Balancer,
    plan: Plan,
    /// The part of a CPU that each sleeper uses; `None` for a hog.
    duty: Vec<Option<f64>>,
    /// Each task's service, in periods.
    service: Vec<f64>,
    moves: usize,
}

impl Fluid {
    /// Hogs, each a weight and a bit mask, on the first CPU of their masks.
    fn new(cpus: usize, hogs: &[(u32, u64)]) -> Self {
        let task = |(index, &(weight, bits)): (usize, &(u32, u64))| {
            let mask = Mask::new(bits, (0..64).filter(|cpu| bits >> cpu & 1 != 0).map(CpuId).collect());
            TaskSample {
                id: TaskId::from_index(index),
                cpu: mask.list[0],
                mask: Arc::new(mask),
                weight: Weight::new(weight),
                group: None,
                fair_weight: Weight::new(weight),
                runnable: true,
                waiting: false,
                busy: true,
                throttled: false,
                moved: false,
                stopped: false,
                wanted: Nanos::MAX,
                service: Nanos::ZERO,
                lag: Lag(0),
                account: Account::default(),
            }
        };
        let snapshot = Snapshot {
            longest_slice: Nanos::millis(3),
            period: PERIOD,
            cpus: vec![CpuSample::default(); cpus],
            tasks: hogs.iter().enumerate().map(task).collect(),
            groups: Vec::new(),
            may_move: true,
            may_lower: true,
        };
        let (balancer, plan) = Default::default();
        Self {
            snapshot,
            balancer,
            plan,
            duty: vec![None; hogs.len()],
            service: vec![0.0; hogs.len()],
            moves: 0,
        }
    }

    /// Makes a task use this part of its CPU, ahead of the hogs.
    fn make_sleeper(&mut self, task: usize, duty: f64) {
        self.duty[task] = Some(duty);
        (self.snapshot.tasks[task].busy, self.snapshot.tasks[task].runnable) = (false, false);
    }

    fn run(&mut self, periods: usize) {
        for _ in 0..periods {
            self.serve();
            self.balancer.balance(&self.snapshot, &mut self.plan);
            for (task, account) in self.snapshot.tasks.iter_mut().zip(&self.plan.accounts) {
                task.account = *account;
            }
            for planned in &self.plan.moves {
                let task = &mut self.snapshot.tasks[planned.task.index()];
                assert!(task.cpu == planned.from && task.mask.contains(planned.to), "{planned:?}");
                assert_eq!(self.plan.moves.iter().filter(|other| other.to == planned.to).count(), 1);
                task.cpu = planned.to;
                self.moves += 1;
            }
        }
    }

    fn serve(&mut self) {
        let weight = |task: &TaskSample| task.fair_weight.to_f64() / f64::from(1 << task.account.halvings);
        let (mut room, mut load) = (vec![1.0; self.snapshot.cpus.len()], vec![0.0; self.snapshot.cpus.len()]);
        for (task, duty) in self.snapshot.tasks.iter().zip(&self.duty) {
            match duty {
                Some(duty) => room[task.cpu.index()] -= duty,
                None => load[task.cpu.index()] += weight(task),
            }
        }
        self.snapshot.cpus.fill(CpuSample { idle: PERIOD, ..CpuSample::default() });
        for (index, task) in self.snapshot.tasks.iter_mut().enumerate() {
            let cpu = task.cpu.index();
            let part = self.duty[index].unwrap_or(room[cpu] * weight(task) / load[cpu]);
            task.service = Nanos((part * PERIOD.0 as f64) as u64);
            self.service[index] += part;
            self.snapshot.cpus[cpu].capacity += task.service;
            self.snapshot.cpus[cpu].idle -= task.service;
        }
    }

    /// What each task has had of a CPU over 20 s, in percent.
    fn percent(mut self) -> Vec<u32> {
        self.run(2000);
        self.service.iter().map(|periods| (periods / 20.0).round() as u32).collect()
    }

    /// What each task is due if every CPU is used, as a part of one.
    fn dues(mut self) -> Vec<f64> {
        self.snapshot.cpus.fill(CpuSample { capacity: PERIOD, ..CpuSample::default() });
        self.balancer.balance(&self.snapshot, &mut self.plan);
        self.plan.accounts.iter().map(|account| account.deficit as f64 / PERIOD.0 as f64).collect()
    }
}

#[test]
fn a_cpu_that_a_waiter_leaves_can_get_a_hog_in_the_same_period() {
    let mut fluid = Fluid::new(3, &[(1024, 0b110), (1024, 0b110), (1024, 0b110), (1024, 0b011)]);
    fluid.make_sleeper(3, 0.1);
    for (task, cpu, millis) in [(0, 1, -40), (1, 2, 21), (2, 2, 20), (3, 1, 0)] {
        let task = &mut fluid.snapshot.tasks[task];
        (task.cpu, task.runnable, task.account.deficit) = (CpuId(cpu), true, millis * 1_000_000);
    }
    fluid.run(1);
    assert_eq!(Vec::from_iter(fluid.plan.moves.iter().map(|it| (it.from.0, it.to.0))), [(1, 0), (2, 1)]);
}

/// Weighted max-min by its definition: again and again, the set of tasks that has the least left for its weight
/// gets just that. It tries every set.
fn max_min(hogs: &[(u32, u64)]) -> Vec<f64> {
    let members = |set: u32| (0..hogs.len()).filter(move |task| set >> task & 1 != 0);
    let mut rates: Vec<Option<f64>> = vec![None; hogs.len()];
    while rates.contains(&None) {
        let level = |set: u32| {
            let cpus =
                members(set).fold(0, |cpus, task| cpus | hogs[task].1).count_ones().min(set.count_ones());
            let left = f64::from(cpus) - members(set).filter_map(|task| rates[task]).sum::<f64>();
            let weight: u32 =
                members(set).filter(|&task| rates[task].is_none()).map(|task| hogs[task].0).sum();
            if weight == 0 { f64::MAX } else { left / f64::from(weight) }
        };
        let tightest = (1..1 << hogs.len()).min_by(|&a, &b| level(a).total_cmp(&level(b))).unwrap();
        let level = level(tightest);
        for task in members(tightest) {
            rates[task].get_or_insert(level * f64::from(hogs[task].0));
        }
    }
    rates.into_iter().flatten().collect()
}

/// Up to eight hogs on six CPUs.
fn hogs() -> impl Strategy<Value = Vec<(u32, u64)>> {
    let weight = prop_oneof![Just(1024), 300..3000u32, 1..=Weight::LIMIT];
    let mask = prop_oneof![Just(0b1111u64), 1..64u64, 1..8u64, (0..6u32).prop_map(|cpu| 1 << cpu)];
    prop::collection::vec((weight, mask), 1..=8)
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 200, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn dues_are_the_weighted_max_min_shares(hogs in hogs()) {
        for (due, expected) in Fluid::new(6, &hogs).dues().into_iter().zip(max_min(&hogs)) {
            prop_assert!((due - expected).abs() < 1e-5, "{due}, not {expected}");
        }
    }

    #[test]
    fn every_hog_stays_within_100_ms_of_its_share(hogs in hogs()) {
        let (mut fluid, rates) = (Fluid::new(6, &hogs), max_min(&hogs));
        for period in 1..=500 {
            fluid.run(1);
            for (service, rate) in fluid.service.iter().zip(&rates) {
                let millis = (rate * f64::from(period) - service) * 10.0;
                prop_assert!(millis.abs() < 100.0, "{millis} ms behind after {period} periods");
            }
        }
    }
}

#[test]
fn a_weight_beyond_one_cpu_is_of_no_use() {
    assert_eq!(Fluid::new(2, &[(100, 0b11), (1, 0b11), (3, 0b11)]).percent(), [100, 25, 75]);
}

#[test]
fn nine_hogs_take_turns_on_eight_cpus_with_few_moves() {
    let mut fluid = Fluid::new(8, &[(1024, 0xff); 9]);
    fluid.run(1000);
    assert!(fluid.service.iter().all(|periods| (periods - 888.9).abs() < 5.0), "{:?}", fluid.service);
    assert!(fluid.moves < 400, "{} moves in 10 s", fluid.moves);
}

#[test]
fn hogs_that_divide_evenly_stop_moving() {
    let mut fluid = Fluid::new(4, &[(1024, 0b1111); 12]);
    fluid.run(100);
    let settled = fluid.moves;
    fluid.run(1000);
    assert_eq!(fluid.moves, settled);
}

#[test]
fn waiters_of_one_cpu_reach_several_idle_ones_in_one_period() {
    let mut fluid = Fluid::new(4, &[(1024, 0b1111); 4]);
    fluid.run(1);
    assert_eq!(fluid.plan.moves.len(), 3);
}

#[test]
fn a_chain_of_moves_reaches_an_idle_cpu_in_one_period() {
    let mut fluid = Fluid::new(3, &[(1024, 0b001), (1024, 0b011), (1024, 0b110)]);
    fluid.run(1);
    let moves: Vec<_> = fluid.plan.moves.iter().map(|it| (it.task.0, it.to.0, it.after)).collect();
    assert_eq!(moves, [(2, 2, Some(TaskId(1))), (1, 1, None)]);
}

#[test]
fn a_hog_beside_a_pinned_sleeper_comes_to_trail_the_other() {
    let mut fluid = Fluid::new(2, &[(1024, 0b11), (1024, 0b10), (1024, 0b01)]);
    fluid.make_sleeper(2, 0.4);
    let marks = |fluid: &Fluid| Vec::from_iter(fluid.plan.accounts.iter().map(|it| (it.trails, it.leads)));
    // Each is due 0.8 of a CPU, so they drift apart by 4 ms in a period.
    fluid.run(5);
    assert_eq!(marks(&fluid), [(false, false); 3]);
    fluid.run(5);
    assert_eq!(marks(&fluid), [(true, false), (false, true), (false, false)]);
}

#[test]
fn two_hogs_that_cannot_be_repaid_keep_their_difference_at_the_limit() {
    // The heavy ones are each due a whole CPU, and the weights cannot take it from the sleepers.
    let heavy = [(9000, 0b111), (9000, 0b111), (9000, 0b001), (9000, 0b010)];
    let mut fluid = Fluid::new(3, &[heavy, [(1, 0b100); 4]].concat());
    (fluid.snapshot.may_move, fluid.snapshot.tasks[1].cpu) = (false, CpuId(1));
    fluid.snapshot.tasks[0].account.deficit = 20_000_000;
    [2, 3].into_iter().for_each(|task| fluid.make_sleeper(task, 0.2));
    fluid.run(200);
    let millis = [0, 1].map(|task| (fluid.plan.accounts[task].deficit + 500_000) / 1_000_000);
    assert_eq!(millis[0] - millis[1], 20, "{millis:?}");
    assert!((83..=89).contains(&millis[0]), "{millis:?}");
}

#[test]
fn a_sleeper_loses_weight_only_if_it_takes_more_than_its_share() {
    for (duty, halvings) in [(0.3, 0), (0.6, 10)] {
        let mut fluid = Fluid::new(1, &[(1024, 1); 3]);
        fluid.make_sleeper(0, duty);
        fluid.run(100);
        assert_eq!(fluid.plan.accounts[0].halvings, halvings);
    }
}

#[test]
fn a_groups_shares_cover_its_sleepers_too() {
    let mut fluid = Fluid::new(2, &[(1024, 0b11); 5]);
    fluid.snapshot.groups.push(crate::GroupSpec::new(Weight::new(2048)));
    fluid.snapshot.tasks[..3].iter_mut().for_each(|task| task.group = Some(GroupId(0)));
    fluid.make_sleeper(0, 0.2);
    assert_eq!(fluid.percent(), [20, 40, 40, 50, 50]);
}
