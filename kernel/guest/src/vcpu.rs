//! One vCPU's loop: what the kernel wants done becomes a hypercall, or is done on the spot.

use core::sync::atomic::Ordering::Relaxed;

use lagvisor_abi::Hypercall;
use lagvisor_runtime::{Next, Outcome, Platform};
use lagvisor_sched::{CpuId, Nanos};

use crate::Guest;
use crate::kicks::{self, KickBatcher};

/// What the reply to a vCPU's hypercall will mean to the kernel.
#[derive(Clone, Copy, Default)]
pub(crate) enum Pending {
    #[default]
    Nothing,
    TimeUsed,
    Answer,
    /// This vCPU stopped to send kicks, and then makes the hypercall that it was about to.
    Deferred(Next),
}

impl Guest {
    /// Runs `vcpu` up to its next hypercall. `reply` is the host's answer to its last.
    pub fn resume(&self, vcpu: CpuId, reply: u64) -> Hypercall {
        let (host, (pending, batcher)) = (&*self.host, &mut *self.pending[vcpu.index()].lock());
        let call = self.run(vcpu, reply, pending, batcher);
        let gap = || {
            self.kick_gap.unwrap_or_else(|| kicks::default_gap(Nanos(host.window.exit_cost().load(Relaxed))))
        };
        batcher.on_exit(host.page(vcpu), call, || host.now() + gap());
        call
    }

    fn run(&self, vcpu: CpuId, reply: u64, pending: &mut Pending, batcher: &KickBatcher) -> Hypercall {
        let (host, page) = (&*self.host, self.host.page(vcpu));
        host.set_in_hypercall(vcpu, false);
        let (mut next, mut outcome) = match core::mem::take(pending) {
            Pending::Nothing => (None, Outcome::Plain),
            Pending::TimeUsed => (None, Outcome::Computed(Nanos(reply))),
            Pending::Answer => (None, Outcome::Answered([reply, 0, 0, 0])),
            Pending::Deferred(next) => (Some(next), Outcome::Plain),
        };
        // On a modelled clock a guest is entered with half of its ring free, and must leave before that is
        // used up. When it does may not depend on the reader, or runs would not repeat.
        let wrote_much = host.window.ring().quarter_from_now();
        let must_drain = || host.is_modelled() && wrote_much();
        loop {
            let next = next.take().unwrap_or_else(|| {
                let mut interrupts = page.acknowledge();
                while interrupts != 0 {
                    let poller = self.pollers.get(interrupts.trailing_zeros() as usize);
                    poller.inspect(|&&poller| self.kernel.wake(vcpu, poller));
                    interrupts &= interrupts - 1;
                }
                let outcome = core::mem::replace(&mut outcome, Outcome::Plain);
                self.kernel.step(vcpu, outcome, |now| {
                    page.is_kicked() || host.has_kicks() || must_drain() || now >= batcher.deadline(page)
                })
            });
            if let Some(call) = host.take_kicks().or_else(|| self.status_call()) {
                *pending = if next == Next::Again { Pending::Nothing } else { Pending::Deferred(next) };
                return call;
            }
            match next {
                Next::Again if must_drain() => {
                    return Hypercall::Compute { budget: Nanos::ZERO, until: Nanos::ZERO };
                }
                Next::Again if page.has_delayed_kicks() && host.now() >= batcher.deadline(page) => {
                    // The host may have preempted us, and taken them, in the meantime.
                    if let Some(call) = KickBatcher::flush(page) {
                        return call;
                    }
                }
                Next::Again => {}
                Next::Compute { budget, until } if host.is_modelled() => {
                    host.set_in_hypercall(vcpu, true);
                    *pending = Pending::TimeUsed;
                    return Hypercall::Compute { budget, until };
                }
                Next::Compute { budget, until } => self.burn(vcpu, budget, until.min(batcher.deadline(page))),
                Next::Call { words, .. } => {
                    let call = Hypercall::decode(words).expect("a guest's tasks make only hypercalls");
                    if batcher.try_delay(page, call, || host.now()) {
                        outcome = Outcome::Answered([0; 4]);
                        continue;
                    }
                    host.set_in_hypercall(vcpu, matches!(call, Hypercall::Yield { .. }));
                    *pending = Pending::Answer;
                    return call;
                }
                Next::Idle { until } => {
                    host.set_in_hypercall(vcpu, true);
                    return Hypercall::Halt { until };
                }
            }
        }
    }

    /// What the host has yet to be told of the threads.
    fn status_call(&self) -> Option<Hypercall> {
        if self.kernel.is_deadlocked() {
            return Some(Hypercall::Deadlock);
        }
        let done = self.kernel.unfinished() == 0 && self.done_unreported.load(Relaxed);
        (done && self.done_unreported.swap(false, Relaxed)).then_some(Hypercall::Done)
    }

    /// On the real clock, computing is only a matter of letting the time pass.
    fn burn(&self, vcpu: CpuId, budget: Nanos, until: Nanos) {
        let (host, page) = (&*self.host, self.host.page(vcpu));
        let own_time = |now| now - page.stolen(now);
        let (mut now, end) = (host.now(), own_time(host.now()) + budget);
        while now < until && own_time(now) < end && !page.is_kicked() {
            now = host.now();
        }
    }
}
