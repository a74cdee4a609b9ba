//! The device and the switch against our driver, without a kernel.

mod bench;
mod field;
mod hostile;
mod switching;
