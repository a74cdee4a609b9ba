//! A scenario's threads: the program that follows their steps, on the host and in guests alike.

mod inheritance;
mod objects;

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::ops::ControlFlow;

use lagvisor_abi::{Cursor, Entry, KernelPlan, Next, Program, Role, Step, Timer};
use lagvisor_sched::{Nanos, Random, Request, TaskId};
use objects::{Manner, Objects};

use crate::{Kernel, Task};

/// The most steps that take no time of their own between two pauses.
const STEPS_AT_ONCE: u64 = 16;

/// One thread's end of the network.
pub trait Endpoint: Send + 'static {
    /// Does a step that is not the runtime's own. `Break` ends the thread, as when its peer has closed.
    ///
    /// At the end of a [`Step::For`], the future is dropped if it is parked.
    fn step(&mut self, step: &Step) -> impl Future<Output = ControlFlow<()>> + Send;

    /// The thread is about to end.
    fn close(&mut self) -> impl Future<Output = ()> + Send;
}

/// Without a network, a step that needs one ends the thread.
impl<E: Endpoint> Endpoint for Option<E> {
    async fn step(&mut self, step: &Step) -> ControlFlow<()> {
        match self {
            Some(endpoint) => endpoint.step(step).await,
            None => ControlFlow::Break(()),
        }
    }

    async fn close(&mut self) {
        if let Some(endpoint) = self {
            endpoint.close().await;
        }
    }
}

impl Endpoint for () {
    async fn step(&mut self, _: &Step) -> ControlFlow<()> {
        ControlFlow::Break(())
    }

    async fn close(&mut self) {}
}

/// The threads of one kernel, and what they share.
pub struct Workload {
    programs: Vec<Program>,
    objects: Objects,
    timers: Vec<Timer>,
}

impl Workload {
    /// Spawns every thread of `plan`, each with the end of the network that `endpoint` makes for it.
    pub fn spawn<E: Endpoint>(kernel: &Kernel, plan: &KernelPlan, mut endpoint: impl FnMut(&Task) -> E) {
        let shares: Vec<_> = plan.programs.iter().map(Program::uses_objects).collect();
        let threads = || {
            plan.tasks.iter().enumerate().filter_map(|(index, task)| match task.role {
                Role::Thread { program, start, repeat } => Some((index, program as usize, start, repeat)),
                _ => None,
            })
        };
        let users = threads().filter(|&(_, program, ..)| shares[program]).count();
        let workload = Arc::new(Self {
            programs: plan.programs.clone(),
            objects: Objects::new(plan, users),
            timers: (0..plan.timers).map(|_| Timer::default()).collect(),
        });
        for (index, program, start, repeat) in threads() {
            let (workload, shares) = (workload.clone(), shares[program]);
            if shares && repeat.is_some() {
                workload.objects.expect_end();
            }
            kernel.spawn(TaskId::from_index(index), start, |task| {
                // Each has a stream of its own, so adding a thread changes no other's draws.
                let random = Random::new(plan.seed, plan.tasks[index].name.as_bytes());
                let mut thread = Thread {
                    endpoint: endpoint(&task),
                    task,
                    random,
                    start,
                    timer: Timer::default(),
                    unpaid: 0,
                };
                async move {
                    thread.follow(&workload.programs[program], repeat, &workload).await;
                    thread.endpoint.close().await;
                    if shares {
                        workload.objects.leave(&thread.task, repeat.is_some());
                    }
                }
            });
        }
    }
}

struct Thread<E> {
    task: Task,
    endpoint: E,
    random: Random,
    start: Nanos,
    timer: Timer,
    /// Steps whose cost is yet to be charged. It goes with the next `run`, to save the platform an event.
    unpaid: u64,
}

impl<E: Endpoint> Thread<E> {
    async fn follow(&mut self, program: &Program, repeat: Option<u64>, shared: &Workload) {
        let mut cursor = Cursor::new(program, repeat);
        while let Some(next) = cursor.advance(|| self.task.now()) {
            match next {
                Next::Step(index, step) => {
                    if cursor.announces(index, step) {
                        self.announce(index);
                    }
                    let broke_off = self.take(step, cursor.deadline(), shared).await.is_break();
                    if !cursor.finish_step(broke_off, || self.task.now()) {
                        return;
                    }
                }
                Next::SetupDone(index) => self.announce(index),
                Next::PassDone(took, is_empty) => {
                    self.task.record(Entry::Loop { task: self.task.id(), took });
                    self.unpaid += u64::from(is_empty);
                }
                Next::Block(is_empty) => self.unpaid += u64::from(is_empty),
            }
            if self.unpaid >= STEPS_AT_ONCE {
                self.pay();
                self.task.pause().await;
            }
        }
    }

    async fn take(&mut self, step: &Step, deadline: Nanos, shared: &Workload) -> ControlFlow<()> {
        if let Step::Run(span) = step
            && let time @ Nanos(1..) = span.draw(&self.random)
        {
            self.pay();
            self.task.run(time).await;
            return ControlFlow::Continue(());
        }
        self.unpaid += 1;
        let (task, objects) = (&self.task, &shared.objects);
        let sleep_until = |until: Nanos| task.sleep_until(until.min(deadline));
        match *step {
            Step::Run(_) | Step::Repeat(_) | Step::For(_) | Step::End => {}
            Step::Busy(span) => {
                let until = deadline.min(task.now() + span.draw(&self.random));
                while task.now() < until {
                    task.spin_until(Nanos::MAX, until).await;
                }
            }
            Step::Sleep(span) => sleep_until(task.now() + span.draw(&self.random)).await,
            Step::Every(span) => sleep_until(task.now().next_multiple(span.draw(&self.random))).await,
            Step::Timer(period, id, overrun) => {
                let timer = id.map_or(&self.timer, |id| &shared.timers[id.0 as usize]);
                sleep_until(timer.advance(self.start, period, overrun, task.now())).await;
            }
            Step::Yield => task.yield_now().await,
            Step::Post(semaphore, count) => objects.post(task, semaphore, count).await,
            Step::Wait(semaphore) => objects.wait(task, semaphore, Manner::Asleep).await,
            Step::Spin(semaphore) => objects.wait(task, semaphore, Manner::Spinning).await,
            Step::Lock(mutex) => objects.lock(task, mutex, Manner::Asleep).await,
            Step::Spinlock(mutex) => objects.lock(task, mutex, Manner::Spinning).await,
            Step::Unlock(mutex) => {
                if objects.unlock(task, mutex) {
                    task.ask(Request::HandBack).await;
                }
            }
            Step::Await(condition, mutex) => objects.await_signal(task, condition, mutex).await,
            Step::Signal(condition) => objects.signal(task, condition, 1).await,
            Step::Broadcast(condition) => objects.signal(task, condition, usize::MAX).await,
            Step::Barrier(barrier) => objects.meet(task, barrier).await,
            Step::Weight(weight) => task.set_weight(weight),
            Step::Cpus(ref cpus) => {
                task.set_cpus(cpus).expect("a plan names only CPUs that exist");
                task.pause().await;
            }
            _ if deadline == Nanos::MAX => self.endpoint.step(step).await?,
            _ => task.within(deadline, self.endpoint.step(step)).await.unwrap_or(ControlFlow::Break(()))?,
        }
        ControlFlow::Continue(())
    }

    fn announce(&self, index: usize) {
        self.task.record(Entry::Step { task: self.task.id(), index: index as u32 });
    }

    /// A step is never free, or a loop of them would stop a modelled clock.
    fn pay(&mut self) {
        self.task.charge(self.task.costs().step.max(Nanos(1)) * core::mem::take(&mut self.unpaid));
    }
}
