//! `lagvisor list`: what is built in.

use clap::Args;
use lagvisor_base::error::Result;
use lagvisor_base::table::{Table, fill};
use lagvisor_base::terminal::bold;
use lagvisor_report::Sched;
use lagvisor_scenario::{Scenario, builtin};
use lagvisor_sched::{Mechanism, Policy};
use serde_json::json;

use crate::output;

#[derive(Args)]
pub struct List {
    /// Print the lists as JSON
    #[arg(long)]
    json: bool,
}

impl List {
    pub fn run(self) -> Result<()> {
        let load = |(name, text): &(&str, &str)| {
            let scenario = Scenario::parse(name, text)?;
            Ok((scenario.about()?.title.unwrap_or_default(), scenario))
        };
        let scenarios = builtin::ALL.iter().map(load).collect::<Result<Vec<_>>>()?;
        if self.json { output::print_json(&as_json(&scenarios)) } else { output::print(as_text(&scenarios)) }
    }
}

fn is_on_by_default(mechanism: Mechanism) -> bool {
    Policy::LAGVISOR.config.switches.on(mechanism)
}

fn as_text(all: &[(String, Scenario)]) -> String {
    let mut scenarios = Table::new(["<Scenarios", "<"]);
    for (title, scenario) in all {
        scenarios.row([format!("  {}", scenario.name), title.clone()]);
        if !scenario.variants().is_empty() {
            scenarios.row([String::new(), format!("  variants: {}", scenario.variants().join(", "))]);
        }
    }
    let mut policies = Table::new(["<Policies", "<for --policy"]);
    lagvisor_policies::all()
        .for_each(|policy| policies.row([format!("  {}", policy.name), policy.summary.into()]));
    policies.row(
        ["  baseline", "the scenario's own [baseline]: the kernel that had its fault"].map(String::from),
    );

    let mut switches =
        Table::new(["<Switches", "<", "<for --set sched.NAME=false, or vm.*.sched.NAME=false"]);
    for &mechanism in Mechanism::ALL {
        let state = if is_on_by_default(mechanism) { "on" } else { "off" };
        switches.row([format!("  {}", mechanism.name()), state.into(), mechanism.summary().into()]);
    }
    let suite = Vec::from_iter(builtin::SUITE.iter().map(|(name, _)| *name)).join(", ");
    format!(
        "{scenarios}\n{}\n{}\n\n{policies}\n{switches}",
        bold("The suite's scenarios"),
        fill(&suite, "  ")
    )
}

fn as_json(all: &[(String, Scenario)]) -> serde_json::Value {
    let scenarios = all.iter().map(|(title, scenario)| {
        json!({ "name": scenario.name, "title": title, "baseline": scenario.has_baseline(), "variants": scenario.variants() })
    });
    let policies = lagvisor_policies::all().map(|policy| {
        let sched = Sched { policy: policy.name.into(), config: policy.config };
        json!({ "name": policy.name, "summary": policy.summary, "sched": sched })
    });
    let switches = Mechanism::ALL.iter().map(|&it| {
        json!({ "name": it.name(), "summary": it.summary(), "counts": it.counts(), "default": is_on_by_default(it) })
    });
    json!({
        "version": lagvisor_report::VERSION,
        "scenarios": scenarios.collect::<Vec<_>>(),
        "suite": Vec::from_iter(builtin::SUITE.iter().map(|(name, _)| name)),
        "policies": policies.collect::<Vec<_>>(),
        "switches": switches.collect::<Vec<_>>(),
    })
}
