//! One run: its VMs, the threads that are its CPUs, and what those share.

use std::ops::ControlFlow;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, OnceLock};
use std::{panic, thread as threads};

use lagvisor_abi::boot::Timebase;
use lagvisor_abi::{Plan, Record, Ring};
use lagvisor_runtime::Platform;
use lagvisor_sched::{CpuId, Nanos};
use lagvisor_vmm::{Doorbell, Vmm};

use crate::cpu::Cpu;
use crate::error::{Cannot, Error, Result};
use crate::memory::zeroed_words;
use crate::seccomp::Filter;
use crate::thread::{self, Address, counter};
use crate::vm::Vm;
use crate::{Device, Tap};

/// The records that the host's ring holds.
const RING_SLOTS: usize = 1 << 17;
/// Closing a VM is mostly a wait of some milliseconds, so this many are closed at once.
const CLOSERS: usize = 32;

/// The host, as its kernel sees it.
pub(crate) struct Board {
    timebase: Timebase,
    pub doorbells: Vec<Doorbell>,
    /// Each is set before its doorbell listens.
    pub threads: Vec<OnceLock<Address>>,
    /// The nanoseconds that Linux has taken from each.
    pub stolen: Vec<AtomicU64>,
    ring: Box<[AtomicU64]>,
}

impl Platform for Board {
    fn now(&self) -> Nanos {
        self.timebase.at(counter())
    }

    fn kick(&self, cpu: CpuId) {
        if self.doorbells[cpu.index()].ring() {
            self.threads[cpu.index()].get().inspect(|thread| thread.interrupt());
        }
    }

    fn record(&self, record: Record) {
        Ring::new(&self.ring).push(&record);
    }

    fn stolen(&self, cpu: CpuId, _: Nanos) -> Nanos {
        Nanos(self.stolen[cpu.index()].load(SeqCst))
    }
}

/// A plan that is ready to run.
pub struct Machine {
    pub(crate) vmm: Vmm,
    pub(crate) vms: Vec<Vm>,
    pub(crate) board: Arc<Board>,
    pub(crate) device: Device,
    pub(crate) filter: Filter,
    /// The length of a count of the counter, for [`Timebase::start`].
    scale: u64,
    /// The least time that any CPU has measured for an exit, in counts.
    exit_cost: AtomicU64,
    /// The CPUs that are still setting up.
    absent: AtomicUsize,
    started: AtomicBool,
    interrupted: AtomicBool,
    failure: OnceLock<Error>,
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
        let board = Arc::new(Board {
            timebase: Timebase::default(),
            doorbells: cpus().map(|_| Doorbell::default()).collect(),
            threads: cpus().map(|_| OnceLock::new()).collect(),
            stolen: cpus().map(|_| 0.into()).collect(),
            ring: zeroed_words(Ring::bytes(RING_SLOTS) / 8),
        });
        let vmm = Vmm::new(plan, vms.iter().map(|vm| vm.memory.window.clone()).collect(), board.clone());
        let filter = Filter::new(tap.as_ref().map(Tap::fd))?;
        if let Some(tap) = tap {
            vmm.attach(Box::new(tap));
        }
        Ok(Self {
            vmm,
            vms,
            board,
            device,
            filter,
            scale,
            exit_cost: u64::MAX.into(),
            absent: cpus().count().into(),
            started: false.into(),
            interrupted: false.into(),
            failure: OnceLock::new(),
        })
    }

    /// Where the host's records go.
    pub fn ring(&self) -> Ring<'_> {
        Ring::new(&self.board.ring)
    }

    /// Where each guest's go.
    pub fn guest_rings(&self) -> impl Iterator<Item = Ring<'_>> {
        self.vms.iter().map(|vm| vm.memory.window.ring())
    }

    /// Runs the plan, once, with its CPUs on those of Linux's that `pins` lists. Meanwhile this thread calls
    /// `watch` again and again, which may interrupt the run.
    pub fn run(&self, pins: &[u32], mut watch: impl FnMut() -> ControlFlow<()>) -> Result {
        assert_eq!(pins.len(), self.board.doorbells.len());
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
                        self.interrupted.store(true, SeqCst);
                        self.vmm.interrupt();
                    }
                }
                Ok(())
            });
        });
        self.failure.get().cloned().map_or_else(|| self.device.check_counter(), Err)
    }

    /// Does `work`, and stops every CPU if it fails.
    fn guard(&self, work: impl FnOnce() -> Result) {
        let outcome = panic::catch_unwind(panic::AssertUnwindSafe(work));
        if let Err(error) = outcome.unwrap_or_else(|_| Err(Error::new("the hypervisor panicked"))) {
            self.abandon(error);
        }
    }

    fn abandon(&self, error: Error) {
        self.failure.get_or_init(|| error);
        self.kick_all();
    }

    pub(crate) fn is_abandoned(&self) -> bool {
        self.failure.get().is_some()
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
            let timebases = self.vms.iter().map(|vm| vm.memory.timebase()).chain([&self.board.timebase]);
            let origin = counter();
            timebases.for_each(|timebase| timebase.start(origin, self.scale));
            self.started.store(true, SeqCst);
            self.kick_all();
        }
    }

    fn kick_all(&self) {
        (0..self.board.doorbells.len()).for_each(|cpu| self.board.kick(CpuId::from_index(cpu)));
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        let share = self.vms.len().div_ceil(CLOSERS);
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
