//! A script as a [`Rule`]: how each hook is called, and what is made of its answer.

use lagvisor_base::units::time;
use lagvisor_sched::{
    Config, CpuId, Cpus, Entity, Nanos, Overview, Policy, Rule, RunQueue, VirtualTime, Waking, Weight,
};
use rhai::{Array, Dynamic, INT, Map};

use crate::arguments::{
    self, Lists, all_cpus, nanos, object_of_task, other_cpu, sample_for, task_for, weight,
};
use crate::budget;
use crate::call::{CALL, Failure};
use crate::object::{Id, Object};
use crate::program::Program;

/// The largest `order`, either way. Virtual time can tell no larger differences apart.
const MAX_ORDER: INT = 1 << 51;
/// The most values that are recorded for a task.
const MAX_VALUES: usize = 8;
/// The most tasks that an error lists, and values of each.
const LISTED: usize = 8;

pub struct ScriptRule {
    program: Program,
    criterion: Option<&'static str>,
    lists: Lists,
}

/// The rule of a script that has its own order, for whatever else it leaves out.
struct Plain;

impl Rule for Plain {}

impl ScriptRule {
    pub fn new(program: Program) -> Self {
        let criterion = program.constant("CRITERION").map(|text| &*text.to_string().leak());
        let criterion = criterion.or(program.has("pick").then_some("the script's `pick` chose it"));
        let lists = Lists { waiters: program.mentions("waiters"), tasks: program.mentions("tasks") };
        Self { program, criterion, lists }
    }

    fn usual(&self) -> &'static dyn Rule {
        if self.program.has_own_order() { &Plain } else { Policy::LAGVISOR.rule }
    }

    /// Calls a hook that has a queue, and gives the queue whatever the script has left for it.
    fn call<T>(
        &self,
        hook: &'static str,
        queue: &RunQueue,
        objects: usize,
        arguments: &[&dyn Fn() -> Dynamic],
        read: impl FnOnce(&Dynamic) -> Result<T, &'static str>,
    ) -> Option<T> {
        CALL.with_borrow_mut(|call| {
            (call.now, call.random) = (Some(queue.now()), (hook != "values").then(|| queue.random().clone()))
        });
        let answer = self.program.call(hook, objects + queue.runnable(), arguments, read);
        let failure = CALL.with_borrow_mut(|call| {
            call.now = None;
            call.random.take().inspect(|random| queue.random().follow(random));
            call.timer.take().inspect(|&delay| queue.set_timer(delay));
            call.printed.lines().for_each(|line| queue.print(format_args!("{line}")));
            call.printed.clear();
            call.error.take()
        });
        if let Some(Failure { cause, snippet }) = failure {
            let (now, cpu, state) = (time(queue.now()), queue.cpu().0, self.describe(queue, arguments[0]()));
            queue
                .fail(format_args!("{cause}\n{snippet}\n  at {now} of simulated time, on CPU {cpu}:{state}"));
        }
        answer
    }

    /// Tells the script of an event that concerns `task`.
    fn tell(&self, hook: &'static str, task: &Entity, queue: &RunQueue) {
        self.call(hook, queue, 0, &[&|| task_for(task, queue, None), &|| self.cpu_for(queue, None)], |_| {
            Ok(())
        });
    }

    /// A line with the script's own values for each task that runs or waits, and first for the hook's `subject`.
    fn describe(&self, queue: &RunQueue, subject: Dynamic) -> String {
        let subject = subject.try_cast::<Object>().map(|object| object.id);
        let is_subject = |task: &Entity| subject == Some(Id::Task(task.task().0));
        let runner = queue.runner().filter(|task| task.class().is_fair());
        let others = runner.into_iter().chain(queue.waiters()).filter(|task| !is_subject(task));
        let tasks: Vec<_> = queue.tasks().filter(|task| is_subject(task)).chain(others).collect();
        let line = |&task: &&Entity| {
            let state = match runner {
                Some(runner) if runner.slot() == task.slot() => "runs",
                _ if task.is_waiting() => "waits",
                _ => "is not in line",
            };
            let own = object_of_task(task)
                .own()
                .into_iter()
                .take(LISTED)
                .map(|(name, value)| format!(", {name} {}", self.program.show(&value)));
            format!(
                "\n    task#{} {state}, weight {}{}",
                task.task().0,
                weight(task.weight()),
                own.collect::<String>()
            )
        };
        let lines: String = tasks.iter().take(LISTED).map(line).collect();
        match tasks.len().saturating_sub(LISTED) {
            _ if lines.is_empty() => " no task runs or waits".into(),
            0 => lines,
            more => format!("{lines}\n    and {more} more"),
        }
    }

    fn cpu_for(&self, queue: &RunQueue, cpus: Option<&dyn Cpus>) -> Dynamic {
        arguments::cpu_for(self.lists, queue, cpus)
    }
}

impl Rule for ScriptRule {
    fn init(&self, queue: &RunQueue) {
        // A new run begins on this thread.
        CALL.take();
        budget::reset();
        self.call("init", queue, 0, &[&|| self.cpu_for(queue, None)], |_| Ok(()));
    }

    fn added(&self, task: &Entity, queue: &RunQueue) {
        budget::add_task();
        self.tell("added", task, queue);
    }

    fn woke(&self, task: &Entity, queue: &RunQueue) {
        object_of_task(task).set_passed_over(false);
        self.tell("woke", task, queue);
    }

    fn ran(&self, task: &Entity, time: Nanos, queue: &RunQueue) {
        let arguments: [&dyn Fn() -> Dynamic; 3] =
            [&|| task_for(task, queue, None), &|| nanos(time), &|| self.cpu_for(queue, None)];
        self.call("ran", queue, 0, &arguments, |_| Ok(()));
    }

    fn blocked(&self, task: &Entity, queue: &RunQueue) {
        self.tell("blocked", task, queue);
    }

    fn ended(&self, task: &Entity, queue: &RunQueue) {
        self.tell("ended", task, queue);
    }

    fn timer(&self, queue: &RunQueue) {
        self.call("timer", queue, queue.tasks().count(), &[&|| self.cpu_for(queue, None)], |_| Ok(()));
    }

    fn order_on(&self, task: &Entity, queue: &RunQueue) -> VirtualTime {
        let read = |answer: &Dynamic| {
            let key = answer.as_int().ok().filter(|key| (-MAX_ORDER..=MAX_ORDER).contains(key));
            key.map(virtual_time).ok_or("a whole number of up to 15 digits")
        };
        self.call("order", queue, 0, &[&|| task_for(task, queue, None), &|| self.cpu_for(queue, None)], read)
            .unwrap_or_else(|| self.usual().order(task))
    }

    fn pick<'q>(&self, queue: &'q RunQueue) -> Option<&'q Entity> {
        let read = |answer: &Dynamic| waiter(answer, queue).ok_or("one of `cpu.waiters`");
        if self.program.has("preempts") {
            queue.waiters().for_each(|task| object_of_task(task).set_passed_over(true));
        }
        self.call("pick", queue, 0, &[&|| self.cpu_for(queue, None)], read)
            .or_else(|| self.usual().pick(queue))
    }

    /// A script gives the length of the whole turn, so that a constant is a right answer. One that gives 10 for 10 ms
    /// must not make the run take hours.
    fn turn(&self, runner: &Entity, queue: &RunQueue) -> Nanos {
        let read = |answer: &Dynamic| duration(answer).ok_or("a time, such as ms(10)");
        let length = self.call(
            "turn",
            queue,
            0,
            &[&|| task_for(runner, queue, None), &|| self.cpu_for(queue, None)],
            read,
        );
        length.map_or_else(
            || self.usual().turn(runner, queue),
            |length| length.max(Config::SHORTEST) - queue.ran(),
        )
    }

    fn picks_by_deadline(&self) -> bool {
        self.usual().picks_by_deadline()
    }

    /// A wakee that has lost a pick is not asked about again. If the answer stayed yes, the CPU would do nothing but pick.
    fn preempts(&self, wakee: &Entity, runner: &Entity, queue: &RunQueue) -> Option<Nanos> {
        if object_of_task(wakee).is_passed_over() {
            return None;
        }
        let read = |answer: &Dynamic| match answer.as_bool() {
            Ok(at_once) => Ok(at_once.then_some(Nanos::ZERO)),
            Err(_) => {
                duration(answer).map(|length| Some(length - queue.ran())).ok_or("true, false or a time")
            }
        };
        let give = |task| task_for(task, queue, None);
        let answer = self.call(
            "preempts",
            queue,
            0,
            &[&|| give(wakee), &|| give(runner), &|| self.cpu_for(queue, None)],
            read,
        );
        answer.unwrap_or_else(|| self.usual().preempts(wakee, runner, queue))
    }

    fn place(&self, task: &Entity, queue: &RunQueue) -> Option<VirtualTime> {
        let read = |answer: &Dynamic| {
            or_nothing(answer, answer.as_int().ok().map(virtual_time), "a vruntime, or nothing")
        };
        object_of_task(task).set_passed_over(false);
        self.call("place", queue, 0, &[&|| task_for(task, queue, None), &|| self.cpu_for(queue, None)], read)?
    }

    fn yields(&self, task: &Entity, queue: &RunQueue) -> Option<VirtualTime> {
        let read = |answer: &Dynamic| {
            or_nothing(answer, answer.as_int().ok().map(virtual_time), "a vruntime, or nothing")
        };
        self.call(
            "yields",
            queue,
            0,
            &[&|| task_for(task, queue, None), &|| self.cpu_for(queue, None)],
            read,
        )?
    }

    fn load(&self, own: Weight) -> Weight {
        let read = |answer: &Dynamic| {
            answer.as_int().ok().and_then(|it| it.try_into().ok()).map(Weight::new).ok_or("a weight")
        };
        self.program.call("load", 0, &[&|| weight(own).into()], read).unwrap_or(own)
    }

    fn select_cpu(&self, task: &Entity, waking: Waking, queue: &RunQueue, cpus: &dyn Cpus) -> Option<CpuId> {
        let circumstances = || {
            let waker = waking.by.map_or(Dynamic::UNIT, |(_, cpu)| INT::from(cpu.0).into());
            let previous = INT::from(queue.cpu().0).into();
            let facts = [("first", waking.is_first.into()), ("previous_cpu", previous), ("waker_cpu", waker)];
            facts.into_iter().map(|(name, value)| (name.into(), value)).collect::<Map>().into()
        };
        let read = |answer: &Dynamic| {
            let object =
                answer.read_lock::<Object>().filter(|it| matches!(it.id, Id::Cpu(_))).map(|it| it.number());
            let cpu = object.or(answer.as_int().ok()).and_then(|number| number.try_into().ok()).map(CpuId);
            or_nothing(
                answer,
                cpu.filter(|&cpu| cpus.allows(task, cpu)),
                "a CPU that the task may use, or nothing",
            )
        };
        let arguments: [&dyn Fn() -> Dynamic; 3] = [
            &|| task_for(task, queue, Some(cpus)),
            &|| all_cpus(cpus.topology(), Some(cpus)),
            &circumstances,
        ];
        self.call("select_cpu", queue, cpus.topology().cpu_count(), &arguments, read)?
    }

    fn steal<'q>(&self, victim: &'q RunQueue, thief: CpuId, cpus: &dyn Cpus) -> Option<&'q Entity> {
        // The scheduler itself reports a move against a mask, which costs a student only one test.
        let read = |answer: &Dynamic| {
            or_nothing(answer, waiter(answer, victim), "one of `victim.waiters`, or nothing")
        };
        let topology = cpus.topology();
        let arguments: [&dyn Fn() -> Dynamic; 3] =
            [&|| self.cpu_for(victim, Some(cpus)), &|| other_cpu(thief, topology, Some(cpus)), &|| {
                all_cpus(topology, Some(cpus))
            }];
        let answer = self.call("steal", victim, topology.cpu_count(), &arguments, read);
        answer.unwrap_or_else(|| self.usual().steal(victim, thief, cpus))
    }

    fn balance(&self, machine: &Overview<'_>) -> bool {
        let (now, tasks, topology) = (machine.now, machine.tasks(), machine.topology);
        let arguments: [&dyn Fn() -> Dynamic; 2] =
            [&|| tasks.iter().map(sample_for).collect::<Array>().into(), &|| all_cpus(topology, None)];
        CALL.with_borrow_mut(|call| call.now = Some(now));
        let answer = self.program.call("balance", tasks.len() + topology.cpu_count(), &arguments, |_| Ok(()));
        // A move calls other hooks, so `CALL` must be free by then.
        let moves: Vec<_> = CALL.with_borrow_mut(|call| {
            call.now = None;
            call.moves.drain(..).collect()
        });
        moves.into_iter().for_each(|(task, cpu)| machine.move_task(task, cpu));
        answer.is_some()
    }

    /// Without the hook, every value of the script's own that is a whole number.
    fn values(&self, task: &Entity, queue: &RunQueue, show: &mut dyn FnMut(&str, i64)) {
        let read = |answer: &Dynamic| {
            let map = answer.clone().try_cast::<Map>().filter(|map| map.values().all(Dynamic::is_int));
            map.ok_or("a map of whole numbers, such as #{ level: 2 }")
        };
        // How often this is asked depends on the outputs, which must not change what a script may do.
        let values =
            budget::apart(|| self.call("values", queue, 0, &[&|| task_for(task, queue, None)], read));
        let values = values.unwrap_or_else(|| object_of_task(task).own());
        let numbers = values.iter().filter_map(|(name, value)| Some((name, value.as_int().ok()?)));
        numbers.take(MAX_VALUES).for_each(|(name, value)| show(name, value));
    }

    fn criterion(&self) -> &'static str {
        self.criterion.unwrap_or_else(|| self.usual().criterion())
    }

    fn why_no_preemption(&self) -> &'static str {
        if self.program.has("preempts") {
            "the script's `preempts` says no"
        } else {
            self.usual().why_no_preemption()
        }
    }
}

fn waiter<'q>(answer: &Dynamic, queue: &'q RunQueue) -> Option<&'q Entity> {
    let id = answer.read_lock::<Object>()?.id;
    queue.waiters().find(|task| id == Id::Task(task.task().0))
}

/// The `value` of an answer that may also be nothing.
fn or_nothing<T>(
    answer: &Dynamic,
    value: Option<T>,
    wanted: &'static str,
) -> Result<Option<T>, &'static str> {
    if value.is_some() || answer.is_unit() { Ok(value) } else { Err(wanted) }
}

fn duration(answer: &Dynamic) -> Option<Nanos> {
    answer.as_int().ok().map(|nanos| Nanos(nanos.max(0) as u64))
}

fn virtual_time(nanos: INT) -> VirtualTime {
    VirtualTime::from_nanos(Nanos(nanos as u64))
}
