//! Checks of the device and the driver that also run where `cargo test` cannot: in a big-endian guest,
//! and under a fuzzer. Each panics if it fails.

mod field;
mod front_end;
mod fuzz;
pub(super) mod harness;

pub use field::FIELD_CASES;
pub use front_end::vhost_user;
pub use fuzz::queues;
