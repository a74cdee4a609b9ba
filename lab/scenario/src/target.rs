//! Where a run takes place, and by which clock.

use std::fmt;
use std::ops::ControlFlow;
use std::path::PathBuf;

use clap::ValueEnum;
use lagvisor_abi::{Clock, Plan, Record, Source};
use lagvisor_base::error::Result;

/// Takes a run's records, some of one kernel at a time: each kernel's in order, and the host's `End` after all that count.
/// `Break` asks the launcher to interrupt the run.
pub type Sink<'a> = dyn FnMut(Source, &[Record]) -> ControlFlow<()> + 'a;

/// Something that runs a plan to its end. After an error, what the sink has taken is still reported.
pub type Launcher = fn(Target, &Plan, &mut Sink<'_>) -> Result<()>;

/// An instruction set that QEMU emulates.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Arch {
    #[value(name = "x86_64", aliases = ["x86-64", "amd64", "x64"])]
    X86_64,
    #[value(alias = "s390")]
    S390x,
}

impl Arch {
    /// Its name on the command line, and in `qemu-system-NAME`.
    pub fn name(self) -> &'static str {
        match self {
            Self::X86_64 => "x86_64",
            Self::S390x => "s390x",
        }
    }
}

/// A build of Linux.
#[derive(Debug, PartialEq, Eq)]
pub struct LinuxKernel {
    /// What stands for it among policies: `linux-6.12`, or the path of an image as it was given.
    pub name: String,
    /// As `uname -r` has it.
    pub release: String,
    pub image: PathBuf,
}

impl LinuxKernel {
    /// Whether a fair thread can ask it for a slice, as one can from 6.12 on.
    pub fn has_task_slices(&self) -> bool {
        let numbers =
            self.release.split(|c: char| !c.is_ascii_digit()).map_while(|it| it.parse::<u32>().ok());
        numbers.ge([6, 12])
    }
}

/// A platform, with all that there is to choose about it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    /// The bare-metal hypervisor on an emulated machine.
    Qemu { arch: Arch, clock: Clock },
    /// The hypervisor as a Linux process.
    Kvm,
    /// The same with vhost-user ports. Only its VMs need KVM.
    Serve,
    /// The simulator.
    Sim,
    /// The scenario's threads under real Linux, on an emulated machine in virtual time.
    Linux(&'static LinuxKernel),
}

impl Target {
    /// What makes its time pass.
    pub fn clock(self) -> Clock {
        match self {
            Self::Qemu { clock, .. } => clock,
            Self::Kvm | Self::Serve => Clock::Real,
            Self::Sim | Self::Linux(_) => Clock::Modelled,
        }
    }

    /// Its kernel, if it is Linux.
    pub fn linux(self) -> Option<&'static LinuxKernel> {
        if let Self::Linux(kernel) = self { Some(kernel) } else { None }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Qemu { arch, clock: Clock::Real } => write!(f, "QEMU {}, real clock", arch.name()),
            Self::Qemu { arch, .. } => write!(f, "QEMU {}, virtual clock (modelled time)", arch.name()),
            Self::Kvm => f.write_str("KVM, real clock"),
            Self::Serve => f.write_str("this machine's threads, real clock"),
            Self::Sim => f.write_str("the simulator (simulated time)"),
            Self::Linux(kernel) => write!(f, "Linux {} under QEMU (virtual time)", kernel.release),
        }
    }
}
