//! One CPU's loop: fire timers, ask the scheduler, poll the task, until something needs time to pass.

use alloc::boxed::Box;
use core::pin::Pin;
use core::sync::atomic::Ordering::{Relaxed, Release, SeqCst};
use core::task::{Context, Waker};

use lagvisor_abi::{Entry, Record};
use lagvisor_sched::{CpuId, Machine, Nanos, Request, TaskId};

use crate::mailbox::{Mailbox, Reply, Wait};
use crate::{Kernel, MutexGuard};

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
        /// For at most this much CPU time. A guest's host takes it for work, at speed 1.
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
    /// See to whatever made `is_needed` true, and step again.
    Again,
}

/// How the last [`Next`] went.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// The clock tells all that there is to know.
    Plain,
    /// In a guest: a `Compute` did this much work.
    Computed(Nanos),
    /// A `Call` has this answer.
    Answered([u64; 4]),
}

type Program = (Pin<Box<dyn Future<Output = ()> + Send>>, Waker);

/// A task between two polls. Only the CPU that runs it waits for its lock.
pub(crate) struct Coroutine {
    pub program: Option<Program>,
    wait: Wait,
    reply: Reply,
    /// Modelled costs, to be paid before anything else.
    unpaid_costs: Nanos,
    /// The CPU that holds its timer.
    timer: Option<CpuId>,
    last_cpu: Option<CpuId>,
    finite: bool,
}

impl Coroutine {
    pub fn new(finite: bool) -> Self {
        let (wait, reply) = Default::default();
        Self { program: None, wait, reply, unpaid_costs: Nanos::ZERO, timer: None, last_cpu: None, finite }
    }

    /// It did `work` in `time`. Its costs come first.
    fn credit(&mut self, work: Nanos, time: Nanos) {
        let (own_work, own_time) = (work - self.unpaid_costs, time - self.unpaid_costs.min(work));
        self.unpaid_costs -= work;
        match &mut self.wait {
            Wait::Compute { budget, .. } => *budget -= own_work,
            Wait::Park { poll, .. } => *poll -= own_time,
            _ => return,
        }
        self.reply.used += own_work;
        self.reply.time += own_time;
    }
}

/// What one CPU is doing. Only that CPU locks it.
#[derive(Default)]
#[repr(align(64))]
pub(crate) struct CpuState {
    task: Option<TaskId>,
    /// Whether it has been told that the task only polls.
    polling: bool,
    /// Whether the task has yet to be charged for the switch to it.
    just_switched: bool,
    /// During a `Compute`: the time and the steal time at its start.
    computing: Option<(Nanos, Nanos)>,
    calling: bool,
    /// On the real clock: when the platform was to come back, and the latest that it has been.
    expected: Option<Nanos>,
    latest: Nanos,
    /// In a guest: its steal time when its lateness was last measured.
    stolen: Nanos,
}

/// The task on a CPU, while that CPU steps.
struct Running<'a> {
    task: TaskId,
    coroutine: MutexGuard<'a, Coroutine>,
    mailbox: &'a Mailbox,
}

/// What comes of looking at the running task.
enum Action {
    Ask(Request),
    Leave(Next),
    Polled,
}

impl Kernel {
    /// Runs `cpu`, the calling CPU, until time must pass or `is_needed` says that the caller is needed.
    #[inline]
    pub fn step(&self, cpu: CpuId, outcome: Outcome, is_needed: impl Fn(Nanos) -> bool) -> Next {
        let (shared, timers) = (&*self.shared, &self.timers[cpu.index()]);
        let (machine, state) = (shared.sched.machine(), &mut *self.cpus[cpu.index()].lock());
        let mut now = machine.enter();
        if let Some(expected) = state.expected.take_if(|_| !shared.modelled) {
            let kicked = machine.kicked_since(cpu);
            self.note_lateness(cpu, state, now - kicked.map_or(expected, |kicked| kicked.min(expected)), now);
        }
        let mut running = state.task.map(|task| self.lock_task(task));
        if let Some(running) = &mut running {
            self.account_for_step(cpu, state, running, outcome, now);
        }
        let (due, mut request) = (machine.due(cpu), None);
        loop {
            if request.is_none() && is_needed(now) {
                return Next::Again;
            }
            if timers.first() <= now {
                self.fire_timers(cpu, now);
            }
            if machine.take_kick(cpu) || now.0 >= due.load(Relaxed) || request.is_some() {
                let usual = if state.polling { Request::Poll } else { Request::Continue };
                let last = state.task;
                drop(running);
                self.reschedule(cpu, state, request.take().unwrap_or(usual), now);
                running = state.task.map(|task| self.lock_task(task));
                // A donor may be placed on this very CPU, which must then decide again.
                if last.is_some_and(|last| state.task != Some(last) && shared.wake_donor(cpu, last)) {
                    continue;
                }
            }
            let first_timer = timers.first();
            let until = first_timer.min(Nanos(due.load(Relaxed)));
            let action = match &mut running {
                _ if first_timer <= now => Action::Polled,
                Some(running) => self.run_task(cpu, state, running, now, until),
                None => {
                    if until == Nanos::MAX {
                        machine.mark_resting(cpu);
                    }
                    Action::Leave(Next::Idle { until })
                }
            };
            match action {
                Action::Ask(asked) => request = Some(asked),
                Action::Polled => {}
                Action::Leave(next) => {
                    if !shared.modelled {
                        state.expected = Some(until);
                    }
                    return next;
                }
            }
            if !shared.modelled {
                now = self.time_poll(cpu, state, now);
            }
        }
    }

    /// If `task` sleeps with no timer and has not been woken: when it was last polled.
    pub fn parked_since(&self, task: TaskId) -> Option<Nanos> {
        let (coroutine, mailbox) =
            (self.coroutines[task.index()].try_lock()?, &self.shared.mailboxes[task.index()]);
        let is_parked =
            matches!(coroutine.wait, Wait::Park { until: Nanos::MAX, .. }) && !mailbox.woken.load(SeqCst);
        is_parked.then(|| Nanos(mailbox.polled_at.load(Relaxed)))
    }

    #[inline(never)]
    fn fire_timers(&self, cpu: CpuId, now: Nanos) {
        for task in core::iter::from_fn(|| self.timers[cpu.index()].expired(now)).take(TIMERS_AT_ONCE) {
            self.shared.wake(cpu, task, None);
        }
    }

    #[inline]
    fn lock_task(&self, task: TaskId) -> Running<'_> {
        let (coroutine, mailbox) =
            (self.coroutines[task.index()].lock(), &self.shared.mailboxes[task.index()]);
        Running { task, coroutine, mailbox }
    }

    /// Credits the task with what the platform did since the last step.
    #[inline(always)]
    fn account_for_step(
        &self,
        cpu: CpuId,
        state: &mut CpuState,
        running: &mut Running<'_>,
        outcome: Outcome,
        now: Nanos,
    ) {
        let coroutine = &mut *running.coroutine;
        if let Some((since, stolen)) = state.computing.take() {
            running.mailbox.spinning.store(false, Relaxed);
            let time = now - since - (self.shared.sched.machine().stolen(cpu, now) - stolen);
            let work = match (outcome, &self.speeds) {
                (Outcome::Computed(work), _) => work,
                (_, Some(speeds)) => speeds.end(cpu, now),
                (_, None) => time,
            };
            coroutine.credit(work, time);
        } else if core::mem::take(&mut state.calling) {
            coroutine.wait = Wait::Ready;
            if let Outcome::Answered(words) = outcome {
                (coroutine.reply.answered, *running.mailbox.call.lock()) = (true, words);
            }
        }
    }

    /// On the real clock: returns the time after a poll that began at `before`, and records it if it took long.
    #[cold]
    fn time_poll(&self, cpu: CpuId, state: &mut CpuState, before: Nanos) -> Nanos {
        let (platform, now) = (self.shared.platform(), self.shared.platform().now());
        self.note_lateness(cpu, state, now - before, now);
        if let Some(task) = state.task.filter(|_| now - before > STUCK) {
            platform.record(Record { at: now, cpu, entry: Entry::Stuck { task, time: now - before } });
        }
        now
    }

    /// Records that `cpu` could not decide for `late`, unless that is nothing unusual.
    #[cold]
    fn note_lateness(&self, cpu: CpuId, state: &mut CpuState, mut late: Nanos, now: Nanos) {
        if self.shared.sched.machine().is_guest {
            let stolen = self.shared.platform().stolen(cpu, now);
            late -= stolen - core::mem::replace(&mut state.stolen, stolen);
        }
        if late > state.latest.min(NOTABLY_LATE) {
            state.latest = state.latest.max(late);
            self.shared.platform().record(Record { at: now, cpu, entry: Entry::Late(late) });
        }
    }

    #[inline(never)]
    fn reschedule(&self, cpu: CpuId, state: &mut CpuState, request: Request, now: Nanos) {
        let (mailboxes, last) = (&self.shared.mailboxes, state.task);
        // Before the call, because another CPU may have the task by the time that it returns.
        last.inspect(|task| mailboxes[task.index()].on_cpu.store(false, Relaxed));
        let decision = self.shared.sched.schedule(cpu, request);
        self.shared.sched.machine().due(cpu).store((now + decision.time).0, Relaxed);
        (state.task, state.polling) = (decision.task, decision.polling);
        state.just_switched |= state.task != last;
        if let Some(mailbox) = state.task.map(|task| &mailboxes[task.index()]) {
            mailbox.cpu.store(cpu.0, Relaxed);
            mailbox.on_cpu.store(true, Relaxed);
        }
        if let Some(speeds) = &self.speeds {
            speeds.set_busy(&self.topology, cpu, now, state.task.is_some(), |cpu| {
                self.shared.platform().kick(cpu)
            });
        }
        if request == Request::Exit && last.is_some_and(|task| self.coroutines[task.index()].lock().finite) {
            self.unfinished.fetch_sub(1, Release);
        }
    }

    /// Sees to what the running task waits for, and polls it if that has come.
    #[inline(always)]
    fn run_task(
        &self,
        cpu: CpuId,
        state: &mut CpuState,
        running: &mut Running<'_>,
        now: Nanos,
        limit: Nanos,
    ) -> Action {
        let (task, coroutine, mailbox) = (running.task, &mut *running.coroutine, running.mailbox);
        if core::mem::take(&mut state.just_switched) {
            self.switch_in(cpu, coroutine);
        }
        let mut compute = |budget, until: Nanos| {
            state.computing = Some((now, self.shared.sched.machine().stolen(cpu, now)));
            let budget = self.speeds.as_ref().map_or(budget, |speeds| speeds.begin(cpu, now, budget));
            Action::Leave(Next::Compute { budget, until: until.min(limit) })
        };
        let woken_while_spinning = || {
            mailbox.spinning.store(true, SeqCst);
            mailbox.take_wake() && mailbox.spinning.swap(false, Relaxed)
        };
        match coroutine.wait {
            Wait::Compute { budget, ends_on_wake: false, .. }
                if (budget + coroutine.unpaid_costs) > Nanos::ZERO =>
            {
                return compute(budget + coroutine.unpaid_costs, Nanos::MAX);
            }
            _ if coroutine.unpaid_costs > Nanos::ZERO => return compute(coroutine.unpaid_costs, Nanos::MAX),
            Wait::Compute { budget: budget @ Nanos(1..), until, .. } if now < until => {
                if !woken_while_spinning() {
                    return compute(budget, until);
                }
                coroutine.reply.woken = true;
            }
            Wait::Compute { .. } | Wait::Ready => {}
            Wait::Park { until, poll } => {
                if now < until && !mailbox.take_wake() {
                    if until != Nanos::MAX && coroutine.timer.is_none() {
                        self.timers[cpu.index()].arm(until, task);
                        coroutine.timer = Some(cpu);
                    }
                    match poll {
                        Nanos::ZERO => return Action::Ask(Request::Sleep),
                        _ if !state.polling => return Action::Ask(Request::Poll),
                        _ if !woken_while_spinning() => return compute(Nanos::MAX, until.min(now + poll)),
                        _ => {}
                    }
                }
                coroutine.timer.take().inspect(|holder| self.timers[holder.index()].cancel(until, task));
                // The wake-up that ended this wait must not end the next too.
                mailbox.take_wake();
                if state.polling {
                    coroutine.wait = Wait::Ready;
                    return Action::Ask(Request::Continue);
                }
            }
            Wait::Turn(request) => {
                coroutine.wait = Wait::Ready;
                return Action::Ask(request);
            }
            Wait::Call => {
                state.calling = true;
                return Action::Leave(Next::Call { task, words: *mailbox.call.lock(), until: limit });
            }
            Wait::Exit => return Action::Ask(Request::Exit),
        }
        mailbox.polled_at.store(now.0, Relaxed);
        poll(coroutine, mailbox);
        Action::Polled
    }

    /// Charges the incoming task for the switch, and for caches that it has left behind.
    #[inline(always)]
    fn switch_in(&self, cpu: CpuId, coroutine: &mut Coroutine) {
        let costs = &self.shared.costs;
        let cold =
            coroutine.last_cpu.replace(cpu).map_or(Nanos::ZERO, |last| self.topology.refill(last, cpu));
        if self.shared.modelled {
            coroutine.unpaid_costs += costs.switch + cold;
        }
        coroutine.reply.switched = true;
        if let Wait::Park { poll, .. } = &mut coroutine.wait {
            *poll = Nanos::ZERO;
        }
    }
}

#[inline(always)]
fn poll(coroutine: &mut Coroutine, mailbox: &Mailbox) {
    // A future that asks for nothing waits for its `Waker`.
    mailbox.set_wait(Wait::Park { until: Nanos::MAX, poll: Nanos::ZERO });
    mailbox.set_reply(core::mem::take(&mut coroutine.reply));
    let pending =
        |(future, waker): &mut Program| future.as_mut().poll(&mut Context::from_waker(waker)).is_pending();
    coroutine.wait = if coroutine.program.as_mut().is_some_and(pending) {
        mailbox.wait()
    } else {
        coroutine.program = None;
        Wait::Exit
    };
    coroutine.unpaid_costs += Nanos(mailbox.charged.load(Relaxed));
    mailbox.charged.store(0, Relaxed);
}
