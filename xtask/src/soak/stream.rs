//! Ten minutes of streaming on one platform, with no corrupt byte, lost wake-up, broken promise or leak.

use std::fs::File;
use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

use lagvisor_images::{Arch, Result, output, repository, status};

use crate::bench::compare::{Lagvisor, Report};
use crate::tools;

const LENGTH: Duration = Duration::from_secs(600);

pub fn on_qemu(arch: Arch) -> Result {
    tools::qemu(&[arch])?;
    stream(&format!("--arch {} --clock real", arch.name()))
}

pub fn on_kvm() -> Result {
    match File::options().read(true).write(true).open("/dev/kvm") {
        Ok(_) => return stream("--platform kvm"),
        Err(error) => status("Skipped", &format!("/dev/kvm: {error}")),
    }
    Ok(())
}

fn stream(target: &str) -> Result {
    let mut command = Lagvisor::build()?.command(&format!("{target} --duration {}s", LENGTH.as_secs()));
    command.arg(repository().join("xtask/src/soak/stream.toml"));
    // lagvisor fails by itself on a hang, a deadlock or a corrupt byte.
    let run = thread::spawn(move || Report::of(&mut command).map_err(|error| error.to_string()));
    let (start, mut sizes) = (Instant::now(), Vec::new());
    while !run.is_finished() {
        if (LENGTH / 5..LENGTH - LENGTH / 50).contains(&start.elapsed()) {
            sizes.push(resident_below(std::process::id().into())?);
        }
        thread::sleep(Duration::from_secs(5));
    }
    let report = run.join().expect("running a command does not panic")?;
    let [first, .., last] = sizes[..] else { return Err("the run ended early".into()) };

    let gigabytes = report.number(&["net", "verified_bytes"])? / 1e9;
    let migrations = report.number(&["tasks", "server/vcpu0", "migrations"])?;
    let lost = report.number(&["lost_records"])?;
    status("Streamed", &format!("{gigabytes:.1} GB, while one vCPU alone migrated {migrations} times"));
    status("Memory", &format!("{first} KiB after two minutes, and {last} KiB at the end"));
    let rates = report.list(&["over_time", "gbps"])?;
    let faults = [
        (migrations == 0.0, "nothing migrated".into()),
        (rates.split(',').any(|rate| rate.trim().parse() == Ok(0.0)), format!("traffic stalled: [{rates}]")),
        (report.number(&["net", "dropped"])? > 0.0, "frames were dropped".into()),
        (last > first + first / 20, "memory grew by more than 5%".into()),
        (
            lost > 0.0,
            format!("{lost} records were lost, so the promises are unchecked: is the machine busy?"),
        ),
        (!report.list(&["violations"])?.is_empty(), format!("breaches: {}", report.list(&["violations"])?)),
    ];
    let faults: Vec<String> = faults.into_iter().filter_map(|(is, fault)| is.then_some(fault)).collect();
    if faults.is_empty() { Ok(()) } else { Err(faults.join("\n  and ").into()) }
}

/// The resident memory of a process's children and theirs, in KiB.
fn resident_below(process: u64) -> Result<u64> {
    let table = output(Command::new("ps").args(["-A", "-o", "pid=,ppid=,rss="]))?;
    let row = |row: &str| row.split_whitespace().flat_map(str::parse).collect::<Vec<u64>>().try_into().ok();
    let rows: Vec<[u64; 3]> = table.lines().filter_map(row).collect();
    let children = |of| rows.iter().filter(move |[_, parent, _]| *parent == of);
    Ok(children(process).flat_map(|child| children(child[0]).chain([child])).map(|[.., size]| size).sum())
}
