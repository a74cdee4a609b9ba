//! virtio-queue depends on vmm-sys-util, which needs an operating system, and uses nothing from it.

#![no_std]
