//! The host, as a guest's kernel sees it: a window of shared memory, and kicks that wait for a hypercall.

use alloc::vec::Vec;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicU64};

use lagvisor_abi::{Hypercall, Record, VcpuPage, Window};
use lagvisor_runtime::Platform;
use lagvisor_sched::{CpuId, Nanos, Presence};

use crate::Counter;

pub(crate) struct Host {
    pub window: Window,
    counter: Option<Counter>,
    /// For each vCPU, whether it is inside a hypercall that waits, and so cannot see its page.
    in_hypercall: Vec<AtomicBool>,
    /// The vCPUs that the host must kick, one bit each.
    unsent_kicks: Vec<AtomicU64>,
}

impl Host {
    pub fn new(window: Window, counter: Option<Counter>) -> Self {
        let vcpus = window.pages().len();
        let in_hypercall = (0..vcpus).map(|_| AtomicBool::new(true)).collect();
        Self {
            window,
            counter,
            in_hypercall,
            unsent_kicks: (0..vcpus.div_ceil(64)).map(|_| AtomicU64::new(0)).collect(),
        }
    }

    pub fn is_modelled(&self) -> bool {
        self.counter.is_none()
    }

    #[inline]
    pub fn page(&self, vcpu: CpuId) -> &VcpuPage {
        &self.window.pages()[vcpu.index()]
    }

    /// A kicker marks the page and then reads this; the host reads the page before it lets a vCPU wait.
    #[inline]
    pub fn set_in_hypercall(&self, vcpu: CpuId, in_hypercall: bool) {
        if self.in_hypercall[vcpu.index()].load(Relaxed) != in_hypercall {
            self.in_hypercall[vcpu.index()].store(in_hypercall, SeqCst);
        }
    }

    #[inline]
    pub fn has_kicks(&self) -> bool {
        self.unsent_kicks.iter().any(|word| word.load(Relaxed) != 0)
    }

    /// The hypercall for some of the unsent kicks.
    pub fn take_kicks(&self) -> Option<Hypercall> {
        self.unsent_kicks.iter().enumerate().filter(|(_, word)| word.load(Relaxed) != 0).find_map(
            |(index, word)| {
                let mask = word.swap(0, SeqCst);
                (mask != 0).then_some(Hypercall::Kick { first: CpuId::from_index(index * 64), mask })
            },
        )
    }
}

impl Platform for Host {
    fn now(&self) -> Nanos {
        self.counter.as_ref().map_or_else(|| Nanos(self.window.clock().load(Relaxed)), |counter| counter())
    }

    fn kick(&self, vcpu: CpuId) {
        self.page(vcpu).kick();
        if self.in_hypercall[vcpu.index()].load(SeqCst) {
            self.unsent_kicks[vcpu.index() / 64].fetch_or(1 << (vcpu.index() % 64), SeqCst);
        }
    }

    fn record(&self, record: Record) {
        let ring = self.window.ring();
        if self.is_modelled() {
            // The vCPU leaves before its ring is full. In the simulator, nobody could read it meanwhile.
            return ring.push(&record);
        }
        while !ring.try_push(&record) {
            // This yields to the host, which waits for the reader before it enters the guest again.
            lagvisor_runtime::relax();
        }
    }

    fn stolen(&self, vcpu: CpuId, now: Nanos) -> Nanos {
        self.page(vcpu).stolen(now)
    }

    fn is_guest(&self) -> bool {
        true
    }

    fn presence(&self, vcpu: CpuId) -> Presence {
        self.page(vcpu).state()
    }
}
