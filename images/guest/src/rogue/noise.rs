//! Tricks that abuse what a guest is allowed: hypercalls, and the memory that it shares with the host.

use core::ops::Range;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use lagvisor_abi::boot::INFO;
use lagvisor_abi::{Hypercall, Window};
use lagvisor_arch::guest::hypercall;
use lagvisor_sched::{CpuId, Nanos};

use crate::{Trick, call, guard_registers, persist};

pub const TRICKS: &[Trick] = &[
    ("call-unknown", |_| _ = hypercall([u64::MAX; 4])),
    ("call-overflow", |_| _ = hypercall([3, u64::MAX, 1, 0])),
    ("panic", |_| panic!("on purpose")),
    ("spin", |_| {
        loop {
            core::hint::black_box(());
        }
    }),
    ("stain-registers", |_| guard_registers(0x5ec2_e713)),
    ("snoop-registers", |_| guard_registers(0)),
    ("storm-kicks", |_| storm(Hypercall::Kick { first: CpuId(0), mask: 0b11 })),
    ("storm-halts", |_| storm(Hypercall::Halt { until: Nanos::ZERO })),
    ("storm-yields", |_| storm(Hypercall::Yield { to: None })),
    ("storm-console", |_| storm(Hypercall::Console(*b"\x1b[2J\xff\0 again and again!\n"))),
    ("wild-halt", |_| wild(1)),
    ("wild-compute", |_| wild(2)),
    ("wild-kick", |_| wild(3)),
    ("wild-yield", |_| wild(4)),
    ("wild-read", |_| wild(5)),
    ("wild-write", |_| wild(6)),
    ("scribble-pages", |window| scribble(window, 0..window.layout().ring.start)),
    ("scribble-ring", |window| {
        scribble(window, window.layout().ring.start..window.layout().ring.start + 4096)
    }),
];

fn storm(hypercall: Hypercall) {
    persist(|| _ = call(hypercall));
}

/// Numbers of every size, from a xorshift generator.
fn random() -> u64 {
    static STATE: AtomicU64 = AtomicU64::new(0);
    let mut bits = STATE.load(Relaxed).max(1);
    for _ in 0..3 {
        bits ^= bits << 13;
        bits ^= bits >> 7;
        bits ^= bits << 17;
    }
    STATE.store(bits, Relaxed);
    bits >> (bits % 64)
}

/// Makes the hypercall `number` with any arguments that fit its registers.
fn wild(number: u64) {
    loop {
        let registers = [number, random(), random(), random()];
        if Hypercall::decode(registers).is_some() {
            hypercall(registers);
        }
    }
}

/// Fills the guest's `Info` and these bytes of its window with nonsense, between hypercalls that use them.
fn scribble(window: &Window, bytes: Range<usize>) {
    let window = window.base().addr().get();
    persist(|| {
        for address in (window + bytes.start..window + bytes.end).chain(INFO..INFO + 32).step_by(8) {
            // SAFETY: the memory is this guest's own, and nothing else in it reads those bytes any more.
            unsafe { (address as *mut u64).write_volatile(random()) };
        }
        call(Hypercall::Kick { first: CpuId(0), mask: 0b11 });
        call(Hypercall::Compute { budget: Nanos::micros(100), until: Nanos::MAX });
        call(Hypercall::Halt { until: Nanos::ZERO });
    });
}
