//! A task's handle on its kernel: all that a program can do.
//!
//! Each `async` method leaves one request in the task's mailbox and suspends once, so a task awaits one
//! of them at a time. Any other future works too, through its `Waker`.

use alloc::sync::Arc;
use alloc::task::Wake;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::task::Poll;

use lagvisor_abi::{Costs, Entry, Hypercall, Record};
use lagvisor_sched::{
    Config, CpuId, CpuSet, Error, Event, Machine, Mechanism, Nanos, Presence, Request, TaskId, Weight,
};

use crate::kernel::{Shared, UNKNOWN_CPU};
use crate::mailbox::{Mailbox, Reply, Wait};

/// One task's handle on its kernel. Only that task may use it.
#[derive(Clone)]
pub struct Task {
    shared: Arc<Shared>,
    id: TaskId,
}

impl Task {
    pub(crate) fn new(shared: Arc<Shared>, id: TaskId) -> Self {
        Self { shared, id }
    }

    /// Which task this is.
    pub fn id(&self) -> TaskId {
        self.id
    }

    /// The CPU that it is on, until its next `await`.
    #[inline]
    pub fn cpu(&self) -> CpuId {
        self.mailbox().cpu()
    }

    /// The time since the run began.
    #[inline]
    pub fn now(&self) -> Nanos {
        self.shared.sched.machine().now()
    }

    /// The time at which it last came back from an `await`. On a modelled clock that is now; on the real one it
    /// is cheaper to know.
    #[inline]
    pub fn resumed_at(&self) -> Nanos {
        Nanos(self.mailbox().polled_at.load(Relaxed))
    }

    /// What things take on a modelled clock.
    #[inline]
    pub fn costs(&self) -> &Costs {
        &self.shared.costs
    }

    /// Its kernel's scheduler settings.
    #[inline]
    pub fn config(&self) -> &Config {
        &self.shared.config
    }

    /// Adds to the trace.
    #[inline]
    pub fn record(&self, entry: Entry) {
        self.shared.platform().record(Record { at: self.now(), cpu: self.cpu(), entry });
    }

    /// Counts a mechanism that this task carries out itself.
    pub fn acted(&self, mechanism: Mechanism) {
        self.record(Entry::Sched(Event::Acted { mechanism, task: self.id }));
    }

    /// Reports work just done. On a modelled clock it is paid for at the next `await`.
    #[inline]
    pub fn charge(&self, cost: Nanos) {
        if self.shared.modelled {
            let charged = &self.mailbox().charged;
            charged.store((Nanos(charged.load(Relaxed)) + cost).0, Relaxed);
        }
    }

    /// Ends another task's `park` or `spin`, or its next.
    #[inline]
    pub fn wake(&self, task: TaskId) {
        self.shared.wake(self.cpu(), task, Some(self.id));
    }

    /// Changes this task's weight.
    pub fn set_weight(&self, weight: Weight) {
        self.shared.sched.set_weight(self.cpu(), self.id, weight).expect("a running task exists");
    }

    /// Changes the CPUs that it may use, from its next `await`. An empty set, or one with a CPU that does not exist,
    /// is refused.
    pub fn set_cpus(&self, cpus: &CpuSet) -> Result<(), Error> {
        self.shared.sched.set_cpus(self.cpu(), self.id, cpus)
    }

    /// Lets the scheduler preempt, and pays what was charged. Call it about every 50 µs of work.
    pub async fn pause(&self) {
        self.wait(Wait::Ready).await;
    }

    /// Does the work that takes `time` at speed 1, not counting what a host takes away.
    pub async fn run(&self, time: Nanos) {
        self.wait(Wait::Compute { budget: time, until: Nanos::MAX, ends_on_wake: false }).await;
    }

    /// Burns CPU until it is woken, which it returns, or has used `budget`.
    pub async fn spin(&self, budget: Nanos) -> bool {
        self.reply_to(Wait::Compute { budget, until: Nanos::MAX, ends_on_wake: true }).await.woken
    }

    /// Burns CPU until it is woken, has used `budget`, or it is `until`. Returns the work done.
    pub async fn spin_until(&self, budget: Nanos, until: Nanos) -> Nanos {
        self.reply_to(Wait::Compute { budget, until, ends_on_wake: true }).await.used
    }

    /// Burns CPU until it is woken or has used `budget`. Returns the CPU time that this took.
    pub(crate) async fn timed_spin(&self, budget: Nanos) -> Nanos {
        self.reply_to(Wait::Compute { budget, until: Nanos::MAX, ends_on_wake: true }).await.time
    }

    /// Sleeps until it is woken or it is `until`. A wake-up that came first counts, so check why.
    pub async fn park(&self, until: Nanos) {
        self.wait(Wait::Park { until, poll: Nanos::ZERO }).await;
    }

    /// As `park`, but keeps the CPU for up to `poll` while nobody else wants it. Returns whether it slept.
    pub async fn poll_then_park(&self, poll: Nanos, until: Nanos) -> bool {
        self.reply_to(Wait::Park { until, poll }).await.switched
    }

    /// Sleeps for `time`.
    pub async fn sleep(&self, time: Nanos) {
        self.sleep_until(self.now() + time).await;
    }

    /// Sleeps until it is `until`.
    pub async fn sleep_until(&self, until: Nanos) {
        while self.now() < until {
            self.wait(Wait::Park { until, poll: Nanos::ZERO }).await;
        }
    }

    /// Gives up the rest of its slice.
    pub async fn yield_now(&self) {
        self.ask(Request::Yield).await;
    }

    /// Lets `task` use this one's turn, if `hand_off` is on and `task` is waiting for a CPU. Returns
    /// whether this one left the CPU.
    pub async fn yield_to(&self, task: TaskId) -> bool {
        self.ask(Request::HandOff(task)).await
    }

    /// Makes a request about its turn, and returns whether it left the CPU.
    pub(crate) async fn ask(&self, request: Request) -> bool {
        self.reply_to(Wait::Turn(request)).await.switched
    }

    /// Has `donor` woken whenever `holder` begins to wait for a CPU.
    pub(crate) fn set_donor(&self, holder: TaskId, donor: Option<TaskId>) {
        self.shared.mailboxes[holder.index()].donor.store(donor.map_or(0, |task| task.0 + 1), SeqCst);
    }

    pub(crate) fn donor_of(&self, holder: TaskId) -> Option<TaskId> {
        self.shared.mailboxes[holder.index()].donor()
    }

    /// Whether another task wants a CPU and is on none.
    pub(crate) fn sees_waiting(&self, task: TaskId) -> bool {
        !self.shared.mailboxes[task.index()].on_cpu.load(SeqCst) && self.shared.sched.is_awake(task)
    }

    /// The CPUs that a task of the same kernel may use.
    pub(crate) fn cpus_of(&self, task: TaskId) -> CpuSet {
        self.shared.sched.cpus_of(task).expect("a kernel never removes a task")
    }

    /// Passes four words to whoever steps the kernel. `None` if that was interrupted before it had an answer.
    pub async fn call(&self, words: [u64; 4]) -> Option<[u64; 4]> {
        *self.mailbox().call.lock() = words;
        self.reply_to(Wait::Call).await.answered.then(|| *self.mailbox().call.lock())
    }

    /// In a guest: makes a hypercall on whichever vCPU this task is on, and returns the host's reply.
    pub async fn hypercall(&self, call: Hypercall) -> u64 {
        self.call(call.encode()).await.map_or(0, |[reply, ..]| reply)
    }

    /// The CPU that another task is on, with what the host says of it; `None` while it is on none.
    pub(crate) fn running_on(&self, task: TaskId) -> Option<(CpuId, Presence)> {
        let mailbox = &self.shared.mailboxes[task.index()];
        mailbox.on_cpu.load(Relaxed).then(|| (mailbox.cpu(), self.shared.platform().presence(mailbox.cpu())))
    }

    /// Runs `work`, but drops it if it is parked when `deadline` comes.
    pub(crate) async fn within<T>(&self, deadline: Nanos, work: impl Future<Output = T>) -> Option<T> {
        let (mut work, mut parked) = (core::pin::pin!(work), false);
        core::future::poll_fn(|context| {
            if core::mem::take(&mut parked) && self.now() >= deadline {
                return Poll::Ready(None);
            }
            let poll = work.as_mut().poll(context);
            if poll.is_pending()
                && let Wait::Park { until, poll } = self.mailbox().wait()
            {
                self.mailbox().set_wait(Wait::Park { until: deadline.min(until), poll });
                parked = true;
            }
            poll.map(Some)
        })
        .await
    }

    pub(crate) fn declare_deadlock(&self, in_ring: Option<TaskId>) {
        self.record(Entry::Deadlocked(in_ring));
        self.shared.deadlocked.store(true, Relaxed);
    }

    #[inline]
    fn mailbox(&self) -> &Mailbox {
        &self.shared.mailboxes[self.id.index()]
    }

    #[inline(always)]
    fn wait(&self, wait: Wait) -> impl Future<Output = ()> {
        let mut has_asked = false;
        core::future::poll_fn(move |_| {
            if core::mem::replace(&mut has_asked, true) {
                return Poll::Ready(());
            }
            self.mailbox().set_wait(wait);
            Poll::Pending
        })
    }

    /// The same, for a caller that needs to know how the wait ended.
    async fn reply_to(&self, wait: Wait) -> Reply {
        self.wait(wait).await;
        self.mailbox().reply()
    }
}

impl Wake for Task {
    fn wake(self: Arc<Self>) {
        self.shared.sched.machine().enter();
        self.shared.wake(UNKNOWN_CPU, self.id, None);
    }
}
