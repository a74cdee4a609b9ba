//! What a suite found, in the terms that all its outputs share.

use lagvisor_base::text::shell_word;
use lagvisor_base::units::plural;
use lagvisor_experiment::statistics::Ratio;
use lagvisor_experiment::suite::{self, Measure, Runs, Summary, Workload};
use lagvisor_report::Platform;
use lagvisor_sched::Mechanism;

use super::sides::Side;

/// The scenario and variant that a workload is.
pub struct Origin {
    pub scenario: String,
    pub variant: Option<String>,
}

impl Origin {
    pub fn name(&self) -> String {
        self.variant.iter().fold(self.scenario.clone(), |name, variant| format!("{name}:{variant}"))
    }
}

/// The subject's runs of one workload, without one mechanism.
pub struct Trial {
    pub mechanism: Mechanism,
    pub workload: usize,
    pub runs: Runs,
}

/// What taking a mechanism away does to one measure. The ratios are to the subject as it is.
pub struct Effect<'a> {
    pub geometric_mean: Option<Ratio>,
    /// Where it surely does the most harm.
    pub worst: Option<(&'a Workload, Ratio)>,
}

pub struct Results {
    /// The words of the command line, and those of its options that every run has. They are quoted for a shell.
    pub command: Vec<String>,
    pub options: Vec<String>,
    /// One for each side.
    pub platforms: Vec<Platform>,
    pub seeds: usize,
    pub sides: Vec<Side>,
    pub workloads: Vec<Workload>,
    /// One for each workload.
    pub origins: Vec<Origin>,
    pub trials: Vec<Trial>,
    /// The workloads that could not be run, and why.
    pub left_out: Vec<(String, String)>,
}

/// `values`, as `--vary` takes them.
fn list(values: [String; 2]) -> String {
    match values.iter().any(|value| value.contains(',')) {
        true => toml::Value::from(values.to_vec()).to_string(),
        false => values.join(","),
    }
}

impl Results {
    pub fn subject(&self) -> &Side {
        &self.sides[self.sides.len() - 1]
    }

    pub fn rivals(&self) -> &[Side] {
        &self.sides[..self.sides.len() - 1]
    }

    pub fn summary(&self, rival: Option<usize>, measure: Measure) -> Summary<'_> {
        Summary::new(&self.workloads, rival, measure)
    }

    pub fn title(&self) -> String {
        let rivals = Vec::from_iter(self.rivals().iter().map(|side| &*side.name));
        let best = if rivals.len() > 1 { "the best of " } else { "" };
        format!("{} against {best}{}", self.subject().name, rivals.join(", "))
    }

    pub fn caption(&self) -> String {
        let seeds = match self.seeds {
            1 => "one seed, so noise is not checked".into(),
            seeds => format!("{seeds} paired seeds, with 95% confidence intervals"),
        };
        let mut platforms = Vec::from_iter(self.platforms.iter().map(|platform| &*platform.text));
        platforms.dedup();
        format!("On {}; {}; {seeds}", platforms.join(", and on "), plural(self.workloads.len(), "workload"))
    }

    /// The command that makes the same runs of `workload` under `rival` and the subject, and says more of them.
    pub fn explanation(&self, workload: &Workload, rival: usize) -> String {
        let index = self.workloads.element_offset(workload).expect("it is one of them");
        let (Origin { scenario, variant }, sides) =
            (&self.origins[index], [&self.sides[rival], self.subject()]);
        let varied = sides[0].key.as_ref().zip(sides[1].key.as_ref()).filter(|(a, b)| a.value() != b.value());
        let mut words = vec![
            "lagvisor".into(),
            if varied.is_some() { "sweep" } else { "compare" }.into(),
            scenario.clone(),
        ];
        let mut option = |name: &str, value: String| words.extend([name.into(), value]);
        variant.iter().for_each(|variant| option("--variant", variant.clone()));
        let flag = |side: &Side| if side.kernel.is_some() { "--kernel" } else { "--policy" };
        match (varied, sides.map(|side| side.argument.clone())) {
            (Some(_), [a, b]) if a == b => option(flag(sides[0]), a),
            (Some(_), both) => option("--vary", format!("policy={}", list(both))),
            (None, _) => sides.iter().for_each(|side| option(flag(side), side.argument.clone())),
        }
        match (varied, &sides[1].key) {
            (Some((a, b)), _) => option("--vary", format!("{}={}", a.key(), list([a.value(), b.value()]))),
            (None, key) => {
                key.iter().for_each(|key| option("--set", format!("{}={}", key.key(), key.value())))
            }
        }
        option("--seeds", self.seeds.to_string());
        let words =
            words.iter().map(|word| shell_word(word).into_owned()).chain(self.options.iter().cloned());
        let has_switches = varied.is_none() && sides.iter().all(|side| side.kernel.is_none());
        words.chain(has_switches.then(|| "--ablate".into())).collect::<Vec<_>>().join(" ")
    }

    /// For each mechanism that was taken away, its effect on each measure. The greatest loss of throughput is first.
    pub fn effects(&self) -> Vec<(Mechanism, [Effect<'_>; 2])> {
        let tried =
            Mechanism::ALL.iter().filter(|&&it| self.trials.iter().any(|trial| trial.mechanism == it));
        let mut effects: Vec<_> =
            tried.map(|&it| (it, Measure::ALL.map(|measure| self.effect(it, measure)))).collect();
        let loss =
            |effect: &Effect<'_>| effect.geometric_mean.filter(|it| it.differs()).map_or(1.0, |it| it.ratio);
        effects.sort_by(|(_, [a, _]), (_, [b, _])| loss(a).total_cmp(&loss(b)));
        effects
    }

    fn effect(&self, mechanism: Mechanism, measure: Measure) -> Effect<'_> {
        let trials = || self.trials.iter().filter(|trial| trial.mechanism == mechanism);
        let pairs = trials().map(|trial| (&trial.runs, self.workloads[trial.workload].subject()));
        // The end of its interval that is kinder to the trial.
        let surely = |ratio: &Ratio| {
            let ends = ratio.interval.map_or([ratio.ratio; 2], |it| [it.low, it.high]);
            measure.merit(ends[0]).max(measure.merit(ends[1]))
        };
        let ratios = trials().filter_map(|Trial { workload, runs, .. }| {
            let workload = &self.workloads[*workload];
            Some((workload, runs.ratio(workload.subject(), measure).filter(|ratio| surely(ratio) < 1.0)?))
        });
        Effect {
            geometric_mean: suite::geometric_mean(pairs, measure),
            worst: ratios.min_by(|(_, a), (_, b)| surely(a).total_cmp(&surely(b))),
        }
    }
}
