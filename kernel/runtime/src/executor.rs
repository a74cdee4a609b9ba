//! One CPU's loop: fire timers, ask the scheduler, poll the task, until something needs time to pass.

use alloc::boxed::Box;
use core::pin::Pin;
use core::sync::atomic::Ordering::{Relaxed, Release, SeqCst};
use core::task::{Context, Waker};

use lagvisor_abi::{Entry, Record};
use lagvisor_sched::{CpuId, Distance, Nanos, Request, TaskId};

use crate::Kernel;
use crate::task::{Mailbox, Reply, Wait};

/// On the real clock, a poll that takes this long is reported.
const STUCK: Nanos = Nanos::millis(500);
/// On the real clock, a decision this late is always recorded; others only if they are the latest yet.
const NOTABLY_LATE: Nanos = Nanos::millis(1);
/// The most timers that fire between two looks at the platform.
const TIMERS_AT_ONCE: usize = 64;

/// What the platform is to do with a CPU. A kick ends any of these early.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Next {
    /// Be busy.
    Compute {
        /// For at most this much CPU time.
        budget: Nanos,
        /// And no later than this.
        until: Nanos,
    },
    /// Do what a task has asked with [`Task::call`](crate::Task::call).
    Call {
        /// The task.
        task: TaskId,
        /// What it said.
        words: [u64; 4],
        /// When to come back at the latest.
        until: Nanos,
    },
    /// Wait.
    Idle {
        /// Until this.
        until: Nanos,
    },
    /// See to whatever made `distracted` true, and step again.
    Again,
}

/// How the last [`Next`] went.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// The clock tells all that there is to know.
    Plain,
    /// A `Compute` used this much CPU time.
    Computed(Nanos),
    /// A `Call` has this answer.
    Answered([u64; 4]),
}

type Program = (Pin<Box<dyn Future<Output = ()> + Send>>, Waker);

/// A task between two polls. Only the CPU that runs it waits for its lock.
pub(crate) struct Body {
    pub program: Option<Program>,
    wait: Wait,
    reply: Reply,
    /// Modelled costs, to be paid before anything else.
    owed: Nanos,
    /// The CPU that holds its timer.
    timer: Option<CpuId>,
    last_cpu: Option<CpuId>,
    finite: bool,
}

impl Body {
    pub fn new(finite: bool) -> Self {
        let (wait, reply) = Default::default();
        Self { program: None, wait, reply, owed: Nanos::ZERO, timer: None, last_cpu: None, finite }
    }

    fn pay(&mut self, time: Nanos) {
        let work = time - self.owed;
        self.owed -= time;
        if let Wait::Compute { budget, .. } | Wait::Park { poll: budget, .. } = &mut self.wait {
            *budget -= work;
            self.reply.used += work;
        }
    }
}

/// What one CPU is doing. Only that CPU locks it.
#[derive(Default)]
#[repr(align(64))]
pub(crate) struct Seat {
    task: Option<TaskId>,
    /// When the scheduler wants to be asked again.
    due: Nanos,
    /// Whether it has been told that the task only polls.
    polling: bool,
    /// Whether the task has yet to be charged for the switch to it.
    fresh: bool,
    /// During a `Compute`: the time and the steal time at its start.
    computing: Option<(Nanos, Nanos)>,
    calling: bool,
    /// On the real clock: when the platform was to come back, and the latest that it has been.
    expected: Option<Nanos>,
    latest: Nanos,
    /// In a guest: its steal time when its lateness was last measured.
    stolen: Nanos,
}

/// What comes of looking at the running task.
enum Turn {
    Ask(Request),
    Leave(Next),
    Polled,
}

impl Kernel {
    /// Runs `cpu`, the calling CPU, until time must pass or `distracted` says that the caller is needed.
    #[inline]
    pub fn step(&self, cpu: CpuId, outcome: Outcome, distracted: impl Fn(Nanos) -> bool) -> Next {
        let (shared, timers) = (&*self.shared, &self.timers[cpu.index()]);
        let seat = &mut *self.seats[cpu.index()].lock();
        let mut now = shared.platform().now();
        self.settle(cpu, seat, outcome, now);
        let mut request = None;
        loop {
            if request.is_none() && distracted(now) {
                return Next::Again;
            }
            if timers.first() <= now {
                self.fire_timers(cpu, now);
            }
            if shared.sched.machine().answer(cpu) || now >= seat.due || request.is_some() {
                let standing = if seat.polling { Request::Poll } else { Request::Continue };
                self.ask(cpu, seat, request.take().unwrap_or(standing), now);
            }
            let until = seat.due.min(timers.first());
            let turn = match seat.task {
                _ if timers.first() <= now => Turn::Polled,
                Some(task) => self.attend(cpu, seat, task, now, until),
                None => {
                    if until == Nanos::MAX {
                        shared.sched.machine().rest(cpu);
                    }
                    Turn::Leave(Next::Idle { until })
                }
            };
            match turn {
                Turn::Ask(asked) => request = Some(asked),
                Turn::Polled => {}
                Turn::Leave(next) => {
                    seat.expected = (!shared.modelled).then_some(until);
                    return next;
                }
            }
            if !shared.modelled {
                let before = core::mem::replace(&mut now, shared.platform().now());
                self.note_lateness(cpu, seat, now - before, now);
                if let Some(task) = seat.task.filter(|_| now - before > STUCK) {
                    shared.platform().record(Record {
                        at: now,
                        cpu,
                        entry: Entry::Stuck { task, time: now - before },
                    });
                }
            }
        }
    }

    /// If `task` sleeps with no timer and has not been woken: when it was last polled.
    pub fn parked_since(&self, task: TaskId) -> Option<Nanos> {
        let (body, mailbox) = (self.bodies[task.index()].try_lock()?, &self.shared.mailboxes[task.index()]);
        let is_parked =
            matches!(body.wait, Wait::Park { until: Nanos::MAX, .. }) && !mailbox.woken.load(SeqCst);
        is_parked.then(|| Nanos(mailbox.polled_at.load(Relaxed)))
    }

    fn fire_timers(&self, cpu: CpuId, now: Nanos) {
        for task in core::iter::from_fn(|| self.timers[cpu.index()].expired(now)).take(TIMERS_AT_ONCE) {
            self.shared.wake(cpu, task, None);
        }
    }

    /// Credits the task with what the platform did since the last step.
    fn settle(&self, cpu: CpuId, seat: &mut Seat, outcome: Outcome, now: Nanos) {
        let platform = self.shared.platform();
        if let Some(expected) = seat.expected.take() {
            let kicked = self.shared.sched.machine().kicked_since(cpu);
            self.note_lateness(cpu, seat, now - kicked.map_or(expected, |kicked| kicked.min(expected)), now);
        }
        let Some(task) = seat.task else { return };
        if let Some((since, stolen)) = seat.computing.take() {
            self.shared.mailboxes[task.index()].spinning.store(false, Relaxed);
            self.bodies[task.index()].lock().pay(match outcome {
                Outcome::Computed(time) => time,
                _ => now - since - (platform.stolen(cpu, now) - stolen),
            });
        } else if core::mem::take(&mut seat.calling) {
            let body = &mut *self.bodies[task.index()].lock();
            body.wait = Wait::Ready;
            body.reply.answer = if let Outcome::Answered(words) = outcome { Some(words) } else { None };
        }
    }

    /// Records that `cpu` could not decide for `late`, unless that is nothing unusual.
    fn note_lateness(&self, cpu: CpuId, seat: &mut Seat, mut late: Nanos, now: Nanos) {
        if self.shared.platform().is_guest() {
            let stolen = self.shared.platform().stolen(cpu, now);
            late -= stolen - core::mem::replace(&mut seat.stolen, stolen);
        }
        if late > seat.latest.min(NOTABLY_LATE) {
            seat.latest = seat.latest.max(late);
            self.shared.platform().record(Record { at: now, cpu, entry: Entry::Late(late) });
        }
    }

    fn ask(&self, cpu: CpuId, seat: &mut Seat, request: Request, now: Nanos) {
        let (mailboxes, last) = (&self.shared.mailboxes, seat.task);
        // Before the call, because another CPU may have the task by the time that it returns.
        last.inspect(|task| mailboxes[task.index()].on_cpu.store(false, Relaxed));
        let decision = self.shared.sched.schedule(cpu, request);
        (seat.task, seat.due) = (decision.task, now + decision.time);
        seat.polling = decision.polling;
        seat.fresh |= seat.task != last;
        if let Some(mailbox) = seat.task.map(|task| &mailboxes[task.index()]) {
            mailbox.cpu.store(cpu.0, Relaxed);
            mailbox.on_cpu.store(true, Relaxed);
        }
        if request == Request::Exit && last.is_some_and(|task| self.bodies[task.index()].lock().finite) {
            self.unfinished.fetch_sub(1, Release);
        }
    }

    /// Sees to what the running task waits for, and polls it if that has come.
    fn attend(&self, cpu: CpuId, seat: &mut Seat, task: TaskId, now: Nanos, limit: Nanos) -> Turn {
        let (body, mailbox) = (&mut *self.bodies[task.index()].lock(), &self.shared.mailboxes[task.index()]);
        if core::mem::take(&mut seat.fresh) {
            self.switch_in(cpu, body);
        }
        let mut compute = |budget, until: Nanos| {
            seat.computing = Some((now, self.shared.platform().stolen(cpu, now)));
            Turn::Leave(Next::Compute { budget, until: until.min(limit) })
        };
        let woken_while_spinning = || {
            mailbox.spinning.store(true, SeqCst);
            mailbox.take_wake() && mailbox.spinning.swap(false, Relaxed)
        };
        match body.wait {
            Wait::Compute { budget, alert: false, .. } if (budget + body.owed) > Nanos::ZERO => {
                return compute(budget + body.owed, Nanos::MAX);
            }
            _ if body.owed > Nanos::ZERO => return compute(body.owed, Nanos::MAX),
            Wait::Compute { budget: budget @ Nanos(1..), until, .. } if now < until => {
                if !woken_while_spinning() {
                    return compute(budget, until);
                }
                body.reply.woken = true;
            }
            Wait::Compute { .. } | Wait::Ready => {}
            Wait::Park { until, poll } => {
                if now < until && !mailbox.take_wake() {
                    if until != Nanos::MAX && body.timer.is_none() {
                        self.timers[cpu.index()].arm(until, task);
                        body.timer = Some(cpu);
                    }
                    match poll {
                        Nanos::ZERO => return Turn::Ask(Request::Sleep),
                        _ if !seat.polling => return Turn::Ask(Request::Poll),
                        _ if !woken_while_spinning() => return compute(poll, until),
                        _ => {}
                    }
                }
                body.timer.take().inspect(|holder| self.timers[holder.index()].cancel(until, task));
                // The wake-up that ended this wait must not end the next too.
                mailbox.take_wake();
                if seat.polling {
                    body.wait = Wait::Ready;
                    return Turn::Ask(Request::Continue);
                }
            }
            Wait::Yield | Wait::HandOff(_) => {
                let wait = core::mem::take(&mut body.wait);
                return Turn::Ask(if let Wait::HandOff(to) = wait {
                    Request::HandOff(to)
                } else {
                    Request::Yield
                });
            }
            Wait::Call(words) => {
                seat.calling = true;
                return Turn::Leave(Next::Call { task, words, until: limit });
            }
            Wait::Exit => return Turn::Ask(Request::Exit),
        }
        mailbox.polled_at.store(now.0, Relaxed);
        poll(body, mailbox);
        Turn::Polled
    }

    /// Charges the incoming task for the switch, and for caches that it has left behind.
    fn switch_in(&self, cpu: CpuId, body: &mut Body) {
        let costs = &self.shared.costs;
        let cold = match body.last_cpu.replace(cpu).map(|last| self.topology.distance(last, cpu)) {
            None | Some(Distance::Core) => Nanos::ZERO,
            Some(Distance::Cache) => costs.cold_core,
            Some(_) => costs.cold_cache,
        };
        if self.shared.modelled {
            body.owed += costs.switch + cold;
        }
        body.reply.switched = true;
        if let Wait::Park { poll, .. } = &mut body.wait {
            *poll = Nanos::ZERO;
        }
    }
}

fn poll(body: &mut Body, mailbox: &Mailbox) {
    *mailbox.exchange.lock() = (None, core::mem::take(&mut body.reply));
    let pending =
        |(future, waker): &mut Program| future.as_mut().poll(&mut Context::from_waker(waker)).is_pending();
    body.wait = if body.program.as_mut().is_some_and(pending) {
        mailbox.exchange.lock().0.unwrap_or(Wait::Park { until: Nanos::MAX, poll: Nanos::ZERO })
    } else {
        body.program = None;
        Wait::Exit
    };
    body.owed += Nanos(mailbox.charged.load(Relaxed));
    mailbox.charged.store(0, Relaxed);
}
