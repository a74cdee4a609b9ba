//! Links each image as a flat binary. `guest.map`, beside them, tells in which function a fault was.

fn main() -> Result<(), std::env::VarError> {
    let out = std::env::var("OUT_DIR")?;
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-link-arg=-Tguest.ld");
    println!("cargo::rustc-link-arg=--oformat=binary");
    println!("cargo::rustc-link-arg-bin=guest=-Map={out}/../../../guest.map");
    Ok(())
}
