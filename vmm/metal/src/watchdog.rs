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

/// The timer's period while guests make hypercalls. Setting the timer wakes a thread of QEMU's, so it is left running.
const IDLE_TICK: Nanos = Nanos::millis(200);
/// Its period once it has interrupted a guest. A pause of QEMU, however long, is one tick, so the ticks
/// measure the time that the guest really had.
const TICK: Nanos = Nanos::millis(1);
const TICK_LIMIT: u32 = 2000;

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
        while ticks < TICK_LIMIT {
            if !core::mem::replace(&mut self.set, true) {
                self.cpu.set_timer(if ticks == 0 { IDLE_TICK } else { TICK });
            }
            match vcpu.enter(self.cpu) {
                Trap::Hypercall(registers) => return Exit::Hypercall(registers),
                Trap::Fault(fault) => return Exit::Fault(fault),
                Trap::Interrupt(Interrupt::Ipi) => {}
                Trap::Interrupt(Interrupt::Timer) => {
                    (self.set, ticks) = (false, ticks + 1);
                    lab::heartbeat();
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
