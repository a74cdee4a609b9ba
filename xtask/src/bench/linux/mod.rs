//! What lagvisor is measured against: Linux 6.12, on the same QEMU and as many CPUs.

pub mod accounting;
pub mod iperf;
