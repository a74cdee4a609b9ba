//! How much work each CPU does in a given time, where a modelled clock has CPUs of unequal speed.
//!
//! A CPU's speed changes whenever the rest of its core starts or stops being busy, which may be in the middle of a
//! computation. So each CPU has a running total of the work that it could have done, and a computation is credited
//! with the difference.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;

use lagvisor_sched::{CpuId, Nanos, Speed, Topology};

use crate::Mutex;

const ONE: u128 = Speed::ONE.0 as u128;

struct Meter {
    is_busy: bool,
    speed: Speed,
    /// The work since the computation began, up to `as_of`, in millionths of a nanosecond at speed 1.
    work: u128,
    as_of: Nanos,
}

impl Meter {
    fn advance(&mut self, now: Nanos) {
        self.work += u128::from((now - self.as_of).0) * u128::from(self.speed.0);
        self.as_of = now;
    }
}

pub(crate) struct Speeds {
    meters: Vec<Mutex<Meter>>,
    /// The threads of each core.
    cores: BTreeMap<u16, Vec<CpuId>>,
}

impl Speeds {
    /// `None` if work and time are always the same.
    pub fn new(topology: &Topology) -> Option<Self> {
        if topology.has_usual_speeds() {
            return None;
        }
        let mut cores = BTreeMap::<_, Vec<_>>::new();
        topology.cpus().for_each(|cpu| cores.entry(topology.position(cpu).core).or_default().push(cpu));
        let meter =
            |cpu| Meter { is_busy: false, speed: topology.speed(cpu, false), work: 0, as_of: Nanos::ZERO };
        Some(Self { meters: topology.cpus().map(|cpu| Mutex::new(meter(cpu))).collect(), cores })
    }

    /// Begins a computation on `cpu`, and returns how long `work` takes at its present speed.
    #[cold]
    pub fn begin(&self, cpu: CpuId, now: Nanos, work: Nanos) -> Nanos {
        let meter = &mut *self.meters[cpu.index()].lock();
        (meter.work, meter.as_of) = (0, now);
        let time = (u128::from(work.0) * ONE).div_ceil(meter.speed.0.into());
        if work == Nanos::MAX { work } else { Nanos(time.try_into().unwrap_or(u64::MAX)) }
    }

    /// The work that the computation on `cpu` has done.
    #[cold]
    pub fn end(&self, cpu: CpuId, now: Nanos) -> Nanos {
        let meter = &mut *self.meters[cpu.index()].lock();
        meter.advance(now);
        Nanos((meter.work / ONE) as u64)
    }

    /// Notes whether `cpu` has a task. A busy sibling that this makes faster is given to `retime`, because its
    /// computation now ends sooner than it was told.
    #[cold]
    pub fn set_busy(
        &self,
        topology: &Topology,
        cpu: CpuId,
        now: Nanos,
        is_busy: bool,
        retime: impl Fn(CpuId),
    ) {
        if core::mem::replace(&mut self.meters[cpu.index()].lock().is_busy, is_busy) == is_busy {
            return;
        }
        let core = &self.cores[&topology.position(cpu).core];
        let busy = core.iter().filter(|thread| self.meters[thread.index()].lock().is_busy).count();
        for &sibling in core.iter().filter(|&&thread| thread != cpu) {
            let meter = &mut *self.meters[sibling.index()].lock();
            meter.advance(now);
            let speed = topology.speed(sibling, busy > usize::from(meter.is_busy));
            if speed > core::mem::replace(&mut meter.speed, speed) && meter.is_busy {
                retime(sibling);
            }
        }
    }
}
