//! Memory that a driver shares with its device.

use core::ops::Range;
use core::ptr::NonNull;
use core::slice;

use lagvisor_virtio_wire::{Memory, Shareable, Shared};

/// The size of a cache line.
pub(crate) const LINE: usize = 64;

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

    /// Splits off `length` zeroed bytes from the start of a cache line, for descriptors and rings.
    pub(crate) fn take_for_rings(&mut self, length: usize) -> RingMemory {
        let mut memory = self.take(length, LINE);
        memory.bytes_mut(0..length).fill(0);
        RingMemory(memory)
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

/// Memory that the driver and the device both use at once, and so only through atomics.
pub(crate) struct RingMemory(Dma);

impl RingMemory {
    /// Where the device sees the byte at `offset`.
    pub(crate) fn address(&self, offset: usize) -> u64 {
        self.0.address(offset)
    }
}

impl Memory for RingMemory {
    fn map<T: Shareable>(&self, address: u64, count: usize) -> Option<Shared<T>> {
        let offset = (address - self.0.address) as usize;
        assert!(offset + count * size_of::<T>() <= self.0.length);
        // SAFETY: the values are inside the range, which this type never hands out as bytes. Whoever made the
        // `Dma` keeps it valid for all that is made from it.
        unsafe { Shared::new(self.0.base.add(offset), count, None) }
    }
}
