//! What a program without a C library must supply: its entry, its allocator and its way to fail.

use alloc::format;
use core::alloc::{GlobalAlloc, Layout};
use core::arch::naked_asm;
use core::mem::MaybeUninit;
use core::panic::PanicInfo;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use lagvisor_abi::linux::FAILED;
use lagvisor_sched::Nanos;

use crate::sys;

#[unsafe(no_mangle)]
#[unsafe(naked)]
extern "C" fn _start() -> ! {
    naked_asm!("call {}", sym start)
}

extern "C" fn start() -> ! {
    if let Err(cause) = crate::main() {
        fail(&cause);
    }
    wait_for_the_lab()
}

/// Tells the lab why the run cannot go on.
pub fn fail(cause: &str) -> ! {
    _ = sys::File::CONSOLE.write(format!("\n{FAILED}{cause}\n").as_bytes());
    wait_for_the_lab()
}

fn wait_for_the_lab() -> ! {
    loop {
        sys::sleep(Nanos::secs(1));
    }
}

#[panic_handler]
fn panic(info: &PanicInfo<'_>) -> ! {
    fail(&format!("the init panicked: {}", info.message()))
}

const HEAP_BYTES: usize = 384 << 20;
static mut HEAP: MaybeUninit<[u8; HEAP_BYTES]> = MaybeUninit::uninit();

/// It never frees, and so needs no lock that a preempted thread could hold. Once a run is under way, nothing allocates.
struct Bump(AtomicUsize);

#[global_allocator]
static ALLOCATOR: Bump = Bump(AtomicUsize::new(0));

// SAFETY: each call gets a part of `HEAP` that no other has, and aligns its block within that part.
unsafe impl GlobalAlloc for Bump {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let bytes = layout.size() + layout.align();
        let offset = self.0.fetch_add(bytes, Relaxed);
        let part = (&raw mut HEAP).cast::<u8>().wrapping_add(offset);
        let block = part.map_addr(|address| address.next_multiple_of(layout.align()));
        if offset + bytes <= HEAP_BYTES { block } else { core::ptr::null_mut() }
    }

    unsafe fn dealloc(&self, _: *mut u8, _: Layout) {}
}
