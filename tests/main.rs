//! End-to-end tests: the `lagvisor` binary, run as users run it. One module a topic.

mod assignments;
mod balancer;
mod balancer_classes;
mod balancer_groups;
mod chains;
mod check;
mod comparisons;
mod docs;
mod explain;
mod field;
mod figures;
mod files;
mod import;
#[cfg(feature = "images")]
mod isolation;
mod kvm;
#[cfg(feature = "images")]
mod linux;
mod manual;
mod network;
mod overtaking;
mod own;
mod pictures;
mod production_hosts;
#[cfg(feature = "images")]
mod qemu;
mod refusals;
mod reports;
mod scenarios;
mod scheduler;
mod scripts;
mod serve;
mod settings;
mod setup_phase;
mod steps;
mod stored;
mod suite;
mod support;
mod sweeps;
mod traces;
mod traces_with_gaps;
