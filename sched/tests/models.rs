//! The models of Linux build outside the crate, and so use nothing that a user's policy could not.

#![cfg(not(loom))]

extern crate alloc;

#[path = "../src/linux/mod.rs"]
mod linux;

use lagvisor_sched::*;

#[test]
fn the_models_need_only_the_public_interface() {
    for model in [linux::CFS, linux::EEVDF_6_6, linux::EEVDF_6_12] {
        assert_eq!(Policy::named(model.name).map(|policy| policy.config), Some(model.config));
    }
}

#[test]
fn their_slices_grow_with_the_machine_as_linuxs_do() {
    let slices = [1, 2, 3, 4, 8, 64].map(|cpus| linux::CFS.config_on(cpus).slice);
    assert_eq!(slices, [750, 1500, 1500, 2250, 3000, 3000].map(Nanos::micros));
}
