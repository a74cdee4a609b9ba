//! iperf3 with 30 KiB writes: between two namespaces, and between two KVM guests on vhost-net.

use std::path::Path;

use lagvisor_images::{Arch, Result, status};
use xshell::Shell;

use crate::linux::{COMMAND_LINE, Initramfs, Linux};

/// Where Debian keeps what the guests' QEMU boots from.
const FIRMWARE: [&str; 3] =
    ["/usr/share/seabios/bios-256k.bin", "/usr/share/qemu/linuxboot_dma.bin", "/usr/share/qemu/kvmvapic.bin"];

/// A machine that is ready to boot and measure.
pub struct Iperf<'a> {
    linux: Linux<'a>,
    cpus: usize,
}

/// The sender's command, which leaves out its first second.
fn client(streams: u32) -> String {
    format!("iperf3 -c 10.0.0.1 -P {streams} -l 30K -O 1 -t 3 -i 0 -f m")
}

impl<'a> Iperf<'a> {
    /// Two namespaces on a bridge, each end on a CPU of its own, and no VM. A veth has its offloads on, so
    /// at any MTU it passes segments of 64 KiB with no checksum.
    pub fn namespaces(sh: &'a Shell, arch: Arch, streams: u32, mtu: u32) -> Result<Self> {
        let root = Initramfs::with_iperf3(sh, arch, &format!("namespaces-{}-{streams}-{mtu}", arch.name()))?;
        let script = format!(
            "brctl addbr br0; ip link set br0 up
            for n in 1 2; do
                unshare -n sleep 1000 & eval space$n=$!; sleep 1
                ip link add port$n type veth; ip link set veth0 mtu {mtu}; ip link set veth0 netns $!
                ip link set port$n mtu {mtu} up; brctl addif br0 port$n
                nsenter -t $! -n ip addr add 10.0.0.$n/24 dev veth0; nsenter -t $! -n ip link set veth0 up
            done
            nsenter -t $space1 -n taskset 1 iperf3 -s -1 -i 0 > /dev/null & sleep 2
            nsenter -t $space2 -n taskset 2 {}",
            client(streams)
        );
        Ok(Self { linux: root.pack("bridge veth", &script)?, cpus: 2 })
    }

    /// Two KVM guests of one vCPU, with taps on a bridge. They and their vhost workers get two CPUs. The
    /// machine has a third, which idles, because QEMU 7.2 crashes if its CPU 0 runs a KVM guest.
    pub fn guests(sh: &'a Shell, streams: u32, mtu: u32) -> Result<Self> {
        let guest = Initramfs::new(sh, "guest", &["iperf3"])?;
        let script = format!(
            "ip link set eth0 mtu {mtu} up; ip addr add 10.0.0.$n/24 dev eth0
            if [ $n = 1 ]; then iperf3 -s -1 -i 0 > /dev/null; fi
            if [ $n = 2 ]; then until ping -c 1 10.0.0.1 > /dev/null; do :; done; sleep 5; {}; fi",
            client(streams)
        );
        let root = Initramfs::new(sh, "kvm", &["qemu-system-x86_64"])?;
        root.add(&guest.pack("virtio_net", &script)?.initramfs, "guest.cpio")?;
        root.add(&root.kernel, "vmlinuz")?;
        FIRMWARE
            .iter()
            .try_for_each(|file| root.add(Path::new(file), &file[file.rfind('/').unwrap_or(0)..]))?;
        let script = format!(
            "brctl addbr br0; ip link set br0 up
            for n in 1 2; do
                tunctl -t tap$n; ip link set tap$n mtu {mtu} up; brctl addif br0 tap$n
                taskset 6 qemu-system-x86_64 -nodefaults -display none -no-reboot -serial file:/tmp/$n -L / \\
                    -accel kvm -cpu host -m 512M -kernel /vmlinuz -initrd /guest.cpio -append \"{COMMAND_LINE} n=$n\" \\
                    -netdev tap,id=tap,ifname=tap$n,script=no,downscript=no,vhost=on \\
                    -device virtio-net-pci,netdev=tap,mac=02:00:00:00:00:0$n,host_mtu={mtu},romfile= &
            done
            wait $!; cat /tmp/1 /tmp/2"
        );
        Ok(Self { linux: root.pack("kvm_amd vhost_net bridge", &script)?, cpus: 3 })
    }

    /// What the receiver took, in Gb/s.
    pub fn measure(&self) -> Result<f64> {
        let mut printed = self.linux.boot(self.cpus)?;
        // Under QEMU 7.2's threads, Linux now and then trips over a breakpoint that it has patched out again.
        for _ in 0..2 {
            if printed.contains("Oops: int3") {
                status("Rebooting", "Linux, which crashed under QEMU");
                printed = self.linux.boot(self.cpus)?;
            }
        }
        received(&printed)
    }
}

/// The rate in Gb/s at the end of what iperf3 has `printed`.
pub fn received(printed: &str) -> Result<f64> {
    let total = printed.lines().rfind(|line| line.trim_end().ends_with("receiver"));
    let rate =
        total.and_then(|line| line.split(" Mbits/sec").next()?.rsplit(' ').next()?.parse::<f64>().ok());
    Ok(rate.ok_or_else(|| format!("iperf3 gave no result:\n{printed}"))? / 1000.0)
}
