//! Gathers a run's events into decisions, and prints those in order of time.
//!
//! A decision is several events, which on the real clock are mixed with those of other CPUs. So decisions
//! are held back for a while, and events can still be added to the latest one of each CPU.

use std::collections::{BTreeMap, HashMap};
use std::io::{self, BufWriter, Write};

use lagvisor_abi::{Entry, Record, Source};
use lagvisor_analysis::story::words::Candidate;
use lagvisor_analysis::{Analysis, Focus, Observer, PrintedLines};
use lagvisor_base::error::{Error, Result};
use lagvisor_scenario::Setup;
use lagvisor_sched::{CpuId, Event, Finding, Mechanism, Migration, Nanos, Reason, TaskId, Weight};

use super::decision::{Action, Decision, Row};
use crate::system::system;

/// How many decisions are held back.
const HELD: usize = 4096;

/// A decision's time, and its place among those of that time.
type Key = (Nanos, u64);

/// The search for a CPU for a task: those that were considered, and the one that it leaves.
#[derive(Default)]
struct CpuSearch {
    considered: Vec<(CpuId, Finding)>,
    from: Option<CpuId>,
}

struct Task {
    weight: Weight,
    started: bool,
}

pub struct Printer<'a> {
    setup: &'a Setup,
    focus: &'a Focus,
    out: BufWriter<Box<dyn Write>>,
    /// Printed before the first decision, so that a run that cannot start prints nothing.
    heading: Option<String>,
    /// For each kernel.
    tasks: Vec<Vec<Task>>,
    searches: HashMap<(Source, TaskId), CpuSearch>,
    lines: PrintedLines,
    held: BTreeMap<Key, Decision>,
    open: HashMap<(Source, CpuId), Key>,
    made: u64,
    limit: u64,
    printed: Printed,
    pipe_closed: bool,
}

/// How much was printed.
#[derive(Default)]
pub struct Printed {
    pub count: u64,
    /// The time of the first decision past the limit.
    pub next: Option<Nanos>,
}

impl<'a> Printer<'a> {
    pub fn new(setup: &'a Setup, focus: &'a Focus, limit: u64, heading: String) -> Self {
        let task = |task: &lagvisor_abi::TaskPlan| Task { weight: task.spec.weight, started: false };
        let tasks = setup.kernels().map(|(_, plan, _)| plan.tasks.iter().map(task).collect()).collect();
        let (searches, lines, held, open, printed) = Default::default();
        let (out, heading) = (BufWriter::new(system().standard_output()), Some(heading));
        Self {
            setup,
            focus,
            out,
            heading,
            tasks,
            searches,
            lines,
            held,
            open,
            made: 0,
            limit,
            printed,
            pipe_closed: false,
        }
    }

    /// Whether it has reached its limit, or nobody reads its output any more.
    pub fn has_stopped(&self) -> bool {
        self.printed.next.is_some() || self.pipe_closed
    }

    /// Prints what it still holds.
    pub fn finish(mut self) -> Result<Printed> {
        self.print_all_but(0)?;
        Ok(self.printed)
    }

    fn take(&mut self, at: Nanos, source: Source, cpu: CpuId, event: Event) {
        let tasks = &mut self.tasks[source.index()];
        let open = self.open.get(&(source, cpu)).and_then(|key| self.held.get_mut(key));
        let action = match event {
            Event::Considered { task, cpu, finding } => {
                let considered = &mut self.searches.entry((source, task)).or_default().considered;
                // A guest's records may say anything, and as often as they like.
                considered.retain(|&(earlier, _)| earlier != cpu);
                return considered.push((cpu, finding));
            }
            Event::Arrive { task, from, cause: Migration::Wake } => {
                return self.searches.entry((source, task)).or_default().from = Some(from);
            }
            Event::Arrive { task, from, cause } => {
                let considered = self.searches.remove(&(source, task)).unwrap_or_default().considered;
                Action::Move { task, from, cause, considered }
            }
            Event::Wake { task, by, placement } => {
                let CpuSearch { considered, from } =
                    self.searches.remove(&(source, task)).unwrap_or_default();
                let first = !std::mem::replace(&mut tasks[task.index()].started, true);
                Action::Wake { task, by, first, placement, from, considered }
            }
            Event::Block { task, cause } => Action::Stop { task, cause },
            Event::Picking { now, winner, reason } => Action::Pick { now, winner, reason },
            Event::Switch { prev: Some(prev), next: None, reason, .. } if reason != Reason::Moved => {
                Action::Idle { prev }
            }
            Event::Switch { next: Some(next), donor: Some(donor), .. } => Action::Lend { next, donor },
            Event::Switch { prev: Some(prev), next: Some(next), reason: Reason::HandOff, .. } => {
                Action::Return { prev, next }
            }
            Event::Reweight { task, weight } => return tasks[task.index()].weight = weight,
            Event::Verdict { preemption, .. } => {
                return open.into_iter().for_each(|it| it.verdict = Some(preemption));
            }
            Event::Value { task, name, value } => {
                return open.into_iter().for_each(|decision| decision.add_value(task, name, value));
            }
            Event::Acted { mechanism: mechanism @ (Mechanism::SleepDebt | Mechanism::LagClamp), task } => {
                return open.into_iter().for_each(|decision| decision.note_lag(task, mechanism));
            }
            _ => {
                if let Some((decision, numbers)) = open.zip(Candidate::of(event)) {
                    decision.add(Row {
                        numbers,
                        weight: tasks[numbers.task.index()].weight,
                        values: Vec::new(),
                    });
                }
                return;
            }
        };
        if self.focus.window.contains(&at) {
            self.made += 1;
            self.open.insert((source, cpu), (at, self.made));
            self.held.insert((at, self.made), Decision::new(at, source, cpu, action));
        } else {
            self.open.remove(&(source, cpu));
        }
    }

    fn print_all_but(&mut self, kept: usize) -> Result<()> {
        while self.held.len() > kept
            && !self.has_stopped()
            && let Some((_, decision)) = self.held.pop_first()
        {
            if !decision.is_in(self.focus) {
                continue;
            }
            if self.printed.count == self.limit {
                self.printed.next = Some(decision.at);
                break;
            }
            self.printed.count += 1;
            let heading = self.heading.take().unwrap_or_default();
            let written = write!(self.out, "{heading}{}", decision.text(self.setup));
            self.check(written)?;
        }
        let flushed = if kept == 0 { self.out.flush() } else { Ok(()) };
        self.check(flushed)
    }

    fn check(&mut self, written: io::Result<()>) -> Result<()> {
        match written {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => self.pipe_closed = true,
            Err(error) => return Err(Error::failed(format!("cannot write to standard output: {error}"))),
            Ok(()) => {}
        }
        Ok(())
    }
}

impl Observer for Printer<'_> {
    fn observe(&mut self, source: Source, record: &Record, _: &Analysis<'_>) -> Result<()> {
        if let Entry::Sched(event) = record.entry {
            self.take(record.at, source, record.cpu, event);
            for line in self.lines.take(source, record, self.setup.plan.kernel(source)) {
                if self.focus.window.contains(&record.at) {
                    self.made += 1;
                    let print = Decision::new(record.at, source, record.cpu, Action::Print(line));
                    self.held.insert((record.at, self.made), print);
                }
            }
            self.print_all_but(HELD)?;
        }
        // An observer's error is what ends a run. This one is never shown.
        if self.has_stopped() { Err(Error::failed("enough has been printed")) } else { Ok(()) }
    }
}
