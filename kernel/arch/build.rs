//! Lets the images' linker find `guest.ld`, and this architecture's `host.ld`.

use std::env::var;

fn main() -> Result<(), std::env::VarError> {
    let source = format!("{}/src", var("CARGO_MANIFEST_DIR")?);
    let own = format!("{source}/{}", var("CARGO_CFG_TARGET_ARCH")?);
    for (folder, script) in [(source, "guest.ld"), (own, "host.ld")] {
        println!("cargo::rustc-link-search={folder}");
        println!("cargo::rerun-if-changed={folder}/{script}");
    }
    Ok(())
}
