//! What a kernel stands on, and how its CPUs get each other's attention.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicIsize, AtomicU8, AtomicU64};

use lagvisor_abi::{Clock, Entry, KernelPlan, Record};
use lagvisor_sched::{CpuId, Event, Machine, Nanos, Presence};

use crate::Mutex;

/// The machine under a kernel, real or not. Its methods may be called with locks held.
pub trait Platform: Send + Sync {
    /// The time since the run began.
    fn now(&self) -> Nanos;

    /// Ends whatever another CPU was last told to do, or is about to be told.
    fn kick(&self, cpu: CpuId);

    /// Takes a trace record.
    fn record(&self, record: Record);

    /// Under a guest, or on KVM: how long `cpu` has waited for a CPU of the machine below, all told.
    fn stolen(&self, _cpu: CpuId, _now: Nanos) -> Nanos {
        Nanos::ZERO
    }

    /// Whether its steal time is the doing of lagvisor's own host, and so part of the run and no disturbance.
    fn is_guest(&self) -> bool {
        false
    }

    /// Under a guest: what the host says of `cpu`.
    fn presence(&self, _cpu: CpuId) -> Presence {
        Presence::Running
    }
}

const ACTIVE: u8 = 0;
/// It must ask the scheduler again.
const KICKED: u8 = 1;
/// Idle, with no timer.
const RESTING: u8 = 2;

#[derive(Default)]
#[repr(align(64))]
struct KickState {
    state: AtomicU8,
    /// On the real clock, when it was last kicked.
    kicked_at: AtomicU64,
    /// When it must ask the scheduler again, even with no kick. Only this CPU changes that.
    due: AtomicU64,
}

/// The platform, as the scheduler sees it.
pub(crate) struct SchedMachine {
    pub platform: Arc<dyn Platform>,
    explain: bool,
    real: bool,
    pub is_guest: bool,
    /// A modelled clock as it was last read. It stands still while the kernel runs.
    modelled_now: AtomicU64,
    kicks: Vec<KickState>,
    /// Never more than the number of CPUs that rest.
    resting: AtomicIsize,
}

impl SchedMachine {
    pub fn new(platform: Arc<dyn Platform>, plan: &KernelPlan) -> Self {
        let kicks = plan.topology.cpus().map(|_| KickState::default()).collect();
        let (real, is_guest, modelled_now) =
            (plan.clock == Clock::Real, platform.is_guest(), platform.now().0.into());
        Self { platform, explain: plan.explain, real, is_guest, modelled_now, kicks, resting: 0.into() }
    }

    /// Reads the platform's clock. Every call from outside the kernel begins with this.
    #[inline]
    pub fn enter(&self) -> Nanos {
        let now = self.platform.now();
        if !self.real {
            self.modelled_now.store(now.0, Relaxed);
        }
        now
    }

    /// Marks `cpu` as active, and returns whether it was kicked.
    #[inline]
    pub fn take_kick(&self, cpu: CpuId) -> bool {
        self.kicks[cpu.index()].state.load(SeqCst) != ACTIVE && self.swap_state(cpu, ACTIVE) == KICKED
    }

    #[inline]
    pub fn due(&self, cpu: CpuId) -> &AtomicU64 {
        &self.kicks[cpu.index()].due
    }

    /// On the real clock: since when a kick has been waiting for `cpu`.
    pub fn kicked_since(&self, cpu: CpuId) -> Option<Nanos> {
        let kick = &self.kicks[cpu.index()];
        (kick.state.load(SeqCst) == KICKED).then(|| Nanos(kick.kicked_at.load(Relaxed)))
    }

    /// Notes that only a kick can give `cpu` anything to do.
    pub fn mark_resting(&self, cpu: CpuId) {
        if self.kicks[cpu.index()].state.compare_exchange(ACTIVE, RESTING, SeqCst, Relaxed).is_ok() {
            self.resting.fetch_add(1, SeqCst);
        }
    }

    pub fn all_resting(&self) -> bool {
        self.resting.load(SeqCst) == self.kicks.len() as isize
    }

    /// Returns the state that it replaced. A CPU leaves the count before it stops resting.
    #[inline]
    fn swap_state(&self, cpu: CpuId, state: u8) -> u8 {
        let kick = &self.kicks[cpu.index()].state;
        loop {
            let old = kick.load(SeqCst);
            let count = |change| (old == RESTING).then(|| self.resting.fetch_add(change, SeqCst));
            count(-1);
            if kick.compare_exchange(old, state, SeqCst, Relaxed).is_ok() {
                return old;
            }
            count(1);
        }
    }
}

impl Machine for SchedMachine {
    type Lock<T> = Mutex<T>;

    #[inline]
    fn now(&self) -> Nanos {
        if unlikely(self.real) { self.platform.now() } else { Nanos(self.modelled_now.load(Relaxed)) }
    }

    #[inline]
    fn kick(&self, from: CpuId, cpu: CpuId) {
        if unlikely(self.real) && self.kicked_since(cpu).is_none() {
            self.kicks[cpu.index()].kicked_at.store(self.now().0, Relaxed);
        }
        if self.swap_state(cpu, KICKED) != KICKED && from != cpu {
            self.platform.kick(cpu);
        }
    }

    #[inline]
    fn decide_within(&self, cpu: CpuId, time: Nanos) {
        let due = self.due(cpu);
        due.store(due.load(Relaxed).min((self.now() + time).0), Relaxed);
    }

    #[inline]
    fn record(&self, at: Nanos, cpu: CpuId, event: Event) {
        self.platform.record(Record { at, cpu, entry: Entry::Sched(event) });
    }

    #[inline]
    fn explains(&self) -> bool {
        unlikely(self.explain)
    }

    #[inline]
    fn stolen(&self, cpu: CpuId, now: Nanos) -> Nanos {
        if unlikely(self.real | self.is_guest) { self.platform.stolen(cpu, now) } else { Nanos::ZERO }
    }

    #[inline]
    fn presence(&self, cpu: CpuId) -> Presence {
        if unlikely(self.is_guest) { self.platform.presence(cpu) } else { Presence::Running }
    }
}

/// Tells the compiler which way to favour. The simulator's way gains from that, and an emulated CPU's loses nothing.
#[inline(always)]
fn unlikely(condition: bool) -> bool {
    if condition {
        core::hint::cold_path();
    }
    condition
}
