//! Each check against a schedule written out by hand: one that keeps its bound, and one that breaks it.

use lagvisor_abi::{Record, VmId};
use lagvisor_scenario::Scenario;
use lagvisor_sched::{Block, CpuId, Migration, Placement, Reason, Weight};

use super::*;
use crate::tracker::{CpuState, TaskState, Tracker};

/// Records of one kernel, made in order. Times are in microseconds.
struct Script {
    plan: Plan,
    source: Source,
    now: Nanos,
    running: Vec<Option<TaskId>>,
    records: Vec<Record>,
}

impl Script {
    fn new(scenario: &str) -> Self {
        let plan = Scenario::restore("test", scenario).unwrap().plan;
        let running = vec![None; plan.host.topology.cpu_count()];
        Self { plan, source: Source::Host, now: Nanos::ZERO, running, records: Vec::new() }
    }

    /// A machine with one thread for each of `masks`.
    fn with_threads(cpus: u16, masks: &[&str]) -> Self {
        let thread = |(index, mask)| {
            format!("[[thread]]\nname = 't{index}'\ncpus = '{mask}'\nsteps = ['run forever']\n")
        };
        let threads: String = masks.iter().enumerate().map(thread).collect();
        Self::new(&format!("host.topology = {cpus}\n{threads}"))
    }

    fn priced(mut self, is_on: bool) -> Self {
        let switches = &mut self.plan.host.config.switches;
        *switches = switches.with(Mechanism::MovePrice, is_on);
        self
    }

    fn pass(&mut self, micros: u64) -> &mut Self {
        self.now += Nanos::micros(micros);
        self
    }

    fn event(&mut self, cpu: u16, event: Event) -> &mut Self {
        self.records.push(Record { at: self.now, cpu: CpuId(cpu), entry: Entry::Sched(event) });
        self
    }

    fn wake(&mut self, cpu: u16, task: u32) -> &mut Self {
        self.event(cpu, Event::Wake { task: TaskId(task), by: None, placement: Placement::Stayed })
    }

    fn switch(&mut self, cpu: u16, next: Option<u32>) -> &mut Self {
        let next = next.map(TaskId);
        let prev = std::mem::replace(&mut self.running[usize::from(cpu)], next);
        self.event(cpu, Event::Switch { prev, next, donor: None, reason: Reason::SliceEnd })
    }

    fn run(&mut self, cpu: u16, task: u32) -> &mut Self {
        self.switch(cpu, Some(task))
    }

    /// Stops `task`, and leaves its CPU idle.
    fn block(&mut self, cpu: u16, task: u32, cause: Block) -> &mut Self {
        self.event(cpu, Event::Block { task: TaskId(task), cause }).switch(cpu, None)
    }

    fn migrate(&mut self, task: u32, from: u16, to: u16) -> &mut Self {
        let (task, cause) = (TaskId(task), Migration::Balance);
        self.event(from, Event::Depart { task }).event(to, Event::Arrive { task, from: CpuId(from), cause })
    }

    fn outcome(&self) -> Outcome {
        let mut checker = Checker::new(&self.plan, Nanos::ZERO);
        let kernel = match self.source {
            Source::Host => &self.plan.host,
            Source::Guest(vm) => &self.plan.vms[vm.index()].guest.kernel,
        };
        let mut tracker = Tracker::default();
        kernel.tasks.iter().for_each(|_| tracker.add_task(TaskState::New));
        kernel.topology.cpus().for_each(|_| tracker.add_cpu(Nanos::ZERO, CpuState::Idle));
        for record in &self.records {
            tracker.clear_changes();
            if let Entry::Sched(event) = &record.entry {
                tracker.event(record.at, record.cpu, event);
                checker.observe_event(self.source, record.at, record.cpu, event, tracker.changes());
            } else {
                checker.observe_entry(self.source, record.at, &record.entry);
            }
        }
        checker.finish(self.now, false)
    }

    fn verdict(&self, promise: Promise) -> Verdict {
        self.outcome().promises.into_iter().find(|verdict| verdict.name == promise.name()).unwrap()
    }

    /// The texts of the breaches of `promise`, a line each.
    fn breaches(&self, promise: Promise) -> String {
        let violations = self.outcome().violations.into_iter();
        violations.filter(|it| it.promise == promise.name()).map(|it| it.text + "\n").collect()
    }

    #[track_caller]
    fn assert_keeps(&self, promise: Promise) {
        assert_eq!(self.breaches(promise), "");
    }

    #[track_caller]
    fn assert_breaks(&self, promise: Promise, text: &str) {
        let breaches = self.breaches(promise);
        assert!(breaches.contains(text), "no `{text}` in:\n{breaches}");
        assert!(self.verdict(promise).is_broken());
    }
}

#[test]
fn a_stall_that_a_guest_has_measured_widens_its_bounds_by_no_more_than_that() {
    let stalled = |late| {
        let mut script =
            Script::new("[[vm]]\nname = 'vm'\nthread = [{ name = 't', count = 2, steps = ['run forever'] }]");
        script.source = Source::Guest(VmId::from_index(0));
        script.wake(0, 0).wake(0, 1).run(0, 0).pass(40_000).run(0, 1);
        script.records.push(Record {
            at: script.now,
            cpu: CpuId(0),
            entry: Entry::Late(Nanos::millis(late)),
        });
        script
    };
    assert!(stalled(37).outcome().violations.is_empty());
    stalled(10).assert_breaks(Promise::BoundedLag, "20.0 ms behind its share of its CPU");
    stalled(5).assert_breaks(Promise::BoundedWait, "waited for 40.0 ms");
}

#[test]
fn a_weight_may_be_lowered_only_so_far_and_never_raised() {
    let reweighted = |weight| {
        let mut script = Script::new("thread = [{ name = 't', weight = 4096, steps = ['run forever'] }]");
        script.wake(0, 0).event(0, Event::Reweight { task: TaskId(0), weight: Weight::new(weight) });
        script
    };
    reweighted(4).assert_keeps(Promise::BoundedLag);
    reweighted(2).assert_breaks(Promise::BoundedLag, "had its weight divided by 2047.00; the bound is 1024");
    reweighted(8192).assert_breaks(Promise::BoundedLag, "had its weight multiplied by 2.00");
}

#[test]
fn a_weight_that_the_user_set_and_the_scheduler_ignored_is_a_breach() {
    let mut script =
        Script::new("thread = [{ name = 't', count = 2, steps = ['weight 256', 'run forever'] }]");
    script.wake(0, 0).wake(0, 1).run(0, 0);
    script.records.push(Record {
        at: script.now,
        cpu: CpuId(0),
        entry: Entry::Step { task: TaskId(0), index: 0 },
    });
    script.pass(1000).run(0, 1).pass(1000).run(0, 0);
    script.assert_breaks(Promise::BoundedLag, "t/0 had its weight multiplied by 4.00");
}

#[test]
fn a_cpu_may_idle_beside_a_waiter_for_two_kicks_and_the_price_of_a_move() {
    let idled = |is_priced, micros| {
        let mut script = Script::with_threads(2, &["0-1", "0-1"]).priced(is_priced);
        script.wake(0, 0).wake(0, 1).run(0, 0).pass(micros).migrate(1, 0, 1).run(1, 1).pass(1000);
        script
    };
    idled(false, 4).assert_keeps(Promise::NoWaste);
    idled(false, 5).assert_breaks(Promise::NoWaste, "t1 waited for 5.00 us while CPU 1 idled");
    idled(true, 10).assert_keeps(Promise::NoWaste);
    idled(true, 11).assert_breaks(Promise::NoWaste, "t1 waited for 11.0 us while CPU 1 idled");
}

#[test]
fn a_waiter_has_its_kicks_anew_only_if_another_task_takes_its_cpu() {
    let moved_on = |is_displaced| {
        let mut script = Script::with_threads(3, &["0-2", "0"]).priced(false);
        script.wake(0, 0).pass(3);
        if is_displaced {
            script.wake(0, 1);
        }
        script.migrate(0, 0, 1).pass(3).run(1, 0);
        script
    };
    moved_on(true).assert_keeps(Promise::NoWaste);
    moved_on(false).assert_breaks(Promise::NoWaste, "t0 waited for 6.00 us");
}

/// Two tasks take turns on CPU 0. One could have CPU 1, if its runner moved to the idle CPU 2.
fn chain(millis: u32, runner_mask: &str) -> Script {
    let mut script = Script::with_threads(3, &["0-1", "0-1", runner_mask]);
    script.wake(0, 0).wake(0, 1).wake(1, 2).run(1, 2);
    (0..millis).for_each(|turn| _ = script.run(0, turn % 2).pass(1000));
    script
}

#[test]
fn a_chain_of_moves_must_be_made_within_three_intervals() {
    chain(30, "1-2").assert_keeps(Promise::NoWaste);
    chain(31, "1-2")
        .assert_breaks(Promise::NoWaste, "waited for 31.0 ms while moves could have used idle CPU 2");
    chain(100, "1").assert_keeps(Promise::NoWaste);
}

#[test]
fn the_time_for_a_chain_ends_when_no_task_waits() {
    let mut script = chain(20, "1-2");
    for _ in 0..5 {
        script.block(0, 1, Block::Sleep).run(0, 0).pass(10).wake(0, 1).run(0, 1).pass(20_000);
    }
    script.assert_keeps(Promise::NoWaste);
}

#[test]
fn a_sleeper_elsewhere_does_not_hide_an_unfair_share() {
    // Tasks 0 and 1 share CPU 0, while task 2 has CPU 1 to itself. Task 3 wakes on CPU 2 every 30 ms.
    let unfair = |millis: u32| {
        let mut script = Script::with_threads(3, &["0-1", "0-1", "0-1", "2"]);
        script.wake(0, 0).wake(0, 1).wake(1, 2).run(1, 2);
        for turn in 0..millis {
            script.run(0, turn % 2);
            if turn % 30 == 0 {
                script.wake(2, 3).run(2, 3).pass(1).block(2, 3, Block::Sleep).pass(999);
            } else {
                script.pass(1000);
            }
        }
        script
    };
    unfair(350).assert_keeps(Promise::MachineWideFairness);
    unfair(950)
        .assert_breaks(Promise::MachineWideFairness, "t2 was 300 ms ahead of its share of the machine");
    unfair(950).assert_breaks(Promise::MachineWideFairness, "t0 was 150 ms behind its share of the machine");
    let checked = unfair(1000).verdict(Promise::MachineWideFairness).checked;
    assert!((checked - 0.95).abs() < 0.001, "{checked}");
}

#[test]
fn equal_tasks_must_share_what_a_sleeper_takes() {
    // Task 2 takes 4 ms in every 10 from whichever of the others is on CPU 0.
    let with_swaps = |swaps: bool| {
        let (mut script, mut first) = (Script::with_threads(2, &["0-1", "0-1", "0"]), 0);
        script.wake(0, 0).wake(1, 1).run(0, 0).run(1, 1);
        for period in 1..=100 {
            script.wake(0, 2).run(0, 2).pass(4000).block(0, 2, Block::Sleep).run(0, first).pass(6000);
            if swaps && period % 10 == 0 {
                script.switch(0, None).switch(1, None).migrate(first, 0, 1).migrate(1 - first, 1, 0);
                script.run(1, first).run(0, 1 - first);
                first = 1 - first;
            }
        }
        script
    };
    with_swaps(true).assert_keeps(Promise::MachineWideFairness);
    let text = "t0 was 190 ms behind the tasks that may use the same CPUs";
    with_swaps(false).assert_breaks(Promise::MachineWideFairness, text);
}

#[test]
fn a_heavier_task_gets_no_less_than_a_lighter_one_beside_a_sleeper() {
    // Task 2 takes 4 ms in every 10 from the task on CPU 0.
    let beside = |task: u32| {
        let mut script = Script::new(
            "host.topology = 2
            thread = [
                { name = 'light', weight = 1000, steps = ['run forever'] },
                { name = 'heavy', weight = 2000, steps = ['run forever'] },
                { name = 'sleeper', cpus = '0', steps = ['run forever'] },
            ]",
        );
        script.wake(0, task).wake(1, 1 - task).run(0, task).run(1, 1 - task);
        for _ in 0..100 {
            script.wake(0, 2).run(0, 2).pass(4000).block(0, 2, Block::Sleep).run(0, task).pass(6000);
        }
        script
    };
    beside(0).assert_keeps(Promise::MachineWideFairness);
    let text = "heavy was 380 ms behind the tasks that may use the same CPUs";
    beside(1).assert_breaks(Promise::MachineWideFairness, text);
}

#[test]
fn a_vm_is_judged_as_a_whole() {
    // The thread and the VM are each due half of the CPU, and each of five tasks gets a fifth.
    let mut script = Script::new(
        "thread = [{ name = 't', steps = ['run forever'] }]
         vm = [{ name = 'vm', vcpus = 4, thread = [{ name = 't', steps = ['run forever'] }] }]",
    );
    (0..5).for_each(|task| _ = script.wake(0, task));
    (0..550).for_each(|turn| _ = script.run(0, turn % 5).pass(1000));
    script.assert_breaks(Promise::MachineWideFairness, "vm was 150 ms ahead of its share of the machine");
}

#[test]
fn a_promise_that_judged_nothing_is_not_kept_but_not_checked() {
    let mut script = Script::with_threads(1, &["0"]);
    assert!(script.outcome().promises.iter().all(|verdict| verdict.word() == "not checked"));
    (0..100).for_each(|_| _ = script.wake(0, 0).run(0, 0).pass(9000).block(0, 0, Block::Sleep).pass(1000));
    let verdicts = [Promise::MachineWideFairness, Promise::NoWaste].map(|promise| script.verdict(promise));
    assert_eq!(verdicts.map(|verdict| (verdict.kept, verdict.checked)), [(None, 0.0), (Some(true), 1.0)]);
}

/// A vCPU with a quota of 10 ms in 100. In each period it is released late by the first time, and runs for the second.
fn periods(times: &[(u64, u64)]) -> Script {
    let mut script = Script::new(
        "vm = [{ name = 'vm', quota = '10ms', thread = [{ name = 't', steps = ['run forever'] }] }]",
    );
    for &(late, used) in times {
        script
            .pass(late)
            .wake(0, 0)
            .run(0, 0)
            .pass(used)
            .block(0, 0, Block::Throttle)
            .pass(100_000 - late - used);
    }
    script
}

#[test]
fn a_quota_is_checked_in_every_period() {
    let promise = Promise::MachineWideFairness;
    periods(&[(0, 10_002), (4, 9998), (0, 10_000)]).assert_keeps(promise);
    // These use exactly their quota on average.
    periods(&[(0, 9990), (0, 10_010), (0, 10_000)])
        .assert_breaks(promise, "at 200 ms, vm used 10.0 ms in one period");
    periods(&[(0, 10_000), (0, 9000)])
        .assert_breaks(promise, "vm was throttled with 1.00 ms of its quota left");
    periods(&[(0, 10_000), (500, 10_000)])
        .assert_breaks(promise, "stayed throttled for 500 us of a new period");
}

#[test]
fn a_turn_that_spans_many_periods_counts_in_each() {
    let mut script = periods(&[(0, 10_000)]);
    script.wake(0, 0).run(0, 0).pass(86_400_000_000);
    script.assert_breaks(Promise::MachineWideFairness, "vm used 100 ms in one period");
}

#[test]
fn short_turns_need_a_cause() {
    let turns = |micros| {
        let mut script = Script::with_threads(1, &["0", "0"]);
        // A long quiet time saves nothing up.
        script.wake(0, 0).run(0, 0).pass(10_000_000).wake(0, 1);
        (1..=200).for_each(|turn| _ = script.run(0, turn % 2).pass(micros));
        script
    };
    turns(100).assert_keeps(Promise::NoThrashing);
    turns(50).assert_breaks(Promise::NoThrashing, "200 switches in 9.95 ms; the bound is 113");

    let mut script = Script::with_threads(1, &["0", "0"]);
    script.wake(0, 0).run(0, 0);
    (0..200)
        .for_each(|_| _ = script.wake(0, 1).run(0, 1).pass(1).block(0, 1, Block::Sleep).run(0, 0).pass(1));
    script.assert_keeps(Promise::NoThrashing);
}

#[test]
fn a_task_that_keeps_moving_must_gain_by_it() {
    // Task 2 wakes on each of two busy CPUs in turn, and waits there for a while. Its first CPU is no migration.
    let moves = |wait| {
        let mut script = Script::with_threads(2, &["0", "1", "0-1"]);
        script.wake(0, 0).run(0, 0).wake(1, 1).run(1, 1);
        for cpu in (1..=100).map(|turn| turn % 2) {
            script.migrate(2, 1 - cpu, cpu).wake(cpu, 2).pass(wait).run(cpu, 2).pass(10);
            script.block(cpu, 2, Block::Sleep).run(cpu, cpu.into()).pass(10);
        }
        script
    };
    moves(2).assert_keeps(Promise::NoThrashing);
    moves(20).assert_breaks(Promise::NoThrashing, "t2 had the last of 99 needless migrations");
}

/// Two CPUs, and a thread of each of these classes.
fn with_classes(classes: &[&str]) -> Script {
    let thread = |(index, class)| {
        format!("[[thread]]\nname = 't{index}'\nclass = '{class}'\nsteps = ['run forever']\n")
    };
    Script::new(&format!("host.topology = 2\n{}", classes.iter().enumerate().map(thread).collect::<String>()))
}

#[test]
fn no_task_waits_beside_a_cpu_that_runs_a_lower_rank() {
    let waits = |classes: [&str; 3], micros| {
        let mut script = with_classes(&classes);
        script.wake(0, 0).run(0, 0).wake(1, 1).run(1, 1).wake(0, 2).pass(micros).migrate(2, 0, 1).run(1, 2);
        script
    };
    waits(["fifo", "normal", "fifo"], 6).assert_keeps(Promise::BoundedWait);
    waits(["fifo", "fifo", "fifo"], 500).assert_keeps(Promise::BoundedWait);
    waits(["fifo", "normal", "fifo"], 7)
        .assert_breaks(Promise::BoundedWait, "while CPU 1 had less urgent work");
    waits(["normal", "idle", "normal"], 7).assert_breaks(Promise::NoWaste, "or ran the idle class");
}

#[test]
fn real_time_tasks_keep_to_their_time_only_beside_a_waiter() {
    let waits_from = |start, end: u64| {
        let mut script = with_classes(&["fifo", "normal"]);
        script.wake(0, 0).run(0, 0).pass(start).wake(0, 1).pass(end - start).run(0, 1);
        script
    };
    waits_from(0, 950_000).assert_keeps(Promise::BoundedWait);
    waits_from(990_000, 990_002).assert_keeps(Promise::BoundedWait);
    waits_from(0, 951_000).assert_breaks(Promise::BoundedWait, "had 951 ms of CPU 0 in one period");
    waits_from(0, 5_000_000).assert_breaks(Promise::BoundedWait, "had 1.000 s of CPU 0 in one period");
}

#[test]
fn a_quota_counts_what_the_groups_below_it_use() {
    let runs_for = |micros| {
        let mut script = Script::new(
            "group = [{ name = 'outer', quota = '10ms' }, { name = 'inner', parent = 'outer', quota = '50ms' }]
             thread = [{ name = 't', group = 'inner', steps = ['run forever'] }]",
        );
        script.wake(0, 0).run(0, 0).pass(micros).block(0, 0, Block::Throttle);
        script
    };
    runs_for(10_000).assert_keeps(Promise::MachineWideFairness);
    runs_for(11_000).assert_breaks(Promise::MachineWideFairness, "outer used 11.0 ms");
    runs_for(9000).assert_breaks(Promise::MachineWideFairness, "outer was throttled with 1.00 ms");
}
