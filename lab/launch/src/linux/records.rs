//! Makes the records of a run from Linux's samples and the init's messages.
//!
//! Linux's own threads and the init are left out, so a CPU that runs one looks idle. A VM's thread is both a vCPU of the
//! host, and the only thread that its guest runs on that vCPU.

use std::collections::HashMap;
use std::mem;
use std::ops::ControlFlow;

use lagvisor_abi::linux::{Job, Message};
use lagvisor_abi::{Entry, Record, Source};
use lagvisor_base::error::Result;
use lagvisor_scenario::Sink;
use lagvisor_sched::{Block, CpuId, Event, Migration, Nanos, Placement, Reason};

use super::samples::{Formats, Sample};

/// A wake-up is recorded at its beginning, but only once it is complete. So records are held back for this long.
const LONGEST_WAKE_UP: Nanos = Nanos::millis(10);

enum Input {
    Sample(CpuId, Sample),
    Ended(usize),
    Record(Source, Record),
}

#[derive(Clone, Copy, Default, PartialEq)]
enum State {
    #[default]
    Asleep,
    Waiting,
    Running,
    Ended,
}

#[derive(Clone, Default)]
struct Thread {
    state: State,
    /// Where it runs or waits, or last did.
    cpu: Option<CpuId>,
    /// When it last left a CPU.
    stopped_at: Nanos,
    /// When the wake-up that is under way began, and which thread began it.
    waking: Option<(Nanos, Option<usize>)>,
    /// Whether its guest has it on its vCPU.
    is_on_vcpu: bool,
}

pub struct Records<'a> {
    job: &'a Job,
    formats: Formats,
    began: Nanos,
    /// By thread id: an index into the job's threads, and into `threads`.
    ids: HashMap<u32, usize>,
    threads: Vec<Thread>,
    /// What has been read and not yet followed, since an earlier sample may still come.
    inputs: Vec<(Nanos, Input)>,
    held: Vec<(Source, Record)>,
    /// The time of the last record that was given out.
    latest: Nanos,
    is_finished: bool,
}

impl<'a> Records<'a> {
    pub fn new(job: &'a Job) -> Self {
        let (formats, began, ids, inputs, held, latest) = Default::default();
        let threads = vec![Thread::default(); job.threads.len()];
        Self { job, formats, began, ids, threads, inputs, held, latest, is_finished: false }
    }

    pub fn is_finished(&self) -> bool {
        self.is_finished
    }

    /// Gives `sink` every record that no later input can come before.
    pub fn take(
        &mut self,
        messages: Vec<Message>,
        samples: &[u8],
        sink: &mut Sink<'_>,
    ) -> Result<ControlFlow<()>> {
        let mut copied = None;
        for message in messages {
            match message {
                Message::Format(tracepoint, id, offsets) => {
                    _ = self.formats.0.insert(id, (tracepoint, offsets))
                }
                Message::Began(at) => self.began = at,
                Message::Made(index, id) => _ = self.ids.insert(id, index as usize),
                Message::Ended(index, at) => self.inputs.push((at, Input::Ended(index as usize))),
                Message::Record(source, record) => {
                    self.inputs.push((record.at, Input::Record(source, record)))
                }
                Message::Copied(at) => copied = Some(at),
                Message::Finished => (copied, self.is_finished) = (Some(Nanos::MAX), true),
            }
        }
        let add = |at, cpu, sample| self.inputs.push((at - self.began, Input::Sample(cpu, sample)));
        self.formats.read(samples, add)?;
        let Some(copied) = copied else { return Ok(ControlFlow::Continue(())) };

        self.inputs.sort_by_key(|&(at, _)| at);
        let later = self.inputs.split_off(self.inputs.partition_point(|&(at, _)| at < copied));
        for (at, input) in mem::replace(&mut self.inputs, later) {
            self.follow(at, input);
        }
        self.held.sort_by_key(|(_, record)| (record.at, matches!(record.entry, Entry::End(_))));
        let ready = self.held.partition_point(|(_, record)| record.at < copied - LONGEST_WAKE_UP);
        let mut flow = ControlFlow::Continue(());
        for (source, record) in self.held.drain(..ready) {
            self.latest = self.latest.max(record.at);
            if record.at <= self.job.plan.duration
                && sink(source, &[Record { at: self.latest, ..record }]).is_break()
            {
                flow = ControlFlow::Break(());
            }
        }
        Ok(flow)
    }

    fn follow(&mut self, at: Nanos, input: Input) {
        match input {
            Input::Record(Source::Host, record) => self.held.push((Source::Host, record)),
            Input::Record(source, record) => {
                let cpu = match record.entry {
                    Entry::Loop { task, .. } | Entry::Step { task, .. } | Entry::Spun { task, .. } => {
                        task.index()
                    }
                    _ => 0,
                };
                self.held.push((source, Record { cpu: CpuId::from_index(cpu), ..record }));
            }
            Input::Ended(index) => self.switch_out(at, index, Some(Block::Exit), None),
            Input::Sample(cpu, Sample::Switch { prev, is_runnable, next }) => {
                let [prev, next] = [prev, next].map(|id| self.find(id));
                next.inspect(|&next| self.arrive(at, next, cpu));
                match prev {
                    Some(prev) => self.switch_out(at, prev, (!is_runnable).then_some(Block::Sleep), next),
                    None if next.is_some() => self.switch(at, cpu, None, next),
                    None => {}
                }
            }
            Input::Sample(_, Sample::Waking { thread, by }) => {
                let by = by.and_then(|by| self.find(by));
                self.find(thread).inspect(|&index| self.threads[index].waking = Some((at, by)));
            }
            Input::Sample(_, Sample::Queued { thread, on }) => {
                _ = self.find(thread).inspect(|&it| self.wake(at, it, on))
            }
            Input::Sample(_, Sample::Migrated { thread, to }) => {
                // A sleeper's move is recorded when it wakes.
                let waiter = self.find(thread).filter(|&index| self.threads[index].state == State::Waiting);
                waiter.inspect(|&index| self.arrive(at, index, to));
            }
        }
    }

    fn find(&self, id: u32) -> Option<usize> {
        self.ids.get(&id).copied().filter(|&index| self.threads[index].state != State::Ended)
    }

    fn record(&mut self, at: Nanos, cpu: CpuId, event: Event) {
        self.held.push((Source::Host, Record { at, cpu, entry: Entry::Sched(event) }));
    }

    fn record_in_guest(&mut self, at: Nanos, index: usize, event: Event) {
        let thread = &self.job.threads[index];
        if thread.source != Source::Host {
            let cpu = CpuId::from_index(thread.task.index());
            self.held.push((thread.source, Record { at, cpu, entry: Entry::Sched(event) }));
        }
    }

    fn wake(&mut self, at: Nanos, index: usize, cpu: CpuId) {
        let (thread, plans) = (&mut self.threads[index], &self.job.threads);
        let (began, by) = thread.waking.take().unwrap_or((at, None));
        // A thread that is woken as it is about to sleep never leaves its CPU.
        if thread.state != State::Asleep {
            return;
        }
        let (at, placement, plan) = (began.max(thread.stopped_at), Placement::Unknown, &plans[index]);
        thread.state = State::Waiting;
        self.arrive(at, index, cpu);
        self.record(
            at,
            cpu,
            Event::Wake { task: plan.host_task, by: by.map(|by| plans[by].host_task), placement },
        );
        self.record_in_guest(
            at,
            index,
            Event::Wake { task: plan.task, by: by.map(|by| plans[by].task), placement },
        );
    }

    fn arrive(&mut self, at: Nanos, index: usize, cpu: CpuId) {
        if let Some(from) = self.threads[index].cpu.replace(cpu).filter(|&from| from != cpu) {
            let task = self.job.threads[index].host_task;
            self.record(at, cpu, Event::Arrive { task, from, cause: Migration::Unknown });
        }
    }

    /// The thread leaves its CPU to `next`. It goes on waiting unless it is `blocked`.
    fn switch_out(&mut self, at: Nanos, index: usize, blocked: Option<Block>, next: Option<usize>) {
        let (thread, plan) = (&mut self.threads[index], &self.job.threads[index]);
        let Some(cpu) = thread.cpu else { return };
        thread.stopped_at = at;
        thread.is_on_vcpu &= blocked.is_none();
        thread.state = match blocked {
            None => State::Waiting,
            Some(Block::Exit) => State::Ended,
            Some(_) => State::Asleep,
        };
        if let Some(cause) = blocked {
            let (prev, reason) = (Some(plan.task), Reason::Unknown);
            self.record_in_guest(at, index, Event::Block { task: plan.task, cause });
            self.record_in_guest(at, index, Event::Switch { prev, next: None, donor: None, reason });
            let cause = if plan.source == Source::Host { cause } else { Block::Sleep };
            self.record(at, cpu, Event::Block { task: plan.host_task, cause });
        }
        self.switch(at, cpu, Some(index), next);
    }

    fn switch(&mut self, at: Nanos, cpu: CpuId, prev: Option<usize>, next: Option<usize>) {
        let (plans, donor, reason) = (&self.job.threads, None, Reason::Unknown);
        let [prev_task, next_task] = [prev, next].map(|index| index.map(|index| plans[index].host_task));
        self.record(at, cpu, Event::Switch { prev: prev_task, next: next_task, donor, reason });
        if let Some(index) = next {
            self.threads[index].state = State::Running;
            if !mem::replace(&mut self.threads[index].is_on_vcpu, true) {
                let next = Some(plans[index].task);
                self.record_in_guest(at, index, Event::Switch { prev: None, next, donor, reason });
            }
        }
    }
}
