//! virtio-net between two guests, on two emulated CPUs and the real clock: 50 streams of 30 KiB writes.

use lagvisor_images::{Arch, Result};
use xshell::Shell;

use super::compare::{Contender, Goal, Lagvisor, Report, contender, interleave, ratio, rounds, table};
use super::linux::iperf::Iperf;
use crate::shell::{images, target_dir};
use crate::tools;

/// As for iperf3, the first second is left out.
const REAL: &str = "--clock real --duration 3s --set warmup=1s";

fn build(sh: &Shell) -> Result<Lagvisor<'_>> {
    tools::qemu(sh, &Arch::ALL)?;
    Lagvisor::build(sh)
}

fn ours<'a>(lagvisor: &'a Lagvisor, name: &str, arch: Arch, line: &str) -> Contender<'a> {
    let line = format!("{line} --arch {} {REAL}", arch.name());
    contender(format!("lagvisor {}, {name}", arch.name()), move || lagvisor.score(&line))
}

/// Against Linux with no VMs at all, on each architecture, at the scenario's MTU and at the usual one.
pub fn tcp(sh: &Shell) -> Result {
    let lagvisor = build(sh)?;
    for mtu in [32768, 1500] {
        let mut contenders = Vec::new();
        for arch in Arch::ALL {
            let linux = Iperf::namespaces(sh, arch, 50, mtu)?;
            contenders
                .push(contender(format!("Linux {}, two namespaces", arch.name()), move || linux.measure()));
            contenders.push(ours(&lagvisor, "two guests", arch, &format!("stream --set vm.*.net.mtu={mtu}")));
        }
        let gbps = interleave(&format!("TCP at MTU {mtu}"), "Gb/s", &contenders)?;
        ratio("x86_64, to Linux", gbps[1] / gbps[0], Goal::AtLeast(3.0));
        ratio("s390x, to Linux", gbps[3] / gbps[2], Goal::AtLeast(3.0));
        ratio("s390x, to x86_64's Linux", gbps[3] / gbps[0], Goal::AtLeast(3.0));
    }
    Ok(())
}

/// Against Linux as the hypervisor of two Linux guests.
pub fn vhost(sh: &Shell) -> Result {
    let (lagvisor, linux) = (build(sh)?, Iperf::guests(sh, 50, 32768)?);
    let contenders = [
        contender("Linux x86_64, two KVM guests on vhost-net", || linux.measure()),
        ours(&lagvisor, "two guests", Arch::X86_64, "stream"),
    ];
    against_first("TCP between guests", &contenders, 20.0)
}

/// Datagrams of 64 bytes, on each format of ring.
pub fn rings(sh: &Shell) -> Result {
    let lagvisor = &build(sh)?;
    for arch in Arch::ALL.map(Arch::name) {
        let contenders = ["split", "packed"].map(|ring| {
            let line = format!("small-packets --arch {arch} {REAL} --set vm.*.net.ring={ring}");
            contender(ring, move || {
                Ok(Report::of(&lagvisor.command(&line))?.number("/net/frames_per_second")? / 1e6)
            })
        });
        let rates = interleave(&format!("Small frames on {arch}"), "million a second", &contenders)?;
        ratio("packed to split", rates[1] / rates[0], Goal::None);
    }
    Ok(())
}

/// Measures rates, each of which should be `goal` times the first.
fn against_first(title: &str, contenders: &[Contender<'_>], goal: f64) -> Result {
    let gbps = interleave(title, "Gb/s", contenders)?;
    println!("Ratios to the first");
    for ((name, _), rate) in contenders.iter().zip(&gbps).skip(1) {
        ratio(name, rate / gbps[0], Goal::AtLeast(goal));
    }
    Ok(())
}

/// Raw frames, against a guest that does nothing but copy.
pub fn frames(sh: &Shell) -> Result {
    let (lagvisor, images) = (build(sh)?, images(sh)?);
    images.build(&["probe"])?;
    let scenario = target_dir()?.join("copy.toml");
    std::fs::write(
        &scenario,
        "[[vm]]\nname = 'probe'\n[[vm.thread]]\nname = 'copy'\nsteps = ['run 1s']\nrepeat = 1",
    )?;
    for arch in Arch::ALL {
        let copy = || {
            let command = lagvisor.command(&format!("--arch {} --clock real", arch.name()));
            let command = command.arg(&scenario).env("LAGVISOR_IMAGE_probe", images.path(arch, "probe"));
            let report = Report::of(&command)?;
            let megabits: f64 = report.get("/vms/0/console")?.as_str().unwrap_or_default().trim().parse()?;
            Ok(megabits / 1000.0)
        };
        let contenders = [
            contender("one CPU that copies the same 30 KiB again and again", copy),
            ours(&lagvisor, "as built in, a sample verified", arch, "raw-frames"),
            ours(&lagvisor, "tuned, a sample verified", arch, "raw-frames --variant tuned"),
        ];
        against_first(&format!("Raw frames on {}", arch.name()), &contenders, 0.6)?;
    }
    Ok(())
}

/// Request and response, beside hogs and alone. The virtual clock gives the same result every time.
pub fn latency(sh: &Shell) -> Result {
    let lagvisor = build(sh)?;
    println!("\nRequest and response, 99th percentile in modelled time");
    for arch in Arch::ALL.map(Arch::name) {
        let p99 = |variant| lagvisor.score(&format!("ping-pong --arch {arch} --clock virtual {variant}"));
        let (beside, alone) = (p99("")?, p99("--variant alone")?);
        ratio(
            &format!("{arch}: {beside:.1} us beside hog VMs, {alone:.1} us alone"),
            beside / alone,
            Goal::AtMost(2.0),
        );
    }
    Ok(())
}

/// What a byte costs with other numbers of connections and queues, and with small frames.
pub fn scaling(sh: &Shell) -> Result {
    const CHANGES: [(&str, &str); 7] = [
        ("50 connections", ""),
        ("1 connection", "--set params.streams=1"),
        ("500 connections", "--set params.streams=500"),
        ("50 connections on 4 queues", "--set vm.*.net.queues=4"),
        ("50 connections, MTU 1500", "--set vm.*.net.mtu=1500"),
        ("windows of 128 KiB", "--set vm.*.net.socket_buffer=128k"),
        // A thread with an `echo` step keeps its bytes in socket buffers, as smoltcp would. These never reach it.
        (
            "the same, through socket buffers",
            concat!(
                r#"--set vm.server.thread.send.steps=[{repeat=1000000000,steps=["send\u002030k"]},"echo"] "#,
                r#"--set vm.client.thread.recv.steps=[{repeat=1000000000,steps=["recv\u002030k"]},"echo"]"#,
            ),
        ),
    ];
    let lagvisor = build(sh)?;
    for arch in Arch::ALL.map(Arch::name) {
        let (mut rates, mut costs) =
            (CHANGES.map(|it| (it.0, Vec::new())), CHANGES.map(|it| (it.0, Vec::new())));
        for _ in 0..rounds()? {
            for (index, (_, change)) in CHANGES.iter().enumerate() {
                let report = Report::of(&lagvisor.command(&format!("stream --arch {arch} {REAL} {change}")))?;
                rates[index].1.push(report.number("/score/value")?);
                costs[index].1.push(report.number("/net/cpu_ns_per_byte")?);
            }
        }
        let rates = table(&format!("TCP on {arch}"), "Gb/s", rates);
        ratio("1 connection to 50", rates[1] / rates[0], Goal::AtLeast(0.6));
        ratio("MTU 1500 to MTU 32768", rates[4] / rates[0], Goal::AtLeast(0.8));
        ratio("with socket buffers to without", rates[6] / rates[5], Goal::None);
        let costs = table("CPU time", "ns a byte", costs);
        ratio("500 connections to 50", costs[2] / costs[0], Goal::None);
        ratio("4 queues to 1", costs[3] / costs[0], Goal::None);
    }
    Ok(())
}
