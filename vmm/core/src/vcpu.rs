//! A vCPU is a task: it enters its guest, serves the hypercall that comes back, and enters again.
//!
//! Whatever it does for the guest it does in its own turn, so a guest pays for its own hypercalls.

use alloc::sync::Arc;
use core::sync::atomic::Ordering::Relaxed;

use lagvisor_abi::{Ending, Entry, Fault, Hypercall, VmId};
use lagvisor_runtime::Task;
use lagvisor_sched::{CpuId, Mechanism, Nanos};

use crate::ending::Finish;
use crate::net::Network;
use crate::vm::Vm;
use crate::watchdog::Watchdog;

/// The first length of halt polling that is tried.
const FIRST_POLL: Nanos = Nanos::micros(10);
/// How long a vCPU sleeps when it cannot hand its turn to the holder of its lock.
const YIELD_BACKOFF: Nanos = Nanos::micros(50);
/// The most console hypercalls of one vCPU that are passed on, at 24 bytes each.
const CONSOLE_LIMIT: u32 = 4096;

/// What a vCPU's task tells [`Vmm::step`](crate::Vmm::step) in order to enter its guest.
fn encode_entry(vm: VmId, vcpu: CpuId, reply: Option<u64>) -> [u64; 4] {
    [vm.0.into(), vcpu.0.into(), reply.is_some().into(), reply.unwrap_or(0)]
}

pub(crate) fn decode_entry([vm, vcpu, replies, reply]: [u64; 4]) -> (VmId, CpuId, Option<u64>) {
    (VmId::from_index(vm as usize), CpuId(vcpu as u16), (replies != 0).then_some(reply))
}

pub(crate) struct Vcpu {
    task: Task,
    vm: Arc<Vm>,
    index: CpuId,
    network: Arc<Network>,
    finish: Arc<Finish>,
    /// How long its next halt polls.
    poll: Nanos,
    printed: u32,
    watchdog: Watchdog,
    next_sample: Nanos,
}

impl Vcpu {
    pub fn new(task: Task, vm: Arc<Vm>, index: CpuId, network: Arc<Network>, finish: Arc<Finish>) -> Self {
        Self {
            task,
            vm,
            index,
            network,
            finish,
            poll: Nanos::ZERO,
            printed: 0,
            watchdog: Watchdog::default(),
            next_sample: Nanos::ZERO,
        }
    }

    pub async fn run(mut self) {
        let mut reply = None;
        while !self.vm.is_stopped() {
            let exit = self.task.call(encode_entry(self.vm.id, self.index, reply)).await;
            reply = match exit.map(|words| Hypercall::decode(words).ok_or(words[0])) {
                None => {
                    self.watch();
                    None
                }
                // This one stands for time spent in the guest, and is no exit.
                Some(Ok(Hypercall::Compute { budget, until })) => Some(self.compute(budget, until).await.0),
                Some(Ok(call)) => Some(self.serve(call).await),
                Some(Err(number)) => {
                    self.stop(Fault::Hypercall { number });
                    None
                }
            };
        }
        self.network.stop(&self.task, self.vm.id);
    }

    async fn serve(&mut self, call: Hypercall) -> u64 {
        let (task, vm) = (&self.task, &*self.vm);
        task.record(Entry::Exits { task: task.id(), count: 1 });
        task.charge(task.costs().exit.max(Nanos(1)));
        match call {
            Hypercall::Halt { until } => self.halt(until).await,
            Hypercall::Kick { first, mut mask } => {
                while mask != 0 {
                    let Some(&target) = vm.vcpus.get(first.index() + mask.trailing_zeros() as usize) else {
                        self.refuse(call);
                        break;
                    };
                    task.wake(target);
                    mask &= mask - 1;
                }
            }
            Hypercall::Yield { to: Some(to) } if to.index() >= vm.vcpus.len() => self.refuse(call),
            Hypercall::Yield { to } => self.yield_to(to).await,
            Hypercall::ReadDevice { offset } => match self.network.read(vm.id, offset) {
                Some(value) => return value.into(),
                None => self.refuse(call),
            },
            Hypercall::WriteDevice { offset, value } => {
                self.network.write(task, vm.id, offset, value).unwrap_or_else(|| self.refuse(call));
            }
            Hypercall::Console(text) if self.printed < CONSOLE_LIMIT => {
                task.record(Entry::Console { vm: vm.id, text });
                self.printed += 1;
            }
            Hypercall::Console(_) | Hypercall::Compute { .. } => {}
            Hypercall::Done => vm.finish(&self.finish),
            Hypercall::Deadlock if self.finish.is_alone(vm.id) => {
                self.finish.end(Ending::Deadlock, task.now())
            }
            Hypercall::Deadlock => self.stop(Fault::Deadlock),
            Hypercall::Panic => self.stop(Fault::Panic),
        }
        0
    }

    fn must_enter(&self, until: Nanos) -> bool {
        self.vm.page(self.index).is_kicked() || self.task.now() >= until || self.vm.is_stopped()
    }

    async fn compute(&self, budget: Nanos, until: Nanos) -> Nanos {
        let mut used = Nanos::ZERO;
        while used < budget && !self.must_enter(until) {
            used += self.task.spin_until(budget - used, until).await;
        }
        if used == Nanos::ZERO {
            // Or a guest could keep a modelled clock from ever advancing.
            self.task.charge(self.task.costs().step.max(Nanos(1)));
        }
        used
    }

    /// Polls first, for as long as recent halts suggest that it will pay: the time doubles after a halt
    /// that a longer poll would have caught, and halves after one that no poll would have.
    async fn halt(&mut self, until: Nanos) {
        let (task, config) = (&self.task, self.task.config());
        let polls = config.switches.on(Mechanism::HaltPolling);
        let (began, mut slept, mut waited) = (task.now(), false, false);
        while !self.must_enter(until) {
            slept |= task
                .poll_then_park(if slept { Nanos::ZERO } else { self.poll - (task.now() - began) }, until)
                .await;
            waited = true;
        }
        match task.now() - began {
            _ if !polls || !waited => {}
            _ if !slept && self.poll > Nanos::ZERO => task.acted(Mechanism::HaltPolling),
            _ if !slept => {}
            time if time <= config.halt_poll => {
                self.poll = (self.poll * 2).max(FIRST_POLL).min(config.halt_poll)
            }
            _ => self.poll = Some(self.poll / 2).filter(|&poll| poll >= FIRST_POLL).unwrap_or_default(),
        }
    }

    /// Gives this vCPU's turn to a preempted one: the holder if the guest knows it, or else the next.
    async fn yield_to(&self, holder: Option<CpuId>) {
        let (task, vm) = (&self.task, &*self.vm);
        let preempted = |vcpu: &usize| vm.preempted[*vcpu].load(Relaxed);
        let mut others = (self.index.index() + 1..vm.vcpus.len()).chain(0..self.index.index());
        let Some(target) = holder.map_or_else(|| others.find(preempted), |holder| Some(holder.index()))
        else {
            return;
        };
        task.pause().await;
        if preempted(&target) && !task.yield_to(vm.vcpus[target]).await && !self.must_enter(Nanos::MAX) {
            task.park(task.now() + YIELD_BACKOFF).await;
        }
    }

    /// The guest has been interrupted. Stops it if a thread of its own has kept this vCPU for too long.
    fn watch(&mut self) {
        if self.task.now() >= self.next_sample {
            self.next_sample = self.task.now().next_multiple(Watchdog::INTERVAL);
            if let Some(task) = self.watchdog.sample(self.vm.page(self.index)) {
                self.stop(Fault::Stuck { task });
            }
        }
    }

    fn refuse(&self, call: Hypercall) {
        self.stop(Fault::Hypercall { number: call.encode()[0] });
    }

    fn stop(&self, fault: Fault) {
        self.vm.stop(&self.finish, self.task.cpu(), self.index, fault, |task| self.task.wake(task));
    }
}
