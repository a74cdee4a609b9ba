//! VMs of many sizes against the simulator. Each size moves the end of RAM, and a guest's rings with it, so
//! whatever a version of QEMU leaves in RAM shows up as a difference.

use super::runs::assert_same;
use crate::support::{run, simulate};

on_both!(a_few_sizes_agree_with_the_simulator);

fn agree(arch: &str, sizes: impl IntoIterator<Item = u32>) {
    for vcpus in sizes {
        let scenario = format!(
            "duration = '30ms'\nhost.topology = 2\n[[vm]]\nname = 'vm'\nvcpus = {vcpus}\n\
             thread = [{{ name = 'nap', count = 2, steps = ['run 1ms', 'sleep 1ms'] }}]"
        );
        println!("{vcpus} vCPUs on {arch}");
        let emulated = run(&scenario, &format!("--arch {arch} --clock virtual --json")).json();
        assert_same(&emulated, &simulate(&scenario, ""));
    }
}

/// With 23, QEMU 10's own boot loader would lie on the guest's trace ring.
fn a_few_sizes_agree_with_the_simulator(arch: &str) {
    agree(arch, [1, 23, 64]);
}

#[test]
#[ignore = "`cargo xtask test qemu10-full` runs it"]
fn every_size_agrees_with_the_simulator() {
    agree("s390x", 1..=64);
    agree("x86_64", 1..=64);
}
