//! A scenario's thread, as a thread of Linux.

use core::sync::atomic::Ordering::Acquire;

use lagvisor_abi::linux::{self, WeightSetting};
use lagvisor_abi::{Cursor, Entry, Next, Role, Source, Step, Timer};
use lagvisor_sched::{Nanos, Random};

use crate::objects::Wanted;
use crate::perf::Activity;
use crate::run::Run;
use crate::{cpu, sys};

/// How long a lap should take when every CPU is busy, in blocks of 500 ns. A wake-up waits for up to one lap before its
/// CPU sees it. QEMU needs about as long for a lap whatever its length, so shorter ones would slow it down.
const LAP_BLOCKS: usize = 8;

struct Thread {
    run: &'static Run,
    plan: &'static linux::Thread,
    random: Random,
    timer: Timer,
    lap_blocks: usize,
    /// When its last lap ended, and what the scheduler had done by then.
    last_lap: (Nanos, Option<Activity>),
    /// The length of the last lap in which it kept its CPU.
    usual_lap: Nanos,
    /// What it has computed beyond its `run` steps so far.
    ahead: Nanos,
}

/// Takes all the steps of the job's thread at `index`.
pub fn follow(run: &'static Run, index: usize) {
    while run.ids[index].load(Acquire) == 0 {
        cpu::lap(1);
    }
    sys::remove_timer_slack();
    let plan = &run.job.threads[index];
    let (kernel, source, task) = (run.job.plan.kernel(plan.source), plan.source, plan.task);
    let Role::Thread { program, repeat, .. } = kernel.tasks[task.index()].role else { return };
    let mut thread = Thread {
        run,
        plan,
        random: Random::new(kernel.seed, kernel.tasks[task.index()].name.as_bytes()),
        timer: Timer::default(),
        lap_blocks: LAP_BLOCKS.div_ceil(run.job.plan.host.topology.cpu_count()),
        last_lap: (Nanos::ZERO, None),
        usual_lap: Nanos::ZERO,
        ahead: Nanos::ZERO,
    };
    let announce = |index: usize| run.record(source, Entry::Step { task, index: index as u32 });
    let mut cursor = Cursor::new(&kernel.programs[program as usize], repeat);
    while let Some(next) = cursor.advance(|| run.now()) {
        match next {
            Next::Step(index, step) => {
                if cursor.announces(index, step) {
                    announce(index);
                }
                thread.take(step, cursor.deadline());
                cursor.finish_step(false, || run.now());
            }
            Next::SetupDone(index) => announce(index),
            Next::PassDone(took, _) => run.record(source, Entry::Loop { task, took }),
            Next::Block(_) => {}
        }
    }
    run.objects[source.index()].leave(task);
    run.finish_thread(index);
}

impl Thread {
    fn take(&mut self, step: &Step, deadline: Nanos) {
        let (run, task, objects) = (self.run, self.plan.task, &self.run.objects[self.plan.source.index()]);
        let sleep_until = |until: Nanos| sys::sleep_until(run.began + until.min(deadline));
        match *step {
            Step::Run(span) => self.compute(span.draw(&self.random)),
            Step::Busy(span) => {
                let now = run.now();
                let until = cpu::now().0 + (deadline.min(now + span.draw(&self.random)) - now);
                while cpu::now().0 < until {
                    self.lap();
                }
            }
            Step::Sleep(span) => sleep_until(run.now() + span.draw(&self.random)),
            Step::Every(span) => sleep_until(run.now().next_multiple(span.draw(&self.random))),
            Step::Timer(period, id, overrun) => {
                let timer = id.map_or(&self.timer, |id| &objects.timers[id.0 as usize]);
                sleep_until(timer.advance(self.plan.start, period, overrun, run.now()));
            }
            Step::Yield => {
                sys::yield_now();
                cpu::lap(0);
            }
            Step::Post(id, count) => objects.post(id, count),
            Step::Wait(id) => objects.take_asleep(task, Wanted::Semaphore(id)),
            Step::Spin(id) => self.spin(Wanted::Semaphore(id)),
            Step::Lock(id) => objects.take_asleep(task, Wanted::Mutex(id)),
            Step::Spinlock(id) => self.spin(Wanted::Mutex(id)),
            Step::Unlock(id) => objects.unlock(task, id),
            Step::Await(id, mutex) => objects.await_signal(task, id, mutex),
            Step::Signal(id) => objects.signal(id, 1),
            Step::Broadcast(id) => objects.signal(id, usize::MAX),
            Step::Barrier(id) => objects.meet(task, id),
            // A guest's thread has a vCPU to itself, and so nobody to weigh against.
            Step::Weight(_) if self.plan.source != Source::Host => {}
            Step::Weight(weight) => match self.plan.spec.group.filter(|_| self.plan.owns_cgroup) {
                Some(group) => run.cgroups[group.index()].set_weight(weight),
                None => _ = WeightSetting::nice(weight).map(sys::set_nice),
            },
            Step::Cpus(ref cpus) => {
                _ = sys::set_affinity(0, cpus).expect("a plan names only CPUs that exist")
            }
            _ => unreachable!("the lab refuses the other steps"),
        }
    }

    /// Uses `time` of CPU time. A step ends with a whole lap, and the next is shorter for it.
    fn compute(&mut self, time: Nanos) {
        while self.ahead < time {
            let lap = self.lap();
            self.ahead += lap;
        }
        self.ahead -= time;
    }

    fn spin(&mut self, wanted: Wanted) {
        let (source, task, mut spun) = (self.plan.source, self.plan.task, Nanos::ZERO);
        while !self.run.objects[source.index()].try_take(task, wanted) {
            spun += self.lap();
        }
        if spun > Nanos::ZERO {
            self.run.record(source, Entry::Spun { task, time: spun });
        }
    }

    /// Computes for a lap, and returns the CPU time that it has used since the last one. Asking Linux would change the
    /// schedule. So a lap in which the scheduler acted on this CPU, and may have taken it away, counts as a usual one.
    fn lap(&mut self) -> Nanos {
        cpu::lap(self.lap_blocks);
        let (now, activity) = self.run.samplers.activity();
        let (before, activity_before) = core::mem::replace(&mut self.last_lap, (now, Some(activity)));
        if activity_before == Some(activity) {
            self.usual_lap = now - before;
        }
        self.run.channel.beat(now.0);
        self.usual_lap
    }
}
