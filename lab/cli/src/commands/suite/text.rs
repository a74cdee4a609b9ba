//! A suite's results as text. The summary is last, where it stays on the screen.

use std::fmt::{self, Formatter};

use lagvisor_base::table::{Table, fill};
use lagvisor_base::terminal::{as_typed, bold};
use lagvisor_base::text::one_line;
use lagvisor_base::units::{plural, quantity};
use lagvisor_experiment::statistics::Ratio;
use lagvisor_experiment::suite::{Measure, NEAR_US, Runs, Summary, UnfairLead, Workload};

use super::results::Results;

/// The most losses that are shown, for each measure.
const LOSSES: usize = 5;

impl fmt::Display for Results {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}\n{}", bold(&fill(&self.title(), "")), fill(&self.caption(), ""))?;
        writeln!(f, "Above 100% is better for throughput, and worse for latency.")?;
        write!(f, "\n{}", self.table_of_workloads())?;
        self.write_gaps(f)?;
        self.write_unfair_leads(f)?;
        Measure::ALL.into_iter().try_for_each(|measure| self.write_losses(f, measure))?;
        self.write_effects(f)?;
        self.write_summary(f)
    }
}

fn percent(ratio: Option<Ratio>) -> String {
    ratio.map_or("-".into(), Ratio::percent)
}

fn mean(runs: &Runs, measure: Measure) -> String {
    runs.measured(measure).map_or("-".into(), |it| quantity(it.spread.mean, it.unit))
}

impl Results {
    fn table_of_workloads(&self) -> Table {
        let mut table = Table::new(["<Workload", "throughput", "<of", "latency", "<of", "it is"]);
        for workload in &self.workloads {
            let cells = Measure::ALL.into_iter().flat_map(|measure| {
                let standing = workload.against_best(measure);
                let rival =
                    standing.filter(|_| self.rivals().len() > 1).map(|it| self.sides[it.rival].name.clone());
                [percent(standing.map(|it| it.ratio)), rival.unwrap_or_default()]
            });
            let latency = mean(workload.subject(), Measure::Latency);
            table.row([workload.name.clone()].into_iter().chain(cells).chain([latency]));
        }
        table
    }

    /// What was left out, and each side that lacks a figure. Those with one reason share a paragraph.
    fn write_gaps(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let mut gaps: Vec<(String, Vec<&str>)> = Vec::new();
        let left_out = self.left_out.iter().map(|(name, why)| (format!("Left out, since {why}"), name));
        let unmeasured = self.workloads.iter().flat_map(|workload| {
            let sides = self
                .sides
                .iter()
                .zip(&workload.sides)
                .flat_map(|it| Measure::ALL.map(|measure| (it, measure)));
            let lacking = sides.filter(|((_, runs), measure)| runs.measured(*measure).is_none());
            lacking.map(|((side, _), measure)| {
                (format!("Not checked, since {} gave no {}", side.name, measure.name()), &workload.name)
            })
        });
        for (why, name) in left_out.chain(unmeasured) {
            match gaps.iter_mut().find(|(known, _)| *known == why) {
                Some((_, names)) => names.push(name),
                None => gaps.push((why, vec![name])),
            }
        }
        gaps.iter().try_for_each(|(why, names)| {
            writeln!(f, "\n{}\n{}", fill(why, ""), fill(&names.join(", "), "  "))
        })
    }

    fn write_unfair_leads(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let titles =
            ["<Apart: ahead only by unfairness", "<ahead", "<of", "throughput", "CPUs", "due", "at its due"];
        let mut table = Table::new(titles);
        for workload in &self.workloads {
            for UnfairLead { sides, at_its_due, .. } in workload.unfair_leads() {
                let [ahead, behind] = sides.map(|side| &workload.sides[side]);
                let lead = ahead.ratio(behind, Measure::Throughput).map(|it| it.ratio);
                let [lead, at_its_due] = [lead, Some(at_its_due)]
                    .map(|it| percent(it.map(|ratio| Ratio { ratio, interval: None })));
                let [got, due] = ahead.beside_hogs().unwrap_or_default().map(|cpus| format!("{cpus:.2}"));
                let [ahead, behind] = sides.map(|side| self.sides[side].name.clone());
                table.row([workload.name.clone(), ahead, behind, lead, got, due, at_its_due]);
            }
        }
        const NOTE: &str =
            "The work got more CPUs than it was due, at the hogs' cost. These pairs are in no other figure.";
        if table.is_empty() { Ok(()) } else { write!(f, "\n{table}  {NOTE}\n") }
    }

    fn write_losses(&self, f: &mut Formatter<'_>, measure: Measure) -> fmt::Result {
        let summary = self.summary(None, measure);
        for (index, (workload, standing)) in summary.losses().take(LOSSES).enumerate() {
            if index == 0 {
                writeln!(f, "\n{}", bold(&format!("The worst losses of {}", measure.name())))?;
            }
            let (own, rival) = (workload.subject(), &workload.sides[standing.rival]);
            let (own_mean, rival_mean) = (mean(own, measure), mean(rival, measure));
            let rival_name = &self.sides[standing.rival].name;
            let lines = [
                format!("{}: {own_mean}, against {rival_mean} under {rival_name}", workload.name),
                format!("  {}", shares(own, rival)),
                format!("  {}", as_typed(&self.explanation(workload, standing.rival))),
            ];
            lines.iter().try_for_each(|line| writeln!(f, "  {}", one_line(line)))?;
        }
        Ok(())
    }

    fn write_effects(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let effects = self.effects();
        for measure in Measure::ALL.into_iter().filter(|_| !effects.is_empty()) {
            let title = format!("<{} without", self.subject().name);
            let mut table = Table::new([&*title, measure.name(), "at worst", "<in"]);
            let mut idle = Vec::new();
            for (mechanism, effect) in effects.iter().map(|(it, both)| (it, &both[measure as usize])) {
                if effect.worst.is_none() && !effect.geometric_mean.is_some_and(Ratio::differs) {
                    idle.push(mechanism.name());
                    continue;
                }
                let (name, worst) =
                    effect.worst.map(|(workload, ratio)| (workload.name.clone(), ratio)).unzip();
                let cells = [percent(effect.geometric_mean), percent(worst), name.unwrap_or_default()];
                table.row([format!("  {}", mechanism.name())].into_iter().chain(cells));
            }
            if !table.is_empty() {
                write!(f, "\n{table}")?;
            }
            if !idle.is_empty() {
                writeln!(
                    f,
                    "{}",
                    fill(
                        &format!("No effect on {} beyond noise: {}.", measure.name(), idle.join(", ")),
                        "  "
                    )
                )?;
            }
        }
        Ok(())
    }

    fn write_summary(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let mut table = Table::new(["<Summary", "throughput", "latency"]);
        let mut row =
            |title: &str, cells: [String; 2]| table.row([format!("  {title}")].into_iter().chain(cells));
        let best = Measure::ALL.map(|measure| self.summary(None, measure));
        row("geometric mean", best.each_ref().map(|it| percent(it.geometric_mean)));
        for (index, rival) in self.rivals().iter().enumerate().filter(|_| self.rivals().len() > 1) {
            let means =
                Measure::ALL.map(|measure| percent(self.summary(Some(index), measure).geometric_mean));
            row(&format!("  against {} alone", rival.name), means);
        }
        row("worst", best.each_ref().map(|it| percent(it.worst().map(|(_, standing)| standing.ratio))));
        let name = |worst: Option<&(&Workload, _)>| worst.map(|(it, _)| it.name.clone()).unwrap_or_default();
        row("  in", best.each_ref().map(|it| name(it.worst())));
        let losses = |it: &Summary<'_>| {
            format!("{} of {}", it.losses().count(), plural(it.standings.len(), "workload"))
        };
        row("loses", best.each_ref().map(losses));
        writeln!(
            f,
            "\n{table}  A latency within {NEAR_US} us of its rival's is no loss, and is never the worst."
        )
    }
}

/// The CPUs that each part of a workload used under both.
fn shares(own: &Runs, rival: &Runs) -> String {
    const MOST: usize = 4;
    let pairs = own.shares.iter().zip(&rival.shares).take(MOST);
    let parts: Vec<_> =
        pairs.map(|(own, rival)| format!("{} {:.2} against {:.2}", own.name, own.cpus, rival.cpus)).collect();
    format!("CPUs used: {}{}", parts.join(", "), if own.shares.len() > MOST { ", ..." } else { "" })
}
