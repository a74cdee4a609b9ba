//! Posted kicks: how a busy vCPU tells its device of new frames without an exit for each batch.
//!
//! A kick that follows another within the gap only sets a bit in the vCPU's page. The host looks there at every
//! exit, so the kick rides on the next halt or preemption. If none has come by the end of the gap, it makes its
//! own. So a kick after a quiet spell is never late, and no other is later than the gap.

use lagvisor_abi::{Hypercall, VcpuPage};
use lagvisor_sched::Nanos;
use lagvisor_virtio::mmio::register::QUEUE_NOTIFY;
use lagvisor_virtio::net::transmit_queue;

/// Unless the plan sets the gap, it is this many exits long, so that kicks take a small part of the time.
const EXITS: u64 = 20;
const LONGEST_GAP: Nanos = Nanos::millis(1);

/// The gap on a host whose exits take `exit`.
pub(crate) fn usual_gap(exit: Nanos) -> Nanos {
    (exit * EXITS).min(LONGEST_GAP)
}

/// One vCPU's kicks.
#[derive(Default)]
pub(crate) struct Posting {
    /// The end of the gap that began when the host last heard of one.
    until: Nanos,
}

impl Posting {
    /// Posts `call` if it is a kick that can wait, and says whether it did.
    pub fn post(&self, page: &VcpuPage, call: Hypercall, now: impl Fn() -> Nanos) -> bool {
        kicked_pair(call).filter(|_| now() < self.until).inspect(|&pair| page.post(pair)).is_some()
    }

    /// When the vCPU must exit at the latest.
    #[inline]
    pub fn due(&self, page: &VcpuPage) -> Nanos {
        if page.has_posted() { self.until } else { Nanos::MAX }
    }

    /// An exit that delivers what is posted.
    pub fn flush(page: &VcpuPage) -> Option<Hypercall> {
        let posted = page.take_posted();
        let mut pairs = (0..64).filter(|pair| posted & 1 << pair != 0);
        let first = pairs.next()?;
        pairs.for_each(|pair| page.post(pair));
        Some(Hypercall::WriteDevice { offset: QUEUE_NOTIFY, value: transmit_queue(first).into() })
    }

    /// Notes that the vCPU exits with `call`. If the host will hear of a kick, a gap begins, and lasts until `end`.
    pub fn exit(&mut self, page: &VcpuPage, call: Hypercall, end: impl Fn() -> Nanos) {
        if page.has_posted() || kicked_pair(call).is_some() {
            self.until = end();
        }
    }
}

/// The queue pair that `call` says has frames to send.
fn kicked_pair(call: Hypercall) -> Option<u16> {
    let Hypercall::WriteDevice { offset: QUEUE_NOTIFY, value } = call else { return None };
    Some((value / 2) as u16).filter(|&pair| pair < 64 && value == transmit_queue(pair).into())
}
