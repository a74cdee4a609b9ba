//! Runs a guest while the run's clock stands still: as it boots, and on the virtual clock.
//!
//! No slice can end then, so only a hypercall gives the CPU back. A guest that makes none for seconds is
//! stopped. Any other never notices the timer, which keeps runs repeatable.

use lagvisor_abi::Fault;
use lagvisor_arch::{Cpu, Interrupt, Trap};
use lagvisor_sched::Nanos;
use lagvisor_vmm::Exit;

use crate::lab;
use crate::vm::Vcpu;

/// How often to look while all is well. Setting the timer wakes a thread of QEMU's, so it is left running.
const GLANCE: Nanos = Nanos::millis(200);
/// How often to look at a guest that has been seen running. If QEMU itself is kept off the CPU, however
/// long, that is one tick: so ticks measure the time that the guest really had.
const TICK: Nanos = Nanos::millis(1);
const MOST_TICKS: u32 = 2000;

/// A CPU, and whether its timer is set.
pub struct Watchdog<'a> {
    cpu: &'a mut Cpu,
    set: bool,
}

impl<'a> Watchdog<'a> {
    pub fn new(cpu: &'a mut Cpu) -> Self {
        Self { cpu, set: false }
    }

    /// Runs `vcpu` until it makes a hypercall or goes wrong.
    pub fn run(&mut self, mut vcpu: Vcpu) -> Exit {
        let mut ticks = 0;
        while ticks < MOST_TICKS {
            if !core::mem::replace(&mut self.set, true) {
                self.cpu.set_timer(if ticks == 0 { GLANCE } else { TICK });
            }
            match vcpu.enter(self.cpu) {
                Trap::Hypercall(registers) => return Exit::Hypercall(registers),
                Trap::Fault(fault) => return Exit::Fault(fault),
                Trap::Interrupt(Interrupt::Ipi) => {}
                Trap::Interrupt(Interrupt::Timer) => {
                    (self.set, ticks) = (false, ticks + 1);
                    lab::pulse();
                }
            }
        }
        Exit::Fault(Fault::Runaway { pc: vcpu.pc() })
    }

    /// Sleeps until an interrupt.
    pub fn wait(&mut self) {
        self.set &= self.cpu.wait() != Interrupt::Timer;
    }
}
