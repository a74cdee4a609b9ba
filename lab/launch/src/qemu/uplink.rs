//! The options that give the machine a virtio-net device, and publish guests' ports through it.

use lagvisor_abi::{Published, wire};
use lagvisor_scenario::Arch;

/// The words to add to QEMU's command line, each after a space.
///
/// Behind the device is QEMU's own TCP stack. It listens on loopback alone, and with `restrict` it lets
/// no guest open a connection to anywhere.
pub fn arguments(arch: Arch, published: &[Published], is_packed: bool) -> String {
    let packed = if is_packed { "on" } else { "off" };
    if published.is_empty() {
        return String::new();
    }
    let device = match arch {
        Arch::X86_64 => "-global virtio-mmio.force-legacy=false -device virtio-net-device",
        Arch::S390x => "-device virtio-net-ccw",
    };
    let forward =
        |it: &Published| format!(",hostfwd=tcp:127.0.0.1:{}-{}:{}", it.outside, wire::ip(it.vm), it.port);
    format!(
        " {device},packed={packed},netdev=uplink -netdev user,id=uplink,restrict=on,ipv6=off,net=10.0.0.0/{},host=10.0.0.2{}",
        wire::PREFIX,
        published.iter().map(forward).collect::<String>()
    )
}
