//! Miri, on the `unsafe` code that needs no real machine: the window, the driver's memory and the device's.

use lagvisor_images::Result;
use xshell::{Shell, cmd};

use crate::shell::target_dir;

/// Tests that move so many frames that they would take hours. The others reach the same code.
const TOO_LONG: [&str; 10] = [
    "random_front_ends",
    "every_transmit_buffer_returns",
    "ring_indices_are_little_endian",
    "frames_of_every_size",
    "random_scripts",
    "a_receiver_without_buffers",
    "a_guest_that_follows",
    "the_outside_loses",
    "a_sender_that_ignores",
    "rings_go_on",
];

pub fn check(sh: &Shell) -> Result {
    // Only the nightly toolchain has Miri. One that is there already is not updated.
    if cmd!(sh, "rustup component add --toolchain nightly miri rust-src").run().is_err() {
        cmd!(sh, "rustup toolchain install nightly --profile minimal --component miri,rust-src").run()?;
    }
    for target in ["x86_64-unknown-linux-gnu", "s390x-unknown-linux-gnu"] {
        let skips = TOO_LONG.iter().flat_map(|name| ["--skip", name]);
        let miri = cmd!(
            sh,
            "rustup run nightly cargo miri test --lib --package lagvisor-abi --package lagvisor-vmm
             --target {target} -- {skips...}"
        );
        // The cargo that runs us has named its own toolchain's programs.
        miri.env_remove("CARGO").env_remove("RUSTC").env("CARGO_TARGET_DIR", target_dir()?).run()?;
    }
    Ok(())
}
