//! A virtqueue, split or packed, from the device's side.
//!
//! Buffers are given back in the order in which they were taken, so one position describes a ring's state.
//! Each descriptor is read once and then checked, so a driver that changes it afterwards changes nothing.
//!
//! What a driver on another core polls or has just written is costly to touch. So buffers are given back several at a
//! time, and those that come next are prefetched.

mod packed;
mod split;

use core::sync::atomic::Ordering::{Release, SeqCst};
use core::sync::atomic::fence;

use lagvisor_abi::DeviceFault;
use lagvisor_virtio_wire::{Features, QueueLayout, WRITE};

use self::packed::Packed;
use self::split::Split;
use super::memory::{CAN_PREFETCH, Cursor, GuestMemory, ScatterList};

const DESCRIPTOR_BYTES: usize = 16;
/// The driver is shown the buffers that are complete once they are this many, or hold this many bytes.
const PUBLISH_ENTRIES: usize = 32;
const PUBLISH_BYTES: usize = 48 << 10;
/// Buffers are prefetched many at once, so that their misses overlap. This is the most.
const PREFETCH_ENTRIES: usize = 16;

/// A buffer that the driver has offered: bytes for the device to read, followed by bytes for it to write.
#[derive(Clone, Copy, Default)]
pub struct Buffer {
    id: u16,
    /// How many entries of the ring it takes.
    entries: usize,
    pub readable: usize,
    pub writable: usize,
}

impl Buffer {
    /// Adds a descriptor's bytes to the buffer, and to `list`.
    #[inline(always)]
    fn add(
        &mut self,
        list: &mut ScatterList,
        address: u64,
        length: u32,
        flags: u16,
    ) -> Result<(), DeviceFault> {
        list.push(address, length as usize)?;
        if flags & WRITE != 0 {
            self.writable += length as usize;
        } else if self.writable == 0 {
            self.readable += length as usize;
        } else {
            return Err(DeviceFault::Direction);
        }
        Ok(())
    }
}

/// A table of descriptors in a guest's buffer. It need not be aligned.
struct IndirectTable {
    address: u64,
    entries: usize,
}

impl IndirectTable {
    fn new(address: u64, length: u32) -> Result<Self, DeviceFault> {
        let length = length as usize;
        if length == 0 || !length.is_multiple_of(DESCRIPTOR_BYTES) {
            return Err(DeviceFault::Chain);
        }
        Ok(Self { address, entries: length / DESCRIPTOR_BYTES })
    }

    /// An entry's address and length, and its last two words, whose meaning depends on the ring's format.
    fn entry(&self, memory: &GuestMemory, index: usize) -> Result<(u64, u32, [u16; 2]), DeviceFault> {
        let address =
            self.address.checked_add((index * DESCRIPTOR_BYTES) as u64).filter(|_| index < self.entries);
        let bits =
            u128::from_le_bytes(address.and_then(|address| memory.read(address)).ok_or(DeviceFault::Chain)?);
        Ok((bits as u64, (bits >> 64) as u32, [(bits >> 96) as u16, (bits >> 112) as u16]))
    }
}

enum Format {
    Split(Split),
    Packed(Packed),
}

/// Evaluates `$body` with `$ring` bound to either format. They have the same methods.
macro_rules! with_format {
    ($format:expr, $ring:ident => $body:expr) => {
        match $format {
            Format::Split($ring) => $body,
            Format::Packed($ring) => $body,
        }
    };
}

pub struct Ring {
    format: Format,
    size: usize,
    /// The bytes of the buffers that have been taken and not given back.
    list: ScatterList,
    /// The entries of the ring that those buffers take.
    taken: usize,
    /// The entries that have been given back since `needs_interrupt` last answered.
    unsignalled: usize,
    /// Those of them that the driver has yet to be shown, and their bytes.
    unpublished: (usize, usize),
    /// How many of the entries that come next have been prefetched, and at how few more are.
    prefetched: usize,
    prefetch_at: usize,
    wants_kicks: bool,
}

impl Ring {
    /// The ring that a driver has described, if it is valid.
    pub fn new(memory: GuestMemory, layout: QueueLayout, features: Features) -> Result<Self, DeviceFault> {
        let event_idx = features.contains(Features::EVENT_IDX);
        let format = if features.contains(Features::RING_PACKED) {
            Format::Packed(Packed::new(&memory, layout, event_idx)?)
        } else {
            Format::Split(Split::new(&memory, layout, event_idx)?)
        };
        let (size, list) = (layout.size.into(), ScatterList::new(memory));
        Ok(Self {
            format,
            size,
            list,
            taken: 0,
            unsignalled: 0,
            unpublished: (0, 0),
            prefetched: 0,
            prefetch_at: 0,
            wants_kicks: true,
        })
    }

    /// Goes on from the first buffer that no device has given back, as the ring itself shows it. `base` is what
    /// [`Self::base`] last said, which is out of date after a crash.
    pub fn resume(&mut self, base: u32) -> Result<(), DeviceFault> {
        with_format!(&mut self.format, ring => ring.resume(base))
    }

    /// Where it stands, as vhost-user's `GET_VRING_BASE` puts it.
    pub fn base(&self) -> u32 {
        with_format!(&self.format, ring => ring.base())
    }

    /// Takes the next buffer.
    // A result that is passed through memory is read back in other pieces than it was written in. The CPU must then
    // wait for all earlier stores, which are to the guest's cache lines.
    #[inline(always)]
    pub fn pop(&mut self) -> Result<Option<Buffer>, DeviceFault> {
        if CAN_PREFETCH && self.prefetched <= self.prefetch_at {
            self.prefetch();
        }
        let buffer = with_format!(&mut self.format, ring => ring.pop(&mut self.list))?;
        let entries = buffer.map_or(0, |buffer| buffer.entries);
        (self.taken, self.prefetched) = (self.taken + entries, self.prefetched.saturating_sub(entries));
        if self.taken > self.size { Err(DeviceFault::Index) } else { Ok(buffer) }
    }

    fn prefetch(&mut self) {
        while self.prefetched < PREFETCH_ENTRIES
            && let Some((address, flags)) = with_format!(&mut self.format, ring => ring.peek(self.prefetched))
        {
            self.list.memory().prefetch(address, flags & WRITE != 0);
            self.prefetched += 1;
        }
        // To look again and again at an entry that the driver is about to write would slow both sides.
        self.prefetch_at = if self.prefetched == PREFETCH_ENTRIES { PREFETCH_ENTRIES / 2 } else { 0 };
    }

    /// Whether every buffer that the driver can offer has been taken.
    pub fn is_exhausted(&self) -> bool {
        self.taken == self.size
    }

    /// The bytes of the buffers that have been taken, end to end.
    #[inline]
    pub fn cursor(&self) -> Cursor<'_> {
        self.list.cursor()
    }

    /// Leaves the buffers that have been taken in the ring after all.
    pub fn put_back(&mut self) {
        with_format!(&mut self.format, ring => ring.put_back());
        self.list.clear();
        self.taken = 0;
    }

    /// Gives back all the buffers that have been taken, each with the bytes written to it. They appear together,
    /// at the latest with the next `publish`.
    #[inline(always)]
    pub fn complete(&mut self, buffers: &[(Buffer, usize)]) {
        debug_assert_eq!(buffers.iter().map(|(buffer, _)| buffer.entries).sum::<usize>(), self.taken);
        with_format!(&mut self.format, ring => ring.complete(buffers));
        self.list.clear();
        self.unsignalled += self.taken;
        self.unpublished.0 += core::mem::take(&mut self.taken);
        self.unpublished.1 +=
            buffers.iter().map(|(buffer, written)| buffer.readable + written).sum::<usize>();
        if self.unpublished.0 >= PUBLISH_ENTRIES || self.unpublished.1 >= PUBLISH_BYTES {
            self.publish();
        }
    }

    /// Shows the driver every buffer that is complete.
    #[inline]
    pub fn publish(&mut self) {
        if core::mem::take(&mut self.unpublished).0 > 0 {
            fence(Release);
            with_format!(&mut self.format, ring => ring.publish());
        }
    }

    /// Publishes, and says whether the driver wants an interrupt for what was given back since the last call.
    pub fn needs_interrupt(&mut self) -> bool {
        self.publish();
        let count = core::mem::take(&mut self.unsignalled);
        if count == 0 {
            return false;
        }
        fence(SeqCst);
        with_format!(&self.format, ring => ring.wants_interrupt(count))
    }

    /// Asks for a kick at the next buffer. False if one is there already, and none may come.
    pub fn enable_kicks(&mut self) -> bool {
        self.wants_kicks = true;
        with_format!(&self.format, ring => {
            ring.enable_kicks();
            fence(SeqCst);
            !ring.has_available()
        })
    }

    /// Asks for no kicks.
    #[inline]
    pub fn disable_kicks(&mut self) {
        if core::mem::take(&mut self.wants_kicks) {
            with_format!(&self.format, ring => ring.disable_kicks());
        }
    }
}
