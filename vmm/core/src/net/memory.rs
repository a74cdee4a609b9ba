//! The memory that a device may touch: the DMA area of its guest's window, as `vm-memory` sees it.

use lagvisor_abi::{DeviceFault, Window};
use vm_memory::{
    GuestAddress, GuestMemoryBackend, GuestMemoryError, GuestMemoryRegion, GuestMemoryRegionBytes,
    MemoryRegionAddress, VolatileSlice,
};

/// One region, whose guest addresses are offsets in the window.
pub struct Memory {
    window: Window,
    start: u64,
    length: u64,
}

/// Bytes of a guest's memory that a descriptor named.
#[derive(Clone, Copy)]
pub struct Segment {
    pub address: u64,
    pub length: usize,
}

impl Segment {
    /// Splits off at most `length` bytes from its front.
    pub fn take(&mut self, length: usize) -> Self {
        let front = Self { address: self.address, length: length.min(self.length) };
        *self = Self { address: self.address + front.length as u64, length: self.length - front.length };
        front
    }
}

impl Memory {
    pub fn new(window: Window) -> Self {
        let dma = &window.layout().dma;
        Self { start: dma.start as u64, length: dma.len() as u64, window }
    }

    pub fn window(&self) -> &Window {
        &self.window
    }

    /// The bytes of `segment`, if all of them are in the DMA area.
    #[inline]
    pub fn slice(&self, segment: Segment) -> Result<VolatileSlice<'_>, DeviceFault> {
        let room = segment.address.checked_sub(self.start).and_then(|offset| self.length.checked_sub(offset));
        if room.is_none_or(|room| segment.length as u64 > room) {
            return Err(DeviceFault::Address);
        }
        // SAFETY: the bytes are inside the window, which lives as long as `self`. The host reaches the
        // DMA area through volatile slices alone.
        Ok(unsafe {
            VolatileSlice::new(self.window.base().add(segment.address as usize).as_ptr(), segment.length)
        })
    }
}

impl GuestMemoryRegion for Memory {
    type B = ();

    #[inline]
    fn len(&self) -> u64 {
        self.length
    }

    #[inline]
    fn start_addr(&self) -> GuestAddress {
        GuestAddress(self.start)
    }

    #[inline]
    fn bitmap(&self) {}

    #[inline]
    fn get_slice(
        &self,
        offset: MemoryRegionAddress,
        length: usize,
    ) -> Result<VolatileSlice<'_>, GuestMemoryError> {
        self.slice(Segment { address: self.start.saturating_add(offset.0), length })
            .map_err(|_| GuestMemoryError::InvalidBackendAddress)
    }
}

impl GuestMemoryRegionBytes for Memory {}

impl GuestMemoryBackend for Memory {
    type R = Self;

    #[inline]
    fn find_region(&self, address: GuestAddress) -> Option<&Self> {
        (address.0.wrapping_sub(self.start) < self.length).then_some(self)
    }

    fn iter(&self) -> impl Iterator<Item = &Self> {
        core::iter::once(self)
    }
}
