//! What makes a thread a CPU: a core of its own, a timer and an interrupt.
//!
//! The interrupt is a signal that the thread keeps blocked. So there is no moment at which
//! one can be lost: it stays pending until it ends a guest's turn or a wait.

use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::atomic::AtomicU64;
use std::{io, mem, ptr};

use lagvisor_sched::Nanos;

use crate::error::{Cannot, Result};

/// The interrupt.
pub const SIGNAL: libc::c_int = libc::SIGUSR1;

/// The time since some moment in the past.
pub fn monotonic_time() -> Nanos {
    read_clock(libc::CLOCK_MONOTONIC)
}

/// The CPU time that the calling thread has had, in guests too.
pub fn cpu_time() -> Nanos {
    read_clock(libc::CLOCK_THREAD_CPUTIME_ID)
}

#[inline]
fn read_clock(clock: libc::clockid_t) -> Nanos {
    let mut time = timespec(Nanos::ZERO);
    // SAFETY: the call gets a pointer to a whole `timespec`.
    unsafe { libc::clock_gettime(clock, &mut time) };
    Nanos::secs(time.tv_sec as u64) + Nanos(time.tv_nsec as u64)
}

/// A thread of this process, as others interrupt it.
#[derive(Clone, Copy)]
pub struct ThreadId {
    process: libc::pid_t,
    thread: libc::pid_t,
}

impl ThreadId {
    pub fn interrupt(self) {
        // SAFETY: the call takes no pointer. It fails only if the thread has ended.
        unsafe { libc::syscall(libc::SYS_tgkill, self.process, self.thread, SIGNAL) };
    }
}

/// The calling thread.
pub struct Thread {
    pub(crate) id: ThreadId,
    timer: libc::timer_t,
    signal: libc::sigset_t,
    /// The signals that it blocks while it waits for events.
    others: libc::sigset_t,
    /// When the timer will fire.
    alarm: Nanos,
}

impl Thread {
    /// Binds the calling thread to Linux's CPU `number`, and leaves every signal to other threads.
    pub(crate) fn pin(number: u32) -> Result<Self> {
        let mut mask = vec![0u64; number as usize / 64 + 1];
        mask[number as usize / 64] = 1 << (number % 64);
        // SAFETY: zeros are valid for these C structures, and each call gets pointers to whole ones.
        unsafe {
            check(libc::sched_setaffinity(0, size_of_val(&*mask), mask.as_ptr().cast()))
                .or_cannot(format_args!("bind a thread to CPU {number}"))?;
            let (mut others, mut signal) = mem::zeroed();
            libc::sigfillset(&mut others);
            // If it were blocked, a fault in a front end's memory would end the process.
            libc::sigdelset(&mut others, libc::SIGBUS);
            libc::pthread_sigmask(libc::SIG_SETMASK, &others, ptr::null_mut());
            libc::sigdelset(&mut others, SIGNAL);
            libc::sigaddset(&mut signal, SIGNAL);
            // Only a signal with a handler can end a wait for events.
            extern "C" fn ignore(_: libc::c_int) {}
            libc::signal(SIGNAL, ignore as *const () as libc::sighandler_t);

            let id = ThreadId { process: libc::getpid(), thread: libc::gettid() };
            let (mut event, mut timer): (libc::sigevent, _) = (mem::zeroed(), ptr::null_mut());
            (event.sigev_notify, event.sigev_signo) = (libc::SIGEV_THREAD_ID, SIGNAL);
            event.sigev_notify_thread_id = id.thread;
            check(libc::timer_create(libc::CLOCK_MONOTONIC, &mut event, &mut timer))
                .or_cannot("create a timer")
                .map_err(|error| error.help("each counts as a pending signal: raise `ulimit -i`"))?;
            Ok(Self { id, timer, signal, others, alarm: Nanos::MAX })
        }
    }

    /// Arranges for an interrupt by `until`, which is after `now`. Setting the timer is costly where Linux is
    /// itself a guest, so one that will fire too soon is left to do so.
    pub fn set_alarm(&mut self, now: Nanos, until: Nanos) {
        if until < self.alarm {
            self.alarm = until;
            let setting =
                libc::itimerspec { it_interval: timespec(Nanos::ZERO), it_value: timespec(until - now) };
            // SAFETY: the timer exists, and the call only reads the setting.
            unsafe { libc::timer_settime(self.timer, 0, &setting, ptr::null_mut()) };
        }
    }

    /// Has the next [`Self::set_alarm`] set the timer, whatever the last did.
    pub(crate) fn forget_alarm(&mut self) {
        self.alarm = Nanos::MAX;
    }

    /// Sleeps until an interrupt, and takes it.
    pub(crate) fn wait(&mut self) {
        self.take(None);
    }

    /// The data of the events in an `epoll` set. If there are none and it `may_sleep`, it waits for one or for an
    /// interrupt, which it takes.
    pub(crate) fn poll(
        &mut self,
        epoll: BorrowedFd<'_>,
        may_sleep: bool,
    ) -> impl Iterator<Item = u64> + use<> {
        let mut events = [libc::epoll_event { events: 0, u64: 0 }; 32];
        let (timeout, mask) = if may_sleep { (-1, ptr::from_ref(&self.others)) } else { (0, ptr::null()) };
        // SAFETY: the call fills in at most as many events as there are, and only reads the mask.
        let count = unsafe {
            libc::epoll_pwait(epoll.as_raw_fd(), events.as_mut_ptr(), events.len() as _, timeout, mask)
        };
        if count < 0 {
            // It may have been the timer.
            self.forget_alarm();
        }
        events.into_iter().take(count.max(0) as usize).map(|event| event.u64)
    }

    /// Takes an interrupt, if one is pending.
    pub fn acknowledge(&mut self) {
        self.take(Some(&timespec(Nanos::ZERO)));
    }

    fn take(&mut self, timeout: Option<&libc::timespec>) {
        // SAFETY: zeros are a valid `siginfo_t`, which the call fills in. It only reads the rest.
        let info = unsafe {
            let mut info: libc::siginfo_t = mem::zeroed();
            libc::sigtimedwait(&self.signal, &mut info, timeout.map_or(ptr::null(), ptr::from_ref));
            info
        };
        if info.si_code == libc::SI_TIMER {
            self.alarm = Nanos::MAX;
        }
    }
}

impl Drop for Thread {
    fn drop(&mut self) {
        // SAFETY: the timer exists, and is not used again.
        unsafe { libc::timer_delete(self.timer) };
    }
}

/// Lets the process have as many open files as its hard limit allows.
pub fn allow_many_files() -> io::Result<()> {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: both calls get a pointer to a whole `rlimit`.
    unsafe {
        check(libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit))?;
        check(libc::setrlimit(libc::RLIMIT_NOFILE, &libc::rlimit { rlim_cur: limit.rlim_max, ..limit }))
    }
}

/// `count` words that are 0, and cost neither time nor memory until they are used.
pub fn zeroed_words(count: usize) -> Box<[AtomicU64]> {
    // SAFETY: zeros make an `AtomicU64`.
    unsafe { Box::new_zeroed_slice(count).assume_init() }
}

/// The error of a C function that has returned `status`.
pub fn check(status: libc::c_int) -> io::Result<()> {
    if status < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

fn timespec(time: Nanos) -> libc::timespec {
    const SECOND: u64 = Nanos::secs(1).0;
    libc::timespec { tv_sec: (time.0 / SECOND) as _, tv_nsec: (time.0 % SECOND) as _ }
}
