//! One run: its VMs, the threads that are its CPUs, and what those share.

use std::ops::ControlFlow;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use std::{panic, thread as threads};

use lagvisor_abi::{Plan, Ring};
use lagvisor_sched::{CpuId, Nanos};
use lagvisor_vmm::{Hardware, RealTime, Vmm};

use crate::cpu::Cpu;
use crate::error::{Cannot, Error, Result};
use crate::memory::zeroed_words;
use crate::seccomp::Filter;
use crate::thread::{self, ThreadId, counter};
use crate::vm::Vm;
use crate::{Device, Tap};

/// The records that the host's ring holds.
const RING_SLOTS: usize = 1 << 17;
/// Closing a VM is mostly a wait of some milliseconds, so this many are closed at once.
const CLOSING_THREADS: usize = 32;

/// The threads that are the host's CPUs, as its kernel sees them.
pub(crate) struct Threads {
    /// Each is set before its doorbell listens.
    pub thread_ids: Vec<OnceLock<ThreadId>>,
    /// The nanoseconds that Linux has taken from each.
    pub stolen: Vec<AtomicU64>,
    ring: Box<[AtomicU64]>,
    /// Why they must all stop at once.
    failure: OnceLock<Error>,
}

impl Hardware for Threads {
    #[inline]
    fn counter(&self) -> u64 {
        counter()
    }

    fn send_ipi(&self, cpu: CpuId) {
        self.thread_ids[cpu.index()].get().inspect(|thread| thread.interrupt());
    }

    #[inline]
    fn ring(&self) -> Ring<'_> {
        Ring::new(&self.ring)
    }

    fn wait_for_reader(&self) -> ControlFlow<()> {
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
    pub(crate) vms: Vec<Vm>,
    pub(crate) host: Arc<RealTime<Threads>>,
    pub(crate) device: Device,
    pub(crate) filter: Filter,
    /// The length of a count of the counter, for [`RealTime::start`].
    scale: u64,
    /// The least time that any CPU has measured for an exit, in counts.
    exit_cost: AtomicU64,
    /// The CPUs that are still setting up.
    absent: AtomicUsize,
    started: AtomicBool,
    interrupted: AtomicBool,
}

impl Machine {
    /// Loads `plan`, whose clock must be real, with a guest image for each of its VMs. With a `tap`, it must
    /// have an uplink.
    pub fn new(device: Device, plan: &Plan, images: &[&[u8]], tap: Option<Tap>) -> Result<Self> {
        // Each VM takes a file, and another for each CPU. If that is too many, opening one will say so.
        let _ = thread::allow_many_files();
        let vms = plan.vms.iter().zip(images).map(|(vm, image)| Vm::new(&device, plan, vm, image));
        let vms = vms.collect::<Result<Vec<_>>>()?;
        let scale = (Nanos::millis(1).0 << 32) / u64::from(device.counter_khz);
        let cpus = || plan.host.topology.cpus();
        let threads = Threads {
            thread_ids: cpus().map(|_| OnceLock::new()).collect(),
            stolen: cpus().map(|_| 0.into()).collect(),
            ring: zeroed_words(Ring::bytes(RING_SLOTS) / 8),
            failure: OnceLock::new(),
        };
        let windows: Vec<_> = vms.iter().map(|vm| vm.memory.window.clone()).collect();
        let host = Arc::new(RealTime::new(threads, cpus().count(), windows.clone()));
        let vmm = Vmm::new(plan, windows, host.clone());
        let filter = Filter::new(tap.as_ref().map(Tap::fd))?;
        if let Some(tap) = tap {
            vmm.attach(Box::new(tap));
        }
        Ok(Self {
            vmm,
            vms,
            host,
            device,
            filter,
            scale,
            exit_cost: u64::MAX.into(),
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
        self.vms.iter().map(|vm| vm.memory.window.ring())
    }

    /// Runs the plan, once, with its CPUs on those of Linux's that `pins` lists. Meanwhile this thread calls
    /// `watch` again and again, which may interrupt the run.
    pub fn run(&self, pins: &[u32], mut watch: impl FnMut() -> ControlFlow<()>) -> Result {
        assert_eq!(pins.len(), self.host.hardware.thread_ids.len());
        threads::scope(|scope| {
            let spawn = |(index, &pin)| {
                let serve = move || self.guard(|| Cpu::run(self, CpuId::from_index(index), pin));
                let thread = threads::Builder::new().name(format!("cpu{index}")).spawn_scoped(scope, serve);
                thread.or_cannot("start a thread").map_err(|error| self.abandon(error)).ok()
            };
            let cpus: Vec<_> = pins.iter().enumerate().map_while(spawn).collect();
            self.guard(|| {
                while cpus.iter().any(|cpu| !cpu.is_finished()) {
                    if watch().is_break() {
                        // A CPU ends the run: that writes a record, and so may wait for this thread.
                        self.interrupted.store(true, SeqCst);
                        self.host.kick_all();
                    }
                }
                Ok(())
            });
        });
        self.host.hardware.failure.get().cloned().map_or_else(|| self.device.check_counter(), Err)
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

    /// Notes that a CPU is ready, and how many counts an exit took it. The last one starts the clock.
    pub(crate) fn arrive(&self, exit_cost: Option<u64>) {
        self.exit_cost.fetch_min(exit_cost.unwrap_or(u64::MAX), SeqCst);
        if self.absent.fetch_sub(1, SeqCst) == 1 {
            let exit_cost = self.exit_cost.load(SeqCst).saturating_mul(self.scale) >> 32;
            self.vms.iter().for_each(|vm| vm.memory.window.exit_cost().store(exit_cost, SeqCst));
            self.host.start(self.scale);
            self.started.store(true, SeqCst);
            self.host.kick_all();
        }
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        let share = self.vms.len().div_ceil(CLOSING_THREADS);
        threads::scope(|scope| {
            while self.vms.len() > share {
                let some = self.vms.split_off(self.vms.len() - share);
                // If there is no thread to be had, they are closed here.
                let _ = threads::Builder::new().spawn_scoped(scope, || drop(some));
            }
            self.vms.clear();
        });
    }
}
