//! `cargo xtask bench`: lagvisor beside its peers, as ratios taken in one run. One module a topic.

pub mod compare;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod kvm;
pub mod linux;
mod network;
mod scheduler;
mod traces;
mod waker;

use crate::Job;

pub const GROUPS: &[Job] = &[
    Job {
        name: "sched",
        about: "the runqueue and wake-ups, against the axsched crate",
        run: scheduler::sched,
    },
    Job { name: "sim", about: "the simulator's speed and memory", run: scheduler::sim },
    Job { name: "tcp", about: "TCP between guests, against Linux with no VMs", run: network::tcp },
    Job { name: "vhost", about: "TCP between guests, against KVM and vhost-net", run: network::vhost },
    Job { name: "frames", about: "raw frames, against a bare copy loop", run: network::frames },
    Job {
        name: "latency",
        about: "request and response beside hog VMs, against alone",
        run: network::latency,
    },
    Job { name: "scaling", about: "TCP with other connections, queues and MTUs", run: network::scaling },
    Job { name: "waker", about: "hogs and a periodic waker, against Linux and rt-app", run: waker::run },
    Job { name: "traces", about: "reading a trace of 1 GB, against awk", run: traces::reading },
    Job {
        name: "page",
        about: "drawing a million events, against a hundredth of them",
        run: traces::drawing,
    },
    Job {
        name: "accounting",
        about: "`report` of Linux's traces, against Linux's own figures",
        run: linux::accounting::check,
    },
    #[cfg(all(target_os = "linux", target_arch = "x86_64"))]
    Job { name: "kvm-tcp", about: "TCP between guests on KVM, against this machine's Linux", run: kvm::tcp },
    #[cfg(all(target_os = "linux", target_arch = "x86_64"))]
    Job { name: "kvm-costs", about: "a VM's start-up time and memory on KVM", run: kvm::costs },
    #[cfg(all(target_os = "linux", target_arch = "x86_64"))]
    Job { name: "kvm-fair", about: "200 vCPUs on 2 threads", run: kvm::fairness },
];
