//! The trials against the default policy and against broken ones, and what the random scenarios cover.

use std::collections::BTreeSet;

use lagvisor_abi::{Entry, Plan, Record, Role, Source, Step};
use lagvisor_analysis::{Analysis, Observer};
use lagvisor_scenario::Override;
use lagvisor_sched::{Event, Nanos, TaskId, Weight};

use super::*;

fn subject(policy: &str, keys: &[&str]) -> Subject {
    let keys = keys.iter().map(|key| Override::parse(key).unwrap()).collect();
    Subject {
        changes: Changes { policy: Some(policy.into()), keys, ..Changes::default() },
        target: Target::Sim,
        launch: lagvisor_launch::run,
    }
}

#[test]
fn random_scenarios_keep_all_six_promises() {
    let misses = subject("lagvisor", &[]).misses(0..300).unwrap();
    let told: Vec<_> =
        misses.iter().map(|(_, miss)| format!("# seed {}\n{}", miss.seed, miss.scenario())).collect();
    assert!(told.is_empty(), "{}", told.join("\n"));
}

#[test]
fn each_check_fails_a_policy_that_breaks_its_promise() {
    let breaks = |policy, keys, promise| {
        let subject = subject(policy, keys);
        (0..100).any(|seed| subject.try_promises(seed).unwrap().iter().any(|(broken, _)| *broken == promise))
    };
    assert!(breaks("sticky-rr", &[], Promise::BoundedLag));
    assert!(breaks("fifo", &[], Promise::BoundedWait));
    assert!(breaks("lagvisor", &["sched.pull=false"], Promise::NoWaste));
    assert!(breaks("lagvisor", &["sched.push=false"], Promise::NoWaste));
    assert!(breaks("lagvisor", &["sched.rotation=false"], Promise::MachineWideFairness));
    let forgetful =
        subject("lagvisor", &["sched.sleep_debt=false", "sched.lag_placement=false", "sched.catch_up=false"]);
    let unbalanced = subject("lagvisor", &["sched.catch_up=false"]);
    assert!((0..200).any(|seed| unbalanced.try_gaming(seed).unwrap().is_some()));
    assert!((0..100).any(|seed| forgetful.try_gaming(seed).unwrap().is_some()));
}

#[test]
fn a_miss_shrinks_to_two_threads_on_one_cpu() {
    let misses = subject("fifo", &[]).misses(0..5).unwrap();
    let (_, miss) = misses.iter().find(|(name, _)| *name == "bounded lag").unwrap();
    let setup = Scenario::parse("miss", &miss.scenario()).unwrap().resolve(&Changes::default()).unwrap();
    assert_eq!((setup.plan.host.topology.cpu_count(), setup.plan.host.tasks.len()), (1, 2), "{miss:?}");
}

#[test]
fn a_breakdown_shrinks_only_to_a_failure_of_its_own_kind() {
    // Every cut fails too, but those to one thread fail in another way.
    let launch: Launcher = |_, plan, _| match plan.kernels().map(|kernel| kernel.tasks.len()).sum() {
        1 => Err(Error::failed("the run ended as deadlock")),
        tasks => Err(Error::failed(format!("it panicked among {tasks} tasks")).at("policies/mine.rs:4:2")),
    };
    let miss = Subject { launch, ..subject("lagvisor", &[]) }.breakdown(0).unwrap();
    assert!(miss.text.starts_with("it panicked among 2 tasks"), "{miss:?}");
}

fn plan_of(seed: u64) -> Plan {
    parse(&draw::scenario(seed)).unwrap().resolve(&Changes::default()).unwrap().plan
}

#[test]
fn random_scenarios_use_every_step_and_the_ends_of_every_range() {
    let (mut steps, mut weights, mut slices, mut durations) =
        (BTreeSet::new(), Vec::new(), Vec::new(), Vec::new());
    for plan in (0..1000).map(plan_of) {
        durations.push(plan.duration);
        for kernel in [&plan.host].into_iter().chain(plan.vms.iter().map(|vm| &vm.guest.kernel)) {
            let name = |step| format!("{step:?}").split(['(', ' ']).next().unwrap().to_owned();
            steps.extend(kernel.programs.iter().flat_map(|program| &program.steps).map(name));
            weights.extend(kernel.tasks.iter().map(|task| task.spec.weight));
            slices.extend(kernel.tasks.iter().filter_map(|task| task.spec.slice));
        }
    }
    let all = "Accept Await Barrier Broadcast Busy Close Connect Connection Cpus Echo End Every For Lock Post Recv \
               Repeat Run Send Signal Sleep Spin Spinlock Timer Unlock Wait Weight Yield";
    assert_eq!(Vec::from_iter(steps).join(" "), all);
    assert!(weights.contains(&Weight::new(1)) && weights.contains(&Weight::new(Weight::LIMIT)));
    assert!(slices.contains(&Nanos::micros(10)) && slices.contains(&Nanos::millis(100)));
    assert!(durations.iter().max() > Some(&Nanos::secs(60)));
}

/// Measures the CPU time to which promise 4 applies: that of fair tasks which have been runnable for 100 ms, with no
/// yield and no step that sets a weight or a mask.
struct Applicable {
    plan: Plan,
    steady_since: Vec<Option<Nanos>>,
    /// For each CPU: who pays, and up to when that has been counted.
    payers: Vec<(Option<TaskId>, Nanos)>,
    time: Nanos,
}

impl Applicable {
    fn count(&mut self, cpu: usize, now: Nanos) {
        let (payer, since) = self.payers[cpu];
        if let Some(steady_since) = payer.and_then(|task| self.steady_since[task.index()]) {
            self.time += now - since.max(steady_since + Nanos::millis(100));
        }
        self.payers[cpu].1 = now;
    }

    fn restart(&mut self, task: TaskId, at: Nanos) {
        self.steady_since[task.index()] =
            self.plan.host.tasks[task.index()].spec.class.is_fair().then_some(at);
    }

    fn changes_itself(&self, task: TaskId, index: u32) -> bool {
        let Role::Thread { program, .. } = self.plan.host.tasks[task.index()].role else { return false };
        matches!(
            self.plan.host.programs[program as usize].steps[index as usize],
            Step::Weight(_) | Step::Cpus(_)
        )
    }
}

impl Observer for Applicable {
    fn observe(
        &mut self,
        source: Source,
        &Record { at, cpu, entry }: &Record,
        _: &Analysis<'_>,
    ) -> Result<()> {
        if source != Source::Host {
            return Ok(());
        }
        self.count(cpu.index(), at);
        match entry {
            Entry::Sched(Event::Wake { task, .. } | Event::Yield { task }) => self.restart(task, at),
            Entry::Step { task, index } if self.changes_itself(task, index) => self.restart(task, at),
            Entry::Sched(Event::Block { task, .. }) => self.steady_since[task.index()] = None,
            Entry::Sched(Event::Switch { next, donor, .. }) => self.payers[cpu.index()].0 = donor.or(next),
            Entry::End(_) => (0..self.payers.len()).for_each(|cpu| self.count(cpu, at)),
            _ => {}
        }
        Ok(())
    }
}

/// The CPU time to which promise 4 applies in a run, and how much it judged up to that, in nanoseconds.
fn fairness_coverage(scenario: &Scenario) -> (f64, f64) {
    let mut setup = scenario.resolve(&Changes::default()).unwrap();
    // The report's busy time would leave it out.
    setup.warmup = Nanos::ZERO;
    let plan = setup.plan.clone();
    let mut applicable = Applicable {
        steady_since: vec![None; plan.host.tasks.len()],
        payers: vec![(None, Nanos::ZERO); plan.host.topology.cpu_count()],
        time: Nanos::ZERO,
        plan,
    };
    let report =
        Experiment::new(setup, Target::Sim).run(lagvisor_launch::run, &mut [&mut applicable]).unwrap().report;
    let verdict = report.promises.iter().find(|it| it.name == Promise::MachineWideFairness.name()).unwrap();
    let busy: f64 = report.cpus.iter().map(|cpu| cpu.busy_ns.0 as f64).sum();
    let applies = applicable.time.0 as f64;
    (applies, applies.min(verdict.checked * busy))
}

#[test]
fn promise_4_judges_nine_tenths_of_the_time_in_which_it_applies() {
    let mut cases_with_busy_tasks = 0;
    for case in Case::ALL {
        let (applies, judged) = fairness_coverage(&Scenario::builtin(case.name).unwrap());
        println!("{}: {:.1}% of {:.3} s", case.name, 100.0 * judged / applies, applies / 1e9);
        assert!(judged >= 0.9 * applies, "{}: {judged} of {applies}", case.name);
        cases_with_busy_tasks += usize::from(applies > 0.0);
    }
    assert!(cases_with_busy_tasks >= 3);

    // Each scenario counts the same, or a few long ones without sleepers would hide the rest.
    let runs = (0..200).map(|seed| fairness_coverage(&parse(&draw::scenario(seed)).unwrap()));
    let parts =
        Vec::from_iter(runs.filter(|&(applies, _)| applies > 0.0).map(|(applies, judged)| judged / applies));
    let mean = parts.iter().sum::<f64>() / parts.len() as f64;
    let low = parts.iter().filter(|&&part| part < 0.9).count();
    println!("{} random scenarios: {:.1}% on average, and below 90% in {low}", parts.len(), 100.0 * mean);
    assert!(parts.len() > 100 && mean >= 0.9, "{mean}");
}

/// This scenario has real-time and idle tasks on every CPU, and kicks that take no time, so the run would never end.
#[test]
fn cpus_in_their_reserves_do_not_keep_recalling_one_fair_task() {
    let misses = subject("lagvisor", &[]).try_promises(179_889_525_960_283).unwrap();
    assert!(misses.is_empty(), "{misses:?}");
}
