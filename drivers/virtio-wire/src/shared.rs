//! Memory that a driver and a device both use at once. Its words are atomic, and little-endian by type.

use alloc::sync::Arc;
use core::any::Any;
use core::ops::Deref;
use core::ptr::NonNull;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicU16, AtomicU32, AtomicU64};

use crate::{packed, split};

/// A type that the other side may overwrite at any time.
///
/// # Safety
///
/// It must consist of atomic integers alone, without padding.
pub unsafe trait Shareable: Sync {}

macro_rules! little_endian {
    ($name:ident, $atomic:ty, $integer:ty) => {
        /// A little-endian word that the other side may read or write.
        #[repr(transparent)]
        pub struct $name($atomic);

        // SAFETY: it is one atomic integer.
        unsafe impl Shareable for $name {}

        impl $name {
            /// Reads it, with no ordering.
            #[inline]
            pub fn get(&self) -> $integer {
                <$integer>::from_le(self.0.load(Relaxed))
            }

            /// Writes it, with no ordering.
            #[inline]
            pub fn set(&self, value: $integer) {
                self.0.store(value.to_le(), Relaxed);
            }
        }
    };
}

little_endian!(Le16, AtomicU16, u16);
little_endian!(Le32, AtomicU32, u32);
little_endian!(Le64, AtomicU64, u64);

// SAFETY: its fields are the words above, and fill its 16 bytes.
unsafe impl Shareable for split::Descriptor {}
// SAFETY: likewise.
unsafe impl Shareable for packed::Descriptor {}

/// An array in shared memory.
pub struct Shared<T> {
    values: NonNull<[T]>,
    _owner: Option<Arc<dyn Any + Send + Sync>>,
}

// SAFETY: it hands out only shared references to atomics.
unsafe impl<T: Shareable> Send for Shared<T> {}
// SAFETY: as for `Send`.
unsafe impl<T: Shareable> Sync for Shared<T> {}

impl<T: Shareable> Shared<T> {
    /// The `count` values at `start`. `None` if that is misaligned.
    ///
    /// # Safety
    ///
    /// The memory must be initialised, and valid for as long as `owner` lives, or without one as long as the
    /// result does. No Rust reference may cover it, except to atomics.
    pub unsafe fn new(
        start: NonNull<u8>,
        count: usize,
        owner: Option<Arc<dyn Any + Send + Sync>>,
    ) -> Option<Self> {
        let values = NonNull::slice_from_raw_parts(start.cast::<T>(), count);
        start.cast::<T>().is_aligned().then_some(Self { values, _owner: owner })
    }
}

impl<T: Shareable> Deref for Shared<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        // SAFETY: the caller of `new` has vouched for the memory, and any bits make a `Shareable`.
        unsafe { self.values.as_ref() }
    }
}

/// Memory that rings can be found in, by the addresses that the device is given.
pub trait Memory {
    /// The `count` values at `address`. `None` if they are misaligned, or not all there.
    fn map<T: Shareable>(&self, address: u64, count: usize) -> Option<Shared<T>>;
}
