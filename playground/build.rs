//! How the program is linked. That is when WebAssembly fixes its memory.

/// A script's calls are evaluated by recursion.
const STACK_BYTES: u32 = 16 << 20;
/// Little enough for a phone. A command that needs more ends, and the page says so.
const MEMORY_BYTES: u32 = 1 << 30;

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if std::env::var("CARGO_CFG_TARGET_FAMILY").is_ok_and(|family| family == "wasm") {
        println!("cargo::rustc-link-arg=-zstack-size={STACK_BYTES}");
        println!("cargo::rustc-link-arg=--max-memory={MEMORY_BYTES}");
        // The names of its functions would be two thirds of an unoptimised build.
        println!("cargo::rustc-link-arg=--strip-all");
    }
}
