//! The host's side of [`lagvisor_abi::machine`]: what it hears from the lab, and what it tells it.

use core::fmt::Write;
use core::ops::Range;
use core::panic::PanicInfo;
use core::slice;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU64};

use lagvisor_abi::Ring;
use lagvisor_abi::machine::{MAILBOX, Mailbox, Manifest, RING, Word};
use lagvisor_arch::{heap, power_off, ram};

/// Sets up the heap, and reads what to run.
///
/// # Panics
///
/// If it has been called before.
pub fn manifest() -> Manifest {
    static READ: AtomicBool = AtomicBool::new(false);
    assert!(!READ.swap(true, Relaxed));
    let [start, heap, heap_end] = [Word::Manifest, Word::Heap, Word::HeapEnd].map(|word| mailbox().get(word));
    // SAFETY: the lab has laid these regions out, and nothing has used any memory above the mailbox yet.
    let bytes = unsafe {
        heap::init(ram(heap), heap_end - heap);
        slice::from_raw_parts(ram(start).as_ptr(), heap - start)
    };
    postcard::from_bytes(bytes).expect("the lab has stored a manifest")
}

/// Where the host's records go.
pub fn ring() -> Ring<'static> {
    Ring::new(words(RING))
}

/// Shows the lab that the machine has not hung.
pub fn heartbeat() {
    mailbox().bump(Word::Heartbeat);
}

/// Whether the user has asked to end the run.
pub fn interrupted() -> bool {
    mailbox().get(Word::Interrupt) != 0
}

/// Tells the lab that it has every record.
pub fn finish() -> ! {
    mailbox().set(Word::Finished, 1);
    power_off()
}

#[panic_handler]
fn panic(info: &PanicInfo<'_>) -> ! {
    static PANICKING: AtomicBool = AtomicBool::new(false);
    // A second CPU leaves the console to the first, which is likelier to know the cause.
    while PANICKING.swap(true, Relaxed) {}
    let _ = write!(mailbox(), "{info}");
    mailbox().set(Word::Panicked, 1);
    power_off()
}

fn mailbox() -> Mailbox<'static> {
    Mailbox(words(MAILBOX))
}

fn words(bytes: Range<usize>) -> &'static [AtomicU64] {
    // SAFETY: both callers name aligned RAM that the host and the lab use only through atomics.
    unsafe { slice::from_raw_parts(ram(bytes.start).cast().as_ptr(), bytes.len() / 8) }
}
