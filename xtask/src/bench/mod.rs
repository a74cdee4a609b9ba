//! `cargo xtask bench`: lagvisor beside its peers, as ratios taken in one run. One module a topic.

pub mod compare;
mod fidelity;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod kvm;
mod linux;
mod network;
mod scheduler;
mod serve;
mod site;
mod traces;

use crate::job::Job;

pub const GROUPS: &[Job] = &[
    Job::new("sched", "the runqueue and wake-ups, against the axsched crate", scheduler::sched),
    Job::new("sim", "the simulator's speed and memory", scheduler::sim),
    Job::new("tcp", "TCP between guests, against Linux with no VMs", network::tcp),
    Job::new("vhost", "TCP between guests, against KVM and vhost-net", network::vhost),
    Job::new("frames", "raw frames, against a bare copy loop", network::frames),
    Job::new("rings", "small frames, on packed rings against split ones", network::rings),
    Job::new("latency", "request and response beside hog VMs, against alone", network::latency),
    Job::new("scaling", "TCP with other connections, queues and MTUs", network::scaling),
    Job::new("serve", "iperf3 between Linux guests on `serve`, against QEMU's own device", serve::linux),
    Job::new("serve-dpdk", "DPDK's frames through `serve`, against DPDK's own back end", serve::dpdk),
    Job::new("fidelity", "the models of Linux, against the kernels", fidelity::run),
    Job::new("traces", "reading a trace of 1 GB, against awk", traces::reading),
    Job::new("page", "drawing a million events, against a hundredth of them", traces::drawing),
    Job::new("site", "the playground in Chromium, against the installed program", site::speed),
    Job::new(
        "accounting",
        "`report` of Linux's traces, against Linux's own figures",
        linux::accounting::check,
    ),
    #[cfg(all(target_os = "linux", target_arch = "x86_64"))]
    Job::new("kvm-tcp", "TCP between guests on KVM, against this machine's Linux", kvm::tcp),
    #[cfg(all(target_os = "linux", target_arch = "x86_64"))]
    Job::new("kvm-costs", "a VM's start-up time and memory on KVM", kvm::costs),
    #[cfg(all(target_os = "linux", target_arch = "x86_64"))]
    Job::new("kvm-fair", "200 vCPUs on 2 threads", kvm::fairness),
];
