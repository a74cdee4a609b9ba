//! The KVM platform, on this machine's own `/dev/kvm` and two of its cores.

use std::fs;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use lagvisor_images::Result;
use xshell::{Shell, cmd};

use super::compare::{Goal, Lagvisor, Report, contender, interleave, ratio};
use super::linux::iperf;
use crate::shell::target_dir;
use crate::tools;

const KVM: &str = "--platform kvm";

/// Two namespaces on a bridge, inside a third that ends with the script. The bridge is spared its IP
/// filter, which would slow Linux by a third.
const NAMESPACES: &str = "
    [ ! -e /proc/sys/net/bridge ] || echo 0 > /proc/sys/net/bridge/bridge-nf-call-iptables
    ip link add br0 type bridge; ip link set br0 up
    for n in 1 2; do
        unshare -n sleep 60 & eval space$n=$!; sleep 0.2
        ip link add port$n mtu 32768 type veth peer name eth0 mtu 32768 netns $!
        ip link set port$n master br0 up
        nsenter -t $! -n sh -c \"ip addr add 10.0.0.$n/24 dev eth0; ip link set eth0 up\"
    done
    nsenter -t $space1 -n iperf3 -s -1 -i 0 > /dev/null & sleep 0.3
    nsenter -t $space2 -n iperf3 -c 10.0.0.1 -P 50 -l 30K -O 1 -t 2 -i 0 -f m";

/// TCP between two guests, against this machine's Linux with no VMs.
pub fn tcp(sh: &Shell) -> Result {
    let lagvisor = Lagvisor::build(sh)?;
    crate::kvm::needs_qemu(sh)?;
    tools::require(sh, "iperf3")?;
    let linux = || {
        let script = cmd!(sh, "unshare --map-root-user --net --pid --fork --mount-proc sh -ec {NAMESPACES}");
        iperf::received(&script.read()?)
    };
    let ours = || lagvisor.score(&format!("stream {KVM} --duration 3s --set warmup=1s"));
    let contenders = [
        contender("this machine's Linux, two namespaces", linux),
        contender("lagvisor on KVM, two guests, every byte verified", ours),
    ];
    let gbps = interleave("TCP at native speed", "Gb/s", &contenders)?;
    ratio("lagvisor to Linux", gbps[1] / gbps[0], Goal::AtLeast(2.0));
    Ok(())
}

/// What a VM costs, in time and in memory.
pub fn costs(sh: &Shell) -> Result {
    let lagvisor = Lagvisor::build(sh)?;
    let start = contender("until both guests of `stream` have begun", || first_instruction(&lagvisor));
    ratio("to 20 ms", interleave("From exec", "ms", &[start])?[0] / 20.0, Goal::AtMost(1.0));
    let memory = contender("each of 100 VMs with a network device", || overhead(&lagvisor));
    ratio("to 2 MiB", interleave("Memory beyond a VM's own", "MiB", &[memory])?[0] / 2.0, Goal::AtMost(1.0));
    Ok(())
}

/// 200 busy vCPUs on 2 threads.
pub fn fairness(sh: &Shell) -> Result {
    let lagvisor = Lagvisor::build(sh)?;
    let furthest = |vms: u32, vcpus: u32| {
        let threads = format!("thread = [{{ name = 'hog', count = {vcpus}, steps = ['run forever'] }}]");
        let scenario = scenario(&format!("count = {vms}\nvcpus = {vcpus}\n{threads}"))?;
        let report = Report::of(&lagvisor.command(&format!("{KVM} --duration 20s")).arg(scenario))?;
        let vcpus = report.list("/tasks")?.iter().filter(|task| task["kind"] == "vcpu");
        let times: Vec<_> = vcpus.filter_map(|vcpu| vcpu["run_ns"].as_f64()).collect();
        if times.len() != 200 {
            return Err("the report does not have 200 vCPUs".into());
        }
        let fair = times.iter().sum::<f64>() / 200.0;
        Ok(times.iter().map(|time| (time / fair - 1.0).abs() * 100.0).fold(0.0, f64::max))
    };
    let shapes =
        [contender("200 VMs of 1", || furthest(200, 1)), contender("25 VMs of 8", || furthest(25, 8))];
    let percents = interleave("200 vCPUs on 2 threads for 20 s: the furthest from fair", "%", &shapes)?;
    ratio("the worse, to 2%", percents[0].max(percents[1]) / 2.0, Goal::AtMost(1.0));
    Ok(())
}

/// A scenario for two CPUs, with these keys in its only `[[vm]]`.
fn scenario(keys: &str) -> Result<PathBuf> {
    let path = target_dir()?.join("kvm-bench.toml");
    fs::write(&path, format!("host.topology = 2\n[[vm]]\nname = 'vm'\n{keys}\n"))?;
    Ok(path)
}

/// Boots guests whose first instruction reads the counter that they share with us. They pass the count as the
/// number of a hypercall, which lagvisor refuses and reports.
fn first_instruction(lagvisor: &Lagvisor) -> Result<f64> {
    const CALL: &[u8] = b"\xb8\x00\xf0\x1f\x00\xff\xd0"; // mov eax, HYPERCALL; call rax
    const READ: &[u8] = b"\x0f\x31\x48\xc1\xe2\x20\x48\x8d\x1c\x10"; // rdtsc; shl rdx, 32; lea rbx, [rax + rdx]
    const PASS: &[u8] = b"\x48\x89\xdf"; // mov rdi, rbx
    let (path, mut image) = (target_dir()?.join("kvm-bench.image"), [READ, CALL, PASS, CALL].concat());
    // No smaller than the real one, which must be loaded too.
    image.resize(512 << 10, 0);
    fs::write(&path, image)?;

    let command = lagvisor.command(&format!("stream {KVM} --duration 300ms"));
    let command = command.env("LAGVISOR_IMAGE_server", &path).env("LAGVISOR_IMAGE_client", &path);
    let (start, before) = (Instant::now(), counter());
    let told = String::from_utf8(command.ignore_status().output()?.stderr)?;
    let millis_a_count = start.elapsed().as_secs_f64() * 1e3 / (counter() - before) as f64;
    let numbers = told.split(|c: char| !c.is_ascii_digit()).filter_map(|word| word.parse::<u64>().ok());
    match numbers.filter(|&count| count > before).collect::<Vec<_>>()[..] {
        [one, other] => Ok((one.max(other) - before) as f64 * millis_a_count),
        _ => Err(format!("the guests did not report their counts:\n{told}").into()),
    }
}

#[allow(unsafe_code)]
fn counter() -> u64 {
    // SAFETY: every x86_64 CPU has one.
    unsafe { std::arch::x86_64::_rdtsc() }
}

/// The process's resident memory but for the guests' own RAM, and what the kernel has taken since it began.
fn overhead(lagvisor: &Lagvisor) -> Result<f64> {
    const VMS: u32 = 100;
    const KERNEL: [&str; 6] = ["Slab", "KernelStack", "PageTables", "SecPageTables", "VmallocUsed", "Percpu"];
    let kib = |text: &str, key| -> f64 {
        let value =
            text.split_once(&format!("\n{key}:")).and_then(|(_, rest)| rest.split_whitespace().next());
        value.and_then(|value| value.parse().ok()).unwrap_or(0.0)
    };
    let kernel = || {
        fs::read_to_string("/proc/meminfo").map(|text| KERNEL.map(|key| kib(&text, key)).iter().sum::<f64>())
    };
    let thread = "thread = [{ name = 'tick', steps = ['run 100us', 'sleep 50ms'] }]";
    let scenario = scenario(&format!("count = {VMS}\nnet = {{}}\n{thread}"))?;
    // Linux frees the last run's VMs some time after it ends.
    sleep(Duration::from_secs(1));
    let before = kernel()?;
    let mut command = Command::from(lagvisor.command(&format!("{KVM} --duration 3s")));
    let mut run = command.arg(scenario).stdout(Stdio::null()).spawn()?;
    sleep(Duration::from_secs(3));
    let (during, mappings) = (kernel()?, fs::read_to_string(format!("/proc/{}/smaps", run.id()))?);
    // A guest's RAM is writable and left out of core dumps. A mapping's flags follow its sizes.
    let is_ram = |line: &str| ["VmFlags:", " wr", " dd"].iter().all(|word| line.contains(word));
    let (own, others): (Vec<_>, Vec<_>) = mappings.split("\nSize:").partition(|it| it.lines().any(is_ram));
    if !run.wait()?.success() || own.len() != VMS as usize {
        return Err(format!("the run failed, or had {} VMs when it was measured", own.len()).into());
    }
    let process: f64 = others.iter().map(|mapping| kib(mapping, "Rss")).sum();
    Ok((process + during - before) / f64::from(VMS) / 1024.0)
}
