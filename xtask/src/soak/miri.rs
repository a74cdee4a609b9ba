//! Miri, on the `unsafe` code that needs no real machine: the window, the driver's memory and the device's.

use std::process::Command;

use lagvisor_images::{Result, repository, run};

use crate::cargo::target_dir;

/// Tests that move so many frames that they would take hours. The others reach the same code.
const TOO_LONG: [&str; 4] = [
    "every_transmit_buffer_returns",
    "ring_indices_are_little_endian",
    "frames_of_every_size",
    "random_scripts",
];

pub fn check() -> Result {
    // Only the nightly toolchain has Miri. One that is there already is not updated.
    run(&mut rustup("component add --toolchain nightly miri rust-src")).or_else(|_| {
        run(&mut rustup("toolchain install nightly --profile minimal --component miri,rust-src"))
    })?;
    for target in ["x86_64-unknown-linux-gnu", "s390x-unknown-linux-gnu"] {
        let packages = "--package lagvisor-abi --package lagvisor-vmm";
        let mut miri = rustup(&format!("run nightly cargo miri test --lib {packages} --target {target} --"));
        run(miri
            .env("CARGO_TARGET_DIR", target_dir()?)
            .args(TOO_LONG.iter().flat_map(|name| ["--skip", name])))?;
    }
    Ok(())
}

fn rustup(line: &str) -> Command {
    let mut rustup = Command::new("rustup");
    // The cargo that runs us has named its own toolchain's programs.
    rustup.args(line.split(' ')).current_dir(repository()).env_remove("CARGO").env_remove("RUSTC");
    rustup
}
