//! Finds the switches that a trace lacks, and says what is still known around each.
//!
//! A switch names the task that leaves. If that is not the one that last came, a switch is missing between them.
//! The first task is then known to have run until its last line, and the second since its first. Events that say
//! so are put in at those times, so that whoever follows the trace never has to take anything back.

use lagvisor_sched::Nanos;

use super::event::{Event, Stage, Thread, What};

/// Takes a trace's events in order of time, a batch at a time.
#[derive(Default)]
pub struct GapFinder {
    /// By their numbers.
    cpus: Vec<Cpu>,
    /// The times of the first event and the latest.
    pub span: Option<[Nanos; 2]>,
    /// Events that came too late to be sorted.
    pub late: u64,
    pub missing_switches: u64,
    heads_are_pids: bool,
    /// How many events were in earlier batches.
    passed: usize,
    /// The events to put into this batch, each before the one at its index.
    additions: Vec<(usize, Event)>,
}

/// A time, and the number of the event that anything added there must precede.
#[derive(Clone, Copy, Default)]
struct Place {
    at: Nanos,
    position: usize,
}

#[derive(Clone, Default)]
struct Cpu {
    /// The pid that last came, if any has since the start or the last loss.
    runner: Option<u32>,
    /// Until when that is known to hold.
    confirmed: Place,
    has_lost_events: bool,
    /// The pid at the head of the last switch. It stays at the head of a few lines while the CPU changes stacks.
    leaving: Option<u32>,
    /// The latest lines since that switch that have one task at their head.
    streak: Option<Streak>,
    /// The number of its last event, if that was a `sched_waking`.
    waking: Option<usize>,
}

#[derive(Clone, Copy)]
struct Streak {
    head: Thread,
    first: Place,
    /// When the task began to run at the latest. `sched_stat_runtime` can put that before its first line.
    began: Nanos,
    /// Whether no other streak came between the switch and this one.
    follows_switch: bool,
}

impl GapFinder {
    /// Takes the next `events`, and gives them back with what it has to add. `heads_are_pids` says whether the pids
    /// at the heads of lines are those of the fields.
    pub fn complete(
        &mut self,
        events: &mut Vec<Event>,
        is_last: bool,
        heads_are_pids: bool,
    ) -> impl Iterator<Item = Event> + use<> {
        self.heads_are_pids = heads_are_pids;
        events.retain(|event| self.is_in_time(event));
        for index in 0..events.len() {
            self.take(events, index);
        }
        for cpu in 0..self.cpus.len() {
            if is_last || self.cpus[cpu].runner.is_none() {
                self.find_by_heads(events, cpu as u16);
            }
        }
        self.passed += events.len();
        self.additions.sort_by_key(|&(index, _)| index);
        let mut additions = std::mem::take(&mut self.additions).into_iter().peekable();
        let (mut events, mut index) = (std::mem::take(events).into_iter(), 0);
        std::iter::from_fn(move || match additions.next_if(|&(before, _)| before <= index) {
            Some((_, added)) => Some(added),
            None => {
                index += 1;
                events.next()
            }
        })
    }

    fn is_in_time(&mut self, event: &Event) -> bool {
        if matches!(event.what, What::Lost) {
            return true;
        }
        let [_, now] = self.span.get_or_insert([event.at; 2]);
        *now = event.at.max(*now);
        self.late += u64::from(event.at < *now);
        event.at == *now
    }

    #[inline]
    fn take(&mut self, events: &mut [Event], index: usize) {
        let Event { at, cpu: number, head, what } = events[index];
        let (here, after) =
            (Place { at, position: self.passed + index }, Place { at, position: self.passed + index + 1 });
        if usize::from(number) >= self.cpus.len() {
            self.cpus.resize(usize::from(number) + 1, Cpu::default());
        }
        let cpu = &mut self.cpus[usize::from(number)];
        if let Some(head) = head {
            cpu.note_head(head, what, here, after);
        }
        match what {
            What::Lost => {
                self.find_by_heads(events, number);
                self.cpus[usize::from(number)] =
                    Cpu { confirmed: after, has_lost_events: true, ..Cpu::default() };
            }
            What::Switch { prev, next, .. } => {
                if cpu.runner != Some(prev.pid) {
                    // In a container, perf gives the pid 0 to every task outside it.
                    let is_prev =
                        |streak: &Streak| head.is_some() && (streak.head.pid == 0) == (prev.pid == 0);
                    let only_this_line = Streak { head: prev, first: here, began: at, follows_switch: false };
                    let streak = cpu.streak.filter(is_prev).unwrap_or(only_this_line);
                    self.find(events, number, prev, streak);
                }
                let (runner, leaving) = (Some(next.pid), head.map(|head| head.pid));
                self.cpus[usize::from(number)] = Cpu { runner, confirmed: after, leaving, ..Cpu::default() };
            }
            What::Wake { stage, .. } => cpu.waking = (stage == Stage::Waking).then_some(here.position),
            // `sched_waking` names the wakee's last CPU. If the waker chooses another, this event follows.
            What::Migrate { task, to, .. } => {
                if let Some(waking) = cpu.waking.take().and_then(|position| position.checked_sub(self.passed))
                    && let What::Wake { task: wakee, target, .. } = &mut events[waking].what
                    && wakee.pid == task.pid
                {
                    *target = to;
                    events[index].what = What::Other;
                }
            }
            _ => {}
        }
    }

    /// No switch will say who runs on this CPU, so the heads of its latest lines must.
    fn find_by_heads(&mut self, events: &[Event], number: u16) {
        let Cpu { runner, streak: Some(streak), .. } = self.cpus[usize::from(number)] else { return };
        if self.heads_are_pids && runner != Some(streak.head.pid) {
            self.find(events, number, streak.head, streak);
            self.cpus[usize::from(number)].streak = Some(Streak { follows_switch: true, ..streak });
        }
    }

    /// `task` turns out to have been running on a CPU during `streak`.
    fn find(&mut self, events: &[Event], number: u16, task: Thread, streak: Streak) {
        let cpu = &mut self.cpus[usize::from(number)];
        let [start, _] = self.span.unwrap_or_default();
        let index = |place: Place| place.position.saturating_sub(self.passed);
        let event = |at, what| Event { at, cpu: number, head: None, what };
        if cpu.runner.is_some() {
            self.missing_switches += 1;
            self.additions.push((index(cpu.confirmed), event(cpu.confirmed.at, What::MissingSwitch)));
        }
        // An idle CPU has no events, so one that is idle at its first line has been so from the start.
        let was_idle = task.pid == 0 && cpu.runner.is_none() && !cpu.has_lost_events;
        let began = if was_idle { start } else { streak.began.max(cpu.confirmed.at).max(start) };
        let first_index = events[..index(streak.first)].partition_point(|event| event.at < began);
        self.additions.push((first_index.max(index(cpu.confirmed)), event(began, What::Found(task))));
        (cpu.runner, cpu.confirmed) = (Some(task.pid), streak.first);
    }
}

impl Cpu {
    /// Takes the task at the head of a line.
    #[inline]
    fn note_head(&mut self, head: Thread, what: What, here: Place, after: Place) {
        if self.leaving == Some(head.pid) && matches!(what, What::Other) {
            return;
        }
        self.leaving = None;
        let streak = match &mut self.streak {
            Some(streak) if streak.head.pid == head.pid => streak,
            other => {
                let follows_switch = other.is_none();
                other.insert(Streak { head, first: here, began: here.at, follows_switch })
            }
        };
        if let What::Runtime(time) = what {
            streak.began = streak.began.min(here.at - time);
        }
        // A switch's own line confirms nothing: it either agrees with the runner, or shows it to be wrong.
        if streak.follows_switch && self.runner == Some(head.pid) && !matches!(what, What::Switch { .. }) {
            self.confirmed = after;
        }
    }
}
