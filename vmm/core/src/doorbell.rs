//! Kicks, for the platforms whose CPUs run in parallel.

use core::sync::atomic::AtomicU8;
use core::sync::atomic::Ordering::SeqCst;

/// How a kick reaches a CPU. It costs an IPI only if the CPU is asleep or in a guest.
#[derive(Default)]
#[repr(align(128))]
pub struct Doorbell(AtomicU8);

impl Doorbell {
    const QUIET: u8 = 0;
    const LISTENING: u8 = 1;
    const RUNG: u8 = 2;

    /// Rings, and says whether the CPU needs an IPI to notice.
    #[inline]
    pub fn ring(&self) -> bool {
        self.0.swap(Self::RUNG, SeqCst) == Self::LISTENING
    }

    /// Whether a kick has come since the last reset.
    #[inline]
    pub fn has_rung(&self) -> bool {
        self.0.load(SeqCst) == Self::RUNG
    }

    /// Asks for an IPI with the next kick. False if one has come already.
    #[inline]
    pub fn listen(&self) -> bool {
        self.0.compare_exchange(Self::QUIET, Self::LISTENING, SeqCst, SeqCst) != Err(Self::RUNG)
    }

    /// Clears the pending kick. Call it before a step, which sees every change that came before the kick.
    #[inline]
    pub fn reset(&self) {
        self.0.swap(Self::QUIET, SeqCst);
    }
}
