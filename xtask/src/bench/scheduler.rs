//! The scheduler by itself, and the simulator.

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{fs, thread};

use lagvisor_images::Result;
use xshell::{Cmd, Shell, cmd};

use super::compare::{Goal, Lagvisor, Report, contender, interleave, ratio};
use crate::shell::target_dir;

/// The measurements are in sched/benches/speed.rs.
pub fn sched(sh: &Shell) -> Result {
    let timed = |name: &str, what: &str| {
        let what = what.split(' ');
        let bench = cmd!(sh, "cargo bench --quiet --package lagvisor-sched --bench speed -- {what...}");
        contender(name, move || Ok(bench.read()?.trim().parse()?))
    };
    let turns = [
        timed("100 tasks", "queue 100"),
        timed("1,000 tasks", "queue 1000"),
        timed("100,000 tasks", "queue 100000"),
        timed("axsched's CFS, 1,000 tasks", "axsched 1000"),
    ];
    let nanos = interleave("Charge, requeue and pick", "ns", &turns)?;
    ratio("1,000 tasks, to 100 ns", nanos[1] / 100.0, Goal::AtMost(1.0));
    ratio("1,000 tasks, to axsched", nanos[1] / nanos[3], Goal::AtMost(1.0));
    ratio("100,000 tasks, to 100", nanos[2] / nanos[0], Goal::AtMost(6.0));

    let loads = |what: &str| {
        [("no CPU busy", 0), ("200 busy", 200), ("all busy", 256)]
            .map(|(name, busy)| timed(name, &format!("{what} {busy}")))
    };
    let nanos = interleave("Placing a wakee on 256 CPUs", "ns", &loads("place"))?;
    ratio("the slowest, to 200 ns", nanos.into_iter().fold(0.0, f64::max) / 200.0, Goal::AtMost(1.0));
    interleave("The whole wake-up, with its move and its enqueue", "ns", &loads("wake"))?;
    Ok(())
}

/// Hogs switch at the end of a slice. Sleepers want about all of the machine, and each of their switches comes
/// with a timer, a placement and usually a migration. Each run includes its start and its report.
pub fn sim(sh: &Shell) -> Result {
    let (lagvisor, scenario) = (Lagvisor::build(sh)?, target_dir()?.join("sleepers.toml"));
    fs::write(&scenario, "[[thread]]\nname = 'sleeper'\nsteps = ['run 50us..450us', 'sleep 100us..1500us']")?;
    let released = Lagvisor::released(sh)?;
    let options = |threads: u32, topology: &str, duration: &str| {
        format!(
            "--platform sim --duration {duration} --set thread.sleeper.count={threads} --set host.topology={topology}"
        )
    };
    let command =
        |threads, topology, duration| lagvisor.command(&options(threads, topology, duration)).arg(&scenario);
    let rate = |command: Cmd<'_>| {
        let start = Instant::now();
        let switches = Report::of(&command)?.number("/pools/0/switches")?;
        Ok(switches / start.elapsed().as_secs_f64() / 1e6)
    };
    let hogs = ["--set", "thread.sleeper.steps=['run forever']"];
    let sizes = [
        contender("100 hogs on 24 CPUs", || rate(command(100, "1x12x2", "200s").args(hogs))),
        contender("1,000 hogs on 240 CPUs", || rate(command(1000, "2x60x2", "20s").args(hogs))),
        contender("100 sleepers on 24 CPUs", || rate(command(100, "1x12x2", "10s"))),
        contender("1,000 sleepers on 240 CPUs", || rate(command(1000, "2x60x2", "1s"))),
        contender("100 sleepers, in version 0.1.0", || {
            rate(released.command(&options(100, "1x12x2", "10s")).arg(&scenario))
        }),
        // With it, the same sleepers make a quarter more switches, and those are cheap ones.
        contender("100 sleepers, without adaptive_slice", || {
            rate(command(100, "1x12x2", "10s").args(["--set", "sched.adaptive_slice=false"]))
        }),
    ];
    let rates = interleave("The simulator, with every promise checked", "million switches a second", &sizes)?;
    for (name, rates) in ["hogs", "sleepers"].into_iter().zip(rates.chunks(2)) {
        ratio(&format!("{name}, to 1 million"), rates[0], Goal::AtLeast(1.0));
        ratio(&format!("{name}: a switch at ten times the size"), rates[0] / rates[1], Goal::AtMost(2.0));
    }

    ratio("sleepers, to version 0.1.0", rates[2] / rates[4], Goal::AtLeast(1.5));
    ratio("the same, with as many switches as it makes", rates[5] / rates[4], Goal::AtLeast(1.5));

    let overlapping = |cpus: usize| {
        let (lagvisor, path) = (&lagvisor, scenario.with_file_name(format!("overlapping-{cpus}.toml")));
        contender(format!("{cpus} CPUs"), move || {
            fs::write(&path, overlapping_masks(cpus))?;
            let start = Instant::now();
            Report::of(&lagvisor.command("--platform sim --duration 1s").arg(&path))?;
            Ok(start.elapsed().as_secs_f64() * 1e3)
        })
    };
    let times = interleave("A second of hogs with overlapping masks", "ms", &[256, 2048].map(overlapping))?;
    ratio("eight times the size", times[1] / times[0], Goal::AtMost(16.0));

    let peak = || {
        let mut child = Command::from(command(10_000, "8x64x2", "200ms")).stdout(Stdio::null()).spawn()?;
        let (id, mut peak) = (child.id().to_string(), 0);
        while child.try_wait()?.is_none() {
            let resident = cmd!(sh, "ps -o rss= -p {id}").ignore_status().read()?;
            peak = peak.max(resident.trim().parse::<u32>().unwrap_or(0));
            thread::sleep(Duration::from_millis(10));
        }
        if child.wait()?.success() { Ok(f64::from(peak) / 1024.0) } else { Err("the run failed".into()) }
    };
    let peak = interleave("Its peak memory", "MiB", &[contender("10,000 threads on 1,024 CPUs", peak)])?;
    ratio("to 512 MiB", peak[0] / 512.0, Goal::AtMost(1.0));
    Ok(())
}

/// Three hogs for every two CPUs, of nice 0 to 2, each allowed on four adjacent CPUs.
fn overlapping_masks(cpus: usize) -> String {
    let hog = |index: usize| {
        let (first, nice) = ((index * 2 / 3).min(cpus - 4), index % 3);
        format!(
            "[[thread]]\nname = 't{index}'\nnice = {nice}\ncpus = '{first}-{}'\nsteps = ['run forever']\n",
            first + 3
        )
    };
    format!("host.topology = {cpus}\n{}", (0..cpus * 3 / 2).map(hog).collect::<String>())
}
