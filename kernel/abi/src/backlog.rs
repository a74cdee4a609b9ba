//! Flow control between a guest and the switch, by which a guest loses no frame and waits for no stalled receiver.
//!
//! The device completes a transmit queue in order. A frame whose receiver is full is copied to the queue's backlog,
//! and if that fills up the whole queue stops. So the host publishes what each backlog holds, before it completes the
//! frames concerned, and a guest follows two rules:
//!
//! 1. It sends nothing to a receiver that has frames in the backlog.
//! 2. The frames in its ring would take at most half of the backlog's free room.
//!
//! So each receiver that stalls leaves half of the room to the others. The guest can write these counters too, but
//! the host keeps its own account, and reads only the guest's request for an interrupt.

use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicU64, fence};

use crate::VmId;

/// VMs with higher numbers share the counter of the outside.
const VMS: usize = 256;
const OUTSIDE: usize = VMS;
const TOTAL: usize = VMS + 1;
/// Not 0 if the guest waits for a pause to end.
const WANTS_INTERRUPT: usize = VMS + 2;

/// What the backlog of one transmit queue holds, in the units of [`Self::cost`].
#[derive(Clone, Copy)]
pub struct BacklogCounters<'a>(pub(crate) &'a [AtomicU64]);

impl BacklogCounters<'_> {
    /// The most that a backlog holds.
    pub const CAPACITY: usize = 4 << 20;
    /// The size of the counters in a window.
    pub(crate) const BYTES: usize = 8 * (WANTS_INTERRUPT + 1);

    /// The room that `frames` frames of `bytes` in all take in a backlog.
    #[inline]
    pub const fn cost(frames: usize, bytes: usize) -> usize {
        128 * frames + bytes
    }

    /// For the host: counts a frame for `receiver`, which is a VM or else the outside.
    pub fn add(self, receiver: Option<VmId>, cost: usize) {
        self.counter(receiver).fetch_add(cost as u64, Relaxed);
        self.0[TOTAL].fetch_add(cost as u64, Relaxed);
    }

    /// For the host: that frame has left.
    pub fn remove(self, receiver: Option<VmId>, cost: usize) {
        self.counter(receiver).fetch_sub(cost as u64, Relaxed);
        self.0[TOTAL].fetch_sub(cost as u64, Relaxed);
    }

    /// For the host, when the last frame for some receiver has left: whether the guest has asked for an interrupt.
    pub fn needs_interrupt(self) -> bool {
        fence(SeqCst);
        self.0[WANTS_INTERRUPT].swap(0, Relaxed) != 0
    }

    /// For the guest: asks for an interrupt when a pause next ends. It must then look again, as one may just have.
    pub fn enable_interrupt(self) {
        self.0[WANTS_INTERRUPT].store(1, Relaxed);
        fence(SeqCst);
    }

    /// For the guest: whether it must send nothing to `receiver`.
    #[inline]
    pub fn is_paused(self, receiver: Option<VmId>) -> bool {
        self.counter(receiver).load(Relaxed) != 0
    }

    /// For the guest: the most that the frames in its ring may cost. It may always have one there.
    #[inline]
    pub fn ring_limit(self) -> usize {
        Self::CAPACITY.saturating_sub(self.0[TOTAL].load(Relaxed) as usize) / 2
    }

    #[inline]
    fn counter(&self, receiver: Option<VmId>) -> &AtomicU64 {
        &self.0[receiver.map_or(OUTSIDE, |vm| vm.index().min(OUTSIDE))]
    }
}
