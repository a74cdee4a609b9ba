//! What the scheduler saw when a mark began: a turn's queue, and a wake-up's search and check for preemption.
//!
//! A mark's decision is a list of items, each a tag and some [`Numbers`]. `web/src/decisions.js` reads them back.
//!
//! ```text
//! ROW + flags  task  lag  [deadline  deadline - vruntime]     the winner or the wakee comes first
//! PHRASE       index into its group's phrases                 whether the wakee preempts
//! PASSED_OVER  lane  index into its group's phrases           an idle vCPU that the waker did not take
//! ```

use std::mem::{discriminant, take};

use lagvisor_abi::{KernelPlan, Record, Source};
use lagvisor_analysis::Analysis;
use lagvisor_analysis::promises::Standing;
use lagvisor_analysis::story::words::{self, Candidate};
use lagvisor_sched::{Event, Finding, Nanos, Preemption, TaskId, VirtualTime};

use super::{Numbers, Timeline};

const PHRASE: u64 = 0;
const PASSED_OVER: u64 = 1;
const ROW: u64 = 4;
const ELIGIBLE: u64 = 1;
const HAS_DEADLINE: u64 = 2;

/// The most waiters in one queue, as when the scheduler explains a pick.
const MOST_WAITERS: usize = 32;
/// The checker's lag is the scheduler's but for rounding, which stays below this many nanoseconds.
const ROUNDING: f64 = 10.0;

const VERDICTS: [Preemption; 7] = [
    Preemption::Now,
    Preemption::After(Nanos::ZERO),
    Preemption::Ineligible,
    Preemption::No,
    Preemption::Off,
    Preemption::Outranks,
    Preemption::NotByClass,
];
const REFUSALS: [Finding; 2] = [Finding::LooksPreempted, Finding::HostBusy];

/// The wording of each verdict and then each refusal, in `kernel`.
pub fn phrases(kernel: &KernelPlan) -> Vec<String> {
    let verdicts = VERDICTS.map(|verdict| match verdict {
        Preemption::After(_) => "it preempts later, by a timer".into(),
        _ => words::verdict(verdict, Some(kernel)),
    });
    verdicts.into_iter().chain(REFUSALS.map(|finding| words::passed_over(finding, Some(kernel)))).collect()
}

/// Gathers the records that explain a decision, until the record that begins its mark.
pub struct Decisions {
    lanes: Vec<Lane>,
    /// For each task, the last idle lane that its waker has passed over, and the phrase for why.
    refused: Vec<Option<(u32, usize)>>,
}

#[derive(Clone, Default)]
struct Lane {
    /// The time and the winner of the last pick.
    pick: Option<(Nanos, TaskId)>,
    /// Every candidate since then, or since the last verdict. A verdict's own are the last two.
    candidates: Vec<Candidate>,
}

impl Decisions {
    pub fn new(timeline: &Timeline<'_>) -> Self {
        let layout = &timeline.layout;
        Self { lanes: vec![Lane::default(); layout.lanes.len()], refused: vec![None; layout.tasks.len()] }
    }

    /// Takes the `event` of a `record`, after `timeline` has taken its changes.
    pub fn observe(
        &mut self,
        timeline: &mut Timeline<'_>,
        analysis: &Analysis<'_>,
        source: Source,
        &Record { at, cpu, .. }: &Record,
        event: Event,
    ) {
        let (first_task, first_lane) = timeline.layout.firsts[source.index()];
        let (number, own_lane) = (|task: TaskId| first_task + task.0, first_lane + u32::from(cpu.0));
        let (lane, mut items) = (&mut self.lanes[own_lane as usize], Numbers::default());
        let task = match event {
            Event::Picking { winner, .. } => {
                lane.pick = Some((at, winner));
                return lane.candidates.clear();
            }
            // A guest may send any number of them.
            Event::Candidate { .. } if lane.candidates.len() <= MOST_WAITERS + 2 => {
                return lane.candidates.extend(Candidate::of(event));
            }
            Event::Considered { task, cpu, finding } => {
                if let Some(index) = REFUSALS.iter().position(|&it| it == finding) {
                    let refusal = (first_lane + u32::from(cpu.0), VERDICTS.len() + index);
                    self.refused[number(task) as usize] = Some(refusal);
                }
                return;
            }
            Event::Wake { task, .. } => {
                let refused = self.refused[number(task) as usize].take();
                let Some((lane, phrase)) = refused.filter(|&(lane, _)| lane != own_lane) else { return };
                [PASSED_OVER, lane.into(), phrase as u64].into_iter().for_each(|it| items.push(it));
                task
            }
            Event::Verdict { task, preemption } => {
                let Lane { candidates, .. } = take(lane);
                let phrase = VERDICTS.iter().position(|it| discriminant(it) == discriminant(&preemption));
                let Some((phrase, pair)) = phrase.zip(candidates.last_chunk::<2>()) else { return };
                [PHRASE, phrase as u64].into_iter().for_each(|it| items.push(it));
                pair.iter().for_each(|it| push_candidate(&mut items, number(it.task), it));
                task
            }
            Event::Switch { next: Some(task), donor, .. } => {
                let winner = donor.unwrap_or(task);
                if lane.pick.take() == Some((at, winner)) {
                    lane.candidates.drain(..).for_each(|it| push_candidate(&mut items, number(it.task), &it));
                } else {
                    // The scheduler has not explained this switch, but the checker knows each lag.
                    let waiters = timeline.queue(own_lane).filter(|&it| it != number(winner));
                    for task in [number(winner)].into_iter().chain(waiters.take(MOST_WAITERS)) {
                        let Some(Standing { lag, .. }) = analysis.standing(source, TaskId(task - first_task))
                        else {
                            return;
                        };
                        push_row(
                            &mut items,
                            task,
                            lag.round() as i64,
                            if lag > -ROUNDING { ELIGIBLE } else { 0 },
                        );
                    }
                }
                task
            }
            _ => return,
        };
        // A wait keeps its first verdict, and so its size is bounded.
        if let Some(mark) =
            timeline.mark_of(number(task)).filter(|mark| mark.from >= at && mark.decision.len() < 16)
        {
            mark.decision = [&mark.decision[..], &items.0].concat().into();
        }
    }
}

fn push_row(items: &mut Numbers, task: u32, lag: i64, flags: u64) {
    items.push(ROW + flags);
    items.push(task.into());
    items.push_signed(lag);
}

/// Virtual times are in microseconds, as `explain` prints them.
fn push_candidate(items: &mut Numbers, task: u32, candidate: &Candidate) {
    let micros = |point: VirtualTime| (point.nanos_since(VirtualTime::default()) as f64 / 1e3).round() as i64;
    push_row(items, task, candidate.lag.0, HAS_DEADLINE + if candidate.eligible { ELIGIBLE } else { 0 });
    items.push_signed(micros(candidate.deadline));
    items.push_signed(micros(candidate.deadline).saturating_sub(micros(candidate.vruntime)));
}
