//! Ctrl-Z and `fg`. Each QEMU has a process group of its own, which the terminal's signals do not reach, so this
//! process stops those groups with itself and resumes them with itself.

use std::sync::{Mutex, MutexGuard, Once, PoisonError};
use std::{io, thread};

use signal_hook::consts::{SIGCONT, SIGSTOP, SIGTSTP};
use signal_hook::iterator::Signals;

/// The process groups of the QEMUs that are running.
static GROUPS: Mutex<Vec<u32>> = Mutex::new(Vec::new());

/// Has `group` stop and resume with this process.
pub fn add(group: u32) {
    static ONCE: Once = Once::new();
    // If this fails, QEMU runs on until its trace ring is full, and the run is none the worse.
    ONCE.call_once(|| _ = forward_stops());
    groups().push(group);
}

/// Call this as soon as `group` has ended, since its number may then be given to another.
pub fn remove(group: u32) {
    groups().retain(|&other| other != group);
}

/// Keeps `group` stopped while `work` is done, unless it has ended.
pub fn stopped<R>(group: u32, work: impl FnOnce() -> R) -> R {
    let send = |number| groups().iter().filter(|&&other| other == group).for_each(|_| signal(group, number));
    send(SIGSTOP);
    let result = work();
    send(SIGCONT);
    result
}

fn groups() -> MutexGuard<'static, Vec<u32>> {
    GROUPS.lock().unwrap_or_else(PoisonError::into_inner)
}

fn forward_stops() -> io::Result<()> {
    let mut signals = Signals::new::<_, i32>([])?;
    let handle = signals.handle();
    thread::Builder::new().stack_size(64 << 10).spawn(move || {
        for _ in &mut signals {
            let groups = groups();
            groups.iter().for_each(|&group| signal(group, SIGSTOP));
            // This returns when the process is resumed.
            _ = signal_hook::low_level::emulate_default_handler(SIGTSTP);
            groups.iter().for_each(|&group| signal(group, SIGCONT));
        }
    })?;
    handle.add_signal(SIGTSTP)
}

fn signal(group: u32, signal: i32) {
    // SAFETY: the call takes no pointer, and the group is one that this process has made.
    unsafe { libc::killpg(group as libc::pid_t, signal) };
}
