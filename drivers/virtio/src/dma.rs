//! Memory that a driver shares with its device. The words of a ring have their byte order in their type.

use core::marker::PhantomData;
use core::ops::{Deref, Range};
use core::ptr::NonNull;
use core::slice;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicU16, AtomicU32, AtomicU64};

/// A type that a device may overwrite at any time.
///
/// # Safety
///
/// It must consist of atomic integers alone, without padding.
pub(crate) unsafe trait Shareable {}

macro_rules! little_endian {
    ($name:ident, $atomic:ty, $integer:ty) => {
        /// A little-endian word that the device may read or write.
        #[repr(transparent)]
        pub(crate) struct $name($atomic);

        // SAFETY: it is one atomic integer.
        unsafe impl Shareable for $name {}

        impl $name {
            #[inline]
            pub(crate) fn set(&self, value: $integer) {
                self.0.store(value.to_le(), Relaxed);
            }
        }
    };
    ($name:ident, $atomic:ty, $integer:ty, readable) => {
        little_endian!($name, $atomic, $integer);

        impl $name {
            #[inline]
            pub(crate) fn get(&self) -> $integer {
                <$integer>::from_le(self.0.load(Relaxed))
            }
        }
    };
}

little_endian!(Le16, AtomicU16, u16, readable);
little_endian!(Le32, AtomicU32, u32, readable);
little_endian!(Le64, AtomicU64, u64);

/// An entry of a descriptor table.
#[repr(C, align(16))]
pub(crate) struct Descriptor {
    pub address: Le64,
    pub length: Le32,
    pub flags: Le16,
    pub next: Le16,
}

// SAFETY: its fields are atomic integers, and fill its 16 bytes.
unsafe impl Shareable for Descriptor {}

/// A range of memory that a device can reach.
pub struct Dma {
    base: NonNull<u8>,
    length: usize,
    address: u64,
}

// SAFETY: a `Dma` owns its range, as a `Box<[u8]>` does.
unsafe impl Send for Dma {}
// SAFETY: as for `Send`.
unsafe impl Sync for Dma {}

impl Dma {
    /// The `length` bytes at `base`, which the device knows by `address`.
    ///
    /// # Safety
    ///
    /// They must be initialised, and nothing but the device may use them while this value, or anything
    /// made from it, lives. The device must leave alone each buffer that the driver has not lent it.
    pub unsafe fn new(base: NonNull<u8>, length: usize, address: u64) -> Self {
        Self { base, length, address }
    }

    /// Its size in bytes.
    pub(crate) fn length(&self) -> usize {
        self.length
    }

    /// Where the device sees the byte at `offset`.
    pub(crate) fn address(&self, offset: usize) -> u64 {
        self.address + offset as u64
    }

    /// Splits off `length` bytes from the first multiple of `align`, and zeroes nothing.
    pub(crate) fn take(&mut self, length: usize, align: usize) -> Self {
        let start = self.base.align_offset(align);
        let end = start + length;
        assert!(end <= self.length, "the DMA area is too small");
        // SAFETY: both offsets are inside the range, or just past it.
        let (base, rest) = unsafe { (self.base.add(start), self.base.add(end)) };
        let taken = Self { base, length, address: self.address(start) };
        *self = Self { base: rest, length: self.length - end, address: self.address(end) };
        taken
    }

    /// Splits off `count` zeroed values.
    pub(crate) fn take_shared<T: Shareable>(&mut self, count: usize) -> Shared<T> {
        let mut memory = self.take(count * size_of::<T>(), align_of::<T>());
        memory.bytes_mut(0..memory.length).fill(0);
        Shared { memory, of: PhantomData }
    }

    /// Bytes that are not lent to the device.
    #[inline]
    pub(crate) fn bytes(&self, range: Range<usize>) -> &[u8] {
        assert!(range.start <= range.end && range.end <= self.length);
        // SAFETY: the range is inside this value's own, and the device leaves it alone.
        unsafe { slice::from_raw_parts(self.base.add(range.start).as_ptr(), range.len()) }
    }

    /// Bytes that are not lent to the device, to write.
    #[inline]
    pub(crate) fn bytes_mut(&mut self, range: Range<usize>) -> &mut [u8] {
        assert!(range.start <= range.end && range.end <= self.length);
        // SAFETY: as for `bytes`, and `self` is borrowed exclusively.
        unsafe { slice::from_raw_parts_mut(self.base.add(range.start).as_ptr(), range.len()) }
    }
}

/// Values that the driver and the device both use at once.
pub(crate) struct Shared<T> {
    memory: Dma,
    of: PhantomData<T>,
}

impl<T> Shared<T> {
    /// Where the device sees the value at `index`.
    pub(crate) fn address(&self, index: usize) -> u64 {
        self.memory.address(index * size_of::<T>())
    }
}

impl<T: Shareable> Deref for Shared<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        // SAFETY: `take_shared` sized and aligned the memory, and any bits make a `Shareable`.
        unsafe {
            slice::from_raw_parts(self.memory.base.cast().as_ptr(), self.memory.length / size_of::<T>())
        }
    }
}
