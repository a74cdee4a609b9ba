//! The atomics of the sleep, wake and idle protocol, which loom replaces when it checks that protocol.
//! Mere hints use `core`'s own.

#[cfg(not(loom))]
pub(super) use core::{
    hint::spin_loop,
    sync::atomic::{AtomicU8, AtomicU64, fence},
};

#[cfg(loom)]
pub(super) use loom::{
    hint::spin_loop,
    sync::atomic::{AtomicU8, AtomicU64, fence},
};
