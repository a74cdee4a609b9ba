//! One scheduling workload on Linux and on lagvisor: three hogs on two CPUs, and a periodic waker.

use lagvisor_images::Result;
use xshell::Shell;

use super::compare::{Goal, Lagvisor, Report, ratio, rounds, table};
use super::linux::rt_app::{BURST_MICROS, HOGS, Outcome, PERIOD_MICROS, RtApp, SECONDS};
use crate::shell::target_dir;

pub fn run(sh: &Shell) -> Result {
    let (lagvisor, linux) = (Lagvisor::build(sh)?, RtApp::new(sh)?);
    let mut outcomes = [Vec::new(), Vec::new()];
    for _ in 0..rounds()? {
        outcomes[0].push(linux.measure()?);
        outcomes[1].push(measure(&lagvisor)?);
    }
    let show = |title, unit, figure: fn(&Outcome) -> f64| {
        let samples = outcomes.iter().map(|outcomes| outcomes.iter().map(figure).collect());
        let medians = table(title, unit, ["Linux 6.12, rt-app", "lagvisor x86_64"].into_iter().zip(samples));
        ratio("lagvisor to Linux", medians[1] / medians[0], Goal::None);
    };
    show("The hog farthest from an equal share", "%", |outcome| {
        let mean = outcome.hogs.iter().sum::<f64>() / HOGS as f64;
        outcome.hogs.iter().map(|hog| (hog / mean - 1.0).abs() * 100.0).fold(0.0, f64::max)
    });
    show("The waker's latency, median", "us", |outcome| outcome.latency[0]);
    show("The waker's latency, 99th percentile", "us", |outcome| outcome.latency[1]);
    Ok(())
}

fn measure(lagvisor: &Lagvisor) -> Result<Outcome> {
    let (scenario, trace) = (target_dir()?.join("waker.toml"), target_dir()?.join("waker.trace"));
    let text = format!(
        "duration = '{}s'\nwarmup = '1s'\nhost.topology = 2
        [[thread]]\nname = 'hog'\ncount = {HOGS}\nsteps = ['run forever']
        [[thread]]\nname = 'waker'\nsteps = ['run {BURST_MICROS}us', 'every {PERIOD_MICROS}us']",
        SECONDS + 1
    );
    std::fs::write(&scenario, text)?;
    let report =
        Report::of(&lagvisor.command("--arch x86_64 --clock real --trace").arg(&trace).arg(scenario))?;
    let hogs = (0..HOGS).map(|hog| report.task(&format!("hog/{hog}"))?.number("/run_ns"));
    let latencies = latencies(&std::fs::read_to_string(trace)?);
    Outcome::new(hogs.collect::<Result<_>>()?, latencies).ok_or_else(|| "the waker never woke".into())
}

/// In µs, from each instant at which the waker was due until it ran. rt-app measures the same; the report's
/// own wake-up latency would leave out how late the timer was.
fn latencies(trace: &str) -> Vec<f64> {
    let (mut due, mut latencies) = (None, Vec::new());
    let period = PERIOD_MICROS as f64;
    for (head, fields) in trace.lines().filter_map(|line| line.split_once(": sched_switch: ")) {
        let Some(seconds) = head.rsplit(' ').next().and_then(|time| time.parse::<f64>().ok()) else {
            continue;
        };
        let now = seconds * 1e6;
        if fields.contains("prev_comm=waker ") && fields.contains("prev_state=S") {
            due = Some((now / period).ceil() * period);
        } else if fields.contains("next_comm=waker ") {
            latencies.extend(due.take().map(|due| (now - due).max(0.0)));
        }
    }
    latencies
}
