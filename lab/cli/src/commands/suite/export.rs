//! A suite's results as JSON, CSV and a plot. Other programs read the first two: add to them, but change nothing.

use lagvisor_base::table::csv_line;
use lagvisor_experiment::statistics::Ratio;
use lagvisor_experiment::suite::{Measure, Standing, Workload};
use lagvisor_report::Platform;
use lagvisor_views::plot::Captions;
use lagvisor_views::ratio_plot::{RatioPanel, RatioPlot};
use serde_json::{Map, Value, json};

use super::results::Results;

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// An object with a key for each measure.
fn each_measure(value: impl Fn(Measure) -> Value) -> Map<String, Value> {
    Measure::ALL.into_iter().map(|measure| (measure.name().into(), value(measure))).collect()
}

/// The members of `object`, and then `more`.
fn joined(mut object: Value, more: Map<String, Value>) -> Value {
    object.as_object_mut().expect("it is an object").extend(more);
    object
}

impl Results {
    pub fn json(&self) -> Value {
        let summary = |rival: Option<usize>| {
            each_measure(|measure| {
                let summary = self.summary(rival, measure);
                json!({
                    "geometric_mean": summary.geometric_mean, "workloads": summary.standings.len(),
                    "losses": summary.losses().count(),
                    "worst": summary.worst().map(|&(workload, standing)| self.standing(workload, standing)),
                })
            })
        };
        let rivals = self.rivals().iter().enumerate();
        let rivals = rivals.map(|(index, side)| {
            let Platform { platform, kernel, .. } = &self.platforms[index];
            joined(
                json!({ "policy": side.name, "platform": platform, "kernel": kernel }),
                summary(Some(index)),
            )
        });
        let effects = self.effects().into_iter().map(|(mechanism, effects)| {
            let effect = |measure| {
                let effect = &effects[measure as usize];
                let worst = effect.worst.map(|(workload, it)| {
                    json!({ "workload": workload.name, "ratio": it.ratio, "interval": it.interval })
                });
                json!({ "geometric_mean": effect.geometric_mean, "worst": worst })
            };
            joined(json!({ "mechanism": mechanism.name() }), each_measure(effect))
        });
        let left_out = self.left_out.iter().map(|(name, reason)| json!({ "name": name, "reason": reason }));
        let Platform { platform, arch, clock, kernel, .. } = &self.platforms[self.rivals().len()];
        json!({
            "version": lagvisor_report::VERSION, "platform": platform, "arch": arch, "clock": clock, "kernel": kernel,
            "lagvisor_version": VERSION, "command": self.command.join(" "), "seeds": self.seeds,
            "policy": self.subject().name, "summary": summary(None), "rivals": Vec::from_iter(rivals),
            "ablation": Vec::from_iter(effects), "left_out": Vec::from_iter(left_out),
            "workloads": Vec::from_iter((0..self.workloads.len()).map(|index| self.workload(index))),
        })
    }

    fn standing(&self, workload: &Workload, Standing { rival, ratio, is_loss, .. }: Standing) -> Value {
        json!({
            "workload": workload.name, "against": self.sides[rival].name, "ratio": ratio.ratio,
            "interval": ratio.interval, "loss": is_loss, "command": self.explanation(workload, rival),
        })
    }

    fn workload(&self, index: usize) -> Value {
        let (workload, origin) = (&self.workloads[index], &self.origins[index]);
        let unfair = workload.unfair_leads().map(|lead| {
            let [ahead, behind] = lead.sides.map(|side| &self.sides[side].name);
            json!({ "ahead": ahead, "behind": behind, "at_its_due": lead.at_its_due })
        });
        let sides = self.sides.iter().zip(&workload.sides).map(|(side, runs)| {
            json!({
                "policy": side.name, "throughput": runs.throughput, "latency": runs.latency,
                "shares": runs.shares, "runs": runs.samples,
            })
        });
        let about = json!({
            "name": workload.name, "scenario": origin.scenario, "variant": origin.variant,
            "unfair": Vec::from_iter(unfair), "policies": Vec::from_iter(sides),
        });
        joined(
            about,
            each_measure(|it| json!(workload.against_best(it).map(|it| self.standing(workload, it)))),
        )
    }

    /// A rival's line has the subject's ratios to it.
    pub fn csv(&self) -> String {
        const OF_A_MEASURE: [&str; 6] = ["mean", "unit", "ratio", "ratio_low", "ratio_high", "is_best"];
        const ABOUT: [&str; 7] =
            ["unfair", "left_out", "seeds", "platform", "clock", "lagvisor_version", "command"];
        let titles = Measure::ALL
            .into_iter()
            .flat_map(|it| OF_A_MEASURE.map(|title| format!("{}_{title}", it.name())));
        let mut csv = csv_line(
            ["workload", "policy"].map(String::from).into_iter().chain(titles).chain(ABOUT.map(String::from)),
        );
        let mut line = |first: [&str; 2],
                        platform: Platform,
                        figures: [[String; OF_A_MEASURE.len()]; 2],
                        unfair: String,
                        left_out: &str| {
            let Platform { platform, clock, .. } = platform;
            let about: [String; ABOUT.len()] = [
                unfair,
                left_out.into(),
                self.seeds.to_string(),
                platform.unwrap_or_default(),
                clock.unwrap_or_default(),
                VERSION.into(),
                self.command.join(" "),
            ];
            csv += &csv_line(
                first.map(String::from).into_iter().chain(figures.into_iter().flatten()).chain(about),
            );
        };
        let number = |number: Option<f64>| number.map(|it| it.to_string()).unwrap_or_default();
        for workload in &self.workloads {
            for (index, (side, runs)) in self.sides.iter().zip(&workload.sides).enumerate() {
                let figures = Measure::ALL.map(|measure| {
                    let ratio =
                        workload.subject().ratio(runs, measure).filter(|_| index < self.rivals().len());
                    let (interval, measured) = (ratio.and_then(|it| it.interval), runs.measured(measure));
                    [
                        number(measured.map(|it| it.spread.mean)),
                        measured.map_or("", |it| it.unit).into(),
                        number(ratio.map(|it| it.ratio)),
                        number(interval.map(|it| it.low)),
                        number(interval.map(|it| it.high)),
                        workload.against_best(measure).is_some_and(|it| it.rival == index).to_string(),
                    ]
                });
                let unfair = workload.unfair_leads().any(|lead| lead.sides[0] == index);
                line(
                    [&workload.name, &side.name],
                    self.platforms[index].clone(),
                    figures,
                    unfair.to_string(),
                    "",
                );
            }
        }
        self.left_out.iter().for_each(|(name, why)| {
            line([name, ""], Platform::default(), Default::default(), String::new(), why)
        });
        csv
    }

    /// A row for each scenario, with a point for each of its workloads; for a few workloads, a row for each.
    pub fn plot(&self) -> RatioPlot {
        const MOST_ROWS: usize = 18;
        let indices = Vec::from_iter(0..self.workloads.len());
        let is_pooled = indices.len() > MOST_ROWS;
        let rows: Vec<_> = indices
            .chunk_by(|&a, &b| is_pooled && self.origins[a].scenario == self.origins[b].scenario)
            .collect();
        let name = |row: &&[usize]| {
            if is_pooled { &self.origins[row[0]].scenario } else { &self.workloads[row[0]].name }.clone()
        };
        let panel = |measure: Measure| {
            let ratio = |&index: &usize| -> Option<Ratio> {
                Some(self.workloads[index].against_best(measure)?.ratio)
            };
            RatioPanel {
                name: measure.name(),
                higher_is_better: measure == Measure::Throughput,
                rows: rows.iter().map(|row| row.iter().filter_map(ratio).collect()).collect(),
                geometric_mean: self.summary(None, measure).geometric_mean,
            }
        };
        let unfair = self.workloads.iter().filter(|it| it.unfair_leads().next().is_some()).count();
        let notes = [
            (self.left_out.len(), "were left out"),
            (unfair, "have a lead by unfairness, which is not counted"),
        ];
        let notes = notes
            .into_iter()
            .filter(|it| it.0 > 0)
            .map(|(count, what)| format!("{count} of the workloads {what}. "));
        let footer =
            format!("{}Made by lagvisor {VERSION}: {}", String::from_iter(notes), self.command.join(" "));
        RatioPlot {
            captions: Captions { title: self.title(), subtitle: self.caption(), footer: vec![footer] },
            rows: rows.iter().map(name).collect(),
            panels: Measure::ALL.map(panel).into(),
        }
    }
}
