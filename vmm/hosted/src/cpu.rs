//! One host CPU's thread: it applies the seccomp filter, boots its share of the guests, and then steps the VMM.

use std::hint::spin_loop;
use std::os::fd::AsFd;
use std::sync::atomic::Ordering::SeqCst;

use lagvisor_abi::VmId;
use lagvisor_runtime::Platform;
use lagvisor_sched::{CpuId, Nanos};
use lagvisor_vmm::{Action, Doorbell, Exit, Interrupt};

use crate::error::Result;
use crate::guests::GuestRunner;
use crate::interrupts::{self, Interrupts};
use crate::steal::Meter;
use crate::thread::Thread;
use crate::{Machine, mapping};

/// A wait shorter than this is spun: Linux takes about as long to wake a thread.
const SHORTEST_SLEEP: Nanos = Nanos::micros(50);
/// A guest's turn is at least this long, or on a slow host it might end before its first instruction.
const SHORTEST_TURN: Nanos = Nanos::micros(30);
/// An eventfd cannot interrupt a thread. So a busy CPU looks for kicks from outside this often,
const POLL_INTERVAL: Nanos = Nanos::micros(50);
/// and leaves a guest this often to do so.
const GUEST_POLL_INTERVAL: Nanos = Nanos::millis(1);

pub struct Cpu<'a> {
    machine: &'a Machine,
    id: CpuId,
    thread: Thread,
    doorbell: &'a Doorbell,
    runner: Option<Box<dyn GuestRunner + 'a>>,
    /// When it next looks for interrupts from outside, if there can be any.
    next_poll: Nanos,
}

impl<'a> Cpu<'a> {
    /// Makes the calling thread the CPU `id`, on Linux's CPU `pin`, until the run is over.
    pub fn run(machine: &'a Machine, id: CpuId, pin: u32) -> Result {
        let mut thread = Thread::pin(pin)?;
        machine.host.hardware.thread_ids[id.index()].get_or_init(|| thread.id);
        let mut runner = machine.guests.as_ref().map(|guests| guests.runner(id)).transpose()?;
        machine.filter.apply()?;

        if let Some(runner) = &mut runner {
            runner.boot(&mut thread, &|| machine.is_interrupted() || machine.is_abandoned())?;
        }
        machine.arrive();
        let mut cpu =
            Self { machine, id, thread, doorbell: machine.host.doorbell(id), runner, next_poll: Nanos::MAX };
        cpu.await_start();
        if let Some(interrupts) = &machine.interrupts {
            cpu.poll(interrupts, false);
        }
        cpu.serve()
    }

    fn await_start(&mut self) {
        // The last tick must not be taken for an alarm of the run, whose clock starts at 0 too.
        self.thread.forget_alarm();
        loop {
            self.doorbell.reset();
            if self.machine.has_started() || self.machine.is_abandoned() {
                return;
            }
            if self.doorbell.listen() {
                self.thread.wait();
            }
        }
    }

    fn serve(&mut self) -> Result {
        let host = &*self.machine.host;
        let (mut exit, mut meter) = (None, Meter::start(host.now()));
        loop {
            let now = host.now();
            if let Some(lost) = meter.lost(now) {
                host.hardware.stolen[self.id.index()].fetch_add(lost.0, SeqCst);
            }
            if let Some(interrupts) = self.machine.interrupts.as_ref().filter(|_| now >= self.next_poll) {
                self.poll(interrupts, false);
            }
            // The step handles all earlier kicks. A later one ends the wait that follows.
            self.doorbell.reset();
            if self.machine.is_abandoned() {
                return Ok(());
            }
            if self.machine.is_interrupted() {
                self.machine.vmm.interrupt();
            }
            match self.machine.vmm.step_until(self.id, exit.take(), self.next_poll) {
                Action::Compute { until } => {
                    while self.time_before(until.min(self.next_poll)).is_some() {
                        spin_loop();
                    }
                }
                Action::Idle { until } => {
                    self.idle(until);
                    meter = Meter::start(host.now());
                }
                Action::Run { vm, vcpu, reply, until } => {
                    host.make_room(vm);
                    exit = Some(self.run_guest(
                        vm,
                        vcpu,
                        reply,
                        until.min(self.next_poll + GUEST_POLL_INTERVAL),
                    )?);
                }
                Action::Stop => return Ok(()),
            }
        }
    }

    fn idle(&mut self, until: Nanos) {
        while let Some(now) = self.time_before(until) {
            let sleeps = until - now > SHORTEST_SLEEP && self.doorbell.listen();
            if sleeps {
                self.thread.set_alarm(now, self.machine.host.next_reading(now, until));
            }
            match &self.machine.interrupts {
                Some(interrupts) if self.poll(interrupts, sleeps) => return,
                None if sleeps => self.thread.wait(),
                _ => {}
            }
        }
    }

    /// Wakes the tasks that interrupts from outside are for, and says whether there were any.
    fn poll(&mut self, interrupts: &Interrupts, may_sleep: bool) -> bool {
        let lost = if mapping::take_loss() { 0..self.machine.ports } else { 0..0 };
        let events =
            self.thread.poll(interrupts.as_fd(), may_sleep && lost.is_empty()).map(interrupts::decode);
        let mut has_raised = false;
        for interrupt in lost.map(Interrupt::Socket).chain(events) {
            self.machine.vmm.raise(self.id, interrupt);
            has_raised = true;
        }
        self.next_poll = self.machine.host.now() + POLL_INTERVAL;
        has_raised
    }

    fn run_guest(&mut self, vm: VmId, vcpu: CpuId, reply: Option<u64>, until: Nanos) -> Result<Exit> {
        const HAS_GUESTS: &str = "a plan with VMs is given guests";
        if let Some(reply) = reply {
            self.runner.as_mut().expect(HAS_GUESTS).reply(vm, vcpu, reply);
        }
        while let Some(now) = self.time_before(until).filter(|_| self.doorbell.listen()) {
            self.thread.set_alarm(now, self.machine.host.next_reading(now, until).max(now + SHORTEST_TURN));
            match self.runner.as_mut().expect(HAS_GUESTS).enter(vm, vcpu)? {
                Exit::Interrupted => self.thread.acknowledge(),
                exit => return Ok(exit),
            }
        }
        Ok(Exit::Interrupted)
    }

    /// The time, unless `until` or a kick has come.
    fn time_before(&self, until: Nanos) -> Option<Nanos> {
        Some(self.machine.host.now()).filter(|&now| now < until && !self.doorbell.has_rung())
    }
}
