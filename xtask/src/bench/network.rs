//! virtio-net between two guests, on two emulated CPUs and the real clock: 50 streams of 30 KiB writes.

use lagvisor_images::{Arch, Result};
use xshell::Shell;

use super::compare::{Contender, Goal, Lagvisor, Report, contender, interleave, ratio, rounds, table};
use super::linux::iperf::Iperf;
use crate::shell::{images, target_dir};
use crate::tools;

/// As for iperf3, the first second is left out.
const REAL: &str = "--clock real --duration 3s --set warmup=1s";

const STREAMS: [(&str, &str); 3] = [
    ("as built in, all verified", "stream"),
    ("tuned, all verified", "stream --variant tuned --set vm.*.net.verify=all"),
    ("tuned, a sample verified", "stream --variant tuned"),
];

fn build(sh: &Shell) -> Result<Lagvisor<'_>> {
    tools::qemu(sh, &Arch::ALL)?;
    Lagvisor::build(sh)
}

fn ours<'a>(lagvisor: &'a Lagvisor, name: &str, arch: Arch, line: &str) -> Contender<'a> {
    let line = format!("{line} --arch {} {REAL}", arch.name());
    contender(format!("lagvisor {}, {name}", arch.name()), move || lagvisor.score(&line))
}

/// Against Linux with no VMs at all.
pub fn tcp(sh: &Shell) -> Result {
    let (lagvisor, linux) = (build(sh)?, Iperf::namespaces(sh, 50, 32768)?);
    let mut contenders = vec![contender("Linux x86_64, two namespaces", || linux.measure())];
    for arch in Arch::ALL {
        contenders.extend(STREAMS.map(|(name, line)| ours(&lagvisor, name, arch, line)));
    }
    against_first("TCP", &contenders, 3.0)
}

/// Against Linux as the hypervisor of two Linux guests.
pub fn vhost(sh: &Shell) -> Result {
    let (lagvisor, linux) = (build(sh)?, Iperf::guests(sh, 50, 32768)?);
    let mut contenders = vec![contender("Linux x86_64, two KVM guests on vhost-net", || linux.measure())];
    contenders.extend(STREAMS.map(|(name, line)| ours(&lagvisor, name, Arch::X86_64, line)));
    against_first("TCP between guests", &contenders, 20.0)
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
    const CHANGES: [(&str, &str); 5] = [
        ("50 connections", ""),
        ("1 connection", "--set vm.*.thread.*.count=1"),
        ("500 connections", "--set vm.*.thread.*.count=500"),
        ("50 connections on 4 queues", "--set vm.*.net.queues=4"),
        ("50 connections, MTU 1500", "--set vm.*.net.mtu=1500"),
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
        table(&format!("TCP on {arch}"), "Gb/s", rates);
        let costs = table("CPU time", "ns a byte", costs);
        ratio("500 connections to 50", costs[2] / costs[0], Goal::None);
        ratio("4 queues to 1", costs[3] / costs[0], Goal::None);
    }
    Ok(())
}
