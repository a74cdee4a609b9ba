//! Memory that a front end shares, mapped so that it stays valid whatever the front end does to its file.
//!
//! Touching a page past the end of a file raises `SIGBUS`. The handler then puts zeroed memory of our own in place of
//! the whole mapping, and notes the loss, so that the access goes on and the port can be closed.

use std::ffi::c_void;
use std::os::fd::BorrowedFd;
use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex, Once};
use std::{io, mem};

use lagvisor_abi::PortPlan;
use lagvisor_vmm::Region;
use rustix::fs::{FileType, fstat};
use rustix::mm::{self, Advice, MapFlags, ProtFlags};

use crate::thread::check;

/// A port has a table of 8 regions, and another while that is replaced.
const SLOTS_A_PORT: usize = 16;
const READ_WRITE: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);

/// Where a mapping is, for the handler. It is free while its length is 0.
struct Slot {
    start: AtomicUsize,
    length: AtomicUsize,
    is_lost: AtomicBool,
}

/// By port. Only that port's control task makes and drops its mappings.
static SLOTS: [[Slot; SLOTS_A_PORT]; PortPlan::MAX_PORTS] = [const {
    [const { Slot { start: AtomicUsize::new(0), length: AtomicUsize::new(0), is_lost: AtomicBool::new(false) } };
        _]
}; _];
/// Whether a mapping has been lost since [`take_loss`] last answered.
static HAS_NEW_LOSS: AtomicBool = AtomicBool::new(false);
/// Mappings that are no longer used. The last user of a dead guest's memory frees it, which takes too long for a CPU.
static UNUSED: Mutex<Vec<Pages>> = Mutex::new(Vec::new());

/// A mapping, which is unmapped when this is dropped.
struct Pages {
    start: usize,
    length: usize,
}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: it is a whole mapping, and the region that pointed into it is gone.
        _ = unsafe { mm::munmap(ptr::with_exposed_provenance_mut(self.start), self.length) };
    }
}

/// Keeps a region's slot and pages.
struct Owner(&'static Slot);

impl Drop for Owner {
    fn drop(&mut self) {
        let pages = Pages { start: self.0.start.load(SeqCst), length: self.0.length.swap(0, SeqCst) };
        self.0.is_lost.store(false, SeqCst);
        // A front end that sends table after table has them unmapped in its own time.
        if let Some(mut unused) = UNUSED.lock().ok().filter(|unused| unused.len() < 2 * SLOTS_A_PORT) {
            unused.push(pages);
        }
    }
}

/// Unmaps what is no longer used. Call this now and then, on a thread that is not a CPU.
pub fn release_unused() {
    drop(UNUSED.lock().map(|mut unused| mem::take(&mut *unused)));
}

/// Maps for `port` the `length` bytes at `offset` in `file`, if it has them. [`catch_losses`] must have been called.
pub fn map(port: u16, file: BorrowedFd<'_>, offset: u64, length: u64) -> Option<Region> {
    let slot = SLOTS[usize::from(port)].iter().find(|slot| slot.length.load(SeqCst) == 0)?;
    let (status, end) = (fstat(file).ok()?, offset.checked_add(length)?);
    if FileType::from_raw_mode(status.st_mode) != FileType::RegularFile || end > status.st_size as u64 {
        return None;
    }
    // A block of hugetlbfs is a huge page. Any other file's may be smaller than a page, which has at most 64 KiB.
    let block = (status.st_blksize as u64).next_power_of_two().max(64 << 10);
    let (first, skipped) = (offset - offset % block, (offset % block) as usize);
    let bytes = (end.next_multiple_of(block) - first) as usize;
    // SAFETY: the mapping is new, so nothing else is affected, and `skipped + length` bytes are inside it. The owner
    // keeps it, and the handler keeps it valid.
    unsafe {
        let start = mm::mmap(ptr::null_mut(), bytes, READ_WRITE, MapFlags::SHARED, file, first).ok()?;
        _ = mm::madvise(start, bytes, Advice::LinuxDontDump);
        slot.start.store(start.expose_provenance(), SeqCst);
        slot.length.store(bytes, SeqCst);
        let owner = Arc::new(Owner(slot));
        Some(Region::new(NonNull::new(start)?.cast().add(skipped), length as usize, owner))
    }
}

/// Whether a mapping that `port` still has was lost.
pub fn is_lost(port: u16) -> bool {
    SLOTS[usize::from(port)].iter().any(|slot| slot.is_lost.load(SeqCst))
}

/// Whether any mapping has been lost since the last call.
#[inline]
pub fn take_loss() -> bool {
    HAS_NEW_LOSS.load(SeqCst) && HAS_NEW_LOSS.swap(false, SeqCst)
}

/// Installs the handler of `SIGBUS`.
pub fn catch_losses() -> io::Result<()> {
    static ONCE: Once = Once::new();
    let mut outcome = Ok(());
    // SAFETY: zeros are a valid `sigaction`, and the handler does only what a handler may.
    ONCE.call_once(|| unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        (action.sa_sigaction, action.sa_flags) = (on_bus_error as *const () as usize, libc::SA_SIGINFO);
        outcome = check(libc::sigaction(libc::SIGBUS, &action, ptr::null_mut()));
    });
    outcome
}

extern "C" fn on_bus_error(_: libc::c_int, info: &libc::siginfo_t, _: *mut c_void) {
    // SAFETY: Linux gives this signal an address.
    let address = unsafe { info.si_addr() }.addr();
    for slot in SLOTS.as_flattened() {
        // The slot that is wanted cannot change, as its region is in use. Another might, between two loads.
        let (length, start) = (slot.length.load(SeqCst), slot.start.load(SeqCst));
        if address.wrapping_sub(start) >= length || slot.length.load(SeqCst) != length {
            continue;
        }
        let flags = MapFlags::PRIVATE | MapFlags::FIXED | MapFlags::NORESERVE;
        // SAFETY: this replaces one whole mapping, whose bytes may change at any time anyway.
        if unsafe { mm::mmap_anonymous(ptr::with_exposed_provenance_mut(start), length, READ_WRITE, flags) }
            .is_ok()
        {
            slot.is_lost.store(true, SeqCst);
            HAS_NEW_LOSS.store(true, SeqCst);
            return;
        }
    }
    // SAFETY: the call takes no pointer. The access is repeated, and ends the process.
    unsafe { libc::signal(libc::SIGBUS, libc::SIG_DFL) };
}
