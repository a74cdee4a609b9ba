//! The guest memory that a device may touch. All of the data path's `unsafe` is here.
//!
//! The guest may write any of it at any time. So the host makes no reference to it, except to atomics, and copies
//! bytes out before it looks at them.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::any::Any;
use core::ptr::{self, NonNull};

use lagvisor_abi::{DeviceFault, Window};
use lagvisor_virtio_wire::{Memory, Shareable, Shared};

/// The most pieces that one frame may be in. It bounds the work that a receiver can cause a sender.
const MAX_PIECES: usize = 128;

/// Whether [`GuestMemory::prefetch`] does anything. Under an emulator it would only take time.
pub const CAN_PREFETCH: bool = cfg!(all(target_arch = "x86_64", target_os = "linux", not(miri)));

/// Bytes of guest memory, as the host has mapped them.
#[derive(Clone, Copy)]
struct Piece {
    start: NonNull<u8>,
    length: usize,
}

// SAFETY: a piece is only ever copied from and to, as the guest may do at the same time.
unsafe impl Send for Piece {}
// SAFETY: as for `Send`.
unsafe impl Sync for Piece {}

impl Piece {
    /// Splits off at most `length` bytes from its front.
    #[inline]
    fn take(&mut self, length: usize) -> Self {
        let front = Self { start: self.start, length: length.min(self.length) };
        // SAFETY: the new start is inside the piece, or just past it.
        *self = Self { start: unsafe { self.start.add(front.length) }, length: self.length - front.length };
        front
    }
}

/// Memory that a guest shares, and what keeps it mapped.
pub struct Region {
    piece: Piece,
    owner: Arc<dyn Any + Send + Sync>,
}

impl Region {
    /// The `length` bytes at `start`.
    ///
    /// # Safety
    ///
    /// They must be initialised, and valid for reads and writes for as long as `owner` lives. No Rust reference may
    /// cover them, except to atomics.
    pub unsafe fn new(start: NonNull<u8>, length: usize, owner: Arc<dyn Any + Send + Sync>) -> Self {
        Self { piece: Piece { start, length }, owner }
    }

    /// The DMA area of `window`.
    pub(crate) fn of_window(window: &Window) -> Self {
        let area = &window.layout().dma;
        // SAFETY: the area is inside the window, which a clone keeps mapped.
        unsafe { Self::new(window.base().add(area.start), area.len(), Arc::new(window.clone())) }
    }
}

/// A table of regions, which keeps them mapped. To change a guest's memory, start its rings again in a new table.
#[derive(Clone)]
pub struct GuestMemory {
    /// Each with the address that descriptors know it by.
    regions: Arc<[(u64, Piece)]>,
    owner: Arc<dyn Any + Send + Sync>,
}

impl GuestMemory {
    /// Each region, at an address.
    pub fn new(regions: impl IntoIterator<Item = (u64, Region)>) -> Self {
        let (regions, owners): (Vec<_>, Vec<_>) =
            regions.into_iter().map(|(address, region)| ((address, region.piece), region.owner)).unzip();
        Self { regions: regions.into(), owner: Arc::new(owners) }
    }

    /// The DMA area of `window`, whose addresses are offsets in the window.
    pub fn of_window(window: &Window) -> Self {
        Self::new([(window.layout().dma.start as u64, Region::of_window(window))])
    }

    /// The bytes from `address` to the end of its region.
    #[inline]
    fn find(&self, address: u64) -> Option<Piece> {
        self.regions.iter().find_map(|&(start, mut region)| {
            let offset = address.wrapping_sub(start);
            if offset >= region.length as u64 {
                return None;
            }
            region.take(offset as usize);
            Some(region)
        })
    }

    /// Starts to bring the buffer at `address` to this core: its virtio header, which is seldom written, and the next two
    /// cache lines.
    #[inline]
    pub fn prefetch(&self, address: u64, for_writing: bool) {
        #[cfg(all(target_arch = "x86_64", not(miri)))]
        if let Some(start) = self.find(address).map(|piece| piece.start.as_ptr()) {
            use core::arch::asm;
            let frame = start.wrapping_add(lagvisor_virtio_wire::net::Header::BYTES);
            // SAFETY: a prefetch never faults, and changes nothing that a program can see.
            unsafe {
                if for_writing {
                    asm!("prefetchw [{0}]", "prefetchw [{0} + 64]", in(reg) frame, options(readonly, nostack, preserves_flags));
                } else {
                    asm!("prefetcht0 [{0}]", "prefetcht0 [{0} + 64]", in(reg) frame, options(readonly, nostack, preserves_flags));
                }
                asm!("prefetcht0 [{0}]", in(reg) start, options(readonly, nostack, preserves_flags));
            }
        }
        _ = (address, for_writing);
    }

    /// Copies out the `N` bytes at `address`, if they are in one region.
    #[inline]
    pub fn read<const N: usize>(&self, address: u64) -> Option<[u8; N]> {
        let piece = self.find(address).filter(|piece| piece.length >= N)?;
        // SAFETY: the bytes are mapped, and any bits make them.
        Some(unsafe { piece.start.cast::<[u8; N]>().read_volatile() })
    }
}

impl Memory for GuestMemory {
    fn map<T: Shareable>(&self, address: u64, count: usize) -> Option<Shared<T>> {
        let piece = self.find(address).filter(|piece| piece.length / size_of::<T>() >= count)?;
        // SAFETY: the values are inside a region, which the owner keeps mapped.
        unsafe { Shared::new(piece.start, count, Some(self.owner.clone())) }
    }
}

/// The buffers of one frame or command, checked to be in guest memory.
pub struct ScatterList {
    memory: GuestMemory,
    pieces: Vec<Piece>,
}

impl ScatterList {
    pub fn new(memory: GuestMemory) -> Self {
        Self { memory, pieces: Vec::with_capacity(MAX_PIECES) }
    }

    pub fn memory(&self) -> &GuestMemory {
        &self.memory
    }

    #[inline]
    pub fn clear(&mut self) {
        self.pieces.clear();
    }

    /// Adds the `length` bytes at `address`, which may span regions.
    #[inline]
    pub fn push(&mut self, mut address: u64, mut length: usize) -> Result<(), DeviceFault> {
        loop {
            let piece = self.memory.find(address).ok_or(DeviceFault::Address)?.take(length);
            if self.pieces.len() == MAX_PIECES {
                return Err(DeviceFault::Fragmented);
            }
            self.pieces.push(piece);
            length -= piece.length;
            if length == 0 {
                return Ok(());
            }
            address = address.wrapping_add(piece.length as u64);
        }
    }

    /// A cursor at its first byte.
    #[inline]
    pub fn cursor(&self) -> Cursor<'_> {
        Cursor { rest: &self.pieces, ..Cursor::EMPTY }
    }
}

/// A place in a [`ScatterList`]. Each operation moves it on, and stops early at the list's end.
#[derive(Clone, Copy)]
pub struct Cursor<'a> {
    current: Piece,
    rest: &'a [Piece],
}

impl Cursor<'_> {
    /// A cursor over nothing.
    pub const EMPTY: Self = Self { current: Piece { start: NonNull::dangling(), length: 0 }, rest: &[] };

    /// Passes the next `length` bytes to `visit`, a piece at a time.
    #[inline]
    fn advance(&mut self, mut length: usize, mut visit: impl FnMut(Piece)) {
        while length > 0 {
            if self.current.length == 0 {
                let Some(&next) = self.rest.split_off_first() else { return };
                self.current = next;
            }
            let piece = self.current.take(length);
            length -= piece.length;
            visit(piece);
        }
    }

    pub fn skip(&mut self, length: usize) {
        self.advance(length, drop);
    }

    #[inline]
    pub fn read(&mut self, bytes: &mut [u8]) {
        let mut target = Piece { length: bytes.len(), start: NonNull::from(bytes).cast() };
        self.advance(target.length, |piece| copy(piece, target.take(piece.length)));
    }

    #[inline]
    pub fn write(&mut self, bytes: &[u8]) {
        let mut source = Piece { length: bytes.len(), start: NonNull::from(bytes).cast() };
        self.advance(source.length, |piece| copy(source.take(piece.length), piece));
    }

    /// The same, but bytes that are there already are left alone, so that their cache line stays with the guest too.
    #[inline]
    pub fn update<const N: usize>(&mut self, bytes: &[u8; N]) {
        let (mut after, mut old) = (*self, [0; N]);
        after.read(&mut old);
        if old == *bytes { *self = after } else { self.write(bytes) }
    }

    /// Writes the next `length` bytes of `source`.
    #[inline]
    pub fn copy_from(&mut self, mut source: Cursor<'_>, length: usize) {
        source.advance(length, |mut from| self.advance(from.length, |to| copy(from.take(to.length), to)));
    }
}

#[inline]
fn copy(from: Piece, to: Piece) {
    // SAFETY: each piece is either in a list whose memory is borrowed, or a slice that the caller has borrowed as it
    // is used here. They may overlap: a guest can send to itself.
    unsafe { ptr::copy(from.start.as_ptr(), to.start.as_ptr(), from.length.min(to.length)) }
}
