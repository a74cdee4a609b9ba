//! The hypervisor as a bare-metal image: [`lagvisor_vmm::Vmm`] on every CPU of an emulated machine.
//!
//! CPU 0 reads the manifest, boots each guest, starts the other CPUs, and only then starts the clock.

#![no_std]
#![no_main]

extern crate alloc;

#[allow(unsafe_code)]
mod lab;
mod real_clock;
#[allow(unsafe_code)]
mod uplink;
mod virtual_clock;
#[allow(unsafe_code)]
mod vm;
mod watchdog;

use alloc::vec::Vec;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::SeqCst;

use lagvisor_abi::Clock;
use lagvisor_abi::machine::Manifest;
use lagvisor_arch::{Cpu, counter_scale, send_ipi, start_cpus};
use lagvisor_sched::CpuId;
use spin::Once;

use crate::real_clock::RealRun;
use crate::virtual_clock::VirtualRun;
use crate::vm::Vm;

const FIRST: CpuId = CpuId(0);

enum Run {
    Real(RealRun),
    Virtual(VirtualRun),
}

static RUN: Once<Run> = Once::new();
/// How many CPUs have come up, besides the first.
static ARRIVED: AtomicUsize = AtomicUsize::new(0);

#[allow(unsafe_code)]
#[unsafe(no_mangle)]
fn lagvisor_main(mut cpu: Cpu) -> ! {
    if cpu.id() == FIRST {
        boot(&mut cpu);
    } else {
        lab::heartbeat();
        ARRIVED.fetch_add(1, SeqCst);
        send_ipi(FIRST);
    }
    match RUN.wait() {
        Run::Real(run) => run.serve(cpu),
        Run::Virtual(run) => run.serve(cpu),
    }
}

fn boot(cpu: &mut Cpu) {
    let Manifest { plan, guests } = lab::manifest();
    let vms = plan.vms.iter().zip(guests).map(|(vm, placement)| Vm::load(&vm.guest, placement));
    let vms: &[Vm] = vms.collect::<Vec<_>>().leak();
    for vm in vms {
        vm.boot(cpu);
        lab::heartbeat();
    }
    RUN.call_once(|| match plan.host.clock {
        Clock::Real => Run::Real(RealRun::new(&plan, vms, counter_scale())),
        Clock::Modelled => Run::Virtual(VirtualRun::new(&plan, vms)),
    });

    let cpus = plan.host.topology.cpu_count();
    start_cpus(cpus);
    while ARRIVED.load(SeqCst) < cpus - 1 {
        cpu.wait();
    }
}

/// Waits a moment for a lock. The host is never preempted, so its holder is running.
#[allow(unsafe_code)]
#[unsafe(no_mangle)]
fn lagvisor_relax() {
    core::hint::spin_loop();
}
