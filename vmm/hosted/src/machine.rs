//! One run: its VMs, the threads that are its CPUs, and what those share.

use std::ops::ControlFlow;
use std::os::fd::AsRawFd;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use std::{panic, thread as threads};

use lagvisor_abi::{Plan, Ring, Window};
use lagvisor_sched::{CpuId, Nanos};
use lagvisor_vmm::{Hardware, Interrupt, RealTime, Vmm};

use crate::cpu::Cpu;
use crate::error::{Cannot, Error, Result};
use crate::guests::{Counter, Guests};
use crate::interrupts::Interrupts;
use crate::seccomp::{Filter, Needs};
use crate::thread::{self, ThreadId, zeroed_words};
use crate::{Socket, Tap, mapping};

/// The records that the host's ring holds.
const RING_SLOTS: usize = 1 << 17;

/// The threads that are the host's CPUs, as its kernel sees them.
pub(crate) struct Threads {
    /// Each is set before its doorbell listens.
    pub thread_ids: Vec<OnceLock<ThreadId>>,
    /// The nanoseconds that Linux has taken from each.
    pub stolen: Vec<AtomicU64>,
    counter: Counter,
    ring: Box<[AtomicU64]>,
    /// The thread that reads it.
    reader: threads::Thread,
    /// Why they must all stop at once.
    failure: OnceLock<Error>,
}

impl Hardware for Threads {
    #[inline]
    fn counter(&self) -> u64 {
        (self.counter.read)()
    }

    fn send_ipi(&self, cpu: CpuId) {
        self.thread_ids[cpu.index()].get().inspect(|thread| thread.interrupt());
    }

    #[inline]
    fn ring(&self) -> Ring<'_> {
        Ring::new(&self.ring)
    }

    fn wait_for_reader(&self) -> ControlFlow<()> {
        self.reader.unpark();
        // Unlike a sleep, this is a system call that the seccomp filter allows.
        threads::park_timeout(Duration::from_micros(200));
        if self.failure.get().is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }

    fn stolen(&self, cpu: CpuId) -> Nanos {
        Nanos(self.stolen[cpu.index()].load(SeqCst))
    }
}

/// A plan that is ready to run.
pub struct Machine {
    pub(crate) vmm: Vmm,
    pub(crate) guests: Option<Box<dyn Guests>>,
    windows: Vec<Window>,
    pub(crate) host: Arc<RealTime<Threads>>,
    pub(crate) filter: Filter,
    /// How many vhost-user ports it has, and if any, what they and the tap raise.
    pub(crate) ports: u16,
    pub(crate) interrupts: Option<Arc<Interrupts>>,
    /// The CPUs that have stopped.
    stopped: AtomicUsize,
    /// The CPUs that are still setting up.
    absent: AtomicUsize,
    started: AtomicBool,
    interrupted: AtomicBool,
}

impl Machine {
    /// Loads `plan`, whose clock must be real. It needs `guests` if it has VMs, and one of `sockets` for each of its
    /// ports. With a `tap`, it must have an uplink.
    pub fn new(
        plan: &Plan,
        guests: Option<Box<dyn Guests>>,
        tap: Option<Tap>,
        sockets: &[Socket],
    ) -> Result<Self> {
        let cpus = || plan.host.topology.cpus();
        let threads = Threads {
            thread_ids: cpus().map(|_| OnceLock::new()).collect(),
            stolen: cpus().map(|_| 0.into()).collect(),
            counter: guests.as_ref().map_or(Counter::MONOTONIC, |guests| guests.counter()),
            ring: zeroed_words(Ring::bytes(RING_SLOTS) / 8),
            reader: threads::current(),
            failure: OnceLock::new(),
        };
        let windows = guests.as_ref().map(|guests| guests.windows()).unwrap_or_default();
        let host = RealTime::new(threads, cpus().count(), windows.clone());
        let host = Arc::new(if plan.has_ports() { host.without_ticks() } else { host });
        let vmm = Vmm::new(plan, windows.clone(), host.clone());
        let filter = Filter::new(&Needs {
            ioctls: guests.as_ref().map_or(&[], |guests| guests.ioctls()),
            tap: tap.as_ref().map(|tap| tap.fd().as_raw_fd()),
            has_ports: plan.has_ports(),
        })?;
        let interrupts = plan.has_ports().then(|| listen(&vmm, sockets, tap.as_ref()));
        let interrupts = interrupts.transpose().or_cannot("watch the sockets")?;
        if let Some(tap) = tap {
            vmm.attach(Box::new(tap));
        }
        Ok(Self {
            vmm,
            guests,
            windows,
            host,
            filter,
            ports: sockets.len() as u16,
            interrupts,
            stopped: 0.into(),
            absent: cpus().count().into(),
            started: false.into(),
            interrupted: false.into(),
        })
    }

    /// Where the host's records go.
    pub fn ring(&self) -> Ring<'_> {
        self.host.hardware.ring()
    }

    /// Where each guest's go.
    pub fn guest_rings(&self) -> impl Iterator<Item = Ring<'_>> {
        self.windows.iter().map(Window::ring)
    }

    /// Runs the plan, once, with its CPUs on those of Linux's that `pins` lists. Meanwhile this thread calls
    /// `watch` again and again, which may interrupt the run. It is unparked when a ring is full, or a CPU has stopped.
    pub fn run(&self, pins: &[u32], mut watch: impl FnMut() -> ControlFlow<()>) -> Result {
        assert_eq!(pins.len(), self.host.hardware.thread_ids.len());
        threads::scope(|scope| {
            let spawn = |(index, &pin)| {
                let serve = move || {
                    self.guard(|| Cpu::run(self, CpuId::from_index(index), pin));
                    self.stopped.fetch_add(1, SeqCst);
                    self.host.hardware.reader.unpark();
                };
                let thread = threads::Builder::new().name(format!("cpu{index}")).spawn_scoped(scope, serve);
                thread.or_cannot("start a thread").map_err(|error| self.abandon(error)).ok()
            };
            let cpus: Vec<_> = pins.iter().enumerate().map_while(spawn).collect();
            self.guard(|| {
                while self.stopped.load(SeqCst) < cpus.len() {
                    mapping::release_unused();
                    if watch().is_break() {
                        // A CPU ends the run: that writes a record, and so may wait for this thread.
                        self.interrupted.store(true, SeqCst);
                        self.host.kick_all();
                    }
                }
                Ok(())
            });
        });
        let finish = || self.guests.iter().try_for_each(|guests| guests.finish());
        self.host.hardware.failure.get().cloned().map_or_else(finish, Err)
    }

    /// Does `work`, and stops every CPU if it fails.
    fn guard(&self, work: impl FnOnce() -> Result) {
        let outcome = panic::catch_unwind(panic::AssertUnwindSafe(work));
        if let Err(error) = outcome.unwrap_or_else(|_| Err(Error::new("the hypervisor panicked"))) {
            self.abandon(error);
        }
    }

    fn abandon(&self, error: Error) {
        self.host.hardware.failure.get_or_init(|| error);
        self.host.kick_all();
    }

    pub(crate) fn is_abandoned(&self) -> bool {
        self.host.hardware.failure.get().is_some()
    }

    pub(crate) fn is_interrupted(&self) -> bool {
        self.interrupted.load(SeqCst)
    }

    pub(crate) fn has_started(&self) -> bool {
        self.started.load(SeqCst)
    }

    /// Notes that a CPU is ready. The last one starts the clock.
    pub(crate) fn arrive(&self) {
        if self.absent.fetch_sub(1, SeqCst) == 1 {
            self.guests.iter().for_each(|guests| guests.start());
            self.host.start(self.host.hardware.counter.scale);
            self.started.store(true, SeqCst);
            self.host.kick_all();
        }
    }
}

/// Gives the ports of `vmm` their `sockets`, and returns the set that those and the `tap` are in.
fn listen(vmm: &Vmm, sockets: &[Socket], tap: Option<&Tap>) -> std::io::Result<Arc<Interrupts>> {
    // Each queue takes two descriptors.
    _ = thread::allow_many_files();
    mapping::catch_losses()?;
    let interrupts = Arc::new(Interrupts::new()?);
    for (port, socket) in (0..).zip(sockets) {
        vmm.listen(port, socket.listener(port, &interrupts)?);
    }
    tap.iter().try_for_each(|tap| interrupts.add(tap.fd(), Interrupt::Link))?;
    Ok(interrupts)
}
