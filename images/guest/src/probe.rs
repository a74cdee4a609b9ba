//! A guest that runs one job on the bare machine, for tests and benchmarks. Its first thread names the job.

#![no_std]
#![no_main]
#![allow(unsafe_code)]

extern crate alloc;

use core::fmt::Write;
use core::hint::black_box;

use lagvisor_abi::Hypercall;
use lagvisor_abi::boot::PAGE;
use lagvisor_arch::guest::{self, Console, hypercall};
use lagvisor_sched::Nanos;

#[unsafe(no_mangle)]
#[unsafe(link_section = ".text.start")]
extern "C" fn _start(vcpu: u64) -> ! {
    if vcpu == 0 {
        // SAFETY: the platform starts vCPU 0 once.
        let (plan, _) = unsafe { guest::boot() };
        hypercall(Hypercall::Yield { to: None }.encode());
        match plan.kernel.tasks[0].name.split('/').nth(1) {
            Some("copy") => copy(),
            Some("field-cases") => field_cases(),
            _ => panic!("there is no such job"),
        }
        hypercall(Hypercall::Done.encode());
    }
    loop {
        hypercall(Hypercall::Halt { until: Nanos::MAX }.encode());
    }
}

/// Prints the rate at which this CPU copies the same 30 KiB, in Mb/s: the best of ten tries.
fn copy() {
    const BYTES: usize = 30 << 10;
    const AT_ONCE: u64 = 16;
    let mut memory = alloc::vec![1u8; 17 * PAGE];
    let from = memory.as_ptr().align_offset(PAGE);
    let mut measure = |_| {
        let (start, mut copies) = (guest::now(), 0);
        while guest::now() - start < Nanos::millis(100) {
            // This is `memmove`, the fastest that each architecture has.
            (0..AT_ONCE).for_each(|_| memory.copy_within(from..from + BYTES, black_box(from + 8 * PAGE)));
            copies += AT_ONCE;
        }
        black_box(&memory);
        copies * BYTES as u64 * 8000 / (guest::now() - start).0
    };
    let _ = writeln!(Console, "{}", (0..10).map(&mut measure).max().unwrap_or(0));
}

/// Runs the network device's field cases in this machine's byte order, and names each that passes.
fn field_cases() {
    for (name, case) in lagvisor_vmm::checks::FIELD_CASES {
        case();
        let _ = writeln!(Console, "passed: {name}");
    }
}

#[unsafe(no_mangle)]
fn lagvisor_relax() {}

#[panic_handler]
fn panic(info: &core::panic::PanicInfo<'_>) -> ! {
    guest::panic(info)
}
