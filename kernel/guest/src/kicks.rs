//! Batching kicks: how a busy vCPU tells its device of new frames without an exit each time.
//!
//! A kick that follows another within the gap is delayed: it only sets a bit in the vCPU's page. The host looks there
//! at every exit, so the next halt or preemption delivers it. If none has come by the end of the gap, the vCPU exits
//! for it. So a kick after a quiet spell is never late, and no other is later than the gap.

use lagvisor_abi::{Hypercall, VcpuPage};
use lagvisor_sched::Nanos;
use lagvisor_virtio_wire::mmio::register::QUEUE_NOTIFY;
use lagvisor_virtio_wire::net::transmit_queue;

/// Unless the plan sets the gap, it is this many exits long, so that kicks take a small part of the time.
const EXITS: u64 = 20;
const LONGEST_GAP: Nanos = Nanos::millis(1);

/// The gap on a host whose exits take `exit`.
pub(crate) fn default_gap(exit: Nanos) -> Nanos {
    (exit * EXITS).min(LONGEST_GAP)
}

/// One vCPU's kicks.
#[derive(Default)]
pub(crate) struct KickBatcher {
    /// The end of the gap that began when the host last heard of one.
    gap_end: Nanos,
}

impl KickBatcher {
    /// Delays `call` if it is a kick that can wait, and says whether it did.
    pub fn try_delay(&self, page: &VcpuPage, call: Hypercall, now: impl Fn() -> Nanos) -> bool {
        match kicked_pair(call) {
            Some(pair) if now() < self.gap_end => {
                page.delay_kick(pair);
                true
            }
            _ => false,
        }
    }

    /// When the vCPU must exit at the latest.
    #[inline]
    pub fn deadline(&self, page: &VcpuPage) -> Nanos {
        if page.has_delayed_kicks() { self.gap_end } else { Nanos::MAX }
    }

    /// An exit that delivers the delayed kicks, if there are any.
    pub fn flush(page: &VcpuPage) -> Option<Hypercall> {
        let delayed = page.take_delayed_kicks();
        let mut pairs = (0..64).filter(|pair| delayed & 1 << pair != 0);
        let first = pairs.next()?;
        pairs.for_each(|pair| page.delay_kick(pair));
        Some(Hypercall::WriteDevice { offset: QUEUE_NOTIFY, value: transmit_queue(first).into() })
    }

    /// Notes that the vCPU exits with `call`. If the host will hear of a kick, a gap begins, and lasts until `end`.
    pub fn on_exit(&mut self, page: &VcpuPage, call: Hypercall, end: impl Fn() -> Nanos) {
        if page.has_delayed_kicks() || kicked_pair(call).is_some() {
            self.gap_end = end();
        }
    }
}

/// The queue pair that `call` says has frames to send.
fn kicked_pair(call: Hypercall) -> Option<u16> {
    let Hypercall::WriteDevice { offset: QUEUE_NOTIFY, value } = call else { return None };
    Some((value / 2) as u16).filter(|&pair| pair < 64 && value == transmit_queue(pair).into())
}
