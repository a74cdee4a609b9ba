//! A comparison as text.

use std::collections::HashSet;
use std::fmt::{self, Formatter};
use std::iter;

use lagvisor_base::table::{Table, fill};
use lagvisor_base::terminal::{as_typed, bold};
use lagvisor_base::text::printable;
use lagvisor_base::units::{percent, time};
use lagvisor_experiment::sample;
use lagvisor_experiment::statistics::{self, Spread};
use lagvisor_report::{Better, Pool, Report, Sched, Verdict};
use lagvisor_scenario::sched::TIMES;
use lagvisor_sched::Mechanism;

use super::super::batch::spread_caption;
use super::{Column, Comparison};

/// The most pools in a table.
const POOLS: usize = 10;

/// Something to show of each pool.
type Measure = (&'static str, fn(&Report, &Pool) -> Option<String>);

const MEASURES: [Measure; 2] = [
    ("CPU use", |report, pool| report.percent(pool.stats.run_ns).map(percent)),
    ("longest wait", |_, pool| pool.stats.wait_ns.max().map(time)),
];

/// The result, what the post found and the cause come first; the detail follows.
impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", bold(&self.about.heading(&self.name)))?;
        self.about.caveat_lines().iter().try_for_each(|line| writeln!(f, "{}", fill(line, "")))?;
        if let Some(text) = &self.about.text {
            writeln!(f, "{}\n", fill(text, ""))?;
        }
        writeln!(f, "{}\n", fill(&self.conditions(), ""))?;
        let mut table = self.figures();
        self.promises(&mut table);
        write!(f, "{table}")?;
        self.gaps(f)?;
        if let Some(post) = &self.post {
            let title = bold("The post's own figures, from its machine and not from this run");
            writeln!(f, "\n{title}\n{}", fill(&post.source, "  "))?;
            post.figures.iter().try_for_each(|figure| writeln!(f, "  - {}", printable(figure)))?;
        }
        if let Some(longest_wait) = &self.longest_wait {
            write!(f, "\n{longest_wait}")?;
        }
        let side_by_side = if self.policies.len() <= 3 { MEASURES.len() } else { 1 };
        MEASURES.chunks(side_by_side).try_for_each(|measures| self.pools(f, measures))?;

        let (first, last) = (&self.policies[0], &self.policies[self.policies.len() - 1]);
        if let [Some(first), Some(last)] = [&first.report, &last.report]
            && self.policies.len() == 2
        {
            differences(f, first, last)?;
        }
        if let Some(ablation) = &self.ablation {
            return ablation.write(f, first, last);
        }
        let this = format!("lagvisor compare {}", self.name);
        let next: Vec<_> = self.about.next.iter().filter(|&line| *line != this).collect();
        if !next.is_empty() {
            writeln!(f, "\n{}", bold("Try next"))?;
        }
        next.into_iter().try_for_each(|line| writeln!(f, "  {}", printable(&as_typed(line))))
    }
}

impl Comparison {
    fn reports(&self) -> impl Iterator<Item = &Report> {
        self.policies.iter().filter_map(|column| column.report.as_ref())
    }

    fn conditions(&self) -> String {
        let mut facts = Vec::new();
        if let Some(report) = self.reports().last() {
            facts.push(lagvisor_report::machine(report));
            facts.extend(report.variants.iter().map(|variant| format!("variant {variant}")));
            facts.extend(report.seed.filter(|_| self.seeds == 1).map(|seed| format!("seed {seed}")));
        }
        if self.seeds > 1 {
            facts.push(spread_caption(self.seeds, &self.policies[0].runs));
        }
        let mut platforms = Vec::from_iter(self.reports().map(|report| report.platform.text.as_str()));
        platforms.dedup();
        format!("On {}; {}", platforms.join(", and on "), facts.join(", "))
    }

    fn figures(&self) -> Table {
        let names = self.policies.iter().map(|column| column.policy.clone());
        let mut table = Table::new(iter::once("<".into()).chain(names).chain(["<".into()]));
        let mut row = |name: &str, unit: &str, remark: &str, spread: &dyn Fn(&Column) -> Option<Spread>| {
            let spreads: Vec<_> = self.policies.iter().map(spread).collect();
            let change = match &spreads[..] {
                [old, new] => statistics::change(old.as_ref(), new.as_ref()),
                _ => String::new(),
            };
            let remark = format!(" {change} {remark}").replace("  ", " ");
            let cells = spreads.iter().map(|spread| statistics::cell(spread.as_ref(), unit));
            table.row(iter::once(name.to_owned()).chain(cells).chain([remark.trim_end().into()]));
        };
        let samples = self.policies.iter().flat_map(|column| &column.runs);
        let has_score = samples.clone().any(|sample| sample.score.is_some());
        for (index, figure) in sample::columns(samples).into_iter().enumerate() {
            let (is_score, is_higher) = (index == 0 && has_score, figure.better == Better::Higher);
            let better = if is_higher { "(higher is better)" } else { "(lower is better)" };
            let remark = if is_score { better } else { "" };
            row(&figure.name, figure.unit, remark, &|column| Spread::of_figure(&column.runs, figure));
            if let Some(variant) = self.relative_to.as_ref().filter(|_| is_score) {
                // A rate reads best as a part of its reference, and a time as a multiple.
                let (unit, scale) = if is_higher { ("%", 100.0) } else { ("x", 1.0) };
                let scaled = |it: &Spread| it.map(|value| value * scale);
                row(&format!("  in variant {variant}"), figure.unit, "", &|column| column.reference.clone());
                row("  relative to that", unit, "", &|column| column.relative.as_ref().map(scaled));
            }
        }
        table
    }

    /// Adds a row for each promise. It was kept only if it was with every seed.
    fn promises(&self, table: &mut Table) {
        let mut samples = self.policies.iter().flat_map(|column| &column.runs);
        let Some(checked) = samples.find(|sample| !sample.promises.is_empty()) else { return };
        table.heading("Promises");
        for (index, promise) in checked.promises.iter().enumerate() {
            let cells = self.policies.iter().map(|column| {
                let verdicts = column.runs.iter().filter_map(|sample| sample.promises.get(index));
                let worst = verdicts.min_by_key(|verdict| (!verdict.is_broken(), verdict.kept));
                let all_checked = column.runs.iter().all(|sample| sample.unchecked.is_none());
                worst
                    .filter(|verdict| all_checked || verdict.is_broken())
                    .map_or("not checked", Verdict::word)
                    .to_owned()
            });
            table.row(iter::once(format!("  {}", promise.name)).chain(cells));
        }
    }

    /// Says why a policy has no score, or its promises were not checked.
    fn gaps(&self, f: &mut Formatter<'_>) -> fmt::Result {
        for Column { policy, runs, report, .. } in &self.policies {
            let is_linux = report.as_ref().is_some_and(|report| report.platform.kernel.is_some());
            let unscored = runs.iter().find_map(|run| run.unscored.as_ref());
            let unchecked = runs.iter().find_map(|run| run.unchecked.as_ref()).filter(|_| !is_linux);
            let gaps = match unscored {
                Some(_) if unscored == unchecked => {
                    vec![("has no score, and its promises were not checked", unscored)]
                }
                _ => vec![("has no score", unscored), ("has promises that were not checked", unchecked)],
            };
            for (what, why) in gaps {
                why.iter()
                    .try_for_each(|why| writeln!(f, "{}", fill(&format!("{policy} {what}: {why}."), "")))?;
            }
        }
        Ok(())
    }

    /// Writes a row for each of the first few pools, with a column for each measure under each policy.
    fn pools(&self, f: &mut Formatter<'_>, measures: &[Measure]) -> fmt::Result {
        let mut seen = HashSet::new();
        let pools: Vec<_> =
            self.reports().flat_map(|report| &report.pools).filter(|it| seen.insert(&it.name)).collect();
        if pools.len() < 2 {
            return Ok(());
        }
        let columns =
            || measures.iter().flat_map(|it| self.policies.iter().enumerate().map(move |c| (it, c)));
        let titles = columns().map(|((what, _), (index, column))| match index {
            0 => format!("  {what}: {}", column.policy),
            _ => column.policy.clone(),
        });
        let title = if self.seeds > 1 { "<Tasks, first seed" } else { "<Tasks" };
        let mut table = Table::new(iter::once(title.into()).chain(titles));
        for pool in pools.iter().take(POOLS) {
            let cells = columns().map(|((_, cell), (_, column))| {
                let report = column.report.as_ref().filter(|report| report.disturbed.is_none())?;
                cell(report, report.pools.iter().find(|own| own.name == pool.name)?)
            });
            let label = format!("  {}", lagvisor_report::label(&pool.name, pool.count));
            table.row(iter::once(label).chain(cells.map(|it| it.unwrap_or("-".into()))));
        }
        if pools.len() > POOLS {
            table.row([format!("  ... and {} more", pools.len() - POOLS)]);
        }
        write!(f, "\n{table}")
    }
}

/// Says how the schedulers of `first` differ from those of `last`.
fn differences(f: &mut Formatter<'_>, first: &Report, last: &Report) -> fmt::Result {
    let host = first.sched.iter().zip(&last.sched).filter_map(|(a, b)| difference(a, b));
    let guests = first.vms.iter().filter_map(|a| {
        difference(a.sched.as_ref()?, last.vms.iter().find(|b| b.name == a.name)?.sched.as_ref()?)
    });
    let (host, mut guests): (Vec<_>, Vec<_>) = (host.collect(), guests.collect());
    guests.dedup();
    let lines: Vec<_> = match host == guests {
        true => host.iter().map(|text| format!("Host and guests: {text}.")).collect(),
        false => (host.iter().map(|text| format!("Host: {text}.")))
            .chain(guests.iter().take(POOLS).map(|text| format!("Guests: {text}.")))
            .collect(),
    };
    if let (Some(first), Some(last), false) = (&first.policy, &last.policy, lines.is_empty()) {
        writeln!(f, "\n{}", bold(&format!("How {first} differs from {last}")))?;
    }
    lines.iter().try_for_each(|line| writeln!(f, "{}", fill(line, "  ")))
}

fn difference(ours: &Sched, theirs: &Sched) -> Option<String> {
    let (mut a, mut b) = (ours.config, theirs.config);
    let mut parts = Vec::from_iter((ours.policy != theirs.policy).then(|| format!("policy {}", ours.policy)));
    for (key, field) in TIMES {
        parts.extend((field(&mut a) != field(&mut b)).then(|| format!("{key} {}", field(&mut a))));
    }
    for (word, on) in [("without", false), ("with", true)] {
        let differ = Mechanism::ALL.iter().filter(|&&it| a.switches.on(it) == on && b.switches.on(it) != on);
        let names: Vec<_> = differ.map(|mechanism| mechanism.name()).collect();
        parts.extend((!names.is_empty()).then(|| format!("{word} {}", names.join(", "))));
    }
    (!parts.is_empty()).then(|| parts.join("; "))
}
