//! The one kind of lock in a kernel. None is held across an `await` or an exit.

use core::ops::{Deref, DerefMut};

use spin::mutex::{SpinMutex, SpinMutexGuard};

/// A spin lock whose waiting goes through the platform.
#[derive(Debug, Default)]
pub struct Mutex<T>(SpinMutex<T, Relax>);

/// Access to what a [`Mutex`] guards.
pub struct MutexGuard<'a, T>(SpinMutexGuard<'a, T, Relax>);

impl<T> Mutex<T> {
    /// A lock around `value`.
    pub const fn new(value: T) -> Self {
        Self(SpinMutex::new(value))
    }

    /// Waits for the lock.
    #[inline]
    pub fn lock(&self) -> MutexGuard<'_, T> {
        self.try_lock().unwrap_or_else(|| self.wait())
    }

    #[cold]
    fn wait(&self) -> MutexGuard<'_, T> {
        MutexGuard(self.0.lock())
    }

    /// Takes the lock if it is free.
    #[inline]
    pub fn try_lock(&self) -> Option<MutexGuard<'_, T>> {
        self.0.try_lock().map(MutexGuard)
    }
}

impl<T> Deref for MutexGuard<'_, T> {
    type Target = T;
    #[inline]
    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T> DerefMut for MutexGuard<'_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        &mut self.0
    }
}

impl<T> lagvisor_sched::Lock<T> for Mutex<T> {
    fn new(value: T) -> Self {
        Self::new(value)
    }

    #[inline]
    fn with<R>(&self, f: impl FnOnce(&mut T) -> R) -> R {
        f(&mut self.lock())
    }
}

#[derive(Debug)]
struct Relax;

impl spin::RelaxStrategy for Relax {
    fn relax() {
        relax();
    }
}

/// Waits a moment for another CPU. That may be a vCPU that is preempted, which only the image knows what to do about.
#[cfg(target_os = "none")]
pub fn relax() {
    // SAFETY: every bare-metal image defines this function, with this signature.
    unsafe extern "Rust" {
        safe fn lagvisor_relax();
    }
    lagvisor_relax();
}

/// Waits a moment for another CPU.
#[cfg(not(target_os = "none"))]
pub fn relax() {
    core::hint::spin_loop();
}
