//! The system calls of Linux on x86_64 that the init needs, each behind a safe function.

use alloc::boxed::Box;
use alloc::ffi::CString;
use alloc::string::String;
use alloc::vec::Vec;
use core::arch::asm;
use core::ffi::CStr;
use core::sync::atomic::{AtomicU32, AtomicU64};
use core::{array, ptr, slice};

use lagvisor_sched::{Class, CpuSet, Nanos};

/// A call's result, or its `errno`.
pub type Result<T = usize> = core::result::Result<T, usize>;

const STACK_BYTES: usize = 32 << 10;
const CLOCK_MONOTONIC: usize = 1;

/// # Safety
///
/// Every argument that the call takes for an address must be valid for what the call does with it.
unsafe fn syscall<const N: usize>(number: usize, arguments: [usize; N]) -> Result {
    let [a, b, c, d, e, f] = array::from_fn(|index| arguments.get(index).copied().unwrap_or(0));
    let result: isize;
    // SAFETY: the caller vouches for the arguments, and the kernel keeps every other register.
    unsafe {
        asm!("syscall", inlateout("rax") number => result, in("rdi") a, in("rsi") b, in("rdx") c, in("r10") d,
            in("r8") e, in("r9") f, lateout("rcx") _, lateout("r11") _, options(nostack));
    }
    if (-4095..0).contains(&result) { Err(result.unsigned_abs()) } else { Ok(result as usize) }
}

/// What a system call may be given: a number, or a reference to all that it reads or writes there.
trait Argument {
    fn word(self) -> usize;
}

impl Argument for usize {
    fn word(self) -> usize {
        self
    }
}

impl<T: ?Sized> Argument for &T {
    fn word(self) -> usize {
        ptr::from_ref(self).cast::<u8>().expose_provenance()
    }
}

impl<T: ?Sized> Argument for &mut T {
    fn word(self) -> usize {
        ptr::from_mut(self).cast::<u8>().expose_provenance()
    }
}

macro_rules! call {
    ($number:expr $(, $argument:expr)*) => {
        // SAFETY: each use in this file gives every address as a reference, of the size that its call asks for.
        unsafe { syscall($number, [$(Argument::word($argument)),*]) }
    };
}

/// A descriptor. It stays open until it is closed.
#[derive(Clone, Copy)]
pub struct File(pub usize);

impl File {
    pub const CONSOLE: Self = Self(1);
    pub const READ: usize = 0;
    pub const WRITE: usize = 1;
    pub const BOTH: usize = 2;

    pub fn open(path: &str, mode: usize) -> Result<Self> {
        call!(2, c_string(path).as_c_str(), mode).map(Self)
    }

    /// An eventfd.
    pub fn event() -> Result<Self> {
        call!(290, 0, 0).map(Self)
    }

    /// A perf event of every task on `cpu`. `attributes` is a `perf_event_attr`.
    pub fn perf_event(attributes: &[u64; 14], cpu: usize) -> Result<Self> {
        call!(298, attributes, usize::MAX, cpu, usize::MAX, 0).map(Self)
    }

    /// Has this perf event write to the ring of `other`.
    pub fn share_ring(self, other: Self) -> Result {
        call!(16, self.0, 0x2405, other.0)
    }

    pub fn write(self, bytes: &[u8]) -> Result {
        call!(1, self.0, bytes, bytes.len())
    }

    /// Maps its first `words`, for good.
    pub fn map(self, words: usize) -> Result<&'static [AtomicU64]> {
        let address = call!(9, 0, words * 8, 3, 1, self.0, 0)?;
        // SAFETY: the mapping is that long and is never undone, and atomics let others write to it.
        Ok(unsafe { slice::from_raw_parts(ptr::with_exposed_provenance(address), words) })
    }

    pub fn close(self) {
        _ = call!(3, self.0);
    }
}

fn c_string(text: &str) -> CString {
    CString::new(text).unwrap_or_default()
}

/// The start of a file of the kernel's.
pub fn read(path: &str) -> Result<String> {
    let (file, mut bytes) = (File::open(path, File::READ)?, [0; 2048]);
    let length = call!(0, file.0, &mut bytes, 2048);
    file.close();
    Ok(String::from_utf8_lossy(&bytes[..length?]).into())
}

pub fn write(path: &str, text: &str) -> Result {
    let file = File::open(path, File::WRITE)?;
    let written = file.write(text.as_bytes());
    file.close();
    written
}

pub fn make_folder(path: &str) -> Result {
    call!(83, c_string(path).as_c_str(), 0o755)
}

pub fn mount(kind: &CStr, path: &str) -> Result {
    call!(165, kind, c_string(path).as_c_str(), kind, 0, 0)
}

/// Enables every perf event that this thread has opened.
pub fn enable_perf_events() {
    _ = call!(157, 32);
}

/// Has this thread's timers fire on time, and not up to 50 us late.
pub fn remove_timer_slack() {
    _ = call!(157, 29, 1);
}

fn timespec(time: Nanos) -> [u64; 2] {
    [time.0 / 1_000_000_000, time.0 % 1_000_000_000]
}

fn clock(id: usize) -> Result<Nanos> {
    let mut time = [0u64; 2];
    call!(228, id, &mut time).map(|_| Nanos::secs(time[0]) + Nanos(time[1]))
}

pub fn now() -> Nanos {
    clock(CLOCK_MONOTONIC).unwrap_or_default()
}

/// A thread's CPU time. Asking brings its runqueue up to date, which can change the schedule.
pub fn cpu_time(thread: u32) -> Result<Nanos> {
    clock((!(thread as isize) << 3 | 6) as usize)
}

pub fn sleep(time: Nanos) {
    _ = call!(35, &timespec(time), 0);
}

pub fn sleep_until(time: Nanos) {
    _ = call!(230, CLOCK_MONOTONIC, 1, &timespec(time), 0);
}

/// Files to wait for, as `pollfd`s.
pub struct PollSet(Vec<[u32; 2]>);

impl PollSet {
    pub fn new(files: impl Iterator<Item = File>) -> Self {
        Self(files.map(|file| [file.0 as u32, 1]).collect())
    }

    /// Sleeps until one can be read, for at most `time`.
    pub fn wait(&mut self, time: Nanos) {
        let count = self.0.len();
        _ = call!(271, &mut self.0[..], count, &mut timespec(time), 0, 0);
    }
}

pub fn yield_now() {
    _ = call!(24);
}

/// The operations on a private futex.
#[derive(Clone, Copy)]
pub enum Futex {
    Wait = 128,
    Wake = 129,
    LockInheriting = 134,
    UnlockInheriting = 135,
}

pub fn futex(word: &AtomicU32, operation: Futex, value: u32) -> Result {
    call!(202, word, operation as usize, value as usize, 0)
}

pub fn thread_id() -> u32 {
    call!(186).unwrap_or(0) as u32
}

/// Here and below, the thread 0 is the calling one.
pub fn set_affinity(thread: u32, cpus: &CpuSet) -> Result {
    let mask = cpus.iter().fold(0u64, |mask, cpu| mask | 1 << cpu.0);
    call!(203, thread as usize, 8, &mask)
}

pub fn set_nice(nice: i32) -> Result {
    call!(141, 0, 0, nice as usize)
}

/// A `slice` of 0 is the usual one.
pub fn set_class(thread: u32, class: Class, nice: i32, slice: Nanos) -> Result {
    let (policy, priority) = match class {
        Class::Fifo(priority) => (1, priority.get()),
        Class::RoundRobin(priority) => (2, priority.get()),
        Class::Batch => (3, 0),
        Class::Idle => (5, 0),
        _ => (0, 0),
    };
    let attributes =
        [48 | policy << 32, 0, u64::from(nice as u32) | u64::from(priority) << 32, slice.0, 0, 0];
    call!(314, thread as usize, &attributes, 0)
}

/// Puts this thread, but not those that it makes, in the deadline class, which goes before all of a scenario's.
pub fn go_first() -> Result {
    let (runtime, period) = (Nanos::millis(80).0, Nanos::millis(100).0);
    call!(314, 0, &[48 | 6 << 32, 1, 0, runtime, period, period], 0)
}

/// Runs `body` on a new thread, in the cgroup of this folder if there is one. Returns its id.
pub fn spawn<F: FnOnce() + Send + 'static>(cgroup: Option<File>, body: F) -> Result<u32> {
    extern "C" fn begin<F: FnOnce()>(body: Box<F>) {
        body();
        _ = call!(60, 0);
    }
    // CLONE_VM, FS, FILES, SIGHAND, THREAD and SYSVSEM; and CLONE_INTO_CGROUP.
    let flags = 0x50f00 | if cgroup.is_some() { 2 << 32 } else { 0 };
    let stack = Box::leak(Box::<[u128]>::new_uninit_slice(STACK_BYTES / 16)).word();
    let arguments = [flags, 0, 0, 0, 0, stack, STACK_BYTES, 0, 0, 0, cgroup.map_or(0, |file| file.0)];
    let result: isize;
    // SAFETY: this is `clone3`. The new thread has a stack of its own, takes the box, and never returns from `begin`.
    unsafe {
        asm!("syscall", "test rax, rax", "jnz 2f", "mov rdi, r8", "call {begin}", "2:", begin = sym begin::<F>,
            inlateout("rax") 435usize => result, in("rdi") &arguments, in("rsi") size_of_val(&arguments),
            in("r8") Box::into_raw(Box::new(body)), lateout("rcx") _, lateout("r11") _);
    }
    if result < 0 { Err(result.unsigned_abs()) } else { Ok(result as u32) }
}
