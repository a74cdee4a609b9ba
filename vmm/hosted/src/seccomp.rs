//! The system calls that a CPU's thread may make once it is set up. Any other kills the process.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::RawFd;

use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule, TargetArch,
};

use crate::error::{Cannot, Result};
use crate::thread::SIGNAL;

/// Allowed with any arguments: the timer, the allocator, and the end of a thread.
const ALLOWED: &[libc::c_long] = &[
    libc::SYS_rt_sigtimedwait,
    libc::SYS_clock_gettime,
    libc::SYS_timer_settime,
    libc::SYS_timer_delete,
    libc::SYS_restart_syscall,
    libc::SYS_futex,
    libc::SYS_brk,
    libc::SYS_madvise,
    libc::SYS_mremap,
    libc::SYS_munmap,
    libc::SYS_close,
    libc::SYS_gettid,
    libc::SYS_rt_sigprocmask,
    libc::SYS_rt_sigreturn,
    libc::SYS_sigaltstack,
    libc::SYS_exit,
];

/// Allowed with vhost-user ports: using the sockets that exist, and the descriptors that come over them.
const FOR_PORTS: &[libc::c_long] =
    &[libc::SYS_epoll_pwait, libc::SYS_epoll_ctl, libc::SYS_accept4, libc::SYS_recvmsg, libc::SYS_fstat];

/// These fail instead. The C library's allocator and a panic's backtrace try them, and do without.
const REFUSED: &[libc::c_long] = &[
    #[cfg(target_arch = "x86_64")]
    libc::SYS_open,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_readlink,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_stat,
    libc::SYS_openat,
    libc::SYS_readlinkat,
    libc::SYS_getcwd,
    libc::SYS_statx,
    libc::SYS_newfstatat,
    libc::SYS_sched_getaffinity,
];

/// What a run's threads use, besides memory and standard error.
#[derive(Default)]
pub struct Needs<'a> {
    pub ioctls: &'a [u64],
    pub tap: Option<RawFd>,
    pub has_ports: bool,
}

/// A filter has one action for all that it names, so there are two. Linux takes the stricter answer.
pub struct Filter([BpfProgram; 2]);

impl Filter {
    pub fn new(needs: &Needs<'_>) -> Result<Self> {
        compile(needs).map(Self).map_err(io::Error::other).or_cannot("compile the seccomp filter")
    }

    /// Confines the calling thread, permanently.
    pub fn apply(&self) -> Result {
        self.0
            .iter()
            .try_for_each(|program| seccompiler::apply_filter(program))
            .map_err(io::Error::other)
            .or_cannot("apply the seccomp filter")
    }
}

fn compile(needs: &Needs<'_>) -> std::result::Result<[BpfProgram; 2], BackendError> {
    let test = |index, how, value| SeccompCondition::new(index, SeccompCmpArgLen::Dword, how, value);
    let is = |index, value| test(index, SeccompCmpOp::Eq, value);
    let no_code = || test(2, SeccompCmpOp::MaskedEq(libc::PROT_EXEC as u64), 0);
    let anonymous = libc::MAP_ANONYMOUS as u64;
    let mut limited = vec![
        (libc::SYS_tgkill, vec![is(0, std::process::id().into())?, is(2, SIGNAL as u64)?]),
        (libc::SYS_mmap, vec![no_code()?, test(3, SeccompCmpOp::MaskedEq(anonymous), anonymous)?]),
        (libc::SYS_mprotect, vec![no_code()?]),
        (libc::SYS_write, vec![is(0, libc::STDERR_FILENO as u64)?]),
        // A debug build checks that a file is open before it closes it.
        (libc::SYS_fcntl, vec![is(1, libc::F_GETFD as u64)?]),
    ];
    for &request in needs.ioctls {
        limited.push((libc::SYS_ioctl, vec![is(1, request)?]));
    }
    if needs.has_ports {
        limited.extend([
            (libc::SYS_mmap, vec![no_code()?]),
            (libc::SYS_ioctl, vec![is(1, libc::FIONBIO as _)?]),
            // An eventfd takes 8 bytes, and a reply has no address of its own.
            (libc::SYS_write, vec![is(2, 8)?]),
            (libc::SYS_sendto, vec![is(5, 0)?]),
        ]);
    }
    if let Some(tap) = needs.tap {
        limited.extend([
            (libc::SYS_read, vec![is(0, tap as u64)?]),
            (libc::SYS_write, vec![is(0, tap as u64)?]),
        ]);
    }

    let always =
        |calls: &[libc::c_long]| calls.iter().map(|&call| (call, Vec::new())).collect::<BTreeMap<_, _>>();
    let mut known = always(&[ALLOWED, REFUSED, if needs.has_ports { FOR_PORTS } else { &[] }].concat());
    for (call, conditions) in limited {
        known.entry(call).or_default().push(SeccompRule::new(conditions)?);
    }
    let arch = TargetArch::try_from(std::env::consts::ARCH)?;
    let program = |rules, named, others| SeccompFilter::new(rules, others, named, arch)?.try_into();
    Ok([
        program(always(REFUSED), SeccompAction::Errno(libc::EPERM as u32), SeccompAction::Allow)?,
        program(known, SeccompAction::Allow, SeccompAction::KillProcess)?,
    ])
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::os::fd::AsRawFd;
    use std::os::unix::process::ExitStatusExt;
    use std::process::Command;
    use std::{env, fs, net, thread};

    use super::*;

    /// Runs the test `name` in a process of its own, where it does `action` in a thread that is
    /// confined as loosely as any.
    fn is_fatal(name: &str, action: impl FnOnce() + Send) -> bool {
        const CHILD: &str = "LAGVISOR_TEST_CONFINED";
        if env::var_os(CHILD).is_some() {
            let filter = Filter::new(&Needs { has_ports: true, ..Needs::default() }).unwrap();
            thread::scope(|scope| _ = scope.spawn(|| filter.apply().map(|()| action()).unwrap()));
            std::process::exit(0);
        }
        let mut child = Command::new("sh");
        child.args(["-c", "ulimit -c 0; exec \"$@\"", "sh"]).arg(env::current_exe().unwrap());
        let status = child.arg(name).env(CHILD, "1").output().unwrap().status;
        status.signal() == Some(libc::SIGSYS)
    }

    #[test]
    fn a_socket_is_fatal() {
        assert!(is_fatal("a_socket_is_fatal", || _ = net::UdpSocket::bind("127.0.0.1:0")));
    }

    #[test]
    fn another_file_is_fatal() {
        let (_reader, mut writer) = io::pipe().unwrap();
        assert!(is_fatal("another_file_is_fatal", move || _ = writer.write(b"x")));
    }

    #[test]
    fn new_code_is_fatal() {
        let code = || _ = memmap2::MmapMut::map_anon(4096).unwrap().make_exec();
        assert!(is_fatal("new_code_is_fatal", code));
    }

    #[test]
    fn a_confined_thread_allocates_and_uses_its_tap_but_opens_nothing() {
        let (mut tap, mut outside) = io::pipe().unwrap();
        outside.write_all(b"frame").unwrap();
        let confined = thread::spawn(move || {
            Filter::new(&Needs { tap: Some(tap.as_raw_fd()), ..Needs::default() }).unwrap().apply().unwrap();
            let mut buffer = vec![0; 64 << 20];
            (tap.read(&mut buffer).ok(), fs::File::open("/").map_err(|error| error.raw_os_error()).err())
        });
        assert_eq!(confined.join().unwrap(), (Some(5), Some(Some(libc::EPERM))));
    }
}
