//! A guest's side of the protocol in [`lagvisor_abi::boot`].

use core::fmt::{self, Write};
use core::panic::PanicInfo;
use core::ptr::{self, NonNull};
use core::sync::atomic::Ordering::Relaxed;
use core::{mem, slice};

use lagvisor_abi::boot::{HYPERCALL, INFO, Info, PLAN};
use lagvisor_abi::{GuestPlan, Hypercall, Layout, Timebase, Window};
use lagvisor_sched::Nanos;

/// Sets up the heap, and returns what the platform has given this guest.
///
/// # Safety
///
/// The image must be running as a guest. It must call this only once.
pub unsafe fn boot() -> (GuestPlan, Window) {
    let Info { plan_bytes, heap, window, fast_strings } = *info();
    crate::FAST_STRINGS.store(fast_strings, Relaxed);
    let at = |address| NonNull::new(ptr::with_exposed_provenance_mut(address)).expect("0 is not mapped");
    // SAFETY: the protocol puts each of these regions there, and keeps them apart.
    unsafe {
        crate::heap::init(at(heap), window - heap);
        let plan = slice::from_raw_parts(at(PLAN).as_ptr(), plan_bytes);
        let plan: GuestPlan = postcard::from_bytes(plan).expect("the platform has stored a plan");
        let window = Window::new(at(window), plan.layout(), None);
        (plan, window)
    }
}

/// Makes a hypercall, given as registers.
#[inline]
pub fn hypercall([number, a, b, c]: [u64; 4]) -> u64 {
    // SAFETY: the platform has put such a function there.
    let call: extern "C" fn(u64, u64, u64, u64) -> u64 = unsafe { mem::transmute(HYPERCALL as *const ()) };
    call(number, a, b, c)
}

/// The run's time on the real clock. It takes no exit.
#[inline]
pub fn now() -> Nanos {
    // SAFETY: the window holds one there, and it is atomics alone.
    let timebase: &Timebase = unsafe { &*ptr::with_exposed_provenance(info().window + Layout::TIMEBASE) };
    timebase.now(crate::counter)
}

fn info() -> &'static Info {
    // SAFETY: the platform has stored it, and does not change it.
    unsafe { &*ptr::with_exposed_provenance(INFO) }
}

/// The guest's console.
pub struct Console;

impl Write for Console {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        for piece in text.as_bytes().chunks(24) {
            let mut padded = [0; 24];
            padded[..piece.len()].copy_from_slice(piece);
            hypercall(Hypercall::Console(padded).encode());
        }
        Ok(())
    }
}

/// Tells the host why the guest cannot go on.
pub fn panic(info: &PanicInfo<'_>) -> ! {
    let _ = writeln!(Console, "{info}");
    loop {
        hypercall(Hypercall::Panic.encode());
    }
}
