//! The bare-metal hypervisor and its guests under QEMU, on both architectures.
//!
//! These must pass on a busy machine, so timing is judged on the virtual clock. On the real clock, a test
//! asks only for what no delay can change, or allows for the lateness that the run itself measured.

/// Makes a test for each architecture out of each function, which takes the architecture's name.
macro_rules! on_both {
    ($($test:ident),+ $(,)?) => {$(
        mod $test {
            #[test]
            fn x86_64() {
                super::$test("x86_64");
            }

            #[test]
            fn s390x() {
                super::$test("s390x");
            }
        }
    )+};
}
pub(crate) use on_both;

mod cases;
mod failures;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod macos;
mod runs;
mod sizes;

use serde_json::Value;

use crate::support::{named, number};

/// Two VMs, `tx` and `rx`, between which one connection moves exactly [`PAIR_BYTES`].
pub const PAIR: &str = r#"
    [[vm]]
    name = "tx"
    net = { mtu = 32768 }
    thread = [{ name = "send", setup = ["connect rx"], steps = ["send 30k"], repeat = 500 }]
    [[vm]]
    name = "rx"
    net = { mtu = 32768 }
    thread = [{ name = "recv", setup = ["accept"], steps = ["recv 30k"], repeat = 500 }]
"#;
pub const PAIR_BYTES: u64 = 500 * 30 * 1024;

/// The part of the run for which `vm` had a CPU, in per cent.
pub fn share(report: &Value, vm: &str) -> f64 {
    100.0 * number(&named(&report["vms"], vm)["run_ns"]) / number(&report["elapsed_ns"])
}

/// Checks that `bytes` arrived, were all compared with what was sent, and were all right.
#[track_caller]
fn assert_delivered(report: &Value, bytes: u64) {
    let counts = ["bytes", "verified_bytes", "corrupt", "dropped"].map(|key| &report["net"][key]);
    assert_eq!(counts, [bytes, bytes, 0, 0], "{}", report["net"]);
}
