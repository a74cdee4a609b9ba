//! Tricks that abuse what a guest is allowed: hypercalls, and the memory that it shares with the host.

use core::ops::Range;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use lagvisor_abi::boot::INFO;
use lagvisor_abi::{Ending, Entry, Fault, Hypercall, Record, VmId, Window};
use lagvisor_arch::guest::hypercall;
use lagvisor_sched::{CpuId, Nanos, TaskId};

use crate::{Rogue, Trick, call, guard_registers, persist};

pub const TRICKS: &[Trick] = &[
    ("call-unknown", |_| _ = hypercall([u64::MAX; 4])),
    ("call-overflow", |_| _ = hypercall([3, u64::MAX, 1, 0])),
    ("claim-deadlock", |_| _ = call(Hypercall::Deadlock)),
    ("panic", |_| panic!("on purpose")),
    ("spin", |_| {
        call(Hypercall::Done);
        loop {
            core::hint::black_box(());
        }
    }),
    ("stain-registers", |_| guard_registers(0x5ec2_e713)),
    ("snoop-registers", |_| guard_registers(0)),
    ("storm-kicks", |_| storm(Hypercall::Kick { first: CpuId(0), mask: 0b11 })),
    ("storm-halts", |_| storm(Hypercall::Halt { until: Nanos::ZERO })),
    ("storm-done", |_| storm(Hypercall::Done)),
    ("storm-yields", |_| storm(Hypercall::Yield { to: None })),
    ("storm-console", |_| storm(Hypercall::Console(*b"\x1b[2J\xff\0 again and again!\n"))),
    ("wild-halt", |rogue| call_with_random_arguments(rogue, 1)),
    ("wild-compute", |rogue| call_with_random_arguments(rogue, 2)),
    ("wild-kick", |rogue| call_with_random_arguments(rogue, 3)),
    ("wild-yield", |rogue| call_with_random_arguments(rogue, 4)),
    ("wild-read", |rogue| call_with_random_arguments(rogue, 5)),
    ("wild-write", |rogue| call_with_random_arguments(rogue, 6)),
    ("wild-console", |rogue| call_with_random_arguments(rogue, 7)),
    ("forge-records", |Rogue { window, .. }| forge_records(window)),
    ("scribble-pages", |Rogue { window, .. }| scribble(window, 0..window.layout().ring.start)),
    ("scribble-ring", |Rogue { window, .. }| {
        scribble(window, window.layout().ring.start..window.layout().ring.start + 4096)
    }),
];

fn storm(hypercall: Hypercall) {
    persist(|| _ = call(hypercall));
}

/// Numbers of every size, from a xorshift generator.
pub fn random() -> u64 {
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
fn call_with_random_arguments(rogue: &Rogue, number: u64) {
    persist(|| {
        let calls = core::iter::repeat_with(|| [number, random(), random(), random()]);
        for registers in calls.filter(|&registers| Hypercall::decode(registers).is_some()).take(8) {
            rogue.window.pages()[0].acknowledge();
            hypercall(registers);
        }
    });
}

/// Writes records that only the host may, or that name what does not exist.
fn forge_records(window: &Window) {
    persist(|| {
        let (vm, task) = (VmId::from_index(0), TaskId(random() as u32));
        for entry in [
            Entry::End(Ending::Deadlock),
            Entry::Fault { vm, vcpu: CpuId(0), fault: Fault::Panic },
            Entry::Console { vm, text: [b'!'; 24] },
            Entry::Loop { task, took: Nanos(random()) },
            Entry::Step { task, index: random() as u32 },
        ] {
            window.ring().push(&Record { at: Nanos(random()), cpu: CpuId(random() as u16 % 3), entry });
        }
        call(Hypercall::Compute { budget: Nanos::micros(100), until: Nanos::MAX });
    });
}

/// Fills the guest's `Info` and these bytes of its window with random data, between hypercalls that use them.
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
