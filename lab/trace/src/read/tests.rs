//! A gap invents nothing: random schedules are written as Linux's traces, which lose events as real ones do.

use std::ops::RangeInclusive;

use fastrand::Rng;
use lagvisor_analysis::Selection;
use lagvisor_views::Views;

/// Times are in microseconds.
struct Line {
    at: u64,
    cpu: usize,
    head: usize,
    event: String,
}

#[derive(Clone)]
struct Wait {
    times: RangeInclusive<u64>,
    cpus: Vec<usize>,
    is_over: bool,
}

#[derive(Clone, Default)]
struct Task {
    cpu: usize,
    ran: u64,
    waits: Vec<Wait>,
}

/// A machine whose scheduler decides at random. It keeps the truth, and the whole trace. Task 0 is idle.
struct Machine {
    random: Rng,
    now: u64,
    tasks: Vec<Task>,
    /// Each CPU's task, and since when.
    runners: Vec<(usize, u64)>,
    busy: Vec<u64>,
    lines: Vec<Line>,
}

impl Machine {
    fn run(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let (cpus, tasks, now) = (random.usize(2..5), vec![Task::default(); random.usize(4..10)], 1_000_000);
        let mut machine =
            Self { random, now, tasks, runners: vec![(0, now); cpus], busy: vec![0; cpus], lines: vec![] };
        (0..cpus).for_each(|cpu| machine.log(cpu, "irq: 0".into()));
        (0..300).for_each(|_| machine.step());
        machine.now += 1;
        for cpu in 0..cpus {
            machine.log(cpu, "irq: 0".into());
            machine.switch(cpu, "S", 0);
        }
        for wait in machine.tasks.iter_mut().flat_map(|task| &mut task.waits).filter(|wait| !wait.is_over) {
            wait.times = *wait.times.start()..=machine.now;
        }
        machine
    }

    fn step(&mut self) {
        self.now += self.random.u64(1..200);
        let (cpu, task) = (self.random.usize(..self.runners.len()), self.random.usize(1..self.tasks.len()));
        let (home, target) = (self.tasks[task].cpu, self.random.usize(..self.runners.len()));
        let is_waiting = self.tasks[task].waits.last().is_some_and(|wait| !wait.is_over);
        let waking = format!("sched_waking: t:{task} [120] CPU:{home}");
        match (self.runners[home].0 == task, is_waiting, self.random.u32(..4)) {
            (true, _, 0) => self.switch(home, "S", 0),
            (true, _, 1) => {
                let runtime = (self.now - self.runners[home].1) * 1000;
                self.log(home, format!("sched_stat_runtime: comm=t pid={task} runtime={runtime} [ns]"));
            }
            // It is woken on its way to sleep: in time to stay on its CPU, or just too late.
            (true, _, 2) => {
                self.log(cpu, waking);
                self.log(cpu, format!("sched_wakeup: t:{task} [120] CPU:{home}"));
            }
            (true, ..) if cpu != home => {
                self.log(cpu, waking);
                self.switch(home, "S", 0);
                self.enqueue(cpu, task, target);
            }
            (true, ..) => {}
            (_, true, 0) => self.migrate(cpu, task, target),
            (_, true, choice) => self.switch(home, if choice == 1 { "S" } else { "R" }, task),
            _ => {
                self.log(cpu, waking);
                self.enqueue(cpu, task, target);
            }
        }
    }

    fn log(&mut self, cpu: usize, event: String) {
        self.lines.push(Line { at: self.now, cpu, head: self.runners[cpu].0, event });
    }

    fn begin_wait(&mut self, task: usize) {
        let task = &mut self.tasks[task];
        task.waits.push(Wait { times: self.now..=self.now, cpus: vec![task.cpu], is_over: false });
    }

    fn enqueue(&mut self, cpu: usize, task: usize, target: usize) {
        self.migrate(cpu, task, target);
        self.log(cpu, format!("sched_wakeup: t:{task} [120] CPU:{target}"));
        self.begin_wait(task);
    }

    fn migrate(&mut self, cpu: usize, task: usize, to: usize) {
        let from = std::mem::replace(&mut self.tasks[task].cpu, to);
        if from != to {
            self.log(
                cpu,
                format!("sched_migrate_task: comm=t pid={task} prio=120 orig_cpu={from} dest_cpu={to}"),
            );
            self.tasks[task]
                .waits
                .iter_mut()
                .filter(|wait| !wait.is_over)
                .for_each(|wait| wait.cpus.push(to));
        }
    }

    fn switch(&mut self, cpu: usize, state: &str, next: usize) {
        let (prev, since) = self.runners[cpu];
        if prev == next {
            return;
        }
        self.log(cpu, format!("sched_switch: t:{prev} [120] {state} ==> t:{next} [120]"));
        self.runners[cpu] = (next, self.now);
        if prev != 0 {
            self.tasks[prev].ran += self.now - since;
            self.busy[cpu] += self.now - since;
            if state == "R" {
                self.begin_wait(prev);
            }
        }
        if let Some(wait) = self.tasks[next].waits.last_mut() {
            (wait.times, wait.is_over) = (*wait.times.start()..=self.now, true);
        }
    }
}

/// A time in which a trace may hide what happened on a CPU.
struct Gap {
    cpu: usize,
    times: RangeInclusive<u64>,
    /// Whether only a switch is missing, so that tasks on other CPUs are not in doubt.
    is_local: bool,
}

/// The machine's trace with some kinds of damage, and its gaps.
fn damaged(machine: &mut Machine) -> (String, Vec<Gap>) {
    let (random, lines) = (&mut machine.random, &machine.lines);
    let only_waking = random.bool();
    let mut kept: Vec<bool> =
        lines.iter().map(|line| !only_waking || !line.event.contains("wakeup")).collect();
    let (mut notes, mut gaps) = (vec![String::new(); lines.len()], Vec::new());
    for cpu in 0..machine.runners.len() {
        let own: Vec<usize> =
            (0..lines.len()).filter(|&index| lines[index].cpu == cpu && kept[index]).collect();
        let switches: Vec<usize> =
            own.iter().copied().filter(|&index| lines[index].event.contains("switch")).collect();
        let (mut from, to) = (random.u64(1_000_001..machine.now), random.u64(1_000_001..machine.now));
        match random.u32(..6) {
            kind @ (0 | 1) => {
                from = if kind == 0 { 0 } else { from.min(to) };
                let [first, next] = [from, to].map(|at| own.partition_point(|&index| lines[index].at < at));
                own[first..next].iter().for_each(|&index| kept[index] = false);
                notes[own[next]] = match kind {
                    0 => format!("##### CPU {cpu} buffer started ####\n"),
                    _ => format!("CPU:{cpu} [LOST {} EVENTS]\n", next - first),
                };
                let last = first.checked_sub(1).map_or(0, |last| lines[own[last]].at);
                gaps.push(Gap { cpu, times: last..=lines[own[next]].at, is_local: false });
            }
            2 if switches.len() > 2 => {
                let missing = random.usize(1..switches.len() - 1);
                kept[switches[missing]] = false;
                let times = lines[switches[missing - 1]].at..=lines[switches[missing + 1]].at;
                gaps.push(Gap { cpu, times, is_local: true });
            }
            _ => {}
        }
    }
    let text = lines.iter().zip(notes).zip(kept).filter(|(_, kept)| *kept).map(|((line, note), _)| {
        let Line { at, cpu, head, event } = line;
        format!("{note}t-{head} [{cpu}] d..2. {}.{:06}: {event}\n", at / 1_000_000, at % 1_000_000)
    });
    (text.collect(), gaps)
}

#[test]
fn a_gap_invents_nothing_and_costs_only_what_it_overlaps() {
    let (mut shown_waits, mut hidden_waits) = (0, 0);
    for seed in 0..1500 {
        let mut machine = Machine::run(seed);
        let (text, gaps) = damaged(&mut machine);
        let mut views = Views::<std::io::Sink>::default();
        let report =
            super::read("t", &mut text.as_bytes(), &Selection::default(), &mut views).unwrap().report;
        let length = |times: &RangeInclusive<u64>| (times.end() - times.start()) * 1000;

        for task in &report.tasks {
            let (truth, stats) = (&machine.tasks[task.pid.unwrap() as usize], &task.stats);
            let hides = |gap: &Gap, wait: &Wait| {
                let overlaps = gap.times.start() <= wait.times.end() && wait.times.start() <= gap.times.end();
                overlaps && (!gap.is_local || wait.cpus.contains(&gap.cpu))
            };
            let shown =
                truth.waits.iter().filter(|wait| wait.is_over && !gaps.iter().any(|gap| hides(gap, wait)));
            let (shown, all): (Vec<_>, Vec<_>) = (
                shown.map(|it| length(&it.times)).collect(),
                truth.waits.iter().map(|it| length(&it.times)).collect(),
            );
            let between = |figure: fn(&[u64]) -> u64, got| (figure(&shown)..=figure(&all)).contains(&got);
            let waits = &stats.wait_ns;
            assert!(
                between(|waits| waits.iter().sum(), waits.sum().0)
                    && between(|waits| waits.len() as u64, waits.count())
                    && between(
                        |waits| waits.iter().copied().max().unwrap_or(0),
                        waits.max().unwrap_or_default().0
                    ),
                "seed {seed}, {}: {:?} from {shown:?} of {all:?}\n{text}",
                task.name,
                waits.samples().collect::<Vec<_>>(),
            );
            assert!(stats.run_ns.0 <= truth.ran * 1000, "seed {seed}, {}\n{text}", task.name);
            (shown_waits, hidden_waits) = (shown_waits + shown.len(), hidden_waits + all.len() - shown.len());
        }

        // What came before the first line that is left is not in the report at all.
        let before = report.start().0 - 1_000_000_000;
        for cpu in &report.cpus {
            let (truth, busy, unknown) =
                (machine.busy[cpu.id as usize] * 1000, cpu.busy_ns.0, cpu.unknown_ns.0);
            let gap: u64 =
                gaps.iter().filter(|gap| gap.cpu == cpu.id as usize).map(|gap| length(&gap.times)).sum();
            assert!(
                (busy..=busy + unknown + before).contains(&truth) && unknown <= gap,
                "seed {seed}, {cpu:?}\n{text}"
            );
        }
    }
    assert!(shown_waits > 50_000 && hidden_waits > 20_000, "{shown_waits} {hidden_waits}");
}
