//! A scenario's threads: the program that follows their steps, on the host and in guests alike.

mod inheritance;
mod objects;
mod timers;

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::ops::ControlFlow;

use lagvisor_abi::{Entry, KernelPlan, Program, Role, Span, Step};
use lagvisor_sched::{Nanos, Random, Request, TaskId};
use objects::{Manner, Objects};
use timers::Timer;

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
        let shares: Vec<_> =
            plan.programs.iter().map(|program| program.steps.iter().any(uses_object)).collect();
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
                    deadline: None,
                    unpaid: 0,
                    announced: None,
                };
                async move {
                    _ = thread.follow(&workload.programs[program], repeat, &workload).await;
                    thread.endpoint.close().await;
                    if shares {
                        workload.objects.leave(&thread.task, repeat.is_some());
                    }
                }
            });
        }
    }
}

fn draw(random: &Random, Span { min, max }: Span) -> Nanos {
    if max > min { min + Nanos(random.up_to((max - min).0)) } else { min }
}

fn uses_object(step: &Step) -> bool {
    use Step::*;
    matches!(step, Post(..) | Wait(_) | Spin(_) | Lock(_) | Spinlock(_) | Unlock(_) | Barrier(_))
        || matches!(step, Await(..) | Signal(_) | Broadcast(_))
}

/// The index of the step after the block that starts at `start`.
fn after_block(steps: &[Step], start: usize) -> usize {
    let mut depth = 0;
    let closes = |step: &Step| {
        depth += i32::from(matches!(step, Step::Repeat(_) | Step::For(_))) - i32::from(*step == Step::End);
        depth == 0
    };
    steps[start..].iter().position(closes).map_or(steps.len(), |length| start + length + 1)
}

/// Where a thread goes when the time of the `For` that it is inside is up.
#[derive(Clone, Copy)]
struct Deadline {
    at: Nanos,
    next: usize,
    /// How many blocks are around the `For`.
    depth: usize,
}

struct Thread<E> {
    task: Task,
    endpoint: E,
    random: Random,
    start: Nanos,
    timer: Timer,
    deadline: Option<Deadline>,
    /// Steps whose cost is yet to be charged. It goes with the next `run`, to save the platform an event.
    unpaid: u64,
    /// The last step that it said it had begun.
    announced: Option<usize>,
}

impl<E: Endpoint> Thread<E> {
    async fn follow(&mut self, program: &Program, repeat: Option<u64>, shared: &Workload) -> ControlFlow<()> {
        let (setup, mut passes) = (program.setup as usize, 0);
        // For each block that it is inside: where its body begins, and how many times are left.
        let mut loops: Vec<(usize, u64)> = Vec::new();
        let (mut index, mut began) = (0, None);
        loop {
            if index == setup && began.is_none() {
                if repeat.is_some_and(|repeat| passes >= repeat) {
                    return ControlFlow::Continue(());
                }
                if setup > 0 && passes == 0 {
                    self.announce(index);
                }
                began = Some(self.task.now());
            }
            index = match program.steps.get(index) {
                None => {
                    let took = self.task.now() - began.take().unwrap_or_default();
                    self.task.record(Entry::Loop { task: self.task.id(), took });
                    (passes, self.unpaid) = (passes + 1, self.unpaid + u64::from(setup == index));
                    setup
                }
                Some(&Step::Repeat(times)) => {
                    loops.push((index + 1, times));
                    index + 1
                }
                Some(&Step::For(time)) => {
                    let (at, next) = (self.task.now() + time, after_block(&program.steps, index));
                    self.deadline = Some(Deadline { at, next, depth: loops.len() });
                    loops.push((index + 1, u64::MAX));
                    index + 1
                }
                Some(Step::End) => match loops.pop() {
                    Some((body, left @ 2..)) => {
                        loops.push((body, left - 1));
                        self.unpaid += u64::from(body == index);
                        body
                    }
                    _ => index + 1,
                },
                Some(step) => match (self.take(step, index, shared).await, self.deadline) {
                    (flow, Some(deadline)) if flow.is_break() || self.task.now() >= deadline.at => {
                        self.deadline = None;
                        loops.truncate(deadline.depth);
                        deadline.next
                    }
                    (flow, _) => flow.map_continue(|()| index + 1)?,
                },
            };
            if self.unpaid >= STEPS_AT_ONCE {
                self.pay();
                self.task.pause().await;
            }
        }
    }

    async fn take(&mut self, step: &Step, index: usize, shared: &Workload) -> ControlFlow<()> {
        let announces = match step {
            Step::Run(_)
            | Step::Sleep(_)
            | Step::Busy(_)
            | Step::Every(_)
            | Step::Timer(..)
            | Step::Signal(_)
            | Step::Broadcast(_)
            | Step::Connection(_)
            | Step::Yield
            | Step::Post(..)
            | Step::Unlock(_) => false,
            Step::Weight(_) | Step::Cpus(_) => true,
            _ => self.announced != Some(index),
        };
        if announces {
            self.announce(index);
        }
        if let Step::Run(span) = step
            && let time @ Nanos(1..) = draw(&self.random, *span)
        {
            self.pay();
            self.task.run(time).await;
            return ControlFlow::Continue(());
        }
        self.unpaid += 1;
        let (task, objects) = (&self.task, &shared.objects);
        let deadline = self.deadline.map_or(Nanos::MAX, |deadline| deadline.at);
        let sleep_until = |until: Nanos| task.sleep_until(until.min(deadline));
        match *step {
            Step::Run(_) | Step::Repeat(_) | Step::For(_) | Step::End => {}
            Step::Busy(span) => {
                let until = deadline.min(task.now() + draw(&self.random, span));
                while task.now() < until {
                    task.spin_until(Nanos::MAX, until).await;
                }
            }
            Step::Sleep(span) => sleep_until(task.now() + draw(&self.random, span)).await,
            Step::Every(span) => sleep_until(task.now().next_multiple(draw(&self.random, span))).await,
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

    fn announce(&mut self, index: usize) {
        self.announced = Some(index);
        self.task.record(Entry::Step { task: self.task.id(), index: index as u32 });
    }

    /// A step is never free, or a loop of them would stop a modelled clock.
    fn pay(&mut self) {
        self.task.charge(self.task.costs().step.max(Nanos(1)) * core::mem::take(&mut self.unpaid));
    }
}
