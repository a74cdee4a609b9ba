//! The device and the switch against our driver, without a kernel.

mod hostile;
mod switching;
