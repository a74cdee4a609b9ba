//! Sets the program's memory, which WebAssembly fixes when it is linked.

/// A script's calls are evaluated by recursion.
const STACK_BYTES: u32 = 16 << 20;
/// Little enough for a phone. A command that needs more ends, and the page says so.
const MEMORY_BYTES: u32 = 1 << 30;

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if std::env::var("CARGO_CFG_TARGET_FAMILY").is_ok_and(|family| family == "wasm") {
        println!("cargo::rustc-link-arg=-zstack-size={STACK_BYTES}");
        println!("cargo::rustc-link-arg=--max-memory={MEMORY_BYTES}");
    }
}
