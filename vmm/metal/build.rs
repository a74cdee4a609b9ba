//! Links the image with the script that lagvisor-arch has for this architecture.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-link-arg=-Thost.ld");
}
