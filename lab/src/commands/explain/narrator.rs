//! Gathers a run's events into passages, one a decision, and prints them in order of time.
//!
//! A decision is several events, which on the real clock are mixed with those of other CPUs. So passages
//! are held back for a while, and the last of each CPU stays open to additions.

use std::collections::{BTreeMap, HashMap};
use std::io::{self, BufWriter, StdoutLock, Write};

use lagvisor_abi::{Entry, Record, Source};
use lagvisor_analysis::Focus;
use lagvisor_analysis::story::words::Candidate;
use lagvisor_analysis::{Analysis, Observer};
use lagvisor_base::error::{Error, Result};
use lagvisor_scenario::Setup;
use lagvisor_sched::{CpuId, Event, Finding, Mechanism, Migration, Nanos, Reason, TaskId, Weight};

use super::passage::{Deed, Passage, Row};

/// How many passages are held back.
const HELD: usize = 4096;

/// A passage's time, and its place among those of that time.
type Key = (Nanos, u64);

/// What a task's wake-up has met on its way to a CPU.
#[derive(Default)]
struct Journey {
    considered: Vec<(CpuId, Finding)>,
    from: Option<CpuId>,
}

struct Task {
    weight: Weight,
    started: bool,
}

pub struct Narrator<'a> {
    setup: &'a Setup,
    focus: &'a Focus,
    out: BufWriter<StdoutLock<'static>>,
    /// Printed before the first passage, so that a run that cannot start prints nothing.
    heading: Option<String>,
    /// For each kernel.
    tasks: Vec<Vec<Task>>,
    journeys: HashMap<(Source, TaskId), Journey>,
    held: BTreeMap<Key, Passage>,
    open: HashMap<(Source, CpuId), Key>,
    made: u64,
    limit: u64,
    told: Told,
    reader_left: bool,
}

/// How far a narration came.
#[derive(Default)]
pub struct Told {
    pub count: u64,
    /// The time of the first decision past the limit.
    pub next: Option<Nanos>,
}

impl<'a> Narrator<'a> {
    pub fn new(setup: &'a Setup, focus: &'a Focus, limit: u64, heading: String) -> Self {
        let task = |task: &lagvisor_abi::TaskPlan| Task { weight: task.spec.weight, started: false };
        let tasks = setup.kernels().map(|(_, plan, _)| plan.tasks.iter().map(task).collect()).collect();
        let (journeys, held, open, told) = Default::default();
        let (out, heading) = (BufWriter::new(io::stdout().lock()), Some(heading));
        Self {
            setup,
            focus,
            out,
            heading,
            tasks,
            journeys,
            held,
            open,
            made: 0,
            limit,
            told,
            reader_left: false,
        }
    }

    /// Whether it wants no more.
    pub fn has_stopped(&self) -> bool {
        self.told.next.is_some() || self.reader_left
    }

    /// Prints what it still holds.
    pub fn finish(mut self) -> Result<Told> {
        self.tell_all_but(0)?;
        Ok(self.told)
    }

    fn take(&mut self, at: Nanos, source: Source, cpu: CpuId, event: Event) {
        let tasks = &mut self.tasks[source.index()];
        let open = self.open.get(&(source, cpu)).and_then(|key| self.held.get_mut(key));
        let deed = match event {
            Event::Considered { task, cpu, finding } => {
                let considered = &mut self.journeys.entry((source, task)).or_default().considered;
                // A guest's records may say anything, and as often as they like.
                considered.retain(|&(earlier, _)| earlier != cpu);
                return considered.push((cpu, finding));
            }
            Event::Arrive { task, from, cause: Migration::Wake } => {
                return self.journeys.entry((source, task)).or_default().from = Some(from);
            }
            Event::Arrive { task, from, cause } => {
                let considered = self.journeys.remove(&(source, task)).unwrap_or_default().considered;
                Deed::Move { task, from, cause, considered }
            }
            Event::Wake { task, by, placement } => {
                let Journey { considered, from } = self.journeys.remove(&(source, task)).unwrap_or_default();
                let first = !std::mem::replace(&mut tasks[task.index()].started, true);
                Deed::Wake { task, by, first, placement, from, considered }
            }
            Event::Block { task, cause } => Deed::Stop { task, cause },
            Event::Picking { now, winner, reason } => Deed::Pick { now, winner, reason },
            Event::Switch { prev: Some(prev), next: None, reason, .. } if reason != Reason::Moved => {
                Deed::Idle { prev }
            }
            Event::Switch { next: Some(next), donor: Some(donor), .. } => Deed::Lend { next, donor },
            Event::Switch { prev: Some(prev), next: Some(next), reason: Reason::HandOff, .. } => {
                Deed::Return { prev, next }
            }
            Event::Reweight { task, weight } => return tasks[task.index()].weight = weight,
            Event::Verdict { preemption, .. } => {
                return open.into_iter().for_each(|it| it.verdict = Some(preemption));
            }
            Event::Acted { mechanism: mechanism @ (Mechanism::SleepDebt | Mechanism::LagClamp), task } => {
                return open.into_iter().for_each(|passage| passage.remark(task, mechanism));
            }
            _ => {
                if let Some((passage, numbers)) = open.zip(Candidate::of(event)) {
                    passage.add(Row { numbers, weight: tasks[numbers.task.index()].weight });
                }
                return;
            }
        };
        if self.focus.window.contains(&at) {
            self.made += 1;
            self.open.insert((source, cpu), (at, self.made));
            self.held.insert((at, self.made), Passage::new(at, source, cpu, deed));
        } else {
            self.open.remove(&(source, cpu));
        }
    }

    fn tell_all_but(&mut self, kept: usize) -> Result<()> {
        while self.held.len() > kept
            && !self.has_stopped()
            && let Some((_, passage)) = self.held.pop_first()
        {
            if !passage.is_in(self.focus) {
                continue;
            }
            if self.told.count == self.limit {
                self.told.next = Some(passage.at);
                break;
            }
            self.told.count += 1;
            let heading = self.heading.take().unwrap_or_default();
            let written = write!(self.out, "{heading}{}", passage.text(self.setup));
            self.check(written)?;
        }
        let flushed = if kept == 0 { self.out.flush() } else { Ok(()) };
        self.check(flushed)
    }

    fn check(&mut self, written: io::Result<()>) -> Result<()> {
        match written {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => self.reader_left = true,
            Err(error) => return Err(Error::failed(format!("cannot write to standard output: {error}"))),
            Ok(()) => {}
        }
        Ok(())
    }
}

impl Observer for Narrator<'_> {
    fn observe(&mut self, source: Source, record: &Record, _: &Analysis<'_>) -> Result<()> {
        if let Entry::Sched(event) = record.entry {
            self.take(record.at, source, record.cpu, event);
            self.tell_all_but(HELD)?;
        }
        // An observer's error is what ends a run. This one is never shown.
        if self.has_stopped() { Err(Error::failed("the narration is over")) } else { Ok(()) }
    }
}
