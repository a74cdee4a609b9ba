//! Why the first policy did badly, where what a scenario measures is a wait.

use std::fmt;

use lagvisor_abi::{Clock, Source};
use lagvisor_analysis::Focus;
use lagvisor_analysis::story::LongestWaits;
use lagvisor_base::error::Result;
use lagvisor_base::table::fill;
use lagvisor_base::terminal::bold;
use lagvisor_experiment::Experiment;
use lagvisor_experiment::sample::Sample;
use lagvisor_scenario::{Figure, Metric, Setup, Target};

use super::Column;
use crate::running;
use crate::system;

/// Explaining lists a whole queue at each pick, which is slow with more tasks than this.
const MOST_TASKS: usize = 512;

/// The story of one wait on the host.
pub struct LongestWait {
    headline: String,
    parts: Vec<(&'static str, String)>,
}

impl LongestWait {
    /// If a wait that `setup` measures was at least twice as long in `first` as in `last`, repeats the first
    /// run to record how its longest wait came about. A run on the real clock cannot be repeated.
    pub fn find(setup: &Setup, target: Target, first: &Column, last: &Column) -> Result<Option<Self>> {
        let is_worse = |figure: &&Figure| {
            let value = |run: &Sample| run.all().find(|it| it.name == figure.name)?.value;
            let [first, last] = [first, last].map(|column| column.runs.first().and_then(value));
            matches!(figure.metric, Metric::Wait(_) | Metric::Wakeup(_))
                && first.zip(last).is_some_and(|(first, last)| first > 2.0 * last)
        };
        let is_affordable = target.clock() != Clock::Real && setup.plan.host.tasks.len() <= MOST_TASKS;
        let Some(figure) = setup.score.iter().chain(&setup.figures).find(is_worse).filter(|_| is_affordable)
        else {
            return Ok(None);
        };
        let mut experiment = Experiment::new(setup.clone(), target);
        experiment.setup.plan.host.explain = true;
        let mut focus = Focus::all(setup);
        for (wanted, (task, pool, source)) in focus.tasks.iter_mut().flatten().zip(setup.tasks()) {
            *wanted = source == Source::Host && figure.covers(task, pool, true);
        }
        let mut waits = LongestWaits::new(setup, focus);
        let outcome =
            experiment.run(system::launch, &mut [&mut running::progress(&experiment), &mut waits])?;
        let stories = waits.finish();
        Ok(stories.first().filter(|_| !outcome.was_cut_short()).map(|story| Self {
            headline: format!("Under {}, {}", first.policy, story.headline(setup)),
            parts: story.parts(setup),
        }))
    }
}

impl fmt::Display for LongestWait {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", bold(&fill(&self.headline, "")))?;
        self.parts.iter().try_for_each(|(question, answer)| {
            writeln!(f, "  {}", fill(&format!("{question}: {answer}"), "    ").trim_start())
        })
    }
}
