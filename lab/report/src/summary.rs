//! The page that `run` prints: the headline first, then the detail, then what to try next.

use std::fmt::{self, Formatter};

use lagvisor_base::table::{Table, fill};
use lagvisor_base::terminal::{as_typed, bold};
use lagvisor_base::text::printable;
use lagvisor_base::units::{count, percent, plural, time};
use lagvisor_sched::{Mechanism, Nanos};

use super::{Better, Report, Sched, groups, promises, tasks};

/// The most lines in a list of VMs or waiters.
const LINES: usize = 10;

/// A report as text.
pub struct Summary<'a> {
    pub report: &'a Report,
    /// Whether every task and VM gets its row.
    pub all: bool,
}

/// `8 CPUs and 2 VMs`.
pub fn machine(report: &Report) -> String {
    match report.vms.len() {
        0 => plural(report.cpus.len(), "CPU"),
        vms => format!("{} and {}", plural(report.cpus.len(), "CPU"), plural(vms, "VM")),
    }
}

impl fmt::Display for Summary<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.heading(f)?;
        self.figures(f)?;
        tasks::write(f, self.report, self.all)?;
        self.vms(f)?;
        groups::write(f, self.report, self.all)?;
        if let Some(net) = &self.report.net {
            write!(f, "\n{net}")?;
        }
        self.mechanisms(f)?;
        promises::write(f, self.report, self.all)?;
        let waiters = self.report.deadlock.iter().map(|it| format!("{} waits for {}", it.task, it.waits_for));
        self.list(f, "Deadlock", waiters)?;
        self.list(f, "Try next", self.report.about.next.iter().map(|line| as_typed(line)))
    }
}

impl Summary<'_> {
    fn heading(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let report = self.report;
        writeln!(f, "{}", bold(&report.about.heading(&report.name)))?;
        if let Some(text) = &report.about.text {
            writeln!(f, "{}\n", fill(text.split("\n\n").next().unwrap_or_default(), ""))?;
        }
        let mut facts = vec![machine(report)];
        facts.extend(
            report
                .policy
                .iter()
                .filter(|_| report.platform.kernel.is_none())
                .map(|policy| format!("policy {policy}")),
        );
        facts.extend(report.variants.iter().map(|variant| format!("variant {variant}")));
        facts.extend(report.seed.map(|seed| format!("seed {seed}")));
        if report.warmup_ns > Nanos::ZERO {
            facts.push(format!("first {} left out", time(report.warmup_ns)));
        }
        let facts = format!("{} on {}; {}", time(report.elapsed_ns), report.platform.text, facts.join(", "));
        writeln!(f, "{}", printable(&facts))?;
        self.conditions().iter().try_for_each(|line| writeln!(f, "{}", fill(line, "")))?;
        report.trace.iter().try_for_each(|trace| writeln!(f, "{trace}"))
    }

    /// What else is left out of the figures, or has affected them, where that is enough to notice.
    fn conditions(&self) -> Vec<String> {
        let (report, mut lines) = (self.report, self.report.about.caveat_lines());
        if let Some(end) = report.setup_ns.filter(|_| report.has_long_setup()) {
            lines.push(format!(
                "Set-up ended after {}. Throughput and loops a second count from then.",
                time(end)
            ));
        }
        if let Some(paused) = report.paused_ns.filter(|&paused| paused * 20 > report.elapsed_ns) {
            lines.push(format!("The run's clock stood still for {}, which is left out.", time(paused)));
        }
        if let Some(share) = report.late_share.filter(|&share| share > 0.05) {
            lines.push(format!(
                "This machine kept the CPUs waiting for {} of the run.",
                percent(100.0 * share)
            ));
        }
        lines
    }

    fn figures(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let report = self.report;
        let mut lines = Vec::new();
        for figure in report.score.iter().chain(&report.figures) {
            let better = if figure.better == Better::Higher { "higher" } else { "lower" };
            lines.push((printable(&figure.name), figure.text(), format!("{better} is better")));
        }
        let busy = report.cpus.iter().filter_map(|cpu| report.percent(cpu.busy_ns));
        if let (Some(least), Some(most)) = (busy.clone().reduce(f64::min), busy.clone().reduce(f64::max)) {
            let (least, most) = (percent(least), percent(most));
            let spread = if least == most { String::new() } else { format!("from {least} to {most} a CPU") };
            lines.push(("CPUs busy".into(), percent(busy.sum::<f64>() / report.cpus.len() as f64), spread));
        }
        let unknown = report.cpus.iter().fold(Nanos::ZERO, |sum, cpu| sum + cpu.unknown_ns);
        if let Some(share) = report.percent(unknown).filter(|&share| share > 0.0) {
            let remark = "of the CPUs' time: the events do not say whether they were busy".into();
            lines.push(("unknown".into(), percent(share / report.cpus.len() as f64), remark));
        }
        let names = lines.iter().map(|line| line.0.chars().count()).max().unwrap_or(0);
        let values = lines.iter().map(|line| line.1.len()).max().unwrap_or(0);
        writeln!(f)?;
        if let Some(why) = &report.unscored {
            writeln!(f, "{}", fill(&format!("There is no score: {why}."), "  "))?;
        }
        lines.iter().try_for_each(|(name, value, remark)| {
            let line = format!("  {name:names$}  {}  {remark}", bold(&format!("{value:>values$}")));
            writeln!(f, "{}", line.trim_end())
        })
    }

    fn vms(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let report = self.report;
        let mut table =
            Table::new(["<VMs", "vCPUs", "shares", "ran", "CPU", "stolen", "exits", "<guest's policy"]);
        let shown = if self.all { usize::MAX } else { LINES };
        for vm in report.vms.iter().take(shown) {
            let policy = |sched: &Option<Sched>| sched.as_ref().map(|sched| sched.policy.clone());
            let differs = policy(&vm.sched).filter(|_| policy(&vm.sched) != policy(&report.sched));
            table.row([
                vm.name.clone(),
                count(vm.vcpus as u64),
                vm.shares.to_string(),
                time(vm.run_ns),
                report.percent(vm.run_ns).map(percent).unwrap_or_default(),
                time(vm.steal_ns),
                count(vm.exits),
                differs.unwrap_or_default(),
            ]);
        }
        if !table.is_empty() {
            write!(f, "\n{table}")?;
        }
        if report.vms.len() > shown {
            writeln!(f, "... and {} more", report.vms.len() - shown)?;
        }
        let faults = report.vms.iter().filter_map(|vm| Some(format!("{}: {}", vm.name, vm.fault.as_ref()?)));
        self.list(f, "Stopped", faults)?;
        report.vms.iter().try_for_each(|vm| {
            let lines: Vec<_> = vm.console.lines().map(String::from).collect();
            let skipped = lines.len().saturating_sub(shown);
            self.list(f, &format!("Console of {}", vm.name), lines.into_iter().skip(skipped))
        })
    }

    fn mechanisms(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Some(host) = &self.report.mechanisms else { return Ok(()) };
        let mut table = Table::new(["<Mechanisms", "host", "guests", "<what is counted"]);
        for &mechanism in Mechanism::ALL {
            let index = mechanism as usize;
            let counts = [host.0[index], self.report.vms.iter().map(|vm| vm.mechanisms.0[index]).sum()];
            if counts != [0, 0] {
                let [host, guests] =
                    counts.map(|times| if times == 0 { String::new() } else { count(times) });
                table.row([mechanism.name().into(), host, guests, mechanism.counts().into()]);
            }
        }
        if table.is_empty() { Ok(()) } else { write!(f, "\n{table}") }
    }

    fn list(&self, f: &mut Formatter<'_>, title: &str, lines: impl Iterator<Item = String>) -> fmt::Result {
        let mut lines = lines.peekable();
        if lines.peek().is_some() {
            writeln!(f, "\n{}", bold(&printable(title)))?;
        }
        let shown = if self.all { usize::MAX } else { LINES };
        lines.by_ref().take(shown).try_for_each(|line| writeln!(f, "  {}", printable(&line)))?;
        match lines.count() {
            0 => Ok(()),
            more => writeln!(f, "  ... and {} more", count(more as u64)),
        }
    }
}
