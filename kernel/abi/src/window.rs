//! The memory that a guest shares with its host: a clock, the vCPU pages, a trace ring, the counters of its
//! backlogs, and an area for DMA. The hypervisor touches no other memory of a running guest.

use alloc::sync::Arc;
use core::any::Any;
use core::ops::Range;
use core::ptr::NonNull;
use core::slice;
use core::sync::atomic::AtomicU64;

use crate::{BacklogCounters, NetPlan, Ring, Timebase, VcpuPage};

const PAGE: usize = 4096;

/// Where the parts of a window are, in bytes from its start.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Layout {
    vcpus: usize,
    /// The guest's trace ring.
    pub ring: Range<usize>,
    /// Where the counters of the first queue pair's backlog are.
    backlogs: usize,
    /// Virtqueues and their buffers, in whole pages. Its end is the window's size.
    pub dma: Range<usize>,
}

impl Layout {
    /// Where the [`Timebase`] is, after the modelled clock and the cost of an exit.
    pub const TIMEBASE: usize = 16;
    const PAGES: usize = size_of::<VcpuPage>();
    /// About 30 ms of the busiest guest's records.
    const RING_SLOTS: usize = 1 << 15;
    /// One decision, such as a balancer's, may write a few records about every task, and must fit in a quarter.
    const RING_SLOTS_A_TASK: usize = 16;

    /// The layout for a guest with `vcpus` vCPUs and `tasks` tasks, and perhaps a network device.
    pub fn new(vcpus: usize, tasks: usize, net: Option<&NetPlan>) -> Self {
        const { assert!(Self::TIMEBASE + size_of::<Timebase>() <= Self::PAGES) };
        let slots = (tasks * Self::RING_SLOTS_A_TASK).next_power_of_two().max(Self::RING_SLOTS);
        let ring = Self::PAGES + vcpus * size_of::<VcpuPage>();
        let ring = ring..ring + Ring::bytes(slots);
        let (pairs, dma_bytes) = net.map_or((0, 0), |net| (net.queues.into(), net.dma_bytes()));
        let backlogs = ring.end.next_multiple_of(64);
        let dma = (backlogs + pairs * BacklogCounters::BYTES).next_multiple_of(PAGE);
        Self { vcpus, ring, backlogs, dma: dma..dma + dma_bytes.next_multiple_of(PAGE) }
    }

    /// The size of the window, in whole pages.
    pub fn bytes(&self) -> usize {
        self.dma.end
    }
}

/// One side's mapping of a window. Descriptors name its memory by offset from its start.
#[derive(Clone)]
pub struct Window {
    base: NonNull<u8>,
    layout: Layout,
    _owner: Option<Arc<dyn Any + Send + Sync>>,
}

// SAFETY: the window hands out only atomics and a raw pointer, and its owner is `Send` and `Sync`.
unsafe impl Send for Window {}
// SAFETY: as for `Send`.
unsafe impl Sync for Window {}

impl Window {
    /// The window at `base`.
    ///
    /// # Safety
    ///
    /// `base` must be page-aligned and valid for reads and writes of `layout.bytes()` initialised bytes,
    /// for as long as `owner` lives, or for ever without one. No other Rust reference may cover them,
    /// except to atomics.
    pub unsafe fn new(base: NonNull<u8>, layout: Layout, owner: Option<Arc<dyn Any + Send + Sync>>) -> Self {
        Self { base, layout, _owner: owner }
    }

    /// A zeroed window on the heap, for a guest in the same address space as its host.
    pub fn allocate(layout: Layout) -> Self {
        // Zeroed bytes of low alignment come from `calloc`, whose pages cost nothing until they are used.
        let mut bytes = alloc::vec![0u8; layout.bytes() + PAGE];
        let start = bytes.as_mut_ptr();
        let base = NonNull::new(start.wrapping_add(start.align_offset(PAGE))).expect("a vector is not at 0");
        // SAFETY: the extra page covers the alignment, and the vector is never touched again until it drops.
        unsafe { Self::new(base, layout, Some(Arc::new(bytes))) }
    }

    /// Where its parts are.
    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    /// Its first byte. The other side may write any of it at any time.
    pub fn base(&self) -> NonNull<u8> {
        self.base
    }

    /// Where time is modelled, the time at which the host last entered the guest.
    pub fn clock(&self) -> &AtomicU64 {
        &self.words(0..8)[0]
    }

    /// How many nanoseconds an exit to kick a device takes. It is 0 where time is modelled.
    pub fn exit_cost(&self) -> &AtomicU64 {
        &self.words(8..16)[0]
    }

    /// On the real clock, the guest's copy of it.
    pub fn timebase(&self) -> &Timebase {
        // SAFETY: the layout keeps it inside the window and aligned, and it is atomics alone.
        unsafe { self.base.add(Layout::TIMEBASE).cast().as_ref() }
    }

    /// The page of each vCPU.
    pub fn pages(&self) -> &[VcpuPage] {
        // SAFETY: the layout keeps the pages inside the window and aligned, and they are atomics alone.
        unsafe { slice::from_raw_parts(self.base.add(Layout::PAGES).cast().as_ptr(), self.layout.vcpus) }
    }

    /// The guest's trace ring.
    pub fn ring(&self) -> Ring<'_> {
        Ring::new(self.words(self.layout.ring.clone()))
    }

    /// What the backlog of a queue pair holds.
    #[inline]
    pub fn backlog(&self, pair: u16) -> BacklogCounters<'_> {
        let start = self.layout.backlogs + usize::from(pair) * BacklogCounters::BYTES;
        BacklogCounters(self.words(start..start + BacklogCounters::BYTES))
    }

    #[inline]
    fn words(&self, bytes: Range<usize>) -> &[AtomicU64] {
        assert!(bytes.start.is_multiple_of(8) && bytes.end <= self.layout.bytes());
        // SAFETY: the range is aligned and inside the window, and any bits make an `AtomicU64`.
        unsafe { slice::from_raw_parts(self.base.add(bytes.start).cast().as_ptr(), bytes.len() / 8) }
    }
}
