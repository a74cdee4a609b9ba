//! A scenario after checking: everything that a platform needs for one run, with every name resolved.

use alloc::string::String;
use alloc::vec::Vec;

use lagvisor_sched::{Config, CpuId, GroupId, GroupSpec, Nanos, Rule, TaskSpec, Topology};
use serde::{Deserialize, Serialize};

use crate::{Costs, Layout, NetPlan, Program, RingFormat, Step, SwitchPlan};

/// A VM: its index in [`Plan::vms`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct VmId(pub u16);

impl VmId {
    /// The VM at `index`.
    pub const fn from_index(index: usize) -> Self {
        Self(index as u16)
    }

    /// Its index.
    pub const fn index(self) -> usize {
        self.0 as usize
    }
}

/// One run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    /// The longest that the run may take.
    pub duration: Nanos,
    /// Whether it ends once all threads with a `repeat` have ended, if there are any.
    pub until_done: bool,
    /// The host's kernel.
    pub host: KernelPlan,
    /// Its VMs.
    pub vms: Vec<VmPlan>,
    /// The switch between them.
    pub switch: SwitchPlan,
    /// What `[linux]` sets, where the platform is Linux.
    pub linux: Vec<crate::linux::Setting>,
}

/// What makes time pass.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Clock {
    /// The machine's own counter.
    Real,
    /// `run` steps and stated costs alone: the simulator, and the virtual clock under QEMU.
    Modelled,
}

/// What one kernel runs, be it the host or a guest.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct KernelPlan {
    /// The same in every kernel of a run, as are the next three.
    pub clock: Clock,
    /// What things take on a modelled clock.
    pub costs: Costs,
    /// With a thread's name, the seed of its random stream.
    pub seed: u64,
    /// Whether the scheduler also records the numbers behind each decision.
    pub explain: bool,
    /// Its CPUs or vCPUs.
    pub topology: Topology,
    /// The name of its policy, which gives the rule; or the path of a script.
    pub policy: String,
    /// The rule itself, if the policy is a script.
    #[serde(skip)]
    pub script: ScriptRule,
    /// The policy's preset, after the scenario's changes.
    pub config: Config,
    /// Its tasks, by `TaskId`.
    pub tasks: Vec<TaskPlan>,
    /// Its groups, by `GroupId`. On the host, each VM is one.
    pub groups: Vec<GroupPlan>,
    /// What its threads do. Instances share a program unless it names objects by instance.
    pub programs: Vec<Program>,
    /// The number of its semaphores.
    pub semaphores: u32,
    /// The number of its mutexes.
    pub mutexes: u32,
    /// The number of its conditions.
    pub conditions: u32,
    /// The number of its timers that have names.
    pub timers: u32,
    /// For each barrier, the number of threads that name it.
    pub barriers: Vec<u32>,
}

/// A rule that is not built in. It exists in one process only, and so runs only in the simulator.
#[derive(Clone, Copy, Default)]
pub struct ScriptRule(pub Option<&'static dyn Rule>);

impl PartialEq for ScriptRule {
    fn eq(&self, other: &Self) -> bool {
        self.0.map(core::ptr::from_ref) == other.0.map(core::ptr::from_ref)
    }
}

impl core::fmt::Debug for ScriptRule {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        f.debug_tuple("ScriptRule").field(&self.0.is_some()).finish()
    }
}

/// One task of a kernel.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TaskPlan {
    /// Its full name, unique in the run: `hog/3`, `db/vcpu0`, `db/query/1`.
    pub name: String,
    /// What it asks of the scheduler.
    pub spec: TaskSpec,
    /// What it is.
    pub role: Role,
}

/// One group of a kernel's tasks.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GroupPlan {
    /// The name of its `[[group]]` table, or of its VM or vCPU.
    pub name: String,
    /// Its shares, its quota and its parent.
    pub spec: GroupSpec,
}

/// What a task is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Role {
    /// A thread that follows a program.
    Thread {
        /// An index into [`KernelPlan::programs`].
        program: u32,
        /// When it first wakes.
        start: Nanos,
        /// How many passes it makes; `None` for ever.
        repeat: Option<u64>,
    },
    /// On the host: a vCPU. A VM's vCPUs are listed in order.
    Vcpu {
        /// Its VM.
        vm: VmId,
        /// What the guest calls it.
        index: CpuId,
    },
    /// On the host: the I/O worker of one queue pair.
    Worker {
        /// Its VM.
        vm: VmId,
        /// Its queue pair.
        queue: u16,
    },
    /// On the host: delivers the interrupts that workers on one CPU defer to it.
    Helper {
        /// The CPU that it is bound to.
        cpu: CpuId,
    },
    /// On the host: moves frames between the switch and the platform's link to the outside.
    Uplink,
    /// In a guest: runs the driver and TCP for one queue pair, whose interrupt wakes it.
    Poller {
        /// Its queue pair.
        queue: u16,
    },
    /// On the host: answers the messages on the socket of a vhost-user port.
    PortControl {
        /// An index into [`SwitchPlan::ports`].
        port: u16,
    },
    /// On the host: one of that port's I/O workers.
    PortWorker {
        /// Likewise.
        port: u16,
    },
}

/// One VM.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct VmPlan {
    /// Its name.
    pub name: String,
    /// The host's group that has its shares and quota.
    pub group: GroupId,
    /// The part that its guest is given.
    pub guest: GuestPlan,
}

/// What a guest is told at boot.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GuestPlan {
    /// Which VM it is.
    pub id: VmId,
    /// Its kernel.
    pub kernel: KernelPlan,
    /// Its network device, if it has one.
    pub net: Option<NetPlan>,
}

impl Plan {
    /// The host's kernel, and then each guest's.
    pub fn kernels(&self) -> impl Iterator<Item = &KernelPlan> {
        [&self.host].into_iter().chain(self.vms.iter().map(|vm| &vm.guest.kernel))
    }

    /// One of them.
    pub fn kernel(&self, source: crate::Source) -> &KernelPlan {
        match source {
            crate::Source::Host => &self.host,
            crate::Source::Guest(vm) => &self.vms[vm.index()].guest.kernel,
        }
    }

    /// The first policy that is a script, if any is.
    pub fn script(&self) -> Option<&str> {
        self.kernels().find(|kernel| kernel.script.0.is_some()).map(|kernel| kernel.policy.as_str())
    }

    /// Whether anything is on its switch.
    pub fn has_network(&self) -> bool {
        self.has_ports() || self.vms.iter().any(|vm| vm.guest.net.is_some())
    }

    /// Whether it has vhost-user ports. Then work may come from outside at any time.
    pub fn has_ports(&self) -> bool {
        !self.switch.ports.is_empty()
    }

    /// Whether any VM has packed rings. Under QEMU, the uplink then has them too.
    pub fn has_packed_rings(&self) -> bool {
        self.vms.iter().any(|vm| vm.guest.net.as_ref().is_some_and(|net| net.ring == RingFormat::Packed))
    }

    /// Whether any guest runs a program in Rust, which unlike a list of steps may never yield.
    pub fn has_calls(&self) -> bool {
        let programs = self.vms.iter().flat_map(|vm| &vm.guest.kernel.programs);
        programs.flat_map(|program| &program.steps).any(|step| matches!(step, Step::Call(_)))
    }
}

impl Role {
    /// The VM that the host runs this task for.
    pub fn vm(self) -> Option<VmId> {
        match self {
            Self::Vcpu { vm, .. } | Self::Worker { vm, .. } => Some(vm),
            _ => None,
        }
    }
}

impl KernelPlan {
    /// The group `first`, its parent, and so on up to the top level.
    pub fn ancestry(&self, first: Option<GroupId>) -> impl Iterator<Item = GroupId> + Clone {
        core::iter::successors(first, |group| self.groups[group.index()].spec.parent)
    }

    /// A policy's `text`, with the task's name for each `task#N`. A policy knows no names.
    pub fn with_names(&self, text: &str) -> String {
        let mut parts = text.split("task#");
        let mut named = String::from(parts.next().unwrap_or_default());
        for part in parts {
            let rest = part.trim_start_matches(|c: char| c.is_ascii_digit());
            match part[..part.len() - rest.len()].parse().ok().and_then(|index: usize| self.tasks.get(index))
            {
                Some(task) => named.extend([&task.name, rest]),
                None => named.extend(["task#", part]),
            }
        }
        named
    }

    /// The number of threads that have a `repeat`, and so an end.
    pub fn finite_threads(&self) -> usize {
        self.tasks.iter().filter(|task| matches!(task.role, Role::Thread { repeat: Some(_), .. })).count()
    }
}

impl GuestPlan {
    /// How the memory that it shares with its host is laid out.
    pub fn layout(&self) -> Layout {
        Layout::new(self.kernel.topology.cpu_count(), self.kernel.tasks.len(), self.net.as_ref())
    }

    /// The heap that it needs, apart from that memory.
    pub fn heap_bytes(&self) -> usize {
        let kernel = &self.kernel;
        let steps: usize = kernel.programs.iter().map(|program| program.steps.len()).sum();
        let net = self.net.as_ref().map_or(0, |net| net.heap_bytes(kernel));
        (512 << 10)
            + (kernel.tasks.len() + kernel.topology.cpu_count()) * (8 << 10)
            + (steps + 2 * kernel.groups.len()) * 256
            + net
    }
}
