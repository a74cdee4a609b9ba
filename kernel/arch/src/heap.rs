//! The global allocator of an image: one region, behind one lock.

use core::alloc::{GlobalAlloc, Layout};
use core::ptr::{self, NonNull};

use spin::mutex::{SpinMutex, SpinMutexGuard};
use talc::DefaultBinning;
use talc::source::Manual;

type Talc = talc::base::Talc<Manual, DefaultBinning>;

struct Heap(SpinMutex<Talc>);

#[global_allocator]
static HEAP: Heap = Heap(SpinMutex::new(Talc::new(Manual)));

/// Gives the allocator the `bytes` at `start`.
///
/// # Safety
///
/// They must be valid for ever, and nothing else may use them.
pub unsafe fn init(start: NonNull<u8>, bytes: usize) {
    // SAFETY: the caller gives the region away.
    unsafe { HEAP.lock().claim(start.as_ptr(), bytes) }.expect("the heap is large enough to use");
}

impl Heap {
    fn lock(&self) -> SpinMutexGuard<'_, Talc> {
        loop {
            match self.0.try_lock() {
                Some(talc) => return talc,
                // In a guest, the holder may be a vCPU that the host has preempted.
                None => crate::lagvisor_relax(),
            }
        }
    }
}

// SAFETY: talc keeps the contract, and the lock gives it one caller at a time.
unsafe impl GlobalAlloc for Heap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller promises a size above zero.
        unsafe { self.lock().allocate(layout) }.map_or(ptr::null_mut(), NonNull::as_ptr)
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller promises that `alloc` returned `block` for `layout`.
        unsafe { self.lock().deallocate(block, layout) }
    }
}
