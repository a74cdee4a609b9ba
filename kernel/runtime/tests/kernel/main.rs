//! The kernel through its public interface, on a machine that only keeps time.

mod machine;
mod tasks;
mod workloads;
