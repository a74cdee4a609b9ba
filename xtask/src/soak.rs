//! `cargo xtask soak`: runs that are too long for the tests, looking for what is rare or slow.

use std::path::Path;
use std::process::{Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use lagvisor_images::{Arch, Result, output, status};

use crate::{Job, lagvisor, tools};

pub const SOAKS: &[Job] = &[
    Job { name: "boots", about: "200 boots of each architecture, on an overloaded machine", run: boots },
    Job { name: "stream", about: "10 minutes of streaming on each architecture", run: stream },
];

/// `lagvisor LINE`, which fails by itself on a hang, a corrupt byte or a broken promise.
fn command(binary: &Path, line: &str) -> Command {
    let mut command = Command::new(binary);
    command.args(line.split_whitespace());
    command
}

fn boots() -> Result {
    const BOOTS: usize = 200;
    tools::qemu(&Arch::ALL)?;
    let binary = lagvisor::build()?;
    // Twice as many machines at once as there are cores, most with several CPUs, are the load.
    let lanes = 2 * thread::available_parallelism()?.get();
    for arch in Arch::ALL.map(Arch::name) {
        let boot = |number: usize| {
            let (clock, cpus) = (["real", "virtual"][number % 2], [1, 2, 3, 8, 48][number % 5]);
            let line = format!(
                "run stream --arch {arch} --clock {clock} --seed {number} --set host.topology={cpus} \
                 --set vm.*.thread.*.count=4 --set vm.*.thread.*.repeat=4 --set warmup=0s --duration 60s --json"
            );
            let ended = command(&binary, &line).output().map_err(|error| error.to_string())?;
            let done = ended.status.success()
                && String::from_utf8_lossy(&ended.stdout).contains(r#""ending": "done""#);
            done.then_some(()).ok_or(format!(
                "`lagvisor {line}` did not get done\n{}",
                String::from_utf8_lossy(&ended.stderr)
            ))
        };
        thread::scope(|scope| {
            let lane = |first| scope.spawn(move || (first..BOOTS).step_by(lanes).try_for_each(boot));
            let lanes: Vec<_> = (0..lanes).map(lane).collect();
            lanes.into_iter().try_for_each(|lane| lane.join().expect("a lane does not panic"))
        })?;
        status("Booted", &format!("{arch} {BOOTS} times"));
    }
    Ok(())
}

fn stream() -> Result {
    const LENGTH: Duration = Duration::from_secs(600);
    tools::qemu(&Arch::ALL)?;
    let binary = lagvisor::build()?;
    for arch in Arch::ALL.map(Arch::name) {
        let line = format!("run stream --arch {arch} --clock real --duration {}s", LENGTH.as_secs());
        let mut child = command(&binary, &line).stdin(Stdio::null()).spawn()?;
        let (start, mut sizes) = (Instant::now(), Vec::new());
        let ended = loop {
            thread::sleep(Duration::from_secs(5));
            match child.try_wait()? {
                Some(ended) => break ended,
                None if start.elapsed() > LENGTH / 5 && start.elapsed() < LENGTH => {
                    sizes.push(resident(child.id())?)
                }
                None => {}
            }
        };
        let (true, [first, .., last]) = (ended.success(), &sizes[..]) else {
            return Err(format!("`lagvisor {line}` failed, or ended early").into());
        };
        status("Streamed", &format!("on {arch}, in {first} KiB after two minutes and {last} KiB at the end"));
        if *last > first + first / 20 {
            return Err("memory grew by more than 5%".into());
        }
    }
    Ok(())
}

/// The resident memory of a process and its children, in KiB.
fn resident(process: u32) -> Result<u64> {
    let table = output(Command::new("ps").args(["-A", "-o", "pid=,ppid=,rss="]))?;
    let rows = table.lines().map(|row| row.split_whitespace().flat_map(str::parse).collect::<Vec<u64>>());
    Ok(rows.filter(|row| row[..2].contains(&process.into())).map(|row| row[2]).sum())
}
