//! Ten minutes of streaming on one platform, with no corrupt byte, lost wake-up, broken promise or leak.

use std::fs::File;
use std::thread;
use std::time::{Duration, Instant};

use lagvisor_images::{Arch, Result, repository, status};
use xshell::{Shell, cmd};

use crate::bench::compare::Report;
use crate::job::Skipped;
use crate::{lagvisor, tools};

const LENGTH: Duration = Duration::from_secs(600);

pub fn on_qemu(sh: &Shell, arch: Arch) -> Result {
    tools::qemu(sh, &[arch])?;
    stream(sh, format!("--arch={}", arch.name()))
}

pub fn on_kvm(sh: &Shell) -> Result {
    let device = File::options().read(true).write(true).open("/dev/kvm");
    device.map_err(|error| Skipped(format!("/dev/kvm: {error}")))?;
    stream(sh, "--platform=kvm".into())
}

fn stream(sh: &Shell, platform: String) -> Result {
    let (lagvisor, scenario) = (lagvisor::build(sh)?, repository().join("xtask/src/soak/stream.toml"));
    let (own_shell, seconds) = (sh.clone(), LENGTH.as_secs().to_string());
    // lagvisor fails by itself on a hang, a deadlock or a corrupt byte.
    let run = thread::spawn(move || {
        let run =
            cmd!(own_shell, "{lagvisor} run --json {scenario} {platform} --clock real --duration {seconds}s");
        Report::of(&run).map_err(|error| error.to_string())
    });
    let (start, mut sizes) = (Instant::now(), Vec::new());
    while !run.is_finished() {
        if (LENGTH / 5..LENGTH - LENGTH / 50).contains(&start.elapsed()) {
            sizes.push(resident_below(sh, std::process::id().into())?);
        }
        thread::sleep(Duration::from_secs(5));
    }
    let report = run.join().expect("running a command does not panic")?;
    let [first, .., last] = sizes[..] else { return Err("the run ended early".into()) };

    let gigabytes = report.number("/net/verified_bytes")? / 1e9;
    let migrations = report.task("server/vcpu0")?.number("/migrations")?;
    let lost = report.number("/lost_records")?;
    status("Streamed", &format!("{gigabytes:.1} GB, while one vCPU alone migrated {migrations} times"));
    status("Memory", &format!("{first} KiB after two minutes, and {last} KiB at the end"));
    if let Some(why) = report.get("/unchecked")?.as_str() {
        status("Not checked", &format!("the promises: {why}"));
    }
    let (rates, violations) = (report.list("/net/over_time/gbps")?, report.list("/violations")?);
    let faults = [
        (migrations == 0.0, "nothing migrated".into()),
        (rates.iter().any(|rate| *rate == 0.0), format!("traffic stalled: {rates:?}")),
        (report.number("/net/dropped")? > 0.0, "frames were dropped".into()),
        (last > first + first / 20, "memory grew by more than 5%".into()),
        (lost > 0.0, format!("{lost} records were lost")),
        (!violations.is_empty(), format!("broken promises: {violations:?}")),
    ];
    let faults: Vec<String> =
        faults.into_iter().filter(|(found, _)| *found).map(|(_, fault)| fault).collect();
    if faults.is_empty() { Ok(()) } else { Err(faults.join("\n  and ").into()) }
}

/// The resident memory of a process's children and theirs, in KiB.
fn resident_below(sh: &Shell, process: u64) -> Result<u64> {
    let table = cmd!(sh, "ps -A -o pid=,ppid=,rss=").read()?;
    let row = |row: &str| row.split_whitespace().flat_map(str::parse).collect::<Vec<u64>>().try_into().ok();
    let rows: Vec<[u64; 3]> = table.lines().filter_map(row).collect();
    let children = |of| rows.iter().filter(move |[_, parent, _]| *parent == of);
    Ok(children(process).flat_map(|child| children(child[0]).chain([child])).map(|[.., size]| size).sum())
}
